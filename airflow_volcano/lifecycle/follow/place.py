"""Follows a waiting job's place in line. The jobs of one queue share one watch and one sorted line."""

from __future__ import annotations

import asyncio
import contextvars
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from typing import Any

from airflow_volcano.cluster.resources import POD_GROUPS
from airflow_volcano.cluster.shared import SharedClient
from airflow_volcano.cluster.watch import Topic, Watch
from airflow_volcano.diagnosis.cause import Cause
from airflow_volcano.diagnosis.evidence import PodGroup, Snapshot
from airflow_volcano.diagnosis.line import CODES_IN_LINE, Line, QueuePosition
from airflow_volcano.lifecycle.follow.cluster_state import read_priorities
from airflow_volcano.lifecycle.records import Emit, Note

#: The least time between two sorts. It grows by a second for every 500 groups, which caps their cost.
PAUSE_SECONDS = 0.5

_lines: dict[tuple[SharedClient, str, str], _SharedLine] = {}


class PlaceWatch(ExitStack):
    """One job's place. A job that does not wait for its turn holds no watch, and costs no request."""

    def __init__(self, client: SharedClient, wake: Callable[[], None], emit: Emit) -> None:
        super().__init__()
        self._client, self._wake, self._emit = client, wake, emit
        self._shared: _SharedLine | None = None
        self._uid = ""
        self._told: QueuePosition | None = None

    def add_to(self, snapshot: Snapshot, cause: Cause | None) -> Snapshot:
        """The snapshot with the job's place, which is logged if it has changed."""
        group = snapshot.group
        if not (group and group.waits and cause and cause.code in CODES_IN_LINE):
            self.close()
            self._shared = self._told = None
            return snapshot
        self._uid = group.uid
        self._shared = self._shared or self.enter_context(_joined(self._client, group, self))
        place = self._place()
        if place and place.is_news_after(self._told):
            if str(place) != str(self._told):
                self._emit(Note(str(place)))
            self._told = place
        return replace(snapshot, place=place)

    def line_changed(self) -> None:
        if (place := self._place()) and place.is_news_after(self._told):
            self._wake()

    def _place(self) -> QueuePosition | None:
        line = self._shared and self._shared.line
        return line.place_of(self._uid) if line else None


class _SharedLine:
    """Keeps the line of one queue up to date, for the jobs of one namespace that wait in it."""

    #: Without the right to watch even one namespace, it is listed this often.
    poll_interval = 30.0

    def __init__(self, client: SharedClient, queue: str, namespace: str) -> None:
        self.line: Line | None = None
        self.waiting: set[PlaceWatch] = set()
        self._client, self._queue, self._namespace = client, queue, namespace
        self._news = asyncio.Event()
        self._classes: set[str] = set()
        self._priorities: Mapping[str, int] | None = {}
        # Airflow routes log lines by context, and shared work belongs to no one task's log.
        self.task = contextvars.Context().run(asyncio.create_task, self._run())

    def changed(self, record: PodGroup, gone: bool) -> None:
        self._news.set()

    def status_changed(self, watch: Watch[Any]) -> None:
        self._news.set()

    async def _run(self) -> None:
        for namespace in (None, self._namespace):
            topic, groups = Topic(POD_GROUPS, namespace, PodGroup.of, _queue_of), list[PodGroup]()
            with self._client.listen(topic, self._queue, self) as watch:
                while True:
                    await asyncio.sleep(PAUSE_SECONDS + len(groups) / 500)
                    self._news.clear()
                    # Listing the whole cluster again and again would cost more than the place is worth.
                    if watch.error or (watch.polling and namespace is None):
                        break
                    if watch.listed:
                        await self._sort(groups := watch.records(self._queue), namespace)
                    await self._news.wait()
        self.line = None

    async def _sort(self, groups: list[PodGroup], only_namespace: str | None) -> None:
        classes = {group.priority_class for group in groups if group.waits and group.priority_class}
        if not classes <= self._classes:
            self._classes, self._priorities = classes, await read_priorities(self._client, classes)
        self.line = Line(self._queue, groups, self._priorities, only_namespace)
        for job in self.waiting:
            job.line_changed()


@contextmanager
def _joined(client: SharedClient, group: PodGroup, job: PlaceWatch) -> Iterator[_SharedLine]:
    key = client, group.queue, group.namespace
    if (shared := _lines.get(key)) is None:
        shared = _lines[key] = _SharedLine(*key)
    shared.waiting.add(job)
    try:
        yield shared
    finally:
        shared.waiting.remove(job)
        if not shared.waiting:
            _lines.pop(key).task.cancel()


def _queue_of(raw: Mapping[str, Any]) -> str:
    return str((raw.get("spec") or {}).get("queue") or "default")
