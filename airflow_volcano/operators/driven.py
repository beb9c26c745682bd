"""Airflow's ways in and out of a task, for the operators that `task.driver` runs."""

from __future__ import annotations

import time
from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NoReturn

from airflow_volcano import compat
from airflow_volcano.compat.tries import TRIGGER_FAILED, is_deferral_timeout
from airflow_volcano.operators.failures import airflow_errors

if TYPE_CHECKING:
    from airflow_volcano.compat import Context
    from airflow_volcano.hooks.volcano import VolcanoHook
    from airflow_volcano.lifecycle.records import JobRef, Outcome, Rules
    from airflow_volcano.task.driver import Driver


class DrivenOperator(compat.BaseOperator):
    """A subclass is a `task.driver.DrivenTask`. The engine loads when the task runs, not with the DAG."""

    deferrable: bool
    volcano_conn_id: str
    signalled = False
    _has_run = False

    @abstractmethod
    def rules(self, try_number: int) -> Rules: ...

    @abstractmethod
    def submit(self, driver: Driver) -> bool: ...

    @abstractmethod
    def pick_up(self, driver: Driver) -> JobRef | None: ...

    @abstractmethod
    def collect(self, driver: Driver, ref: JobRef, outcome: Outcome) -> Any: ...

    @abstractmethod
    def fail(self, outcome: Outcome) -> NoReturn: ...

    def succeed(self, value: Any) -> Any:
        return value

    def connection(self) -> tuple[str, dict[str, Any]]:
        """The connection's id, and extras that win over its own."""
        return self.volcano_conn_id, {}

    @property
    def event_callbacks(self) -> Sequence[Callable[[Any], object]]:
        return ()

    @property
    def time_limit(self) -> float | None:
        return self.execution_timeout.total_seconds() if self.execution_timeout else None

    def execute(self, context: Context) -> Any:
        return self._drive(context, self.rules(context["ti"].try_number), lambda driver: driver.start())

    def execute_complete(self, context: Context, event: dict[str, Any]) -> Any:
        from airflow_volcano.task.deferral import Deferral, TriggerResult

        deferral, result = Deferral.read(event), TriggerResult.read(event)
        return self._drive(context, deferral.rules, lambda driver: driver.resume(deferral, result))

    def resume_execution(self, next_method: str, next_kwargs: dict[str, Any] | None, context: Context) -> Any:
        event = (next_kwargs or {}).get("event")
        if next_method == "execute_complete" and not is_for_this_try(event, context):
            return self.execute(context)
        try:
            return super().resume_execution(next_method, next_kwargs, context)
        except Exception as error:
            if next_method != TRIGGER_FAILED:
                raise
            rules = self.rules(context["ti"].try_number)
            if is_deferral_timeout(error):
                rules = replace(rules, deadline=time.time())
        # Even then the job may have succeeded in time, while no triggerer ran.
        return self._drive(context, rules, lambda driver: driver.take_over())

    def on_kill(self) -> None:
        """Runs in a signal handler, where Airflow's locks may be held. The driver acts on the flag."""
        self.signalled = True
        if self._has_run or not (context := compat.context_of_a_resumed_task()):
            return
        # An eviction while the templates are rendered gets here too.
        if self.time_limit and time.time() >= context["ti"].start_date.timestamp() + self.time_limit:
            self._drive(context, self.rules(context["ti"].try_number), lambda driver: driver.give_up())

    def new_hook(self) -> VolcanoHook:
        from airflow_volcano.hooks.volcano import VolcanoHook

        conn_id, overrides = self.connection()
        hook = VolcanoHook(conn_id)
        hook.overrides = overrides
        return hook

    def _drive(self, context: Context, rules: Rules, step: Callable[[Driver], Any]) -> Any:
        from airflow_volcano.task.deferral import Deferral
        from airflow_volcano.task.driver import Driver
        from airflow_volcano.triggers.job import VolcanoJobTrigger

        self._has_run = True
        with airflow_errors(), self.new_hook() as hook:
            driver = Driver(self, hook, context, rules)
            try:
                result = step(driver)
            except BaseException as error:
                driver.reporter.close(error=error)
                raise
            finally:
                driver.callbacks.wait()
                # A fallback may have led to another cluster.
                driver.hook.close()
        if isinstance(result, Deferral):
            driver.reporter.pause()
            trigger = VolcanoJobTrigger(**result.arguments)
            self.defer(trigger=trigger, method_name="execute_complete", timeout=result.timeout)
        driver.reporter.close(error=None)
        return result


def is_for_this_try(event: dict[str, Any] | None, context: Context) -> bool:
    """If a clear crosses a deferral or its event, Airflow starts the new try as if it resumed the old one."""
    ours = (None, 0, context["ti"].try_number)
    return event is not None and event.get("rules", {}).get("try_number") in ours
