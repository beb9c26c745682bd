"""`airflow-volcano usage`: where the GPUs went, from the records in Airflow's database."""

from __future__ import annotations

import argparse
import csv
import os
import sys
from collections.abc import Sequence
from dataclasses import fields
from datetime import datetime, timezone
from typing import Any

import msgspec
from rich.console import Console
from rich.table import Column, Table

from airflow_volcano.diagnosis.wording import duration, verbatim
from airflow_volcano.errors import VolcanoError
from airflow_volcano.lifecycle.admin.usage import GROUPINGS, Figures, NodeFaults, Usage
from airflow_volcano.lifecycle.sweep.leftovers import parse_age

#: A spreadsheet runs a cell that starts with one of these.
_FORMULA = ("=", "+", "-", "@", "\t", "\r", "\n")


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--since", default="7d", metavar="AGE", help="how far back, such as 12h or 30d (default: %(default)s)"
    )
    parser.add_argument(
        "--by",
        choices=(*GROUPINGS, "node"),
        default="dag",
        help="node lists the machines that caused faults (default: %(default)s)",
    )
    form = parser.add_mutually_exclusive_group()
    form.add_argument("--json", action="store_true", help="print JSON")
    form.add_argument("--csv", action="store_true", help="print CSV")


def run(args: argparse.Namespace) -> int:
    usage = _read(parse_age(args.since))
    rows: Sequence[Any] = usage.nodes if args.by == "node" else usage.by(args.by)
    if args.json:
        answer = {"since": _moment(usage.since), "by": args.by, "rows": rows, "total": usage.total}
        print(msgspec.json.format(msgspec.json.encode({**answer, "notes": usage.notes})).decode())
        return 0
    if args.csv:
        _print_csv(rows, args.by)
    else:
        _print_table(usage, rows, args.by)
    for note in usage.notes:
        print(note, file=sys.stderr if args.csv else sys.stdout)
    return 0


def _read(seconds: float) -> Usage:
    os.environ.setdefault("AIRFLOW__LOGGING__LOGGING_LEVEL", "CRITICAL")
    from sqlalchemy.exc import SQLAlchemyError

    from airflow_volcano.store.usage import read_usage

    try:
        return read_usage(seconds)
    except SQLAlchemyError as error:
        cause = str(getattr(error, "orig", error)).partition("\n")[0]
        raise VolcanoError(
            f"Could not read the usage records in Airflow's database: {cause}. "
            "Run this where `airflow db check` works, such as on the scheduler."
        ) from error


def _print_csv(rows: Sequence[Any], by: str) -> None:
    writer = csv.writer(sys.stdout)
    names = [each.name for each in fields(NodeFaults if by == "node" else Figures)]
    writer.writerow([by, *names[1:]])
    writer.writerows([_cell(getattr(row, name)) for name in names] for row in rows)


def _cell(value: object) -> object:
    if isinstance(value, dict):
        value = _causes(value)
    return f"'{value}" if isinstance(value, str) and value.lstrip(" ").startswith(_FORMULA) else value


def _print_table(usage: Usage, rows: Sequence[Any], by: str) -> None:
    period = f"since {_moment(usage.since):%Y-%m-%d %H:%M} UTC"
    if not rows:
        blameless = by == "node" and usage.total.tries
        print(f"No node has caused a fault {period}." if blameless else f"No try has left a record {period}.")
        return
    if by == "node":
        print(f"Nodes that caused faults {period}")
        table = Table("NODE", Column("FAULTS", justify="right"), "LAST (UTC)", "CAUSES", box=None)
        for row in rows:
            when = f"{row.last_fault:%Y-%m-%d %H:%M}"
            table.add_row(verbatim(row.name), f"{row.faults:,}", when, verbatim(_causes(row.causes)))
    else:
        print(f"Tries {period}")
        headings = (
            "TRIES",
            "GPU-H",
            "FAILED",
            "IDLE GPU-H",
            "CPU-H",
            "FAILED",
            "MEDIAN WAIT",
            "WORST",
            "RECOVERIES",
            "DOWN",
        )
        table = Table(by.upper(), *(Column(text, justify="right") for text in headings), box=None)
        for row in (*rows, usage.total):
            table.add_row(*_texts(row))
    table.pad_edge = False
    # So wide that no name is ever cut.
    Console(markup=False, emoji=False, highlight=False, width=2000).print(table)


def _texts(row: Figures) -> tuple[str, ...]:
    return (
        verbatim(row.name, 600),
        f"{row.tries:,}",
        f"{row.gpu_hours:,.1f}",
        f"{row.failed_gpu_share:.0%}",
        _idle_hours(row),
        f"{row.cpu_hours:,.1f}",
        f"{row.failed_cpu_share:.0%}",
        duration(row.median_wait_seconds),
        duration(row.worst_wait_seconds),
        f"{row.recoveries:,}",
        duration(row.down_seconds),
    )


def _idle_hours(row: Figures) -> str:
    if row.idle_gpu_hours is None:
        return "unknown" if row.gpu_hours else "-"
    is_partial = row.measured_gpu_hours < 0.9 * row.gpu_hours
    return f"{row.idle_gpu_hours:,.1f}" + (f" of {row.measured_gpu_hours:,.1f}" if is_partial else "")


def _causes(causes: dict[str, int]) -> str:
    return ", ".join(f"{code} ({count})" for code, count in causes.items())


def _moment(seconds: float) -> datetime:
    return datetime.fromtimestamp(int(seconds), timezone.utc)
