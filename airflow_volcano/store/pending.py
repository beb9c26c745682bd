"""Where the database is at hand: the drafts that are not yet records, and how their tries have ended."""

from __future__ import annotations

import logging
from collections.abc import Iterator, Sequence
from typing import Any

import msgspec
from cryptography.fernet import InvalidToken
from msgspec import Struct
from sqlalchemy import select
from sqlalchemy.engine import Connection

from airflow_volcano import compat
from airflow_volcano.compat import tables
from airflow_volcano.store.drafts import DRAFT_KEY, StoredDraft, key_of_run

_GOOD = ("success", "skipped")
_OVER = (*_GOOD, "failed", "upstream_failed", "removed", "up_for_retry")
#: SQLite takes a limited number of parameters.
_BATCH = 400


class DraftRow(Struct):
    """A draft, and where it lies."""

    draft: StoredDraft
    table: Any
    id: Any
    #: Changes with each write.
    version: Any


class TryEnd(Struct):
    """When a try ended, and how."""

    at: float
    failed: bool
    #: Neither the try nor Airflow can say: its task instance is deleted.
    is_guess: bool = False


def all_drafts(database: Connection) -> list[DraftRow]:
    """Of two drafts of one try, the newer comes later."""
    return [*in_variables(database), *_in_xcoms(database)]


def drafts_of_run(database: Connection, dag_id: str, run_id: str) -> list[DraftRow]:
    return [*in_variables(database, key_of_run(dag_id, run_id)), *_in_xcoms(database, (dag_id, run_id))]


def in_variables(database: Connection, prefix: str = f"{DRAFT_KEY}_") -> Iterator[DraftRow]:
    table = tables.variables
    query = select(table).where(table.c.key.startswith(prefix, autoescape=True)).order_by(table.c.id)
    for row in database.execute(query).all():
        try:
            draft = msgspec.json.decode(tables.variable_text(row), type=StoredDraft)
            yield DraftRow(draft, table, row.id, row.val)
        except (msgspec.DecodeError, InvalidToken) as error:
            # Somebody's own Variable may start like ours.
            logging.getLogger(__name__).debug("Variable %s is no draft of a usage record. %r", row.key, error)


def remove(database: Connection, row: DraftRow) -> bool:
    """False if it has changed since it was read, or if another process has it locked."""
    table = row.table
    version = table.c.val if table is tables.variables else table.c.timestamp
    unchanged = (table.c.id == row.id) & (version == row.version)
    if database.scalar(select(table.c.id).where(unchanged).with_for_update(skip_locked=True)) is None:
        return False
    return bool(database.execute(table.delete().where(unchanged)).rowcount)


def endings_of(database: Connection, drafts: Sequence[StoredDraft]) -> list[TryEnd | None]:
    """None for a try that goes on. Airflow is asked only about those that could not say how they ended."""
    tries = tables.tries()
    known = {
        (row.dag_id, row.task_id, row.run_id, row.map_index, row.try_number): row
        for where in near(tries, [draft for draft in drafts if draft.failed is None])
        for row in database.execute(select(tries).where(where).order_by(tries.c.is_past, tries.c.start_date))
    }
    return [
        _ending(each, known.get((each.dag_id, each.task_id, each.run_id, each.map_index, each.try_number)))
        for each in drafts
    ]


def near(table: Any, tasks: Sequence[Any]) -> Iterator[Any]:
    """Conditions that together match each row of these task instances once, and some others."""
    by_dag: dict[str, list[Any]] = {}
    for task in tasks:
        by_dag.setdefault(task.dag_id, []).append(task)
    for dag_id, own in by_dag.items():
        run_ids = sorted({task.run_id for task in own})
        ours = (table.c.dag_id == dag_id) & table.c.task_id.in_({task.task_id for task in own})
        for first in range(0, len(run_ids), _BATCH):
            yield ours & table.c.run_id.in_(run_ids[first : first + _BATCH])


def _ending(draft: StoredDraft, attempt: Any) -> TryEnd | None:
    if attempt and draft.failed is None and not (attempt.is_past or attempt.state in _OVER):
        return None
    # A try that was deleted before it could say how it ended did not succeed.
    failed = not (attempt and attempt.state in _GOOD) if draft.failed is None else draft.failed
    at = draft.ended_at or (attempt.end_date.timestamp() if attempt and attempt.end_date else 0)
    return TryEnd(max(at, draft.last_seen), failed, is_guess=draft.failed is None and not attempt)


def _in_xcoms(database: Connection, run: tuple[str, str] | None = None) -> Iterator[DraftRow]:
    if not compat.XCOMS_OUTLIVE_TRIES:
        return
    table = tables.attempt_xcoms()
    query = select(table).where(table.c.key == DRAFT_KEY).order_by(table.c.timestamp)
    if run:
        query = query.where(table.c.task_instance_id.in_(tables.attempt_ids(*run)))
    for row in database.execute(query).all():
        try:
            yield DraftRow(
                msgspec.convert(tables.xcom_value(row.value), StoredDraft), table, row.id, row.timestamp
            )
        except (ValueError, msgspec.DecodeError) as error:
            logging.getLogger(__name__).warning(
                "The XCom %s is no draft of a usage record. %r", row.id, error
            )
