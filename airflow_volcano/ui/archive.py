"""On the API server: a task instance's tries, and the view that each one left."""

from __future__ import annotations

import json
from typing import Any

from airflow.models.taskinstance import TaskInstance
from airflow.models.taskinstancehistory import TaskInstanceHistory
from airflow.models.xcom import XComModel
from airflow.utils.log.log_reader import TaskLogReader
from sqlalchemy import select
from sqlalchemy.orm import Session

from airflow_volcano.ui.view import LOG_MARK, view_key

try:
    from airflow.models.task_state_store import TaskStateStoreModel
except ImportError:
    _TABLES: tuple[Any, ...] = (XComModel,)
else:
    _TABLES = (XComModel, TaskStateStoreModel)

Try = TaskInstance | TaskInstanceHistory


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


def _from_log(attempt: TaskInstanceHistory) -> Any:
    reader, found = TaskLogReader(), None
    if not reader.supports_read:
        return None
    for line in reader.read_log_stream(attempt, attempt.try_number, {}):  # type: ignore[typeddict-item]
        if LOG_MARK in line and (text := json.loads(line)["event"]).startswith(LOG_MARK):
            found = text.removeprefix(LOG_MARK)
    return found and json.loads(found)
