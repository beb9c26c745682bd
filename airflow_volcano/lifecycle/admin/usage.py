"""Where the GPUs went: the sums over the records of a period."""

from __future__ import annotations

from bisect import bisect
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from datetime import datetime, timezone
from itertools import accumulate

from airflow_volcano.diagnosis.wording import counted
from airflow_volcano.lifecycle.admin.usage_record import JobFault, JobUsage, UsageRecord

HOUR, DAY = 3600, 86400
#: Each job on a node that fails reports a fault. They don't all notice it at the same moment.
SAME_FAULT_SECONDS = 300
GROUPINGS = ("dag", "task", "queue", "owner", "tag", "fallback")
#: The records of release 0.1 have no owner and no tags.
UNKNOWN, NO_TAG = "(unknown)", "(no tag)"


@dataclass(frozen=True, slots=True)
class Figures:
    """The usage of a DAG, a task, a queue, an owner, a tag, or all of them."""

    name: str
    tries: int
    failed_tries: int
    gpu_hours: float
    cpu_hours: float
    #: The part of those hours that went to tries that failed, from 0 to 1.
    failed_gpu_share: float
    failed_cpu_share: float
    median_wait_seconds: float
    worst_wait_seconds: float
    recoveries: int
    down_seconds: float
    #: The part of `gpu_hours` that the runner measured, and the idle part of that. None if it measured none.
    measured_gpu_hours: float
    idle_gpu_hours: float | None


@dataclass(frozen=True, slots=True)
class NodeFaults:
    """The faults for which one machine was to blame."""

    name: str
    faults: int
    #: How often each cause was seen, the most frequent first.
    causes: dict[str, int]
    last_fault: datetime


@dataclass(frozen=True, slots=True)
class Day:
    """One day in UTC."""

    date: str
    gpu_hours: float
    cpu_hours: float
    failed_gpu_hours: float
    failed_cpu_hours: float


@dataclass(slots=True)
class _Sums:
    """Figures that are still being added up."""

    tries: int = 0
    gpu_seconds: float = 0
    cpu_seconds: float = 0
    measured_gpu_seconds: float = 0
    idle_gpu_seconds: float = 0
    recoveries: int = 0
    down_seconds: float = 0
    #: How many tries waited for how long. Sorting every try's wait would cost more than linear time.
    waits: dict[float, int] = field(default_factory=lambda: defaultdict(int))


