"""Whether a step runs, and whether a flow has succeeded, given how the steps before have ended."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import Any, Literal, Protocol

from airflow_volcano.flow.expressions import Expression
from airflow_volcano.flow.plan import Plan
from airflow_volcano.flow.steps import as_item

#: `blocked` is a step that a failure before it kept from running. To an expression it is `skipped`.
State = Literal["success", "failed", "skipped", "blocked"]


class Progress(Protocol):
    @property
    def params(self) -> Mapping[str, Any]: ...

    def state(self, step: str) -> State: ...

    def result(self, step: str) -> Any: ...


def evaluate(expression: Expression, progress: Progress) -> Any:
    steps: dict[str, dict[str, Any]] = {}
    for name in expression.steps:
        state = progress.state(name)
        result = progress.result(name) if state == "success" and name in expression.results else None
        steps[name] = {"state": "skipped" if state == "blocked" else state, "result": result}
    return expression.evaluate(progress.params, steps)


def why_skip(plan: Plan, name: str, progress: Progress) -> str | None:
    """None if the step is to run."""
    step, parents = plan.steps[name], plan.parents[name]
    if plan.may_follow_a_failure(name):
        if failures := unhandled(plan, plan.ancestors[name], progress, expected=step.watched):
            return f"{failures[0]}."
        # A step that asks how another has ended must not be held back by that very ending.
        asked = {each for each in step.watched if progress.state(each) != "success"}
        if parents and not any(
            progress.state(parent) == "success" or asked & {parent, *plan.ancestors[parent]}
            for parent in parents
        ):
            return "No step before it has succeeded."
    if reason := _not_chosen(plan, name, progress):
        return reason
    if step.condition and not evaluate(step.condition, progress):
        return f"Its condition is false: {step.condition.text}"
    return None


def unhandled(
    plan: Plan, among: Collection[str], progress: Progress, expected: Collection[str] = ()
) -> list[str]:
    """A failure is handled by a step whose `if` reads its state, and that then succeeds."""
    states = {name: progress.state(name) for name in plan.steps if name in among}
    if any(state == "blocked" and not plan.parents[name] for name, state in states.items()):
        return ["A task before the flow has failed"]
    handled = {each for name in states if states[name] == "success" for each in plan.steps[name].watched}
    return [
        f"Step {name} has failed, and no step has handled that"
        for name, state in states.items()
        if state == "failed" and name not in handled and name not in expected
    ]


def _not_chosen(plan: Plan, name: str, progress: Progress) -> str | None:
    reason = None
    for step in plan.switches_to(name):
        if step.switch is None or progress.state(step.name) != "success":
            reason = f"Step {step.name}, whose switch could choose it, has not succeeded."
            continue
        value = as_item(evaluate(step.switch.value, progress))
        chosen = set(step.switch.cases.get(value, step.switch.default))
        # One case may lead straight to the step in which the others end.
        if chosen & {name, *plan.ancestors[name]}:
            return None
        reason = f"The switch of step {step.name} has the value {value:.200}."
    return reason
