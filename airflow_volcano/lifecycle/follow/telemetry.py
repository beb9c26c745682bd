"""Keeps a job's telemetry up to date with the lines of its pods, and says when there is news."""

from __future__ import annotations

import asyncio
import logging
import math
import re
import time
from collections.abc import Iterator

import msgspec

from airflow_volcano.cluster.cursor import stamp_of, time_of
from airflow_volcano.diagnosis.wording import duration, verbatim
from airflow_volcano.kinds.job import Job
from airflow_volcano.kinds.pods import Pod
from airflow_volcano.lifecycle.follow.job_watch import JobWatch
from airflow_volcano.lifecycle.history import JobRecord
from airflow_volcano.lifecycle.logs.checkpoint import TELEMETRY, Checkpoint
from airflow_volcano.lifecycle.logs.lines import safe_to_log
from airflow_volcano.lifecycle.polling import Turns
from airflow_volcano.lifecycle.records import Emit, Note, Rules, warning
from airflow_volcano.runtime.frames import PREFIX, USE
from airflow_volcano.runtime.measure import USUAL_PAUSE
from airflow_volcano.telemetry.bars import Bar
from airflow_volcano.telemetry.formats import BAR_MARKS, LINE_MARKS, reports_in
from airflow_volcano.telemetry.record import Telemetry
from airflow_volcano.telemetry.reports import Source, StepReport
from airflow_volcano.telemetry.use import PodUse, decode_sample, mean

#: The least time between two news of one job. The jobs of a process also take turns, since each is a write,
#: which costs a triggerer's supervisor more the more triggers it has.
NEWS_SECONDS = 5
_news_turns = Turns(1, crowd=150)
#: Another pod's reports count once the present one has been silent for this long.
SILENT_SECONDS = 600
#: Of the lines that come together, only the first and the last are read.
FIRST_LINES, LAST_LINES = 8, 192
#: Lines about progress come a quarter of the run's age apart, within these bounds.
SHORTEST_LOG_PAUSE, LONGEST_LOG_PAUSE = 60, 1800

#: The most CPU time for a pattern on the lines that come together. All triggers of a process wait meanwhile.
PATTERN_SECONDS = 0.5

_USE_FRAME = f"{PREFIX}{USE} ".encode()
_ALL_MARKS = LINE_MARKS + BAR_MARKS
_log = logging.getLogger(__name__)


