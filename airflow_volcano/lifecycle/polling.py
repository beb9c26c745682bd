"""Waiting for something that no watch tells of."""

from __future__ import annotations

import asyncio
import math
import time
from collections.abc import AsyncIterator
from weakref import WeakKeyDictionary


async def rounds(seconds: float, *, longest_pause: float = 2) -> AsyncIterator[float]:
    """Yields the time spent, at growing intervals, for so many seconds."""
    start, pause = time.monotonic(), 0.1
    while (spent := time.monotonic() - start) < seconds:
        yield spent
        await asyncio.sleep(pause := min(pause * 1.5, longest_pause))


class Turns:
    """Lets the tasks of an event loop go on in the order in which they came, so many seconds apart.

    :param crowd: With more tasks than this in line, the seconds grow in proportion.
    """

    def __init__(self, seconds: float, crowd: float = math.inf) -> None:
        self._seconds, self._crowd, self._waiting = seconds, crowd, 0
        self._locks: WeakKeyDictionary[asyncio.AbstractEventLoop, asyncio.Lock] = WeakKeyDictionary()

    async def wait(self) -> None:
        loop = asyncio.get_running_loop()
        lock = self._locks.setdefault(loop, asyncio.Lock())
        self._waiting += 1
        try:
            await lock.acquire()
        finally:
            self._waiting -= 1
        loop.call_later(self._seconds * max(self._waiting / self._crowd, 1), lock.release)
