"""All that one try tells Airflow about its job, apart from the log: the tab's view, usage, and metrics.

The view is an XCom, which workers and triggerers can both write. Airflow wipes those at the next try,
so the last one is also put where it stays: the task state store, or failing that the task's log.
"""

from __future__ import annotations

import asyncio
import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from datetime import timedelta
from typing import Any

from asgiref.sync import sync_to_async

from airflow_volcano import compat
from airflow_volcano.kinds.job import Job
from airflow_volcano.lifecycle import blocking
from airflow_volcano.lifecycle.history import JobRecord, Submission
from airflow_volcano.lifecycle.records import Event, FailedCleanup, JobRef, JobUpdate, Outcome, log_to
from airflow_volcano.spec.identity import Identity
from airflow_volcano.store.drafts import DraftWriter, has_database
from airflow_volcano.store.publisher import ViewPublisher
from airflow_volcano.store.view import LOG_MARK, view_key
from airflow_volcano.timeouts import within

HAND_OVER_SECONDS = 5


class Reporter:
    """`emit` takes the engine's events, and logs them too. Nothing here can fail a task."""

    def __init__(self, ti: Any, log: Any) -> None:
        self._ti, self._log, self._to_log = ti, log, log_to(log)
        self._feed = self._draft = None
        self._view: dict[str, Any] | None = None
        self._failed: set[str] = set()
        if ti and (compat.is_supervised() or has_database(ti)):
            self._feed = ViewPublisher(self._store, self._to_log)
            self._draft = DraftWriter(self._address, ti.try_number)

    def emit(self, event: Event) -> None:
        self._to_log(event)
        if isinstance(event, JobUpdate) and self._feed:
            self._feed.offer(event)
            if self._draft and event.history and self._is_ours(event.snapshot.job):
                self._draft.update(event.snapshot.job.queue, event.history)
        elif isinstance(event, FailedCleanup):
            with self._harmlessly("count a failed cleanup"):
                compat.Stats.incr("volcano.failed_cleanups", tags=self._tags)

    def submitted(self, ref: JobRef, raw: Mapping[str, Any], earlier: Sequence[Submission]) -> None:
        """On the worker, before it defers: the try has a record even if no triggerer ever follows its job."""
        if self._draft:
            with self._harmlessly("record this try's usage"):
                # For an adopted job that vanished at once, `raw` is the manifest, which has no UID.
                job = ref.workload.unsent(raw)
                submission = JobRecord.read(job).submission or Submission(ref.name, ref.uid, job.created_at)
                self._draft.update(job.queue, (*earlier, submission))
                self._draft.write()

    def stop(self) -> None:
        """In a trigger that no longer follows its job."""
        if self._feed:
            self._feed.stop()

    async def hand_over(self) -> None:
        """In a trigger, before it fires. The verdict doesn't wait long for the view."""
        await self._flush(HAND_OVER_SECONDS)

    async def killed(self) -> None:
        """In a trigger whose task no worker will resume."""
        await sync_to_async(self._preserve)(None)

    def pause(self) -> bool:
        """On the worker, before it talks to Airflow again: until 3.2, only one thread at a time may."""
        return blocking.run(self._flush(HAND_OVER_SECONDS if compat.THREADS_MAY_ASK else None))

    async def _flush(self, seconds: float | None) -> bool:
        """Tells whether the view is written."""
        with suppress(asyncio.TimeoutError):
            if self._feed:
                await within(seconds, self._feed.flush())
            return True
        return False

    def conclude(self, outcome: Outcome) -> None:
        self.pause()
        if self._draft and outcome.summary.submissions:
            # A busy triggerer may have fired before it wrote the end.
            self._draft.update(outcome.summary.queue, outcome.summary.submissions)
            self._write_draft()
        with self._harmlessly("send the job's metrics"):
            summary, stats = outcome.summary, compat.Stats
            tags = {**self._tags, "queue": summary.queue}
            stats.timing("volcano.queue_wait", timedelta(seconds=summary.queue_wait_seconds), tags=tags)
            stats.timing("volcano.run_time", timedelta(seconds=summary.run_seconds), tags=tags)
            if summary.restarts:
                stats.incr("volcano.restarts", summary.restarts, tags=tags)
            if summary.down_seconds:
                stats.timing("volcano.down_time", timedelta(seconds=summary.down_seconds), tags=tags)
            for replaced in (each for each in summary.submissions[:-1] if not each.had_no_room):
                stats.incr(f"volcano.recoveries.{replaced.code}", tags=tags)
            # Plain StatsD drops tags, so the cause is part of the name.
            stats.incr(
                "volcano.successes" if outcome.succeeded else f"volcano.failures.{outcome.code}", tags=tags
            )

    def close(self, context: Any) -> None:
        """On the worker, when the try is over."""
        if self._feed and self.pause():
            self._preserve(compat.state_store(context))
            if has_database(self._ti):
                # Airflow 2 has no API server to do it.
                with self._harmlessly("file the usage records of earlier tries"):
                    from airflow_volcano.store.usage import file_drafts

                    file_drafts()

    def _preserve(self, store: Any) -> None:
        """Keep the last view beyond this try. Blocks."""
        if not (self._feed and compat.can_feed_tab()):
            return
        with self._harmlessly("keep this try's view for the Volcano tab"):
            key = view_key(self._ti.try_number)
            # After a clear, the next try may have removed the XCom already.
            if (view := self._view or compat.BaseXCom.get_one(key=key, **self._address)) is None:
                return
            if store:
                store.set(key, view)
            else:
                for text in (
                    "::group::Data for the Volcano tab",
                    LOG_MARK + json.dumps(view),
                    "::endgroup::",
                ):
                    self._log.info("%s", text)

    def _store(self, view: dict[str, Any]) -> None:
        """Whatever changes the draft changes the view too, so the two share their pace and their thread."""
        self._write_draft()
        if compat.can_feed_tab():
            self._view = view
            # Not through a custom XCom backend: the API server may lack its credentials.
            compat.BaseXCom.set(view_key(self._ti.try_number), view, **self._address)

    def _write_draft(self) -> None:
        if self._draft:
            with self._harmlessly("record this try's usage"):
                self._draft.write()

    def _is_ours(self, job: Job) -> bool:
        """A sensor follows another task's job, and a group's setup a PodGroup whose pods are other tasks."""
        owner = Identity.from_annotations(job.annotations)
        return owner is not None and all(getattr(owner, key) == value for key, value in self._address.items())

    @property
    def _address(self) -> dict[str, Any]:
        ti = self._ti
        return {**self._tags, "run_id": ti.run_id, "map_index": -1 if ti.map_index is None else ti.map_index}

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
