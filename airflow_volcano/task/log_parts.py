"""Uploads parts of a task's log while it is still being written. Airflow shows them with the rest."""

from __future__ import annotations

import asyncio
import secrets
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import datetime, timezone
from pathlib import Path
from typing import Any

from asgiref.sync import sync_to_async

from airflow_volcano.compat import task_logs
from airflow_volcano.lifecycle.polling import rounds

#: Parts are appended to one remote file up to this size. Airflow mixes up the order of many files.
LARGEST_REMOTE_FILE = 16 << 20
#: A mark is looked for in so much of a file's end.
SEARCHED_BYTES = 1 << 16

_uploaders = ThreadPoolExecutor(8, "airflow-volcano-uploads")


class PartUploader:
    """For one process's share of one try's log.

    :param in_turn: Use the thread that makes this process's other requests to Airflow.
    """

    def __init__(self, ti: Any, *, in_turn: bool = False) -> None:
        executor = None if in_turn else _uploaders
        self._ti = ti
        self._upload = sync_to_async(task_logs.upload, thread_sensitive=in_turn, executor=executor)
        self._name: Path | None = None
        self._size = 0

    async def upload(self, snapshot: Path, log: Path) -> int | None:
        """Upload and delete a copy of the start of `log`. Gives its size, or None if it was not uploaded.

        That many bytes then have to leave `log`, or Airflow would upload them again.
        """
        if self._name is None or self._size > LARGEST_REMOTE_FILE:
            self._name, self._size = task_logs.part_name(log, datetime.now(timezone.utc)), 0
        try:
            is_uploaded = await self._upload(snapshot, self._name, self._ti)
            size = snapshot.stat().st_size if is_uploaded else None  # noqa: ASYNC240
        finally:
            snapshot.unlink()  # noqa: ASYNC240
        self._size += size or 0
        return size


async def find_by_mark(
    log: Callable[[str], None], files: Callable[[], Iterable[Path]], seconds: float
) -> Path:
    """Have a mark logged, and give the file that it reaches. All that was logged before is then there too."""
    log(mark := f"({secrets.token_hex(4)})")
    async for _ in rounds(seconds):
        if path := await asyncio.to_thread(_file_with, mark.encode(), files()):
            return path
    raise FileNotFoundError(f"That line reached no file in the log folder in {seconds:g} s.")


def _file_with(mark: bytes, files: Iterable[Path]) -> Path | None:
    for path in files:
        # Another triggerer may rename its file at any time.
        with suppress(FileNotFoundError), path.open("rb") as file:
            file.seek(max(path.stat().st_size - SEARCHED_BYTES, 0))
            if mark in file.read():
                return path
    return None
