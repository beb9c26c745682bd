"""The routes of the Volcano page in Airflow's menu. All data is of the DAGs that the user may read."""

from __future__ import annotations

from time import time
from typing import Annotated

from fastapi import Depends, FastAPI, Query
from fastapi.responses import HTMLResponse, Response

from airflow_volcano.compat import tables
from airflow_volcano.compat.access import MAY_READ_TASKS, readable_dags
from airflow_volcano.lifecycle.admin.usage import DAY, GROUPINGS
from airflow_volcano.store.usage import read_usage
from airflow_volcano.ui.overview import queues_now
from airflow_volcano.ui.pages import json_of, page_of, read

app = FastAPI(openapi_url=None)

#: With the user's DAGs, this is what Airflow asks for its own list of task instances.
_MAY_READ = [MAY_READ_TASKS]
ReadableDags = Annotated[set[str], Depends(readable_dags)]


@app.get("/page", dependencies=_MAY_READ)
def page() -> HTMLResponse:
    return page_of("overview.html", "tab.css", "overview.css", "common.js", "overview.js")


@app.get("/icon.svg")
def icon() -> Response:
    return Response(read("icon.svg"), media_type="image/svg+xml")


@app.get("/now", dependencies=_MAY_READ)
def now(dag_ids: ReadableDags) -> Response:
    with tables.snapshot() as database:
        return json_of({"now": time(), "queues": queues_now(database, dag_ids)})


@app.get("/history", dependencies=_MAY_READ)
def history(dag_ids: ReadableDags, days: Annotated[int, Query(ge=1, le=366)] = 7) -> Response:
    usage = read_usage(days * DAY, dag_ids)
    rows = {**{grouping: usage.by(grouping) for grouping in GROUPINGS}, "node": usage.nodes}
    return json_of({"total": usage.total, "days": usage.days, "by": rows, "notes": usage.notes})
