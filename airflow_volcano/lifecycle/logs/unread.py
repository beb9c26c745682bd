"""Logs what a trigger has left for the worker that resumes its task. A worker logs much faster."""

from __future__ import annotations

from dataclasses import replace

from airflow_volcano.cluster.client import Client
from airflow_volcano.diagnosis.wording import some
from airflow_volcano.errors import VolcanoError
from airflow_volcano.lifecycle.jobs import read_job, read_roster
from airflow_volcano.lifecycle.logs.job_logs import JobLogs
from airflow_volcano.lifecycle.logs.position import LogPosition
from airflow_volcano.lifecycle.logs.secrets import read_secrets
from airflow_volcano.lifecycle.records import Emit, JobRef, OnFinish, Rules, warning


async def log_unread(client: Client, ref: JobRef, rules: Rules, position: LogPosition, emit: Emit) -> None:
    """The verdict stands whatever goes wrong here."""
    try:
        await _log(client, ref, rules, position, emit)
    except VolcanoError as error:
        emit(warning(f"The last lines of {some(list(position.positions))} are missing. {error}"))


async def _log(client: Client, ref: JobRef, rules: Rules, position: LogPosition, emit: Emit) -> None:
    if (job := await read_job(client, ref)) is None:
        raise VolcanoError(f"Job {ref} was deleted before they were read.")
    if (secrets := await read_secrets(client, ref, rules.secrets)) is None:
        raise VolcanoError("The job's secrets can't be read, to mask them.")
    roster = await read_roster(client, ref, job)
    # As for a job that isn't ours: the position that is stored on it is neither read nor written.
    logs = JobLogs(client, ref, job, replace(rules, on_finish=OnFinish.WATCH_ONLY), secrets, emit)
    try:
        logs.take_over(position)
        logs.begin(job, roster)
        await logs.drain(roster)
    finally:
        await logs.close(resumable=False)
