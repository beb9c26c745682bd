"""The link that the connection's `dashboard_url` makes."""

import json
from urllib.parse import parse_qs, urlsplit

import pytest

from airflow_volcano import VolcanoHook, VolcanoJobOperator
from airflow_volcano.errors import SpecError
from airflow_volcano.task.dashboard_url import fill
from airflow_volcano.ui.dashboard import DashboardLink
from tests.rig.jobs import FOREVER
from tests.rig.tasks import Try


@pytest.fixture
def dashboard(connection, monkeypatch):
    def use(template):
        fields = {"conn_type": "volcano", "extra": {**connection, "dashboard_url": template}}
        monkeypatch.setenv("AIRFLOW_CONN_VOLCANO_DEFAULT", json.dumps(fields))

    return use


def start(script, **ti):
    quick = {"spec": {"terminationGracePeriodSeconds": 1}}
    arguments = {"image": "busybox:1.36", "cmds": ["sh", "-c", script], "pod_template": quick}
    return Try(VolcanoJobOperator(task_id="job", **arguments), **ti)


def test_the_link_is_there_while_the_job_runs_with_its_values_escaped(dashboard, namespace):
    dashboard("https://grafana.example/d/{namespace}?job={name}&uid={uid}&run={run_id}&from={created_ms}")
    task = start(FOREVER, run_id="a+b&c=/#?")
    task.wait_for("] up")
    url = urlsplit(task.xcom[DashboardLink.xcom_key])
    task.kill()
    query = {name: value for name, (value,) in parse_qs(url.query).items()}
    assert len(query.pop("from")) == 13
    assert query == {"job": task.xcom["job_name"], "uid": task.xcom["job_uid"], "run": "a+b&c=/#?"}
    assert url.path == f"/d/{namespace}"


def test_a_bad_template_costs_only_the_link_and_fails_the_connection_test(dashboard):
    dashboard("https://grafana.example/{job}")
    task = start("true")
    task.result()
    assert DashboardLink.xcom_key not in task.xcom
    assert any("holds {job}, but can only hold {namespace}" in text for text in task.warnings)
    with VolcanoHook() as hook:
        passed, message = hook.test_connection()
    assert not passed
    assert "dashboard_url holds {job}" in message


@pytest.mark.parametrize(
    "template", ["javascript:alert(1)", "//host/x", "{name}", "https://", "https://a b", 7]
)
def test_only_web_addresses_are_taken(template):
    with pytest.raises(SpecError, match="must be an http"):
        fill(template, {"name": "x"})


def test_json_in_an_address_is_left_alone():
    assert fill('http://h/?q={"job":"{name}"}', {"name": "x"}) == 'http://h/?q={"job":"x"}'
