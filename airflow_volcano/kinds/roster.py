"""What became of every pod of a job, kept up to date at a constant cost per update."""

from __future__ import annotations

from collections import Counter, deque
from collections.abc import Collection
from copy import copy
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple, get_args

from airflow_volcano.kinds.pods import NODE_LOST, Pod
from airflow_volcano.kinds.shards import Indexes

#: `failed` includes one that its node stopped or lost;
#: `killed` means that it was deleted before its work had ended.
Fate = Literal["queued", "starting", "running", "succeeded", "failed", "killed"]
#: How long after a disrupted pod's grace period its peers may still be saving their work.
AGREEMENT_SECONDS = 60
FATES: tuple[Fate, ...] = get_args(Fate)
ENDED: tuple[Fate, ...] = ("succeeded", "failed", "killed")


@dataclass(frozen=True, slots=True)
class Member:
    """One pod of a gang, and what became of it."""

    pod: Pod
    fate: Fate
    #: Counts up with each change of fate in the job. It orders ends that fall within one second.
    order: int
    gone: bool = False
    #: The same count, from when it was first seen with no process left.
    stopped: int | None = None

    @property
    def lost(self) -> bool:
        """Its node did not come back in time. For all we know, it still runs there."""
        return self.pod.disruption is not None and self.pod.disruption[0] == NODE_LOST

    @property
    def live(self) -> bool:
        return not (self.gone or self.pod.ended or self.lost)

    @property
    def lingering(self) -> bool:
        """Its work is over, but its controller can't tell: a sidecar keeps it alive, or its node is lost."""
        held = any(c.sidecar and not c.init and c.exit is None for c in self.pod.containers)
        return (
            (held or self.lost) and not (self.gone or self.pod.ended) and self.fate in ("succeeded", "failed")
        )


class ShardError(NamedTuple):
    """How a shard's pod failed. A later pod's is the greater."""

    created_at: float
    #: Completes "Shard 7 …".
    story: str
    #: Its exception, or else its last line.
    words: str = ""


class Stay(NamedTuple):
    """One pod on its node."""

    role: str
    start: float
    end: float | None


