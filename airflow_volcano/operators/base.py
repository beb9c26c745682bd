"""What the operators of every kind of job share: the arguments, the course of a try, and Airflow's ways."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Container, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar, Literal, NoReturn

from airflow_volcano import compat
from airflow_volcano.operators.failures import VolcanoJobFailed, airflow_errors
from airflow_volcano.task.arguments.options import check_options, exit_codes
from airflow_volcano.task.arguments.pod_mutation import run_site_hook
from airflow_volcano.task.arguments.templating import TemplatedOperator
from airflow_volcano.task.results import value as results
from airflow_volcano.ui.dashboard import DashboardLink

if TYPE_CHECKING:
    from airflow_volcano.compat import Context
    from airflow_volcano.hooks.volcano import VolcanoHook
    from airflow_volcano.lifecycle.records import JobRef, Outcome
    from airflow_volcano.operators.job_run import JobRun
    from airflow_volcano.spec.bundle import Bundle
    from airflow_volcano.spec.request import JobRequest

Obj = dict[str, Any]


class VolcanoBaseOperator(TemplatedOperator):
    """Runs one job of some kind. A subclass says what to submit; docs/reference.md has the arguments."""

    #: The only `kind` that it runs. By default it runs whichever the manifest holds.
    kind: ClassVar[str] = ""
    #: Its program has a way of its own to send a large result.
    sends_own_result: ClassVar[bool] = False
    ui_color = "#fde3d6"
    operator_extra_links = (DashboardLink(),)
    template_fields: Sequence[str] = (
        "manifest",
        "overrides",
        "labels",
        "annotations",
        "volcano_conn_id",
        "namespace",
        "name",
        "queue_name",
        "priority_class_name",
        "network_topology",
    )

    def __init__(
        self,
        *,
        manifest: Any = None,
        overrides: Mapping[str, Any] | None = None,
        labels: Mapping[str, str] | None = None,
        annotations: Mapping[str, str] | None = None,
        volcano_conn_id: str = "volcano_default",
        namespace: str | None = None,
        name: str | None = None,
        unique_name: bool | None = None,
        queue_name: str | None = None,
        priority_class_name: str | None = None,
        network_topology: Mapping[str, Any] | None = None,
        deferrable: bool = compat.conf.getboolean("operators", "default_deferrable", fallback=False),
        get_logs: bool = True,
        log_pods: Literal["auto", "all"] | Sequence[str] = "auto",
        poll_interval: float = 10,
        schedule_timeout_seconds: float | None = None,
        startup_timeout_seconds: float | None = 1800,
        on_finish_action: str = "delete_job",
        on_kill_action: str = "delete_job",
        on_abort: Literal["fail", "wait"] = "fail",
        allow_failed_pods: bool = False,
        fail_fast: bool = True,
        skip_on_exit_code: int | Container[int] | None = None,
        max_recoveries: int | None = None,
        recover_on_exit_code: int | Container[int] | None = None,
        stall_timeout_seconds: float | None = None,
        progress_text: str | None = None,
        do_xcom_push: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(do_xcom_push=do_xcom_push, **kwargs)
        self.manifest = manifest
        self.overrides = overrides
        self.labels = labels
        self.annotations = annotations
        self.volcano_conn_id = volcano_conn_id
        self.namespace = namespace
        self.name = name
        self.unique_name = unique_name
        self.queue_name = queue_name
        self.priority_class_name = priority_class_name
        self.network_topology = network_topology
        self.deferrable = deferrable
        self.get_logs = get_logs
        self.log_pods = log_pods
        self.poll_interval = poll_interval
        self.schedule_timeout_seconds = schedule_timeout_seconds
        self.startup_timeout_seconds = startup_timeout_seconds
        self.on_finish_action = on_finish_action
        self.on_kill_action = on_kill_action
        self.on_abort = on_abort
        self.allow_failed_pods = allow_failed_pods
        self.fail_fast = fail_fast
        self.skip_on_exit_code = skip_on_exit_code
        self.max_recoveries = max_recoveries
        self.recover_on_exit_code = recover_on_exit_code
        self.stall_timeout_seconds = stall_timeout_seconds
        self.progress_text = progress_text
        self.killed = False
        self._run: JobRun | None = None
        self._rendered_with: Context | None = None
        check_options(self)

    @abstractmethod
    def request(self, context: Context | None, hook: VolcanoHook) -> JobRequest:
        """The rendered arguments that say what runs. No context means a dry run."""

    def compose(self, context: Context | None, hook: VolcanoHook) -> Bundle:
        """The job and its companions, checked, but not yet named or labelled."""
        from airflow_volcano.kinds.registry import kind_in, kind_named

        request = self.request(context, hook)
        kind = kind_named(self.kind) if self.kind else kind_in(request.documents)
        return kind.compose(request, hook.lookup(self.namespace))

    def pod_templates(self, job: Obj) -> list[Obj]:
        """The job's own dicts, not copies."""
        from airflow_volcano.kinds.registry import kind_in

        return kind_in([job]).pod_templates(job)

    def after_naming(self, bundle: Bundle) -> None:
        """Change the job once it has its name. A retry adopts an earlier job whatever this does."""
        # Only now do the pods have the labels and the namespace that a hook goes by.
        run_site_hook(bundle)
        if self.do_xcom_push and not self.sends_own_result:
            results.prepare(bundle.job, self)

    def read_result(self, hook: VolcanoHook, ref: JobRef, outcome: Outcome) -> Any:
        """The task's return value, with `do_xcom_push`. The job has succeeded and is still there."""
        value = results.read(hook, ref, outcome, self.log)
        return results.storable(value, f"Job {ref} succeeded, but its result can't be stored")

    def fail(self, outcome: Outcome) -> NoReturn:
        """End the task for a job that didn't succeed. It has been cleaned up."""
        if outcome.exit_code and outcome.exit_code in exit_codes(self.skip_on_exit_code):
            raise compat.AirflowSkipException(f"Skipped on exit code {outcome.exit_code}. {outcome.report}")
        if outcome.code == "execution-timeout":
            raise compat.AirflowTaskTimeout(outcome.report)
        raise outcome.error(VolcanoJobFailed)

    def connection(self) -> tuple[str, dict[str, Any]]:
        """The connection's id, and extras that win over its own."""
        return self.volcano_conn_id, {}

    def execute(self, context: Context) -> Any:
        return self._start(context)

    def execute_complete(self, context: Context, event: Obj) -> Any:
        with self._running(context) as run:
            return self._unless_skipped(run.resume(event))

    def resume_execution(self, next_method: str, next_kwargs: Obj | None, context: Context) -> Any:
        if next_method == "execute_complete" and not is_for_this_try(
            (next_kwargs or {}).get("event"), context
        ):
            return self.execute(context)
        if next_method == "__fail__":
            # The trigger crashed or timed out, and Airflow is about to raise without calling `on_kill`.
            self._give_up(context)
        return super().resume_execution(next_method, next_kwargs, context)

    def on_kill(self) -> None:
        # On Airflow 3, `execute` goes on after this, or may not even have begun.
        self.killed = True
        if self._run:
            self._run.kill()
        elif context := compat.context_of_a_resumed_task():
            self._give_up(context)

    def render_template_fields(self, context: Context, jinja_env: Any = None) -> None:
        self._rendered_with = context
        super().render_template_fields(context, jinja_env)

    def dry_run(self) -> None:
        """Print what would be submitted."""
        import yaml

        from airflow_volcano.task.prepare import prepare

        with airflow_errors(), self._hook() as hook:
            bundle = prepare(self, hook, self._rendered_with)
        print(yaml.safe_dump_all(map(_redacted, [*bundle.companions, bundle.job]), sort_keys=False))

    def _start(self, context: Context) -> Any:
        from airflow_volcano.task.prepare import rules_of

        with self._running(context) as run:
            return self._unless_skipped(run.start(rules_of(self, context)))

    def _give_up(self, context: Context) -> None:
        from airflow_volcano.task.prepare import rules_of

        with self._running(context) as run:
            run.give_up(rules_of(self, context))

    def _unless_skipped(self, value: Any) -> Any:
        if 0 in exit_codes(self.skip_on_exit_code):
            raise compat.AirflowSkipException("The job succeeded, and skip_on_exit_code holds 0.")
        return value

    def _hook(self) -> VolcanoHook:
        from airflow_volcano.hooks.volcano import VolcanoHook

        conn_id, overrides = self.connection()
        hook = VolcanoHook(conn_id)
        hook.overrides = overrides
        return hook

    @contextmanager
    def _running(self, context: Context) -> Iterator[JobRun]:
        # The engine loads here and not with the DAG.
        from airflow_volcano.operators.job_run import JobRun, JobTask
        from airflow_volcano.task.prepare import prepare

        hook = self._hook()
        task = JobTask(
            self.log,
            self.deferrable,
            lambda: self.killed,
            self.retries,
            partial(prepare, self, hook, context),
            self.read_result,
            self.fail,
        )
        with airflow_errors(), JobRun(task, hook, context) as self._run:
            yield self._run


def is_for_this_try(event: Obj | None, context: Context) -> bool:
    """If a clear crosses a deferral or its event, Airflow starts the new try as if it resumed the old one."""
    return event is not None and event.get("rules", {}).get("try_number") in (
        None,
        0,
        context["ti"].try_number,
    )


def _redacted(value: Any) -> Any:
    """String by string: once YAML has quoted or folded a secret, Airflow no longer knows it."""
    if isinstance(value, dict):
        return {key: _redacted(inner) for key, inner in value.items()}
    if isinstance(value, list):
        return [_redacted(inner) for inner in value]
    return compat.redact(value)
