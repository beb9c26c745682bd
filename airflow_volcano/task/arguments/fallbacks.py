"""`fallbacks`: arguments that take the place of a task's own."""

from __future__ import annotations

import copy
from collections.abc import Mapping
from typing import Any, TypeVar

from airflow_volcano.errors import SpecError
from airflow_volcano.spec.quoting import quoted
from airflow_volcano.spec.request import is_settled
from airflow_volcano.task.arguments.pod_defaults import CONNECTING

T = TypeVar("T")
MOST_FALLBACKS = 16
#: Each operator has those of them that its kind takes.
REPLACEABLE = (
    *(
        "queue_name",
        "priority_class_name",
        "replicas",
        "min_available",
        "num_nodes",
        "workers",
        "parallelism",
    ),
    *("container_resources", "node_selector", "affinity", "tolerations", "network_topology"),
    *("cmds", "arguments", "entrypoint", "overrides", "namespace"),
    *("volcano_conn_id", "kubernetes_conn_id", "cluster_context", "config_file", "in_cluster"),
)


def with_fallback(operator: T, fallback: Any) -> T:
    if not (isinstance(fallback, Mapping) and fallback):
        raise SpecError(
            f'must be a dict of arguments, such as {{"queue_name": "spot"}}, not {quoted(fallback)}'
        )
    allowed = [name for name in REPLACEABLE if hasattr(operator, name)]
    if wrong := [str(name) for name in fallback if name not in allowed]:
        raise SpecError(f"a fallback can't replace {', '.join(wrong)}. It may have {', '.join(allowed)}")
    twin, connects = copy.copy(operator), fallback.keys() & {"volcano_conn_id", "kubernetes_conn_id"}
    # The task's own way to name its cluster must not win over a fallback's connection.
    # Not with setattr: Airflow would note the values in a dict that both operators share.
    vars(twin).update({name: None for name in CONNECTING if connects and name in allowed}, **fallback)
    return twin


def check_fallbacks(operator: Any) -> None:
    """When the DAG is parsed: each as if it were the task's own arguments."""
    fallbacks, problems = operator.fallbacks, []
    if not isinstance(fallbacks, list | tuple):
        if fallbacks is not None and is_settled(fallbacks):
            raise SpecError(f"fallbacks is {quoted(fallbacks)}, but must be a list of dicts.")
        return
    if len(fallbacks) > MOST_FALLBACKS:
        raise SpecError(f"fallbacks has {len(fallbacks):,} entries, but may have at most {MOST_FALLBACKS}.")
    for position, fallback in enumerate(fallbacks):
        try:
            if isinstance(fallback, Mapping) or is_settled(fallback):
                with_fallback(operator, fallback).check_arguments()
        except SpecError as error:
            problems += [f"fallbacks[{position}]: {text}" for text in error.problems]
    if problems:
        raise SpecError(*problems)
