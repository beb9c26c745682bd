"""The three kinds of patch. None of them changes its input."""

from __future__ import annotations

import copy
from typing import Any

from airflow_volcano.sandbox.api.kinds import Kind, Obj
from airflow_volcano.sandbox.api.refusals import Refusal

#: The lists that a strategic patch merges, and the field that identifies an item.
_MERGE_KEYS = {
    "conditions": "type",
    "ownerReferences": "uid",
    "volumeMounts": "mountPath",
    **dict.fromkeys(("containers", "initContainers", "env", "volumes"), "name"),
}


def patched(kind: Kind, obj: Obj, patch: Any, content_type: str) -> Any:
    if content_type == "application/merge-patch+json":
        return _merge(obj, patch, strategic=False)
    if content_type == "application/strategic-merge-patch+json" and not kind.custom:
        return _merge(obj, patch, strategic=True)
    if content_type != "application/json-patch+json":
        raise unsupported(content_type)
    obj = copy.deepcopy(obj)
    try:
        for step in patch:
            _apply(obj, step)
    except (LookupError, TypeError, ValueError, AttributeError) as error:
        raise Refusal(422, "Invalid", f"the JSON patch does not apply: {error}") from None
    return obj


def unsupported(content_type: str) -> Refusal:
    message = f"the body of the request was in an unknown format: {content_type}"
    return Refusal(415, "UnsupportedMediaType", message)


def _merge(target: Any, patch: Any, *, strategic: bool) -> Any:
    if not isinstance(patch, dict):
        return patch
    merged = dict(target) if isinstance(target, dict) else {}
    for key, value in patch.items():
        if value is None or (strategic and key.startswith("$")):
            merged.pop(key, None)
        elif strategic and (identity := _MERGE_KEYS.get(key)) and isinstance(value, list):
            items = {item[identity]: item for item in merged.get(key, ())}
            for item in value:
                items[item[identity]] = _merge(items.get(item[identity]), item, strategic=True)
                if item.get("$patch") == "delete":
                    del items[item[identity]]
            merged[key] = list(items.values())
        else:
            merged[key] = _merge(merged.get(key), value, strategic=strategic)
    return merged


def _apply(obj: Obj, step: Obj) -> None:
    *path, last = (word.replace("~1", "/").replace("~0", "~") for word in step["path"].split("/")[1:])
    parent: Any = obj
    for word in path:
        parent = parent[int(word) if isinstance(parent, list) else word]
    key = (len(parent) if last == "-" else int(last)) if isinstance(parent, list) else last
    match step["op"]:
        case "add" if isinstance(parent, list):
            parent.insert(int(key), step["value"])
        case "add" | "replace":
            parent[key] = step["value"]
        case "remove":
            del parent[key]
        case "test" if parent[key] == step["value"]:
            pass
        case operation:
            raise ValueError(f"{operation} at {step['path']}")
