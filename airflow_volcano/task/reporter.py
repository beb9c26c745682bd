"""All that one try tells Airflow about its job, apart from the log: the tab's view, usage, and metrics."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from datetime import timedelta
from typing import Any

from asgiref.sync import sync_to_async

from airflow_volcano import compat
from airflow_volcano.diagnosis.evidence import Snapshot
from airflow_volcano.errors import KilledError
from airflow_volcano.kinds.job import Job
from airflow_volcano.kinds.roster import Roster
from airflow_volcano.lifecycle import blocking
from airflow_volcano.lifecycle.follow.recorder import first_entry
from airflow_volcano.lifecycle.history import JobRecord
from airflow_volcano.lifecycle.records import (
    Event,
    FailedCleanup,
    JobRef,
    JobUpdate,
    Outcome,
    Recovered,
    Rules,
    RunsAgain,
    log_to,
)
from airflow_volcano.spec.identity import Identity
from airflow_volcano.store.drafts import TryWriter
from airflow_volcano.store.packing import pack, pack_refusal
from airflow_volcano.store.place import TaskAddress
from airflow_volcano.store.publisher import ViewPublisher
from airflow_volcano.store.view import View
from airflow_volcano.timeouts import within

HAND_OVER_SECONDS = 5


class Reporter:
    """`emit` takes the engine's events, and logs them too. Nothing here can fail a task."""

    def __init__(self, ti: Any, log: Any) -> None:
        self._ti, self._log, self._to_log = ti, log, log_to(log)
        self._failed: set[str] = set()
        self._publisher = self._writer = None
        if ti and (compat.is_supervised() or compat.has_database(ti)):
            self._publisher = ViewPublisher(self._store, self._to_log)
            self._writer = TryWriter(self._task, ti.try_number)

    def emit(self, event: Event) -> None:
        self._to_log(event)
        if isinstance(event, JobUpdate) and self._publisher and self._writer:
            self._publisher.offer(event)
            if event.history and self._is_ours(event.snapshot.job):
                self._writer.update(event.snapshot.job.queue, event.history)
        elif isinstance(event, FailedCleanup):
            with self._harmlessly("count a failed cleanup"):
                compat.Stats.incr("volcano.failed_cleanups", tags=self._tags)
        elif isinstance(event, Recovered):
            self.recovered(event.code, event.queue)
        elif isinstance(event, RunsAgain):
            with self._harmlessly("time a recovery"):
                down = timedelta(seconds=event.down_seconds)
                compat.Stats.timing("volcano.recovery_time", down, tags=self._tags)

    def charge_to(self, owner: str, tags: Sequence[str]) -> None:
        if self._writer:
            self._writer.owner, self._writer.tags = owner, tuple(tags)

    def recovered(self, code: str, queue: str) -> None:
        """A gang has been given a new job or a new round, after a fault with this code."""
        with self._harmlessly("count a recovery"):
            compat.Stats.incr(f"volcano.recoveries.{code}", tags={**self._tags, "queue": queue})

    def submitted(self, ref: JobRef, raw: Mapping[str, Any], rules: Rules) -> None:
        """On the worker, before it defers: the job shows and counts even if no triggerer follows it."""
        if self._publisher and self._writer:
            with self._harmlessly("record this try's job"):
                # For an adopted job that vanished at once, `raw` is the manifest, which has no UID.
                names = {"namespace": ref.namespace, "name": ref.name, "uid": ref.uid}
                job, now = ref.workload.of({**raw, "metadata": {**raw["metadata"], **names}}), time.time()
                record, new = JobRecord.read(job), first_entry(ref, job, rules)
                entry = record.submission or replace(new, submitted_at=job.created_at or now)
                history = (*rules.history, *record.rounds, entry)
                self._writer.update(job.queue, history)
                snapshot, telemetry = (
                    Snapshot(job, Roster(), now=now),
                    rules.telemetry and rules.telemetry.for_next_job(ref.uid),
                )
                self._publisher.write_now(JobUpdate(snapshot, None, history=history, telemetry=telemetry))

    def stop(self) -> None:
        """In a trigger that no longer follows its job."""
        if self._publisher:
            self._publisher.stop()

    async def hand_over(self) -> None:
        """In a trigger, before it fires. The verdict doesn't wait long for the view."""
        if await self._flush(HAND_OVER_SECONDS):
            with suppress(asyncio.TimeoutError):
                await within(HAND_OVER_SECONDS, asyncio.shield(sync_to_async(self._write_draft)(last=True)))

    async def killed(self) -> None:
        """In a trigger whose task no worker will resume."""
        # Where XComs outlive a try, such a trigger may write none, and Airflow knows when the try ended.
        if self._writer and not compat.XCOMS_OUTLIVE_TRIES:
            self._writer.end(failed=None)
            await sync_to_async(self._write_draft)(last=True)

    def pause(self) -> bool:
        """On the worker, before it talks to Airflow again: until 3.2, only one thread at a time may."""
        return blocking.run(self._flush(HAND_OVER_SECONDS if compat.THREADS_MAY_ASK else None))

    async def _flush(self, seconds: float | None) -> bool:
        """Tells whether the view is written."""
        with suppress(asyncio.TimeoutError):
            if self._publisher:
                await within(seconds, self._publisher.flush())
            return True
        return False

    def conclude(self, outcome: Outcome) -> None:
        self.pause()
        if self._writer and outcome.summary.submissions:
            self._writer.update(outcome.summary.queue, outcome.summary.submissions)
        with self._harmlessly("send the job's metrics"):
            summary, stats = outcome.summary, compat.Stats
            tags = {**self._tags, "queue": summary.queue}
            stats.timing("volcano.queue_wait", timedelta(seconds=summary.queue_wait_seconds), tags=tags)
            stats.timing("volcano.run_time", timedelta(seconds=summary.run_seconds), tags=tags)
            if summary.restarts:
                stats.incr("volcano.restarts", summary.restarts, tags=tags)
            if summary.down_seconds:
                stats.timing("volcano.down_time", timedelta(seconds=summary.down_seconds), tags=tags)
            # Plain StatsD drops tags, so the cause is part of the name.
            stats.incr(
                "volcano.successes" if outcome.succeeded else f"volcano.failures.{outcome.code}", tags=tags
            )

    def close(self, *, error: BaseException | None) -> None:
        """On the worker, when the try is over. `error` is what it ends with."""
        if not (self._writer and self.pause()):
            return
        was_stopped = isinstance(error, KilledError) or not isinstance(error, Exception | None)
        failed = None if was_stopped else not isinstance(error, compat.AirflowSkipException | None)
        with self._harmlessly("store this try's error for the Volcano tab"):
            if failed and not self._writer.has_job():
                self._writer.write_view(
                    pack_refusal(compat.redact(str(error) or repr(error)), self._ti.dag_id)
                )
        self._writer.end(failed=failed)
        self._write_draft(last=True)

    def _store(self, view: View) -> None:
        """Whatever changes the draft changes the view too, so the two share their pace and their thread."""
        assert self._writer
        try:
            self._writer.write_view(pack(view, self._ti.dag_id))
        finally:
            self._write_draft()

    def _write_draft(self, *, last: bool = False) -> None:
        if self._writer:
            with self._harmlessly("record this try's usage"):
                self._writer.write_draft(last=last)

    def _is_ours(self, job: Job) -> bool:
        """A sensor follows another task's job, and a group's setup a PodGroup whose pods are other tasks."""
        owner = Identity.from_annotations(job.annotations)
        return bool(
            owner and TaskAddress(owner.dag_id, owner.task_id, owner.run_id, owner.map_index) == self._task
        )

    @property
    def _task(self) -> TaskAddress:
        ti = self._ti
        return TaskAddress(ti.dag_id, ti.task_id, ti.run_id, -1 if ti.map_index is None else ti.map_index)

    @property
    def _tags(self) -> dict[str, str]:
        return {"dag_id": self._ti.dag_id, "task_id": self._ti.task_id} if self._ti else {}

    @contextmanager
    def _harmlessly(self, doing: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            if doing not in self._failed:
                self._failed.add(doing)
                self._log.warning("Could not %s. The job is not affected. %r", doing, error)
