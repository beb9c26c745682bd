"""Where the database is at hand: turns drafts into records, and reads them.

A record is a row of Airflow's audit log, which has the indexes that we need, is the same from 2.11 to
3.3, and is kept until `airflow db clean`, whatever happens to the task instance.
"""

from __future__ import annotations

import time
from collections.abc import Collection, Iterator, Sequence
from contextlib import closing, suppress
from datetime import datetime, timezone
from itertools import chain
from typing import Any

import msgspec
from airflow import settings
from airflow.models.crypto import get_fernet
from airflow.models.log import Log
from airflow.models.variable import Variable
from cryptography.fernet import InvalidToken
from msgspec.structs import replace
from sqlalchemy import delete, insert, select, update
from sqlalchemy.orm import Session

from airflow_volcano.compat import tables
from airflow_volcano.lifecycle.admin.usage import Usage
from airflow_volcano.lifecycle.admin.usage_record import Draft, UsageRecord
from airflow_volcano.store.drafts import PREFIX

EVENT = "volcano_usage"
_GOOD = ("success", "skipped")
_OVER = (*_GOOD, "failed", "upstream_failed", "removed", "up_for_retry")
#: SQLite takes a limited number of parameters.
_BATCH = 400
_ROWS_AT_ONCE = 5000

#: A try's DAG, run, task, map index and number.
TryKey = tuple[str, str, str, int, int]


def open_session() -> closing[Session]:
    """Of its own, so that a commit never takes along what Airflow has pending in this thread."""
    return closing(Session(settings.engine))


def read_usage(seconds: float, dag_ids: Collection[str] | None = None) -> Usage:
    """Of the last so many seconds, for these DAGs or for all."""
    running, now = file_drafts(), time.time()
    sums, decode = Usage(max(now - seconds, 0), now), msgspec.json.Decoder(UsageRecord).decode
    sums.running = sum(dag_ids is None or draft.dag_id in dag_ids for draft in running)
    query = select(Log.extra).where(Log.event == EVENT, Log.dttm >= _moment(sums.since))
    if dag_ids is not None:
        query = query.where(Log.dag_id.in_(dag_ids))
    with open_session() as session:
        # In batches, so that a year's records never lie in memory at once.
        texts = session.connection().execute(query.execution_options(stream_results=True)).scalars()
        for text in chain.from_iterable(texts.partitions(_ROWS_AT_ONCE)):
            try:
                sums.add(decode(text or ""))
            except msgspec.DecodeError:
                sums.unreadable += 1
    return sums


def file_drafts() -> list[Draft]:
    """Make a record of each draft whose try is over, and return the others. Any number may do so at once."""
    running = []
    with open_session() as session:
        drafts = list(_drafts(session))
        endings = _endings(session, [draft for _, _, draft in drafts])
        for row_id, stored, draft in drafts:
            # If its run was deleted, we know neither when nor how it ended.
            state, ended = endings.get(_key(draft), ("failed", None))
            if state not in _OVER:
                running.append(draft)
                continue
            # Whoever deletes it files it. One that has changed since is left for the next round.
            taken = delete(Variable).where(Variable.id == row_id, Variable._val == stored)
            if session.connection().execute(taken).rowcount:
                ended_at = max(ended.timestamp() if ended else 0, _last_seen(draft)) or time.time()
                _file(session, draft, draft.record(ended_at, failed=state not in _GOOD), ended_at)
            session.commit()
    return running


def row_of(draft: Draft, record: UsageRecord, ended_at: float) -> dict[str, Any]:
    """The columns of a record in the audit log."""
    return {
        **_address(draft),
        "try_number": draft.try_number,
        "event": EVENT,
        "owner": "volcano",
        "dttm": _moment(ended_at),
        "extra": msgspec.json.encode(record).decode(),
    }


def _drafts(session: Session) -> Iterator[tuple[int, str, Draft]]:
    """Not as objects of the ORM, which would decrypt each twice and search it for secrets."""
    query = select(Variable.id, Variable._val, Variable.is_encrypted)
    rows = session.execute(query.where(Variable.key.startswith(PREFIX, autoescape=True)))
    for row_id, stored, is_encrypted in rows:
        # Somebody's own Variable may start like ours.
        with suppress(msgspec.DecodeError, InvalidToken):
            text = get_fernet().decrypt(stored.encode()) if stored and is_encrypted else stored
            draft = msgspec.json.decode(text or "", type=Draft)
            if draft.history:
                yield row_id, stored, draft


def _endings(session: Session, drafts: Sequence[Draft]) -> dict[TryKey, tuple[str | None, datetime | None]]:
    """The state and end of these tries, and of others."""
    runs = sorted({(draft.dag_id, draft.run_id) for draft in drafts})
    task_ids = {draft.task_id for draft in drafts}
    found: dict[Any, Any] = {}
    tries = tables.tries()
    for first in range(0, len(runs), _BATCH):
        dag_ids, run_ids = map(set, zip(*runs[first : first + _BATCH], strict=True))
        query = select(tries).where(
            tries.c.dag_id.in_(dag_ids), tries.c.run_id.in_(run_ids), tries.c.task_id.in_(task_ids)
        )
        for row in session.connection().execute(query.order_by(tries.c.is_past)):
            found[row.dag_id, row.run_id, row.task_id, row.map_index, row.try_number] = (
                row.state,
                row.end_date,
            )
    return found


def _file(session: Session, draft: Draft, record: UsageRecord, ended_at: float) -> None:
    """A job counts once: for the last try that followed it, since a retry may adopt it."""
    connection = session.connection()
    others = select(Log.id, Log.try_number, Log.extra).filter_by(event=EVENT, **_address(draft))
    for row_id, try_number, text in connection.execute(others).all():
        try:
            other = msgspec.json.decode(text or "", type=UsageRecord)
        except msgspec.DecodeError:
            continue
        if not {job.uid for job in other.jobs} & {job.uid for job in record.jobs}:
            continue
        if try_number == draft.try_number:
            connection.execute(delete(Log).where(Log.id == row_id))
        elif (try_number or 0) > draft.try_number:
            record = _without(record, other)
        else:
            extra = msgspec.json.encode(_without(other, record)).decode()
            connection.execute(update(Log).where(Log.id == row_id).values(extra=extra))
    connection.execute(insert(Log).values(row_of(draft, record, ended_at)))


def _without(record: UsageRecord, later: UsageRecord) -> UsageRecord:
    adopted = {job.uid for job in later.jobs}
    return replace(record, jobs=tuple(job for job in record.jobs if job.uid not in adopted))


def _last_seen(draft: Draft) -> float:
    job = draft.history[-1]
    return job.ended_at or job.started_at or job.submitted_at or 0


def _key(draft: Draft) -> TryKey:
    return draft.dag_id, draft.run_id, draft.task_id, draft.map_index, draft.try_number


def _address(draft: Draft) -> dict[str, Any]:
    return {name: getattr(draft, name) for name in ("dag_id", "run_id", "task_id", "map_index")}


def _moment(seconds: float) -> datetime:
    return datetime.fromtimestamp(seconds, timezone.utc)
