"""YAML and JSON text as dicts and lists, with every unquoted scalar still as it was typed."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from typing import Any

import yaml

from airflow_volcano.errors import SpecError
from airflow_volcano.spec.limits import Budget, too_deep
from airflow_volcano.spec.parse.scalars import Unquoted
from airflow_volcano.spec.quoting import quoted

_STANDARD_TAG = re.compile(r"!|tag:yaml\.org,2002:(str|int|float|bool|null|map|seq|binary|timestamp)")
_JINJA = "Jinja was not rendered here; if the braces are meant as text, put the value in quotes"
_LIKELY_CAUSES = (
    (r"^\s*(//|/\*)|[,{\[]\s*//", "a comment starts with #, not with // or /*"),
    (r"^ *\t", "YAML is indented with spaces, not tabs"),
    (r"^ *[\xa0\u3000]|[:-][\xa0\u3000]", "there is a non-breaking or wide space in place of a plain one"),
    (r"^\s*```", "a Markdown fence is not part of the manifest"),
    (r"^(<{7}|>{7}) ", "a merge conflict is unresolved"),
    (r"(^|[:-] )\s*\{[{%]", _JINJA),
    (r"^\s*[\w./-]+(:[^\s/]|\uff1a)", "a key needs a plain colon and a space after it"),
)


def documents(text: str, origin: str) -> list[Any]:
    # Files that were joined with `cat` carry a byte order mark each.
    text = re.sub(r"(?m)^\ufeff+", "", text).rstrip("\x1a\0")
    if text.lstrip().startswith(("{", "[")):
        try:
            return list(_json_documents(text, Budget(origin)))
        except RecursionError:
            raise too_deep(origin) from None
        except SpecError:
            raise
        except ValueError:
            pass  # It may be YAML's flow style. If not, the YAML reader finds the line.
    try:
        return _YamlReader(text, origin).documents()
    except yaml.MarkedYAMLError as error:
        if "nesting depth" in str(error.problem):  # Recent libyaml has a limit of its own.
            raise too_deep(origin) from None
        raise SpecError(_explain(error, text, origin)) from None
    except (yaml.YAMLError, UnicodeError):
        bad = re.search(r"[^\t\n\r -~\x85\xa0-\ud7ff\ue000-\ufffd\U00010000-\U0010ffff]", text)
        line = text.count("\n", 0, bad.start()) + 1 if bad else 1
        raise SpecError(f"{origin}, line {line}: YAML allows no character {bad and bad[0]!r}") from None


def _json_documents(text: str, budget: Budget) -> Iterator[Any]:
    """JSON has its own reader because YAML's refuses some of it, such as escaped emoji."""

    def without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        budget.spend(0)
        if len(mapping := dict(pairs)) < len(pairs):
            raise ValueError("repeated key")
        return mapping

    def number(typed: str) -> Unquoted:
        budget.spend(0)
        return Unquoted(typed)

    decoder = json.JSONDecoder(object_pairs_hook=without_repeats, parse_int=number, parse_float=number)
    position, visible = 0, re.compile(r"\S")
    while start := visible.search(text, position):
        budget.spend(0)
        document, position = decoder.raw_decode(text, start.start())
        yield document


def _explain(error: yaml.MarkedYAMLError, text: str, origin: str) -> str:
    """The parser often stumbles a line or two after the fault, and names only the symptom."""
    lines = text.split("\n")
    at = error.problem_mark.line if error.problem_mark else 0
    began = error.context_mark.line if error.context_mark else at
    # After a comment on JSON's first line, all up to the first colon passes for one long word.
    suspects = (at, at - 1, at - 2, 0 if text.startswith(("//", "/*")) else at)
    for pattern, cause in _LIKELY_CAUSES:
        for number in suspects:
            if 0 <= number < len(lines) and re.search(pattern, lines[number][:500]):
                return f"{origin}, line {number + 1}: {cause}"
    context = f" ({error.context} from line {began + 1})" if error.context else ""
    return f"{origin}, line {at + 1}: not valid YAML or JSON: {error.problem}{context}"


class _YamlReader:
    """Builds from the parser's events, so that a limit stops it before the work is done."""

    def __init__(self, text: str, origin: str) -> None:
        self._events = yaml.parse(text, getattr(yaml, "CSafeLoader", yaml.SafeLoader))
        self._origin = origin
        self._budget = Budget(origin)
        #: Each anchor's value, and what it costs to expand: its size and its number of values.
        self._anchors: dict[str, tuple[Any, int, int]] = {}
        self._problems: list[str] = []

    def documents(self) -> list[Any]:
        found = [self._value(event, 0) for event in self._events if isinstance(event, yaml.NodeEvent)]
        if self._problems:
            raise SpecError(*dict.fromkeys(self._problems))
        return found

    def _value(self, event: Any, depth: int) -> Any:
        budget = self._budget
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self._anchors:
                self._refuse(event, "no such anchor is defined above; quote a value that starts with *")
                return {}
            value, size, values = self._anchors[event.anchor]
            budget.spend(depth, size, values)
            return value
        if event.tag and not _STANDARD_TAG.fullmatch(event.tag):
            self._refuse(event, "this YAML tag is not supported; quote a value that starts with !")
        size, values = budget.size, budget.values
        budget.spend(depth, len(getattr(event, "value", "")))
        if isinstance(event, yaml.MappingStartEvent):
            value = self._mapping(depth + 1)
        elif isinstance(event, yaml.SequenceStartEvent):
            value = [self._value(item, depth + 1) for item in self._until(yaml.SequenceEndEvent)]
        elif event.style or (event.tag or "").endswith(("str", "!")):
            value = event.value
        else:
            value = Unquoted(event.value)
        if event.anchor:
            self._anchors[event.anchor] = (value, budget.size - size, budget.values - values)
        return value

    def _mapping(self, depth: int) -> dict[str, Any]:
        own: dict[str, Any] = {}
        inherited: dict[str, Any] = {}
        lines: dict[str, int] = {}
        for event in self._until(yaml.MappingEndEvent):
            key, value = self._value(event, depth), self._value(next(self._events), depth)
            if not isinstance(key, str):
                self._refuse(event, _JINJA if isinstance(key, dict) else "a key must be text")
            elif isinstance(key, Unquoted) and key == "<<":
                for source in value if isinstance(value, list) else [value]:
                    if isinstance(source, dict):
                        inherited = source | inherited
                    else:
                        self._refuse(event, "<< merges only mappings")
            elif key in own:
                self._refuse(event, f"the key {quoted(key)} is repeated (first on line {lines[key]})")
            elif isinstance(key, Unquoted) and key.startswith("//"):
                self._refuse(event, _LIKELY_CAUSES[0][1])
            elif isinstance(key, Unquoted) and key[:1].isspace():
                self._refuse(event, _LIKELY_CAUSES[2][1])
            else:
                own[key], lines[key] = value, event.start_mark.line + 1
        return inherited | own

    def _until(self, end: type[yaml.Event]) -> Iterator[Any]:
        while not isinstance(event := next(self._events), end):
            yield event

    def _refuse(self, event: Any, cause: str) -> None:
        self._problems.append(f"{self._origin}, line {event.start_mark.line + 1}: {cause}")
