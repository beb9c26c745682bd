"""Objects and their recent history: what etcd is to a real cluster. A stored object is never changed."""

from __future__ import annotations

import asyncio
from collections import defaultdict, deque
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from airflow_volcano.sandbox.api.kinds import Kind, Obj
from airflow_volcano.sandbox.api.refusals import Refusal

#: Namespace (empty for cluster-wide kinds) and name.
Key = tuple[str, str]


class Revision(NamedTuple):
    """One write. None stands for an object that does not exist."""

    version: int
    kind: Kind
    old: Obj | None
    new: Obj | None


def key_of(obj: Obj) -> Key:
    return obj["metadata"].get("namespace", ""), obj["metadata"]["name"]


def at_version(obj: Obj, version: int) -> Obj:
    return {**obj, "metadata": {**obj["metadata"], "resourceVersion": str(version)}}


class Store:
    """The current objects, and the latest changes for watches to resume from."""

    def __init__(self, history: int = 5000) -> None:
        self.version = 1
        self._objects: dict[Kind, dict[Key, Obj]] = defaultdict(dict)
        self._dependents: dict[str, set[tuple[Kind, Key]]] = {}
        self._history: deque[Revision] = deque(maxlen=history)
        self._watchers: dict[Kind, set[asyncio.Queue[Revision]]] = defaultdict(set)

    def get(self, kind: Kind, name: str, namespace: str = "") -> Obj | None:
        return self._objects[kind].get((namespace if kind.namespaced else "", name))

    def all(self, kind: Kind, namespace: str | None = None) -> list[Obj]:
        return [obj for key, obj in self._objects[kind].items() if namespace in (None, key[0])]

    def dependents(self, uid: str) -> list[tuple[Kind, Obj]]:
        return [(kind, self._objects[kind][key]) for kind, key in self._dependents.get(uid, ())]

    def snapshot(self, kind: Kind, version: int) -> dict[Key, Obj]:
        """The objects as they were at a version, so that all pages of a list agree."""
        objects: dict[Key, Obj | None] = dict(self._objects[kind])
        for change in reversed(self._since(kind, version)):
            objects[key_of(change.old or change.new or {})] = change.old
        return {key: obj for key, obj in objects.items() if obj}

    def put(self, kind: Kind, obj: Obj) -> Obj:
        old = self._objects[kind].get(key_of(obj))
        if old and at_version(old, 0) == at_version(obj, 0):
            return old
        new = self._objects[kind][key_of(obj)] = at_version(obj, self.version + 1)
        self._record(kind, key_of(obj), old, new)
        return new

    def remove(self, kind: Kind, obj: Obj) -> None:
        self._record(kind, key_of(obj), self._objects[kind].pop(key_of(obj)), None)

    @contextmanager
    def watch(self, kind: Kind, version: int) -> Iterator[asyncio.Queue[Revision]]:
        changes: asyncio.Queue[Revision] = asyncio.Queue()
        for change in self._since(kind, version):
            changes.put_nowait(change)
        self._watchers[kind].add(changes)
        try:
            yield changes
        finally:
            self._watchers[kind].remove(changes)

    def _since(self, kind: Kind, version: int) -> list[Revision]:
        if version >= self.version:
            return []
        if version < (oldest := self.version - len(self._history)):
            raise Refusal(410, "Expired", f"too old resource version: {version} ({oldest})")
        return [change for change in self._history if change.version > version and change.kind is kind]

    def _record(self, kind: Kind, key: Key, old: Obj | None, new: Obj | None) -> None:
        self.version += 1
        for uid in _owners(old):
            self._dependents[uid].remove((kind, key))
            if not self._dependents[uid]:
                del self._dependents[uid]
        for uid in _owners(new):
            self._dependents.setdefault(uid, set()).add((kind, key))
        self._history.append(change := Revision(self.version, kind, old, new))
        for changes in self._watchers[kind]:
            changes.put_nowait(change)


def _owners(obj: Obj | None) -> set[str]:
    return {owner["uid"] for owner in obj["metadata"].get("ownerReferences", ())} if obj else set()
