"""Follows a job whose pods stand alone. It keeps few of those that have ended, however many there are."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable

from airflow_volcano.cluster.client import Client
from airflow_volcano.cluster.resources import PODS
from airflow_volcano.diagnosis.shards import error_of
from airflow_volcano.errors import ConflictError, ForbiddenError, NotFoundError
from airflow_volcano.kinds.job import Verdict
from airflow_volcano.kinds.pods import Pod
from airflow_volcano.kinds.roster import Member
from airflow_volcano.lifecycle.follow.job_watch import JobWatch
from airflow_volcano.lifecycle.history import JobRecord
from airflow_volcano.lifecycle.logs.lines import safe_to_log
from airflow_volcano.lifecycle.records import Emit, Note

#: For the tab and the report: so many that succeeded, and so many others.
MOST_ENDED_PODS = 32


class ShardWatch:
    """Stands between a job's watch and its roster."""

    def __init__(self, client: Client, watch: JobWatch, emit: Emit) -> None:
        self.verdict: Verdict | None = None
        #: Gets the name of each pod that leaves the roster.
        self.on_retired: list[Callable[[str], None]] = []
        self._client, self._watch, self._emit = client, watch, emit
        self._mask: Callable[[str], str] | None = None
        self._ended: dict[bool, deque[str]] = {True: deque(), False: deque()}
        #: The pods that ended without success, and those on lost nodes that were given up.
        self._counted: set[str] = set()
        self._given_up: set[str] = set()
        watch.take_pod = self._take

    async def start(self, secrets: list[str] | None) -> None:
        """Pods that have ended count only from now on. No watch keeps them, so they are listed."""
        self._mask = lambda text: "" if secrets is None else safe_to_log(text, secrets)
        self._watch.roster.finished |= JobRecord.read(self._watch.job).finished_shards
        if self._watch.job.shards:
            await self._watch.reread_pods()

    async def end_lost_pods(self) -> None:
        """The controller replaces a pod only once it has ended, and a dead node never says that it has."""
        roster = self._watch.roster
        for member in [m for m in roster.troubled.values() if m.lost] if roster.lingering else ():
            if not (member.gone or member.pod.ended or member.pod.uid in self._given_up or self.verdict):
                self._given_up.add(member.pod.uid)
                await self._end(member)

    async def _end(self, member: Member) -> None:
        """As Kubernetes itself does once the node is deleted."""
        pod, namespace = member.pod, self._watch.job.namespace
        disrupted = {"type": "DisruptionTarget", "status": "True", "reason": "DeletionByPodGC"}
        body = {"metadata": {"uid": pod.uid}, "status": {"phase": "Failed", "conditions": [disrupted]}}
        try:
            await self._client.patch(PODS, namespace, pod.name, body, part="status")
            await self._client.delete(PODS, namespace, pod.name, pod.uid)
        except (NotFoundError, ConflictError):
            return
        except ForbiddenError as error:
            summary = f"can't replace pod {pod.name}, whose node is lost"
            self.verdict = Verdict(False, "node-lost", summary, account=(str(error),))
        else:
            self._emit(Note(f"Pod {pod.name} is ended, so that its work can run on another node."))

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
