"""The link from a task to its job on a dashboard. DAG files import this, so it stays light."""

from __future__ import annotations

import time
from typing import TYPE_CHECKING, Any

from airflow_volcano import compat
from airflow_volcano.task.dashboard_url import ADDRESS, fill

if TYPE_CHECKING:
    from airflow_volcano.lifecycle.records import JobRef


class DashboardLink(compat.BaseOperatorLink):
    """The task's Dashboard button."""

    name = "Dashboard"
    #: Airflow 3 shows what this XCom holds, so pushing it at submission shows the link at once.
    xcom_key = "_link_DashboardLink"

    def get_link(self, operator: Any, *, ti_key: Any) -> str:
        url = compat.XCom.get_value(ti_key=ti_key, key=self.xcom_key)
        return url if isinstance(url, str) and ADDRESS.fullmatch(url) else ""

    @staticmethod
    def url(template: str, ref: JobRef, ti: Any) -> str:
        from airflow_volcano.kinds.pods import seconds

        values = {"namespace": ref.namespace, "name": ref.name, "uid": ref.uid}
        values |= {"dag_id": ti.dag_id, "task_id": ti.task_id, "run_id": ti.run_id}
        values["created_ms"] = f"{(seconds(ref.created) or time.time()) * 1000:.0f}"
        return fill(template, values)
