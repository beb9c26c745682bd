"""VolcanoNamedJobTrigger: waits until a job exists, and then follows it."""

from __future__ import annotations

from typing import Any

import msgspec

from airflow_volcano.cluster.shared import connect
from airflow_volcano.errors import VolcanoError
from airflow_volcano.lifecycle.follow.arrival import arrival
from airflow_volcano.lifecycle.records import Rules, log_to, plain
from airflow_volcano.task.connection import Target
from airflow_volcano.triggers.job import VolcanoJobTrigger


class VolcanoNamedJobTrigger(VolcanoJobTrigger):
    """Takes a `job` with no `uid`. If none comes before the deadline, the event has no outcome."""

    def serialize(self) -> tuple[str, dict[str, Any]]:
        return "airflow_volcano.triggers.named_job.VolcanoNamedJobTrigger", super().serialize()[1]

    async def _await_event(self) -> dict[str, Any]:
        event, job = self.serialize()[1], self.job
        if "uid" not in job:
            try:
                rules, emit = msgspec.convert(self.rules, Rules), log_to(self.log)
                async with connect((await Target.exactly(self.volcano_conn_id)).access) as client:
                    ref = await arrival(client, job["namespace"], job["name"], job.get("kind"), rules, emit)
            except VolcanoError as error:
                ref, event["error"] = None, {"message": str(error)}
            if ref is None:
                return event
            self.job = plain(ref)
        return await super()._await_event()
