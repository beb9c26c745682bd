"""What passes between a worker and a triggerer. Airflow stores both records while a task is deferred."""

from __future__ import annotations

import time
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

import msgspec

from airflow_volcano.lifecycle.logs.position import LogPosition
from airflow_volcano.lifecycle.records import Alert, JobRef, Outcome, Rules, plain

#: Of the trigger's arguments and its event. Every later release reads every earlier format.
FORMAT = 3
#: The trigger enforces the deadline. Airflow's own timeout, this much later, is for when no triggerer runs.
BACKSTOP = timedelta(seconds=60)


@dataclass(frozen=True, slots=True)
class Deferral:
    """A trigger's arguments. A sensor's `job` has no UID until that job exists."""

    job: JobRef
    #: The connection, with no fallback. None means in-cluster, or else the kubeconfig.
    volcano_conn_id: str | None
    rules: Rules

    @classmethod
    def read(cls, stored: Mapping[str, Any]) -> Deferral:
        """Of any format, from a trigger's arguments or from its event, which repeats them."""
        job = {"uid": "", **{key: value for key, value in stored["job"].items() if value is not None}}
        return cls(msgspec.convert(job, JobRef), stored.get("volcano_conn_id"), Rules.read(stored["rules"]))

    @property
    def arguments(self) -> dict[str, Any]:
        return {**plain(self), "version": FORMAT}

    @property
    def timeout(self) -> timedelta | None:
        deadline = self.rules.deadline
        return None if deadline is None else timedelta(seconds=max(deadline - time.time(), 0)) + BACKSTOP


class FollowError(msgspec.Struct, frozen=True):
    message: str


class TriggerResult(msgspec.Struct, omit_defaults=True):
    """What a trigger's event adds to its arguments. With no outcome and no error, there is no verdict yet."""

    outcome: Outcome | None = None
    #: Why the triggerer gave up. It says nothing about the job.
    error: FollowError | None = None
    #: For the task's callbacks. The job goes on.
    alert: Alert | None = None
    #: Where the worker goes on reading the logs of a job that has ended.
    unread_logs: LogPosition | None = None

    @classmethod
    def read(cls, event: Mapping[str, Any]) -> TriggerResult:
        return msgspec.convert(event, cls)
