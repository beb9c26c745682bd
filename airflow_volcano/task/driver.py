"""A try on a worker: submit, follow or defer, recover, and finish.

A running job may hold a week of work. So it is deleted only once it has its verdict and the task has
stored what it needs, when Airflow has stopped the task or has no try left, or when a time limit has run out.
After any other error it stays, for this try or the next.
"""

from __future__ import annotations

import asyncio
import math
import time
from collections.abc import Callable, Coroutine, Sequence
from contextlib import nullcontext, suppress
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, NoReturn, Protocol, TypeVar

from asgiref.sync import sync_to_async

from airflow_volcano import compat
from airflow_volcano.cluster.backoff import backoff_seconds
from airflow_volcano.cluster.credentials import Access
from airflow_volcano.compat.tries import Standing, after_success, standing_of
from airflow_volcano.errors import EvictedError, JobFailedError, KilledError, VolcanoError
from airflow_volcano.lifecycle import blocking
from airflow_volcano.lifecycle.cleanup import delete_job, finish
from airflow_volcano.lifecycle.follow.follower import Follower
from airflow_volcano.lifecycle.jobs import read_job
from airflow_volcano.lifecycle.logs.position import LogPosition
from airflow_volcano.lifecycle.logs.unread import log_unread
from airflow_volcano.lifecycle.records import (
    FIRST_PATIENCE,
    Alert,
    AlertDue,
    Alternative,
    JobRef,
    Note,
    OnFinish,
    Outcome,
    Rules,
    plain,
    warning,
)
from airflow_volcano.lifecycle.recovery import Resubmit, decide, replacement_alert
from airflow_volcano.lifecycle.run.following import cause_of, despite_errors, follow_to_decision
from airflow_volcano.spec.identity import Identity
from airflow_volcano.task.callbacks import EventCallbacks
from airflow_volcano.task.connection import Target, setting
from airflow_volcano.task.deferral import Deferral, TriggerResult
from airflow_volcano.task.identity import claimed
from airflow_volcano.task.orphans import OrphanCleaner
from airflow_volcano.task.reporter import Reporter
from airflow_volcano.task.worker_log import WorkerLog
from airflow_volcano.timeouts import within

if TYPE_CHECKING:
    from airflow_volcano.hooks.volcano import VolcanoHook

T = TypeVar("T")
#: The longest that a worker follows in a triggerer's place before it defers again.
LONGEST_STAND_IN = 3600
#: How long a step is tried again where Airflow's own retry would come next.
BRIEFLY = 20
#: Airflow gives a task 20 s after it has ended.
OVERTIME = 10


class DrivenTask(Protocol):
    """What differs between the operators that the driver runs."""

    deferrable: bool
    #: Set by the signal handler. The driver resets it, and asks Airflow what the signal meant.
    signalled: bool

    @property
    def log(self) -> Any: ...

    @property
    def event_callbacks(self) -> Sequence[Callable[[Any], object]]: ...

    def submit(self, driver: Driver) -> bool:
        """Call `driver.create`. Tells whether the job has its verdict already."""

    def pick_up(self, driver: Driver) -> JobRef | None:
        """This try's job, for when no trigger has said which it is."""

    def collect(self, driver: Driver, ref: JobRef, outcome: Outcome) -> Any:
        """The task's return value, from a job that has succeeded and is still there."""

    def succeed(self, value: Any) -> Any:
        """End the task for a job that succeeded."""

    def fail(self, outcome: Outcome) -> NoReturn:
        """End the task for a job that didn't succeed. It has been cleaned up."""


class Submits(Protocol):
    """Creates the next job of a try."""

    ref: JobRef | None

    async def run(self) -> JobRef: ...

    async def withdraw(self) -> None:
        """Delete the job, however far `run` got before it was cancelled."""


class _InterruptedError(Exception):
    """The worker stops following, and the job goes on."""


