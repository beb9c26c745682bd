"""Follows the log of one container, through its restarts and through new pods of the same name."""

from __future__ import annotations

import asyncio
import random
import time
from collections.abc import Callable
from contextlib import aclosing, suppress
from dataclasses import dataclass, field, replace

from airflow_volcano.cluster.backoff import back_off
from airflow_volcano.cluster.cursor import AnchorLostError, Cursor, Reading, SkippedTime, stamp_of
from airflow_volcano.cluster.logs import ContainerLog, stream_slot
from airflow_volcano.cluster.resources import PODS
from airflow_volcano.errors import ForbiddenError, NotFoundError, VolcanoError
from airflow_volcano.kinds.pods import Container, Pod
from airflow_volcano.lifecycle.logs.pacing import Pacer
from airflow_volcano.lifecycle.records import Emit, Note, warning
from airflow_volcano.timeouts import within

READ_EVERY = 30
#: How long a stream may stay silent once its container has ended, before a plain read takes over.
QUIET_SECONDS = 2
LAST_ATTEMPTS = 5


@dataclass(slots=True)
class Position:
    """Which run of the container is being read, and how far. Stored in an annotation on the job."""

    uid: str = ""
    restarts: int = 0
    cursor: Cursor = field(default_factory=Cursor)
    complete: bool = False
    #: While the cursor is at the start: the timestamp of the first line, if an earlier follower saw it.
    first: str = ""


