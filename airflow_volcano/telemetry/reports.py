"""What one line says about a program's progress."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable
from enum import IntEnum

from msgspec import Struct

#: A value is None if it is NaN or infinite.
Metrics = dict[str, float | None]
NUMBER = r"[-+]?(?:(?:\d+(?:\.\d*)?|\.\d+)(?:e[-+]?\d+)?|nan|inf(?:inity)?)"
LONGEST_NAME = 64
#: A browser holds no larger whole number exactly.
_LARGEST_STEP = 2**53
_NUMBER = re.compile(NUMBER, re.IGNORECASE | re.ASCII)


class Source(IntEnum):
    """Where a step comes from. Once one has reported, those before it no longer count."""

    NONE = 0
    PERCENTAGE = 1
    BAR = 2
    LIBRARY_LINE = 3
    STATUS = 4
    OWN_LINE = 5


class StepReport(Struct):
    """Any part may be missing."""

    source: Source
    step: int | None = None
    total: int | None = None
    metrics: Metrics = {}
    #: How many steps were done before this run of the program, if it says so.
    start: int | None = None


def metrics_of(pairs: Iterable[tuple[str, str | None]]) -> Metrics:
    """Those whose text is a number."""
    found: Metrics = {}
    for name, text in pairs:
        if (
            text
            and 0 < len(name) <= LONGEST_NAME
            and _NUMBER.fullmatch(text := text.replace(",", "").strip())
        ):
            found[name] = value if math.isfinite(value := float(text)) else None
    return found


def report_of(source: Source, metrics: Metrics, names: tuple[str, str] = ("step", "total")) -> StepReport:
    """`names` are those of the step and of the total. They are taken out of the metrics."""
    step, total = (whole(metrics.pop(name, None)) for name in names)
    return StepReport(source, step, total or None, metrics)


def whole(value: float | None) -> int | None:
    return int(value) if value is not None and 0 <= value <= _LARGEST_STEP else None
