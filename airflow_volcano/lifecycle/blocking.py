"""Runs the engine for synchronous callers, on one event loop in a thread of its own.

The caller's thread only waits. So a signal handler can run there at any moment, and it
doesn't matter whether the caller has a loop of its own.
"""

from __future__ import annotations

import asyncio
import os
import threading
from collections.abc import Callable, Coroutine, Iterator
from concurrent.futures import Future
from contextlib import AbstractAsyncContextManager, contextmanager
from typing import Any, TypeVar

T = TypeVar("T")
#: One for each process, since a fork leaves the thread behind.
_loops: dict[int, asyncio.AbstractEventLoop] = {}


def _loop(pid: int) -> asyncio.AbstractEventLoop:
    """Two threads may ask first. A lock would be unsafe in a signal handler, so one's loop is dropped."""
    if pid not in _loops:
        loop = asyncio.new_event_loop()
        if _loops.setdefault(pid, loop) is loop:
            threading.Thread(target=loop.run_forever, name="airflow-volcano", daemon=True).start()
        else:
            loop.close()
    return _loops[pid]


def start(work: Coroutine[Any, Any, T]) -> Future[T]:
    return asyncio.run_coroutine_threadsafe(work, _loop(os.getpid()))


def result(future: Future[T], check: Callable[[], None] = lambda: None) -> T:
    """Wait in slices: an endless wait misses a signal that comes just before it, or to another thread.

    `check` runs between the slices, and ends the wait by raising.
    """
    # A bare lock, since a signal handler that ran while we held the future's own would block the loop.
    pending = threading.Lock()
    pending.acquire()
    future.add_done_callback(lambda _: pending.release())
    while not pending.acquire(timeout=0.1):
        check()
    return future.result()


def run(work: Coroutine[Any, Any, T], check: Callable[[], None] = lambda: None) -> T:
    future = start(work)
    try:
        return result(future, check)
    except BaseException:
        future.cancel()
        raise


@contextmanager
def entered(context: AbstractAsyncContextManager[T]) -> Iterator[T]:
    pid, value = os.getpid(), run(context.__aenter__())
    try:
        yield value
    finally:
        if os.getpid() == pid:
            # The garbage collector may get here on the loop's own thread.
            closing = start(context.__aexit__(None, None, None))
            if threading.current_thread().name != "airflow-volcano":
                closing.result()
