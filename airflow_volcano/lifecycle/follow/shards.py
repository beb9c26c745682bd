"""Follows a job whose pods stand alone. It keeps few of those that have ended, however many there are."""

from __future__ import annotations

import math
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress

from airflow_volcano.cluster.client import Client
from airflow_volcano.cluster.resources import PODS
from airflow_volcano.diagnosis.shards import error_of
from airflow_volcano.errors import ConflictError, ForbiddenError, NotFoundError
from airflow_volcano.kinds.job import Verdict
from airflow_volcano.kinds.pods import Pod
from airflow_volcano.lifecycle.follow.job_watch import JobWatch
from airflow_volcano.lifecycle.history import JobRecord
from airflow_volcano.lifecycle.logs.lines import safe_to_log
from airflow_volcano.lifecycle.records import Emit, Note, Rules

#: For the tab and the report: so many that succeeded, and so many others.
MOST_ENDED_PODS = 32


class ShardWatch:
    """Stands between a job's watch and its roster."""

    def __init__(self, client: Client, watch: JobWatch, rules: Rules, emit: Emit) -> None:
        self.verdict: Verdict | None = None
        #: Gets the name of each pod that leaves the roster.
        self.on_retired: list[Callable[[str], None]] = []
        self._client, self._watch, self._emit = client, watch, emit
        self._may_write, self._startup_timeout = rules.owns_job, rules.startup_timeout
        self._mask: Callable[[str], str] | None = None
        self._ended: dict[bool, deque[str]] = {True: deque(), False: deque()}
        #: The pods that ended without success, and those that we have ended.
        self._counted: set[str] = set()
        self._given_up: set[str] = set()
        watch.take_pod = self._take

    async def start(self, secrets: list[str] | None) -> None:
        """Pods that have ended count only from now on. No watch keeps them, so they are listed."""
        self._mask = lambda text: "" if secrets is None else safe_to_log(text, secrets)
        self._watch.roster.finished |= JobRecord.read(self._watch.job).finished_shards
        if self._watch.job.shards:
            await self._watch.reread_pods()

    async def end_stuck_pods(self) -> float:
        """The controller replaces a pod only once it has ended. Returns when to check again."""
        roster, limit, due = self._watch.roster, self._startup_timeout, math.inf
        for pod in [m.pod for m in roster.members.values() if m.lost and not (m.gone or m.pod.ended)]:
            # As Kubernetes itself does once the node is deleted. That spends no attempt.
            disrupted = {"type": "DisruptionTarget", "status": "True", "reason": "DeletionByPodGC"}
            if await self._end(pod, "node-lost", "its node is lost", conditions=[disrupted]):
                with suppress(ForbiddenError):
                    await self._client.delete(PODS, self._watch.job.namespace, pod.name, pod.uid)
        for pod in [m.pod for m in roster.starting.values() if roster.is_spare(m.pod)] if limit else ():
            if (at := (pod.scheduled_at or pod.created_at or 0) + 1 + (limit or 0)) > time.time():
                due = min(due, at)
            else:
                why = f"it did not start within {limit:g} s"
                await self._end(pod, "startup-timeout", why, reason="StartupTimeout", message=why)
        return due

    async def _end(self, pod: Pod, code: str, why: str, **status: object) -> bool:
        if pod.uid in self._given_up or self.verdict or not self._may_write:
            return False
        self._given_up.add(pod.uid)
        body = {"metadata": {"uid": pod.uid}, "status": {"phase": "Failed", **status}}
        try:
            await self._client.patch(PODS, self._watch.job.namespace, pod.name, body, part="status")
        except (NotFoundError, ConflictError):
            return False
        except ForbiddenError as error:
            self.verdict = Verdict(
                False, code, f"can't end pod {pod.name}, though {why}", account=(str(error),)
            )
            self._watch.wake()
            return False
        self._emit(Note(f"Pod {pod.name} is marked as failed, since {why}. The others go on."))
        return True

    def _take(self, pod: Pod, gone: bool) -> None:
        roster = self._watch.roster
        if not (pod.is_shard and (pod.ended or gone)):
            return self._watch.observe(pod, gone)
        before = roster.members.get(pod.name)
        is_known = pod.uid in self._counted or (pod.succeeded and pod.index in roster.finished)
        if before is None and (is_known or self._mask is None):
            return None
        self._watch.observe(pod, gone)
        member = roster.members[pod.name]
        if before and (before.gone or before.pod.ended):
            return None
        if member.fate == "failed" and self._mask:
            error = error_of(member, self._mask)
            roster.errors[pod.index] = max(error, roster.errors.get(pod.index, error))
        if member.fate != "succeeded":
            self._counted.add(pod.uid)
        latest = self._ended[member.fate == "succeeded"]
        latest.append(pod.name)
        if len(latest) > MOST_ENDED_PODS:
            roster.retire(name := latest.popleft())
            for callback in self.on_retired:
                callback(name)
        return None