class Roster:
    """Remembers pods after their deletion: Volcano removes a failed pod within milliseconds."""

    def __init__(self) -> None:
        #: The latest pod of each name.
        self.members: dict[str, Member] = {}
        #: Pods that a newer one of the same name replaced, oldest first.
        self.replaced: deque[Member] = deque(maxlen=64)
        #: Members that failed, restarted or can't start a container, by name.
        self.troubled: dict[str, Member] = {}
        #: Members that have a node and don't run yet, the longest waiting first.
        self.starting: dict[str, Member] = {}
        #: Live members that have a node and are not ready: those whose node may be dead.
        self.unready: dict[str, Member] = {}
        #: Pods that were deleted or disrupted and never finished their work, the latest of each rank.
        self.cut_short: dict[tuple[str, int], Member] = {}
        #: When the first pod got its node.
        self.placed_at: float | None = None
        #: The shards of which a pod has succeeded, has failed by itself, or has exited 0 when told to stop.
        self.finished = self.faulted = self.unfinished = Indexes()
        #: The latest error of each shard.
        self.errors: dict[int, ShardError] = {}
        #: By UID, the pods that `retire` has dropped. Whoever counts their time empties it.
        self.retired: dict[str, Stay] = {}
        self.live = 0
        self.lingering = 0
        self._fates: Counter[tuple[str | None, Fate]] = Counter()
        self._order = 0
        self._early_restarts: dict[str, int] = {}

    def observe(self, pod: Pod, *, gone: bool = False) -> Member:
        before = self.members.get(pod.name)
        if before and before.pod.uid != pod.uid:
            stale = gone or any(member.pod.uid == pod.uid for member in self.replaced)
            if stale or (pod.created_at or 0) < (before.pod.created_at or 0):
                return before
            self._tally(before, -1)
            self.replaced.append(replace(before, fate=_fate(before.pod, before, True), gone=True))
            before = None
        elif before:
            # A list and a watch may overtake each other, and a pod never comes back to life.
            if before.gone or (before.pod.ended and not pod.ended and not gone):
                return before
            self._tally(before, -1)
            # The kubelet's final delete moves the time to the present.
            pod = replace(pod, deleted_at=before.pod.deleted_at or pod.deleted_at)
            if before.lost or (pod.deleted_at and not pod.disruption):
                pod = replace(pod, disruption=before.pod.disruption, disrupted_at=before.pod.disrupted_at)
        fate = _fate(pod, before, gone)
        self._order += 1
        order = before.order if before and before.fate == fate else self._order
        if before is None and fate == "failed":
            order = 0  # A list's order is that of the names. In a tie, the failure caused the deletion.
        over = gone or (fate in ENDED and pod.winding_up)
        stopped = (before and before.stopped) or (self._order if over else None)
        member = self.members[pod.name] = Member(pod, fate, order, gone, stopped)
        self._tally(member, +1)
        if fate == "running" and (before is None or before.fate != "running"):
            # Whatever restarted up to now did so while the gang was incomplete, or unobserved.
            self._early_restarts = {
                m.pod.uid: m.pod.restarts for m in (*self.troubled.values(), member) if m.fate == "running"
            }
        self._index(member)
        return member

    def _index(self, member: Member) -> None:
        pod, fate = member.pod, member.fate
        self.placed_at = min(filter(None, (self.placed_at, pod.scheduled_at)), default=None)
        if pod.is_shard and pod.ended and fate == "succeeded":
            self.finished |= Indexes.of([pod.index])
        elif pod.is_shard and fate != "succeeded" and fate in ENDED and pod.exited_0:
            self.unfinished |= Indexes.of([pod.index])
        elif pod.is_shard and fate == "failed" and not pod.interrupted:
            self.faulted |= Indexes.of([pod.index])
        if fate == "succeeded":
            self.cut_short.pop((pod.role, pod.index), None)
        elif fate in ENDED and (pod.interrupted or pod.exited_0):
            self.cut_short[pod.role, pod.index] = member
        # Even one whose containers have exited: its controller waits until the kubelet reports the phase.
        unready = member.live and bool(pod.node) and (pod.not_ready or fate != "running")
        unwell = fate == "failed" or (member.live and any(c.stuck or c.restarts for c in pod.containers))
        for index, belongs in (
            (self.troubled, unwell),
            (self.starting, fate == "starting"),
            (self.unready, unready),
        ):
            if belongs:
                index[pod.name] = member
            else:
                index.pop(pod.name, None)

    def lose(self, member: Member, why: str, since: float) -> None:
        """Give up on a pod whose node does not answer."""
        self.observe(replace(member.pod, disruption=(NODE_LOST, why), disrupted_at=since))

    def remember(self, member: Member) -> None:
        """Add a pod that an earlier follower saw, and that the cluster may have forgotten."""
        pod, latest = member.pod, self.members.get(member.pod.name)
        rank = (m for m in self.members.values() if (m.pod.role, m.pod.index) == (pod.role, pod.index))
        if any(m.fate == "succeeded" and m.pod.uid != pod.uid for m in rank):
            return
        if latest is None:
            self.members[pod.name] = member = replace(member, gone=True, order=0)
            self._tally(member, +1)
            self._index(member)
        elif latest.pod.uid != pod.uid:
            self.replaced.appendleft(member := replace(member, gone=True, order=0))
            self.cut_short.setdefault((pod.role, pod.index), member)
        elif pod.disruption and not latest.pod.disruption:
            self.observe(replace(latest.pod, disruption=pod.disruption, disrupted_at=pod.disrupted_at))

    def forget(self, name: str) -> None:
        """Drop a member, as if it had never been seen."""
        self._tally(member := self.members.pop(name), -1)
        for index in (self.troubled, self.starting, self.unready):
            index.pop(name, None)
        if self.cut_short.get(rank := (member.pod.role, member.pod.index)) is member:
            del self.cut_short[rank]

    def retire(self, name: str) -> None:
        """Drop a shard's pod that has ended."""
        pod = self.members[name].pod
        self.forget(name)
        if start := pod.node and (pod.scheduled_at or pod.created_at):
            self.retired[pod.uid] = Stay(pod.role, start, pod.finished_at or pod.deleted_at or start)

    def stopped_with(self, member: Member, roles: Collection[str]) -> bool:
        """Whether these roles exited 0 just after its disruption, as ranks do that agree to stop."""
        pod = member.pod
        if not (pod.interrupted and pod.has_run and pod.disrupted_at):
            return False
        done = (
            m.pod.finished_at or 0
            for m in self.members.values()
            if m.fate == "succeeded" and m.pod.role in roles
        )
        return (
            pod.disrupted_at
            <= max(done, default=0)
            <= max(pod.disrupted_at, pod.delete_by or 0) + AGREEMENT_SECONDS
        )

    def running_since(self, least: int) -> float | None:
        """When the last pod started, if at least so many run or have ended and none is about to start."""
        if self.starting or not self.count("running") or self.count("running", "succeeded", "failed") < least:
            return None
        return max(m.pod.started_at or 0 for m in self.members.values() if m.fate == "running") or None

    def is_spare(self, pod: Pod) -> bool:
        """Whether the job goes on without this pod, as others of its role have shown that they can start."""
        return (pod.expendable or pod.is_shard) and self.count("running", "succeeded", role=pod.role) > 0

    def copy(self) -> Roster:
        twin = Roster()
        vars(twin).update({name: copy(value) for name, value in vars(self).items()})
        return twin

    def restarts_since_all_started(self, pod: Pod) -> int:
        return pod.restarts - self._early_restarts.get(pod.uid, 0)

    def count(self, *fates: Fate, role: str | None = None) -> int:
        return sum(self._fates[role, fate] for fate in fates)

    @property
    def failed(self) -> list[Member]:
        """The members that failed by themselves, the first to fail first."""
        return sorted((m for m in self.troubled.values() if m.fate == "failed"), key=_time_of_failure)

    def _tally(self, member: Member, step: int) -> None:
        self._fates[None, member.fate] += step
        self._fates[member.pod.role, member.fate] += step
        self.live += step * member.live
        self.lingering += step * member.lingering


