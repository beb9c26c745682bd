"""Reads one context out of kubeconfig files. The kubernetes client's own reader refuses an empty file."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import msgspec

from airflow_volcano.spec.quoting import quoted

Obj = dict[str, Any]
_FILE_KEYS = ("certificate-authority", "client-certificate", "client-key", "tokenFile")
_SECRET_NAME = re.compile(r"(token|password|secret|key|key-data)$", re.IGNORECASE)


@dataclass(frozen=True, slots=True)
class Context:
    """A context's cluster and user, under the kubeconfig's own keys, with absolute paths."""

    name: str | None
    namespace: str | None
    cluster: Obj = field(repr=False)
    user: Obj = field(repr=False)
    #: The file that defines the user, and all of its content, into which a renewed token is saved.
    user_file: Path | None = None
    document: Obj | None = field(default=None, repr=False)


def existing(paths: str) -> list[Path]:
    files = (Path(each).expanduser().absolute() for each in paths.split(os.pathsep) if each)
    return [file for file in files if file.exists()]


def read(texts: Mapping[Path | None, str | bytes], name: str | None, *, like_kubectl: bool) -> Context:
    """Of entries with the same name, the first file's counts. ValueError if the context can't be read."""
    documents = {file: _parse(text, file) for file, text in texts.items()}

    def find(section: str, name: Any, *, required: bool = True) -> tuple[Obj, Path | None]:
        for file, document in documents.items():
            for entry in document.get(f"{section}s") or ():
                if entry.get("name") == name:
                    body = {key: value for key, value in (entry.get(section) or {}).items() if value}
                    paths = {key: str(file.parent / body[key]) for key in _FILE_KEYS if file and key in body}
                    return body | paths, file
        if required:
            raise ValueError(f"it has no {section} named {quoted(name)}")
        return {}, None

    name = name or _current_context(documents.values(), like_kubectl)
    context, _ = find("context", name)
    cluster, _ = find("cluster", context.get("cluster"))
    user, file = find("user", context.get("user"), required=False)
    return Context(name, context.get("namespace"), cluster, user, file, documents.get(file))


def secrets_in(text: str) -> list[str]:
    """The tokens, keys and passwords of all its users. A broken text has none: `read` says what is wrong."""

    def within(value: Any, name: object) -> Iterator[str]:
        if isinstance(value, dict):
            for key, inner in value.items():
                # An exec plugin's variable is a name and a value.
                yield from within(inner, value.get("name") if key == "value" else key)
        elif isinstance(value, list):
            for inner in value:
                yield from within(inner, name)
        elif isinstance(value, str) and _SECRET_NAME.search(str(name)):
            yield value

    try:
        return list(within(_parse(text, None).get("users"), None))
    except (ValueError, msgspec.ValidationError):
        return []


def _parse(text: str | bytes, file: Path | None) -> Obj:
    import yaml

    try:
        return msgspec.convert(yaml.safe_load(text) or {}, Obj)
    except yaml.YAMLError as error:
        # Its own text quotes the offending line, which may hold a key.
        line = getattr(getattr(error, "problem_mark", None), "line", 0) + 1
        raise ValueError(f"line {line} of {file or 'it'} is not valid YAML or JSON") from None


def _current_context(documents: Iterable[Obj], like_kubectl: bool) -> str:
    """kubectl takes the first file's and the pod operator the last's, so a task takes neither."""
    names: list[str] = [each["current-context"] for each in documents if each.get("current-context")]
    if not names:
        raise ValueError("it has no current-context. Set one, or name a context")
    if len(set(names)) > 1 and not like_kubectl:
        raise ValueError(
            f"its files name different current contexts, {' and '.join(map(quoted, dict.fromkeys(names)))}. "
            "Choose one with cluster_context, in the connection or on the task"
        )
    return names[0]
