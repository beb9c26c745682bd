"""A try's metrics and use over time, in a fixed amount of room."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping

from msgspec import Struct

MOST_POINTS, MOST_METRICS = 120, 8
#: These only count up, or say how the measuring went.
_DULL = re.compile(r"^epoch$|_runtime$|_per_second$|^total_flos$|^consumed |^number of |batch size$| scale$")


class Series(Struct, gc=False):
    """The mean of each of the chart's intervals. None for one with no value."""

    values: list[float | None] = []
    #: What is in the last interval.
    total: float = 0
    count: int = 0

    def add(self, index: int, value: float) -> None:
        if index >= len(self.values):
            self.values += [None] * (index + 1 - len(self.values))
            self.total, self.count = 0, 0
        if index < len(self.values) - 1:
            self.values[index] = self.values[index] or _short(value)
        elif math.isfinite(self.total + value):
            self.total, self.count = self.total + value, self.count + 1
            self.values[index] = _short(self.total / self.count)

    def halve(self) -> None:
        pairs = (
            [v for v in self.values[at : at + 2] if v is not None] for at in range(0, len(self.values), 2)
        )
        self.values = [_short(sum(value / len(pair) for value in pair)) if pair else None for pair in pairs]
        self.total = (self.values[-1] or 0) * self.count


class Chart(Struct):
    """Intervals of `seconds` each, from `start` on. When there are too many, each becomes twice as long."""

    start: float = 0
    seconds: float = 1
    #: The program's own, by the names that it gave them.
    metrics: dict[str, Series] = {}
    #: `step`, `cpu`, `memory` and `gpu`.
    measures: dict[str, Series] = {}

    @property
    def is_empty(self) -> bool:
        return not (self.metrics or self.measures)

    def add_metrics(self, at: float, values: Mapping[str, float | None]) -> None:
        if len(self.metrics) < MOST_METRICS and not values.keys() <= self.metrics.keys():
            new = (
                n for n in values if n not in self.metrics and values[n] is not None and not _DULL.search(n)
            )
            for name in sorted(new, key=lambda name: "loss" not in name.lower()):
                if len(self.metrics) < MOST_METRICS:
                    self.metrics[name] = Series()
        self._add(self.metrics, at, values)

    def add_measures(self, at: float, values: Mapping[str, float | None]) -> None:
        for name, value in values.items():
            if value is not None and name not in self.measures:
                self.measures[name] = Series()
        self._add(self.measures, at, values)

    def _add(self, series: dict[str, Series], at: float, values: Mapping[str, float | None]) -> None:
        self.start = self.start or int(at)
        while (index := int(max(at - self.start, 0) / self.seconds)) >= MOST_POINTS:
            self.seconds *= 2
            for each in (*self.metrics.values(), *self.measures.values()):
                if each.values:
                    each.halve()
        for name, value in values.items():
            if value is not None and name in series:
                series[name].add(index, value)


def _short(value: float) -> float:
    return short if math.isfinite(short := float(f"{value:.5g}")) else value
