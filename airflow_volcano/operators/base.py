"""What the operators of every kind of job share: the arguments, and what a job's end means."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Container, Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, Literal, NoReturn

from airflow_volcano import compat
from airflow_volcano.errors import SpecError
from airflow_volcano.operators.driven import DrivenOperator
from airflow_volcano.operators.failures import VolcanoJobFailed, airflow_errors
from airflow_volcano.task.arguments.options import callbacks, check_options, exit_codes, own_runner
from airflow_volcano.task.arguments.pod_mutation import run_site_hook
from airflow_volcano.task.arguments.templating import TemplatedOperator
from airflow_volcano.task.results import value as results
from airflow_volcano.ui.dashboard import DashboardLink

if TYPE_CHECKING:
    from airflow_volcano.compat import Context
    from airflow_volcano.hooks.volcano import VolcanoHook
    from airflow_volcano.lifecycle.records import JobRef, Outcome, Rules
    from airflow_volcano.spec.bundle import Bundle
    from airflow_volcano.spec.request import JobRequest
    from airflow_volcano.task.driver import Driver

Obj = dict[str, Any]
Callback = Callable[[Any], object]


class VolcanoBaseOperator(TemplatedOperator, DrivenOperator):
    """Runs one job of some kind. A subclass says what to submit; docs/reference.md has the arguments."""

    #: The only `kind` that it runs. By default it runs whichever the manifest holds.
    kind: ClassVar[str] = ""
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
        "fallbacks",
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
        allow_failed_pods: bool | int = False,
        fail_fast: bool = True,
        skip_on_exit_code: int | Container[int] | None = None,
        max_recoveries: int | None = None,
        recover_on_exit_code: int | Container[int] | None = None,
        max_memory: str | int | None = None,
        hold_on_failure_seconds: float | None = None,
        fallbacks: Sequence[Mapping[str, Any]] | None = None,
        fallback_after_seconds: float = 600,
        stall_timeout_seconds: float | None = None,
        progress_text: str | None = None,
        progress_pattern: str | None = None,
        runner: bool | None = None,
        on_event_callback: Callback | Sequence[Callback] | None = None,
        alert_after_seconds: float = 1800,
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
        self.max_memory = max_memory
        self.hold_on_failure_seconds = hold_on_failure_seconds
        self.fallbacks = fallbacks
        self.fallback_after_seconds = fallback_after_seconds
        self.stall_timeout_seconds = stall_timeout_seconds
        self.progress_text = progress_text
        self.progress_pattern = progress_pattern
        self.runner = own_runner(runner, kwargs.get("default_args") or {})
        self.on_event_callback = on_event_callback
        self.alert_after_seconds = alert_after_seconds
        self._rendered_with: Context | None = None
        check_options(self)

    @abstractmethod
    def request(self, context: Context | None, hook: VolcanoHook) -> JobRequest:
        """The rendered arguments that say what runs. No context means a dry run."""

    def check_arguments(self) -> None:
        """Refuse what is already wrong when the DAG is parsed. A subclass calls it once it has them all."""

    def compose(self, context: Context | None, hook: VolcanoHook) -> Bundle:
        """The job and its companions, checked, but not yet named or labelled."""
        from airflow_volcano.kinds.registry import kind_in, kind_named

        request = self.request(context, hook)
        kind = kind_named(self.kind) if self.kind else kind_in(request.documents or request.outline)
        return kind.compose(request, hook.lookup(self.namespace))

    @property
    def is_built_from_arguments(self) -> bool:
        """Whether the provider writes the pods, and so may start their commands in its own way."""
        return False

    @property
    def event_callbacks(self) -> Sequence[Callback]:
        return callbacks(self.on_event_callback)

    def pod_templates(self, job: Obj) -> list[Obj]:
        """The job's own dicts, not copies."""
        from airflow_volcano.kinds.registry import kind_in

        return kind_in([job]).pod_templates(job)

    def after_naming(self, bundle: Bundle) -> None:
        """Change the job once it has its name. A retry adopts an earlier job whatever this does."""
        from airflow_volcano.task.runner import add_runners

        # Only now do the pods have the labels and the namespace that a hook goes by.
        run_site_hook(bundle)
        add_runners(bundle.job, self)

    def read_result(self, hook: VolcanoHook, ref: JobRef, outcome: Outcome) -> Any:
        """The task's return value, with `do_xcom_push`. The job has succeeded and is still there."""
        value = results.read(hook, ref, outcome, self.log)
        return results.storable(value, f"Job {ref} succeeded, but its result can't be stored")

    def succeed(self, value: Any) -> Any:
        if 0 in exit_codes(self.skip_on_exit_code):
            raise compat.AirflowSkipException("The job succeeded, and skip_on_exit_code holds 0.")
        return value

    def fail(self, outcome: Outcome) -> NoReturn:
        """End the task for a job that didn't succeed. It has been cleaned up."""
        if outcome.exit_code and outcome.exit_code in exit_codes(self.skip_on_exit_code):
            raise compat.AirflowSkipException(f"Skipped on exit code {outcome.exit_code}. {outcome.report}")
        if outcome.code == "execution-timeout":
            raise compat.AirflowTaskTimeout(outcome.report)
        raise outcome.error(VolcanoJobFailed)

    def rules(self, try_number: int) -> Rules:
        from airflow_volcano.task.rules import rules_for_job

        return rules_for_job(self, try_number)

    def submit(self, driver: Driver) -> bool:
        from airflow_volcano.task.submission import submit_job

        return submit_job(self, driver)

    def pick_up(self, driver: Driver) -> JobRef | None:
        from airflow_volcano.task.submission import pick_up_job

        return pick_up_job(self, driver)

    def announce(self, driver: Driver, ref: JobRef, task_key: str) -> None:
        """Say in XCom which job is the task's."""
        xcoms = {
            "task_key": task_key,
            "job_name": ref.name,
            "job_namespace": ref.namespace,
            "job_uid": ref.uid,
        }
        if template := driver.hook.target.dashboard_url:
            try:
                xcoms[DashboardLink.xcom_key] = DashboardLink.url(template, ref, driver.ti)
            except SpecError as error:
                self.log.warning("The task gets no dashboard link. %s", error)
        driver.push(**xcoms)

    def collect(self, driver: Driver, ref: JobRef, outcome: Outcome) -> Any:
        from airflow_volcano.lifecycle.records import plain
        from airflow_volcano.task.results.assets import describe_outlets

        value = self.read_result(driver.hook, ref, outcome) if driver.rules.wants_result else None
        describe_outlets(self.outlets, driver.context, value, plain(outcome.summary.progress), self.log)
        return value

    def execute(self, context: Context) -> Any:
        return self._start(context)

    def _start(self, context: Context) -> Any:
        from airflow_volcano.task.submission import start_try

        rules = self.rules(context["ti"].try_number)
        return self._drive(context, rules, lambda driver: start_try(self, driver))

    def render_template_fields(self, context: Context, jinja_env: Any = None) -> None:
        self._rendered_with = context
        super().render_template_fields(context, jinja_env)

    def dry_run(self) -> None:
        """Print what would be submitted."""
        import yaml

        from airflow_volcano.task.prepare import prepare
        from airflow_volcano.task.rounds import allow_rounds

        with airflow_errors(), self.new_hook() as hook:
            bundle = prepare(self, hook, self._rendered_with)
            allow_rounds(bundle, self, self.rules(1), None)
        print(yaml.safe_dump_all(map(_redacted, [*bundle.companions, bundle.job]), sort_keys=False))


def _redacted(value: Any) -> Any:
    """String by string: once YAML has quoted or folded a secret, Airflow no longer knows it."""
    if isinstance(value, dict):
        return {key: _redacted(inner) for key, inner in value.items()}
    if isinstance(value, list):
        return [_redacted(inner) for inner in value]
    return compat.redact(value)
