"""Keeps a job's entry in the try's history up to date, and stores it on the job for the next follower."""

from __future__ import annotations

import asyncio
import time
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

import msgspec

from airflow_volcano.cluster.client import Client
from airflow_volcano.cluster.watch import ASK_AGAIN_SECONDS
from airflow_volcano.diagnosis.blame import end_of, ending_of, first_failure, harmed
from airflow_volcano.diagnosis.cause import Fault
from airflow_volcano.diagnosis.evidence import Snapshot
from airflow_volcano.diagnosis.failure import fault_of
from airflow_volcano.diagnosis.wording import duration
from airflow_volcano.errors import ConflictError, ForbiddenError, VolcanoError
from airflow_volcano.kinds.job import Job, Verdict
from airflow_volcano.kinds.pods import Pod
from airflow_volcano.kinds.roster import Member, Roster
from airflow_volcano.lifecycle.follow.held import HeldCounter, holding_of
from airflow_volcano.lifecycle.history import (
    ANNOTATION,
    MOST_FAILED_PODS,
    Held,
    JobRecord,
    Restart,
    RoundStart,
    Submission,
    last_faulted,
)
from airflow_volcano.lifecycle.jobs import annotate
from airflow_volcano.lifecycle.records import Emit, JobRef, Note, Rules, RunsAgain, warning
from airflow_volcano.telemetry.use import UseTotals
from airflow_volcano.timeouts import within

#: Annotations may hold 256 KiB in all, and a log position takes up to 180 kB of that.
MOST_RESTARTS, MOST_NODES, LONGEST_REPORT = 50, 256, 8000
#: How long a write is tried that the next round depends on.
ROUND_SECONDS = 60
#: How often the shards that are done are saved. Their pods tell the rest, unless they are deleted.
SHARDS_SECONDS = 10
_OF_THE_JOB = ("name", "uid", "avoided", "requests", "queue", "alternative", "memory")


class Overtaken(Exception):
    """Following goes on from this later record of the job: a new round's, or another follower's."""

    def __init__(self, record: JobRecord) -> None:
        self.record = record


def first_entry(ref: JobRef, job: Job, rules: Rules) -> Submission:
    return Submission(
        ref.name,
        ref.uid,
        job.created_at,
        avoided=rules.avoided,
        queue=job.queue if job.roles else "",
        alternative=rules.alternative,
        memory=rules.memory,
    )


