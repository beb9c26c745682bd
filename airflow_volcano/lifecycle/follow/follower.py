"""Follows a job to its verdict. The blocking operator, the trigger and the hook all run this."""

from __future__ import annotations

import math
import time
from dataclasses import replace

from airflow_volcano.cluster.shared import SharedClient
from airflow_volcano.diagnosis.cause import Cause
from airflow_volcano.diagnosis.evidence import SETTLE_SECONDS, Snapshot
from airflow_volcano.errors import VolcanoError
from airflow_volcano.kinds.job import Verdict
from airflow_volcano.lifecycle.follow.alerts import Alerts
from airflow_volcano.lifecycle.follow.commentary import Commentary
from airflow_volcano.lifecycle.follow.conclusion import Conclusion
from airflow_volcano.lifecycle.follow.deadlines import OUT_OF_TIME, Deadlines
from airflow_volcano.lifecycle.follow.fallbacks import FallbackWatch, Reach
from airflow_volcano.lifecycle.follow.job_watch import JobWatch
from airflow_volcano.lifecycle.follow.nodes import NodeWatch
from airflow_volcano.lifecycle.follow.place import PlaceWatch
from airflow_volcano.lifecycle.follow.recorder import Overtaken, Recorder
from airflow_volcano.lifecycle.follow.round_end import RoundEnd
from airflow_volcano.lifecycle.follow.rounds import Rounds
from airflow_volcano.lifecycle.follow.shards import ShardWatch
from airflow_volcano.lifecycle.follow.stall import StallClock
from airflow_volcano.lifecycle.follow.summary import result_of, status_of
from airflow_volcano.lifecycle.follow.survey import Survey
from airflow_volcano.lifecycle.follow.telemetry import TelemetryWatch
from airflow_volcano.lifecycle.history import JobRecord, Summary
from airflow_volcano.lifecycle.jobs import ADOPTED_BY, superseded
from airflow_volcano.lifecycle.logs.job_logs import JobLogs
from airflow_volcano.lifecycle.logs.lines import safe_to_log
from airflow_volcano.lifecycle.logs.secrets import read_secrets
from airflow_volcano.lifecycle.logs.task_log import TaskLog
from airflow_volcano.lifecycle.records import (
    AlertDue,
    Emit,
    JobRef,
    JobUpdate,
    Note,
    OnFinish,
    Outcome,
    Rules,
    warning,
)
from airflow_volcano.lifecycle.recovery import recovery_alert

GONE = Verdict(False, "job-gone", "was deleted before its end was seen")
FIRST_LOOK_SECONDS = 45


