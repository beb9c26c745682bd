"""Cleanup that needs no set-up: asks Airflow about the jobs in a namespace, and deletes the orphans."""

from __future__ import annotations

import asyncio
import contextvars
import logging
import random
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from itertools import takewhile
from typing import Any

from asgiref.sync import sync_to_async

from airflow_volcano import compat
from airflow_volcano.cluster.credentials import Access
from airflow_volcano.cluster.shared import SharedClient, connect
from airflow_volcano.compat.xcoms import read_xcom
from airflow_volcano.kinds.job import Job
from airflow_volcano.kinds.podgroup.job import BareGroup
from airflow_volcano.lifecycle import blocking
from airflow_volcano.lifecycle.records import JobRef
from airflow_volcano.lifecycle.sweep.orphans import (
    DELETED,
    Disposition,
    TaskStatus,
    is_ours,
    judge,
    submitter_of,
)
from airflow_volcano.lifecycle.sweep.sweeper import delete_orphan, unfollowed
from airflow_volcano.store.claims import ids_of, read_claim
from airflow_volcano.task.connection import setting
from airflow_volcano.task.identity import setup_of
from airflow_volcano.timeouts import within

#: How long a triggerer goes on looking in a namespace where nothing of this Airflow is in use any more.
LINGER_SECONDS = 3600
REQUEST_SECONDS = 10
#: Airflow is asked about each job, so a round takes a sample.
JOBS_PER_ROUND = 50
#: A task that waits for a round to submit its job asks about no further job after this long.
WORKER_ROUND_SECONDS = 30
_FAILED = "Could not look for jobs that ended tasks left in namespace %s. %r"
log = logging.getLogger(__name__)


def task_status(job: Job, *, always_prove: bool = False) -> TaskStatus:
    """Its XComs are read only once the task is over, unless `always_prove`. Blocks, and may raise."""
    submitter = submitter_of(job)
    assert submitter, "a copy has no task"
    ids, is_group = ids_of(submitter), isinstance(job, BareGroup)
    if is_group:
        teardown, ids = ids, {**ids, "task_id": setup_of(submitter.task_id)}
    status = TaskStatus(_state(ids))
    if is_group and status.is_over:
        # In a mapped task group, the teardown gets its index only when its turn comes.
        state = _state(teardown)
        status = TaskStatus(_state({**teardown, "map_index": -1}) if state == DELETED else state)
    if status.state == DELETED or not (status.is_over or always_prove):
        return status
    claim = read_claim(ids)
    status = replace(status, claim=claim and replace(claim, task_id=submitter.task_id))
    if is_group:
        return replace(status, name=read_xcom("pod_group_name", ids))
    return replace(status, name=read_xcom("job_name", ids), uid=read_xcom("job_uid", ids))


def _state(ids: dict[str, Any]) -> str | None:
    # A task of Airflow 3 can reach only the API. Everything else reads the database.
    with suppress(LookupError):
        return (compat.task_state if compat.is_supervised() else compat.task_state_in_database)(**ids)
    return DELETED


@dataclass(frozen=True, slots=True)
class OrphanScope:
    """Where orphans are looked for: among the jobs of one kind, and the groups of `VolcanoPodGroup`."""

    access: Access
    namespace: str
    kind: str

    async def jobs(self, client: SharedClient) -> list[Job]:
        listing = unfollowed(client, self.kind, self.namespace, setting("instance_name"))
        return await within(REQUEST_SECONDS, listing)


def remove_orphans(client: SharedClient, scope: OrphanScope) -> None:
    """One round, on a worker. It asks from the task's own thread, and never fails the task."""
    if float(setting("cleanup_seconds")) <= 0:
        return
    until = time.monotonic() + WORKER_ROUND_SECONDS
    with _logging_errors(scope):
        for job in takewhile(lambda _: time.monotonic() < until, _sample(blocking.run(scope.jobs(client)))):
            with _logging_errors(scope):
                blocking.run(_delete_if_orphan(client, job, task_status(job)))


class OrphanCleaner:
    """Rounds in one scope. On a triggerer, they outlast the triggers that ask for them."""

    def __init__(self, scope: OrphanScope) -> None:
        self._scope, self._followers, self._busy_at = scope, 0, time.monotonic()
        self._rounds: asyncio.Task[None] | None = None
        #: By UID, whether a job is ours. The XComs that prove it go with the next try, or with the run.
        self._is_ours: dict[str, bool] = {}

    @classmethod
    @contextmanager
    def beside(cls, access: Access, ref: JobRef) -> Iterator[None]:
        """For as long as a trigger follows a job of its own task."""
        scope = OrphanScope(access, ref.namespace, ref.kind)
        self = _cleaners.setdefault(scope, cls(scope))
        self._followers += 1
        if self._rounds is None or self._rounds.done():
            # In no trigger's context, or Airflow would put its messages in that task's log.
            self._rounds = contextvars.Context().run(asyncio.create_task, self._run())
        try:
            yield
        finally:
            self._followers, self._busy_at = self._followers - 1, time.monotonic()
            self._is_ours[ref.uid] = True

    @classmethod
    @contextmanager
    def for_groups(cls, access: Access, namespace: str) -> Iterator[None]:
        """For as long as a worker follows a job, which may be waiting for the quota of such a group."""
        self = cls(OrphanScope(access, namespace, BareGroup.kind))
        self._followers = 1
        rounds = asyncio.create_task(self._run())
        try:
            yield
        finally:
            rounds.cancel()

    async def _run(self) -> None:
        pause = float(setting("cleanup_seconds"))
        while pause > 0 and (self._followers or time.monotonic() < self._busy_at + LINGER_SECONDS):
            await asyncio.sleep(pause)
            with _logging_errors(self._scope):
                async with connect(self._scope.access) as client:
                    await self._round(client)
        _cleaners.pop(self._scope, None)

    async def _round(self, client: SharedClient) -> None:
        known = set(self._is_ours)
        jobs = await self._scope.jobs(client)
        for uid in known - {job.uid for job in jobs}:
            del self._is_ours[uid]
        for job in _sample(jobs):
            with _logging_errors(self._scope):
                status = await sync_to_async(task_status)(job, always_prove=job.uid not in self._is_ours)
                if job.uid not in self._is_ours and (ours := is_ours(job, status)) is not None:
                    self._is_ours[job.uid] = ours
                if self._is_ours.get(job.uid):
                    status = replace(status, name=job.name, uid=job.uid)
                    if isinstance(job, BareGroup) or not status.is_over:
                        self._busy_at = time.monotonic()
                await _delete_if_orphan(client, job, status)


_cleaners: dict[OrphanScope, OrphanCleaner] = {}


def _sample(jobs: Sequence[Job]) -> list[Job]:
    """Kept jobs may be many, and must not crowd out the others."""
    could_go = [job for job in jobs if _would_go(job)]
    return random.sample(could_go, min(len(could_go), JOBS_PER_ROUND))


def _would_go(job: Job) -> bool:
    return judge(job, TaskStatus("success", name=job.name, uid=job.uid)).disposition is Disposition.ORPHAN


async def _delete_if_orphan(client: SharedClient, job: Job, status: TaskStatus) -> None:
    ruling = judge(job, status)
    if ruling.disposition is Disposition.ORPHAN and await within(
        REQUEST_SECONDS, delete_orphan(client, job, status)
    ):
        log.info("Deleted %s, which was left behind. %s", job.title, ruling.why)


@contextmanager
def _logging_errors(scope: OrphanScope) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        log.warning(_FAILED, scope.namespace, error)
