"""Shares the way to the tasks' logs fairly among the jobs of a triggerer.

On Airflow 3, all triggers log through one socket, and the triggerer's supervisor reads 4 kB of it for each
round of database queries. So little is put in at a time, and the rest waits in the pods' own logs.
A job that has had to wait writes its log file directly, where it can.
"""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from dataclasses import dataclass, field
from weakref import WeakKeyDictionary

from airflow_volcano.cluster.batching import Batch
from airflow_volcano.cluster.logs import CHUNK, MOST_READS
from airflow_volcano.lifecycle.logs.task_log import TaskLog
from airflow_volcano.lifecycle.polling import rounds

#: What a job may log in one turn, while the supervisor is behind.
TURN_BYTES = 8 * 1024
#: Enough to keep the supervisor busy, and little for another job to wait behind.
MOST_BACKLOG = 2 * TURN_BYTES
FLUSH_SECONDS = 10


@dataclass
class _Socket:
    """Who waits for the socket."""

    turn: asyncio.Lock = field(default_factory=asyncio.Lock)
    flushes: int = 0


_sockets: WeakKeyDictionary[asyncio.AbstractEventLoop, _Socket] = WeakKeyDictionary()


def _socket() -> _Socket:
    return _sockets.setdefault(asyncio.get_running_loop(), _Socket())


class Pacer:
    """Holds back one job's logs."""

    def __init__(self, log: TaskLog) -> None:
        self.batch = Batch()
        #: A read that is held back keeps its slot, so one job may not have them all.
        self.reads = asyncio.Semaphore(MOST_READS // 2)
        self._waiting = 0
        #: Lines are only counted from here on, so nothing has to wait.
        self.skipping = False
        self._log, self._socket, self._turn = log, _socket(), asyncio.Lock()

    @property
    def holds_back(self) -> bool:
        """Whether some container of the job waits for the socket now."""
        return self._waiting > 0 and not self._log.is_direct

    async def room(self) -> int:
        """Wait for a turn. Returns how many bytes may be logged, before the next `await`."""
        socket = self._socket
        if not self.skipping and await self._log.room():
            return CHUNK
        if self.skipping or not (socket.turn.locked() or self._log.backlog()):
            return CHUNK
        self._waiting += 1
        try:
            # Through the job's own lock first, so that a job has one place in the line whatever its size.
            async with self._turn:
                if not await self._log.room():
                    await self._await_turn()
        finally:
            self._waiting -= 1
        return TURN_BYTES

    async def _await_turn(self) -> None:
        async with self._socket.turn:
            is_behind = self._log.backlog() > TURN_BYTES
            while not self.skipping and (self._socket.flushes or self._log.backlog() > MOST_BACKLOG):  # noqa: ASYNC110
                await asyncio.sleep(0.01)
            if is_behind:
                self._log.go_direct()
        await self._log.room()


async def await_room(backlog: Callable[[], int]) -> None:
    """Take a turn for a record that is not a pod's."""
    async with _socket().turn:
        while backlog() > MOST_BACKLOG:  # noqa: ASYNC110
            await asyncio.sleep(0.01)


async def flush(backlog: Callable[[], int]) -> None:
    """Hold back all jobs until what has been logged is read. Airflow drops the lines of an ended trigger."""
    socket = _socket()
    socket.flushes += 1
    try:
        async for _ in rounds(FLUSH_SECONDS, longest_pause=0.05):
            if not backlog():
                return
    finally:
        socket.flushes -= 1
