"""On the API server: a task instance's tries, and the view that each one left."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from typing import Any

from airflow.models.taskinstance import TaskInstance
from airflow.models.taskinstancehistory import TaskInstanceHistory
from airflow.models.xcom import XComModel
from airflow.utils.log.log_reader import TaskLogReader
from sqlalchemy import select
from sqlalchemy.orm import Session

from airflow_volcano.store.place import TaskAddress
from airflow_volcano.store.view import LOG_MARK, view_key

try:
    from airflow.models.task_state_store import TaskStateStoreModel
except ImportError:
    _TABLES: tuple[Any, ...] = (XComModel,)
else:
    _TABLES = (XComModel, TaskStateStoreModel)

Try = TaskInstance | TaskInstanceHistory
LONGEST_REFUSAL = 4000
_GANG_SETUP = "CreatePodGroupOperator"


def tries_of(session: Session, address: dict[str, Any]) -> dict[int, Try]:
    """Oldest first. A task that is cleared or up for retry still bears the number of its last try."""
    tries: dict[int, Try] = {}
    for table in (TaskInstance, TaskInstanceHistory):
        for row in session.scalars(select(table).filter_by(**address)).unique():
            tries[row.try_number] = row  # type: ignore[attr-defined, assignment]
    return dict(sorted(tries.items()))


def stored_view(session: Session, address: dict[str, Any], attempt: Try) -> Any:
    """Still packed. None if that try left none."""
    for table in _TABLES:
        value = session.scalar(select(table.value).filter_by(**address, key=view_key(attempt.try_number)))
        if value is not None:
            return json.loads(value) if isinstance(value, str) else value
    return _from_log(attempt) if isinstance(attempt, TaskInstanceHistory) else None


def refusal_of(attempt: Try) -> str | None:
    """The error of a Volcano task that failed and left no view. Airflow masked it when it wrote the log."""
    is_ours = re.search(f"(?i)volcano|{_GANG_SETUP}", f"{attempt.operator} {attempt.custom_operator_name}")
    if not is_ours or attempt.state not in ("failed", "up_for_retry"):
        return None
    found = None
    for line in _log_lines(attempt):
        if '"exc_value"' in line and (errors := json.loads(line).get("error_detail")):
            found = str(errors[0].get("exc_value"))[:LONGEST_REFUSAL]
    return found


def gang_setup_of(session: Session, address: dict[str, Any]) -> TaskAddress | None:
    """For a task in a VolcanoPodGroup, the task that creates the group and follows its wait."""
    setups = select(TaskInstance.task_id, TaskInstance.map_index).filter_by(
        dag_id=address["dag_id"], run_id=address["run_id"], operator=_GANG_SETUP
    )
    for task_id, index in session.execute(
        setups.where(TaskInstance.map_index.in_({-1, address["map_index"]}))
    ):
        group = task_id.rpartition(".")[0]
        if task_id != address["task_id"] and address["task_id"].startswith(f"{group}."):
            return TaskAddress(address["dag_id"], task_id, address["run_id"], index)
    return None


def _log_lines(attempt: Try) -> Iterator[str]:
    if (reader := TaskLogReader()).supports_read:
        yield from reader.read_log_stream(attempt, attempt.try_number, {})  # type: ignore[typeddict-item]


def _from_log(attempt: TaskInstanceHistory) -> Any:
    found = None
    for line in _log_lines(attempt):
        if LOG_MARK in line and (text := json.loads(line)["event"]).startswith(LOG_MARK):
            found = text.removeprefix(LOG_MARK)
    return found and json.loads(found)
