"""What outlives a DAG run: rows of Airflow's audit log, which we only ever add to.

That table has the indexes that we need, is the same on all versions, and is kept until `airflow db clean`.
"""

from __future__ import annotations

import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import datetime, timezone
from typing import Any

import msgspec
from msgspec import Struct
from msgspec.structs import asdict, astuple, replace
from sqlalchemy import select
from sqlalchemy.engine import Connection

from airflow_volcano.compat import tables
from airflow_volcano.lifecycle.admin.usage_record import UsageRecord
from airflow_volcano.store import pending
from airflow_volcano.store.drafts import StoredDraft
from airflow_volcano.store.place import TaskAddress

#: The events: a try's usage, word that such a row no longer counts, and a try's last view.
USAGE, WITHDRAWN, VIEW = "volcano_usage", "volcano_usage_withdrawn", "volcano_view"


class TryUsage(Struct):
    """A usage record, with the columns of its row."""

    task: TaskAddress
    try_number: int
    ended_at: float
    record: UsageRecord
    #: None until it is in the audit log.
    row_id: int | None = None
    is_guess: bool = False

    @classmethod
    def of(cls, draft: StoredDraft, ending: pending.TryEnd | None) -> TryUsage:
        """A try with no ending counts until now."""
        at = ending.at if ending else time.time()
        record = draft.record(at, failed=ending.failed) if ending else draft.so_far(at)
        return cls(draft.task, draft.try_number, at, record, is_guess=bool(ending and ending.is_guess))

    def row(self) -> dict[str, Any]:
        return _row(USAGE, self.task, self.try_number, self.ended_at, self.record)


class Withdrawal(Struct):
    """Names a row of usage that a newer one replaces."""

    row_id: int


def record(database: Connection, rows: Sequence[pending.DraftRow]) -> None:
    """Replace the draft of each try that is over by its records. Any number may do so at once."""
    endings = pending.endings_of(database, [row.draft for row in rows])
    over = [
        (row.draft, end)
        for row, end in zip(rows, endings, strict=True)
        if end and pending.remove(database, row)
    ]
    added, withdrawn = count_once(database, [TryUsage.of(draft, end) for draft, end in over if draft.history])
    # Two drafts of one try may carry a view. The one that was written last is read, so it goes last.
    views = sorted((draft for draft, _ in over if draft.view), key=lambda draft: draft.ended_at or 0)
    tables.add_to_audit_log(
        database,
        [
            *(each.row() for each in added),
            # At the old row's time, so that `airflow db clean` removes both together.
            *(
                _row(WITHDRAWN, old.task, old.try_number, old.ended_at, Withdrawal(row_id))
                for row_id, old in withdrawn.items()
            ),
            *(_row(VIEW, draft.task, draft.try_number, time.time(), draft.view) for draft in views),
        ],
    )


def count_once(database: Connection, new: Sequence[TryUsage]) -> tuple[list[TryUsage], dict[int, TryUsage]]:
    """The records to add and the rows to withdraw, so that each try and each job counts once.

    A job counts for the last try that followed it, since a retry may adopt it. And a try may write once
    more after it was recorded: a worker hears of a mark some seconds late. That replaces the record,
    unless its run has been deleted since, so that only the record knows how it ended.
    """
    by_task = defaultdict(list)
    for each in (*_recorded(database, [each.task for each in new]), *new):
        by_task[astuple(each.task)].append(each)
    added, withdrawn = [], {}
    for tries in by_task.values():
        # The jobs of the later records, by try.
        later: dict[int, set[str]] = {}
        for each in sorted(tries, key=lambda each: (each.try_number, not each.is_guess))[::-1]:
            uids = {job.uid for job in each.record.jobs}
            is_outdated = each.try_number in later and (not uids or uids & later[each.try_number])
            taken = {uid for jobs in later.values() for uid in jobs & uids}
            later.setdefault(each.try_number, set()).update(uids)
            if each.row_id is not None:
                if not (is_outdated or taken):
                    continue
                withdrawn[each.row_id] = each
            if not is_outdated:
                own = tuple(job for job in each.record.jobs if job.uid not in taken)
                added.append(replace(each, record=replace(each.record, jobs=own), row_id=None))
    return added, withdrawn


def withdrawn_rows(database: Connection, where: Any) -> set[int]:
    log, found = tables.audit_log, set()
    for text in database.execute(select(log.c.extra).where(log.c.event == WITHDRAWN, where)).scalars():
        found.add(msgspec.json.decode(text, type=Withdrawal).row_id)
    return found


def recorded_view(database: Connection, task: TaskAddress, try_number: int, started: datetime) -> Any:
    """Still packed, or None. An older row is of a deleted run that had the same id."""
    log = tables.audit_log
    query = select(log.c.extra).filter_by(event=VIEW, **asdict(task), try_number=try_number)
    text = database.scalar(query.where(log.c.dttm >= started).order_by(log.c.id.desc()).limit(1))
    return msgspec.json.decode(text) if text else None


def moment(seconds: float) -> datetime:
    return datetime.fromtimestamp(seconds, timezone.utc)


def _recorded(database: Connection, tasks: Sequence[TaskAddress]) -> Iterator[TryUsage]:
    log = tables.audit_log
    for where in pending.near(log, tasks):
        rows = database.execute(select(log).where(log.c.event == USAGE, where).order_by(log.c.id)).all()
        withdrawn = withdrawn_rows(database, where) if rows else ()
        for row in (row for row in rows if row.id not in withdrawn):
            # The sums say how many can't be read.
            with suppress(msgspec.DecodeError):
                usage = msgspec.json.decode(row.extra or "", type=UsageRecord)
                task = TaskAddress(row.dag_id, row.task_id, row.run_id, row.map_index)
                yield TryUsage(task, row.try_number or 0, row.dttm.timestamp(), usage, row.id)


def _row(event: str, task: TaskAddress, try_number: int, at: float, extra: object) -> dict[str, Any]:
    return {
        **asdict(task),
        "try_number": try_number,
        "event": event,
        "owner": "volcano",
        "dttm": moment(at),
        "extra": msgspec.json.encode(extra).decode(),
    }