class Tail:
    """Delivers each line of one container's log once, and warns where lines may be missing."""

    def __init__(
        self,
        log: ContainerLog,
        tag: str,
        position: Position,
        deliver: Callable[[Tail, bytes], None],
        emit: Emit,
        pacer: Pacer,
    ) -> None:
        self.log, self.tag, self.position = log, tag, position
        self.key = f"{log.pod}/{log.container}"
        self.skipped_lines = 0
        #: Set while there is nothing to do but wait for the pod.
        self.caught_up = asyncio.Event()
        self._deliver, self._emit, self._pacer = deliver, emit, pacer
        self._changed = asyncio.Event()
        self._closing = self._gone = self._held_back = False
        self._chunks = 0
        #: The last response that the server ended in good order.
        self._ended: Reading | None = None
        self._skipped = SkippedTime(position.cursor)

    def update(self, pod: Pod, *, gone: bool) -> None:
        self.pod, self._gone = pod, gone
        self.does_work = any(container.name == self.log.container for container in pod.work)
        self.read_now()

    def read_now(self, *, closing: bool = False) -> None:
        """Read now. When closing, read to the end and stop."""
        self._closing |= closing
        self._pacer.batch.hurry()
        self.caught_up.clear()
        self._changed.set()

    async def run(self) -> None:
        failures = 0
        while True:
            self._changed.clear()
            closing, before, began = self._closing, replace(self.position.cursor), time.monotonic()
            try:
                pause = await self._step()
                failures = 0
            except ForbiddenError:
                raise
            except VolcanoError as error:
                if self._running:
                    self._ended = None
                # The stream of a container that prints nothing times out, and that is no fault.
                quiet = not closing and time.monotonic() - began >= self.log.client.access.silence_seconds
                failures = 1 if quiet or self.position.cursor != before else failures + 1
                if failures == LAST_ATTEMPTS or (closing and failures > LAST_ATTEMPTS):
                    self._warn_of_gap(f"its log can't be read{'' if closing else ' for now'}. {error}")
                if not closing or failures < LAST_ATTEMPTS:
                    await back_off(failures + 1, error)
                    continue
            if closing:
                return
            if not self._changed.is_set():
                self.caught_up.set()
                with suppress(asyncio.TimeoutError):
                    await within(pause, self._changed.wait())

    @property
    def _container(self) -> Container:
        missing = Container(self.log.container)
        return next((c for c in self.pod.containers if c.name == missing.name), missing)

    @property
    def _run(self) -> tuple[str, int]:
        return self.pod.uid, self._container.restarts

    @property
    def _running(self) -> bool:
        return self._container.running_since is not None and not (self._gone or self.pod.ended)

    @property
    def _about_to_restart(self) -> bool:
        pod, end = self.pod, self._container.exit
        over = self._closing or pod.ended or pod.deleted_at or pod.restart_policy == "Never"
        always = pod.restart_policy == "Always" and not self._container.init
        return not over and end is not None and (always or end.code != 0)

    async def _step(self) -> float | None:
        """Read what there is to read. Returns how long to wait, or None for until the pod changes."""
        position, run = self.position, self._run
        if not self._container.started:
            if position.uid and not position.complete and (self.pod.ended or position.uid != self.pod.uid):
                self._close_gone_pod()
            return None
        try:
            if run != (position.uid, position.restarts):
                await self._switch_to(run)
            if position.complete:
                return None
            if self._gone:
                raise NotFoundError(self.log.pod)
            if running := self._running:
                with stream_slot(self.log.client.access.log_streams) as granted:
                    if granted and not self._closing:
                        await self._stream(run)
                        return 1
            if self._about_to_restart:
                return None
            # Between two runs, only "previous" is sure to mean the run that has just ended.
            between = self._container.running_since is None and self._container.exit is None
            async with self._pacer.reads, self.log.read_slot():
                await self._read(run, *(["previous"] if between else []), last=not running)
            position.complete = not running and run == self._run
            if running and self._closing and self.pod.deleted_at:
                self._warn_of_gap("it was still shutting down when the task ended")
            return READ_EVERY * random.uniform(0.75, 1.25) if running else 0
        except NotFoundError:
            if self._gone or self._closing:
                self._close_gone_pod()
            return 5 if self._running else None

    async def _switch_to(self, run: tuple[str, int]) -> None:
        position, (uid, restarts) = self.position, run
        same_pod = uid == position.uid
        if not same_pod and position.uid and not position.complete:
            self._close_gone_pod()
        unread = restarts - (position.restarts + position.complete if same_pod else 0)
        # Between two runs, the node's "previous" log is the latest run's.
        kept = self._container.running_since is not None or self._container.exit is not None
        if unread > kept:
            self._warn_of_gap(f"its node keeps no log of {unread - kept} of its earlier runs")
        if unread > 0 and kept:
            if not (same_pod and position.restarts == restarts - 1):
                self._drop_anchor()
            try:
                async with self._pacer.reads, self.log.read_slot():
                    await self._read_previous()
            except (AnchorLostError, VolcanoError) as error:
                if not isinstance(error, AnchorLostError) and getattr(error, "status", 0) not in (400, 404):
                    raise
                self._warn_of_gap("the log of its previous run is no longer there")
        if same_pod:
            self._emit(Note(f"{self.tag} restarted. Restarts so far: {restarts}."))
        elif position.uid:
            self._emit(
                Note(f"{self.tag} is now a new pod on {self.pod.node}, with UID {uid} (was {position.uid}).")
            )
        position.uid, position.restarts, position.complete, self._ended = uid, restarts, False, None
        self._drop_anchor()

    async def _read_previous(self) -> None:
        try:
            await self._consume("previous", last=True)
        except AnchorLostError:
            # The node may have been on the next run already, so that we took that run's lines for this one's.
            head = self.log.stream(previous="true", timestamps="true", limitBytes="64")
            if not self._skipped.contains(b"".join([chunk async for chunk in head])):
                raise
            self._emit(Note(f"The next lines of {self.tag} are out of order: an earlier run printed them."))
            await self._consume("previous", last=True, cursor=self._skipped.start)

    def _drop_anchor(self) -> None:
        self.position.cursor.drop_anchor()
        self._skipped = SkippedTime(self.position.cursor)

    async def _stream(self, run: tuple[str, int]) -> None:
        """Follow until the server ends the stream. After a deletion it is the only way to the last lines."""
        reading = asyncio.ensure_future(self._read(run, "follow", last=False))
        changed = asyncio.ensure_future(self._changed.wait())
        try:
            while not reading.done():
                self.caught_up.set()
                was_running, chunks = self._running and run == self._run, self._chunks
                pause = QUIET_SECONDS if changed.done() else QUIET_SECONDS / 2
                await asyncio.wait([reading, changed], return_when=asyncio.FIRST_COMPLETED)
                await asyncio.wait([reading], timeout=pause)
                running = self._running and run == self._run
                silent = not (was_running or self._held_back) and chunks == self._chunks
                if not reading.done() and (self._closing if running else silent):
                    return
            reading.result()
        finally:
            reading.cancel()
            changed.cancel()

    async def _read(self, run: tuple[str, int], *flags: str, last: bool) -> None:
        try:
            await self._consume(*flags, last=last)
        except AnchorLostError:
            # A log is asked for by name, so this may be the log of a run that we haven't heard of yet.
            if raw := await self.log.client.get(PODS, self.log.namespace, self.log.pod):
                self.update(Pod.of(raw), gone=False)
            if self._ended and (raw is None or self.pod.deleted_at):
                raise NotFoundError(f"The log of {self.log.pod} was deleted with its container.") from None
            if run == self._run:
                self._warn_of_gap("the node rotated the log before they were read")
                self._drop_anchor()
                await self._consume(*flags, last=last)
            elif self._closing:
                await self._step()

    async def _consume(
        self, *flags: str, last: bool, again: bool = False, cursor: Cursor | None = None
    ) -> None:
        query = dict.fromkeys(("timestamps", *flags), "true")
        cursor = cursor or self.position.cursor
        reading, since = Reading(cursor), cursor.since
        chunks = self.log.stream(self._pacer.batch, **query, **({"sinceTime": since} if since else {}))
        async with aclosing(chunks):
            async for chunk in chunks:
                self._ended = None
                await self._pass_on(reading, chunk)
        if last and reading.unfinished and not again:
            # An API server that loses its kubelet ends the response as if it were whole.
            self._ended = reading
            await self._consume(*flags, last=True, again=True, cursor=cursor)
            return
        if last:
            self._deliver(self, reading.last_line())
        if "follow" in query:
            self._ended = reading
        else:
            self._check_start(b"")
            reading.check_anchor()

    def _check_start(self, lines: bytes) -> None:
        """With no anchor to miss, only the first line tells whether the node has rotated the log."""
        first, self.position.first = self.position.first, ""
        if first and first not in (stamp_of(lines).decode(), self.position.cursor.stamp):
            self._warn_of_gap("the node no longer has the start of its log")

    async def _pass_on(self, reading: Reading, chunk: bytes) -> None:
        self._held_back = True
        try:
            while chunk:
                room = await self._pacer.room()
                self._skipped.note_end(lines := reading.feed(chunk[:room]))
                if lines:
                    self._check_start(lines)
                self._deliver(self, lines)
                chunk = chunk[room:]
        finally:
            self._chunks, self._held_back = self._chunks + 1, False

    def _close_gone_pod(self) -> None:
        """The pod is gone. Its stream may have got everything; if not, its status may hold its last lines."""
        position, end = self.position, self._container.exit
        position.complete, position.first = True, ""
        with suppress(AnchorLostError):
            if self._ended:
                self._deliver(self, self._ended.last_line())
                self._ended.check_anchor()
                return
        self._warn_of_gap("the pod was gone before its log was read to the end")
        if end and end.code and end.message and position.uid == self.pod.uid and not position.cursor.repeats:
            self._deliver(self, end.message.encode())

    def _warn_of_gap(self, why: str) -> None:
        self._emit(warning(f"Lines of {self.tag} may be missing here: {why}".removesuffix(".") + "."))
