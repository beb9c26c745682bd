"""The end of each pod's log, for a failure's report. A deleted pod takes its log along, so this is early."""

from __future__ import annotations

import asyncio
import logging
from collections.abc import Iterable, Sequence
from contextlib import aclosing
from dataclasses import dataclass, field

from airflow_volcano.cluster.client import Client
from airflow_volcano.cluster.logs import ContainerLog, stream_slot
from airflow_volcano.errors import VolcanoError
from airflow_volcano.kinds.pods import Container, Pod
from airflow_volcano.kinds.roster import Member
from airflow_volcano.lifecycle.logs.lines import of_latest_round, readable
from airflow_volcano.timeouts import within

#: Enough to reach one rank's traceback behind those of seven others, and their launcher's summary.
MOST_LINES, MOST_BYTES = 1000, 1 << 17
#: What is kept all along of a log that the task follows.
MOST_FOLLOWED_BYTES = 16_000
#: A job that has no verdict this long after a pod failed goes on without that pod.
LISTEN_SECONDS = 120
#: Where pods stay, the first that fail are still listened to: a node with a fault may be drained at once.
MOST_SUSPECTS = 16

logger = logging.getLogger(__name__)


@dataclass(slots=True)
class _Heard:
    """What a pod has printed up to now, and prints from now on."""

    uid: str
    container: str
    raw: bytearray = field(default_factory=bytearray)
    #: An empty log is known to be empty only once the node has answered.
    answered: bool = False


