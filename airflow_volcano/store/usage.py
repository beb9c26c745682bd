"""Adds up the usage records, and the drafts as the records that they will become. It changes nothing."""

from __future__ import annotations

import time
from collections.abc import Collection, Iterator
from itertools import chain

import msgspec
from msgspec.structs import astuple
from sqlalchemy import select
from sqlalchemy.engine import Connection

from airflow_volcano.compat import tables
from airflow_volcano.lifecycle.admin.usage import Usage
from airflow_volcano.lifecycle.admin.usage_record import UsageRecord
from airflow_volcano.store import pending, records

_ROWS_AT_ONCE = 5000


def read_usage(seconds: float, dag_ids: Collection[str] | None = None) -> Usage:
    """Of the last so many seconds, for these DAGs or for all."""
    now, decode = time.time(), msgspec.json.Decoder(UsageRecord).decode
    sums = Usage(max(now - seconds, 0), now)
    with tables.snapshot() as database:
        drafts = [
            row.draft
            for row in pending.all_drafts(database)
            if row.draft.history and (dag_ids is None or row.draft.dag_id in dag_ids)
        ]
        endings = pending.endings_of(database, drafts)
        tries = list(map(records.TryUsage.of, drafts, endings))
        running = {
            (*astuple(each.task), each.try_number)
            for each, end in zip(tries, endings, strict=True)
            if not end
        }
        sums.running = len(running)
        added, withdrawn = records.count_once(database, tries)
        for each in added:
            if each.ended_at >= sums.since:
                sums.add(each.record)
        for text in _texts(database, sums.since, dag_ids, withdrawn):
            try:
                sums.add(decode(text or ""))
            except msgspec.DecodeError:
                sums.unreadable += 1
        sums.lacks_deleted_dags = dag_ids is not None and _has_deleted_dags(database, sums.since)
    return sums


def _has_deleted_dags(database: Connection, since: float) -> bool:
    log, dags = tables.audit_log, tables.dags
    is_deleted = ~select(dags.c.dag_id).where(dags.c.dag_id == log.c.dag_id).exists()
    query = select(log.c.id).where(log.c.event == records.USAGE, log.c.dttm >= records.moment(since))
    return database.execute(query.where(is_deleted).limit(1)).first() is not None


def _texts(
    database: Connection, since: float, dag_ids: Collection[str] | None, without: Collection[int]
) -> Iterator[str | None]:
    log = tables.audit_log
    where = log.c.dttm >= records.moment(since)
    if dag_ids is not None:
        where &= log.c.dag_id.in_(dag_ids)
    query = select(log.c.extra).where(log.c.event == records.USAGE, where)
    if withdrawn := {*without, *records.withdrawn_rows(database, where)}:
        query = query.where(log.c.id.not_in(withdrawn))
    # In batches, so that a year's records never lie in memory at once.
    texts = database.execute(query.execution_options(stream_results=True)).scalars()
    return chain.from_iterable(texts.partitions(_ROWS_AT_ONCE))
