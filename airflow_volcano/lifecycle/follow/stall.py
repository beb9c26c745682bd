"""Notices that a running gang has stopped making progress, by asking the nodes for its latest lines.

Nothing here depends on the logs that the task follows, or on how far behind those are. A healthy job
costs one request for each `stall_timeout`, and a new triggerer knows as much as the old one did.
"""

from __future__ import annotations

import asyncio
import math
import re
import time
from collections.abc import Awaitable, Callable
from contextlib import aclosing

from airflow_volcano.cluster.client import Client
from airflow_volcano.cluster.cursor import Cursor, Reading, stamp_of, time_of
from airflow_volcano.cluster.logs import ContainerLog
from airflow_volcano.diagnosis.wording import counted, duration, verbatim
from airflow_volcano.errors import VolcanoError
from airflow_volcano.kinds.job import Job, Verdict
from airflow_volcano.kinds.pods import Pod
from airflow_volcano.kinds.roster import Roster
from airflow_volcano.lifecycle.logs.lines import readable
from airflow_volcano.lifecycle.records import Emit, Rules, warning
from airflow_volcano.runtime.frames import PREFIX, ROUND, USE
from airflow_volcano.runtime.measure import USUAL_PAUSE
from airflow_volcano.timeouts import within

MOST_PODS_LISTED = 16
RETRY_SECONDS = 15
READ_SECONDS = 60
#: The runner's samples are no sign of progress, and fill a silent pod's log. A young pod has more.
_RUNNERS_OWN = re.compile(f"{PREFIX}({USE}|{ROUND}) ".encode())
_EARLY_SAMPLES, MOST_LINES = 50, 1000


