"""Counts a try's steps through all runs of its program: how far it is, how fast, and what it did twice."""

from __future__ import annotations

from dataclasses import dataclass, field

from msgspec import Struct
from msgspec import field as struct_field

from airflow_volcano.telemetry.bars import Bar, EarlierRun, MainBar
from airflow_volcano.telemetry.reports import Metrics, Source, StepReport

MOST_METRICS = 32
#: The speed is that of the last quarter to half of the run, within these bounds.
SHORTEST_WINDOW, LONGEST_WINDOW = 15, 1800
#: Reports of several processes, or of a bar and a status, may pass each other by this much.
_DISORDER_SECONDS = 10
#: The runner holds back a bar or a status for a moment. Only over a longer time does that hardly matter.
_LAG_SECONDS = 6


@dataclass(frozen=True, slots=True)
class StepSummary:
    """`job_summary["progress"]`."""

    step: int | None = None
    total: int | None = None
    metrics: Metrics = field(default_factory=dict)


class _Run(Struct):
    """One run of the program, as its best source tells it."""

    source: Source = Source.NONE
    step: int | None = None
    total: int | None = None
    #: The steps that were done before it, and the first one that it reported.
    start: int | None = None
    first: int | None = None
    stride: int = 1
    began_at: float = 0
    advanced_at: float = 0
    #: The step of the best source's latest report, and when that last differed from the one before.
    reported: int | None = None
    moved_at: float = 0
    #: Times and steps. The speed is measured from the first, and the second takes its place in time.
    marks: list[tuple[float, int]] = []

    @property
    def rate(self) -> float | None:
        if self.step is None or not self.marks or (seconds := self.advanced_at - self.marks[0][0]) < 0.5:
            return None
        return (self.step - self.marks[0][1]) / seconds

    @property
    def _disorder(self) -> float:
        """How far a step may be behind the last one, without the count having begun again."""
        return 0 if self.step == self.total else max((self.rate or 0) * _DISORDER_SECONDS, 2 * self.stride)

    def _steps_before(self, first: int, *, counts_from_0: bool) -> int:
        """A program that reports every tenth step has done ten by then, unless it began with step 0."""
        if self.stride == 1 or first % self.stride:
            return 1
        return 0 if counts_from_0 else self.stride

    def count(self, step: int, at: float, *, is_best: bool, counts_from_0: bool) -> None:
        before = self.step
        if step != self.reported if is_best else step > (before or 0):
            self.moved_at = at
        self.reported = step if is_best else self.reported
        if before is None:
            self.first, self.began_at = step, at
        elif step > before:
            self.stride = step - before
            if self.start is None and self.first is not None:
                self.start = max(self.first - self._steps_before(self.first, counts_from_0=counts_from_0), 0)
        elif is_best and before - step > self._disorder:
            self.marks = []
        else:
            return
        self.step, self.advanced_at = step, at
        window = min(max((at - self.began_at) / 4, SHORTEST_WINDOW), LONGEST_WINDOW)
        if step == self.start:
            return
        if not self.marks or at <= self.marks[0][0]:
            self.marks = [(at, step)]
        elif at - self.marks[-1][0] >= window:
            self.marks = [self.marks[-1], (at, step)]


class Steps(Struct):
    """It is fed the reports of one container at a time."""

    metrics: Metrics = {}
    run: _Run = struct_field(default_factory=_Run)
    earlier: EarlierRun | None = None
    bar: MainBar = struct_field(default_factory=MainBar)
    #: What the runs before this one did twice.
    lost_before: int = 0
    lost_seconds_before: float = 0
    counts_from_0: bool = False

    @property
    def summary(self) -> StepSummary | None:
        """Until a new run reports, the earlier one's figures stand."""
        run = self.earlier if self.earlier and self.run.step is None else self.run
        if run.step is None and not self.metrics:
            return None
        total = run.total if run.total and run.total >= (run.step or 0) else None
        return StepSummary(run.step, total, dict(self.metrics))

    @property
    def seconds_left(self) -> float | None:
        """From the latest step on."""
        run = self.run
        if run.step is None or run.total is None or run.step > run.total or not (rate := run.rate):
            return None
        is_rough = (
            run.source in (Source.BAR, Source.STATUS) and run.advanced_at - run.marks[0][0] < _LAG_SECONDS
        )
        return None if is_rough else (run.total - run.step) / rate

    @property
    def lost_steps(self) -> int | None:
        if self.run.step is None and not self.earlier:
            return None
        return self.lost_before + self._lost_now

    @property
    def lost_seconds(self) -> float:
        rate = (self.earlier and self.earlier.rate) or self.run.rate
        return self.lost_seconds_before + (self._lost_now / rate if rate else 0)

    @property
    def _lost_now(self) -> int:
        run = self.run
        if not self.earlier or run.first is None:
            return 0
        return max(self.earlier.step - (max(run.first - 1, 0) if run.start is None else run.start), 0)

    def restart(self) -> None:
        """The program starts again, perhaps from a checkpoint."""
        run = self.run
        if run.step is not None:
            self.lost_before, self.lost_seconds_before = self.lost_steps or 0, self.lost_seconds
            rate = run.rate or (self.earlier.rate if self.earlier else None)
            self.earlier = EarlierRun(run.step, run.total, rate)
        self.start_over()

    def start_over(self) -> None:
        """What was counted of this run came from the wrong place."""
        self.run = _Run()
        self.bar.restart()

    def add(self, report: StepReport | Bar, at: float) -> Metrics:
        """Gives the metrics that it has taken."""
        run, is_bar = self.run, isinstance(report, Bar)
        if isinstance(report, Bar):
            # Transformers' bar has the total of its status, and is more up to date.
            if run.source > Source.BAR and (run.source, run.total) != (Source.STATUS, report.size):
                return {}
            reopens = report.rate is None and report.epoch is None and run.step not in (None, report.done)
            report, is_new = self.bar.read(report, self.earlier)
            if run.source is Source.BAR and report.source and (is_new or reopens):
                run = self.run = _Run(start=None if is_new else run.start, first=None)
        elif report.source is Source.NONE:
            self.bar.is_training = self.bar.has_loss = True
        if (report.step, report.total, report.start) != (None, None, None):
            if report.source < run.source and not is_bar:
                return {}
            if report.source > run.source and report.total != run.total:
                run = self.run = _Run()
            self._count(run, report, at)
        is_outranked = report.source < run.source is Source.OWN_LINE
        return {} if is_outranked else self._take(report.metrics)

    def _count(self, run: _Run, report: StepReport, at: float) -> None:
        is_best, run.source = report.source >= run.source, max(run.source, report.source)
        if is_best:
            run.total = report.total or run.total
        if report.start is not None and (run.start is None or not run.marks):
            run.start = report.start
        if report.step is not None:
            self.counts_from_0 |= report.step == 0
            run.count(report.step, at, is_best=is_best, counts_from_0=self.counts_from_0)

    def _take(self, metrics: Metrics) -> Metrics:
        taken = {}
        for name, value in metrics.items():
            if name in self.metrics or len(self.metrics) < MOST_METRICS:
                self.metrics[name] = taken[name] = value
        return taken
