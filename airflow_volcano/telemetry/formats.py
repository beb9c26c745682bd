"""The lines in which programs say how far they are."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import suppress

import msgspec

from airflow_volcano.runtime.frames import PREFIX, STATUS
from airflow_volcano.telemetry.bars import Bar, bar_in
from airflow_volcano.telemetry.reports import Source, StepReport, metrics_of, report_of, whole

OWN_LINE = "::volcano::progress"
_STATUS_FRAME = f"{PREFIX}{STATUS} "
#: A line with none of these is in no built-in format. They are much quicker to look for than the patterns.
LINE_MARKS = tuple(
    m.encode() for m in (OWN_LINE, _STATUS_FRAME, "iteration ", "step:", "': ", "INFO - Train")
)
BAR_MARKS = (b"%|", b"it [", b"/? [")
LONGEST_LINE = 5000
#: A user's pattern may take far more than linear time.
LONGEST_FOR_A_PATTERN = 1000

_COLOUR = re.compile(r"\x1b\[[0-9;]*m")
_MEGATRON = re.compile(r"\biteration +(\d+)/ *(\d+) *\|")
_TITAN = re.compile(r"(?<!validate )\bstep: +([\d,]+) +(loss: .* memory: .*)")
_TITAN_PAIR = re.compile(r"(\w+): +([-+\w.,]+?)(?:GiB\S*|%)?(?= |$)")
_TITAN_TOTAL = re.compile(r"Trainer is initialized with .*total steps (\d+)")
_TITAN_START = re.compile(r"Training starts at step (\d+)")
_TRANSFORMERS = re.compile(r"\{'\w*loss': .*\}")
_DICT_PAIR = re.compile(r"'([^']+)': '?([^',}]+)")


class _Status(msgspec.Struct):
    percent: int | None
    metrics: dict[str, str]


def reports_in(line: str, pattern: re.Pattern[str] | None = None) -> Iterator[StepReport | Bar]:
    """Of one line, or of one drawing of a line. A `pattern` replaces all the built-in formats."""
    line = _COLOUR.sub("", line[-LONGEST_LINE:])
    if pattern:
        if PREFIX not in line and (found := pattern.search(line[:LONGEST_FOR_A_PATTERN])):
            yield report_of(Source.OWN_LINE, metrics_of(found.groupdict().items()))
    elif OWN_LINE in line:
        words = line.partition(OWN_LINE)[2].split()
        yield report_of(Source.OWN_LINE, metrics_of(word.rpartition("=")[::2] for word in words))
    elif _STATUS_FRAME in line:
        with suppress(msgspec.DecodeError):
            yield from _status(msgspec.json.decode(line.partition(_STATUS_FRAME)[2], type=_Status))
    else:
        # What a program prints may follow a bar that has not ended its line.
        yield from filter(None, (bar_in(line), _library_line(line)))


def _status(status: _Status) -> Iterator[StepReport]:
    names = {"current_epoch": "epoch"}
    metrics = metrics_of((names.get(name, name), text) for name, text in status.metrics.items())
    report = report_of(Source.STATUS, metrics, ("current_step", "total_steps"))
    report.start = whole(metrics.pop("initial_step", None))
    yield report
    if status.percent is not None:
        yield StepReport(Source.PERCENTAGE, whole(status.percent), 100)


def _library_line(line: str) -> StepReport | None:
    source = Source.LIBRARY_LINE
    if found := _MEGATRON.search(line):
        pairs = (part.strip().rpartition(": ")[::2] for part in line[found.end() :].split("|"))
        return report_of(source, metrics_of([*pairs, ("step", found[1]), ("total", found[2])]))
    if found := _TITAN.search(line):
        return report_of(source, metrics_of([*_TITAN_PAIR.findall(found[2]), ("step", found[1])]))
    if found := _TITAN_TOTAL.search(line):
        return report_of(source, metrics_of([("total", found[1])]))
    if found := _TITAN_START.search(line):
        return StepReport(source, start=whole(float(found[1]) - 1))
    if found := _TRANSFORMERS.search(line):
        return StepReport(Source.NONE, metrics=metrics_of(_DICT_PAIR.findall(found[0])))
    return None
