"""The connection's `dashboard_url`: an address with placeholders for a job."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any
from urllib.parse import quote

from airflow_volcano.errors import SpecError

PLACEHOLDERS = ("namespace", "name", "uid", "created_ms", "dag_id", "task_id", "run_id")
#: Other braces stay as they are: Grafana's and Kibana's addresses hold JSON.
_PLACEHOLDER = re.compile(r"\{(\w+)\}")
ADDRESS = re.compile(r"https?://[^\s/?#]\S*", re.IGNORECASE)


def check(template: Any) -> None:
    if not (isinstance(template, str) and ADDRESS.fullmatch(template.strip())):
        raise SpecError(
            "The connection's dashboard_url must be an http:// or https:// address with no spaces."
        )
    if unknown := [name for name in _PLACEHOLDER.findall(template) if name not in PLACEHOLDERS]:
        known = ", ".join(f"{{{name}}}" for name in PLACEHOLDERS)
        raise SpecError(f"The connection's dashboard_url holds {{{unknown[0]}}}, but can only hold {known}.")


def fill(template: str, values: Mapping[str, str]) -> str:
    check(template)
    return _PLACEHOLDER.sub(lambda found: quote(values[found[1]], safe=""), template.strip())
