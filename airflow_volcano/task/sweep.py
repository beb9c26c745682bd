"""Runs the sweep, and asks Airflow which tasks have ended."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from functools import cache

from airflow_volcano import compat
from airflow_volcano.cluster.client import Client
from airflow_volcano.lifecycle import blocking
from airflow_volcano.lifecycle.records import Emit, log_to
from airflow_volcano.lifecycle.sweep.leftovers import DELETED, Leftover, Scope, States, Unknown, findings
from airflow_volcano.lifecycle.sweep.sweeper import carry_out, take_inventory
from airflow_volcano.spec.identity import Identity
from airflow_volcano.task.connection import setting

_LOG = log_to(logging.getLogger(__name__))


def sweep(client: Client, scope: Scope, *, delete: bool, emit: Emit = _LOG) -> list[Leftover]:
    # The cluster is read first. A task that is over after that can't want anything that was seen.
    inventory = blocking.run(take_inventory(client, scope.namespace, setting("instance_name"), emit))
    found = findings(inventory, task_states(inventory.tasks), scope)
    return blocking.run(carry_out(client, inventory, found)) if delete else found


def task_states(tasks: Sequence[Identity]) -> States:
    # A task of Airflow 3 can reach only the API. Everything else reads the database.
    source, state_of = "Airflow's database", compat.task_state_in_database
    if compat.is_supervised():
        source, state_of = "Airflow's API", compat.task_state
    has_runs = cache(compat.has_runs)
    states: dict[str, str | Unknown | None] = {}
    try:
        for task in tasks:
            try:
                states[task.key] = state_of(task.dag_id, task.task_id, task.run_id, task.map_index)
            except LookupError:
                no_runs = Unknown("this Airflow has no run of that DAG")
                states[task.key] = DELETED if has_runs(task.dag_id) else no_runs
    except Exception as error:
        # Only the type is shown: a database's errors may quote its address and its user.
        unknown = Unknown(f"{source} can't be read from here ({type(error).__name__})")
        return {task.key: unknown for task in tasks} | states
    return states