class TelemetryWatch:
    """Nothing here can fail a job."""

    def __init__(
        self,
        watch: JobWatch,
        rules: Rules,
        checkpoint: Checkpoint,
        stored: JobRecord,
        secrets: list[str],
        emit: Emit,
    ) -> None:
        self._watch, self._checkpoint, self._secrets, self._emit = watch, checkpoint, secrets, emit
        self._alert_after = rules.alert_after
        self._pattern = re.compile(rules.progress_pattern) if rules.progress_pattern else None
        record, number, start = (
            checkpoint.telemetry or _first_record(watch.job, rules),
            len(stored.rounds),
            stored.start,
        )
        if record.round != number:
            record = record.for_next_job(watch.job.uid, number)
        self.record = checkpoint.telemetry = record
        #: Lines up to this time are an earlier round's.
        self._since = 0 if start is None else start.quiet_at if start.began_at else math.inf
        #: By the pod's name.
        self.pods: dict[str, PodUse] = {}
        self._read_before = self.record.reported_at
        self._charted_at, self._all_heard_at = 0.0, time.monotonic() + 2 * USUAL_PAUSE
        self._teller: asyncio.Task[None] | None = None
        self._has_news = self._has_failed = False
        self._is_on = True

    @property
    def moved_at(self) -> float:
        """When the step last changed. If steps can't be read any more, it may be changing now."""
        return self.record.steps.run.moved_at if self._is_on else time.time()

    @property
    def has_own_steps(self) -> bool:
        """The steps come from more than a bar, so no other pod is likely to know better."""
        return self.record.steps.run.source > Source.BAR

    def take(
        self, pod: Pod, container: str, its_run: tuple[str, int], lines: bytes, *, again: bool = False
    ) -> None:
        """Lines with their timestamps, of the run with this UID and count of restarts.

        `again` if some of them may have been taken before.
        """
        run = _run_of(its_run[0], container, its_run[1])
        try:
            chart, place = self.record.chart, -1
            chart.start = chart.start or pod.started_at or 0
            while (place := lines.find(_USE_FRAME, place + 1)) >= 0:
                self._take_use(pod, run, lines, place)
            self._take_reports(pod, run, lines, self.record.reported_at if again else self._read_before)
            # A stream that is behind brings them once more.
            self._read_before = self.record.reported_at if again else self._read_before
        except Exception as error:
            if not self._has_failed:
                self._emit(
                    warning(f"The job's progress may be out of date. The job is not affected. {error!r}")
                )
            self._has_failed = True

    def count_shards(self) -> None:
        """They are the steps of a job that has them."""
        job, steps, now = self._watch.job, self.record.steps, time.time()
        if (shards := job.known_shards(self._watch.roster)) is None or not job.has_run:
            return
        if (done := len(shards.done)) != steps.run.step:
            steps.add(StepReport(Source.OWN_LINE, done, shards.total, start=len(job.done_before)), now)
            self.record.chart.start = self.record.chart.start or self._watch.roster.placed_at or now
            self.record.chart.add_measures(now, {"step": done})
            self._note_news()

    def forget(self, pod: str) -> None:
        if use := self.pods.pop(pod, None):
            self.record.use.replace_run(use)

    def close(self) -> None:
        self.record.use.add_up(self.pods.values())
        if self._teller:
            self._teller.cancel()

    def _take_use(self, pod: Pod, run: str, lines: bytes, place: int) -> None:
        use, old = self.record.use, self.pods.get(pod.name)
        try:
            sample = decode_sample(lines[place + len(_USE_FRAME) : lines.find(b"\n", place)])
        except ValueError:
            return
        at = time_of(lines[(start := lines.rfind(b"\n", 0, place) + 1) : start + 40])
        if pod.name not in self._watch.roster.members:
            return
        if at <= self._since or run in use.settled_runs or (old and at <= old.at):
            return
        if old and old.run != run:
            use.replace_run(old)
        # With NVIDIA_VISIBLE_DEVICES=all, or with privileges, a pod sees the GPUs of others too.
        if sample.gpus and len(sample.gpus) > sum(self._watch.job.accelerators.get(pod.role, {}).values()):
            sample.gpus = ()
        self.pods[pod.name] = PodUse(run, at, sample)
        # An alert doesn't wait for its turn.
        if (
            sample.gpus
            and sample.idle_for // self._alert_after
            > (old.sample.idle_for if old else 0) // self._alert_after
        ):
            self._watch.wake()
        # Until all pods have been heard, or had their time, a mean would be that of a few.
        is_whole = len(self.pods) >= self._watch.roster.live or time.monotonic() > self._all_heard_at
        if is_whole and not sample.last and abs(at - self._charted_at) >= self.record.chart.seconds / 4:
            self._charted_at = at
            self._chart_use(at)
        self._note_news()

    def _chart_use(self, at: float) -> None:
        members = self._watch.roster.members
        samples = [
            use.sample for name, use in self.pods.items() if members[name].live and not use.sample.last
        ]
        measures = {
            "cpu": mean(sample.cpu_cores for sample in samples),
            "memory": max((sample.memory or 0 for sample in samples), default=0) or None,
            "gpu": mean(gpu.utilization for sample in samples for gpu in sample.gpus),
        }
        self.record.chart.add_measures(at, measures)

    def _take_reports(self, pod: Pod, run: str, lines: bytes, after: float) -> None:
        record = self.record
        is_silent = time.time() - record.reported_at > SILENT_SECONDS
        is_trusted = is_silent or pod.name == record.pod or self._watch.job.is_leader(pod)
        if not self._is_on or pod.is_shard or (self.has_own_steps and not is_trusted):
            return
        marks = list(filter(lines.__contains__, _ALL_MARKS if is_trusted else LINE_MARKS))
        if not (marks or self._pattern):
            return
        for at, report in self._reports(lines, marks):
            if at > max(after, self._since) and self._heeds(pod, run, report, is_trusted=is_trusted):
                record.reported_at = max(record.reported_at, at)
                before = record.steps.run.step
                record.chart.add_metrics(at, record.steps.add(self._masked(report), at))
                if record.steps.run.step != before:
                    record.chart.add_measures(at, {"step": record.steps.run.step})
                self._note_news()

    def _reports(self, lines: bytes, marks: list[bytes]) -> Iterator[tuple[float, StepReport | Bar]]:
        found: list[tuple[bytes, bytes]] = []
        for line in lines.split(b"\n"):
            if stamp := (self._pattern or any(map(line.__contains__, marks))) and stamp_of(line):
                found += [(stamp, drawing) for drawing in line[len(stamp) + 1 :].split(b"\r") if drawing]
        if self._pattern is None:
            del found[FIRST_LINES:-LAST_LINES]
        give_up_at = time.thread_time() + PATTERN_SECONDS
        for stamp, text in found:
            if self._pattern and time.thread_time() > give_up_at:
                self._emit(warning("No more progress is read: progress_pattern takes too long. Simplify it."))
                self._is_on = False
                return
            for report in reports_in(text.decode(errors="replace"), self._pattern):
                yield time_of(stamp), report

    def _heeds(self, pod: Pod, run: str, report: StepReport | Bar, *, is_trusted: bool) -> bool:
        """One container's reports count: the one with the best source, and of those that of rank 0."""
        record, steps = self.record, self.record.steps
        if run == record.run:
            return True
        if record.run and not self._still_runs(pod.name, run) and self._still_runs(record.pod, record.run):
            return False
        source = Source.BAR if isinstance(report, Bar) else report.source
        if record.run and not self._still_runs(record.pod, record.run):
            steps.restart()
        elif source > steps.run.source or (
            is_trusted and source == steps.run.source and pod.name != record.pod
        ):
            # Ranks report the same steps, so only bars have to be found anew.
            if record.run and source <= Source.BAR:
                steps.start_over()
        else:
            return False
        record.pod, record.run = pod.name, run
        return True

    def _still_runs(self, pod: str, run: str) -> bool:
        """Or has ended, with no other run after it."""
        member = self._watch.roster.members.get(pod)
        return not member or any(run == _run_of(member.pod.uid, c.name, c.restarts) for c in member.pod.work)

    def _masked(self, report: StepReport | Bar) -> StepReport | Bar:
        known = self.record.steps.metrics
        if not report.metrics.keys() <= known.keys():
            names = (name if name in known else safe_to_log(name, self._secrets) for name in report.metrics)
            # XCom keeps keys such as __classname__ for itself.
            names = (verbatim(name).lstrip("_") for name in names)
            report.metrics = dict(zip(names, report.metrics.values(), strict=True))
        return report

    def _note_news(self) -> None:
        self._has_news = True
        if self._teller is None:
            self._checkpoint.start_saving()
            self._teller = asyncio.create_task(self._tell())

    async def _tell(self) -> None:
        while self._has_news:
            await _news_turns.wait()
            self._has_news = False
            self._log_progress()
            self._watch.wake()
            await asyncio.sleep(NEWS_SECONDS)
        self._teller = None

    def _log_progress(self) -> None:
        record, run, now = self.record, self.record.steps.run, time.time()
        pause = min(max((now - run.began_at) / 4, SHORTEST_LOG_PAUSE), LONGEST_LOG_PAUSE)
        if run.rate and run.advanced_at > record.logged_at and now >= record.logged_at + pause:
            record.logged_at = now
            self._emit(Note(progress_line(record, of_shards=bool(self._watch.job.shards))))