class Driver:
    """The part of a try that runs in one process. Each way in gives the return value, or a `Deferral`."""

    def __init__(self, task: DrivenTask, hook: VolcanoHook, context: Any, rules: Rules) -> None:
        self.hook, self.context, self.rules, self.ti = hook, context, rules, context["ti"]
        self.reporter = Reporter(self.ti, task.log)
        self.reporter.charge_to(rules.owner, rules.tags)
        self.emit = self.reporter.emit
        self.callbacks = EventCallbacks(task.event_callbacks, context, task.log)
        #: The try's latest job, and how that ended.
        self.ref: JobRef | None = None
        self._outcome: Outcome | None = None
        self._task = task
        self._submitter: Submits | None = None
        self._follower: Follower | None = None
        self._standing = Standing.GOING_ON
        self._evicted = False

    def start(self) -> Any:
        if self.ti.try_number > 1:
            if self.rules.on_finish is not OnFinish.WATCH_ONLY:
                # First, since Airflow has wiped the XComs that prove whose the last try's job is.
                self.claim(is_first_job=True)
            self.persist("look up the connection", lambda: self.hook.target)
        return self._drive()

    def resume(self, deferral: Deferral, result: TriggerResult) -> Any:
        self.ref, self._outcome = deferral.job, result.outcome
        if result.alert:
            self._alert(result.alert)
        if result.outcome is None:
            return self._resume_without_verdict(replace(deferral, rules=self.rules), result)
        self._persist("look up the connection", partial(self._connect, deferral), math.inf)
        return self._drive(unread_logs=result.unread_logs)

    def take_over(self) -> Any:
        """For a trigger that sent no event. It may never run on any triggerer, so the worker follows."""
        time_left = (self.rules.deadline or math.inf) - time.time()
        patience = max(time_left, _api_retry_seconds())
        self.ref = self._persist("find the job", partial(self._task.pick_up, self), patience)
        if self.ref is None:
            raise JobFailedError(
                "The trigger ended without a verdict, and the job is gone. [job-gone]", "job-gone"
            )
        self.emit(warning(f"The trigger ended without a verdict, so this worker follows {self.ref.title}."))
        return self._drive(stay=math.inf)

    def give_up(self) -> None:
        """For a try that Airflow has timed out without running it."""
        if ref := self._task.pick_up(self):
            self.finish(ref, succeeded=False)

    def claim(self, *, is_first_job: bool) -> Identity:
        """The identity by which this try's jobs are named and found."""
        claiming = partial(claimed, self.context, is_first_job=is_first_job)
        return self.persist("put this try on record in Airflow", claiming)

    def persist(self, doing: str, action: Callable[[], T]) -> T:
        """For a step before this try has a job. An earlier try's may be running, with no retry left."""
        return self._persist(doing, action, _api_retry_seconds())

    def create(self, submitter: Submits) -> JobRef:
        self._submitter = submitter
        try:
            ref = blocking.run(submitter.run(), self._heed_signal)
        finally:
            if submitter.ref:
                self.ref, self._outcome, self._follower = submitter.ref, None, None
        self._submitter = None
        return ref

    def push(self, **xcoms: Any) -> None:
        """XCom that can wait. What fails now is pushed before the task succeeds."""
        pending = self.rules.pending_xcom | xcoms
        try:
            self._push_all(pending)
        except KilledError:
            raise
        except Exception as error:
            self.emit(warning(f"Could not push the XCom {', '.join(pending)} yet. {error!r}"))
        self.rules = replace(self.rules, pending_xcom=pending)

    def check_not_stopped(self) -> None:
        """Airflow 3 tells a task of a mark only at its next heartbeat, and ours may be over by then."""
        self._heed_signal()
        if standing_of(self.ti) is Standing.STOPPED:
            raise KilledError

    def finish(self, ref: JobRef, *, succeeded: bool) -> None:
        outlast_timeout(self._finishing(ref, succeeded=succeeded))

    def _drive(self, stay: float = 0, unread_logs: LogPosition | None = None) -> Any:
        """`stay` is how long a deferrable task follows the present job here before it defers."""
        try:
            if self.ref and unread_logs:
                log = WorkerLog(self.ti, self._task.log)
                rest = log_unread(self.hook.client, self.ref, self.rules, unread_logs, self.emit, log)
                outlast_timeout(rest, self._heed_signal)
            while self._outcome is None or self._is_replaced(self._outcome):
                if self._outcome or not self.ref:
                    stay = math.inf if self._submit() else 0
                assert self.ref
                self._outcome = self._follow(self.ref, stay if self._task.deferrable else math.inf)
                if self._outcome is None:
                    # Airflow would refuse the deferral, and then no kill and no trigger would ever come.
                    self.check_not_stopped()
                    return Deferral(self.ref, self.hook.target.conn_id, self.rules)
            ref, outcome = self.ref, self._outcome
            assert ref
            value = None if outcome.code == "superseded" else self._collect(ref, outcome)
        except BaseException as error:
            self._abandon(error)
            raise
        if outcome.succeeded:
            self._finish_success(ref)
            return self._task.succeed(value)
        if outcome.exit_code in self.rules.skip_on_exit_codes:
            self.rules = replace(self.rules, keeps_for_retry=False)
        elif self.rules.keeps_for_retry and outcome.code not in ("superseded", "job-gone"):
            self.emit(Note(f"The retry learns from {ref.title} which shards are done, and then removes it."))
        if outcome.code != "superseded":
            self.finish(ref, succeeded=False)
        return self._task.fail(outcome)

    def _is_replaced(self, outcome: Outcome) -> bool:
        """If so, the rules become the next job's."""
        if isinstance(decision := decide(outcome, self.rules), Resubmit):
            self.rules = decision.rules
        return isinstance(decision, Resubmit)

    def _submit(self) -> bool:
        self.reporter.pause()
        self._heed_signal()
        if self._evicted and not (self.ref and self._task.deferrable):
            raise EvictedError
        if self._outcome:
            self.check_not_stopped()
            # In case the next job is refused.
            self.push(job_summary=plain(self._outcome.summary))
        replaced, has_verdict = self._outcome, self._task.submit(self)
        if replaced and self.ref and (alert := replacement_alert(self.ref, self.rules)):
            if alert.kind == "recovered":
                self.reporter.recovered(alert.code, replaced.summary.queue)
            self._alert(alert)
        return has_verdict

    def _alert(self, alert: Alert) -> None:
        self.rules = replace(self.rules, alerts_given=(*self.rules.alerts_given[-3:], alert.key))
        self.reporter.pause()
        self.callbacks.call(alert)

    def _follow(self, ref: JobRef, seconds: float) -> Outcome | None:
        """None if a triggerer is to go on."""
        until, log = time.monotonic() + seconds, WorkerLog(self.ti, self._task.log)
        while seconds:
            try:
                return self._follow_until(until, ref, log)
            except AlertDue as due:
                self._alert(due.alert)
        return None

    def _follow_until(self, until: float, ref: JobRef, log: WorkerLog) -> Outcome | None:
        client, rules, closed = self.hook.client, self.rules, asyncio.Event()

        async def attempt() -> Outcome:
            self._follower = Follower(client, ref, rules, self.emit, log=log, reach=_reach)
            cleans = rules.on_finish is not OnFinish.WATCH_ONLY and compat.is_scheduled(self.ti)
            with OrphanCleaner.for_groups(client.access, ref.namespace) if cleans else nullcontext():
                return await follow_to_decision(self._follower, client, ref, rules, self.emit)

        async def follow() -> Outcome:
            try:
                return await despite_errors(attempt, ref, rules, self.emit)
            finally:
                closed.set()

        def check() -> None:
            if self._task.signalled or self._evicted:
                raise _InterruptedError
            if time.monotonic() >= until:
                log.expect_upload()
                raise _InterruptedError

        try:
            return outlast_timeout(follow(), check)
        except _InterruptedError:
            self.reporter.pause()
            self._heed_signal()
        except AlertDue:
            raise
        except Exception as error:
            raise _out_of_time(ref, error) from None
        # The follower notes how far it has read the logs.
        with suppress(asyncio.TimeoutError):
            blocking.run(within(OVERTIME, closed.wait()))
        if not self._task.deferrable:
            raise EvictedError
        return None

    def _resume_without_verdict(self, deferral: Deferral, result: TriggerResult) -> Any:
        """Whoever can reach the job follows it. The triggerer gets its turn again, at growing intervals."""
        ref, rules = deferral.job, self.rules
        if result.error:
            self.emit(warning(f"The triggerer could not follow {ref.title}. {result.error.message}"))
        try:
            self._connect(deferral)
            if result.error:
                outlast_timeout(within(BRIEFLY, read_job(self.hook.client, ref)))
        except Exception as error:
            if time.time() > (rules.deadline or math.inf):
                raise _out_of_time(ref, error) from None
            self.emit(warning(f"This worker can't reach it either. It runs on. {cause_of(error)}"))
            patience = min(2 * rules.trigger_patience, _api_retry_seconds())
            return replace(deferral, rules=replace(rules, trigger_patience=patience))
        if not result.error:
            return self._drive()
        self.emit(Note(f"This worker follows it for {rules.stand_in_seconds:g} s, and then defers again."))
        longer = min(2 * rules.stand_in_seconds, LONGEST_STAND_IN)
        self.rules = replace(rules, trigger_patience=FIRST_PATIENCE, stand_in_seconds=longer)
        return self._drive(stay=rules.stand_in_seconds)

    def _connect(self, deferral: Deferral) -> None:
        """To the job's own cluster, whatever the task's arguments and the fallbacks would say by now."""
        self.hook.target = Target.without_fallback(deferral.volcano_conn_id, overrides=self.rules.connection)

    def _collect(self, ref: JobRef, outcome: Outcome) -> Any:
        self.reporter.pause()
        if self.rules.owns_job:
            self.reporter.conclude(outcome)
            self.push(job_summary=plain(outcome.summary))
        if len(outcome.summary.submissions) > 1:
            self.emit(Note(outcome.summary.story))
        if not outcome.succeeded:
            return None
        if outcome.report:
            self.emit(warning(outcome.report))
        patience = min(BRIEFLY if self.has_retry_left else math.inf, _api_retry_seconds())
        value = self._persist("read the result", partial(self._task.collect, self, ref, outcome), patience)
        self._persist("push the task's XCom", partial(self._push_all, self.rules.pending_xcom), patience)
        return value

    def _push_all(self, pending: dict[str, Any]) -> None:
        for key in list(pending):
            if self.ref and self._outcome is None:
                # On a busy Airflow, a few pushes would use up the five seconds that a stopped task has.
                self._heed_signal()
            self.ti.xcom_push(key=key, value=pending[key])
            del pending[key]

    def _finish_success(self, ref: JobRef) -> None:
        """Airflow has yet to store the result and the state. If it fails to, the retry adopts the job."""

        def later() -> None:
            try:
                with self.hook:
                    blocking.run(within(OVERTIME, self._finishing(ref, succeeded=True)))
            except asyncio.TimeoutError:
                self.emit(Note(f"The task ends without waiting for {ref.title} to go."))

        if not self.rules.owns_job:
            return
        may_wait = self.has_retry_left and self.rules.deletes(succeeded=True)
        if not (may_wait and after_success(self.ti, self._task, later)):
            self.finish(ref, succeeded=True)

    def _finishing(self, ref: JobRef, *, succeeded: bool) -> Coroutine[Any, Any, bool]:
        lost = self._outcome.fault.lost_nodes if self._outcome else ()
        delete = self.rules.deletes(succeeded=succeeded)
        return finish(self.hook.client, ref, self.emit, delete=delete, succeeded=succeeded, lost_nodes=lost)

    def _abandon(self, error: BaseException) -> None:
        """The try ends with an error that is no verdict."""
        timed_out = isinstance(error, compat.AirflowTaskTimeout)
        if not (timed_out or isinstance(error, Exception)):
            # On Airflow 2, a signal raises.
            self._task.signalled = True
        if self._task.signalled:
            self.reporter.pause()
            try:
                self._heed_signal()
            except KilledError as killed:
                error = killed
        goes_on = self.has_retry_left and getattr(error, "retryable", True)
        # A job that has succeeded was in time. Only our own steps after it were not.
        timed_out &= not (self._outcome and self._outcome.succeeded)
        if isinstance(error, KilledError):
            self._kill(delete=self.rules.delete_on_kill)
        elif timed_out and self._submitter:
            self._kill(delete=True)
        elif self.ref is None:
            return
        elif timed_out or isinstance(error, JobFailedError) or self._holds_no_work:
            self.finish(self.ref, succeeded=False)
        elif goes_on or self._standing is Standing.UNKNOWN:
            self.emit(warning(f"This try ends, and leaves {self.ref.title} as it is for the next try."))
        elif self._evicted:
            self._kill(delete=self.rules.delete_on_kill)
        else:
            self.finish(self.ref, succeeded=False)

    def _kill(self, *, delete: bool) -> None:
        """The delete comes first, since Airflow 3 ends this process five seconds after its signal."""
        if not delete or (self._follower and self._follower.kept_on_kill):
            self.emit(Note("The task was stopped. Its job is left as it is."))
            return
        try:
            if self._submitter:
                blocking.run(self._submitter.withdraw())
                self.ref = self._submitter.ref or self.ref
            elif self.ref:
                blocking.run(delete_job(self.hook.client, self.ref))
        except VolcanoError as error:
            self.emit(warning(f"The task was stopped, but its job could not be deleted yet. {error}"))
        else:
            if self.ref:
                self.emit(Note(f"The task was stopped, so {self.ref.title} was deleted."))
        if self.ref:
            blocking.run(finish(self.hook.client, self.ref, self.emit, delete=True))

    def _heed_signal(self) -> None:
        """A mark, a clear and an eviction send the same signal. Only Airflow's state tells them apart."""
        if self._task.signalled:
            self._task.signalled = False
            self._standing = standing_of(self.ti)
            if self._standing in (Standing.STOPPED, Standing.UNSCHEDULED):
                raise KilledError
            self._evicted = True

    def _persist(self, doing: str, action: Callable[[], T], seconds: float) -> T:
        """Try again after an error that may pass."""
        until, failures = time.monotonic() + seconds, 0
        while True:
            try:
                return action()
            except Exception as error:
                lasts = isinstance(error, JobFailedError) or not getattr(error, "retryable", True)
                if lasts or time.monotonic() >= until:
                    raise
                if failures % 50 == 0:
                    self.emit(warning(f"Could not {doing}. Trying again. {cause_of(error)}"))
                time.sleep(backoff_seconds(min(failures := failures + 1, 4)))
                self._heed_signal()

    @property
    def has_retry_left(self) -> bool:
        return bool(self.ti.try_number <= self.ti.max_tries)

    @property
    def _holds_no_work(self) -> bool:
        """It has failed, or it is a PodGroup, whose teardown Airflow never runs after a setup that failed."""
        failed = self._outcome is not None and not self._outcome.succeeded
        return failed or self.rules.on_finish is OnFinish.KEEP_UNTIL_TEARDOWN


def outlast_timeout(work: Coroutine[Any, Any, T], check: Callable[[], None] = lambda: None) -> T:
    """The engine keeps `execution_timeout` itself and, unlike Airflow, says what the job was doing."""
    future = blocking.start(work)
    try:
        with suppress(compat.AirflowTaskTimeout):
            return blocking.result(future, check)
        return blocking.result(future, check)
    finally:
        future.cancel()


async def _reach(alternative: Alternative) -> Access:
    look_up = sync_to_async(Target.without_fallback)
    return (await look_up(alternative.conn_id, overrides=alternative.connection)).access


def _api_retry_seconds() -> float:
    return float(setting("api_retry_seconds"))


def _out_of_time(ref: JobRef, error: Exception) -> BaseException:
    text = f"execution_timeout ran out while {ref.title} could not be followed. {cause_of(error)}"
    return compat.AirflowTaskTimeout(text)  # type: ignore[no-any-return]
