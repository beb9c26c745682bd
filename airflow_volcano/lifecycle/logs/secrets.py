"""Lets a triggerer mask the secrets that a worker rendered into a job. It is told their places, not them."""

from __future__ import annotations

import base64
import functools
import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import count, takewhile
from typing import Any

from airflow_volcano.cluster.client import Client
from airflow_volcano.cluster.resources import Resource
from airflow_volcano.errors import ForbiddenError
from airflow_volcano.lifecycle.logs.secret_forms import SHELL_QUOTE, Redact, forms_of, secrets_in
from airflow_volcano.lifecycle.records import JobRef, SecretPlace
from airflow_volcano.runtime.runner import CALL
from airflow_volcano.spec.bundle import Bundle

Path = list[str | int]
_THE_JOB = "job"
#: A step in a path: from encoded text to the strings that it holds. A triggerer that predates it skips it.
_DECODED = "(decoded)"
_TO_THE_END = 1 << 30


def secret_places(bundle: Bundle, redact: Redact) -> list[SecretPlace]:
    """One place for each secret in the job, or in a Secret or ConfigMap that comes with it."""
    return list(_find(bundle, redact).values())


def rotated_places(bundle: Bundle, redact: Redact) -> list[SecretPlace]:
    """For an adopted job that holds these secrets' earlier values, which may have another length."""
    holders = _holders(bundle)
    places = _find(bundle, redact).values()
    return [(path, start, end - len(_follow(holders, path)) or _TO_THE_END) for path, start, end in places]


def known_secrets(bundle: Bundle, redact: Redact) -> list[str]:
    """What `read_secrets` gives, for a worker that has no job yet and may have a refusal to show."""
    return forms_of(_find(bundle, redact))


def dollar_warnings(job: Mapping[str, Any], redact: Redact) -> list[str]:
    """A warning for each variable or command in which Kubernetes will change a secret."""
    holders = []
    for path, text in _strings(job["spec"], []):
        if "$$" not in text or not any("$$" in secret for secret in secrets_in(text, redact)):
            continue
        match path:
            case [*_, "env", int(), "value"]:
                holders.append(f"The variable {_follow(job['spec'], [*path[:-1], 'name'])}")
            case [*_, "command" | "args", int()]:
                holders.append("The command")
    return [
        f"{holder} holds a secret with two dollar signs in a row. Kubernetes turns them into one, so the pod "
        "will see other text. Take the value from a Kubernetes Secret, or double each dollar sign."
        for holder in dict.fromkeys(holders)
    ]


async def read_secrets(client: Client, ref: JobRef, places: Sequence[SecretPlace]) -> list[str] | None:
    """Every form to mask. None if something that holds one is gone, or may not be read."""
    contents = {}
    for holder in {str(path[0]) for path, _, _ in places}:
        kind, _, name = holder.partition("/")
        try:
            raw = await client.get(
                Resource("v1", kind) if name else ref.resource, ref.namespace, name or ref.name
            )
        except ForbiddenError:
            return None
        if raw is None:
            return None
        contents[holder] = _content(raw)
    found = []
    for path, start, end in places:
        with suppress(LookupError, TypeError):
            found.append(_follow(contents, path)[start:end])
    return forms_of(found)


def _holders(bundle: Bundle) -> dict[str, Any]:
    data = (obj for obj in bundle.companions if obj["kind"] in ("ConfigMap", "Secret"))
    holders = {_THE_JOB: bundle.job, **{f"{obj['kind']}/{obj['metadata']['name']}": obj for obj in data}}
    return {name: _content(obj) for name, obj in holders.items()}


def _find(bundle: Bundle, redact: Redact) -> dict[str, SecretPlace]:
    places: dict[str, SecretPlace] = {}
    for path, text in _strings(_holders(bundle), []):
        for secret in secrets_in(text, redact):
            start = text.index(secret)
            places.setdefault(secret, (path, start, start + len(secret)))
    return places


def _content(obj: Mapping[str, Any]) -> Any:
    """What pods may get to see of an object, the same before and after the server has stored it."""
    data = obj.get("data") or {}
    if obj["kind"] != "Secret":
        return obj.get("spec", data)
    decoded = {}
    for key, text in data.items():
        with suppress(ValueError):
            decoded[key] = base64.b64decode(text).decode()
    return {**decoded, **(obj.get("stringData") or {})}


def _strings(value: Any, path: Path) -> Iterator[tuple[Path, str]]:
    if isinstance(value, str):
        yield path, value
    elif isinstance(value, Mapping | list):
        for key, inner in value.items() if isinstance(value, Mapping) else enumerate(value):
            yield from _strings(inner, [*path, key])
    if decoded := _decoded(value):
        yield from _strings(decoded, [*path, _DECODED])


def _follow(value: Any, path: Path) -> Any:
    return functools.reduce(lambda at, step: _decoded(at) if step == _DECODED else at[step], path, value)


def _decoded(value: Any) -> list[str]:
    """The strings in JSON text, in a shell's quotes, or in the variables that hold a function's call."""
    if isinstance(value, list):
        env = {str(each.get("name")): each.get("value") for each in value if isinstance(each, Mapping)}
        value = "".join(map(str, takewhile(bool, (env.get(f"{CALL}{number}") for number in count()))))
    if not isinstance(value, str):
        return []
    if value.startswith(("{", "[", '"')):
        with suppress(ValueError, RecursionError):
            return list(_words(json.loads(value, parse_int=str, parse_float=str)))
    return [value.replace(SHELL_QUOTE, "'")] if SHELL_QUOTE in value else []


def _words(value: Any) -> Iterator[str]:
    """Keys too, and all by position: a path must not spell a key that is a secret."""
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for inner in (*value, *value.values()) if isinstance(value, dict) else value:
            yield from _words(inner)
