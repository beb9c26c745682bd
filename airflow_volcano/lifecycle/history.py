"""A try as a list of submissions, and the summary that is computed from it.

All of this is stored: in a deferred task's trigger and event, in XCom, and in an annotation on the job.
A field may be added, with a default. None may be renamed or change its meaning. Times are seconds since
the epoch, by the cluster's clocks.
"""

from __future__ import annotations

import logging
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import dropwhile, pairwise

import msgspec

from airflow_volcano.diagnosis.cause import Fault
from airflow_volcano.diagnosis.wording import amount, counted, duration
from airflow_volcano.kinds.job import Job, Verdict
from airflow_volcano.kinds.roster import Member
from airflow_volcano.kinds.shards import UNFINISHED, Indexes, Shards
from airflow_volcano.spec.accelerators import Accelerators
from airflow_volcano.telemetry.record import Telemetry
from airflow_volcano.telemetry.steps import StepSummary
from airflow_volcano.telemetry.use import UseSummary, UseTotals

ANNOTATION = "history"
MOST_FAILED_PODS = 20
#: With nodes to avoid, these causes are a reason to avoid fewer.
NOWHERE_TO_FIT = ("no-matching-node", "exceeds-cluster")
#: The codes of a round that could not begin, and of a job that gave way to an alternative with room.
NOT_RESTARTED, WITHDRAWN = "not-restarted", "withdrawn"
log = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class Restart:
    """One time that a job's own controller replaced its pods."""

    #: None if nobody followed the job at that time.
    at: float | None = None
    fault: Fault | None = None
    #: How long the gang did not run. None until it runs again.
    down_seconds: float | None = None


@dataclass(frozen=True, slots=True)
class Held:
    """What a job's pods held of their nodes: `cpu`, and each accelerator by its name."""

    #: Each amount times the seconds for which it was held, up to `until`.
    seconds: dict[str, float] = field(default_factory=dict)
    until: float = 0
    #: What they still held at that time.
    holding: dict[str, float] = field(default_factory=dict)

    def up_to(self, end: float | None) -> dict[str, float]:
        more = _between(self.until, end)
        names = self.seconds | self.holding
        return {name: self.seconds.get(name, 0) + self.holding.get(name, 0) * more for name in names}


@dataclass(frozen=True, slots=True)
class Submission:
    """One job of a try, or one round of a job that starts again in place."""

    name: str
    uid: str
    submitted_at: float | None = None
    #: When its first pod got a node, and when the whole gang first ran.
    started_at: float | None = None
    running_at: float | None = None
    ended_at: float | None = None
    nodes: tuple[str, ...] = ()
    #: The nodes that it was kept off, the oldest first.
    avoided: tuple[str, ...] = ()
    #: Of the whole gang, in cores, bytes and pieces.
    requests: dict[str, float] = field(default_factory=dict)
    #: The latest of its restarts. The two totals cover them all.
    restarts: tuple[Restart, ...] = ()
    restart_count: int = 0
    restart_seconds: float = 0
    failed_pods: tuple[str, ...] = ()
    #: How it ended: `completed`, or a cause's code. Empty until then.
    code: str = ""
    fault: Fault | None = None
    #: None where an earlier release followed the job to its end.
    held: Held | None = None
    #: What its runners measured.
    use: UseTotals | None = None
    #: How often its job had started again in place before.
    round: int = 0
    #: Empty in the records of earlier releases.
    queue: str = ""
    #: Which of the task's `fallbacks` it ran, counted from 1, or 0. And which it was withdrawn for.
    alternative: int = 0
    gave_way_to: int | None = None
    #: The memory limits that were raised after an out-of-memory kill, in bytes and by role.
    memory: dict[str, int] = field(default_factory=dict)
    #: The part of its run for which its pods were held after its failure.
    hold_seconds: float = 0
    shards: Shards | None = None

    @property
    def was_withdrawn(self) -> bool:
        """No fault ended it, so what takes its place spends no recovery."""
        return self.had_no_room or self.code in (NOT_RESTARTED, WITHDRAWN, UNFINISHED)

    @property
    def had_no_room(self) -> bool:
        """The nodes that it avoided left it nowhere to fit."""
        return bool(self.avoided) and self.started_at is None and self.code in NOWHERE_TO_FIT

    @property
    def wait_seconds(self) -> float:
        return _between(self.submitted_at, self.started_at or self.ended_at)

    @property
    def run_seconds(self) -> float:
        return _between(self.started_at, self.ended_at)

    @property
    def held_seconds(self) -> dict[str, float]:
        """As `Held.seconds`, up to its end."""
        if self.held:
            return self.held.up_to(self.ended_at)
        amounts = {"cpu": self.requests.get("cpu", 0), **Accelerators().among(self.requests)}
        return {name: n * max(self.run_seconds - self.restart_seconds, 0) for name, n in amounts.items()}

    @property
    def accelerator_seconds(self) -> dict[str, float]:
        return {name: seconds for name, seconds in self.held_seconds.items() if name != "cpu"}

    @property
    def gpu_seconds(self) -> float:
        return sum(self.accelerator_seconds.values())