class Usage:
    """The tries that ended from `since` on. The hours that they held before that are left out."""

    def __init__(self, since: float, now: float) -> None:
        self.since, self.now = since, now
        #: How many tries and records the figures lack.
        self.running = self.unreadable = 0
        #: Only whether, since nobody has the right to read a DAG that is gone.
        self.lacks_deleted_dags = False
        #: By DAG, task, queue, owner, tags, fallback, and whether the try failed.
        self._sums: dict[tuple[str, str, str, str, tuple[str, ...], int, bool], _Sums] = defaultdict(_Sums)
        #: By the day's number, and whether the try failed.
        self._days: dict[tuple[float, bool], _Sums] = defaultdict(_Sums)
        #: By node, each with its job's UID.
        self._faults: dict[str, list[tuple[JobFault, str]]] = defaultdict(list)
        self._cut_short = 0

    @property
    def total(self) -> Figures:
        return _figures("Total", [(key[-1], sums) for key, sums in self._sums.items()])

    def by(self, grouping: str) -> list[Figures]:
        """By one of `GROUPINGS`, the largest user first. A try counts whole for each of its DAG's tags."""
        groups = defaultdict(list)
        for (dag_id, task_id, queue, owner, tags, fallback, failed), sums in self._sums.items():
            # Neither id can hold a slash.
            names = {"dag": [dag_id], "task": [f"{dag_id}/{task_id}"], "queue": [queue]}
            names |= {"owner": [owner or UNKNOWN], "tag": list(tags) or [NO_TAG if owner else UNKNOWN]}
            names["fallback"] = [
                f"{dag_id}/{task_id}: " + (f"fallback {fallback}" if fallback else "first choice")
            ]
            for name in names[grouping]:
                groups[name].append((failed, sums))
        rows = (_figures(name, parts) for name, parts in groups.items())
        return sorted(rows, key=lambda row: (-row.gpu_hours, -row.cpu_hours, row.name))

    @property
    def nodes(self) -> list[NodeFaults]:
        """The machines to send for repair, the worst first."""
        rows = (_node_faults(name, reports) for name, reports in self._faults.items())
        return sorted(rows, key=lambda row: (-row.faults, row.name))

    @property
    def days(self) -> list[Day]:
        return [self._day(number) for number in range(int(self.since // DAY), int(self.now // DAY) + 1)]

    @property
    def notes(self) -> list[str]:
        """What the figures leave out."""
        notes = {
            "Counted so far: {} still running.": (self.running, "task"),
            "Counted only until the task ended: {} whose end is unknown, for example after a kill. "
            "If such a job kept running, its real use is higher.": (self._cut_short, "job"),
            "Not counted: {} that this version of the provider can't read.": (self.unreadable, "record"),
        }
        told = [text.format(counted(number, noun)) for text, (number, noun) in notes.items() if number]
        if self.lacks_deleted_dags:
            told.append("Not counted: DAGs that have been deleted. `airflow-volcano usage` counts them.")
        return told

    def add(self, record: UsageRecord) -> None:
        """It runs for each record of the period, so the usual one costs no call, not even to `min`."""
        dag_id, task_id, queue, owner, tags = (
            record.dag_id,
            record.task_id,
            record.queue,
            record.owner,
            record.tags,
        )
        fallback = record.jobs[-1].fallback if record.jobs else 0
        # A try counts where it ended, and each job's hours where they were spent.
        of_try = self._sums[dag_id, task_id, queue, owner, tags, fallback, record.failed]
        of_try.tries += 1
        wait = 0.0
        for job in record.jobs:
            wait += job.wait_seconds
            sums = of_try
            if job.queue or job.fallback != fallback:
                sums = self._sums[
                    dag_id, task_id, job.queue or queue, owner, tags, job.fallback, record.failed
                ]
            gpus, cpus, start, end = job.gpus, job.cpus, job.start, job.end
            if job.faults or job.recovery_seconds or job.recovered or job.restart_seconds or job.cut_short:
                self._add_trouble(job, sums)
                # The time lost to restarts is spread evenly over the job.
                share = max(1 - job.restart_seconds / (end - start), 0) if start < end else 0
                gpus, cpus = gpus * share, cpus * share
            if start < self.since or end > self.now:
                start, end = max(start, self.since), min(end, self.now)
            while start < end:
                number = start // DAY
                midnight = (number + 1) * DAY
                held = (end if end < midnight else midnight) - start
                day = self._days[number, record.failed]
                day.gpu_seconds += held * gpus
                day.cpu_seconds += held * cpus
                sums.gpu_seconds += held * gpus
                sums.cpu_seconds += held * cpus
                if job.measured_share:
                    sums.measured_gpu_seconds += held * gpus * job.measured_share
                    sums.idle_gpu_seconds += held * gpus * job.idle_share
                start = midnight
        if record.jobs:
            of_try.waits[wait] += 1

    def _add_trouble(self, job: JobUsage, sums: _Sums) -> None:
        sums.recoveries += job.recovered
        sums.down_seconds += job.restart_seconds + job.recovery_seconds
        self._cut_short += job.cut_short
        for fault in job.faults:
            for node in fault.bad_nodes if fault.at >= self.since else ():
                self._faults[node].append((fault, job.uid))

    def _day(self, number: int) -> Day:
        good, bad = self._days[number, False], self._days[number, True]
        return Day(
            datetime.fromtimestamp(number * DAY, timezone.utc).date().isoformat(),
            _hours(good.gpu_seconds + bad.gpu_seconds),
            _hours(good.cpu_seconds + bad.cpu_seconds),
            _hours(bad.gpu_seconds),
            _hours(bad.cpu_seconds),
        )


def _figures(name: str, parts: list[tuple[bool, _Sums]]) -> Figures:
    every, failed = [sums for _, sums in parts], [sums for has_failed, sums in parts if has_failed]
    gpu, cpu = sum(each.gpu_seconds for each in every), sum(each.cpu_seconds for each in every)
    measured = sum(each.measured_gpu_seconds for each in every)
    waits: Counter[float] = Counter()
    for each in every:
        waits.update(each.waits)
    return Figures(
        name=name,
        tries=sum(each.tries for each in every),
        failed_tries=sum(each.tries for each in failed),
        gpu_hours=_hours(gpu),
        cpu_hours=_hours(cpu),
        failed_gpu_share=gpu and round(sum(each.gpu_seconds for each in failed) / gpu, 4),
        failed_cpu_share=cpu and round(sum(each.cpu_seconds for each in failed) / cpu, 4),
        median_wait_seconds=round(_median(waits) if waits else 0, 1),
        worst_wait_seconds=round(max(waits, default=0), 1),
        recoveries=sum(each.recoveries for each in every),
        down_seconds=round(sum(each.down_seconds for each in every), 1),
        measured_gpu_hours=_hours(measured),
        idle_gpu_hours=_hours(sum(each.idle_gpu_seconds for each in every)) if measured else None,
    )


def _node_faults(name: str, reports: list[tuple[JobFault, str]]) -> NodeFaults:
    """What several jobs report at about the same time is one fault. What one job reports twice is two."""
    faults: list[JobFault] = []
    jobs_hit: set[str] = set()
    for fault, uid in sorted(reports, key=lambda report: report[0].at):
        if not faults or uid in jobs_hit or fault.at - faults[-1].at > SAME_FAULT_SECONDS:
            faults.append(fault)
            jobs_hit.clear()
        jobs_hit.add(uid)
    causes = dict(Counter(fault.code for fault in faults).most_common())
    return NodeFaults(name, len(faults), causes, datetime.fromtimestamp(faults[-1].at, timezone.utc))


def _median(counts: Counter[float]) -> float:
    values, number = sorted(counts), counts.total()
    ends = list(accumulate(counts[value] for value in values))
    return (values[bisect(ends, (number - 1) // 2)] + values[bisect(ends, number // 2)]) / 2


def _hours(seconds: float) -> float:
    return round(seconds / HOUR, 4)
