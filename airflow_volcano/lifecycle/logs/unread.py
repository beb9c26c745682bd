"""Logs what a trigger has left for the worker that resumes its task. A worker logs much faster."""

from __future__ import annotations

from airflow_volcano.cluster.client import Client
from airflow_volcano.diagnosis.wording import some
from airflow_volcano.errors import VolcanoError
from airflow_volcano.lifecycle.jobs import read_job, read_roster
from airflow_volcano.lifecycle.logs.job_logs import JobLogs
from airflow_volcano.lifecycle.logs.position import LogPosition
from airflow_volcano.lifecycle.logs.secrets import read_secrets
from airflow_volcano.lifecycle.logs.task_log import TaskLog
from airflow_volcano.lifecycle.records import Emit, JobRef, Note, Rules, warning

NOT_STORED = (
    "Lines may repeat here: the triggerer could not store its part of this log, so the worker logs it again. "
    "Storing needs remote logging that works, or a log folder that triggerers and workers share."
)


async def log_unread(
    client: Client, ref: JobRef, rules: Rules, position: LogPosition, emit: Emit, log: TaskLog
) -> None:
    """The verdict stands whatever goes wrong here."""
    if not position.exact:
        emit(Note(NOT_STORED))
    try:
        await _log(client, ref, rules, position, emit, log)
    except VolcanoError as error:
        emit(warning(f"Lines of {some(list(position.positions))} may be missing here: {error}"))


async def _log(
    client: Client, ref: JobRef, rules: Rules, position: LogPosition, emit: Emit, log: TaskLog
) -> None:
    if (job := await read_job(client, ref)) is None:
        raise VolcanoError(f"Job {ref} was deleted before the worker could read them.")
    if (secrets := await read_secrets(client, ref, rules.secrets)) is None:
        raise VolcanoError("The job's secrets can't be read, to mask them.")
    roster = await read_roster(client, ref, job)
    logs = JobLogs(client, ref, job, rules, secrets, emit, log, position)
    try:
        logs.begin(job, roster)
        await logs.drain(roster)
    finally:
        await logs.close(resumable=False)
