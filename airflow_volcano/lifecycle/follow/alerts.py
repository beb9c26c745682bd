"""What somebody should hear of while a job goes on: a long wait, an idle GPU, a pod that is nearly full."""

from __future__ import annotations

import math
from collections.abc import Iterator

from airflow_volcano.diagnosis.cause import Cause
from airflow_volcano.diagnosis.evidence import Snapshot
from airflow_volcano.diagnosis.wording import amount, duration, some
from airflow_volcano.kinds.job import Job
from airflow_volcano.kinds.pods import Pod
from airflow_volcano.lifecycle.follow.telemetry import TelemetryWatch
from airflow_volcano.lifecycle.records import Alert, AlertDue, Emit, Rules, warning
from airflow_volcano.telemetry.use import NEAR_MEMORY_LIMIT, Sample

#: A GPU that has never worked gets this many times as long, until the program reports a step.
LOADING_FACTOR = 2


class Alerts:
    """Each kind comes once for a job. It is logged, and then raised if the task has a callback for it."""

    def __init__(self, rules: Rules, telemetry: TelemetryWatch, emit: Emit) -> None:
        self._rules, self._telemetry, self._emit = rules, telemetry, emit
        self._given = set(rules.alerts_given)
        self._has_run = self._warned_of_memory = False
        #: When to check again, if nothing changes.
        self.due = math.inf

    def check(self, snapshot: Snapshot, cause: Cause | None) -> None:
        if not self._rules.owns_job or snapshot.job.at_rest:
            self.due = math.inf
            return
        self._warn_of_memory(snapshot)
        for alert in filter(None, (self._waiting(snapshot, cause), self._idle(snapshot))):
            if alert.key not in self._given:
                self._given.add(alert.key)
                self._emit(warning(alert.message))
                if self._rules.has_callback:
                    raise AlertDue(alert)

    def _waiting(self, snapshot: Snapshot, cause: Cause | None) -> Alert | None:
        job, since = snapshot.job, snapshot.job.created_at or math.inf
        self._has_run |= bool(
            job.restarts
            or (job.rounds and job.has_run)
            or snapshot.roster.count("running", "succeeded", "failed")
        )
        due = math.inf if self._has_run else since + self._rules.alert_after
        self.due = due if due > snapshot.now else math.inf
        if snapshot.now < due:
            return None
        message = f"{job.title} has waited {duration(snapshot.now - since)} to start, in queue {job.queue}."
        why, code = (f" {cause.summary}", cause.code) if cause else ("", "waiting")
        return Alert("waiting", message + why, job.name, code, job.uid)

    def _idle(self, snapshot: Snapshot) -> Alert | None:
        job, run, limit = snapshot.job, self._telemetry.record.steps.run, self._rules.alert_after
        is_loading = run.step in (None, run.start)
        idle = [
            (gpu.idle_for, f"GPU {index} of {_title(job, pod)}")
            for pod, sample in self._samples(snapshot)
            for index, gpu in enumerate(sample.gpus)
            if gpu.idle_for >= limit * (LOADING_FACTOR if is_loading and not gpu.has_worked else 1)
        ]
        if not idle:
            return None
        longest, names = duration(max(idle)[0]), some([name for _, name in idle])
        message = f"{job.title} holds GPUs that have been idle for up to {longest}: {names}. It runs on."
        return Alert("idle", message, job.name, "idle-gpu", job.uid)

    def _warn_of_memory(self, snapshot: Snapshot) -> None:
        for pod, sample in () if self._warned_of_memory else self._samples(snapshot):
            if (limit := pod.memory_limit_bytes) and (
                used := sample.memory or 0
            ) >= NEAR_MEMORY_LIMIT * limit:
                share, self._warned_of_memory = f"{used / limit:.0%} of its {amount('memory', limit)}", True
                self._emit(warning(f"Memory is nearly full: {_title(snapshot.job, pod)} uses {share}."))
                return

    def _samples(self, snapshot: Snapshot) -> Iterator[tuple[Pod, Sample]]:
        """Of the pods that run."""
        for name, use in self._telemetry.pods.items():
            member = snapshot.roster.members.get(name)
            if member and member.fate == "running" and not use.sample.last:
                yield member.pod, use.sample


def _title(job: Job, pod: Pod) -> str:
    rank = job.rank_of(pod)
    return f"pod {pod.name}" if rank is None else f"rank {rank} (pod {pod.name})"
