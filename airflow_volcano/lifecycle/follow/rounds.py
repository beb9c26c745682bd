"""One round of a job whose runners keep its pods: gathers the gang, starts it, and stops it.

The first round begins by itself. Before a later one, the pods that were lost are made again, and the rest
wait. All that a new follower needs to go on is in the job's record and in the pods' orders.
"""

from __future__ import annotations

import asyncio
import math
import time
from collections.abc import Iterable
from dataclasses import replace

from airflow_volcano.cluster.client import Client
from airflow_volcano.cluster.resources import PODS
from airflow_volcano.diagnosis.blame import SAME_TIME_SECONDS
from airflow_volcano.diagnosis.wording import duration, some
from airflow_volcano.errors import ForbiddenError, VolcanoError
from airflow_volcano.kinds.commands import before_round, in_round
from airflow_volcano.kinds.job import Verdict
from airflow_volcano.kinds.pods import BY_SCHEDULER, NODE_NOTICE_SECONDS, Pod
from airflow_volcano.kinds.roster import Roster
from airflow_volcano.lifecycle.cleanup import delete_by_force
from airflow_volcano.lifecycle.follow.job_watch import JobWatch
from airflow_volcano.lifecycle.follow.nodes import NodeWatch
from airflow_volcano.lifecycle.follow.recorder import Recorder
from airflow_volcano.lifecycle.follow.runners import Runners
from airflow_volcano.lifecycle.history import NOT_RESTARTED
from airflow_volcano.lifecycle.polling import rounds
from airflow_volcano.lifecycle.records import Emit, Note, Recovered, Rules, warning
from airflow_volcano.lifecycle.recovery import LONGEST_BACKOFF
from airflow_volcano.runtime import orders
from airflow_volcano.runtime.orders import Order

#: How long runners that seem to be missing get to answer all the same.
MISSING_SECONDS = 2
#: How long a gang that is left as it is gets to print its stacks and its last words.
LAST_WORDS_SECONDS = 3
#: How long a new follower listens before it gives up on a gang that may have been ready all along.
FIRST_WORDS_SECONDS = 15


