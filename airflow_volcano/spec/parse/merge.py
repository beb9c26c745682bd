"""Overrides, merged much as `kubectl patch` would merge them into a pod."""

from __future__ import annotations

from collections.abc import Mapping
from copy import deepcopy
from typing import Any

from airflow_volcano.errors import SpecError
from airflow_volcano.spec import Obj
from airflow_volcano.spec.parse.scalars import normalise
from airflow_volcano.spec.quoting import whole
from airflow_volcano.spec.schema.core import POD_PARTS
from airflow_volcano.spec.schema.language import Keyed, entry_of, field_of


def merge(
    base: Mapping[str, Any],
    overrides: Mapping[str, Any] | None,
    origin: str = "overrides",
    *,
    shape: Any = POD_PARTS,
) -> Obj:
    """A new object. `None` deletes a field, and `"$patch": "delete"` an entry of a `Keyed` list."""
    changes = normalise({} if overrides is None else overrides, origin, shape=shape, keep_nulls=True)
    if not isinstance(changes, dict):
        raise SpecError(f"{origin} must be a dict, not {type(overrides).__name__}")
    problems: list[str] = []
    merged: Obj = _merge(deepcopy(dict(base)), changes, origin, shape, problems)
    if problems:
        raise SpecError(*problems)
    return merged


def _merge(old: Any, new: Any, path: str, shape: Any, problems: list[str]) -> Any:
    if isinstance(new, dict):
        merged = old if isinstance(old, dict) else {}
        for key, value in new.items():
            if value is None:
                merged.pop(key, None)
            else:
                merged[key] = _merge(
                    merged.get(key), value, f"{path}.{whole(key)}", field_of(shape, key), problems
                )
        return merged
    if not isinstance(new, list):
        return new
    if isinstance(shape, Keyed):
        return _merge_entries(old if isinstance(old, list) else [], new, path, shape, problems)
    return [
        _merge(None, item, f"{path}[{index}]", entry_of(shape), problems) for index, item in enumerate(new)
    ]


def _merge_entries(old: list[Any], new: list[Any], path: str, shape: Keyed, problems: list[str]) -> list[Any]:
    def identity(entry: Any) -> str | None:
        if not isinstance(entry, dict) or entry.get(shape.key) is None:
            return None
        return f"{entry[shape.key]}{'/UDP' if entry.get('protocol') == 'UDP' else ''}"

    # Of two variables with one name the last counts, so that is the one to change.
    positions = {identity(entry): position for position, entry in enumerate(old)}
    entries, deleted = list(old), set()
    for index, entry in enumerate(new):
        here, key = f"{path}[{index}]", identity(entry)
        if key is None:
            if old:
                problems.append(f"{here}: needs a {shape.key}, to say which entry it is")
            entries.append(_merge(None, entry, here, shape[0], problems))
        elif (directive := entry.pop("$patch", None)) not in (None, "delete", "replace"):
            problems.append(f"{here}.$patch: must be delete or replace")
        elif directive == "delete":
            deleted.add(key)
        elif key not in positions:
            entries.append(_merge(None, entry, here, shape[0], problems))
            if shape.repeats:
                positions[key] = len(entries) - 1
        else:
            current = entries[positions[key]]
            sources = {name for name, value in entry.items() if value is not None} - {shape.key}
            if directive or (shape.one_source and sources and not sources & current.keys()):
                current = None
            entries[positions[key]] = _merge(current, entry, here, shape[0], problems)
    return [entry for entry in entries if identity(entry) not in deleted]
