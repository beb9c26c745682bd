"""The tasks of a flow: a step, the items of a loop, and the verdict."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NoReturn

from airflow_volcano import compat
from airflow_volcano.flow import decisions
from airflow_volcano.flow.expressions import Expression
from airflow_volcano.flow.progress import Layout, RunProgress
from airflow_volcano.flow.steps import items_of
from airflow_volcano.kinds.vcjob.shape import JOB
from airflow_volcano.operators.failures import VolcanoJobFailed, airflow_errors
from airflow_volcano.operators.job import VolcanoJobOperator
from airflow_volcano.spec import Obj
from airflow_volcano.spec.parse.merge import merge

if TYPE_CHECKING:
    from airflow_volcano.compat import Context
    from airflow_volcano.hooks.volcano import VolcanoHook
    from airflow_volcano.lifecycle.records import Outcome
    from airflow_volcano.spec.bundle import Bundle
    from airflow_volcano.spec.request import JobRequest

#: Ways to end that are no failure of the job's own, and that only `retryPolicy: Always` tries again.
_INTERRUPTIONS = frozenset(
    {"evicted", "preempted", "node-lost", "pod-deleted", "pod-rejected", "job-gone"}
    | {"execution-timeout", "schedule-timeout", "startup-timeout", "pod-deadline"}
)


class VolcanoFlowStepOperator(VolcanoJobOperator):
    """One job of a flow. With a `layout`, it first decides whether its step runs at all."""

    template_fields: Sequence[str] = (*VolcanoJobOperator.template_fields, "job_name", "step_patch")

    def __init__(
        self,
        *,
        step: str,
        job_name: str,
        step_patch: Obj | None,
        step_retry_policy: str,
        layout: Layout | None = None,
        item: str | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.step = step
        self.job_name = job_name
        self.step_patch = step_patch
        self.step_retry_policy = step_retry_policy
        self.layout = layout
        self.item = item

    def execute(self, context: Context) -> Any:
        if self.layout:
            with airflow_errors():
                _enter(self.layout, self.step, context)
        # Airflow 2 takes a call of `super().execute` for one operator running another, and warns.
        return self._start(context)

    def request(self, context: Context | None, hook: VolcanoHook) -> JobRequest:
        request = super().request(context, hook)
        # Named as Volcano names it, since a template may spell that name in a host name.
        name = re.sub("[_.]", "-", self.job_name).lower()
        job = merge((request.documents or [])[0], {"metadata": {"name": name}}, shape=JOB)
        if not self.step_patch:
            return replace(request, documents=[job])
        return replace(
            request, documents=[merge(job, request.overrides, shape=JOB)], overrides={"spec": self.step_patch}
        )

    def compose(self, context: Context | None, hook: VolcanoHook) -> Bundle:
        bundle = super().compose(context, hook)
        if self.item is not None and context is not None:
            # First, so that other variables can say $(FLOW_ITEM). Doubling keeps the item's own $(...) text.
            ours = {"FLOW_ITEM": self.item.replace("$", "$$"), "FLOW_INDEX": str(context["ti"].map_index)}
            for template in self.pod_templates(bundle.job):
                for container in (
                    *template["spec"].get("initContainers", ()),
                    *template["spec"]["containers"],
                ):
                    others = [each for each in container.get("env", ()) if each["name"] not in ours]
                    container["env"] = [*({"name": k, "value": v} for k, v in ours.items()), *others]
        return bundle

    def fail(self, outcome: Outcome) -> NoReturn:
        # A job that ended with no pod at fault was stopped from outside.
        stopped = outcome.code in ("job-aborted", "job-terminated") and outcome.exit_code is None
        try:
            super().fail(outcome)
        except (VolcanoJobFailed, compat.AirflowTaskTimeout):
            if self.step_retry_policy == "OnFailure" and (stopped or outcome.code in _INTERRUPTIONS):
                note = "The job did not fail by itself, so retryPolicy OnFailure does not try again."
                raise compat.AirflowFailException(f"{outcome.report}\n{note}") from None
            raise


class VolcanoFlowItemsOperator(compat.BaseOperator):
    """Decides whether a loop runs, and over what."""

    def __init__(self, *, layout: Layout, step: str, **kwargs: Any) -> None:
        super().__init__(do_xcom_push=True, **kwargs)
        self.layout = layout
        self.step = step

    def execute(self, context: Context) -> list[str]:
        loop = self.layout.plan.steps[self.step].loop
        with airflow_errors():
            progress = _enter(self.layout, self.step, context)
            if not isinstance(loop, Expression):
                return loop or []
            return items_of(decisions.evaluate(loop, progress), loop.origin)


class VolcanoFlowVerdictOperator(compat.BaseOperator):
    """Stands for the whole flow. Airflow judges a run by its last tasks, and skips what follows a skip."""

    def __init__(self, *, layout: Layout, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.layout = layout

    def execute(self, context: Context) -> None:
        plan, progress = self.layout.plan, RunProgress(self.layout, context)
        if failures := decisions.unhandled(plan, plan.steps, progress):
            raise compat.AirflowFailException(". ".join(failures) + ".")
        if not any(progress.state(name) == "success" for name in plan.steps):
            raise compat.AirflowSkipException("No step of the flow has run.")


def _enter(layout: Layout, step: str, context: Context) -> RunProgress:
    progress = RunProgress(layout, context)
    if reason := decisions.why_skip(layout.plan, step, progress):
        raise compat.AirflowSkipException(f"Step {step} is skipped. {reason}")
    return progress
