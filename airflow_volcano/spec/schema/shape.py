"""Checks an object against its shape: values of the wrong type, and names that are misspelt."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, get_args

from airflow_volcano.errors import SpecError
from airflow_volcano.spec.quoting import quoted, whole
from airflow_volcano.spec.schema.core import METADATA, POD, POD_TEMPLATE, RESOURCES
from airflow_volcano.spec.schema.language import MapOf, Octal, Partial, field_of, fields

TOPOLOGY = fields("mode highestTierName highestTierAllowed:int")
_WANTED = {
    int: "a whole number",
    int | float: "a number",
    int | str: "a whole number or text",
    bool: "true or false",
    str: "text",
    list: "a list",
    dict: "a mapping",
}


@dataclass
class Findings:
    """What the checks of a manifest have found so far."""

    problems: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    #: Where a value was refused and taken out. Whatever else seems wrong there only follows from that.
    removed: list[str] = field(default_factory=list)

    def refuse(self, path: str, cause: str) -> None:
        self.problems.append(f"{path}: {cause}")
        self.removed.append(path)


def raise_for(findings: Findings) -> None:
    if findings.problems:
        raise SpecError(*dict.fromkeys(findings.problems))


def conform(value: Any, shape: Any, path: str, findings: Findings) -> Any:
    """A copy of `value` without the parts that don't fit `shape`, so that later steps can trust the types."""
    wanted = list if isinstance(shape, list) else dict if isinstance(shape, dict | MapOf) else shape
    wanted = int if wanted is Octal else wanted
    if type(value) not in (get_args(wanted) or (wanted,)):
        found = _WANTED[type(value)] if type(value) in (list, dict) else quoted(value)
        hint = '; if it is text with ": " in it, quote it' if (wanted, type(value)) == (str, dict) else ""
        findings.refuse(path, f"must be {_WANTED[wanted]}, not {found}{hint}")
        return None
    if shape is dict or wanted not in (list, dict):
        return value
    if isinstance(shape, list):
        items = [conform(item, shape[0], f"{path}[{i}]", findings) for i, item in enumerate(value)]
        return [("" if shape[0] is str else {}) if item is None else item for item in items]
    kept = {}
    for key, item in value.items():
        here = f"{path}.{whole(key)}".removeprefix(".")
        if (known := field_of(shape, key)) is not None:
            kept[key] = conform(item, known, here, findings)
        elif isinstance(shape, Partial):
            kept[key] = item
        elif meant := near_miss(key, shape):
            findings.refuse(here, f"unknown field; did you mean {meant}?")
            findings.removed.append(here.removesuffix(key) + meant)
        elif not path:
            findings.refuse(here, "belongs under spec" if key in shape["spec"] else "unknown field")
        elif below := next((step for step, part in _BELOW.get(id(shape), ()) if key in part), None):
            findings.refuse(here, f"belongs under {path}.{below}")
            findings.removed.append(f"{path}.{below}")
        else:
            findings.notes.append(
                f"{here} is not a field that this provider knows; the server will judge it."
            )
            kept[key] = item
    return {key: item for key, item in kept.items() if item is not None}


#: Where a field belongs that was indented too little. A newer Volcano can't give these places such fields.
_BELOW = {
    id(POD_TEMPLATE): (("spec", POD), ("metadata", METADATA)),
    id(RESOURCES): (("requests", ("cpu", "memory", "nvidia.com/gpu")),),
}


def near_miss(word: str, known: Iterable[str]) -> str | None:
    """The known word that `word` is a slip for. Strict, since a new field often resembles an old one."""
    from difflib import SequenceMatcher

    typed = word.lower().replace("_", "").replace("-", "")
    scores = {}
    for candidate in known:
        meant = candidate.lower().replace("-", "")
        if abs(len(typed) - len(meant)) <= 2:
            swapped = sorted(typed) == sorted(meant)
            scores[candidate] = SequenceMatcher(None, typed, meant).ratio() + (0.15 if swapped else 0)
    return max((name for name in scores if scores[name] >= 0.85), key=scores.__getitem__, default=None)
