"""Lists in pages, and watches."""

from __future__ import annotations

import asyncio
import base64
import time
from collections.abc import AsyncIterator, Mapping

import msgspec

from airflow_volcano.sandbox.api.kinds import Kind, Obj
from airflow_volcano.sandbox.api.refusals import Refusal
from airflow_volcano.sandbox.api.selectors import Selector
from airflow_volcano.sandbox.api.store import Key, Revision, Store, at_version
from airflow_volcano.timeouts import within

_BOOKMARK_SECONDS = 60


def flag(query: Mapping[str, str], name: str) -> bool:
    return query.get(name, "").lower() not in ("", "0", "false")


def page(store: Store, kind: Kind, wanted: Selector, query: Mapping[str, str]) -> Obj:
    version, after = store.version, ("", "")
    if token := query.get("continue"):
        version, after = msgspec.json.decode(base64.urlsafe_b64decode(token), type=tuple[int, Key])
    objects = store.snapshot(kind, version)
    keys = sorted(key for key, obj in objects.items() if key > after and wanted(obj))
    metadata = {"resourceVersion": str(version)}
    if 0 < (limit := int(query.get("limit", 0))) < len(keys):
        del keys[limit:]
        metadata["continue"] = base64.urlsafe_b64encode(msgspec.json.encode([version, keys[-1]])).decode()
    items = [objects[key] for key in keys]
    if not kind.custom:
        items = [{key: item[key] for key in item if key not in ("apiVersion", "kind")} for item in items]
    return {"apiVersion": kind.api_version, "kind": f"{kind.name}List", "metadata": metadata, "items": items}


async def events(
    store: Store, kind: Kind, wanted: Selector, *, version: int, seconds: int, bookmarks: bool
) -> AsyncIterator[tuple[str, Obj]]:
    """Each event's type and object. Version 0 starts with the objects that exist."""
    deadline = time.monotonic() + seconds
    try:
        with store.watch(kind, version or store.version) as changes:
            for obj in () if version else filter(wanted, store.all(kind)):
                yield "ADDED", obj
            while (left := deadline - time.monotonic()) > 0:
                try:
                    change = await within(min(left, _BOOKMARK_SECONDS), changes.get())
                except asyncio.TimeoutError:
                    if bookmarks and changes.empty():
                        blank = {"apiVersion": kind.api_version, "kind": kind.name, "metadata": {}}
                        yield "BOOKMARK", at_version(blank, store.version)
                    continue
                if event := _event(change, wanted):
                    yield event
    except Refusal as refusal:
        yield "ERROR", refusal.status


def _event(change: Revision, wanted: Selector) -> tuple[str, Obj] | None:
    """To a watcher, an object that starts or stops matching is added or deleted."""
    old = change.old if change.old and wanted(change.old) else None
    if change.new and wanted(change.new):
        return "MODIFIED" if old else "ADDED", change.new
    return ("DELETED", at_version(old, change.version)) if old else None
