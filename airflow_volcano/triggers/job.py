"""VolcanoJobTrigger: follows a job of any kind while its task is deferred."""

from __future__ import annotations

import asyncio
import gc
import logging
import time
import traceback
from collections.abc import AsyncIterator, Coroutine, Hashable
from contextlib import nullcontext, suppress
from functools import cache, cached_property, partial
from typing import Any

import tenacity
from airflow.triggers.base import BaseTrigger, TriggerEvent
from asgiref.sync import sync_to_async

from airflow_volcano import compat
from airflow_volcano.cluster.credentials import Access
from airflow_volcano.cluster.shared import connect
from airflow_volcano.errors import VolcanoError
from airflow_volcano.lifecycle.cleanup import finish
from airflow_volcano.lifecycle.follow.follower import Follower
from airflow_volcano.lifecycle.logs.position import UnreadLogs
from airflow_volcano.lifecycle.records import (
    AlertDue,
    Alternative,
    Emit,
    Event,
    JobRef,
    OnFinish,
    Outcome,
    Rules,
    plain,
)
from airflow_volcano.lifecycle.recovery import Resubmit, decide
from airflow_volcano.lifecycle.run.following import cause_of, despite_errors, follow_to_decision
from airflow_volcano.task.connection import Target, flag, setting
from airflow_volcano.task.deferral import FORMAT, Deferral, FollowError, TriggerResult
from airflow_volcano.task.orphans import OrphanCleaner
from airflow_volcano.task.reporter import Reporter
from airflow_volcano.triggers.cancellation import is_to_stay
from airflow_volcano.triggers.log import TriggerLog

TOO_OLD = "This triggerer's airflow-provider-volcano is older than the worker's."
#: So many new objects start a collection.
YOUNG_OBJECTS = 20_000

_lookups: dict[Hashable, asyncio.Task[Target]] = {}
_cleanups: set[asyncio.Task[None]] = set()


