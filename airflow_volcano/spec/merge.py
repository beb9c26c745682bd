"""Overrides, merged much as `kubectl patch` would merge them into a pod."""

from __future__ import annotations

from collections.abc import Mapping
from copy import deepcopy
from typing import Any

from airflow_volcano.errors import SpecError
from airflow_volcano.spec import Obj
from airflow_volcano.spec.scalars import normalise

#: The lists that are merged entry by entry, and the fields that can identify an entry, best first.
_ENTRY_KEYS = {
    **dict.fromkeys(("tasks", "containers", "initContainers", "env", "imagePullSecrets"), ("name",)),
    **dict.fromkeys(("flows", "replicatedJobs", "resourceClaims"), ("name",)),
    "volumes": ("name", "mountPath"),
    "volumeMounts": ("mountPath",),
    "ports": ("containerPort", "port"),
    "workerGroupSpecs": ("groupName",),
}
#: An entry of these has one source, so an override that names another source replaces the old one.
_ONE_SOURCE = ("env", "volumes")


def merge(base: Mapping[str, Any], overrides: Mapping[str, Any] | None, origin: str = "overrides") -> Obj:
    """A new object. `None` deletes a field, and `"$patch": "delete"` an entry of a list."""
    changes = normalise({} if overrides is None else overrides, origin, keep_nulls=True)
    if not isinstance(changes, dict):
        raise SpecError(f"{origin} must be a dict, not {type(overrides).__name__}")
    problems: list[str] = []
    merged: Obj = _merge(deepcopy(dict(base)), changes, origin, "", problems)
    if problems:
        raise SpecError(*problems)
    return merged


def _merge(old: Any, new: Any, path: str, field: str, problems: list[str]) -> Any:
    if isinstance(new, dict):
        merged = old if isinstance(old, dict) else {}
        for key, value in new.items():
            if value is None:
                merged.pop(key, None)
            else:
                merged[key] = _merge(merged.get(key), value, f"{path}.{key}", key, problems)
        return merged
    if not isinstance(new, list):
        return new
    if field in _ENTRY_KEYS:
        return _merge_entries(old if isinstance(old, list) else [], new, path, field, problems)
    return [_merge(None, item, f"{path}[{index}]", "", problems) for index, item in enumerate(new)]


def _merge_entries(old: list[Any], new: list[Any], path: str, field: str, problems: list[str]) -> list[Any]:
    def identity(entry: Any) -> tuple[str, str] | None:
        keys = _ENTRY_KEYS[field] if isinstance(entry, dict) else ()
        key = next((key for key in keys if entry.get(key) is not None), None)
        return (key, f"{entry[key]}{'/UDP' if entry.get('protocol') == 'UDP' else ''}") if key else None

    # Of two variables with one name the last counts, so that is the one to change.
    positions = {identity(entry): position for position, entry in enumerate(old)}
    entries, deleted = list(old), set()
    for index, entry in enumerate(new):
        here, key = f"{path}[{index}]", identity(entry)
        if key is None:
            if old:
                problems.append(
                    f"{here}: needs a {' or '.join(_ENTRY_KEYS[field])}, to say which entry it is"
                )
            entries.append(_merge(None, entry, here, "", problems))
        elif (directive := entry.pop("$patch", None)) not in (None, "delete", "replace"):
            problems.append(f"{here}.$patch: must be delete or replace")
        elif directive == "delete":
            deleted.add(key)
        elif key not in positions:
            entries.append(_merge(None, entry, here, "", problems))
            if field == "env":
                positions[key] = len(entries) - 1
        else:
            current = entries[positions[key]]
            sources = {name for name, value in entry.items() if value is not None} - {key[0]}
            if directive or (field in _ONE_SOURCE and sources and not sources & current.keys()):
                current = None
            entries[positions[key]] = _merge(current, entry, here, "", problems)
    return [entry for entry in entries if identity(entry) not in deleted]
