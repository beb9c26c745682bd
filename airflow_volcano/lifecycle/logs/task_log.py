"""What the engine needs to know of the log that its lines go to."""

from __future__ import annotations

from enum import Enum, auto
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from airflow_volcano.lifecycle.logs.checkpoint import Checkpoint


class Storage(Enum):
    """When a logged line becomes safe: Airflow still shows it after the process that logged it is gone."""

    #: As in a log folder that all of Airflow shares.
    AT_ONCE = auto()
    #: When `TaskLog.store` uploads it.
    IN_PARTS = auto()
    #: When Airflow uploads the log, which it does only if the follower ends in good order.
    AT_END = auto()
    #: Airflow shows the log only while this follower runs.
    NEVER = auto()


class TaskLog:
    """Takes one job's lines, as fast as they come. A triggerer's and a worker's are subclasses."""

    #: If so, no later process of this try can log what this one fails to store.
    is_on_worker = False

    def __init__(self, storage: Storage = Storage.AT_ONCE) -> None:
        self.storage = storage
        #: It outlasts a follower that fails, so that the next one doesn't log the same lines here again.
        self.checkpoint: Checkpoint | None = None

    def backlog(self) -> int:
        """How many bytes, of all tasks of this process, Airflow's supervisor has yet to read."""
        return 0

    @property
    def is_direct(self) -> bool:
        """Whether lines are written to the file, and not sent to the supervisor."""
        return False

    def go_direct(self) -> None:
        """Begin to write directly, if that is possible. It sends one line to the supervisor."""

    async def room(self) -> bool:
        """Wait until more may be written directly. False if this log is not direct."""
        return False

    async def flush(self) -> None:
        """Wait until all that was logged has left this process."""

    async def store(self) -> bool:
        """Make all that was logged safe. Tells whether it is."""
        return self.storage is Storage.AT_ONCE