def _fate(pod: Pod, before: Member | None, gone: bool) -> Fate:
    # The kubelet may report an exit before it says that it caused it.
    mistaken = before and before.fate == "succeeded" and not before.pod.ended and pod.interrupted
    if before and before.fate in ENDED and not mistaken:
        # A deletion that comes between an exit and the kubelet's report of it is not what ended the pod.
        if before.fate != "killed" or not _ended_before_deletion(pod, or_with_it=False):
            return before.fate
    elif (gone or pod.deleted_at) and not _ended_before_deletion(pod, or_with_it=before is None):
        return "killed"
    if pod.succeeded:
        return "succeeded"
    if pod.failed or (pod.disruption and pod.disruption[0] == NODE_LOST):
        return "failed"
    if pod.started:
        return "running"
    return "starting" if pod.node else "queued"


def _ended_before_deletion(pod: Pod, *, or_with_it: bool) -> bool:
    """Timestamps are whole seconds, so a tie is settled by whether the exit looks like a signal's work."""
    if pod.interrupted or not (pod.succeeded or pod.failed):
        return False
    exits = [c.exit for c in ([pod.culprit] if pod.culprit else pod.work) if c.exit]
    finished = pod.finished_at
    if pod.deleted_at is None or not finished:
        return pod.deleted_at is None or or_with_it
    signalled = any(end.code in (137, 143) and end.reason != "OOMKilled" for end in exits)
    return finished < pod.deleted_at or (or_with_it and finished == pod.deleted_at and not signalled)


def _time_of_failure(member: Member) -> tuple[float, int]:
    culprit = member.pod.culprit
    return (culprit and culprit.exit and culprit.exit.finished_at) or 0, member.order
