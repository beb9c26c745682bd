"""A time limit on an await that never loses a cancellation."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable
from typing import TypeVar

T = TypeVar("T")


async def within(seconds: float | None, work: Awaitable[T]) -> T:
    """Raises `asyncio.TimeoutError`, and cancels the work.

    Before Python 3.12, `asyncio.wait_for` drops a cancellation that comes together with the result. A trigger
    would then go on after its task was killed, and never delete its job.
    """
    task = asyncio.ensure_future(work)
    try:
        await asyncio.wait([task], timeout=seconds)
    finally:
        unfinished = task.cancel()
    if unfinished:
        raise asyncio.TimeoutError
    return task.result()
