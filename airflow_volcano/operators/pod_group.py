"""VolcanoPodGroup: a setup and a teardown that make Airflow's own pod operators start as one gang."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any, NoReturn

from airflow_volcano import compat
from airflow_volcano.compat.mapped import argument, is_a, is_mapped
from airflow_volcano.errors import JobFailedError, SpecError
from airflow_volcano.operators.driven import DrivenOperator
from airflow_volcano.operators.failures import airflow_errors
from airflow_volcano.spec.quoting import quoted
from airflow_volcano.spec.request import JobRequest, Placement, is_settled
from airflow_volcano.spec.schema.shape import Findings
from airflow_volcano.task.arguments.members import instances, join_gang, member_of

if TYPE_CHECKING:
    from airflow_volcano.compat import Context
    from airflow_volcano.lifecycle.records import JobRef, Outcome, Rules
    from airflow_volcano.lifecycle.run.pod_group import MemberTask
    from airflow_volcano.task.driver import Driver

_PLACING = ("queue_name", "priority_class_name", "network_topology")
_SWEEP = "`airflow-volcano sweep` finds a group that still holds quota."


class VolcanoPodGroup(compat.TaskGroup):
    """A task group whose KubernetesPodOperator and KubernetesJobOperator tasks get their nodes together.

    It adds the tasks `create` and `delete` when its `with` block ends. docs/pod-groups.md describes the
    arguments; any other is TaskGroup's.
    """

    def __init__(
        self,
        group_id: str,
        *,
        queue_name: str | None = None,
        priority_class_name: str | None = None,
        network_topology: Mapping[str, Any] | None = None,
        namespace: str | None = None,
        volcano_conn_id: str | None = None,
        scheduler_name: str = "volcano",
        schedule_timeout_seconds: float | None = None,
        deferrable: bool | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(group_id=group_id, **kwargs)
        self._namespace, self._conn_id, self._scheduler_name = namespace, volcano_conn_id, scheduler_name
        self._setup_arguments: dict[str, Any] = {
            "queue_name": queue_name,
            "priority_class_name": priority_class_name,
            "network_topology": network_topology,
            "schedule_timeout_seconds": schedule_timeout_seconds,
        }
        if deferrable is not None:
            self._setup_arguments["deferrable"] = deferrable

    def __exit__(self, kind: Any, error: Any, traceback: Any) -> None:
        super().__exit__(kind, error, traceback)  # type: ignore[no-untyped-call]
        if kind is None:
            self._surround([task for task in self if is_a(task, "KubernetesPodOperator")])

    def _surround(self, members: Sequence[Any]) -> None:
        if not members:
            raise SpecError(f"VolcanoPodGroup {self.group_id} holds no KubernetesPodOperator task.")
        _check_independent(members)
        shared: dict[str, Any] = {"dag": self.dag, "task_group": self}
        shared["volcano_conn_id"] = self._conn_id or _connection_of(members)
        delete_id = self.child_id("delete")  # type: ignore[no-untyped-call]
        create = CreatePodGroupOperator(
            task_id="create",
            members=[member.task_id for member in members],
            teardown_id=delete_id,
            scheduler_name=self._scheduler_name,
            **shared,
            **self._setup_arguments,
        )
        pushed: Any = create.output
        delete = DeletePodGroupOperator(
            task_id="delete",
            namespace=pushed["pod_group_namespace"],
            stop_pods=all(argument(member, "on_kill_action") != "keep_pod" for member in members),
            **shared,
        )
        for member in members:
            if member.get_closest_mapped_task_group() != create.get_closest_mapped_task_group():
                raise SpecError(
                    f"{member.task_id} is in a mapped task group. Map the task, or the whole gang."
                )
            # The gang's size may depend on them, and no quota is held while they run.
            create.set_upstream(member.upstream_list)
        for member in members:
            join_gang(member, pushed["pod_group_name"], self._scheduler_name, self._namespace)
            create >> member >> delete
        delete.as_teardown(setups=create, on_failure_fail_dagrun=False)


class CreatePodGroupOperator(DrivenOperator):
    """The setup of a VolcanoPodGroup: sizes the group, creates it and waits until its queue lets it in."""

    ui_color = "#fde3d6"
    template_fields: Sequence[str] = ("volcano_conn_id", *_PLACING)

    def __init__(
        self,
        *,
        members: Sequence[str],
        teardown_id: str,
        volcano_conn_id: str,
        scheduler_name: str,
        queue_name: str | None,
        priority_class_name: str | None,
        network_topology: Mapping[str, Any] | None,
        schedule_timeout_seconds: float | None,
        deferrable: bool = compat.conf.getboolean("operators", "default_deferrable", fallback=False),
        **kwargs: Any,
    ) -> None:
        super().__init__(do_xcom_push=False, **kwargs)
        self.members = members
        self.teardown_id = teardown_id
        self.volcano_conn_id = volcano_conn_id
        self.scheduler_name = scheduler_name
        self.queue_name = queue_name
        self.priority_class_name = priority_class_name
        self.network_topology = network_topology
        self.schedule_timeout_seconds = limit = schedule_timeout_seconds
        self.deferrable = deferrable
        if limit is not None and not (isinstance(limit, int | float) and limit > 0):
            raise SpecError(f"schedule_timeout_seconds is {quoted(limit)}, but must be a positive number.")
        self._placement([name for name in _PLACING if is_settled(getattr(self, name))])

    def rules(self, try_number: int) -> Rules:
        from airflow_volcano.task.rules import rules_for_pod_group

        return rules_for_pod_group(self.time_limit, try_number, self.schedule_timeout_seconds)

    def submit(self, driver: Driver) -> bool:
        from airflow_volcano.task.pod_group import create_group, group_name

        name = group_name(driver, self.teardown_id)
        members = self._gather(name, driver.context)
        create_group(driver, self.teardown_id, name, members, self._placement(_PLACING))
        return False

    def pick_up(self, driver: Driver) -> JobRef | None:
        from airflow_volcano.task.pod_group import find_group

        return find_group(driver, self.teardown_id)

    def collect(self, driver: Driver, ref: JobRef, outcome: Outcome) -> None:
        # After a mark, no member and no teardown would run.
        driver.check_not_stopped()
        driver.push(pod_group_name=ref.name)
        self.log.info(
            "Queue %s has let the gang in. It starts once all its pods exist.", outcome.summary.queue
        )

    def fail(self, outcome: Outcome) -> NoReturn:
        raise outcome.error(JobFailedError)

    def _placement(self, names: Sequence[str]) -> dict[str, Any]:
        findings = Findings()
        placement = Placement.of(JobRequest(**{name: getattr(self, name) for name in names}), findings)
        if findings.problems:
            raise SpecError(*findings.problems)
        return placement.spec

    def _gather(self, name: str, context: Context) -> list[MemberTask]:
        tasks: list[Any] = [self.dag.get_task(task_id) for task_id in self.members]
        _check_independent(tasks)
        before = {self.task_id, *self.get_flat_relative_ids(upstream=True)}
        for task in tasks:
            if later := sorted(task.upstream_task_ids - before):
                raise SpecError(
                    f"{task.task_id} waits for {later[0]}, but the rest of its gang doesn't. "
                    f"Put {later[0]} before the whole VolcanoPodGroup."
                )
        operators = {task: list(instances(task, name, context)) for task in tasks}
        _check_slots(operators, self.dag.max_active_tasks)
        if context["ti"].try_number > 1:
            _check_none_has_started(operators, context["ti"])
        members = [member_of(each, name, self.scheduler_name) for task in tasks for each in operators[task]]
        if not any(member.replicas for member in members):
            raise compat.AirflowSkipException("The gang has no pods in this run.")
        if len(namespaces := sorted({member.namespace for member in members})) > 1:
            raise SpecError(f"A gang lives in one namespace, but its tasks use {', '.join(namespaces)}.")
        return members


class DeletePodGroupOperator(compat.BaseOperator):
    """The teardown of a VolcanoPodGroup: deletes the group, after any pod that has outlived its task."""

    ui_color = "#fde3d6"
    template_fields: Sequence[str] = ("volcano_conn_id", "namespace")

    def __init__(self, *, volcano_conn_id: str, namespace: Any, stop_pods: bool, **kwargs: Any) -> None:
        super().__init__(do_xcom_push=False, **kwargs)
        self.volcano_conn_id = volcano_conn_id
        self.namespace = namespace
        self.stop_pods = stop_pods

    def execute(self, context: Context) -> None:
        from airflow_volcano.hooks.volcano import VolcanoHook
        from airflow_volcano.lifecycle import blocking
        from airflow_volcano.lifecycle.records import log_to
        from airflow_volcano.lifecycle.run.pod_group import release
        from airflow_volcano.task.identity import identity_of_group

        with airflow_errors(), VolcanoHook(self.volcano_conn_id) as hook:
            identity, emit = identity_of_group(context), log_to(self.log)
            blocking.run(release(hook.client, self.namespace, identity, emit, stop_pods=self.stop_pods))


def _connection_of(members: Sequence[Any]) -> str:
    """The group has to be on the cluster that its pods go to."""
    named = (argument(member, "kubernetes_conn_id") for member in members)
    return next((each for each in named if each not in (None, "kubernetes_default")), "volcano_default")


def _check_independent(members: Sequence[Any]) -> None:
    ids = {member.task_id for member in members}
    for member in members:
        if before := sorted(ids & member.get_flat_relative_ids(upstream=True)):
            raise SpecError(
                f"{member.task_id} waits for {before[0]}, but the pods of a gang start together, so "
                "neither would. Take one of them out of the VolcanoPodGroup."
            )


def _check_slots(operators: Mapping[Any, Sequence[Any]], max_active_tasks: int) -> None:
    """A task that doesn't defer keeps its slot while its pod waits for the others."""
    blocking = {task: sum(not each.deferrable for each in operators[task]) for task in operators}
    limits = [("the DAG's max_active_tasks", max_active_tasks, sum(blocking.values()))]
    for task, count in blocking.items():
        for name in ("max_active_tis_per_dag", "max_active_tis_per_dagrun"):
            limits.append((f"{name} of {task.task_id}", getattr(task, name), count))
    for what, limit, count in limits:
        if limit and count > limit:
            raise SpecError(f"The gang needs {count} tasks to run at once, but {what} is {limit}. Raise it.")


def _check_none_has_started(operators: Mapping[Any, Sequence[Any]], ti: Any) -> None:
    """Clearing one member clears the setup too, but not the other members."""
    for task, each in operators.items():
        for index in range(len(each)) if is_mapped(task) else [ti.map_index]:
            with suppress(LookupError):
                state = compat.task_state(ti.dag_id, task.task_id, ti.run_id, index)
                if state in ("running", "deferred", "success", "failed", "skipped", "upstream_failed"):
                    raise SpecError(
                        f"{task.task_id} is in state {state} and won't start again, so the gang would never "
                        "be whole. Clear the whole VolcanoPodGroup, not single tasks of it. "
                        f"Until then no teardown runs. {_SWEEP}"
                    )
