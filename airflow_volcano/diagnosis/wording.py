"""Amounts, lists and other people's text, made short and safe for a report."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from itertools import pairwise

from airflow_volcano.diagnosis.evidence import Amounts
from airflow_volcano.spec.quantities import format_quantity

_UNPRINTABLE = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]|[\x00-\x08\x0e-\x1f\x7f]")
_LOG_GROUP = re.compile(r"(::|##\[)(?=(end)?group(::|]))")
_UNITS = (("d", 86400), ("h", 3600), ("min", 60), ("s", 1))


def verbatim(line: str, limit: int = 200) -> str:
    """One line of foreign text, unable to colour the log or to fold it."""
    line = _LOG_GROUP.sub(r"\1 ", _UNPRINTABLE.sub("", " ".join(line.splitlines()))).rstrip()
    return line if len(line) <= limit else line[: limit - 1] + "…"


def quote(message: str) -> str:
    return verbatim(" ".join(message.split()), 400)


def amount(resource: str, value: float) -> str:
    """Sums and a node's allocatable memory are seldom round, and nobody reads 32863116Ki."""
    exact = format_quantity(resource, round(value, 3))
    return f"{value / 2**30:,.1f}Gi" if len(exact) > 6 and value >= 2**30 else exact


def amounts(values: Amounts) -> str:
    return ", ".join(f"{name} {amount(name, value)}" for name, value in values.items() if name != "pods")


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def some(names: Sequence[str], limit: int = 3) -> str:
    rest = len(names) - limit
    return ", ".join(names[:limit]) + (f" and {rest:,} more" if rest > 0 else "")


def lines(*candidates: str | Iterable[str] | None) -> tuple[str, ...]:
    """The details that there are, out of single lines, runs of lines and blanks."""
    runs = ([each] if isinstance(each, str) else each for each in candidates if each)
    return tuple(line for run in runs for line in run)


def duration(seconds: float) -> str:
    """In at most two units, such as `4 h 58 min`. ui/page/common.js writes the same."""
    whole = max(int(seconds + 0.5), 0)
    if whole < 120:
        return f"{whole} s"
    (large, large_size), (small, small_size) = next(pair for pair in pairwise(_UNITS) if whole >= pair[0][1])
    rest = whole % large_size // small_size
    return f"{whole // large_size} {large}" + (f" {rest} {small}" if rest else "")
