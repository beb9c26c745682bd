"""One list-and-watch that any number of followers share."""

from __future__ import annotations

import asyncio
import logging
import random
import time
from collections.abc import AsyncIterator, Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import filterfalse
from typing import Any, Generic, Protocol, TypeVar

import msgspec

from airflow_volcano.cluster.backoff import back_off
from airflow_volcano.cluster.client import TRANSIENT, Client
from airflow_volcano.cluster.refusals import error_from
from airflow_volcano.cluster.resources import Resource
from airflow_volcano.errors import ExpiredError, ForbiddenError, UnreachableError

T = TypeVar("T")
T_contra = TypeVar("T_contra", contravariant=True)
#: So many 403s in a row are not yet a missing right.
PASSING_REFUSALS = 2
ASK_AGAIN_SECONDS = 60
log = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class Topic(Generic[T]):
    """What is watched. Only what `read` makes of an object is kept, indexed by `key`."""

    resource: Resource
    namespace: str | None
    read: Callable[[Mapping[str, Any]], T | None]
    key: Callable[[Mapping[str, Any]], str]
    labels: str = ""
    fields: str = ""
    #: Listeners hear of such a record, and it is not kept for later ones.
    is_spent: Callable[[T], bool] | None = None


class Listener(Protocol[T_contra]):
    """Receives a watch's changes. It runs on the watch's own task, so it must not wait."""

    poll_interval: float

    def changed(self, record: T_contra, gone: bool) -> None: ...

    def status_changed(self, watch: Watch[Any]) -> None:
        """The watch's `listed`, `polling`, `transient_error` or `error` has changed."""


def _terminating(raw: Mapping[str, Any]) -> bool:
    return bool(raw["metadata"].get("deletionTimestamp"))


