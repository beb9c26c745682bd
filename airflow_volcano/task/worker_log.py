"""A task's log on a worker that follows a job."""

from __future__ import annotations

import asyncio
import shutil
from functools import partial
from pathlib import Path
from typing import Any

from airflow_volcano import compat
from airflow_volcano.compat import task_logs
from airflow_volcano.compat.task_logs import RemoteLogging
from airflow_volcano.lifecycle.logs import pacing
from airflow_volcano.lifecycle.logs.task_log import Storage, TaskLog
from airflow_volcano.task.log_parts import PartUploader, find_by_mark

FIND_SECONDS = 15
#: For the supervisor to write what it has read.
WRITE_SECONDS = 0.1


class WorkerLog(TaskLog):
    """Airflow uploads it only once the task has ended. The job is gone by then, and the worker may be."""

    is_on_worker = True

    def __init__(self, ti: Any, log: Any) -> None:
        self._airflows = log
        self._name = task_logs.worker_log(ti) if compat.is_scheduled(ti) else None
        super().__init__(self._storage(task_logs.remote_logging()))
        self._parts = PartUploader(ti, in_turn=not compat.THREADS_MAY_ASK)
        self._uploading = asyncio.Lock()
        #: The pods' lines wait while this is held.
        self._editing = asyncio.Lock()

    def _storage(self, remote: RemoteLogging) -> Storage:
        if remote is RemoteLogging.FILES and self._name and any(task_logs.find(self._name)):
            return Storage.IN_PARTS
        return Storage.AT_END if remote in (RemoteLogging.FILES, RemoteLogging.CLOSED) else Storage.AT_ONCE

    def expect_upload(self) -> None:
        """The task is about to defer, so its process ends in good order. No line has to be logged again."""
        self.storage = Storage.AT_ONCE

    async def room(self) -> bool:
        async with self._editing:
            return False

    async def store(self) -> bool:
        if self.storage is not Storage.IN_PARTS:
            return await super().store()
        try:
            if await asyncio.shield(self._upload_part()):
                return True
            why = ""
        except Exception as error:
            why = f" {error!r}"
        self._airflows.warning("The log so far could not be uploaded. The job is not affected.%s", why)
        return False

    async def _upload_part(self) -> bool:
        assert self._name
        async with self._uploading:
            async with self._editing:
                say = partial(self._airflows.info, "Uploading the log so far. %s")
                path = await find_by_mark(say, partial(task_logs.find, self._name), FIND_SECONDS)
                snapshot = await asyncio.to_thread(_snapshot, path)
            if size := await self._parts.upload(snapshot, path):
                async with self._editing:
                    await pacing.flush(task_logs.backlog)
                    await asyncio.sleep(WRITE_SECONDS)
                    _drop_start(path, size)
            return size is not None


def _snapshot(path: Path) -> Path:
    """The file is opened for writing too: a part that can't be dropped from it must not be uploaded."""
    snapshot = path.with_name(f".part.{path.name}")
    with path.open("r+b") as log, snapshot.open("wb") as copy:
        shutil.copyfileobj(log, copy)
    return snapshot


def _drop_start(path: Path, size: int) -> None:
    """In place, since the supervisor holds the file open and appends to it."""
    with path.open("a+b") as log:
        log.seek(size)
        rest = log.read()
        log.truncate(0)
        log.write(rest)
