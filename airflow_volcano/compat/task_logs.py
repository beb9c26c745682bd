"""Where Airflow keeps a task's log, how it gets there, and how it is uploaded."""

from __future__ import annotations

import copy
import glob
import logging
import shutil
import sys
import tempfile
import threading
from collections.abc import Iterable, Iterator
from datetime import datetime
from enum import Enum, auto
from functools import cache
from pathlib import Path
from typing import Any

import msgspec

from airflow_volcano import compat

#: Airflow 3 passes a trigger's lines to the triggerer's supervisor, which writes them to a file.
HAS_SUPERVISOR = compat.AIRFLOW >= (3, 0)

_log = logging.getLogger(__name__)
_thread = threading.local()


class RemoteLogging(Enum):
    """How the site's logs get to remote storage."""

    OFF = auto()
    #: Each record is sent on as it is logged, as to CloudWatch.
    RECORDS = auto()
    #: Files are uploaded to a folder, as to S3, and `upload` can add one.
    FILES = auto()
    #: Only Airflow can upload, when a task or a trigger ends.
    CLOSED = auto()


def remote_logging() -> RemoteLogging:
    is_on = compat.conf.getboolean("logging", "remote_logging")
    if not HAS_SUPERVISOR:
        return RemoteLogging.CLOSED if is_on else RemoteLogging.OFF
    if (handler := _remote_handler()) is None:
        # As for Elasticsearch, where another program ships what is logged.
        return RemoteLogging.RECORDS if is_on else RemoteLogging.OFF
    if getattr(handler, "processors", None):
        return RemoteLogging.RECORDS
    takes_files = all(
        hasattr(handler, name) for name in ("remote_base", "base_log_folder", "delete_local_copy")
    )
    return RemoteLogging.FILES if takes_files else RemoteLogging.CLOSED


def _remote_handler() -> Any:
    from airflow.sdk.log import load_remote_log_handler

    return load_remote_log_handler()


def upload(source: Path, name: Path, ti: Any) -> bool:
    """Append a file to the remote log of this name, which is in the log folder. Blocks.

    A handler returns nothing. It shows success only by deleting the folder of the file, so it gets a copy.
    """
    # A handler keeps its client, which is slow to make. Its folder is set below, so threads can't share one.
    handler = _thread.handler = getattr(_thread, "handler", None) or copy.copy(_remote_handler())
    with tempfile.TemporaryDirectory(prefix=".upload-", dir=_log_folder()) as scratch:
        handler.base_log_folder, handler.delete_local_copy = Path(scratch, "logs"), True
        relative = name.relative_to(_log_folder())
        staged = handler.base_log_folder / relative
        staged.parent.mkdir(parents=True)
        shutil.copyfile(source, staged)
        handler.upload(relative.as_posix(), ti)
        return not staged.exists()


def worker_log(ti: Any) -> Path | None:
    """The file that a worker logs this try to. None if its name needs more than a trigger is given."""
    template = compat.conf.get("logging", "log_filename_template")
    try:
        name = _compiled(template).render(ti=ti, try_number=ti.try_number)
        return _log_folder() / name if "{{" in template else None
    except Exception as error:
        _log.debug("The name of the task's log file is unknown. %s", error)
        return None


@cache
def _compiled(template: str) -> Any:
    import jinja2

    return jinja2.Template(template, undefined=jinja2.StrictUndefined)


def _log_folder() -> Path:
    return Path(compat.conf.get("logging", "base_log_folder")).expanduser()


def find(worker_log: Path, suffix: str = "") -> Iterator[Path]:
    """The files of that name and this pattern. From 3.4, each pass of a loop has a folder of its own."""
    name = glob.escape(worker_log.name) + suffix
    yield from worker_log.parent.glob(name)
    yield from worker_log.parent.glob(f"pass=*/**/{name}")


def trigger_logs(worker_log: Path) -> Iterator[Path]:
    """One file for each triggerer that has run this try."""
    return find(worker_log, ".trigger.*.log")


def part_name(log: Path, began: datetime) -> Path:
    """Airflow shows every file whose name starts with the worker's. These sort before a triggerer's."""
    worker_name = log.name.rpartition(".trigger.")[0] or log.name
    return log.with_name(f"{worker_name}.part.{began:%Y%m%dT%H%M%S.%f}.log")


def encode(records: Iterable[tuple[datetime, int, str]]) -> bytes:
    """Times, levels and texts as the supervisor would write them, with Airflow's secrets masked."""
    return msgspec.json.Encoder().encode_lines(
        {
            "timestamp": at,
            "level": logging.getLevelName(level).lower(),
            "event": compat.redact(text),
            "logger": "airflow_volcano.triggers.job",
        }
        for at, level, text in records
    )


def backlog() -> int:
    """How many bytes of this process's log its supervisor has yet to read. 0 if that is unknown.

    They go through a socket that the triggerer reads slowly. A write to it blocks every trigger
    once it is full, and what is unread when a trigger ends never reaches the task's log.
    """
    if HAS_SUPERVISOR:
        import fcntl
        import termios

        import structlog

        try:
            output = structlog.get_config()["logger_factory"]()._file.fileno()
            return int.from_bytes(fcntl.ioctl(output, termios.TIOCOUTQ, bytes(4)), sys.byteorder)
        except (AttributeError, KeyError, TypeError):
            if compat.is_supervised():
                loss = "Heavy pod output may lose lines, or slow other triggers."
                compat.warn_once("structlog's `_file`", loss)
        except (OSError, ValueError):
            pass  # The log goes to something other than a socket.
    return 0
