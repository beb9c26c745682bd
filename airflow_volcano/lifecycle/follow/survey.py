"""Reads the telemetry of pods whose logs are not followed: one at a time, however many there are."""

from __future__ import annotations

import asyncio
import logging
import math
import time
from itertools import count

from airflow_volcano.cluster.client import Client
from airflow_volcano.cluster.logs import ContainerLog
from airflow_volcano.errors import VolcanoError
from airflow_volcano.kinds.pods import Pod
from airflow_volcano.lifecycle.follow.job_watch import JobWatch
from airflow_volcano.lifecycle.follow.telemetry import TelemetryWatch
from airflow_volcano.lifecycle.logs.job_logs import JobLogs
from airflow_volcano.lifecycle.polling import Turns
from airflow_volcano.lifecycle.records import Rules
from airflow_volcano.timeouts import within

#: The least time between two reads for one job.
READ_SECONDS = 5
#: The jobs of a process take turns. Those with `get_logs=False` were asked to cost next to nothing.
_turns, _turns_without_logs = Turns(1), Turns(10)
MOST_LINES, MOST_BYTES = 1000, 1 << 18
MOST_PODS_AT_END = 256
PATIENCE_SECONDS = 3

_log = logging.getLogger(__name__)


class Survey:
    """Every other read is of a pod that may report the job's steps. The rest go round the gang."""

    def __init__(
        self, client: Client, watch: JobWatch, rules: Rules, logs: JobLogs, telemetry: TelemetryWatch
    ) -> None:
        self._client, self._watch, self._logs, self._telemetry = client, watch, logs, telemetry
        self._turns = _turns_without_logs if rules.log_pods is None else _turns
        self._is_on = rules.owns_job and logs.may_be_read
        #: By the pod's UID.
        self._read_at: dict[str, float] = {}
        self._reader: asyncio.Task[None] | None = None

    def update(self) -> None:
        """Call when the pods may have changed."""
        if self._is_on and (self._reader is None or self._reader.done()) and self._unfollowed(running=True):
            self._reader = asyncio.create_task(self._keep_reading())

    async def finish(self, *, every_pod: bool) -> None:
        """Read the last step, and perhaps each pod's last sums, while the pods are still there."""
        self.close()
        pods = self._unfollowed(running=False) if self._is_on else []
        first = self._reporting(pods)
        await asyncio.gather(*map(self._try_to_read, first))
        if every_pod and self._telemetry.pods:
            await asyncio.gather(
                *(self._try_to_read(pod) for pod in pods[:MOST_PODS_AT_END] if pod not in first)
            )

    async def latest_step(self, pods: list[Pod]) -> float:
        """When the step last changed, by what the nodes say now. Raises if they can't be asked."""
        known = [pod for pod in pods if pod.name == self._telemetry.record.pod]
        await asyncio.gather(*(self._read(pod, 20 * PATIENCE_SECONDS) for pod in known or pods))
        return self._telemetry.moved_at

    def close(self) -> None:
        if self._reader:
            self._reader.cancel()

    async def _keep_reading(self) -> None:
        for number in count():
            await asyncio.sleep(READ_SECONDS)
            await self._turns.wait()
            if not (pods := self._unfollowed(running=True)):
                return
            self._read_at = {pod.uid: self._read_at[pod.uid] for pod in pods if pod.uid in self._read_at}
            choice = (number % 2 == 0 and self._reporting(pods)) or pods
            await self._try_to_read(min(choice, key=lambda pod: self._read_at.get(pod.uid, 0)))

    def _unfollowed(self, *, running: bool) -> list[Pod]:
        members = self._watch.roster.members.values()
        there = (m.pod for m in members if not (m.gone or m.lost) and (m.fate == "running" or not running))
        return [pod for pod in there if pod.has_run and not self._logs.follows(pod)]

    def _reporting(self, pods: list[Pod]) -> list[Pod]:
        """Rank 0 usually reports, and for Megatron-LM the last rank."""
        job, known = self._watch.job, self._telemetry.record.pod
        if self._telemetry.has_own_steps:
            return [pod for pod in pods if pod.name == known]
        last = (job.roles[-1].name, job.roles[-1].replicas - 1) if job.roles else None
        return [
            pod for pod in pods if pod.name == known or job.is_leader(pod) or (pod.role, pod.index) == last
        ]

    async def _try_to_read(self, pod: Pod) -> None:
        try:
            await self._read(pod, PATIENCE_SECONDS)
        except (VolcanoError, asyncio.TimeoutError) as error:
            _log.debug("The telemetry of %s could not be read: %r", pod.name, error)

    async def _read(self, pod: Pod, patience: float) -> None:
        container, now, query = pod.work[0], time.time(), {"timestamps": "true", "tailLines": str(MOST_LINES)}
        if read_at := self._read_at.get(pod.uid):
            query["sinceSeconds"] = str(math.ceil(now - read_at) + 60)
        self._read_at[pod.uid] = now
        log = ContainerLog(self._client, self._watch.job.namespace, pod.name, container.name)
        lines = await within(patience, log.read(most=MOST_BYTES, **query))
        self._telemetry.take(pod, container.name, (pod.uid, container.restarts), lines, again=True)
