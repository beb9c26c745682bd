"""VolcanoNamedJobTrigger: waits until a job exists, and then follows it."""

from __future__ import annotations

from typing import Any

from airflow_volcano.cluster.shared import connect
from airflow_volcano.errors import VolcanoError
from airflow_volcano.lifecycle.follow.arrival import arrival
from airflow_volcano.lifecycle.records import log_to, plain
from airflow_volcano.task.deferral import FollowError, TriggerResult
from airflow_volcano.triggers.job import VolcanoJobTrigger


class VolcanoNamedJobTrigger(VolcanoJobTrigger):
    """Takes a `job` with no `uid`. If none comes before the deadline, the event has no outcome."""

    def serialize(self) -> tuple[str, dict[str, Any]]:
        return "airflow_volcano.triggers.named_job.VolcanoNamedJobTrigger", super().serialize()[1]

    async def _await_result(self) -> TriggerResult:
        if not self.job.get("uid"):
            try:
                rules, emit, job = self._deferral.rules, log_to(self.log), self.job
                async with connect((await self._look_up()).access) as client:
                    ref = await arrival(client, job["namespace"], job["name"], job.get("kind"), rules, emit)
            except VolcanoError as error:
                return TriggerResult(error=FollowError(str(error)))
            if ref is None:
                return TriggerResult()
            self.job = plain(ref)
        return await super()._await_result()