@dataclass(frozen=True, slots=True)
class Summary:
    """A whole try, as the XCom `job_summary` has it."""

    phase: str = ""
    queue: str = ""
    queue_wait_seconds: float = 0
    run_seconds: float = 0
    restarts: int = 0
    failed_pods: tuple[str, ...] = ()
    recoveries: int = 0
    #: None in a summary of format 1, which has no submissions.
    gpu_seconds: float | None = None
    down_seconds: float | None = None
    submissions: tuple[Submission, ...] = ()
    #: None if the program reported none.
    progress: StepSummary | None = None
    lost_steps: int | None = None
    measured: UseSummary = field(default_factory=UseSummary)
    #: None if the gang never ran.
    goodput: float | None = None
    #: Every shard that failed for good in the last job.
    failed_indexes: tuple[int, ...] = ()

    @classmethod
    def of(
        cls,
        history: Sequence[Submission],
        phase: str,
        queue: str,
        telemetry: Telemetry | None = None,
        *,
        now: float | None = None,
    ) -> Summary:
        """`now` stands for the end of a job that goes on."""
        down = sum(downtimes(history))
        steps = (telemetry or Telemetry()).steps
        return cls(
            phase=phase,
            queue=queue,
            queue_wait_seconds=round(sum(each.wait_seconds for each in history), 1),
            run_seconds=round(sum(each.run_seconds for each in history), 1),
            restarts=sum(each.restart_count for each in history),
            failed_pods=tuple(pod for each in history for pod in each.failed_pods)[:MOST_FAILED_PODS],
            recoveries=recoveries_after(history[:-1]),
            gpu_seconds=round(sum(each.gpu_seconds for each in history), 1),
            down_seconds=round(down + sum(each.restart_seconds for each in history), 1),
            submissions=tuple(history),
            progress=steps.summary,
            lost_steps=steps.lost_steps,
            measured=UseSummary.of(each.use for each in history),
            goodput=_goodput(history, steps.lost_seconds, now),
            failed_indexes=tuple(history[-1].shards.failed) if history and history[-1].shards else (),
        )

    @property
    def story(self) -> str:
        """Each job of the try in a line, for the log."""
        history, jobs = self.submissions, len({each.uid for each in self.submissions})
        ran = f"{jobs} jobs" if jobs == len(history) else f"{len(history)} times, in {counted(jobs, 'job')}"
        told = [f"This try ran {ran}. Time lost: {duration(self.down_seconds or 0)}."]
        for each, down in zip(history, (*downtimes(history), None), strict=True):
            where = (
                f", in pod {each.fault.pod} on node {each.fault.node}"
                if each.fault and each.fault.pod
                else ""
            )
            lost = "" if down is None else f" The gang was down for {duration(down)}."
            name = each.name + f" (fallback {each.alternative})" * bool(each.alternative)
            name += f", round {each.round + 1}," * bool(each.round)
            told.append(f"{name} ran for {duration(each.run_seconds)} and ended as {each.code}{where}.{lost}")
        for role, size in history[-1].memory.items() if history[-1].code == "completed" else ():
            told.append(
                f"Role {role} ran with a memory limit of {amount('memory', size)}. Set that to start with."
            )
        return "\n  ".join(told)


