"""What Airflow learns about this provider at start-up."""

from typing import Any

VERSION = "0.1.0"


def get_provider_info() -> dict[str, Any]:
    return {"package-name": "airflow-provider-volcano", "name": "Volcano", "description": "Volcano"}
