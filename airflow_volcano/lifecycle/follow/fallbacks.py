"""Looks for room elsewhere while a job waits. The job keeps its place in line until there is some."""

from __future__ import annotations

import asyncio
import math
import time
from collections import Counter, defaultdict
from collections.abc import Awaitable, Callable
from contextlib import nullcontext
from dataclasses import replace
from itertools import takewhile

from airflow_volcano.cluster.credentials import Access
from airflow_volcano.cluster.resources import PODS, QUEUES
from airflow_volcano.cluster.shared import SharedClient, connect
from airflow_volcano.diagnosis.cause import Cause
from airflow_volcano.diagnosis.evidence import Queue
from airflow_volcano.diagnosis.room import NodeUse, fits_queue, has_room
from airflow_volcano.errors import ForbiddenError
from airflow_volcano.kinds.job import Verdict
from airflow_volcano.lifecycle.follow.cluster_state import FRESH_SECONDS, read_cluster_state
from airflow_volcano.lifecycle.follow.job_watch import JobWatch
from airflow_volcano.lifecycle.history import NOWHERE_TO_FIT, WITHDRAWN
from airflow_volcano.lifecycle.jobs import LIVE
from airflow_volcano.lifecycle.records import Alternative, Emit, Note, Rules, warning
from airflow_volcano.spec.pods.requests import pod_requests
from airflow_volcano.timeouts import within

#: Looks up the cluster of an alternative that has another connection.
Reach = Callable[[Alternative], Awaitable[Access]]
LOOK_EVERY, LOOK_SECONDS = 15, 60
#: Room that we see may be out of reach. So that a job doesn't go round for ever, each gets so many chances.
MOST_CHANCES = 2
_NEVER_FITS = (*NOWHERE_TO_FIT, "exceeds-queue")


class FallbackWatch:
    """It looks in a task of its own, so that a cluster that doesn't answer delays nothing."""

    def __init__(
        self, client: SharedClient, watch: JobWatch, rules: Rules, emit: Emit, reach: Reach | None
    ) -> None:
        self._client, self._watch, self._rules, self._emit, self._reach = client, watch, rules, emit, reach
        tried = Counter(
            each.alternative for each in takewhile(lambda e: e.was_withdrawn, rules.history[::-1])
        )
        others = (each for each in rules.alternatives if each.number != rules.alternative)
        self._others = [each for each in others if tried[each.number] < MOST_CHANCES]
        self._found: Alternative | None = None
        self._looker: asyncio.Task[None] | None = None
        self._said: set[int] = set()

    @property
    def due(self) -> float:
        if self._looker or not (self._others and self._waits):
            return math.inf
        return (self._watch.job.created_at or math.inf) + self._rules.fallback_after

    @property
    def verdict(self) -> Verdict | None:
        if self._found is None or not self._waits:
            return None
        summary = f"gives up its place in line, since {self._found.title} has room"
        return Verdict(False, WITHDRAWN, summary, gives_way_to=self._found.number)

    def check(self, cause: Cause | None) -> None:
        never_fits = cause is not None and cause.code in _NEVER_FITS
        if self.due < math.inf and (never_fits or self.due <= time.time()):
            self._looker = asyncio.create_task(self._keep_looking())

    def close(self) -> None:
        if self._looker:
            self._looker.cancel()

    @property
    def _waits(self) -> bool:
        job, roster = self._watch.job, self._watch.roster
        has_had_a_node = (
            job.has_run or job.restarts or roster.placed_at or roster.live > roster.count("queued")
        )
        return self._watch.seen and not (has_had_a_node or job.at_rest or job.destination())

    async def _keep_looking(self) -> None:
        while self._waits:
            for each in self._others:
                if await self._has_room(each):
                    self._found = each
                    self._watch.wake()
                    return
            self._say_once(
                -1, Note("No fallback has room now, so the job keeps its place. We go on looking.")
            )
            await asyncio.sleep(LOOK_EVERY)

    async def _has_room(self, alternative: Alternative) -> bool:
        try:
            return await within(LOOK_SECONDS, self._look_at(alternative))
        except Exception as error:
            why = str(error) or repr(error)
            self._say_once(
                alternative.number, warning(f"It is not known whether {alternative.title} has room. {why}")
            )
            return False

    async def _look_at(self, alternative: Alternative) -> bool:
        demand, own = alternative.demand, self._watch.job
        is_here = any(
            (each.conn_id, each.connection) == (alternative.conn_id, alternative.connection)
            for each in self._rules.alternatives
            if each.number == self._rules.alternative
        )
        there = (
            connect(await self._reach(alternative))
            if self._reach and not is_here
            else nullcontext(self._client)
        )
        async with there as client:
            try:
                if (raw := await client.get(QUEUES, None, demand.queue)) is None:
                    raise LookupError(f"There is no queue {demand.queue}.")
                queue = Queue.of(raw)
            except ForbiddenError:
                queue = None
            cluster = await read_cluster_state(client, demand.namespace)
            groups = cluster.groups and [group for group in cluster.groups if group.owner_uid != own.uid]
            # The pods of the job that waits count against its namespace's quota, until it goes.
            has_pods = is_here and demand.namespace == own.namespace and self._watch.roster.live
            cluster = replace(cluster, groups=groups, quotas=None if has_pods else cluster.quotas)
            cluster = cluster.without(self._rules.avoided if is_here else ())
            if not fits_queue(demand, queue, cluster):
                return False
            key = "node use", demand.namespace
            use = await client.recent(key, lambda: _read_use(client, demand.namespace), seconds=FRESH_SECONDS)
            return has_room(demand, queue, cluster, use)

    def _say_once(self, subject: int, note: Note) -> None:
        if subject not in self._said:
            self._said.add(subject)
            self._emit(note)


async def _read_use(client: SharedClient, namespace: str) -> NodeUse:
    async def read(where: str | None) -> NodeUse:
        by_node: defaultdict[str, dict[str, float]] = defaultdict(dict)
        async for page in client.pages(PODS, where, fieldSelector=LIVE):
            for spec in (raw["spec"] for raw in page["items"] or () if raw["spec"].get("nodeName")):
                used = by_node[spec["nodeName"]]
                used |= {r: used.get(r, 0) + float(amount) for r, amount in pod_requests(spec).items()}
        return NodeUse(by_node, where)

    try:
        return await read(None)
    except ForbiddenError:
        return await read(namespace)
