"""The tab's two routes: its page, and the view that the page asks for."""

from __future__ import annotations

import re
from time import time
from typing import Any

from fastapi import FastAPI, HTTPException
from fastapi.responses import HTMLResponse, Response

from airflow_volcano.compat import tables
from airflow_volcano.compat.access import MAY_READ_LOGS, MAY_READ_TASKS
from airflow_volcano.store.packing import unpack, unpack_refusal
from airflow_volcano.store.place import TaskAddress
from airflow_volcano.store.tries import gang_setup_of, stored_view, tries_of
from airflow_volcano.ui.pages import json_of, page_of

app = FastAPI(openapi_url=None)

#: A run id may hold slashes, so it comes last.
_TASK = "/{dag_id}/{task_id}/{map_index}/{run_id:path}"
#: A failure's report quotes the pod's last lines, so it takes the right to read logs too.
_MAY_READ = [MAY_READ_TASKS, MAY_READ_LOGS]


@app.get(f"/tab{_TASK}", dependencies=_MAY_READ)
def page() -> HTMLResponse:
    return page_of("tab.html", "tab.css", "common.js", "progress.js", "tab.js")


@app.get(f"/view{_TASK}", dependencies=_MAY_READ)
def view(dag_id: str, task_id: str, map_index: str, run_id: str, try_number: int | None = None) -> Response:
    # Airflow leaves "{MAP_INDEX}" as it is for a task that isn't mapped.
    index = int(map_index) if re.fullmatch(r"[0-9]{1,9}", map_index) else -1
    task = TaskAddress(dag_id, task_id, run_id, index)
    with tables.snapshot() as database:
        tries = tries_of(database, task)
        if (shown := tries.get(max(tries, default=0) if try_number is None else try_number)) is None:
            raise HTTPException(404, "There is no such task instance, or no such try.")
        answer: dict[str, Any] = {
            "now": time(),
            "view": None,
            "tries": [{"number": number, "state": each.state} for number, each in tries.items() if number],
            "try_number": shown.number,
            "state": shown.state,
            "ended": shown.ended and shown.ended.timestamp(),
        }
        try:
            stored = stored_view(database, task, shown)
            if stored is None:
                answer["gang_setup"] = gang_setup_of(database, task)
            elif refusal := unpack_refusal(stored, dag_id):
                answer["refusal"] = refusal
            else:
                answer["view"] = unpack(stored, dag_id)
        except ValueError as error:
            answer["problem"] = f"The record of this try can't be read: {error}."
    return json_of(answer)