@dataclass(frozen=True, slots=True)
class RoundStart:
    """How a round but the first comes to begin."""

    #: The UIDs of the pods that have to be made again.
    replaces: tuple[str, ...] = ()
    not_before: float = 0
    #: Once it has begun: when, when its youngest pod was made, and when the last earlier command ended.
    began_at: float | None = None
    newest_pod_at: float = 0
    quiet_at: float = 0


@dataclass(frozen=True, slots=True)
class JobRecord:
    """What a follower leaves on a job for the next one, since the cluster forgets it."""

    submission: Submission | None = None
    #: A pod that was disrupted or deleted, until the gang runs again. So `Pod` is a stored record too.
    culprit: Member | None = None
    #: The verdict on a job that we then stopped.
    verdict: Verdict | None = None
    report: str = ""
    #: The job's earlier rounds, without their nodes. All the other fields are those of the latest.
    rounds: tuple[Submission, ...] = ()
    start: RoundStart | None = None
    held_until: float | None = None

    @property
    def finished_shards(self) -> Indexes:
        return self.submission.shards.done if self.submission and self.submission.shards else Indexes()

    @property
    def stage(self) -> tuple[int, ...]:
        """It only grows."""
        has_begun = self.start is None or self.start.began_at is not None
        return len(self.rounds), has_begun, bool(self.verdict), bool(self.report), bool(self.held_until)

    @classmethod
    def read(cls, job: Job) -> JobRecord:
        try:
            record = msgspec.json.decode(job.annotations.get(ANNOTATION, "{}"), type=cls)
        except msgspec.DecodeError as error:
            log.warning("Ignoring the record on %s, which can't be read. %s", job.title, error)
            return cls()
        # A copy of a job bears its annotations too.
        return record if record.submission and record.submission.uid == job.uid else cls()


def recoveries_after(ended: Sequence[Submission]) -> int:
    """How many of these were replaced at the budget's expense."""
    return sum(not each.was_withdrawn for each in ended)


def last_faulted(ended: Sequence[Submission]) -> Submission | None:
    """The latest of these that took a recovery."""
    return next((each for each in reversed(ended) if not each.was_withdrawn), None)


def downtimes(history: Sequence[Submission]) -> list[float]:
    """Between each of these and the next. A gang that has yet to run is not down."""
    since_first = list(dropwhile(lambda each: each.was_withdrawn, history))
    down = [_down_between(before, after) for before, after in pairwise(since_first)]
    return [0.0] * (len(history) - 1 - len(down)) + down


def _down_between(before: Submission, after: Submission) -> float:
    def stopped(submission: Submission) -> float | None:
        at = (submission.fault and submission.fault.at) or submission.ended_at
        # What a restart that never finished has cost is counted with the restarts.
        last = submission.restarts[-1] if submission.restarts else Restart()
        return at and max(at, (last.at or 0) + (last.down_seconds or 0))

    return _between(stopped(before), after.running_at or stopped(after))


def _goodput(history: Sequence[Submission], redone_seconds: float, now: float | None) -> float | None:
    """The share of the time since the gang first ran that was neither down nor spent on steps done again."""
    jobs = list(dropwhile(lambda each: not each.running_at, history))
    if not (jobs and (end := jobs[-1].ended_at or now)):
        return None
    jobs[-1] = replace(jobs[-1], ended_at=end)
    down = sum(downtimes(jobs)) + sum(each.restart_seconds for each in jobs)
    whole = _between(jobs[0].running_at, end - jobs[-1].hold_seconds)
    return round(max(1 - (down + redone_seconds) / whole, 0), 3) if whole else 1.0


def _between(start: float | None, end: float | None) -> float:
    return max(end - start, 0) if start and end else 0