class StallClock:
    """When a gang last made progress, and the verdict once that is too long ago."""

    def __init__(
        self, client: Client, namespace: str, rules: Rules, secrets: list[str] | None, emit: Emit
    ) -> None:
        """`secrets` is None if they can't be masked, and no line may be quoted."""
        self._verdict: Verdict | None = None
        self._state: tuple[object, ...] = ()
        self._progress_at = 0.0
        self._client, self._namespace, self._secrets, self._emit = client, namespace, secrets, emit
        self._limit, self._text = rules.stall_timeout or math.inf, (rules.progress_text or "").encode()
        self._retry_at = 0.0
        #: The containers whose logs are known to have had lines.
        self._printed: set[tuple[str, str]] = set()

    def due(self, job: Job, roster: Roster) -> float:
        if self._limit == math.inf or job.restarting or job.at_rest or job.destination():
            return math.inf
        # A start is rounded down to a whole second.
        since = roster.running_since(job.min_available)
        return max(max(since + 1, self._progress_at) + self._limit, self._retry_at) if since else math.inf

    def verdict(self, job: Job, roster: Roster) -> Verdict | None:
        """It is withdrawn if a pod turns out to have ended or started meanwhile: that is no silence."""
        if self._verdict and _state_of(job, roster) != self._state:
            self._verdict, self._retry_at = None, time.time() + min(self._limit, RETRY_SECONDS)
        return self._verdict

    async def check(
        self, job: Job, roster: Roster, latest_step: Callable[[list[Pod]], Awaitable[float]]
    ) -> None:
        """A step that changes is progress too, whatever its line looks like."""
        self._state = _state_of(job, roster)
        members = (member for member in roster.members.values() if member.fate in ("running", "succeeded"))
        pods = sorted(
            (m.pod for m in members if not m.gone),
            key=lambda pod: (not job.is_leader(pod), pod.role, pod.index),
        )
        try:
            # Rank 0 is the one that usually reports progress.
            for some in (pods[:1], pods[1:]):
                if latest := max(await asyncio.gather(*map(self._latest_progress, some)), default=0):
                    self._progress_at, self._retry_at = latest, time.time() + min(self._limit / 10, 1)
                    return
            if self._text and (latest := await latest_step(pods)) > time.time() - self._limit:
                self._progress_at, self._retry_at = latest, time.time() + min(self._limit / 10, 1)
                return
            last_lines = await asyncio.gather(*map(self._last_line, pods))
        except (VolcanoError, asyncio.TimeoutError) as error:
            if self._retry_at < time.time() - 2 * READ_SECONDS or not self._retry_at:
                self._emit(
                    warning(f"The pods' logs can't be read, so a stall would go unnoticed for now. {error}")
                )
            self._retry_at = time.time() + min(self._limit, RETRY_SECONDS)
            return
        self._progress_at = max(self._progress_at, roster.running_since(job.min_available) or 0)
        if not self._text:
            # The reads may have taken long, and a pod may have printed since the first of them.
            self._progress_at = max([self._progress_at, *(at for at, _ in last_lines)])
        if self.due(job, roster) <= time.time():
            self._verdict = self._stalled(pods, last_lines)

    def _stalled(self, pods: list[Pod], last_lines: list[tuple[float, str]]) -> Verdict:
        now, oldest_first = time.time(), sorted(zip(last_lines, (pod.name for pod in pods), strict=True))
        account = [
            f"  {name}, {duration(now - at)} ago: {text}" if at else f"  {name} has printed nothing{text}"
            for (at, text), name in oldest_first[:MOST_PODS_LISTED]
        ]
        if (rest := len(pods) - MOST_PODS_LISTED) > 0:
            account.append(f"  and {counted(rest, 'pod')} that printed later")
        wanted = f"a line with '{verbatim(self._text.decode())}'" if self._text else "a line"
        summary = f"has stalled: no pod has printed {wanted} for {self._limit:g} s"
        return Verdict(
            False,
            "stalled",
            summary,
            account=("Each pod's last line:", *account),
            since=self._progress_at,
            suspect=oldest_first[0][1],
        )

    def _logs(self, pod: Pod) -> list[ContainerLog]:
        return [
            ContainerLog(self._client, self._namespace, pod.name, container.name) for container in pod.work
        ]

    async def _latest_progress(self, pod: Pod) -> float:
        """When it last made progress within the limit, by its node's clock. 0 if it has made none."""
        window = {"sinceSeconds": str(math.ceil(self._limit))}
        if not self._text:
            window["tailLines"] = str(_EARLY_SAMPLES + math.ceil(self._limit / USUAL_PAUSE))
        for log in self._logs(pod):
            if at := (await _last_match(log, self._text, **window))[0] or await self._rotated_at(pod, log):
                self._printed.add((pod.uid, log.container))
                return at
        return 0

    async def _rotated_at(self, pod: Pod, log: ContainerLog) -> float:
        """A node serves only its newest log file. Progress may be in the one before, if this one is young."""
        first_at = await _first_time(log)
        if not first_at and (pod.uid, log.container) in self._printed:
            self._printed.remove((pod.uid, log.container))
            self._retry_at = time.time() + self._limit
        # The first sample comes a second after the start.
        is_young = first_at > max(time.time() - self._limit, (pod.started_at or 0) + 3)
        return first_at if is_young else 0

    async def _last_line(self, pod: Pod) -> tuple[float, str]:
        at, line = max(
            [await _last_match(log, b"", tailLines="1") for log in self._logs(pod)], default=(0, b"")
        )
        if not at and pod.work:
            at, line = await _last_match(self._logs(pod)[0], b"", tailLines=str(MOST_LINES))
        if not at:
            is_old = time.time() - (pod.started_at or math.inf) > USUAL_PAUSE * (MOST_LINES - _EARLY_SAMPLES)
            return 0, " for hours" if is_old else ""
        if self._secrets is None:
            return at, "(left out, since secrets can't be masked)"
        return at, verbatim(readable(line, self._secrets).strip(), 120)


def _state_of(job: Job, roster: Roster) -> tuple[object, ...]:
    return job.phase, roster.count("running"), roster.count("succeeded")


async def _first_time(log: ContainerLog) -> float:
    return time_of(await within(READ_SECONDS, log.read(most=40, timestamps="true", limitBytes="40")))


async def _last_match(log: ContainerLog, text: bytes, **query: str) -> tuple[float, bytes]:
    """The time and the bytes of the last line that holds `text`."""
    found = 0.0, b""

    def scan(lines: bytes) -> None:
        nonlocal found
        for line in reversed(lines.split(b"\n")) if text in lines else ():
            said = line[len(stamp := stamp_of(line)) :]
            if stamp and text in said and not _RUNNERS_OWN.search(said):
                found = time_of(line), line
                return
            # A line that grows without end, such as a bar, has its timestamp only on its first piece.
            if not stamp and text in said and b"\r" in said and "sinceSeconds" in query:
                found = time.time(), line
                return

    async def read() -> None:
        reading = Reading(Cursor())
        async with aclosing(log.stream(timestamps="true", **query)) as chunks:
            async for chunk in chunks:
                scan(reading.feed(chunk))
        scan(reading.last_line())

    async with log.read_slot():
        await within(READ_SECONDS, read())
    return found
