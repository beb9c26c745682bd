"""How long a job may wait: the three timeouts, and the grace for a fault that may pass."""

from __future__ import annotations

import time
from collections.abc import Iterator

from airflow_volcano.diagnosis.cause import Cause
from airflow_volcano.kinds.job import Job, Verdict
from airflow_volcano.kinds.roster import Fate, Roster
from airflow_volcano.lifecycle.history import NOWHERE_TO_FIT
from airflow_volcano.lifecycle.records import Rules

Limit = tuple[float, Verdict]
OUT_OF_TIME = Verdict(False, "execution-timeout", "ran out of time")
#: How long a recovery's job waits for other nodes before it may use a bad one again.
AVOID_SECONDS = 600

_WAITS_FOR_NODES = frozenset(
    {"cluster-full", "untolerated-taint", "topology-unsatisfied", "volume-unavailable", "unschedulable"}
)
_PLACED: tuple[Fate, ...] = ("starting", "running", "succeeded", "failed")


class Deadlines:
    """A job's time limits. They count from the cluster's timestamps, so a restart of ours moves none."""

    def __init__(self, rules: Rules) -> None:
        self._rules = rules
        self._placed = False
        self._cause: Cause | None = None
        self._nodes_are_known = True
        self._ending_since: float | None = None
        self._awaited: Limit | None = None
        self._fault: tuple[float, Cause] | None = None

    def note(self, cause: Cause | None, now: float, *, nodes_are_known: bool = True) -> None:
        self._cause, self._nodes_are_known = cause, nodes_are_known
        if cause is None or cause.severity == "waiting":
            self._fault = None
        else:
            self._fault = self._fault[0] if self._fault else now, cause

    def next_limit(self, job: Job, roster: Roster) -> Limit | None:
        return min(self._limits(job, roster), key=lambda limit: limit[0], default=None)

    def _limits(self, job: Job, roster: Roster) -> Iterator[Limit]:
        rules = self._rules
        self._placed |= job.has_run or job.restarts > 0 or any(map(roster.count, _PLACED))
        if rules.deadline is not None:
            yield rules.deadline, OUT_OF_TIME
        # A pod on a dead node never goes, and Volcano would wait for it for ever.
        ending = job.destination()
        self._ending_since = (self._ending_since or time.time()) if ending else None
        if ending and self._ending_since and (verdict := ending.judge(roster, rules.tolerance)):
            yield self._ending_since + rules.fault_grace, verdict
        if awaited := job.awaited_action(roster, rules.tolerance):
            if self._awaited is None or self._awaited[1] != awaited[1]:
                self._awaited = time.time() + awaited[0] + rules.fault_grace, awaited[1]
            yield self._awaited
        else:
            self._awaited = None
        if job.at_rest or ending:
            return
        # The cluster's timestamps are rounded down, hence the added second.
        if rules.schedule_timeout is not None and job.created_at and not self._placed:
            summary = f"got no nodes within {rules.schedule_timeout:g} s"
            yield (
                job.created_at + 1 + rules.schedule_timeout,
                Verdict(False, "schedule-timeout", summary),
            )
        # A pod whose runner waits for its gang has started.
        starting = (m.pod for m in roster.starting.values() if not (roster.is_spare(m.pod) or m.pod.actual))
        pod = next(starting, None)
        if rules.startup_timeout is not None and pod and (since := pod.scheduled_at or pod.created_at):
            summary = f"did not start within {rules.startup_timeout:g} s: {pod.name} is not running"
            yield since + 1 + rules.startup_timeout, Verdict(False, "startup-timeout", summary)
        if rules.avoided and self._cause and not self._placed:
            yield from self._limits_of_avoiding(self._cause.code, roster)
        if self._fault:
            since, cause = self._fault
            grace = 0 if cause.severity == "fatal" and rules.tolerance.fail_fast else rules.fault_grace
            yield since + grace, Verdict(False, cause.code, "can't start its pods")

    def _limits_of_avoiding(self, code: str, roster: Roster) -> Iterator[Limit]:
        """Our own rule against bad nodes never makes a job wait for ever."""
        no_room = "fits none of the nodes that it may use"
        if code in NOWHERE_TO_FIT:
            yield 0, Verdict(False, code, no_room)
        # The rule plays no part until the queue has admitted the gang, and its pods ask for nodes.
        elif code in _WAITS_FOR_NODES and (first := next(iter(roster.members.values()), None)):
            # Without the nodes' sizes, a gang that can never fit looks like one that has to wait.
            patience = AVOID_SECONDS if self._nodes_are_known else self._rules.fault_grace
            yield (first.pod.created_at or 0) + patience, Verdict(False, NOWHERE_TO_FIT[0], no_room)
