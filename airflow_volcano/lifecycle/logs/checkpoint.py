"""Saves on a job how far its log is stored, and its telemetry. The next follower goes on from there."""

from __future__ import annotations

import asyncio
import logging
import random
import time
from contextlib import suppress
from copy import deepcopy

import msgspec

from airflow_volcano.cluster.client import Client
from airflow_volcano.cluster.cursor import stamp_of
from airflow_volcano.errors import ConflictError, ForbiddenError, NotFoundError, RefusedError, VolcanoError
from airflow_volcano.lifecycle.jobs import annotate
from airflow_volcano.lifecycle.logs.position import LogPosition
from airflow_volcano.lifecycle.logs.tail import Position
from airflow_volcano.lifecycle.logs.task_log import Storage, TaskLog
from airflow_volcano.lifecycle.records import Emit, JobRef, warning
from airflow_volcano.telemetry.record import Telemetry
from airflow_volcano.timeouts import within

LOG_POSITION, TELEMETRY = "log-position", "telemetry"
#: A position is saved this often, and less often in a process with more jobs than that many seconds.
SAVE_EVERY = 60
#: The containers whose first lines come within this time share a save.
GATHER_SECONDS = 2
#: A part is uploaded at this age or this size. By default, a node keeps 10 MiB of a container's log at most.
PART_SECONDS, PART_BYTES = 1800, 4 << 20
#: How long a verdict waits for the last part.
LAST_PART_SECONDS = 20
#: Annotations may hold 256 KiB in all. That is about 900 containers.
LONGEST_POSITION = 180_000

_log = logging.getLogger(__name__)
_saving: set[Checkpoint] = set()


class Checkpoint:
    """`logged` moves with each line. `stored` follows it, once the task's log has made those lines safe."""

    def __init__(self, ref: JobRef, log: TaskLog, emit: Emit, start: LogPosition, *, may_save: bool) -> None:
        self.logged, self.stored = start, deepcopy(start)
        self._ref, self._log, self._emit, self._may_save = ref, log, emit, may_save
        self.telemetry: Telemetry | None = None
        self._saved, self._was_refused = 0, False
        #: The time and the volume at which storing was last tried.
        self._tried = time.monotonic(), start.volume
        self._saver: asyncio.Task[None] | None = None
        self._new_container = asyncio.Event()

    def open(self, client: Client) -> None:
        """For each follower, which also closes it."""
        self._client, self._save_under_way = client, asyncio.Lock()
        self._saver = None if self._is_all_stored else asyncio.create_task(self._keep_saving())

    def note(self, key: str, lines: bytes, size: int) -> None:
        """This container's lines were logged, and count as so many bytes."""
        self.logged.volume += size
        now, stored = self.logged.positions[key], self.stored.positions.get(key)
        if not (stored and (stored.cursor.stamp or stored.first)):
            self.stored.positions[key] = Position(now.uid, now.restarts, first=stamp_of(lines).decode())
            self._new_container.set()
        elif stored.uid != now.uid:
            # So that the next follower warns, should this pod be gone as well by then.
            stored.complete = False
        self.start_saving()

    def start_saving(self) -> None:
        self._saver = self._saver or asyncio.create_task(self._keep_saving())

    async def store_last_part(self) -> bool:
        """When the job has ended. False if the lines after `stored` have to be logged again elsewhere."""
        if self._is_all_stored or self._log.storage in (Storage.AT_ONCE, Storage.AT_END):
            return True
        with suppress(asyncio.TimeoutError):
            await within(LAST_PART_SECONDS, self._store())
        return self._is_all_stored or self._log.is_on_worker

    async def close(self, *, resumable: bool) -> None:
        # A stream that is already awake reads once more, and moves its position past lines that are dropped.
        self.logged = deepcopy(self.logged)
        if self._saver is None:
            return
        try:
            if resumable:
                with suppress(asyncio.TimeoutError):
                    await within(5, self._save_last(self._saver))
        finally:
            self._saver.cancel()

    @property
    def _is_all_stored(self) -> bool:
        return self.stored.volume == self.logged.volume

    @property
    def _is_due(self) -> bool:
        at, volume = self._tried
        is_big = time.monotonic() - at >= PART_SECONDS or self.logged.volume - volume >= PART_BYTES
        return not self._is_all_stored and (is_big or self._log.storage is Storage.AT_ONCE)

    async def _store(self) -> None:
        self._tried, reached = (time.monotonic(), self.logged.volume), deepcopy(self.logged)
        if await self._log.store():
            self.stored.volume = reached.volume
            # A container that was silent until the store may have printed since, and keeps its entry.
            self.stored.positions |= {key: at for key, at in reached.positions.items() if at.cursor.stamp}

    async def _keep_saving(self) -> None:
        _saving.add(self)
        try:
            while True:
                self._new_container.clear()
                if self._is_due:
                    await self._store()
                async with self._save_under_way:
                    await self._save(exact=False)
                await self._pause()
        finally:
            _saving.discard(self)

    async def _pause(self) -> None:
        with suppress(asyncio.TimeoutError):
            await within(SAVE_EVERY, self._new_container.wait())
            await asyncio.sleep(GATHER_SECONDS)
            return
        await asyncio.sleep(max(len(_saving) - SAVE_EVERY, 0) * random.uniform(0.5, 1.5))

    async def _save_last(self, saver: asyncio.Task[None]) -> None:
        # The server carries out a write that we have cancelled, and may do so after a later one.
        with suppress(asyncio.TimeoutError):
            await within(2.5, self._save_under_way.acquire())
        saver.cancel()
        if self._log.storage is Storage.AT_ONCE:
            await self._log.flush()
            self.stored = deepcopy(self.logged)
        await self._save(exact=self._is_all_stored)

    async def _save(self, *, exact: bool) -> None:
        self.stored.exact = exact
        for key, silent in self.logged.positions.items():
            self.stored.positions.setdefault(key, Position(silent.uid, silent.restarts))
        text = msgspec.json.encode(self.stored).decode()
        texts = (
            {LOG_POSITION: text if len(text) <= LONGEST_POSITION else "{}"} if self.stored.positions else {}
        )
        if self.telemetry and not self.telemetry.chart.is_empty:
            texts[TELEMETRY] = msgspec.json.encode(self.telemetry).decode()
        if not (self._may_save and texts) or (digest := hash(tuple(texts.values()))) == self._saved:
            return
        try:
            if await annotate(self._client, self._ref, texts):
                self._saved = digest
        except (NotFoundError, ConflictError):
            self._may_save = False
        except (ForbiddenError, RefusedError) as error:
            if not self._was_refused:
                self._emit(warning(f"If the triggerer restarts, the log will start over. {error}"))
            self._was_refused = True
        except VolcanoError as error:
            _log.info("The log position of %s is saved later. %s", self._ref.title, error)
