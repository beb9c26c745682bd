"""A task's log on a worker that follows a job."""

from __future__ import annotations

from airflow_volcano.compat.task_logs import RemoteLogging, remote_logging
from airflow_volcano.lifecycle.logs.task_log import Storage, TaskLog


class WorkerLog(TaskLog):
    """Airflow uploads it when the task's process ends, which an eviction may prevent."""

    def __init__(self) -> None:
        is_uploaded = remote_logging() in (RemoteLogging.FILES, RemoteLogging.CLOSED)
        super().__init__(Storage.AT_END if is_uploaded else Storage.AT_ONCE)

    def expect_upload(self) -> None:
        """The task is about to defer, so its process ends in good order. No line has to be logged again."""
        self.storage = Storage.AT_ONCE
