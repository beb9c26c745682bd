"""Counts each pod's cores and accelerators for the time that it had its node."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence

from airflow_volcano.kinds.job import Job
from airflow_volcano.kinds.pods import Pod
from airflow_volcano.kinds.roster import Member, Roster, Stay
from airflow_volcano.lifecycle.history import Held, Submission


class HeldCounter:
    """Goes on from what an earlier follower has stored, since the cluster forgets deleted pods."""

    def __init__(self, earlier: Submission) -> None:
        self._earlier, self._restarts = earlier.held or Held(), earlier.restart_count
        self._stays: dict[str, Stay] = {}
        #: For each role, the seconds of the pods that have since been replaced.
        self._replaced: dict[str, float] = defaultdict(float)
        self._latest = self._earlier.until
        self._unseen_until: float | None = None

    def count(self, job: Job, roster: Roster, now: float, *, ended_at: float | None = None) -> Held:
        """`ended_at` closes the count."""
        self._observe(job, roster, now)
        since, stays = self._earlier.until, list(self._stays.values())
        if ended_at:
            stays += self._missed(job, roster, ended_at)
        until = self._latest = max([self._latest, ended_at or 0, *(s.end or s.start for s in stays)])
        seconds, pods = defaultdict(float, self._replaced), Counter[str]()
        for stay in stays:
            seconds[stay.role] += max((stay.end or until) - max(stay.start, since), 0)
            pods[stay.role] += stay.end is None and not ended_at
        total = defaultdict(float, self._earlier.up_to(self._unseen_until or since))
        for name, amount in _times(job, seconds).items():
            total[name] += amount
        return Held(_rounded(total), until, _rounded(_times(job, pods)))

    def _observe(self, job: Job, roster: Roster, now: float) -> None:
        placed = {member.pod.uid: member for member in roster.members.values() if member.pod.node}
        if self._unseen_until is None and placed:
            # After a restart that nobody saw, the earlier pods count until their successors had nodes.
            since = min(member.pod.scheduled_at or 0 for member in placed.values())
            self._unseen_until = since if job.restarts > self._restarts else 0
        # Our clock may be behind the cluster's.
        now = max([now, self._latest, *(_end(member, 0) for member in placed.values() if not member.live)])
        known = {member.pod.uid: member for member in roster.replaced if member.pod.node}
        self._stays |= roster.retired
        roster.retired.clear()
        for uid in self._stays.keys() - placed.keys():
            stay = self._stays.pop(uid)
            end = stay.end or (_end(known[uid], now) if uid in known else now)
            self._replaced[stay.role] += max(end - max(stay.start, self._earlier.until), 0)
            self._latest = max(self._latest, end)
        for uid, member in placed.items():
            if uid not in self._stays or self._stays[uid].end is None:
                start = member.pod.scheduled_at or member.pod.created_at or now
                self._stays[uid] = Stay(member.pod.role, start, None if member.live else _end(member, now))

    def _missed(self, job: Job, roster: Roster, ended_at: float) -> list[Stay]:
        """The pods of the gang that were deleted while nobody followed it."""
        start = roster.placed_at or self._earlier.until
        seen = Counter(member.pod.role for member in roster.members.values())
        return [
            Stay(role.name, start, ended_at)
            for role in (job.roles if start else ())
            for _ in range(min(role.replicas, job.min_available) - seen[role.name])
        ]


def holding_of(job: Job, pods: Sequence[Pod]) -> dict[str, float]:
    return _rounded(_times(job, Counter(pod.role for pod in pods)))


def _times(job: Job, by_role: Mapping[str, float]) -> dict[str, float]:
    """The cores and accelerators of a pod of each role, times that role's factor."""
    total, accelerators = defaultdict[str, float](float), job.accelerators
    for role in job.roles:
        for name, amount in {"cpu": role.requests.get("cpu", 0), **accelerators.get(role.name, {})}.items():
            total[name] += amount * by_role.get(role.name, 0)
    return total


def _end(member: Member, now: float) -> float:
    exits = [c.exit.finished_at or 0 for c in member.pod.containers if c.exit and not c.init]
    return (max(exits, default=0) if member.pod.winding_up else 0) or now


def _rounded(amounts: dict[str, float]) -> dict[str, float]:
    return {name: round(amount, 3) for name, amount in amounts.items() if amount}