class Watch(Generic[T]):
    """Keeps a topic's objects up to date, and tells listeners of each change."""

    def __init__(self, client: Client, topic: Topic[T]) -> None:
        self.topic = topic
        self.listed = False
        self.polling = False
        #: A transient fault, while the watch tries again.
        self.transient_error: Exception | None = None
        #: A fault that is not likely to pass. The watch tries again all the same, but seldom.
        self.error: Exception | None = None
        self._watch_again_at = 0.0
        self._client = client
        self._records: dict[str, dict[str, T]] = {}
        self._listeners: dict[str, set[Listener[T]]] = {}
        self._unreadable: set[str] = set()
        selectors = {"labelSelector": topic.labels, "fieldSelector": topic.fields}
        self._query = {name: value for name, value in selectors.items() if value}

    @property
    def wanted(self) -> bool:
        return bool(self._listeners)

    def add(self, key: str, listener: Listener[T]) -> None:
        self._listeners.setdefault(key, set()).add(listener)
        for record in self.records(key):
            listener.changed(record, False)

    def remove(self, key: str, listener: Listener[T]) -> None:
        self._listeners[key].discard(listener)
        if not self._listeners[key]:
            del self._listeners[key]

    def records(self, key: str) -> list[T]:
        return list(self._records.get(key, {}).values())

    def unclaimed(self) -> list[T]:
        """The records that nobody listens for."""
        return [
            record for key in self._records.keys() - self._listeners.keys() for record in self.records(key)
        ]

    async def run(self) -> None:
        """Never ends by itself. A right that is missing now may be back in a minute."""
        version, failures, refusals = "", 0, 0
        while True:
            started, fault = time.monotonic(), None
            try:
                version = version or await self._list()
                if self.polling and started < self._watch_again_at:
                    await asyncio.sleep(
                        min((each.poll_interval for each in self._all_listeners()), default=0)
                    )
                    version, refusals = "", 0
                    continue
                async for reached in self._watch(version):
                    version, failures, refusals = reached, 0, 0
            except ExpiredError:
                version = ""
            except TRANSIENT as error:
                # A healthy watch that is cut, or goes quiet, is not worth a warning.
                if failures and not self.transient_error:
                    self._set_status(transient_error=error)
                fault = error
                if failures > 2:
                    version = ""
            except ForbiddenError as error:
                # An authorizer that restarts, or a binding that is being replaced, refuses for a moment.
                if (refusals := refusals + 1) > PASSING_REFUSALS or (version and self.polling):
                    await self._do_without(error, can_list=bool(version))
            except Exception as error:
                version = ""
                await self._pause_for(error)
            failures += 1
            if time.monotonic() - started < 5 or self.transient_error or getattr(fault, "retry_after", None):
                await back_off(1 if self.polling and not fault else failures, fault)

    async def _do_without(self, refusal: ForbiddenError, *, can_list: bool) -> None:
        if can_list:
            self._watch_again_at = time.monotonic() + ASK_AGAIN_SECONDS
            self._set_status(polling=True)
        elif not self.listed:
            await self._pause_for(refusal)
        elif not self.transient_error:
            # The right was there, so somebody is likely to put it back.
            self._set_status(transient_error=refusal)

    async def _pause_for(self, error: Exception) -> None:
        self._set_status(error=error)
        await asyncio.sleep(ASK_AGAIN_SECONDS)

    async def _list(self) -> str:
        stale = {(key, uid) for key, records in self._records.items() for uid in records}

        async def store(items: Iterable[Mapping[str, Any]]) -> None:
            for position, raw in enumerate(items):
                stale.discard(self._store(raw, gone=False))
                if position % 50 == 49:
                    await asyncio.sleep(0)

        # A list is in the order of names. A deletion mostly follows from other news, so it is told last.
        last: list[Mapping[str, Any]] = []
        async for page in self._client.pages(self.topic.resource, self.topic.namespace, **self._query):
            items = page["items"] or ()
            last += filter(_terminating, items)
            await store(filterfalse(_terminating, items))
        await store(last)
        for key, uid in stale:
            self._notify(key, self._drop(key, uid), gone=True)
        if self.error or self.transient_error or not self.listed:
            self._set_status(listed=True, error=None, transient_error=None)
        return str(page["metadata"]["resourceVersion"])

    async def _watch(self, version: str) -> AsyncIterator[str]:
        """Yields the version to resume from, as it advances."""
        # The server ends the watch before we would take its silence for a dead socket.
        seconds = max(int(self._client.access.silence_seconds * random.uniform(0.7, 0.85)), 1)
        query = {
            **self._query,
            "watch": "true",
            "allowWatchBookmarks": "true",
            "resourceVersion": version,
            "timeoutSeconds": str(seconds),
        }
        resource, started = self.topic.resource, time.monotonic()
        async with self._client.open("GET", resource, self.topic.namespace, query=query) as response:
            if self.transient_error or self.polling:
                self._set_status(transient_error=None, polling=False)
            rest = b""
            while chunk := await response.content.read(1 << 16):
                *lines, rest = (rest + chunk).split(b"\n")
                for line in filter(None, lines):
                    try:
                        event = msgspec.json.decode(line)
                    except msgspec.DecodeError:
                        raise UnreachableError(f"The watch of {resource} did not send JSON.") from None
                    kind, raw = event["type"], event["object"]
                    if kind == "ERROR":
                        raise error_from(
                            raw.get("code", 500), msgspec.json.encode(raw), {}, "watch", resource
                        )
                    if kind != "BOOKMARK":
                        self._store(raw, gone=kind == "DELETED")
                    yield (version := raw["metadata"]["resourceVersion"])
                await asyncio.sleep(0)
        if time.monotonic() - started >= seconds / 2:
            yield version

    def _store(self, raw: Mapping[str, Any], *, gone: bool) -> tuple[str, str]:
        key, uid = "", raw["metadata"]["uid"]
        try:
            key = self.topic.key(raw)
            record = self.topic.read(raw)
        except (LookupError, TypeError, ValueError, AttributeError) as error:
            # The namespace holds other people's objects, and an odd one must not end everybody's watch.
            if uid not in self._unreadable:
                # Only the error's type is shown, since its text may quote a secret.
                what = f"{self.topic.resource} {raw['metadata'].get('name')}"
                why = type(error).__name__
                log.warning("Ignoring %s: its content is not as the provider expects (%s).", what, why)
            (self._unreadable.discard if gone else self._unreadable.add)(uid)
            return key, uid
        if record is not None and (gone or record != self._records.get(key, {}).get(uid)):
            self._records.setdefault(key, {})[uid] = record
            if gone or (self.topic.is_spent and self.topic.is_spent(record)):
                self._drop(key, uid)
            self._notify(key, record, gone=gone)
        return key, uid

    def _drop(self, key: str, uid: str) -> T:
        record = self._records[key].pop(uid)
        if not self._records[key]:
            del self._records[key]
        return record

    def _notify(self, key: str, record: T, *, gone: bool) -> None:
        for listener in self._listeners.get(key, ()):
            listener.changed(record, gone)

    def _all_listeners(self) -> Iterator[Listener[T]]:
        return (listener for listeners in self._listeners.values() for listener in listeners)

    def _set_status(self, **state: Any) -> None:
        vars(self).update(state)
        for listener in self._all_listeners():
            listener.status_changed(self)
