"""VolcanoJobSensor: waits for a job that somebody else submits."""

from __future__ import annotations

from collections.abc import Sequence
from datetime import timedelta
from typing import TYPE_CHECKING, Any, Literal

from airflow_volcano import compat
from airflow_volcano.errors import JobFailedError, SpecError
from airflow_volcano.operators.driven import is_for_this_try
from airflow_volcano.operators.failures import airflow_errors
from airflow_volcano.spec.names import is_dns_name
from airflow_volcano.spec.quoting import quoted
from airflow_volcano.task.arguments.pod_defaults import DEFAULT_CONNECTION, connection_of

if TYPE_CHECKING:
    from airflow_volcano.compat import Context
    from airflow_volcano.hooks.volcano import VolcanoHook
    from airflow_volcano.lifecycle.logs.position import LogPosition
    from airflow_volcano.lifecycle.records import JobRef, Outcome, Rules
    from airflow_volcano.task.deferral import Deferral


class WatchedJobFailed(JobFailedError, compat.AirflowFailException):  # type: ignore[misc]
    """The job failed. Another try would see the same failure, so none is spent."""


class VolcanoJobSensor(compat.BaseSensorOperator):
    """Wait until a job exists and has succeeded. It is never changed or deleted.

    docs/queues.md describes the arguments. Those of Airflow's sensors apply too.
    """

    ui_color = "#fde3d6"
    template_fields: Sequence[str] = ("name", "namespace", "volcano_conn_id")

    def __init__(
        self,
        *,
        name: str,
        namespace: str | None = None,
        volcano_conn_id: str = DEFAULT_CONNECTION,
        deferrable: bool = compat.conf.getboolean("operators", "default_deferrable", fallback=False),
        get_logs: bool = True,
        log_pods: Literal["auto", "all"] | Sequence[str] = "auto",
        on_abort: Literal["fail", "wait"] = "fail",
        allow_failed_pods: bool | int = False,
        fail_fast: bool = True,
        kind: str | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.name = name
        self.kind = kind
        self.namespace = namespace
        self.volcano_conn_id = connection_of(volcano_conn_id, kwargs)
        self.deferrable = deferrable
        self.get_logs = get_logs
        self.log_pods = log_pods
        self.on_abort = on_abort
        self.allow_failed_pods = allow_failed_pods
        self.fail_fast = fail_fast
        if on_abort not in ("fail", "wait"):
            raise SpecError(f"on_abort is {quoted(on_abort)}, but must be one of fail, wait.")
        if log_pods not in ("auto", "all") and not isinstance(log_pods, list | tuple):
            raise SpecError("log_pods must be 'auto', 'all' or a list of role names.")

    def execute(self, context: Context) -> None:
        if self.deferrable:
            self._defer_unless_decided(context)
        super().execute(context)

    def poke(self, context: Context) -> bool:
        """Follows the job to its end. With `mode="reschedule"`, only a job that has ended already."""
        return self._follow(context, self._rules(context), only_if_ended=self.reschedule)

    def _follow(self, context: Context, rules: Rules, *, only_if_ended: bool = False) -> bool:
        from airflow_volcano.hooks.volcano import VolcanoHook
        from airflow_volcano.lifecycle import blocking
        from airflow_volcano.lifecycle.follow.arrival import arrival, has_verdict
        from airflow_volcano.lifecycle.follow.follower import Follower
        from airflow_volcano.lifecycle.records import log_to

        with airflow_errors(), VolcanoHook(self.volcano_conn_id) as hook:
            client, namespace, emit = hook.client, self._locate(hook), log_to(self.log)
            if only_if_ended and not blocking.run(
                has_verdict(client, namespace, self.name, self.kind, rules)
            ):
                return False
            ref = blocking.run(arrival(client, namespace, self.name, self.kind, rules, emit))
            outcome = blocking.run(Follower(client, ref, rules, emit).run()) if ref else None
        self._conclude(context, f"{namespace}/{self.name}", ref, outcome)
        return True

    def execute_complete(
        self, context: Context, event: dict[str, Any] | None = None, try_number: int | None = None
    ) -> None:
        from airflow_volcano.task.deferral import Deferral, TriggerResult

        if event and try_number:
            # Format 1 keeps the number beside the event.
            event = {**event, "rules": {**event.get("rules", {}), "try_number": try_number}}
        if event is None or not is_for_this_try(event, context):
            self.execute(context)
            return
        deferral, result = Deferral.read(event), TriggerResult.read(event)
        if result.error:
            self.log.warning(
                "The triggerer could not follow job %s, so this worker does. %s",
                deferral.job,
                result.error.message,
            )
            self._follow(context, deferral.rules)
            return
        if result.unread_logs:
            self._log_unread(context, deferral, result.unread_logs)
        self._conclude(context, str(deferral.job), deferral.job, result.outcome)

    def _log_unread(self, context: Context, deferral: Deferral, position: LogPosition) -> None:
        from airflow_volcano.hooks.volcano import VolcanoHook
        from airflow_volcano.lifecycle.logs.unread import log_unread
        from airflow_volcano.lifecycle.records import log_to
        from airflow_volcano.task.driver import outlast_timeout
        from airflow_volcano.task.worker_log import WorkerLog

        emit, log = log_to(self.log), WorkerLog(context["ti"], self.log)
        with airflow_errors(), VolcanoHook(self.volcano_conn_id) as hook:
            outlast_timeout(log_unread(hook.client, deferral.job, deferral.rules, position, emit, log))

    def _locate(self, hook: VolcanoHook) -> str:
        if not (isinstance(self.name, str) and is_dns_name(self.name)):
            raise SpecError(
                f"name: no job can be called {self.name!r:.80}, so the sensor would wait for ever."
            )
        return hook.get_namespace(self.namespace)

    @property
    def _time_limit(self) -> float:
        return min(
            self.timeout, self.execution_timeout.total_seconds() if self.execution_timeout else self.timeout
        )

    def _rules(self, context: Context) -> Rules:
        from airflow_volcano.task.rules import rules_for_sensor, rules_to_watch

        watching = rules_to_watch(
            time_limit=self._time_limit,
            try_number=context["ti"].try_number,
            get_logs=self.get_logs,
            log_pods=self.log_pods,
            allow_failed_pods=self.allow_failed_pods,
            fail_fast=self.fail_fast,
            on_abort=self.on_abort,
        )
        return rules_for_sensor(watching, self._time_limit, self.poke_interval)

    def _defer_unless_decided(self, context: Context) -> None:
        from airflow_volcano.hooks.volcano import VolcanoHook
        from airflow_volcano.lifecycle import blocking
        from airflow_volcano.lifecycle.follow.arrival import has_verdict
        from airflow_volcano.lifecycle.records import JobRef, plain
        from airflow_volcano.task.deferral import BACKSTOP, FORMAT
        from airflow_volcano.triggers.named_job import VolcanoNamedJobTrigger

        with airflow_errors(), VolcanoHook(self.volcano_conn_id) as hook:
            namespace, rules = self._locate(hook), self._rules(context)
            job = {"namespace": namespace, "name": self.name, "kind": self.kind}
            if found := hook.get_job(self.name, namespace, kind=self.kind):
                if blocking.run(has_verdict(hook.client, namespace, self.name, self.kind, rules)):
                    return
                # With its UID, a triggerer that restarts can't mistake a later namesake for it.
                job = plain(JobRef.of(found))
            self.defer(
                trigger=VolcanoNamedJobTrigger(job, hook.target.conn_id, plain(rules), FORMAT),
                method_name="execute_complete",
                timeout=timedelta(seconds=self._time_limit) + BACKSTOP,
            )

    def _conclude(self, context: Context, name: str, ref: JobRef | None, outcome: Outcome | None) -> None:
        from airflow_volcano.lifecycle.records import plain

        if ref is None or outcome is None:
            raise compat.AirflowSensorTimeout(f"No job {name} appeared within {self._time_limit:g} s.")
        found = {
            "name": ref.name,
            "namespace": ref.namespace,
            "uid": ref.uid,
            "summary": plain(outcome.summary),
        }
        for key, value in found.items():
            context["ti"].xcom_push(key=f"job_{key}", value=value)
        if outcome.code == "execution-timeout":
            phase = outcome.summary.phase
            raise compat.AirflowSensorTimeout(f"Job {name} is still {phase} after {self._time_limit:g} s.")
        if not outcome.succeeded:
            raise outcome.error(WatchedJobFailed)
        if outcome.report:
            self.log.warning("%s", outcome.report)
