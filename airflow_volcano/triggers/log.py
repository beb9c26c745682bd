"""A deferred task's log: gets lines past a slow supervisor, and stores them before the triggerer is gone."""

from __future__ import annotations

import asyncio
import contextvars
import logging
import threading
from contextlib import suppress
from datetime import datetime, timezone
from functools import partial
from pathlib import Path
from typing import Any

from airflow_volcano.compat import task_logs
from airflow_volcano.compat.task_logs import RemoteLogging
from airflow_volcano.lifecycle.logs import pacing
from airflow_volcano.lifecycle.logs.task_log import Storage, TaskLog
from airflow_volcano.task.log_parts import PartUploader, find_by_mark
from airflow_volcano.triggers.log_file import LogFile, Writer

#: Beyond this backlog nothing is sent to the supervisor. Its socket holds about 200 kB.
FULL_BACKLOG = 1 << 16
FIND_SECONDS = 30
#: A triggerer that stops gives its triggers 10 s.
CLOSE_SECONDS = 3
#: CloudWatch's handler holds records back for this long.
SEND_SECONDS = 60

_log = logging.getLogger(__name__)


class TriggerLog(TaskLog):
    """A trigger's logger. Any thread may log, and that neither raises nor blocks.

    :param ti: None where no triggerer runs the trigger, as in `dag.test()`.
    :param log: Airflow's logger.
    """

    def __init__(self, ti: Any, log: Any) -> None:
        self._airflows = log
        self._loop, self._loop_thread = asyncio.get_running_loop(), threading.get_ident()
        # Airflow routes a trigger's lines by context.
        self._context = contextvars.copy_context()
        self._remote = task_logs.remote_logging() if ti else RemoteLogging.OFF
        self._worker_log = task_logs.worker_log(ti) if ti else None
        super().__init__(self._storage())
        self._writer = Writer.of(self._loop)
        self._file: LogFile | None = None
        self._opening: asyncio.Task[None] | None = None
        #: What is held back, since the supervisor's socket is full or the file is changing hands.
        self._held: list[tuple[int, str]] = []
        self._releasing: asyncio.Task[None] | None = None
        self._changing_hands = asyncio.Lock()
        self._uploading = asyncio.Lock()
        self._parts = PartUploader(ti)
        self._is_set_aside = False

    def _storage(self) -> Storage:
        if self._remote is RemoteLogging.OFF:
            # The worker has logged before it deferred. If its file is here, the log folder is shared.
            is_shared = self._worker_log is None or any(task_logs.find(self._worker_log))
            return Storage.AT_ONCE if is_shared else Storage.NEVER
        if self._remote is RemoteLogging.RECORDS:
            return Storage.AT_ONCE
        return (
            Storage.IN_PARTS if self._remote is RemoteLogging.FILES and self._worker_log else Storage.AT_END
        )

    def log(self, level: int, template: str, *values: object) -> None:
        with _HARMLESSLY:
            text = template % values if values else template
            if threading.get_ident() != self._loop_thread:
                self._loop.call_soon_threadsafe(self.log, level, text)
            elif self._file and not (self._held or self._changing_hands.locked()):
                self._writer.add(self._file, level, text)
            else:
                self._add(level, text)

    def info(self, template: str, *values: object) -> None:
        self.log(logging.INFO, template, *values)

    def warning(self, template: str, *values: object) -> None:
        self.log(logging.WARNING, template, *values)

    def _add(self, level: int, text: str) -> None:
        if self._held or self._changing_hands.locked() or self._is_full:
            if not self._held:
                self._releasing = asyncio.create_task(self._release())
            self._held.append((level, text))
        else:
            self._send(level, text)

    @property
    def _is_full(self) -> bool:
        """A write to a full socket blocks the loop: for ever, if the supervisor is sending just then."""
        return not self._file and self.backlog() > FULL_BACKLOG

    async def _release(self) -> None:
        async with self._changing_hands:
            await self._send_held()

    async def _send_held(self) -> None:
        while self._held or self._is_full:
            if self._is_full:
                await pacing.await_room(self.backlog)
            if self._held:
                self._send(*self._held.pop(0))

    def _send(self, level: int, text: str) -> None:
        with _HARMLESSLY:
            if self._file:
                self._writer.add(self._file, level, text)
            else:
                self._context.copy().run(self._airflows.log, level, "%s", text)

    def backlog(self) -> int:
        return task_logs.backlog()

    @property
    def is_direct(self) -> bool:
        return self._file is not None

    @property
    def _has_file(self) -> bool:
        """Whether a supervisor writes this log to a file that we can find, and to nowhere else."""
        return (
            task_logs.HAS_SUPERVISOR and bool(self._worker_log) and self._remote is not RemoteLogging.RECORDS
        )

    def go_direct(self) -> None:
        if self._opening is None and self._has_file:
            self._opening = asyncio.create_task(self._open())

    async def room(self) -> bool:
        if self._opening and not self._opening.done():
            await asyncio.wait([self._opening])
        if self._file:
            await self._writer.room()
        return self.is_direct

    async def _open(self) -> None:
        try:
            async with self._changing_hands:
                path = await self._find_file("This log is written directly from here on.", FIND_SECONDS)
                self._file = await self._writer.then(lambda: LogFile(path))
        except OSError as error:
            self.warning("That did not work, so the pods' lines may come late. %s", error)

    async def _find_file(self, text: str, seconds: float) -> Path:
        """Nothing tells a trigger which file is its own, so it logs a line to find it by."""
        assert self._worker_log
        await self._send_held()
        files = partial(task_logs.trigger_logs, self._worker_log)
        return await find_by_mark(lambda mark: self._send(logging.INFO, f"{text} {mark}"), files, seconds)

    async def flush(self) -> None:
        if self._releasing and not self._releasing.done():
            await asyncio.wait([self._releasing], timeout=pacing.FLUSH_SECONDS)
        if self._file:
            await asyncio.wait([self._writer.write()])
        else:
            await pacing.flush(self.backlog)

    async def store(self) -> bool:
        if self.storage is Storage.IN_PARTS:
            return await asyncio.shield(self._upload_part())
        if self.storage is not Storage.AT_ONCE:
            return False
        await self.flush()
        if self._remote is RemoteLogging.RECORDS:
            await asyncio.sleep(SEND_SECONDS)
        return True

    async def _upload_part(self) -> bool:
        if not self._file and (self._opening is None or self._opening.done()):
            self._opening = asyncio.create_task(self._open())
        await self.room()
        await self.flush()
        try:
            async with self._uploading:
                if self._file and await self._upload(self._file):
                    return True
            why = "The triggerer's own log says why."
        except Exception as error:
            why = repr(error)
        self.warning("The log so far could not be uploaded. The job is not affected. %s", why)
        return False

    async def _upload(self, file: LogFile) -> bool:
        if size := await self._parts.upload(await self._writer.then(file.snapshot), file.path):
            await self._writer.then(lambda: file.drop_start(size))
        return size is not None

    async def hand_over(self, *, defers_again: bool) -> None:
        """Before the trigger fires. Airflow drops the lines that its supervisor has not read by then."""
        await self.flush()
        if defers_again:
            await self._set_aside(FIND_SECONDS)

    async def close(self, *, may_return: bool) -> None:
        """`may_return` if the task is still deferred, so that this triggerer may get the trigger back."""
        if self._opening:
            await asyncio.wait([self._opening], timeout=CLOSE_SECONDS)
        await self.flush()
        if may_return:
            await self._set_aside(CLOSE_SECONDS)
        if self._file:
            with _HARMLESSLY:
                await self._writer.then(self._file.close)

    async def _set_aside(self, seconds: float) -> None:
        """Airflow empties the file if this triggerer gets the task again, and it may be the only copy."""
        is_only_copy = (
            self._has_file and self._remote is RemoteLogging.OFF and self.storage is Storage.AT_ONCE
        )
        if self._is_set_aside or not is_only_copy:
            return
        self._is_set_aside = True
        with _HARMLESSLY:
            async with self._changing_hands:
                text = "This triggerer stops following the job."
                path = self._file.path if self._file else await self._find_file(text, seconds)
                await self._writer.then(lambda: self._rename(path))

    def _rename(self, path: Path) -> None:
        part = path.rename(task_logs.part_name(path, datetime.now(timezone.utc)))
        if self._file:
            self._file.path = part


class _Harmlessly:
    """A fault in logging must not keep a trigger from its work, such as a delete. It runs for every line."""

    def __enter__(self) -> None:
        return None

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> bool:
        if isinstance(error, Exception):
            # This goes the same way, and may fail for the same reason.
            with suppress(OSError):
                _log.error("A task's log could not be written.", exc_info=error)
        return isinstance(error, Exception)


_HARMLESSLY = _Harmlessly()
