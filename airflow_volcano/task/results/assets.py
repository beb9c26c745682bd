"""Puts a job's result and its last progress into the events of the task's assets."""

from __future__ import annotations

import json
from typing import Any

from airflow_volcano.runtime.values import to_json

#: Of JSON. Airflow sends an event's `extra` to every task that the asset starts.
LARGEST_RESULT = 64 * 1024


def describe_outlets(outlets: list[Any], context: Any, value: Any, progress: Any, log: Any) -> None:
    assets = [outlet for outlet in outlets if hasattr(outlet, "uri")]
    if not assets or "outlet_events" not in context:
        return
    extra = {"result": to_json(value)[0], "progress": progress}
    if (size := len(json.dumps(extra["result"]))) > LARGEST_RESULT:
        log.warning("The assets' events leave out the result: it has %d bytes, and is only in XCom.", size)
        del extra["result"]
    for asset in assets:
        event = context["outlet_events"][asset]
        event.extra = {**extra, **event.extra}
