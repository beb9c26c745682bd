"""What we use of Airflow to look connections up, and to keep a secret in the form."""

from pathlib import Path

import airflow
import pytest

from airflow_volcano import compat
from airflow_volcano.compat.connections import UNCHANGED, secret_field, secrets_backends


def test_ensure_secrets_loaded_still_lists_the_environment_and_the_database():
    names = [type(backend).__name__ for backend in secrets_backends()]
    assert names[-2:] == ["EnvironmentVariablesBackend", "MetastoreBackend"]


@pytest.mark.skipif(compat.AIRFLOW >= (3, 0), reason="the form of Airflow 2")
def test_the_form_sends_back_sensitive_field_placeholder_and_never_the_secret():
    from wtforms import Form

    views = (Path(airflow.__file__).parent / "www/views.py").read_text()
    assert f'SENSITIVE_FIELD_PLACEHOLDER = "{UNCHANGED}"' in views
    form = type("Edit", (Form,), {"field": secret_field("Kubeconfig", "")})
    assert f'type="password" value="{UNCHANGED}"' in form(field="hunter2").field()
    assert 'value=""' in form().field()
