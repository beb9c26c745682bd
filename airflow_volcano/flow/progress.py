"""How far a flow has got in one DAG run, as Airflow tells it to a task."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from airflow_volcano import compat
from airflow_volcano.flow.decisions import State
from airflow_volcano.flow.plan import FlowPlan


@dataclass(frozen=True, slots=True)
class Layout:
    """A plan, and the ids of each step's tasks in order. The last of them runs the job."""

    plan: FlowPlan
    task_ids: Mapping[str, list[str]]


class RunProgress:
    def __init__(self, layout: Layout, context: Any) -> None:
        self._layout, self._context = layout, context
        self._states: dict[str, list[str]] = {}

    @property
    def params(self) -> dict[str, Any]:
        return dict(self._context["params"])

    def state(self, step: str) -> State:
        states = {state for task_id in self._layout.task_ids[step] for state in self._states_of(task_id)}
        if "failed" in states:
            return "failed"
        if "upstream_failed" in states:
            return "blocked"
        return "success" if "success" in self._states_of(self._layout.task_ids[step][-1]) else "skipped"

    def result(self, step: str) -> Any:
        ti, task_id = self._context["ti"], self._layout.task_ids[step][-1]
        if self._layout.plan.steps[step].loop is None:
            return ti.xcom_pull(task_ids=task_id)
        # Pulled all at once, a list of one would lose its brackets, and a missing result its place.
        count = sum(state != "removed" for state in self._states_of(task_id))
        return [ti.xcom_pull(task_ids=task_id, map_indexes=index) for index in range(count)]

    def _states_of(self, task_id: str) -> list[str]:
        if task_id not in self._states:
            self._states[task_id] = compat.states_in_this_run(self._context, task_id)
        return self._states[task_id]
