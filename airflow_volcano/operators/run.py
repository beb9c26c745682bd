"""A try on a worker: the engine's loop, with Airflow's XCom, deferrals and kills around it."""

from __future__ import annotations

import time
from collections.abc import Callable, Coroutine
from contextlib import suppress
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, NoReturn, TypeVar

import msgspec

from airflow_volcano import compat
from airflow_volcano.errors import KilledError, VolcanoError
from airflow_volcano.hooks.volcano import VolcanoHook
from airflow_volcano.lifecycle import blocking
from airflow_volcano.lifecycle.cleanup import finish
from airflow_volcano.lifecycle.logs.unread import log_unread
from airflow_volcano.lifecycle.records import JobRef, Outcome, Rules, plain
from airflow_volcano.lifecycle.run.task_try import TaskTry
from airflow_volcano.task.connection import DEFAULT_CONN_IDS, Target
from airflow_volcano.task.reporter import Reporter
from airflow_volcano.triggers.job import FORMAT, TOO_OLD, VolcanoJobTrigger

T = TypeVar("T")
#: The trigger enforces the deadline. Airflow's own timeout, this much later, is for when no triggerer runs.
BACKSTOP = timedelta(seconds=60)


@dataclass
class Task:
    """What a try needs to know of its operator."""

    log: Any
    deferrable: bool
    is_killed: Callable[[], bool]


class TaskRun:
    """Runs the loop for one kind of task. A subclass says what to submit, and what an outcome means."""

    def __init__(self, task: Task, hook: VolcanoHook, context: Any) -> None:
        self._task, self._hook, self._context = task, hook, context
        self._reporter = Reporter(context.get("ti") if context else None, task.log)
        self._emit = self._reporter.emit
        self._try: TaskTry | None = None
        #: Set by `_submit` if the job already has its verdict, so that there is nothing to defer for.
        self._is_decided = False

    def _submit(self, task_try: TaskTry) -> JobRef:
        raise NotImplementedError

    def _conclude(self, task_try: TaskTry, ref: JobRef, outcome: Outcome) -> Any:
        raise NotImplementedError

    def __enter__(self: T) -> T:
        return self

    def __exit__(self, kind: object, error: BaseException | None, *_: object) -> None:
        # Until Airflow has recorded a deferral, a kill still comes to this process.
        if kind is not compat.TaskDeferred:
            self._try = None
            self._reporter.close(error=error)
            self._hook.close()

    def start(self, rules: Rules) -> Any:
        return self._loop(TaskTry(self._hook.client, rules, self._emit), None)

    def resume(self, event: dict[str, Any]) -> Any:
        ref, rules = msgspec.convert(event["job"], JobRef), msgspec.convert(event["rules"], Rules)
        if {self._hook.volcano_conn_id, event["volcano_conn_id"]} <= {*DEFAULT_CONN_IDS, None}:
            # Falling back anew could clean up on another cluster than the job's.
            self._hook.target = Target.without_fallback(event["volcano_conn_id"], overrides=rules.connection)
        task_try = self._try = TaskTry(self._hook.client, rules, self._emit, ref)
        if "error" not in event:
            outlast_timeout(log_unread(task_try.client, event, self._emit))
            return self._loop(task_try, msgspec.convert(event["outcome"], Outcome))
        if event["error"]["message"] == TOO_OLD and event["version"] > 1:
            self._task.log.warning(
                "%s It follows the job, but recovers nothing until it is upgraded.", TOO_OLD
            )
            self._defer(task_try, ref, version=1)
        self._finish(task_try, ref, succeeded=False)
        raise VolcanoError(f"The triggerer could not follow {ref.title}. {event['error']['message']}")

    def kill(self) -> None:
        """Runs in a signal handler, so it neither logs nor talks to Airflow: their locks may be held."""
        if self._try:
            with suppress(Exception):
                blocking.start(self._try.kill()).result(timeout=30)

    def _loop(self, task_try: TaskTry, outcome: Outcome | None) -> Any:
        self._try = task_try
        try:
            while task_try.goes_on(outcome):
                if self._task.is_killed() or (outcome and compat.was_stopped(self._context["ti"])):
                    raise KilledError
                self._reporter.pause()
                if outcome:
                    # In case the next job is refused.
                    self._context["ti"].xcom_push(key="job_summary", value=plain(outcome.summary))
                ref = self._submit(task_try)
                if self._task.deferrable and not self._is_decided:
                    self._defer(task_try, ref)
                outcome = outlast_timeout(task_try.follow(ref))
        except compat.TaskDeferred:
            raise
        except BaseException as error:
            self._abandon(task_try, error)
            raise
        assert task_try.ref
        assert outcome
        return self._conclude(task_try, task_try.ref, outcome)

    def _defer(self, task_try: TaskTry, ref: JobRef, version: int = FORMAT) -> NoReturn:
        if self._task.is_killed() or compat.was_stopped(self._context["ti"]):
            # Airflow would refuse the deferral, and then no kill and no trigger would ever come.
            raise KilledError
        rules = task_try.rules
        trigger = VolcanoJobTrigger(plain(ref), self._hook.target.conn_id, plain(rules), version)
        timeout = rules.deadline and timedelta(seconds=max(rules.deadline - time.time(), 0)) + BACKSTOP
        raise compat.TaskDeferred(trigger=trigger, method_name="execute_complete", timeout=timeout)

    def _abandon(self, task_try: TaskTry, error: BaseException) -> None:
        """The try ends with no verdict. A kill goes by `on_kill_action`, and all else counts as a failure."""
        signalled = not isinstance(error, Exception | compat.AirflowTaskTimeout)
        stopped = self._task.is_killed() or signalled or isinstance(error, KilledError)
        if stopped or (isinstance(error, compat.AirflowTaskTimeout) and task_try.is_submitting):
            with suppress(VolcanoError):
                blocking.run(task_try.abandon(force=not stopped))
        elif task_try.ref:
            self._finish(task_try, task_try.ref, succeeded=False)

    def _finish(
        self, task_try: TaskTry, ref: JobRef, *, succeeded: bool, lost_nodes: tuple[str, ...] = ()
    ) -> None:
        delete = task_try.rules.deletes(succeeded=succeeded) or task_try.rules.on_finish is None
        outlast_timeout(
            finish(
                task_try.client, ref, self._emit, delete=delete, succeeded=succeeded, lost_nodes=lost_nodes
            )
        )


def outlast_timeout(work: Coroutine[Any, Any, T]) -> T:
    """The engine keeps `execution_timeout` itself and, unlike Airflow, says what the job was doing."""
    future = blocking.start(work)
    try:
        with suppress(compat.AirflowTaskTimeout):
            return blocking.result(future)
        return blocking.result(future)
    finally:
        future.cancel()