class LastLines:
    """Reads the ends of a job's logs, and logs none of it. `secrets` is None if they can't be masked."""

    def __init__(self, client: Client, namespace: str, secrets: Sequence[str] | None) -> None:
        self._client, self._namespace, self._secrets = client, namespace, secrets
        #: All of these are by the pod's name.
        self._members: dict[str, Member] = {}
        self._heard: dict[str, _Heard] = {}
        self._listeners: dict[str, asyncio.Task[None]] = {}
        #: The end of what each followed container printed in its latest run, by pod UID and container.
        self._followed: dict[tuple[str, str], tuple[int, bytearray]] = {}
        self._listening = self._concluding = False
        #: No controller deletes the pods of a job that has rounds, so most logs can be read later.
        self._pods_stay = False
        self._timer: asyncio.TimerHandle | None = None

    def afresh(self) -> LastLines:
        """For the job's next round."""
        self.close()
        fresh = LastLines(self._client, self._namespace, self._secrets)
        fresh._pods_stay = True
        return fresh

    def keep(self, uid: str, container: str, run: int, text: str) -> None:
        """Take note of lines that the task has followed."""
        kept = self._followed.get((uid, container))
        if kept is None or kept[0] != run:
            kept = self._followed[uid, container] = run, bytearray()
        kept[1].extend(text[-MOST_FOLLOWED_BYTES:].encode())
        del kept[1][:-MOST_FOLLOWED_BYTES]

    def forget(self, uid: str, container: str) -> None:
        """The task follows this log no further, so what was kept is not its end."""
        self._followed.pop((uid, container), None)

    def notice(self, member: Member, *, failure_is_fatal: bool) -> None:
        """The first failure makes a controller delete the other pods, and one of those may be the culprit."""
        before, self._members[member.pod.name] = self._members.get(member.pod.name), member
        just_failed = member.fate == "failed" and not (before and before.fate == "failed")
        if just_failed and failure_is_fatal and not (member.pod.expendable or self._concluding):
            self._start_listening()
            self._timer = asyncio.get_running_loop().call_later(LISTEN_SECONDS, self.close)
        elif self._listening:
            self._listen_to(member)

    def drop(self, pod: str) -> None:
        """It has left the roster."""
        if pod not in self._listeners:
            self._members.pop(pod, None)

    def listen(self, *, pods_stay: bool) -> None:
        """The job has failed: until `close`, listen to every pod that may be deleted."""
        self._concluding, self._pods_stay = True, pods_stay
        self._start_listening()

    async def catch_up(self, seconds: float) -> None:
        """Wait for the nodes to answer, before the pods are deleted. A silent pod's stream shows nothing."""
        loop = asyncio.get_running_loop()
        give_up_at, quiet_since, waiting = loop.time() + seconds, loop.time(), 0
        while unanswered := sum(not self._heard[name].answered for name in self._listeners):
            quiet_since = quiet_since if unanswered == waiting else loop.time()
            if loop.time() > min(give_up_at, quiet_since + 0.5):
                return
            waiting = unanswered
            await asyncio.sleep(0.05)

    async def of(self, members: Iterable[Member]) -> dict[str, list[str]]:
        """Each pod's last lines, by its UID. A pod whose log could not be read is left out."""
        members = list(members)
        if self._secrets is None:
            return {member.pod.uid: ["(left out, since secrets can't be masked)"] for member in members[:1]}
        if going := [task for name, task in self._listeners.items() if self._members[name].gone]:
            await asyncio.wait(going, timeout=2)
        texts = await asyncio.gather(*(self._ending(member, 5 + len(members) / 10) for member in members))
        return {
            member.pod.uid: text.strip("\n").splitlines()[-MOST_LINES:]
            for member, text in zip(members, texts, strict=True)
            if text is not None
        }

    def close(self) -> None:
        self._listening = False
        if self._timer:
            self._timer.cancel()
        for name, task in self._listeners.items():
            if task.cancel():
                del self._heard[name]
        self._listeners.clear()

    def _start_listening(self) -> None:
        if self._timer:
            self._timer.cancel()
        if (not self._listening or self._concluding) and self._secrets is not None:
            self._listening = True
            for member in self._members.values():
                self._listen_to(member)

    def _listen_to(self, member: Member) -> None:
        pod, heard = member.pod, self._heard.get(member.pod.name)
        if member.gone or member.lost or member.fate == "succeeded" or (heard and heard.uid == pod.uid):
            return
        is_suspect = member.fate == "failed" and len(self._listeners) < MOST_SUSPECTS
        if self._pods_stay and not (is_suspect or (pod.actual or pod).deleted_at):
            return
        # A stream ends with the container's run, so it says nothing of a pod that restarts in place.
        if pod.restart_policy == "Never" and (container := _telling(pod)) and not container.init:
            if earlier := self._listeners.get(pod.name):
                earlier.cancel()
            heard = self._heard[pod.name] = _Heard(pod.uid, container.name)
            self._listeners[pod.name] = asyncio.create_task(self._hear(self._log(pod, container), heard))

    async def _hear(self, log: ContainerLog, heard: _Heard) -> None:
        try:
            with stream_slot(self._client.access.log_streams) as granted:
                if granted:
                    async with aclosing(log.stream(follow="true", tailLines=str(MOST_LINES))) as chunks:
                        async for chunk in chunks:
                            heard.raw += chunk
                            del heard.raw[:-MOST_BYTES]
                            heard.answered = True
                else:
                    heard.raw += await log.read(most=MOST_BYTES, tailLines=str(MOST_LINES))
            heard.answered = True
        except VolcanoError as error:
            logger.debug("The last lines of %s could not be followed: %s", log.pod, error)

    async def _ending(self, member: Member, patience: float) -> str | None:
        pod, text = member.pod, None
        if (container := _telling(pod)) is None:
            return ""
        if not (member.gone or member.lost):
            text = await self._read(self._log(pod, container), patience)
        heard = self._heard.get(pod.name)
        if (
            not text
            and heard
            and heard.answered
            and (heard.uid, heard.container) == (pod.uid, container.name)
        ):
            text = self._text(bytes(heard.raw))
        # The node serves only the newest of a log's files, which may hold less than the task has followed.
        followed = self._followed.get((pod.uid, container.name), (0, b""))[1].decode(errors="ignore")
        return followed if followed and followed.endswith(text or "") else text

    async def _read(self, log: ContainerLog, patience: float) -> str | None:
        try:
            return self._text(await within(patience, log.read(most=MOST_BYTES, tailLines=str(MOST_LINES))))
        except (VolcanoError, asyncio.TimeoutError) as error:
            logger.debug("The last lines of %s could not be read: %r", log.pod, error)
            return None

    def _text(self, raw: bytes) -> str:
        # A line that lost its start may hold the rest of a secret, which masking would not know.
        whole = of_latest_round(raw.partition(b"\n")[2] if len(raw) >= MOST_BYTES else raw)
        return readable(whole, self._secrets or (), stamped=False) if whole else ""

    def _log(self, pod: Pod, container: Container) -> ContainerLog:
        return ContainerLog(self._client, self._namespace, pod.name, container.name)


def _telling(pod: Pod) -> Container | None:
    """The container whose log says why the pod ended, if that has started."""
    container = pod.culprit or max(pod.containers, key=lambda c: (c.restarts, c in pod.work), default=None)
    return container if container and container.started else None
