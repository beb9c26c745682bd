"""From a verdict to its cause: stops the job, lets its pods have their say, and finds who is to blame."""

from __future__ import annotations

import asyncio
from dataclasses import dataclass, replace

from airflow_volcano.cluster.client import Client
from airflow_volcano.diagnosis.blame import by_infrastructure, first_failure, witnesses
from airflow_volcano.diagnosis.evidence import Snapshot
from airflow_volcano.diagnosis.failure import Failure, Logs, why_failed
from airflow_volcano.diagnosis.stacks import odd_pod, odd_stacks
from airflow_volcano.errors import VolcanoError
from airflow_volcano.kinds.job import Verdict
from airflow_volcano.kinds.pods import NODE_NOTICE_SECONDS
from airflow_volcano.kinds.roster import Roster
from airflow_volcano.kinds.shards import UNFINISHED
from airflow_volcano.lifecycle.cleanup import delete_job
from airflow_volcano.lifecycle.follow.job_watch import JobWatch
from airflow_volcano.lifecycle.follow.nodes import NodeWatch
from airflow_volcano.lifecycle.follow.recorder import Recorder
from airflow_volcano.lifecycle.follow.rounds import Rounds
from airflow_volcano.lifecycle.history import NOT_RESTARTED, WITHDRAWN
from airflow_volcano.lifecycle.jobs import request_change
from airflow_volcano.lifecycle.logs.job_logs import JobLogs
from airflow_volcano.lifecycle.polling import rounds
from airflow_volcano.lifecycle.records import Emit, JobRef, Note, Rules, warning

#: How long the pods of a stopped job may take to end. Kubernetes' default grace is 30 s.
SHUTDOWN_SECONDS = 35
#: Verdicts whose cause is plain without a look at the pods.
_REPLACED = (NOT_RESTARTED, WITHDRAWN, UNFINISHED)
_PLAIN = ("superseded", "job-gone", "execution-timeout", "schedule-timeout", "startup-timeout", *_REPLACED)