class Recorder:
    """One job's `Submission`, from what the job's record says and from what is seen now."""

    def __init__(
        self, client: Client, ref: JobRef, rules: Rules, job: Job, record: JobRecord, emit: Emit
    ) -> None:
        """The history in `rules` includes the job's earlier rounds."""
        self._client, self._ref, self._rules, self._emit = client, ref, rules, emit
        self.record, self._has_rounds, self._checked = record, bool(job.rounds), ""
        self.submission = record.submission or first_entry(ref, job, rules)
        self._held = HeldCounter(self.submission)
        self._unexplained = self._refused = False
        self._failed_at = self._saved_at = 0.0
        self._may_save = rules.owns_job
        self._saved = self._essence(self.record)

    @property
    def history(self) -> tuple[Submission, ...]:
        return (*self._rules.history, self.submission)

    def update(self, snapshot: Snapshot) -> None:
        job, roster, before = snapshot.job, snapshot.roster, self.submission
        running = None if job.restarting else roster.running_since(job.min_available)
        placed = (member.pod.node for member in roster.members.values() if member.pod.node)
        if job.shards and not before.running_at:
            running = min(filter(None, (m.pod.started_at for m in roster.members.values())), default=None)
        self.submission = replace(
            before,
            started_at=min(filter(None, (before.started_at, roster.placed_at)), default=None),
            running_at=before.running_at or running,
            nodes=tuple(dict.fromkeys((*before.nodes, *placed)))[:MOST_NODES],
            requests=before.requests or _requests(job),
            held=self._held.count(job, roster, snapshot.now),
            shards=job.known_shards(roster),
        )
        faulted = last_faulted(self._rules.history) if running and not before.running_at else None
        if running and faulted and (fault := faulted.fault):
            down = max(running - (fault.at or running), 0)
            self._emit(
                RunsAgain(f"The gang runs again, {duration(down)} after the fault.", down_seconds=down)
            )
        # The count rises once more when Volcano gives up.
        if job.restarts > before.restart_count and not job.at_rest:
            self._note_restart(snapshot)
        if self._unexplained:
            self._explain_restart(roster)
        self.submission = replace(self.submission, restart_count=max(job.restarts, before.restart_count))
        if running:
            self._close_restart(running, announce=True)
            self._unexplained &= bool(self.submission.restarts and self.submission.restarts[-1].at)
        self.record = replace(self.record, culprit=None if job.shards else _disrupted(roster, running))

    def note_use(self, use: UseTotals | None) -> None:
        self.submission = replace(self.submission, use=use)

    def end(self, snapshot: Snapshot, code: str, fault: Fault | None, gave_way_to: int | None = None) -> None:
        self.update(snapshot)
        pods = [member.pod for member in snapshot.roster.members.values()]
        ended = max((pod.finished_at or 0 for pod in pods), default=0)
        cut_off = snapshot.roster.live or not ended or any(m.lost for m in snapshot.roster.members.values())
        ended = (
            snapshot.now
            if cut_off
            else max(ended, *(c.exit.finished_at or 0 for p in pods for c in p.containers if c.exit))
        )
        starts = [pod.started_at for pod in pods if pod.started_at]
        ran = max(starts) if starts and len(starts) >= snapshot.job.min_available else None
        if ran:
            self._close_restart(ran)
        self._close_restart(ended)
        failed = tuple(member.pod.name for member in snapshot.roster.failed[:MOST_FAILED_PODS])
        running_at = self.submission.running_at or ran
        held = self._held.count(snapshot.job, snapshot.roster, snapshot.now, ended_at=ended)
        self.submission = replace(
            self.submission,
            held=held,
            running_at=running_at,
            ended_at=ended,
            failed_pods=failed,
            code=code,
            fault=fault,
            gave_way_to=gave_way_to,
            shards=snapshot.job.known_shards(snapshot.roster),
        )

    async def save(self, job: Job, verdict: Verdict | None = None, culprit: Member | None = None) -> bool:
        """Writes only what the cluster may forget, so a job that simply runs to its end costs no request.

        Tells whether that is on the job now.
        """
        record = self.record = replace(
            self.record,
            submission=self.submission,
            culprit=_without_output(culprit or self.record.culprit),
            verdict=verdict or self.record.verdict,
        )
        forgets = job.may_restart or self._rules.tolerance.wait_on_abort or self.submission.restart_count
        # That a recovery's gang runs again is to be told only once.
        forgets = forgets or bool(self._rules.history)
        essence = self._essence(record)
        if not (self._may_save and essence != self._saved and (forgets or essence[1:] != self._saved[1:])):
            return self._may_save
        if job.shards and not record.verdict and time.time() < self._saved_at + SHARDS_SECONDS:
            return False
        if self._refused and not verdict and time.time() < self._failed_at + ASK_AGAIN_SECONDS:
            return False
        # What the runners are told rests on a verdict, so that is worth waiting for.
        return await self._write(record, ROUND_SECONDS if verdict and self._has_rounds else 5)

    def check(self, job: Job) -> None:
        """Raises `Overtaken`."""
        if self._has_rounds and (text := job.annotations.get(ANNOTATION, "")) != self._checked:
            self._checked = text
            if (stored := JobRecord.read(job)).stage > self.record.stage:
                raise Overtaken(stored)

    async def next_round(self, start: RoundStart) -> bool:
        """Once this one has ended. `record` is then the next round's, for a recorder of its own."""
        ended = self.submission
        at, same = ended.ended_at or 0, {name: getattr(ended, name) for name in _OF_THE_JOB}
        entry = Submission(submitted_at=at, started_at=at, held=Held(until=at), round=ended.round + 1, **same)
        return await self._commit(
            JobRecord(entry, rounds=(*self.record.rounds, replace(ended, nodes=())), start=start)
        )

    async def begin_round(self, start: RoundStart) -> bool:
        return await self._commit(replace(self.record, submission=self.submission, start=start))

    async def hold(self, job: Job, pods: Sequence[Pod], until: float) -> None:
        """The round goes on, with these pods, until `end_hold`."""
        if not self.record.held_until:
            entry = self.submission
            held = replace(entry.held or Held(), until=entry.ended_at or 0, holding=holding_of(job, pods))
            self.submission = replace(entry, held=held, ended_at=None)
            self.record = replace(self.record, submission=self.submission, held_until=until)
            await self._write(self.record, ROUND_SECONDS)

    def end_hold(self, at: float) -> None:
        since = self.submission.held.until if self.submission.held else at
        self.submission = replace(self.submission, ended_at=at, hold_seconds=round(max(at - since, 0), 1))

    async def _commit(self, record: JobRecord) -> bool:
        if is_written := await self._write(record, ROUND_SECONDS):
            self.record = record
        return is_written

    async def _write(self, record: JobRecord, patience: float) -> bool:
        text = msgspec.json.encode(record).decode()
        try:
            if await within(patience, self._annotate(text)):
                self._saved, self._saved_at = self._essence(record), time.time()
                return True
        except (VolcanoError, asyncio.TimeoutError) as error:
            if not self._failed_at:
                why = str(error) or "The API server is slow to answer."
                self._emit(warning(f"If the triggerer restarts now, it will not know this job's past. {why}"))
            self._failed_at, self._refused = time.time(), isinstance(error, ForbiddenError)
        return False

    async def _annotate(self, text: str) -> bool:
        """Two followers may hold one job for a while. The one that is behind must not undo a round."""
        client, ref = self._client, self._ref
        if not self._has_rounds:
            return await annotate(client, ref, {ANNOTATION: text})
        while (raw := await client.get(ref.resource, ref.namespace, ref.name)) and raw["metadata"][
            "uid"
        ] == ref.uid:
            self.check(ref.workload.of(raw))
            with suppress(ConflictError):
                return await annotate(client, ref, {ANNOTATION: text}, raw["metadata"]["resourceVersion"])
        return False

    async def save_end(self, job: Job, report: str) -> None:
        """Only a job that may be replaced waits long enough for another follower to come."""
        if self.record.verdict:
            self.record = replace(self.record, report=report[:LONGEST_REPORT])
            await self.save(job)

    @staticmethod
    def _essence(record: JobRecord) -> tuple[object, ...]:
        entry = record.submission
        times = entry and entry.started_at and (entry.started_at, entry.running_at, entry.restarts)
        culprit = record.culprit and (
            record.culprit.pod.uid,
            record.culprit.pod.disruption,
            record.culprit.pod.exited_0,
        )
        return times, culprit, record.verdict, record.report, record.finished_shards

    def _note_restart(self, snapshot: Snapshot) -> None:
        job, roster = snapshot.job, snapshot.roster
        self._close_restart(snapshot.now if job.restarting else 0)
        seen = job.restarting or not roster.running_since(job.min_available)
        unseen = [Restart()] * min(job.restarts - self.submission.restart_count - 1, MOST_RESTARTS)
        restarts = (*self.submission.restarts, *unseen, Restart(snapshot.now if seen else None))
        self.submission = replace(self.submission, restarts=restarts[-MOST_RESTARTS:])
        self._emit(warning(f"{job.product} has restarted {self._ref.title} (restart {job.restarts})."))
        self._unexplained = True

    def _explain_restart(self, roster: Roster) -> None:
        """The pod that caused it comes by a watch of its own, and may be seen later."""
        *earlier, last = self.submission.restarts
        culprit = first_failure(roster)
        if culprit is None or not (harmed(culprit) or culprit.fate == "killed"):
            return
        fault = fault_of(culprit, roster, "job-failed")
        if not any(each.fault and (each.fault.at or 0) >= (fault.at or 0) for each in earlier):
            self._unexplained = False
            self.submission = replace(
                self.submission, restarts=(*earlier, replace(last, at=fault.at, fault=fault))
            )
            story = ending_of(culprit).story
            self._emit(
                warning(
                    f"The restart came after pod {fault.pod} on node {fault.node} {story}. [{fault.code}]"
                )
            )

    def _close_restart(self, running: float, *, announce: bool = False) -> None:
        entry = self.submission
        last = entry.restarts[-1] if entry.restarts else Restart()
        if last.at and last.down_seconds is None and running >= last.at:
            self._unexplained = False
            down = round(running - last.at, 1)
            restarts = (*entry.restarts[:-1], replace(last, down_seconds=down))
            self.submission = replace(entry, restarts=restarts, restart_seconds=entry.restart_seconds + down)
            if announce:
                self._emit(Note(f"The gang runs again, after {duration(down)}."))


def _requests(job: Job) -> dict[str, float]:
    total: Counter[str] = Counter()
    for role in job.roles:
        total.update({resource: amount * role.replicas for resource, amount in role.requests.items()})
    return {resource: round(amount, 3) for resource, amount in total.items()}


def _disrupted(roster: Roster, running: float | None) -> Member | None:
    """Kubernetes deletes an evicted pod within a second, and with it the only proof."""
    if not (roster.cut_short or roster.count("killed")):
        return None
    ended = (m for m in roster.members.values() if m.fate in ("killed", "failed"))
    if running and all(member.gone and end_of(member)[0] <= running for member in ended):
        return None
    first = first_failure(roster)
    if first is None or not (first.pod.interrupted or first.fate == "killed"):
        first = next((m for m in roster.cut_short.values() if not roster.count("succeeded")), None)
    return first if first and not (running and first.gone and running >= end_of(first)[0]) else None


def _without_output(member: Member | None) -> Member | None:
    if member is None:
        return None
    containers = (
        replace(c, exit=c.exit and replace(c.exit, message=""), previous_exit=None, waiting_message="")
        for c in member.pod.containers
    )
    return replace(member, pod=replace(member.pod, containers=tuple(containers), actual=None))
