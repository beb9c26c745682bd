"""Carries the shards that are done over to a task's next job, so that it runs only the others."""

from __future__ import annotations

from collections.abc import Collection

from airflow_volcano.cluster.client import Client
from airflow_volcano.errors import ForbiddenError, StuckError
from airflow_volcano.kinds.job import Job
from airflow_volcano.kinds.registry import kind_in
from airflow_volcano.kinds.shards import Indexes, Shards
from airflow_volcano.lifecycle.cleanup import bring_to_rest, remove
from airflow_volcano.lifecycle.jobs import read_roster, request_change
from airflow_volcano.lifecycle.records import Emit, JobRef, Note, warning
from airflow_volcano.spec.bundle import Bundle
from airflow_volcano.spec.identity import SpecMatch


class DoneShards:
    """The earlier job is the only record of them. So it stays until the new job has that record."""

    def __init__(self, client: Client, bundle: Bundle, emit: Emit, lost_nodes: Collection[str]) -> None:
        self.records: list[JobRef] = []
        self._client, self._bundle, self._emit = client, bundle, emit
        self._new = kind_in([bundle.job]).unsent(bundle.job)
        self._done, self._lost_nodes = Indexes(), lost_nodes

    async def take_from(self, ref: JobRef, job: Job, *, compare: bool) -> None:
        """A job of this task that has failed. Without `compare`, the new job is not known yet."""
        compare &= job.fallback == self._new.fallback
        if compare and SpecMatch.of(job.annotations, self._new.annotations) is not SpecMatch.SAME:
            self._emit(
                warning(f"The task's arguments have changed since job {ref}, so every shard runs again.")
            )
            self._done = Indexes()
            return
        await bring_to_rest(self._client, ref, False, self._lost_nodes)
        self.go_on_from(job.known_shards(await read_roster(self._client, ref, job)))
        if ref.name != self._new.name:
            self.records.append(ref)

    def go_on_from(self, earlier: Shards | None) -> None:
        if earlier and self._new.shards and earlier.total == self._new.shards.total:
            self._done |= earlier.done

    def prepare_job(self) -> None:
        if self._done:
            self._new.hold_back(self._bundle.job)

    async def hand_over(self, ref: JobRef | None) -> None:
        """`ref` is the new job, or None if one was adopted."""
        if ref and self._done and (shards := self._new.shards):
            tell, start = self._new.leave_out(self._done)
            try:
                await request_change(self._client, ref, tell)
                left = shards.total - len(self._done)
                self._emit(
                    Note(f"Of its {shards.total:,} shards, it runs the {left:,} that earlier jobs left.")
                )
            except ForbiddenError as error:
                self._emit(warning(f"The shards that are done have to run again. {error}"))
                _, start = self._new.leave_out(Indexes())
            await request_change(self._client, ref, start)
        while self.records:
            try:
                await remove(self._client, old := self.records.pop(), self._lost_nodes, self._emit)
            except StuckError as error:
                self._emit(warning(f"Job {old} is slow to go. {error}"))
