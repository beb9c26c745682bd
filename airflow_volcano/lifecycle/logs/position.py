"""How far a job's logs have been read, as one follower tells the next."""

from __future__ import annotations

from dataclasses import dataclass, field

from airflow_volcano.lifecycle.logs.tail import Position
from airflow_volcano.lifecycle.records import Note


@dataclass(slots=True)
class LogPosition:
    """How far each container's log has been read. Stored in an annotation on the job, and in events."""

    version: int = 1
    #: Nothing was logged beyond it, so no line repeats when reading goes on from here.
    exact: bool = False
    volume: int = 0
    positions: dict[str, Position] = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class UnreadLogs(Note):
    """The job has ended, and the lines from this position on are left to the worker that resumes the task."""

    position: LogPosition = field(default_factory=LogPosition)