@dataclass
class Conclusion:
    """The last steps of following a job."""

    client: Client
    ref: JobRef
    rules: Rules
    watch: JobWatch
    nodes: NodeWatch
    logs: JobLogs
    recorder: Recorder
    rounds: Rounds | None
    emit: Emit

    async def run(self, verdict: Verdict) -> tuple[Snapshot, Failure | None]:
        """The job as it was at the verdict, and why it failed if it did."""
        await self._await_explanation(verdict)
        # What we do to the job from here on must not show in the report, so the evidence is frozen first.
        snapshot = self._frozen()
        if needs_lines := not verdict.succeeded and verdict.code not in _PLAIN:
            self.logs.last_lines.listen(pods_stay=self.rounds is not None)
        if await self._halt(verdict, snapshot):
            # Except that the runners do what Volcano's policies do in any other job.
            snapshot = self._frozen() if verdict.code == "job-terminated" else snapshot
            await self._await_pods(verdict, snapshot.roster, stopping=not self.rules.hold_seconds)
            await self.logs.catch_up(1)
        elif verdict.code != "superseded":
            if needs_lines and self.rounds:
                self.logs.last_lines.listen(pods_stay=False)
            await self.release(verdict, snapshot)
        if verdict.code == "completed":
            return snapshot, None
        self._add_late_news(snapshot.roster)
        lines = await self._last_lines(snapshot.roster, everyone=verdict.code == "stalled")
        if verdict.code == "stalled":
            by_name = {m.pod.name: lines.get(m.pod.uid, ()) for m in snapshot.roster.members.values()}
            account, suspect = (*odd_stacks(by_name), *verdict.account), odd_pod(by_name) or verdict.suspect
            verdict = replace(verdict, account=account, suspect=suspect)
        previous = self.rules.history[-1].fault if self.rules.history else None
        # Reading the logs of a large gang takes seconds, and a triggerer's other jobs must not wait for that.
        return snapshot, await asyncio.to_thread(why_failed, snapshot, verdict, lines, previous)

    async def release(self, verdict: Verdict, snapshot: Snapshot | None = None) -> None:
        """Let go of the job's pods, and read their logs to the end."""
        snapshot = snapshot or self._frozen()
        if self.rounds and not (verdict.succeeded or self.rules.deletes(succeeded=False)):
            await self.rounds.end_failed_pods()
        stopping = await self._stop(verdict, snapshot)
        await self._note_on_kept_job(verdict, snapshot, stopping=stopping)
        if self.rounds:
            self.rounds.show_pods_as_they_are()
        await self._await_pods(verdict, snapshot.roster, stopping=stopping)
        await self.logs.drain(self.watch.roster)

    def _frozen(self) -> Snapshot:
        return replace(self.watch.snapshot(), roster=self.watch.roster.copy())

    async def _halt(self, verdict: Verdict, snapshot: Snapshot) -> bool:
        """Stop only the commands of a job that may go on, or be held. Tells whether that has worked."""
        job, rules = self.watch.job, self.rules
        if not self.rounds or verdict.succeeded or verdict.code in _PLAIN or verdict.from_outside:
            return False
        if (
            self.watch.gone
            or job.at_rest
            or job.destination()
            or not (rules.may_recover or rules.hold_seconds)
        ):
            return False
        if not await self.recorder.save(job, verdict, first_failure(snapshot.roster)):
            self.rounds.obstacle = "its record can't be saved on the job"
            return False
        return await self.rounds.halt()

    async def _await_explanation(self, verdict: Verdict) -> None:
        """Only an event tells a policy from a command, and it comes by a watch of its own."""
        if verdict.code in ("job-terminated", "job-aborted") and not verdict.account:
            async for _ in rounds(2):
                told = self.watch.snapshot().latest(self.ref.uid, "CommandIssued", "ExecuteAction")
                if told or self.watch.roster.count("failed") or self.watch.gone:
                    return
                if self.rounds and not (self.watch.job.at_rest or self.watch.job.failing):
                    break
            await self.watch.reread_events()

    async def _stop(self, verdict: Verdict, snapshot: Snapshot) -> bool:
        """Free the hardware without waiting for a worker to have a free slot. Tells whether pods will go."""
        watch, rules, job = self.watch, self.rules, self.watch.job
        if not rules.owns_job:
            return False
        # A job that may be replaced is kept for now, with its claims, and its verdict for a new follower.
        replaceable = (rules.may_recover or bool(rules.avoided)) and verdict.code not in _PLAIN
        replaceable |= verdict.code in _REPLACED
        if replaceable and not (verdict.succeeded or watch.gone):
            await self.recorder.save(job, verdict, first_failure(snapshot.roster))
        if watch.gone or job.at_rest:
            return watch.gone or job.stops_pods_at_rest
        await self.logs.catch_up(3)
        try:
            # Only a failure is deleted here. Should we die now, "gone" is then still the right verdict.
            if not (verdict.succeeded or replaceable) and (
                rules.deletes(succeeded=False) or job.why_not_keepable
            ):
                if not rules.deletes(succeeded=False):
                    self.emit(warning(f"Job {self.ref} can't be kept. {job.why_not_keepable}"))
                await delete_job(self.client, self.ref)
            elif not job.destination():
                await request_change(self.client, self.ref, job.stop(succeeded=verdict.succeeded))
        except VolcanoError as error:
            self.emit(Note(f"Job {self.ref} could not be stopped yet. The cleanup tries again. {error}"))
            return False
        return not job.restarting or not replaceable

    async def _note_on_kept_job(self, verdict: Verdict, snapshot: Snapshot, *, stopping: bool) -> None:
        """Its status will say only that it was stopped, and the pods that knew why will be gone."""
        kept = not (verdict.succeeded or self.watch.gone or self.rules.deletes(succeeded=False))
        # One that was suspended from outside may be resumed, and the verdict would then be wrong.
        if kept and stopping and not verdict.from_outside:
            await self.recorder.save(self.watch.job, verdict, first_failure(snapshot.roster))

    async def _await_pods(self, verdict: Verdict, frozen: Roster, *, stopping: bool) -> None:
        """Pods print their last lines as they stop. One that doesn't stop may be on a node that has died."""
        first = first_failure(frozen)
        in_doubt = (
            not verdict.succeeded and verdict.code not in _PLAIN and not (first and by_infrastructure(first))
        )
        wants_lines = self.rules.log_pods is not None or in_doubt
        async for spent in rounds(NODE_NOTICE_SECONDS, longest_pause=0.2):
            if not verdict.succeeded:
                await self.nodes.check(grace=0)
            members = self.watch.roster.members.values()
            leaving = [m.pod for m in members if m.live and m.pod.node and (stopping or m.pod.deleted_at)]
            answering = {m.pod.node for m in members if not m.live and not m.lost and m.fate != "succeeded"}
            unheard = in_doubt and any(pod.node not in answering for pod in leaving)
            if not (unheard or (leaving and wants_lines and spent < SHUTDOWN_SECONDS)):
                return

    def _add_late_news(self, frozen: Roster) -> None:
        """A pod's disruption may show only after its peers have died of it."""
        for member in self.watch.roster.members.values():
            before = frozen.members.get(member.pod.name)
            same = before and before.pod.uid == member.pod.uid and not before.gone
            # One that ran at the verdict has ended by our doing, unless it failed before we deleted it.
            if (
                before
                and same
                and (member.pod.disruption or before.fate == "killed" or member.fate == "failed")
            ):
                frozen.observe(member.pod)

    async def _last_lines(self, roster: Roster, *, everyone: bool) -> Logs:
        latest = self.watch.roster.members
        return await self.logs.last_lines.of(
            now if (now := latest.get(m.pod.name)) and now.pod.uid == m.pod.uid else replace(m, gone=True)
            for m in witnesses(roster, everyone=everyone)
        )
