"""Places in a manifest that depend on the job's name, and would break if the name got a suffix."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from airflow_volcano.spec import Obj
from airflow_volcano.spec.bundle import OWNED, Bundle
from airflow_volcano.spec.parse.scalars import dotted

Path = tuple[str | int, ...]
_VARIABLE = re.compile(r"\$(?:\(\w+\)|\{\w+\}|\w+)")


def where_referenced(bundle: Bundle, name: str) -> str | None:
    """A place in the manifest that would break if the job were called anything but `name`."""
    pattern, spell_out = _references(name, bundle), _expander(name, bundle.job)
    for document, path, text in _places(bundle):
        field, is_job = path[-1], document is bundle.job
        if text == name:
            selects = str(field).endswith("job-name") and "metadata" not in path
            refers = selects or field == "subdomain" or not (is_job or {"labels", "annotations"} & {*path})
        elif (document["kind"], path) == ("ConfigMap", ("metadata", "name")) and text.endswith(f"-{name}"):
            # A vendor's controller picks out both by a label, and pairs them by the name.
            refers = bool(_labels(document) & _labels(bundle.job) or pattern.search(text))
        else:
            refers = name in (expanded := spell_out(text)) and bool(pattern.search(expanded))
        if refers:
            return _describe(bundle, document, path)
    return None


def where_hinted(bundle: Bundle, name: str) -> str | None:
    """A place that may be meant to find the job by `name`, or may only use the same word."""
    own = rf"{re.escape(name)}(?![\w.-])"
    command = re.compile(
        rf"(?:\b(?:kubectl|vcctl)\b[^\n;|&]{{0,200}}[ /=]|(?i:job[-_]?(?:name|id)?)[ =])['\"]?{own}"
    )
    previous = ""
    for document, path, text in _places(bundle):
        in_command = path[-2:-1] in (("command",), ("args",))
        # The words of a command line mean something only together.
        joined = f"{previous[-200:]} {text}" if in_command else text
        if name in text and (
            command.search(joined)
            or (text == name and (path[-3:-2] == ("env",) or path[-2:-1] == ("annotations",)))
            or (text.endswith(f"-{name}") and path[-2:] in (("configMap", "name"), ("secret", "secretName")))
        ):
            return _describe(bundle, document, path)
        previous = joined if in_command else ""
    return None


def _places(bundle: Bundle) -> Iterator[tuple[Obj, Path, str]]:
    for document in (bundle.job, *(each for each in bundle.companions if each["kind"] in OWNED)):
        for path, text in _texts(document, ()):
            if not (path[-1] == "image" or (document is bundle.job and path[:-1] == ("metadata",))):
                yield document, path, text


def _labels(document: Obj) -> set[tuple[str, str]]:
    return {(key, str(value)) for key, value in document["metadata"].get("labels", {}).items()}


def _describe(bundle: Bundle, document: Obj, path: Path) -> str:
    owner = "" if document is bundle.job else f"{document['kind']} {document['metadata']['name']}, "
    return owner + dotted(path)


def _expander(name: str, job: Obj) -> Callable[[str], str]:
    """Writes out the variables whose value is `name`, as in `$(JOB)-worker-0.$(JOB)`."""
    texts = {path: text for path, text in _texts(job, ()) if path[-3:-2] == ("env",)}
    variables = {
        texts.get((*path[:-1], "name")) for path, text in texts.items() if (path[-1], text) == ("value", name)
    }
    return partial(_VARIABLE.sub, lambda use: name if use[0].strip("$(){}") in variables else use[0])


def _references(name: str, bundle: Bundle) -> re.Pattern[str]:
    """Matches the names that are derived from a job's: its pods', its Service's, and those of its kind."""
    own = re.escape(name)
    start, end = r"(?:(?<![\w./-])|(?<=//)|(?<=:-))", r"(?![\w-])"
    forms = [
        rf"{start}{own}-[^\s,.]{{1,80}}\.{own}{end}",  # tally-worker-0.tally
        rf"(?i:host|pod)\w{{0,20}}[)}}`]?\.{own}{end}",  # $(hostname).tally
        rf"{start}{own}\.[^\s.]{{1,63}}\.svc{end}",
        rf"{start}{own}:\d{{4,5}}(?![\w.-])",
        rf"(?:https?|tcp|grpc)://{own}(?![\w.-])",
        rf"job-name={own}{end}",
        *(start + form.replace("NAME", own) for form in bundle.derived_names),
    ]
    return re.compile("|".join(forms))


def _texts(value: Any, path: Path) -> Iterator[tuple[Path, str]]:
    if isinstance(value, str):
        yield path, value
    elif isinstance(value, list):
        for index, item in enumerate(value):
            yield from _texts(item, (*path, index))
    elif isinstance(value, dict):
        # A selector's expression says the same as a selector's label.
        if isinstance(value.get("key"), str) and isinstance(value.get("values"), list):
            yield from (((*path, value["key"]), text) for text in value["values"] if isinstance(text, str))
        for key, item in value.items():
            yield from _texts(item, (*path, key))