def progress_line(record: Telemetry, *, of_shards: bool = False) -> str:
    summary, left = record.steps.summary, record.steps.seconds_left
    assert summary
    step, total = summary.step or 0, summary.total
    text = f"Progress: {'' if of_shards else 'step '}{step:,}"
    text += f" of {total:,}{' shards done' * of_shards} ({100 * step // total}%)" if total else ""
    text += f", about {duration(left)} left." if left else "."
    metrics = sorted(summary.metrics.items(), key=lambda metric: "loss" not in metric[0].lower())[:3]
    return " ".join(
        [text, *(f"{name}={'NaN' if value is None else f'{value:.4g}'}" for name, value in metrics)]
    )


def _first_record(job: Job, rules: Rules) -> Telemetry:
    try:
        stored = msgspec.json.decode(job.annotations.get(TELEMETRY, "{}"), type=Telemetry)
    except msgspec.DecodeError as error:
        _log.warning("Ignoring the telemetry on %s, which can't be read. %s", job.title, error)
        stored = Telemetry()
    # A copy of a job bears its annotations too.
    if stored.job_uid == job.uid:
        return stored
    return rules.telemetry.for_next_job(job.uid) if rules.telemetry else Telemetry(job.uid)


def _run_of(uid: str, container: str, restarts: int) -> str:
    return f"{uid[:8]}/{container}/{restarts}"
