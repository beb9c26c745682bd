"""Registers the tab, the page and the listener. Every Airflow process imports this, so it stays light."""

from __future__ import annotations

from typing import Any

from airflow_volcano import compat
from airflow_volcano.store.listener import RunListener


async def _serve_tab(scope: Any, receive: Any, send: Any) -> None:
    from airflow_volcano.ui.routes import app

    await app(scope, receive, send)


async def _serve_overview(scope: Any, receive: Any, send: Any) -> None:
    from airflow_volcano.ui.overview_routes import app

    await app(scope, receive, send)


class VolcanoPlugin(compat.AirflowPlugin):
    name = "volcano"
    listeners = [RunListener()]  # noqa: RUF012

    if compat.HAS_TABS:
        fastapi_apps = [
            {"name": "Volcano", "app": _serve_tab, "url_prefix": "/volcano"},
            {"name": "Volcano overview", "app": _serve_overview, "url_prefix": "/volcano-overview"},
        ]
        external_views = [
            {
                "name": "Volcano",
                "destination": "task_instance",
                "url_route": "volcano",
                # Relative, so that it holds under a path prefix too.
                "href": "volcano/tab/{DAG_ID}/{TASK_ID}/{MAP_INDEX}/{RUN_ID}",
            },
            {
                "name": "Volcano",
                "destination": "nav",
                "url_route": "volcano-overview",
                "href": "volcano-overview/page",
                "icon": "volcano-overview/icon.svg",
            },
        ]
