"""Runs the sweep, and asks Airflow about the tasks of what it finds."""

from __future__ import annotations

import logging
from functools import cache

from airflow_volcano import compat
from airflow_volcano.cluster.client import Client
from airflow_volcano.lifecycle import blocking
from airflow_volcano.lifecycle.records import Emit, log_to
from airflow_volcano.lifecycle.sweep.leftovers import Inventory, Leftover, Scope, Tasks, findings
from airflow_volcano.lifecycle.sweep.orphans import DELETED, TaskStatus, Unknown
from airflow_volcano.lifecycle.sweep.sweeper import carry_out, take_inventory
from airflow_volcano.task.connection import setting
from airflow_volcano.task.orphans import task_status

_LOG = log_to(logging.getLogger(__name__))
#: After so many errors in a row, Airflow is not asked again.
MOST_ERRORS = 3


def sweep(client: Client, scope: Scope, *, delete: bool, emit: Emit = _LOG) -> list[Leftover]:
    # The cluster is read first. A task that is over after that can't want anything that was seen.
    inventory = blocking.run(take_inventory(client, scope.namespace, setting("instance_name"), emit))
    found = findings(inventory, tasks := _ask_airflow(inventory), scope)
    return blocking.run(carry_out(client, inventory, tasks, found)) if delete else found


def _ask_airflow(inventory: Inventory) -> Tasks:
    source = "Airflow's API" if compat.is_supervised() else "Airflow's database"
    has_runs = cache(compat.has_runs)
    errors: list[str] = []
    tasks: dict[str, TaskStatus | Unknown] = {}
    for job, submitter in inventory.submitted.values():
        if not submitter.dag_id:
            continue
        if len(errors) < MOST_ERRORS:
            try:
                status = task_status(job)
                unheard_of = status.state == DELETED and not has_runs(submitter.dag_id)
                tasks[job.uid] = Unknown("this Airflow has no run of that DAG") if unheard_of else status
                errors.clear()
                continue
            except Exception as error:
                # Only the type is shown: a database's errors may quote its address and its user.
                errors.append(type(error).__name__)
        tasks[job.uid] = Unknown(f"{source} can't be read from here ({errors[-1]})")
    return tasks
