"""On the API server: a task instance's tries, and the view that each one left."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from contextlib import suppress
from datetime import datetime
from typing import Any

from msgspec import Struct
from msgspec.structs import asdict
from sqlalchemy import String, cast, literal, select
from sqlalchemy.engine import Connection

from airflow_volcano.compat import tables
from airflow_volcano.store.drafts import key_of_try
from airflow_volcano.store.packing import VIEW_KEY, unpack, view_key
from airflow_volcano.store.pending import in_variables
from airflow_volcano.store.place import TaskAddress
from airflow_volcano.store.records import recorded_view
from airflow_volcano.store.view import View

_GANG_SETUP = "CreatePodGroupOperator"
#: A deferred task is scheduled and queued again each time that it resumes.
_LIVE = ("running", "deferred", "scheduled", "queued")


class Try(Struct):
    """One try of a task instance, as Airflow knows it."""

    number: int
    state: str | None
    started: datetime | None
    ended: datetime | None


def tries_of(database: Connection, task: TaskAddress) -> dict[int, Try]:
    """By their numbers, the oldest first."""
    tries = tables.tries()
    rows = database.execute(
        select(tries).filter_by(**asdict(task)).order_by(tries.c.try_number, tries.c.is_past)
    )
    return {row.try_number: Try(row.try_number, row.state, row.start_date, row.end_date) for row in rows}


def stored_view(database: Connection, task: TaskAddress, attempt: Try) -> Any:
    """Still packed. None if that try left none. Raises ValueError if it can't be read."""
    xcoms, key = tables.xcoms(), view_key(attempt.number)
    query = select(xcoms.c.value).filter_by(**asdict(task), key=key).order_by(xcoms.c.timestamp.desc())
    if (stored := database.scalar(query)) is not None:
        return tables.xcom_value(stored)
    # Before Airflow 3.4, the next try has wiped that XCom.
    drafts = [row.draft for row in in_variables(database, key_of_try(task, attempt.number)) if row.draft.view]
    if drafts:
        return max(drafts, key=lambda draft: draft.ended_at or 0).view
    if attempt.started and (stored := recorded_view(database, task, attempt.number, attempt.started)):
        return stored
    try:
        # Release 0.1 kept it there.
        return tables.saved_state(**asdict(task), key=key)
    except Exception as error:
        raise ValueError(f"the API server can't reach the task state store's backend ({error!r})") from error


def live_views(database: Connection, dag_ids: Collection[str]) -> Iterator[tuple[TaskAddress, View]]:
    """Of the tries of these DAGs that go on. A sensor's is left out, since it shows another task's job."""
    xcoms = tables.xcoms()
    query = select(xcoms.c.value, *(xcoms.c[name] for name in tables.ADDRESS)).where(
        xcoms.c.key == literal(VIEW_KEY) + cast(xcoms.c.try_number, String),
        xcoms.c.state.in_(_LIVE),
        xcoms.c.operator != "VolcanoJobSensor",
    )
    latest = {row[1:]: row.value for row in database.execute(query.order_by(xcoms.c.timestamp))}
    for address, stored in latest.items():
        if (task := TaskAddress(*address)).dag_id in dag_ids:
            # The task's own tab says what is wrong with its view.
            with suppress(ValueError):
                yield task, unpack(tables.xcom_value(stored))


def gang_setup_of(database: Connection, task: TaskAddress) -> TaskAddress | None:
    """For a task in a VolcanoPodGroup, the task that creates the group and follows its wait."""
    tries = tables.tries()
    setups = select(tries.c.task_id, tries.c.map_index).filter_by(
        dag_id=task.dag_id, run_id=task.run_id, operator=_GANG_SETUP
    )
    for task_id, index in database.execute(setups.where(tries.c.map_index.in_({-1, task.map_index}))):
        group = task_id.rpartition(".")[0]
        if task_id != task.task_id and task.task_id.startswith(f"{group}."):
            return TaskAddress(task.dag_id, task_id, task.run_id, index)
    return None
