"""A try's history as the tab shows it. These records are part of a stored view."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import accumulate, zip_longest

from msgspec import Struct

from airflow_volcano.diagnosis.cause import Fault
from airflow_volcano.lifecycle.history import Submission, Summary, downtimes

MOST_ROWS = 200


class Totals(Struct):
    """The figures of `job_summary` so far. A wait or a run that goes on is not in them: the page adds it."""

    queue_wait_seconds: float
    run_seconds: float
    down_seconds: float
    restarts: int
    recoveries: int
    jobs: int
    waiting_since: float | None
    running_since: float | None


class HistoryRow(Struct, omit_defaults=True):
    """One job of the try, one of its rounds, or one restart by its controller. All are counted from 1."""

    job: int
    name: str
    restart: int = 0
    #: Empty while the job goes on, and for a restart whose cause was not seen.
    code: str = ""
    at: float | None = None
    pod: str | None = None
    node: str | None = None
    exit_code: int | None = None
    run_seconds: float | None = None
    down_seconds: float | None = None
    #: The gang has not run since `at`.
    still_down: bool = False
    #: How often the job had started again in place before, and which of the task's fallbacks it ran.
    round: int = 0
    fallback: int = 0


def totals_of(history: Sequence[Submission]) -> Totals | None:
    if not history:
        return None
    summary, latest = Summary.of(history, "", ""), history[-1]
    return Totals(
        queue_wait_seconds=summary.queue_wait_seconds,
        run_seconds=summary.run_seconds,
        down_seconds=summary.down_seconds or 0,
        restarts=summary.restarts,
        recoveries=summary.recoveries,
        jobs=len(history),
        waiting_since=None if latest.started_at or latest.ended_at else latest.submitted_at,
        running_since=None if latest.ended_at else latest.started_at,
    )


def rows_of(history: Sequence[Submission]) -> list[HistoryRow]:
    """The latest ones, in the order in which they ended."""
    jobs = zip_longest(
        accumulate(int(not each.round) for each in history), history, history[1:], downtimes(history)
    )
    has_run = accumulate((not each.was_withdrawn for each in history), max)
    return [row for job, ran in zip(jobs, has_run, strict=True) for row in _rows(*job, has_run=ran)][
        -MOST_ROWS:
    ]


def _rows(
    number: int, job: Submission, after: Submission | None, down: float | None, *, has_run: bool
) -> Iterator[HistoryRow]:
    for count, restart in enumerate(job.restarts, job.restart_count - len(job.restarts) + 1):
        row = HistoryRow(number, job.name, count, at=restart.at, down_seconds=restart.down_seconds)
        row.still_down = bool(restart.at and restart.down_seconds is None and count == job.restart_count)
        yield _blaming(row, restart.fault)
    row = HistoryRow(
        number, job.name, code=job.code, at=job.ended_at, round=job.round, fallback=job.alternative
    )
    if job.ended_at:
        row.run_seconds = round(job.run_seconds, 1)
    if after and has_run and (after.running_at or after.ended_at):
        row.down_seconds = round(down or 0, 1)
    elif after and has_run:
        row.still_down = True
    yield _blaming(row, job.fault)


def _blaming(row: HistoryRow, fault: Fault | None) -> HistoryRow:
    if fault:
        row.code, row.at = row.code or fault.code, fault.at or row.at
        row.pod, row.node, row.exit_code = fault.pod, fault.node, fault.exit_code
    return row
