"""Turns a DAG run's drafts into records when the run ends, which is before anyone can delete it.

Every Airflow process imports this, so the rest loads on first use.
"""

from __future__ import annotations

import logging
import time
from typing import Any

from airflow.listeners import hookimpl

#: How often it also looks for other runs' drafts: those written after their run's end, or missed then.
#: Only among the Variables. An XCom can't be found by its key without reading the whole table.
LEFTOVERS_SECONDS = 60


class RunListener:
    """Airflow calls it in the scheduler, and in the API server when a run is marked."""

    def __init__(self) -> None:
        self._leftovers_due = 0.0

    @hookimpl
    def on_dag_run_success(self, dag_run: Any) -> None:
        self._record(dag_run)

    @hookimpl
    def on_dag_run_failed(self, dag_run: Any) -> None:
        self._record(dag_run)

    def _record(self, dag_run: Any) -> None:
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
