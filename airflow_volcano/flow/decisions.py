"""Whether a step runs, and whether a flow has succeeded, given how the steps before have ended."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import Any, Literal, Protocol

from airflow_volcano.flow.expressions import Expression
from airflow_volcano.flow.plan import FlowPlan
from airflow_volcano.flow.steps import Switch, as_case
from airflow_volcano.spec.quoting import whole

#: `blocked` is a step that a failure before it kept from running. To an expression it is `skipped`.
State = Literal["success", "failed", "skipped", "blocked"]


class RunState(Protocol):
    @property
    def params(self) -> Mapping[str, Any]: ...

    def state(self, step: str) -> State: ...

    def result(self, step: str) -> Any: ...


def evaluate(expression: Expression, progress: RunState) -> Any:
    steps: dict[str, dict[str, Any]] = {}
    for name in expression.steps:
        state = progress.state(name)
        result = progress.result(name) if state == "success" and name in expression.results else None
        steps[name] = {"state": "skipped" if state == "blocked" else state, "result": result}
    return expression.evaluate(progress.params, steps)


def why_skip(plan: FlowPlan, name: str, progress: RunState) -> str | None:
    """None if the step is to run."""
    step = plan.steps[name]
    if plan.may_follow_a_failure(name) and (
        failures := unhandled(plan, plan.ancestors(name), progress, expected=step.watched)
    ):
        return f"{failures[0]}."
    if reason := _not_chosen(plan, name, progress):
        return reason
    if not _reached(plan, name, progress):
        return "No step before it has succeeded."
    if step.condition and not evaluate(step.condition, progress):
        return f"Its condition is false: {step.condition.text}"
    return None


def unhandled(
    plan: FlowPlan, among: Collection[str], progress: RunState, expected: Collection[str] = ()
) -> list[str]:
    """A failure is handled by a step whose `if` reads its state, and that then succeeds."""
    states = {name: progress.state(name) for name in plan.steps if name in among}
    failed = [name for name, state in states.items() if state == "failed"]
    explained = plan.descendants(failed)
    if any(state == "blocked" and name not in explained for name, state in states.items()):
        return ["A task before the flow has failed"]
    handled = set(expected)
    for name in reversed(states):
        # The fallback of a fallback handles both failures.
        if states[name] == "success" or (states[name] == "failed" and name in handled):
            handled.update(plan.steps[name].watched)
    return [f"Step {name} has failed, and no step has handled that" for name in failed if name not in handled]


def _reached(plan: FlowPlan, name: str, progress: RunState) -> bool:
    """Whether the step is on a branch that was taken. What it only reads counts if it names nothing else."""
    step = plan.steps[name]
    before = [*(each.name for each in plan.switches_to(name)), *step.depends_on] or plan.parents[name]
    # A step that asks how another has ended must not be held back by that very ending.
    asked = {each for each in step.watched if progress.state(each) != "success"}
    if not before or any(progress.state(each) == "success" for each in before):
        return True
    return not asked.isdisjoint({*before, *plan.ancestors(*before)})


def _not_chosen(plan: FlowPlan, name: str, progress: RunState) -> str | None:
    reason = None
    for step in plan.switches_to(name):
        if step.switch is None or progress.state(step.name) != "success":
            reason = f"Step {step.name}, whose switch could choose it, has not succeeded."
            continue
        value = as_case(evaluate(step.switch.value, progress))
        chosen = step.switch.cases.get(value, step.switch.default)
        if name in chosen or _leading_to(plan, name, step.switch).intersection(chosen):
            return None
        reason = f"The switch of step {step.name} has the value {whole(value)}."
    return reason


def _leading_to(plan: FlowPlan, name: str, switch: Switch) -> set[str]:
    """The steps whose choice is also this one's: one case may go straight to where the others end.

    That leaves out a step with a switch of its own to decide it, and one that some case lists beside it.
    """
    deciding = {step.name for step in plan.switches_to(name)}
    targets = set(plan.steps[name].depends_on) - deciding
    beside = (names for names in (*switch.cases.values(), switch.default) if name in names)
    return targets.union(plan.ancestors(*targets)).difference(deciding, *beside)
