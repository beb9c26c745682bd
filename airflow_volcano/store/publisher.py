"""Publishes a job's view when it has changed, and holds no timer or task in between."""

from __future__ import annotations

import asyncio
import contextvars
import dataclasses
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from weakref import WeakKeyDictionary

import msgspec
from asgiref.sync import sync_to_async
from msgspec.structs import replace

from airflow_volcano import compat
from airflow_volcano.lifecycle.records import Emit, JobUpdate, warning
from airflow_volcano.store.view import View, view_of

#: The least time between two views of a job. It grows by a second for every 250 pods.
PAUSE_SECONDS = 2.0

#: One write at a time, so that a thousand jobs that start together don't crowd out a triggerer's own work.
_turns: WeakKeyDictionary[asyncio.AbstractEventLoop, asyncio.Lock] = WeakKeyDictionary()


class ViewPublisher:
    """Lives on the engine's event loop. `store` may block and raise: it runs in a thread."""

    def __init__(self, store: Callable[[View], None], emit: Emit) -> None:
        self._store, self._emit = store, emit
        self._news: JobUpdate | None = None
        self._writer: asyncio.Task[None] | None = None
        self._due = time.monotonic() + PAUSE_SECONDS / 2
        self._digest: int | None = None
        self._warned = False
        # Airflow 3.4 tells by the context which task writes, and news may come from a shared watch's.
        self._context = contextvars.copy_context()

    def offer(self, update: JobUpdate) -> None:
        self._news = update
        if self._writer is None:
            self._writer = self._context.copy().run(asyncio.create_task, self._keep_up())

    def write_now(self, update: JobUpdate) -> None:
        """Off the loop, while nothing is offered. Blocks."""
        with self._harmlessly():
            self._send(view_of(update))

    async def flush(self) -> None:
        """Write what is pending now, and out of turn. Afterwards no write is under way."""
        self.stop()
        await self._write()

    def stop(self) -> None:
        if self._writer:
            self._writer.cancel()
            self._writer = None

    async def _keep_up(self) -> None:
        while self._news:
            await asyncio.sleep(self._due - time.monotonic())
            async with _turns.setdefault(asyncio.get_running_loop(), asyncio.Lock()):
                pause = PAUSE_SECONDS + self._news.snapshot.job.size / 250
                await self._write()
            self._due = time.monotonic() + pause
        self._writer = None

    async def _write(self) -> None:
        news, self._news, view = self._news, None, None
        with self._harmlessly():
            view = view_of(news) if news else None
        # All such calls share one thread, so writes stay in order. A request to Airflow that is
        # cancelled halfway leaves its answer for the next caller, hence the shield.
        await asyncio.shield(sync_to_async(self._send)(view))

    def _send(self, view: View | None) -> None:
        with self._harmlessly():
            if view and (digest := hash(msgspec.json.encode(replace(view, seen=0)))) != self._digest:
                self._store(_masked(view))
                self._digest = digest

    @contextmanager
    def _harmlessly(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            if not self._warned:
                self._warned = True
                self._emit(warning(f"The Volcano tab may be out of date. The job is not affected. {error!r}"))


def _masked(view: View) -> View:
    """The engine has masked the secrets in the job's spec. Airflow may know of more."""
    if (cause := view.cause) is None:
        return view
    summary, remedy, *details = (
        compat.redact(text) for text in (cause.summary, cause.remedy, *cause.details)
    )
    cause = dataclasses.replace(cause, summary=summary, remedy=remedy, details=tuple(details), key=cause.code)
    return replace(view, cause=cause)