class Rounds:
    """It stands between a job's watch and its roster, which so holds one round's commands."""

    def __init__(self, client: Client, watch: JobWatch, nodes: NodeWatch, emit: Emit) -> None:
        self._client, self._watch, self._nodes, self._emit = client, watch, nodes, emit
        self._runners = Runners(client, watch.job.namespace, self._show)
        #: The pods that the cluster has now, and the UIDs of those that take part in this round, by name.
        self._pods = {name: member.pod for name, member in watch.roster.members.items() if not member.gone}
        self._members: dict[str, str] = {}
        self._removals: dict[str, asyncio.Task[None]] = {}
        self._lost: set[str] = set()
        self._order: Order | None = None
        self._ordered_at = 0.0
        self._began = self._gathered_at = time.time()
        self.is_halted = False
        #: Why this job can't go on to another round, once that is known.
        self.obstacle = ""
        watch.take_pod = self._pod_changed

    def begin(self, recorder: Recorder, rules: Rules) -> None:
        """Take up the round that the record names."""
        self._recorder, self._rules, self._start = recorder, rules, recorder.record.start
        self.number, last, self._order = recorder.submission.round, self._order, None
        self._members, self._watch.roster, self.is_halted = {}, Roster(), False
        self._newest_pod_at = self._start.newest_pod_at if self._start else _whole_by(self._pods.values())
        if self.is_gathering:
            stop = Order(self.number - 1, orders.STOP, self._lease)
            # An order that was given just now lasts long enough. To renew it takes a write to each pod.
            is_fresh = time.time() < self._ordered_at + rules.runner_patience / 4
            self._order = last if last and last.place == stop.place and is_fresh else stop
        elif not recorder.record.verdict:
            self._order = Order(self.number, orders.START, 0)
        for pod in list(self._pods.values()):
            self._pod_changed(pod, False)

    def close(self) -> None:
        self._runners.close()
        for removal in self._removals.values():
            removal.cancel()

    @property
    def is_gathering(self) -> bool:
        return self._start is not None and self._start.began_at is None

    @property
    def kept(self) -> list[Pod]:
        """The pods whose runners are still there."""
        return [pod for pod in self._pods.values() if pod.has_run and not self._is_out(pod)]

    @property
    def present(self) -> list[Pod]:
        return list(self._pods.values())

    @property
    def due(self) -> float:
        """When `gather` has something to do, if nothing changes."""
        if not (self._start and self.is_gathering):
            return math.inf
        return self._start.not_before if self._start.not_before > self._gathered_at else self._give_up_at

    def judge(self) -> Verdict | None:
        """What Volcano's policies would make of the round. Such a job has none."""
        job, roster = self._watch.job, self._watch.roster
        if job.failing or job.suspended or job.phase == "Terminated":
            return None
        if self.is_gathering:
            for member in [member for member in roster.members.values() if member.lost]:
                self._lost.add(member.pod.uid)
                self._show(member.pod.name)
            why = self._why_not_gathered()
            return Verdict(False, NOT_RESTARTED, f"can't start again in place: {why}") if why else None
        if job.phase in ("Completing", "Completed") and not self._successors:
            return None
        if roster.count("failed") and job.rounds == "dead-rank":
            return Verdict(
                False, "dead-rank", "can no longer succeed: a pod failed, and no policy handles that"
            )
        # As Volcano does, wait for a deleted pod to go. By then it is known if the whole job was stopped.
        killed = (m for m in roster.members.values() if m.fate == "killed") if roster.count("killed") else ()
        if roster.count("failed") or any(member.gone or member.pod.disruption for member in killed):
            return Verdict(False, "job-terminated", "was terminated")
        return None

    def unless_gathering(self, verdict: Verdict) -> Verdict:
        """What keeps a round from beginning is no verdict on the work. A new job gets its own."""
        job = self._watch.job
        is_stopped = job.failing or job.suspended or job.phase == "Terminated"
        if not self.is_gathering or is_stopped or verdict.code in (NOT_RESTARTED, "execution-timeout"):
            return verdict
        return Verdict(False, NOT_RESTARTED, f"can't start again in place: it {verdict.summary}")

    async def recall_deleted_pods(self) -> None:
        """Those that went while nobody followed the job. Their successors wait for the next round."""
        watch = self._watch
        if self._newest_pod_at < math.inf and not self.is_gathering:
            # Volcano itself deletes the pods of a job that is at rest, but makes none again.
            await watch.recall_replaced_pods(self._successors, only_those=watch.job.at_rest)

    async def gather(self) -> bool:
        """Start the round if the gang is whole, and no earlier command is left. Tells whether it has."""
        start, job = self._start, self._watch.job
        if not (start and self.is_gathering):
            return False
        self._gathered_at = time.time()
        ready = [pod for pod in self.kept if self._members.get(pod.name) == pod.uid]
        states = [self._runners.states.get(pod.uid) for pod in ready]
        if self._gathered_at < start.not_before or sum(bool(s and s.is_over) for s in states) < job.size:
            return False
        began = replace(
            start,
            began_at=time.time(),
            newest_pod_at=max(pod.created_at or 0 for pod in ready),
            quiet_at=max(state.ended_at for state in states if state),
        )
        if not await self._recorder.begin_round(began):
            self.obstacle = "its record can't be saved on the job"
            return False
        code = self._rules.history[-1].code
        text = f"The commands start again in place, {duration(time.time() - self._since)} after they stopped."
        self._emit(Recovered(text, code=code, queue=job.queue))
        return True

    async def halt(self) -> bool:
        """Stop the commands, or leave them if they may be held. False unless all runners answer."""
        rules = self._rules
        order = self.command(orders.STAY if rules.hold_seconds else orders.STOP, self._lease)
        async for spent in rounds(math.inf, longest_pause=0.1):
            await self._nodes.check(grace=0)
            self._lost |= {m.pod.uid for m in self._watch.roster.members.values() if m.lost}
            silent = [pod.name for pod in self.kept if not self._runners.has_answered(pod, order)]
            if not silent:
                await asyncio.sleep(LAST_WORDS_SECONDS if order.verb == orders.STAY else 0)
                self.is_halted = True
                return True
            if isinstance(self._runners.error, ForbiddenError):
                self.obstacle = f"its runners can't be given orders. {self._runners.error}"
            elif spent > MISSING_SECONDS and self._runners.seem_missing:
                self.obstacle = "its pods have no runner"
            elif spent > min(NODE_NOTICE_SECONDS + 15, rules.runner_patience):
                self.obstacle = f"the runner of {some(sorted(silent))} does not answer"
            if self.obstacle or self._watch.gone:
                break
        return False

    def command(self, verb: str, seconds: float) -> Order:
        """For every pod, also those that come later."""
        order = self._order = Order(self.number, verb, seconds)
        self._ordered_at = time.time()
        for pod in self._pods.values():
            self._tell(pod)
        return order

    def show_pods_as_they_are(self) -> None:
        """There is no next round. What remains is to wait for the pods to go."""
        watch, earlier = self._watch, self._watch.roster
        self._order, watch.roster, watch.take_pod = None, Roster(), watch.observe
        self.close()
        for member in (member for member in earlier.members.values() if member.gone):
            watch.roster.remember(member)
        for pod in self._pods.values():
            was = earlier.members.get(pod.name)
            is_lost = was is not None and was.lost and was.pod.uid == pod.uid
            watch.observe(was.pod if was and is_lost else pod, gone=False)

    async def orders_given(self) -> None:
        """Before following pauses."""
        await self._runners.flush(self._rules.runner_patience / 4)

    async def end_failed_pods(self) -> None:
        """For a job that is kept. Volcano keeps its failed pods, with their logs, and deletes the rest."""
        failed = [member.pod.name for member in self._watch.roster.failed]
        for pod in (pod for pod in self.kept if pod.name in failed):
            self._runners.tell(pod, Order(self.number, orders.EXIT, 0))
        async for _ in rounds(10, longest_pause=0.2):
            if all(pod.ended or pod.uid in self._lost for pod in self.present if pod.name in failed):
                return

    @property
    def _since(self) -> float:
        return (self._recorder.submission.submitted_at or 0) if self._start else 0

    @property
    def _give_up_at(self) -> float:
        since = max(self._since, self._start.not_before if self._start else 0)
        patience = self._rules.replace_pod_seconds
        return max(since + patience, self._began + min(patience, FIRST_WORDS_SECONDS))

    @property
    def _successors(self) -> dict[str, Pod]:
        """The pods that were made in the place of one of this round's. One may have started by itself."""
        return {name: pod for name, pod in self._pods.items() if self._members.get(name) != pod.uid}

    @property
    def _lease(self) -> float:
        """For how long a runner waits for the next round. The fraction makes the order a new one."""
        rules = self._rules
        return rules.replace_pod_seconds + LONGEST_BACKOFF + rules.runner_patience + time.time() % 1

    def _why_not_gathered(self) -> str:
        assert self._start
        for pod in (pod for pod in self._pods.values() if pod.uid not in self._start.replaces):
            if pod.disruption and pod.disruption[0] == BY_SCHEDULER:
                return f"pod {pod.name} was preempted"
            if pod.ended and not pod.deleted_at:
                return f"pod {pod.name} has ended"
        if self._watch.job.at_rest or not self.kept:
            return "none of its pods is left"
        if time.time() >= self._give_up_at:
            limit = f"{self._rules.replace_pod_seconds:g} s ([volcano] replace_pod_seconds)"
            return f"its pods were not all ready within {limit}"
        return self.obstacle

    def _is_out(self, pod: Pod) -> bool:
        replaced = self._start is not None and pod.uid in self._start.replaces
        return (
            replaced
            or pod.uid in self._lost
            or bool(pod.deleted_at)
            or pod.ended
            or pod.exited_0
            or pod.failed
        )

    def _pod_changed(self, pod: Pod, gone: bool) -> None:
        before = self._pods.get(pod.name)
        if before and before.uid != pod.uid:
            if gone or (pod.created_at or 0) < (before.created_at or 0):
                return
            self._pod_changed(before, True)
        self._pods[pod.name] = pod
        if not self._start:
            self._newest_pod_at = min(self._newest_pod_at, _whole_by([pod]))
        self._show(pod.name, gone=gone)
        if gone:
            del self._pods[pod.name]
            self._runners.states.pop(pod.uid, None)
        if gone or pod.ended:
            self._runners.forget(pod.uid)
        else:
            self._runners.listen(pod)
            self._tell(pod)

    def _show(self, name: str, *, gone: bool = False) -> None:
        """Put a pod into the roster, if it takes part in this round."""
        pod, watch = self._pods[name], self._watch
        if self.is_gathering:
            self._show_while_gathering(pod, gone=gone)
        elif self._takes_part(pod):
            state = self._runners.states.get(pod.uid)
            command = state if state and state.round == self.number else None
            began_at = (self._start and self._start.began_at) or 0
            watch.observe(in_round(pod, command, self._since, began_at), gone=gone)
        watch.wake()

    def _show_while_gathering(self, pod: Pod, *, gone: bool) -> None:
        if not (gone or self._is_out(pod)):
            self._members[pod.name] = pod.uid
            self._watch.observe(before_round(pod, self._since), gone=False)
            return
        if self._members.pop(pod.name, None):
            self._watch.roster.forget(pod.name)
        fault = self._rules.history[-1].fault
        is_listed = self._start is not None and pod.uid in self._start.replaces
        was_lost = is_listed and bool(pod.node_silent_since or (fault and pod.node in fault.lost_nodes))
        is_lost = was_lost or pod.uid in self._lost
        if not gone and pod.uid not in self._removals and (is_lost or (is_listed and not pod.deleted_at)):
            self._removals[pod.uid] = asyncio.create_task(self._remove(pod, by_force=is_lost))

    def _takes_part(self, pod: Pod) -> bool:
        """A later pod is the successor of one that has gone, and waits for the next round."""
        if pod.name not in self._members and (pod.created_at or 0) <= self._newest_pod_at:
            self._members[pod.name] = pod.uid
        return self._members.get(pod.name) == pod.uid

    def _tell(self, pod: Pod) -> None:
        if not self._order or self._is_out(pod):
            return
        if self._order.verb != orders.START or self._members.get(pod.name) == pod.uid:
            self._runners.tell(pod, self._order)

    async def _remove(self, pod: Pod, *, by_force: bool) -> None:
        """Volcano makes a pod again once the old one is gone."""
        namespace = self._watch.job.namespace
        try:
            if by_force:
                await delete_by_force(self._client, namespace, pod)
                text = (
                    "was deleted by force, to free its name. If the node is only cut off, it may still run."
                )
                self._emit(warning(f"Pod {pod.name} on lost node {pod.node} {text}"))
            elif await self._client.delete(PODS, namespace, pod.name, pod.uid):
                self._emit(Note(f"Pod {pod.name} was deleted, so that Volcano makes it again."))
        except VolcanoError as error:
            self.obstacle = f"pod {pod.name} can't be deleted. {error}"
            self._watch.wake()


def _whole_by(pods: Iterable[Pod]) -> float:
    """A gang has all its pods before one gets a node. Both times are by the API server's clocks."""
    return min((pod.scheduled_at or math.inf for pod in pods), default=math.inf) + SAME_TIME_SECONDS
