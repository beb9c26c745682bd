"""What needs Airflow's database once a task or a DAG run has ended, before anyone can delete the run.

Every Airflow process imports this, so the rest loads on first use.
"""

from __future__ import annotations

import logging
import time
from typing import Any

from airflow.listeners import hookimpl

from airflow_volcano import compat

#: How often it also looks for other runs' drafts: those written after their run's end, or missed then.
#: Only among the Variables. An XCom can't be found by its key without reading the whole table.
LEFTOVERS_SECONDS = 60


class RunListener:
    """Airflow calls it in the scheduler, and in the API server when a task or a run is marked."""

    def __init__(self) -> None:
        self._leftovers_due = 0.0

    @hookimpl
    def on_dag_run_success(self, dag_run: Any) -> None:
        self._record(dag_run)

    @hookimpl
    def on_dag_run_failed(self, dag_run: Any) -> None:
        self._record(dag_run)

    if compat.XCOMS_OUTLIVE_TRIES:

        @hookimpl
        def on_task_instance_success(self, task_instance: Any) -> None:
            # A worker calls these too, for a try that has run.
            if compat.has_database(task_instance) and task_instance.try_number > 1:
                _keep_claims(task_instance, id=task_instance.id)

        on_task_instance_failed = on_task_instance_skipped = on_task_instance_success

    def _record(self, dag_run: Any) -> None:
        """Turn the run's drafts into records."""
        if compat.XCOMS_OUTLIVE_TRIES:
            _keep_claims(dag_run, dag_id=dag_run.dag_id, run_id=dag_run.run_id)
        try:
            from airflow_volcano.compat import tables
            from airflow_volcano.store import pending, records

            with tables.transaction_of(dag_run) as database:
                if time.monotonic() >= self._leftovers_due:
                    self._leftovers_due = time.monotonic() + LEFTOVERS_SECONDS
                    records.record(database, list(pending.in_variables(database)))
                records.record(database, pending.drafts_of_run(database, dag_run.dag_id, dag_run.run_id))
        except Exception:
            # An error would keep Airflow from calling other listeners.
            logging.getLogger(__name__).exception("Could not record Volcano's usage. Its drafts still count.")


def _keep_claims(row: Any, **where: Any) -> None:
    """For tasks that end between two tries. Only their claims prove that the jobs they leave are ours.

    Airflow makes the next try at once, with no XComs, and other tasks can read only that try's.
    """
    try:
        from airflow_volcano.compat import tables
        from airflow_volcano.store import claims

        with tables.transaction_of(row) as database:
            tables.carry_xcom_forward(database, claims.KEY, **where)
    except Exception:
        logging.getLogger(__name__).exception("Could not note which Volcano jobs an ended task has left.")
