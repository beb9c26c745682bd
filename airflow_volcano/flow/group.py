"""VolcanoFlowTaskGroup: a JobFlow as Airflow tasks, one a step."""

from __future__ import annotations

import warnings
from collections.abc import Iterator
from typing import Any

from airflow_volcano import compat
from airflow_volcano.errors import SpecError
from airflow_volcano.flow.plan import FlowPlan, objects_in
from airflow_volcano.flow.progress import Layout
from airflow_volcano.flow.steps import Step
from airflow_volcano.flow.tasks import (
    VolcanoFlowItemsOperator,
    VolcanoFlowStepOperator,
    VolcanoFlowVerdictOperator,
)
from airflow_volcano.kinds.vcjob import manifest as vcjob
from airflow_volcano.spec import Obj
from airflow_volcano.spec.parse import load, syntax
from airflow_volcano.task.arguments.templating import find_file

VERDICT = "flow_verdict"
_GROUP_ARGUMENTS = ("dag", "parent_group", "prefix_group_id", "default_args", "tooltip", "group_display_name")
#: Where tasks run. The flow's own small tasks need these as much as its steps do.
_PLACEMENT = ("queue", "executor", "executor_config", "owner", "params")


class VolcanoFlowTaskGroup(compat.TaskGroup):
    """Run a JobFlow, with patches, retries, conditions, switches and loops. docs/flows.md describes them.

    :param manifest: The JobFlow and any JobTemplates: a path, YAML text or a dict, or a list of those.
    :param arguments: Those of a TaskGroup, and those of VolcanoJobOperator for every step.
    """

    def __init__(self, group_id: str, *, manifest: Any, **arguments: Any) -> None:
        own = {name: arguments.pop(name) for name in _GROUP_ARGUMENTS if name in arguments}
        super().__init__(group_id=group_id, **own)
        plan = FlowPlan.of(_documents(manifest, self.dag))
        for text in plan.warnings:
            warnings.warn(f"Flow {group_id}: {text}", stacklevel=2)
        for name in ("task_id", "job_template"):
            if name in arguments:
                raise SpecError(f"Flow {group_id}: {name} can't be given, since each step has its own.")
        #: Each step's task, by the step's name.
        self.steps = _Builder(self, plan, arguments.pop("name", plan.name or group_id), arguments).build()


class _Builder:
    def __init__(self, group: VolcanoFlowTaskGroup, plan: FlowPlan, name: str, arguments: Obj) -> None:
        self._plan, self._name, self._arguments = plan, name, arguments
        self._here = {"dag": group.dag, "task_group": group}
        placement = {key: arguments[key] for key in _PLACEMENT if key in arguments}
        self._ids: dict[str, list[str]] = {}
        self._layout = Layout(plan, self._ids)
        self._aide = {**self._here, **placement, "layout": self._layout}

    def build(self) -> dict[str, Any]:
        plan, tasks = self._plan, dict[str, Any]()
        for name, before in plan.waits():
            try:
                chain = self._tasks_of(plan.steps[name])
            except SpecError as error:
                raise SpecError(*(f"step {name}: {problem}" for problem in error.problems)) from None
            chain[0].set_upstream([tasks[each] for each in sorted(before)])
            tasks[name], self._ids[name] = chain[-1], [task.task_id for task in chain]
        if plan.branches:
            verdict = VolcanoFlowVerdictOperator(
                task_id=self._free(VERDICT), trigger_rule="all_done", **self._aide
            )
            verdict.set_upstream(list(tasks.values()))
        return tasks

    def _tasks_of(self, step: Step) -> list[Any]:
        arguments, gated = self._arguments_of(step), self._plan.is_gated(step.name)
        rule = self._trigger_rule(step)
        if step.loop is None:
            return [VolcanoFlowStepOperator(**arguments | rule, layout=self._layout if gated else None)]
        if isinstance(step.loop, list) and not gated:
            return [VolcanoFlowStepOperator.partial(**arguments | rule).expand(item=step.loop)]
        items = VolcanoFlowItemsOperator(
            task_id=self._free(f"{step.name}_items"), step=step.name, **self._aide, **rule
        )
        jobs = VolcanoFlowStepOperator.partial(**arguments | {"trigger_rule": "all_success"})
        return [items, jobs.expand(item=items.output)]

    def _trigger_rule(self, step: Step) -> Obj:
        if not self._plan.parents[step.name]:
            return {key: value for key, value in self._arguments.items() if key == "trigger_rule"}
        if self._plan.may_follow_a_failure(step.name):
            return {"trigger_rule": "all_done"}
        return {"trigger_rule": "none_failed_min_one_success"}

    def _arguments_of(self, step: Step) -> Obj:
        plan, template = self._plan, self._plan.templates.get(step.template)
        from_flow = {"namespace": plan.namespace, "on_finish_action": plan.on_finish_action}
        return {
            **{key: value for key, value in from_flow.items() if value},
            **self._arguments,
            **self._here,
            **({"manifest": vcjob.from_template(template)} if template else {"job_template": step.template}),
            **({"do_xcom_push": True} if step.name in plan.results_read else {}),
            **step.retry_arguments,
            "task_id": step.name,
            "step": step.name,
            "job_name": f"{self._name}-{step.name}",
            "step_patch": step.patch,
            "step_retry_policy": step.retry_policy,
        }

    def _free(self, task_id: str) -> str:
        if task_id in self._plan.steps:
            raise SpecError(f"the flow needs the name {task_id} for a task of its own: rename that step")
        return task_id


def _documents(manifest: Any, dag: Any) -> Iterator[Obj]:
    for source in manifest if isinstance(manifest, list | tuple) else [manifest]:
        origin = "manifest"
        if load.is_path(source):
            origin = str(find_file(source, dag))
            source = load.read_text(origin)
        yield from objects_in(syntax.documents(source, origin) if isinstance(source, str) else source, origin)
