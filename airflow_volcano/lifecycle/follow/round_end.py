"""What follows a failed round: another in the same job, or a hold for somebody to look at it."""

from __future__ import annotations

import math
import shlex
import time
from collections.abc import Callable
from dataclasses import dataclass

from airflow_volcano.cluster.shared import SharedClient
from airflow_volcano.diagnosis.wording import duration, some
from airflow_volcano.lifecycle.follow.cluster_state import read_cluster_state
from airflow_volcano.lifecycle.follow.job_watch import JobWatch
from airflow_volcano.lifecycle.follow.recorder import Recorder
from airflow_volcano.lifecycle.follow.rounds import Rounds
from airflow_volcano.lifecycle.history import RoundStart
from airflow_volcano.lifecycle.jobs import superseded
from airflow_volcano.lifecycle.records import Alert, AlertDue, Emit, Note, Outcome, Rules, warning
from airflow_volcano.lifecycle.recovery import Resubmit, decide, recovery_count
from airflow_volcano.runtime import orders

#: Each is kept in an annotation on the job.
MOST_ROUNDS = 40
_NEVER_HELD = ("preempted", "superseded", "job-gone", "execution-timeout", "schedule-timeout")


@dataclass
class RoundEnd:
    """For a round that has its outcome."""

    client: SharedClient
    watch: JobWatch
    rounds: Rounds
    recorder: Recorder
    rules: Rules
    emit: Emit

    async def restart(self, outcome: Outcome) -> bool:
        """Put the next round on record, if there is to be one in this job."""
        decision = decide(outcome, self.rules)
        if not isinstance(decision, Resubmit) or self.recorder.submission.was_withdrawn:
            return False
        fault, kept = outcome.fault, {pod.uid: pod for pod in self.rounds.kept}
        kept = {
            uid: pod for uid, pod in kept.items() if pod.node not in (*fault.bad_nodes, *fault.lost_nodes)
        }
        why_not = await self._why_not_in_place(outcome, decision) or (
            "" if kept else "none of its pods can stay"
        )
        # A pod that has not run yet is the successor of one that has gone.
        old = [pod for pod in self.rounds.present if pod.uid not in kept and (pod.has_run or pod.ended)]
        new = self.watch.job.size - len(kept)
        # The scheduler sets the pace where a pod has to be made again.
        start = RoundStart(tuple(pod.uid for pod in old), not_before=0 if new else decision.at)
        if not why_not and not await self.recorder.next_round(start):
            why_not = "its record can't be saved on the job"
        if why_not:
            self.emit(Note(f"The gang can't start again in its own job, since {why_not.removesuffix('.')}."))
            return False
        plan = f"{len(kept):,} pods keep their nodes, and wait for {new:,} more" if new else "no pod moves"
        pause = start.not_before - time.time()
        plan += f". It first pauses for {duration(pause)}, because it ran for less than 5 minutes" * (
            pause > 1
        )
        count = recovery_count(decision.rules)
        self.emit(warning(f"{outcome.report}\n{count}: the gang starts again in its own job, and {plan}."))
        return True

    async def hold(self, outcome: Outcome, on_change: Callable[[], None]) -> None:
        """Keep the pods of a gang that has failed for good, if that is wanted."""
        rules, recorder = self.rules, self.recorder
        is_wanted = not (
            outcome.succeeded or outcome.code in _NEVER_HELD or outcome.exit_code in rules.skip_on_exit_codes
        )
        if not (rules.hold_seconds and is_wanted) or isinstance(decide(outcome, rules), Resubmit):
            return
        why_not = self.rounds.obstacle or (
            "" if self.rounds.is_halted and self.rounds.kept else "none of them runs"
        )
        if why_not and recorder.record.held_until:
            recorder.end_hold(min(time.time(), recorder.record.held_until))
        elif why_not:
            self.emit(warning(f"The pods are not held, since {why_not.removesuffix('.')}."))
        else:
            await self._hold(outcome, on_change)

    async def _hold(self, outcome: Outcome, on_change: Callable[[], None]) -> None:
        rules, recorder, watch = self.rules, self.recorder, self.watch
        is_new = not recorder.record.held_until
        until = recorder.record.held_until or min(
            time.time() + (rules.hold_seconds or 0), rules.deadline or math.inf
        )
        await recorder.hold(watch.job, self.rounds.kept, until)
        self.rounds.command(orders.HOLD, max(until - time.time(), 0))
        on_change()
        alert = self._held(outcome, until)
        if is_new:
            self.emit(warning(f"{outcome.report}\n{alert.message}"))
        if rules.has_callback and alert.key not in rules.alerts_given:
            await self.rounds.orders_given()
            raise AlertDue(alert)
        while time.time() < until and self.rounds.kept and not (watch.gone or superseded(watch.job, rules)):
            await watch.wait(until - time.time())
        recorder.end_hold(min(time.time(), until))
        on_change()

    def _held(self, outcome: Outcome, until: float) -> Alert:
        job, kept, culprit = self.watch.job, self.rounds.kept, outcome.fault.pod or outcome.fault.suspect
        pod = min(kept, key=lambda pod: (pod.name != culprit, not job.is_leader(pod), pod.name))
        words = ["kubectl", "exec", "-it", "-n", job.namespace, pod.name, "-c", pod.work[0].name, "--", "sh"]
        message = (
            f"{job.title} has failed. Its pods are held for {duration(until - time.time())}, and then the "
            f"task fails. To end that sooner, mark it as failed. To look around: {shlex.join(words)}"
        )
        return Alert("held", message, job.name, outcome.code, job.uid)

    async def _why_not_in_place(self, outcome: Outcome, decision: Resubmit) -> str:
        job, fault = self.watch.job, outcome.fault
        if self.rounds.obstacle:
            return self.rounds.obstacle
        if self.watch.gone or job.deleting or job.at_rest or job.destination() or not self.rounds.is_halted:
            return "that has ended"
        if fault.code == "preempted":
            return "a gang that is preempted has to give up its nodes"
        if decision.rules.memory != self.rules.memory:
            return "it needs more memory"
        if self.rounds.number >= MOST_ROUNDS:
            return f"it has done so {MOST_ROUNDS} times"
        if blamed := set(fault.bad_nodes) - set(fault.lost_nodes):
            if (nodes := (await read_cluster_state(self.client, job.namespace)).nodes) is not None:
                blamed &= {node.name for node in nodes if not (node.cordoned or node.not_ready_since)}
            return f"only a new job can be kept off node {some(sorted(blamed))}" if blamed else ""
        return ""
