"""Whether a cancelled trigger is to leave its job alone.

A triggerer that has stalled holds the same trigger as its successor. When one copy fires, Airflow cancels the
other as if the task were killed, and that one may not have seen the job end.
"""

from __future__ import annotations

from airflow_volcano.cluster.client import Client
from airflow_volcano.errors import VolcanoError
from airflow_volcano.kinds.roster import Roster
from airflow_volcano.lifecycle.jobs import read_job, read_roster, superseded
from airflow_volcano.lifecycle.records import JobRef, OnFinish, Rules

#: A worker is to come, for this try or the next. After a clear, it removes the old job itself.
GOING_ON = ("scheduled", "queued", "running", "up_for_retry")


async def is_to_stay(client: Client, ref: JobRef, rules: Rules, task_state: str | None) -> bool:
    goes_on = task_state in GOING_ON
    if rules.on_finish is OnFinish.DELETE and not goes_on:
        return False
    try:
        if (job := await read_job(client, ref)) is None:
            return False
        roster = await read_roster(client, ref, job) if ref.pod_selector else Roster()
    except VolcanoError:
        return goes_on
    verdict = job.judge(roster, rules.tolerance)
    if rules.on_finish is OnFinish.KEEP_UNTIL_TEARDOWN:
        # A PodGroup that was let in belongs to its members, until the teardown.
        return verdict is not None and (goes_on or task_state == "success")
    if goes_on:
        # The worker needs it for its result, for its claims, or to adopt it.
        return job.at_rest or job.destination() is not None or superseded(job, rules)
    return job.at_rest and not (roster.live or rules.deletes(succeeded=bool(verdict and verdict.succeeded)))
