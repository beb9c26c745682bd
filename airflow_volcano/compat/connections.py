"""Connections beyond `BaseHook`, which reports a secrets backend's error as "not found"."""

from __future__ import annotations

from typing import Any

from airflow_volcano import compat

#: What the edit form of Airflow 2 takes to mean that a sensitive field is unchanged.
UNCHANGED = "RATHER_LONG_SENSITIVE_FIELD_PLACEHOLDER"


def secrets_backends() -> list[Any]:
    """All of them, in Airflow's order. Under a supervisor, only the API server could ask them."""
    from airflow.configuration import ensure_secrets_loaded

    return list(ensure_secrets_loaded())


def secret_field(label: str, description: str) -> Any:
    """A field of the connection form whose value is never shown, and outlasts the next Save."""
    from flask_appbuilder.fieldwidgets import BS3PasswordFieldWidget
    from wtforms import PasswordField

    def widget(field: Any, **attributes: Any) -> Any:
        # Airflow 2 deletes the value of a field that comes back empty.
        shown = {"value": UNCHANGED if field.data else ""}
        return BS3PasswordFieldWidget(hide_value=False)(field, **attributes | shown)

    chosen = widget if compat.AIRFLOW < (3, 0) else BS3PasswordFieldWidget()
    return PasswordField(label, description=description, widget=chosen)