class Follower:
    """Watches one job, says what it is doing, and gives its outcome."""

    def __init__(
        self,
        client: SharedClient,
        ref: JobRef,
        rules: Rules,
        emit: Emit,
        *,
        shared: bool = False,
        log: TaskLog | None = None,
        reach: Reach | None = None,
    ) -> None:
        self._client, self._ref, self._rules, self._emit = client, ref, rules, emit
        self._given_rules, self._log, self._reach = rules, log or TaskLog(), reach
        self._watch = JobWatch(client, ref, emit, poll_interval=rules.poll_interval, shared=shared)
        self._nodes = NodeWatch(client, self._watch, rules, emit)
        self._place = PlaceWatch(client, self._watch.wake, emit)
        self._shards = ShardWatch(client, self._watch, rules, emit) if ref.workload.pods_stand_alone else None
        self._logs: JobLogs | None = None
        self._rounds: Rounds | None = None
        self._last_update: JobUpdate | None = None
        self._secrets: list[str] = []

    @property
    def kept_on_kill(self) -> bool:
        """A later try has taken the job over, or it is over and is meant to be kept."""
        job = self._watch.job
        kept = job.at_rest and not self._watch.roster.live and self._rules.on_finish is OnFinish.KEEP
        return kept or superseded(job, self._rules)

    async def run(self) -> Outcome:
        concluded = False
        await self._client.stagger()
        with self._watch, self._nodes, self._place:
            try:
                in_sight = await self._first_look()
                logs, record = await self._start(), JobRecord.read(self._watch.job)
                while True:
                    try:
                        outcome = await self._follow_round(record, logs, in_sight=in_sight)
                    except Overtaken as further:
                        record = further.record
                    else:
                        concluded = True
                        return outcome
            finally:
                if self._rounds:
                    self._rounds.close()
                if self._logs:
                    keep_place = (
                        not concluded
                        or self._rules.on_finish is not OnFinish.DELETE
                        or self._rules.may_recover
                    )
                    await self._logs.close(resumable=keep_place and not self._watch.gone)

    async def _first_look(self) -> bool:
        """Even past the deadline, look first: the job may have ended in time while nobody followed it."""
        give_up_at = max(self._rules.deadline or math.inf, time.time()) + FIRST_LOOK_SECONDS
        await self._watch.check()
        while not self._watch.ready and time.time() <= give_up_at:
            await self._watch.wait(5)
            await self._watch.check()
        return self._watch.ready

    async def _start(self) -> JobLogs:
        ref, rules, watch = self._ref, self._rules, self._watch
        secrets = await read_secrets(self._client, ref, rules.secrets) if watch.ready else None
        if secrets is None and watch.ready:
            self._emit(warning("The pods' logs are left out: the job's secrets can't be read, to mask them."))
        self._secrets, self._may_quote = secrets or [], secrets is not None
        self._commentary = Commentary(self._client, watch, rules, self._secrets, self._emit)
        logs = self._logs = JobLogs(self._client, ref, watch.job, rules, secrets, self._emit, self._log)
        if watch.job.rounds and rules.owns_job:
            self._rounds = Rounds(self._client, watch, self._nodes, self._emit)
        watch.on_pod = logs.notice
        if self._shards and watch.ready:
            self._shards.on_retired.append(logs.last_lines.drop)
            await self._shards.start(secrets)
        logs.begin(watch.job, watch.roster)
        return logs

    async def _follow_round(self, record: JobRecord, logs: JobLogs, *, in_sight: bool) -> Outcome:
        """Most jobs have only one. Raises `Overtaken` to go on with another."""
        client, ref, watch, emit = self._client, self._ref, self._watch, self._emit
        earlier = record.rounds if self._rounds else ()
        rules = self._rules = replace(self._given_rules, history=(*self._given_rules.history, *earlier))
        self._deadlines = Deadlines(rules)
        self._stall = StallClock(
            client, ref.namespace, rules, self._secrets if self._may_quote else None, emit
        )
        self._recorder = Recorder(client, ref, rules, watch.job, record, emit)
        self._telemetry = TelemetryWatch(watch, rules, logs.checkpoint, record, self._secrets, emit)
        self._survey = Survey(client, watch, rules, logs, self._telemetry)
        self._alerts = Alerts(rules, self._telemetry, emit)
        self._fallbacks = FallbackWatch(client, watch, rules, emit, self._reach)
        conclusion = Conclusion(
            client, ref, rules, watch, self._nodes, logs, self._recorder, self._rounds, emit
        )
        logs.on_lines = self._telemetry.take
        if self._shards:
            self._shards.on_retired.append(self._telemetry.forget)
        try:
            if self._rounds:
                logs.next_round()
                self._rounds.begin(self._recorder, rules)
            if culprit := record.culprit:
                watch.roster.remember(culprit)
            if not (outcome := self._noted_outcome()):
                outcome = await self._conclude(await self._verdict() if in_sight else OUT_OF_TIME, conclusion)
            elif self._rounds:
                self._rounds.is_halted = not (watch.job.at_rest or watch.job.destination())
            return await self._end_round(self._rounds, outcome, conclusion) if self._rounds else outcome
        finally:
            for part in (self._survey, self._telemetry, self._fallbacks):
                part.close()

    async def _end_round(self, rounds: Rounds, outcome: Outcome, conclusion: Conclusion) -> Outcome:
        recorder = self._recorder
        end = RoundEnd(self._client, self._watch, rounds, recorder, self._rules, self._emit)
        if await end.restart(outcome):
            raise Overtaken(recorder.record)
        await end.hold(outcome, self._tell_of_hold)
        if rounds.is_halted and recorder.record.verdict and not superseded(self._watch.job, self._rules):
            await conclusion.release(recorder.record.verdict)
        summary = outcome.summary
        return replace(
            outcome,
            summary=Summary.of(recorder.history, summary.phase, summary.queue, self._telemetry.record),
        )

    def _tell_of_hold(self) -> None:
        update = self._last_update or self._update(self._watch.snapshot(), None)
        self._emit(replace(update, history=self._recorder.history, final=True))

    def _noted_outcome(self) -> Outcome | None:
        """An earlier follower stopped the job, and saw what the cluster no longer shows."""
        entry, job = self._recorder.submission, self._watch.job
        if not (entry.fault and self._rules.owns_job) or self._watch.gone or superseded(job, self._rules):
            return None
        telemetry, report = self._telemetry.record, self._recorder.record.report
        summary = Summary.of(self._recorder.history, job.phase, job.queue, telemetry)
        return Outcome(False, entry.code, report, entry.fault.exit_code, summary, telemetry=telemetry)

    async def _verdict(self) -> Verdict:
        watch = self._watch
        look_at, settled_at, looked_at = time.time(), time.time() + SETTLE_SECONDS, 0.0
        nodes_at = stall_at = math.inf
        await self._take_up_round()
        while True:
            self._recorder.check(watch.job)
            if self._judge() and (verdict := await self._confirmed()):
                return verdict
            if self._rounds and await self._rounds.gather():
                raise Overtaken(self._recorder.record)
            if time.time() >= min(look_at, nodes_at, stall_at, self._alerts.due, self._fallbacks.due):
                await self._look_around()
                await self._recorder.save(watch.job)
                self._alerts.check(watch.snapshot(), self._commentary.masked_cause)
                self._survey.update()
                self._fallbacks.check(self._commentary.cause)
                # A job that is ending anyway has nothing to gain from a node that comes back.
                nodes_at = await self._nodes.check(grace=0 if watch.job.destination() else None)
                if self._shards:
                    nodes_at = min(nodes_at, await self._shards.end_stuck_pods())
                if self._stall.due(watch.job, watch.roster) <= time.time():
                    await self._stall.check(watch.job, watch.roster, self._survey.latest_step)
                stall_at, looked_at = self._stall.due(watch.job, watch.roster), time.time()
                look_at = settled_at if settled_at > looked_at else math.inf
            limit = self._deadlines.next_limit(watch.job, watch.roster)
            wake_at = min(look_at, nodes_at, stall_at, self._alerts.due, limit[0] if limit else math.inf)
            wake_at = min(wake_at, self._fallbacks.due, self._rounds.due if self._rounds else math.inf)
            if await watch.wait(None if wake_at == math.inf else max(wake_at - time.time(), 0)):
                # Looking costs time in proportion to the pods, so a big job is looked at less often.
                look_at = min(look_at, looked_at + 0.2 + watch.job.size / 500)
                settled_at = time.time() + SETTLE_SECONDS + 1
            await watch.check()

    async def _take_up_round(self) -> None:
        if (rounds := self._rounds) is None:
            return
        await rounds.recall_deleted_pods()
        if rounds.number and not rounds.is_gathering and self._rules.has_callback:
            alert = recovery_alert(self._ref, self._rules)
            if alert.key not in self._rules.alerts_given:
                await rounds.orders_given()
                raise AlertDue(alert)

    def _judge(self) -> Verdict | None:
        job, roster = self._watch.job, self._watch.roster
        if superseded(job, self._rules):
            return Verdict(
                False, "superseded", f"was taken over by try {job.annotations[ADOPTED_BY]} of this task"
            )
        if (noted := self._recorder.record.verdict) and not (self._watch.gone or job.deleting):
            return noted
        rounds = self._rounds if not (self._watch.gone or job.deleting) else None
        if verdict := (rounds and rounds.judge()) or (
            self._watch.seen and job.judge(roster, self._rules.tolerance)
        ):
            return rounds.unless_gathering(verdict) if rounds else verdict
        if self._watch.gone or job.deleting:
            return GONE
        limit = self._deadlines.next_limit(job, roster)
        if limit and limit[0] <= time.time():
            return rounds.unless_gathering(limit[1]) if rounds else limit[1]
        return (
            self._stall.verdict(job, roster)
            or self._fallbacks.verdict
            or (self._shards.verdict if self._shards else None)
        )

    async def _confirmed(self) -> Verdict | None:
        """No verdict rests on a watch that may be behind."""
        watch = self._watch
        # A failure's pods are about to be deleted. This may take seconds, so it comes before the reads.
        if (verdict := self._judge()) and not (
            verdict.succeeded or verdict.code in ("superseded", "job-gone")
        ):
            await self._survey.finish(every_pod=False)
        if not (watch.job.at_rest or watch.gone):
            await watch.reread_job()
        if self._judge() is OUT_OF_TIME:
            return OUT_OF_TIME
        shards = watch.job.known_shards(watch.roster)
        unseen = (
            len(shards.done) < shards.total if shards else watch.roster.count("succeeded") < watch.job.size
        )
        if watch.roster.live or unseen:
            await watch.reread_pods()
        if not watch.job.at_rest:
            await self._look_around()
        elif (verdict := self._judge()) and verdict.succeeded:
            await watch.recall_deleted_pods()
        elif watch.job.ended_by_a_deletion(watch.roster):
            # It has failed either way. A success, above, is not taken on trust.
            try:
                await watch.recall_deleted_pods(ended_the_job=True)
            except VolcanoError as error:
                self._emit(warning(f"It is not known whether a deleted pod ended the job. {error}"))
        return self._judge()

    async def _look_around(self) -> None:
        snapshot, commentary = self._watch.snapshot(), self._commentary
        commentary.tell_phase(snapshot)
        self._recorder.update(snapshot)
        await commentary.tell_wait(snapshot)
        self._deadlines.note(commentary.cause, snapshot.now, nodes_are_known=commentary.nodes_are_known)
        snapshot = self._place.add_to(snapshot, commentary.cause)
        self._emit(self._update(snapshot, commentary.masked_cause))

    def _update(self, snapshot: Snapshot, cause: Cause | None) -> JobUpdate:
        self._telemetry.count_shards()
        record, uses = self._telemetry.record, self._telemetry.pods
        self._recorder.note_use(record.use.add_up(uses.values()))
        return JobUpdate(snapshot, cause, history=self._recorder.history, telemetry=record, uses=uses)

    async def _conclude(self, verdict: Verdict, conclusion: Conclusion) -> Outcome:
        snapshot, failure = await conclusion.run(verdict)
        if verdict.succeeded:
            await self._survey.finish(every_pod=True)
        if snapshot.job.at_rest:
            self._emit(Note(status_of(snapshot.job, snapshot.roster)[1]))
        cause = self._commentary.final_cause(failure.cause, verdict) if failure else None
        code, fault = cause.code if cause else verdict.code, failure.fault if failure else None
        fault = fault and replace(fault, code=code)
        if fault and (wait := self._commentary.cause) and code.endswith("-timeout"):
            fault = fault.after_waiting_for(wait.code)
        self._recorder.end(snapshot, code, None if verdict.succeeded else fault, verdict.gives_way_to)
        update, report = (
            self._update(snapshot, cause),
            safe_to_log(str(cause), self._secrets) if cause else "",
        )
        await self._recorder.save_end(snapshot.job, report)
        self._last_update = replace(update, final=True, succeeded=verdict.succeeded)
        self._emit(self._last_update)
        return Outcome(
            succeeded=verdict.succeeded,
            code=code,
            report=report,
            exit_code=fault.exit_code if fault else None,
            summary=Summary.of(update.history, snapshot.job.phase, snapshot.job.queue, update.telemetry),
            result=result_of(snapshot) if self._rules.wants_result and verdict.succeeded else None,
            telemetry=None if verdict.succeeded else update.telemetry,
        )
