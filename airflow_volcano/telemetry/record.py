"""A try's telemetry so far. It lies in an annotation on the job, and passes from each job to the next."""

from __future__ import annotations

from copy import deepcopy

from msgspec import Struct, field

from airflow_volcano.telemetry.chart import Chart
from airflow_volcano.telemetry.steps import Steps
from airflow_volcano.telemetry.use import UseLog


class Telemetry(Struct):
    """The steps and the chart are the whole try's, and the rest is the latest job's."""

    job_uid: str = ""
    steps: Steps = field(default_factory=Steps)
    chart: Chart = field(default_factory=Chart)
    use: UseLog = field(default_factory=UseLog)
    #: The pod whose reports count, that run of its container, and the time of its latest report.
    pod: str = ""
    run: str = ""
    reported_at: float = 0
    #: When progress was last written to the task's log.
    logged_at: float = 0
    #: Of a job that starts again in place.
    round: int = 0

    def for_next_job(self, uid: str, number: int = 0) -> Telemetry:
        """Or for the round of this number."""
        following = Telemetry(uid, deepcopy(self.steps), deepcopy(self.chart), round=number)
        following.steps.restart()
        return following