class VolcanoJobTrigger(BaseTrigger):
    """Fires once, with the job's outcome, an alert, or the error that ended the following.

    :param volcano_conn_id: The connection, with no fallback. None means in-cluster, or else the kubeconfig.
    :param job: `namespace`, `name` and `uid`, and `kind` unless it is Volcano's own.
    :param rules: How to follow it: the fields of `lifecycle.records.Rules`. By default, it is only watched.
    """

    def __init__(
        self,
        job: dict[str, Any],
        volcano_conn_id: str | None = "volcano_default",
        rules: dict[str, Any] | None = None,
        version: int = 1,
    ) -> None:
        # Nothing is checked here: an error in a constructor stops the whole triggerer.
        super().__init__()  # type: ignore[no-untyped-call]
        self.job, self.volcano_conn_id, self.rules = job, volcano_conn_id, rules or {}
        self.version = version
        self._target: Target | None = None
        self._follower: Follower | None = None
        self._reporter: Reporter | None = None
        self._fired = self._killed = False

    def serialize(self) -> tuple[str, dict[str, Any]]:
        names = ("job", "volcano_conn_id", "rules", "version")
        return "airflow_volcano.triggers.job.VolcanoJobTrigger", {name: getattr(self, name) for name in names}

    async def run(self) -> AsyncIterator[TriggerEvent]:
        _shorten_collections()
        settled_at = time.monotonic() + self._settle_seconds
        result = await self._await_result()
        if (early_by := settled_at - time.monotonic()) > 0:
            await asyncio.sleep(early_by)
        self._fired = True
        yield TriggerEvent({**self.serialize()[1], **plain(result)})

    @property
    def _settle_seconds(self) -> float:
        """How long the scheduler is given to see the worker exit that deferred.

        If the task resumes first, the scheduler takes that exit for the new worker's and fails the task.
        Nothing tells a trigger when that danger is over.
        """
        at_risk = self._in_triggerer and compat.EARLY_EVENTS_FAIL_TASKS
        return float(setting("settle_seconds")) if at_risk else 0

    @property
    def _in_triggerer(self) -> bool:
        """`dag.test()` runs a trigger by itself, and gives it no id."""
        return self.trigger_id is not None

    @cached_property
    def _task_log(self) -> TriggerLog:
        return TriggerLog(self.task_instance if self._in_triggerer else None, self.log)

    async def _await_result(self) -> TriggerResult:
        log, result, is_last = self._task_log, TriggerResult(), False
        reporter = self._reporter = Reporter(self.task_instance, log)

        def emit(news: Event) -> None:
            if isinstance(news, UnreadLogs):
                result.unread_logs = news.position
            reporter.emit(news)

        try:
            deferral = self._deferral
            ref, rules = deferral.job, deferral.rules
            reporter.charge_to(rules.owner, rules.tags)
            patience = min(rules.trigger_patience, float(setting("api_retry_seconds")))
            attempt = partial(self._follow, ref, rules, emit)
            outcome = result.outcome = await despite_errors(attempt, ref, rules, emit, patience)
            is_last = not isinstance(decide(outcome, rules), Resubmit)
        except AlertDue as due:
            result.alert = due.alert
        except Exception as error:
            # A worker may get further, such as with a connection that only its team can see.
            if not isinstance(error, VolcanoError):
                log.log(logging.ERROR, "Following the job failed.\n%s", traceback.format_exc())
            result.error = FollowError(str(error) or repr(error))
        finally:
            reporter.stop()
        await reporter.hand_over()
        await log.hand_over(defers_again=not is_last)
        return result

    @property
    def _deferral(self) -> Deferral:
        if self.version > FORMAT:
            raise VolcanoError(TOO_OLD)
        return Deferral.read(self.serialize()[1])

    async def _follow(self, ref: JobRef, rules: Rules, emit: Emit) -> Outcome:
        self._target = await self._look_up()
        async with connect(self._target.access) as client:
            self._follower = Follower(client, ref, rules, emit, shared=True, log=self._task_log, reach=_reach)
            cleans = self._in_triggerer and rules.on_finish is not OnFinish.WATCH_ONLY
            with OrphanCleaner.beside(client.access, ref) if cleans else nullcontext():
                return await follow_to_decision(self._follower, client, ref, rules, emit)

    async def _look_up(self) -> Target:
        """A thousand triggers that start together ask Airflow once."""
        overrides = self.rules.get("connection") or {}
        key = asyncio.get_running_loop(), self.volcano_conn_id, tuple(overrides.items())
        if key not in _lookups:
            _lookups[key] = asyncio.create_task(Target.exactly(self.volcano_conn_id, overrides=overrides))
            _lookups[key].add_done_callback(lambda _: _lookups.pop(key))
        return await asyncio.shield(_lookups[key])

    async def on_kill(self) -> None:
        self._killed = True

    async def cleanup(self) -> None:
        await _uninterrupted(self._clean_up())

    async def _clean_up(self) -> None:
        may_be_killed = self._killed or not compat.TRIGGERS_HEAR_OF_KILLS
        try:
            if may_be_killed and not self._fired and self.rules.get("delete_on_kill"):
                await self._delete_if_killed()
        except Exception as error:
            # Airflow would drop this without a word.
            text = "Job %s is left as it is. If its task is over, a later cleanup deletes it. %s"
            self._task_log.warning(text, self.job.get("name"), cause_of(error))
        finally:
            await self._task_log.close(may_return=not (self._fired or self._killed))

    async def _delete_if_killed(self) -> None:
        ti, ref, rules, log = self.task_instance, self._deferral.job, self._deferral.rules, self._task_log
        if self._follower and self._follower.kept_on_kill:
            return
        state = await _task_state(ti) if ti else None
        # A trigger that moves to another triggerer is cancelled just as one whose task was killed.
        if state == "deferred" or (ti is None and not self._killed):
            return
        target = self._target or await self._look_up()
        reporter = self._reporter or Reporter(ti, log)
        async with connect(target.access) as client:
            if await is_to_stay(client, ref, rules, state):
                log.info("This trigger is no longer needed, and %s is left as it is.", ref.title)
                await reporter.killed()
                return
            log.info("The task was stopped. Deleting %s.", ref.title)
            deleting = asyncio.create_task(finish(client, ref, reporter.emit, delete=True))
            try:
                await reporter.killed()
            finally:
                await deleting


async def _reach(alternative: Alternative) -> Access:
    return (await Target.exactly(alternative.conn_id, overrides=alternative.connection)).access


@cache
def _shorten_collections() -> None:
    """A full garbage collection stalls every trigger. Exempt Airflow's modules from it, and make it rare."""
    if flag("gc_freeze"):
        gc.freeze()
        # What waits for a stream's next batch would otherwise grow old, and so bring on the next one.
        if 0 < gc.get_threshold()[0] < YOUNG_OBJECTS:
            gc.set_threshold(YOUNG_OBJECTS)


@tenacity.retry(stop=tenacity.stop_after_attempt(3), wait=tenacity.wait_fixed(1), reraise=True)
async def _task_state(ti: Any) -> str | None:
    with suppress(LookupError):
        return await sync_to_async(compat.task_state)(ti.dag_id, ti.task_id, ti.run_id, ti.map_index)
    return None


async def _uninterrupted(work: Coroutine[Any, Any, None]) -> None:
    """Airflow cancels `cleanup` again after a second. The work must go on."""
    cleanup = asyncio.create_task(work)
    _cleanups.add(cleanup)
    cleanup.add_done_callback(_cleanups.discard)
    while compat.CANCELLED_CLEANUP_LOSES_LOG and not cleanup.done():
        with suppress(asyncio.CancelledError):
            await asyncio.wait([cleanup])
    await asyncio.shield(cleanup)
