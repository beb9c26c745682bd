"""Whether a cancelled trigger is to leave its job alone.

Airflow cancels a trigger in the same way for a mark, for a move to another triggerer, and when another copy
of the trigger has fired. That copy may have had no verdict, only an error.
"""

from __future__ import annotations

from airflow_volcano.cluster.client import Client
from airflow_volcano.compat.tries import GOING_ON
from airflow_volcano.kinds.roster import Roster
from airflow_volcano.lifecycle.jobs import read_job, read_roster
from airflow_volcano.lifecycle.records import JobRef, OnFinish, Rules


async def is_to_stay(client: Client, ref: JobRef, rules: Rules, task_state: str | None) -> bool:
    """Raises if that depends on a job that can't be read."""
    if task_state in GOING_ON:
        return True
    if rules.on_finish is OnFinish.DELETE or (job := await read_job(client, ref)) is None:
        return False
    roster = await read_roster(client, ref, job) if ref.pod_selector else Roster()
    verdict = job.judge(roster, rules.tolerance)
    if rules.on_finish is OnFinish.KEEP_UNTIL_TEARDOWN:
        # A PodGroup that was let in belongs to its members, until the teardown.
        return verdict is not None and task_state == "success"
    return job.at_rest and not (roster.live or rules.deletes(succeeded=bool(verdict and verdict.succeeded)))
