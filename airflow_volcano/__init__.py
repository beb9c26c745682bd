"""Run gang-scheduled Volcano jobs from Apache Airflow."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

from airflow_volcano.provider import VERSION as __version__

if TYPE_CHECKING:
    from airflow_volcano.flow.group import VolcanoFlowTaskGroup
    from airflow_volcano.hooks.volcano import VolcanoHook
    from airflow_volcano.operators.job import VolcanoJobOperator
    from airflow_volcano.operators.pod_group import VolcanoPodGroup
    from airflow_volcano.operators.queue import VolcanoQueueOperator
    from airflow_volcano.operators.ray import VolcanoRayJobOperator
    from airflow_volcano.operators.sweep import VolcanoSweepOperator
    from airflow_volcano.operators.train import VolcanoTrainJobOperator
    from airflow_volcano.sensors.job import VolcanoJobSensor
    from airflow_volcano.spec.roles import Role
    from airflow_volcano.triggers.job import VolcanoJobTrigger

#: Each loads on first use, so that a DAG pays only for what it names.
_MODULES = {
    "Role": "spec.roles",
    "VolcanoFlowTaskGroup": "flow.group",
    "VolcanoHook": "hooks.volcano",
    "VolcanoJobOperator": "operators.job",
    "VolcanoJobSensor": "sensors.job",
    "VolcanoJobTrigger": "triggers.job",
    "VolcanoPodGroup": "operators.pod_group",
    "VolcanoQueueOperator": "operators.queue",
    "VolcanoRayJobOperator": "operators.ray",
    "VolcanoSweepOperator": "operators.sweep",
    "VolcanoTrainJobOperator": "operators.train",
}
__all__ = [
    "Role",
    "VolcanoFlowTaskGroup",
    "VolcanoHook",
    "VolcanoJobOperator",
    "VolcanoJobSensor",
    "VolcanoJobTrigger",
    "VolcanoPodGroup",
    "VolcanoQueueOperator",
    "VolcanoRayJobOperator",
    "VolcanoSweepOperator",
    "VolcanoTrainJobOperator",
    "__version__",
]


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_MODULES[name]}"), name)
