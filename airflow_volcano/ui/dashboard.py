"""The link from a task to its job on a dashboard. DAG files import this, so it stays light."""

from __future__ import annotations

import re
import time
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any
from urllib.parse import quote

from airflow_volcano import compat
from airflow_volcano.errors import SpecError

if TYPE_CHECKING:
    from airflow_volcano.lifecycle.records import JobRef

PLACEHOLDERS = ("namespace", "name", "uid", "created_ms", "dag_id", "task_id", "run_id")
#: Other braces stay as they are: Grafana's and Kibana's addresses hold JSON.
_PLACEHOLDER = re.compile(r"\{(\w+)\}")
_ADDRESS = re.compile(r"https?://[^\s/?#]\S*", re.IGNORECASE)


class DashboardLink(compat.BaseOperatorLink):
    name = "Dashboard"
    #: Airflow 3 shows what this XCom holds, so pushing it at submission shows the link at once.
    xcom_key = "_link_DashboardLink"

    def get_link(self, operator: Any, *, ti_key: Any) -> str:
        url = compat.XCom.get_value(ti_key=ti_key, key=self.xcom_key)
        return url if isinstance(url, str) and _ADDRESS.fullmatch(url) else ""

    @classmethod
    def show(cls, template: Any, ref: JobRef, ti: Any, log: Any) -> None:
        from airflow_volcano.workloads.pods import seconds

        if not template:
            return
        values = {"namespace": ref.namespace, "name": ref.name, "uid": ref.uid}
        values |= {"dag_id": ti.dag_id, "task_id": ti.task_id, "run_id": ti.run_id}
        values["created_ms"] = f"{(seconds(ref.created) or time.time()) * 1000:.0f}"
        try:
            ti.xcom_push(key=cls.xcom_key, value=fill(template, values))
        except SpecError as error:
            log.warning("The task gets no dashboard link. %s", error)


def check(template: Any) -> None:
    if not (isinstance(template, str) and _ADDRESS.fullmatch(template.strip())):
        raise SpecError(
            "The connection's dashboard_url must be an http:// or https:// address with no spaces."
        )
    if unknown := [name for name in _PLACEHOLDER.findall(template) if name not in PLACEHOLDERS]:
        known = ", ".join(f"{{{name}}}" for name in PLACEHOLDERS)
        raise SpecError(f"The connection's dashboard_url holds {{{unknown[0]}}}, but can only hold {known}.")


def fill(template: str, values: Mapping[str, str]) -> str:
    check(template)
    return _PLACEHOLDER.sub(lambda found: quote(values[found[1]], safe=""), template.strip())
