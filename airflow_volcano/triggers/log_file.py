"""Writes a deferred task's log without the triggerer's supervisor, which passes on a few hundred kB a second.

Airflow serves and uploads that log by its file's name, and the supervisor holds the file open, not for
appending. So its file is moved aside, and a copy under the same name is appended to. The few records that
Airflow itself logs after that are carried over.
"""

from __future__ import annotations

import asyncio
import logging
import os
import shutil
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from datetime import datetime, timezone
from pathlib import Path
from typing import TypeVar
from weakref import WeakKeyDictionary

from airflow_volcano.compat import task_logs

T = TypeVar("T")
WRITE_EVERY = 0.25
#: Of all tasks together. Beyond it, reading waits for the disk.
MOST_UNWRITTEN = 1 << 20
LONGEST_RECORD = 1 << 16
_log = logging.getLogger(__name__)


@dataclass(slots=True)
class _Record:
    """What was logged at one level, one after the other."""

    at: datetime
    level: int
    texts: list[str]
    size: int = 0


class LogFile:
    """A file that was taken over from the supervisor. All of it blocks, and runs in the `Writer`'s thread."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._aside, self._draft = self._hidden("old"), self._hidden("new")
        self._carried = 0
        self._error: OSError | None = None
        # Not a rename: whatever fails, the name must hold a file that somebody writes to.
        os.link(path, self._aside)
        try:
            self._draft.write_bytes(self._supervisors_news())
            self._replace()
        except OSError:
            self._aside.unlink()
            raise

    def append(self, records: list[_Record]) -> None:
        entries = [(record.at, record.level, "\n".join(record.texts)) for record in records]
        if self._error:
            gap = f"Lines may be missing here: the log could not be written. {self._error}"
            entries.insert(0, (records[0].at, logging.WARNING, gap))
        try:
            with self.path.open("ab") as file:
                file.write(task_logs.encode(entries))
            self._error = None
        except OSError as error:
            self._error = error
            _log.warning("Some lines are missing in a task's log. %s", error)

    def snapshot(self) -> Path:
        """A copy of all that is logged so far, for the caller to delete."""
        self._carry_over()
        return shutil.copyfile(self.path, self._hidden("part"))

    def drop_start(self, size: int) -> None:
        with self.path.open("rb") as old, self._draft.open("wb") as new:
            old.seek(size)
            shutil.copyfileobj(old, new)
        self._replace()

    def close(self) -> None:
        self._carry_over()
        self._aside.unlink()

    def _carry_over(self) -> None:
        with self.path.open("ab") as file:
            file.write(self._supervisors_news())

    def _supervisors_news(self) -> bytes:
        with self._aside.open("rb") as file:
            file.seek(self._carried)
            records, newline, _unfinished = file.read().rpartition(b"\n")
        self._carried += len(records + newline)
        return records + newline

    def _replace(self) -> None:
        shutil.copymode(self.path, self._draft)
        self._draft.replace(self.path)

    def _hidden(self, label: str) -> Path:
        """A name that Airflow doesn't show, and that whatever removes old logs still matches."""
        return self.path.with_name(f".{label}.{self.path.name}")


class Writer:
    """Appends to all tasks' files from one thread, and keeps none of them open."""

    def __init__(self) -> None:
        self._thread = ThreadPoolExecutor(1, "airflow-volcano-logs")
        self._records: dict[LogFile, list[_Record]] = {}
        self._unwritten = 0
        self._timer: asyncio.TimerHandle | None = None
        self._latest: asyncio.Future[None] | None = None

    @staticmethod
    def of(loop: asyncio.AbstractEventLoop) -> Writer:
        return _writers.get(loop) or _writers.setdefault(loop, Writer())

    def add(self, file: LogFile, level: int, text: str) -> None:
        records = self._records.setdefault(file, [])
        if not records or records[-1].level != level or records[-1].size > LONGEST_RECORD:
            records.append(_Record(datetime.now(timezone.utc), level, []))
        records[-1].texts.append(text)
        records[-1].size += len(text)
        self._unwritten += len(text)
        self._timer = self._timer or asyncio.get_running_loop().call_later(WRITE_EVERY, self.write)

    async def room(self) -> None:
        while self._unwritten > MOST_UNWRITTEN:
            # A write may be done and not yet counted. Unlike a plain `await`, this then lets the loop run.
            await asyncio.wait([self.write()])

    def write(self) -> asyncio.Future[None]:
        """Done once all that was added so far is written."""
        if self._timer:
            self._timer.cancel()
        batch, self._records, self._timer = self._records, {}, None
        if batch or self._latest is None:
            size = sum(record.size for records in batch.values() for record in records)
            self._latest = asyncio.get_running_loop().run_in_executor(self._thread, _append, batch)
            self._latest.add_done_callback(lambda _: self._written(size))
        return self._latest

    async def then(self, work: Callable[[], T]) -> T:
        """Work on a file once all that was added so far is written, and while nothing else is."""
        self.write()
        return await asyncio.get_running_loop().run_in_executor(self._thread, work)

    def _written(self, size: int) -> None:
        self._unwritten -= size


def _append(batch: dict[LogFile, list[_Record]]) -> None:
    for file, records in batch.items():
        file.append(records)


_writers: WeakKeyDictionary[asyncio.AbstractEventLoop, Writer] = WeakKeyDictionary()
