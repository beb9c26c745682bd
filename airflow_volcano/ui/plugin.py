"""Registers the Volcano tab. Every Airflow process imports this, so the tab's code loads on first use."""

from __future__ import annotations

from typing import Any

from airflow_volcano import compat


async def _serve(scope: Any, receive: Any, send: Any) -> None:
    from airflow_volcano.ui.routes import app

    await app(scope, receive, send)


class VolcanoPlugin(compat.AirflowPlugin):
    name = "volcano"

    if compat.HAS_TABS:
        fastapi_apps = [{"name": "Volcano", "app": _serve, "url_prefix": "/volcano"}]
        external_views = [
            {
                "name": "Volcano",
                "destination": "task_instance",
                "url_route": "volcano",
                # Relative, so that it holds under a path prefix too.
                "href": "volcano/tab/{DAG_ID}/{TASK_ID}/{MAP_INDEX}/{RUN_ID}",
            }
        ]
