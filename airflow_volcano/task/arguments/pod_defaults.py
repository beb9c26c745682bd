"""Which of the pod operator's arguments a task takes from `default_args`."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import Any

from airflow_volcano import compat
from airflow_volcano.errors import SpecError
from airflow_volcano.spec.pods.arguments import ADDING

#: Each argument's name among a connection's extras.
EXTRAS = {"in_cluster": "in_cluster", "config_file": "kube_config_path", "cluster_context": "cluster_context"}
CONNECTING = ("kubernetes_conn_id", *EXTRAS)
#: Those that the operator of every kind takes.
SETTINGS = (*ADDING, *CONNECTING, "random_name_suffix")
#: The pod operator's names for arguments that we have too.
_SYNONYMS = {"kubernetes_conn_id": "volcano_conn_id", "random_name_suffix": "unique_name"}


class _NotGiven(str):
    """An argument's default, which can be told from the same text written on a task."""


DEFAULT_CONNECTION: str = _NotGiven("volcano_default")


def are_used(use_pod_defaults: bool | None) -> bool:
    if use_pod_defaults is None:
        return bool(compat.conf.getboolean("volcano", "use_pod_defaults", fallback=True))
    return use_pod_defaults


def blanks(own: Mapping[str, Any], unwanted: Collection[str]) -> dict[str, None]:
    """Arguments that keep Airflow from filling in the `unwanted` defaults, or theirs where ours is set.

    `own` holds the arguments that were written on the task, and its `default_args`.
    """
    defaults = own.get("default_args") or {}
    for theirs, ours in _SYNONYMS.items():
        if None not in (pair := (own.get(theirs), own.get(ours))) and pair[0] != pair[1]:
            raise SpecError(f"{theirs} and {ours} mean the same, but their values differ. Keep one of them.")
    known = {**defaults, **own}
    superseded = [theirs for theirs, ours in _SYNONYMS.items() if known.get(ours) is not None]
    return dict.fromkeys((defaults.keys() - own.keys()) & {*unwanted, *superseded})


def leave_to_manifest(operator: Any, building: Collection[str], own: Mapping[str, Any]) -> None:
    """A manifest says what runs, so unset the `building` arguments that came from `default_args`."""
    defaults = (own.get("default_args") or {}) if operator.manifest is not None else {}
    for name in defaults.keys() & building:
        if getattr(operator, name) == defaults[name]:
            setattr(operator, name, None)


def connection_of(volcano_conn_id: str, own: Mapping[str, Any]) -> str:
    """For a task that runs no pods. It looks at the cluster to which its DAG's jobs go."""
    defaults = own.get("default_args") or {}
    if volcano_conn_id is not DEFAULT_CONNECTION:
        return volcano_conn_id
    theirs = defaults.get("kubernetes_conn_id") if are_used(defaults.get("use_pod_defaults")) else None
    return theirs or str(DEFAULT_CONNECTION)
