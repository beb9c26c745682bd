"""VolcanoHook by itself."""

import json

import pytest

from airflow_volcano import VolcanoHook
from airflow_volcano.errors import JobFailedError, NotFoundError
from tests.rig.cluster import wait_until
from tests.rig.jobs import FOREVER, phase_of, role, running_pods, vcjob


@pytest.fixture
def hook(connection):
    with VolcanoHook() as hook:
        yield hook


def test_submit_wait_read_and_delete(hook, cluster, namespace):
    name = hook.submit_job(vcjob(role("worker", "echo one; echo two", 2)))["metadata"]["name"]

    assert hook.wait_for_job(name)["phase"] == "Completed"
    assert [job["metadata"]["name"] for job in hook.list_jobs()] == [name]
    assert hook.list_jobs(label_selector="team=other") == []
    assert hook.get_logs(name) == {f"{name}-worker-0": "one\ntwo", f"{name}-worker-1": "one\ntwo"}
    assert hook.get_logs(name, tail_lines=1)[f"{name}-worker-0"] == "two"
    assert hook.delete_job(name) is True
    assert cluster.leftovers(namespace) == []
    assert hook.get_job(name) is None
    assert hook.delete_job(name) is False


def test_waiting_raises_the_report_and_changes_nothing(hook, cluster, namespace, proxy):
    cluster.create(vcjob(role("dies", "echo why; exit 3"), role("blocks", FOREVER), name="theirs"), namespace)
    with pytest.raises(JobFailedError, match=r"(?s)theirs-dies-0.*\| why"):
        hook.wait_for_job("theirs")
    assert {request.method for request in proxy.requests} == {"GET"}


def test_waiting_heeds_the_settings(hook, monkeypatch):
    monkeypatch.setenv("AIRFLOW__VOLCANO__FAULT_GRACE_SECONDS", "0")
    manifest = vcjob(role("worker", "true"))
    container = manifest["spec"]["tasks"][0]["template"]["spec"]["containers"][0]
    container["envFrom"] = [{"secretRef": {"name": "missing"}}]
    with pytest.raises(JobFailedError, match="config-missing"):
        hook.wait_for_job(hook.submit_job(manifest)["metadata"]["name"], timeout=60)


def test_suspend_and_resume(hook, cluster, namespace):
    name = hook.submit_job(vcjob(role("worker", FOREVER)))["metadata"]["name"]
    running_pods(cluster, namespace, 1)
    with pytest.raises(JobFailedError, match="ran out of time"):
        hook.wait_for_job(name, timeout=0.1)

    hook.suspend_job(name)
    assert phase_of(cluster, namespace, name) == "Aborted"
    hook.resume_job(name)
    wait_until(lambda: phase_of(cluster, namespace, name) == "Running")


@pytest.mark.parametrize("name", ["absent", "a?watch=true", "a#b"])
def test_a_name_is_only_ever_a_name(hook, proxy, name):
    with pytest.raises(NotFoundError):
        hook.wait_for_job(name)
    assert proxy.requests
    assert not any(request.query for request in proxy.requests)


@pytest.mark.parametrize("name", ["../../secrets", "job/status", "..", "100%"])
def test_a_name_that_would_read_as_a_path_is_never_sent(hook, proxy, name):
    for asked in ({"name": name}, {"name": "job", "namespace": name}):
        with pytest.raises(ValueError, match="can't be the name"):
            hook.get_job(**asked)
    assert not proxy.requests


def test_the_connections_queue_is_the_default(connection, queue, monkeypatch):
    import json

    extra = {**connection, "queue_name": (name := queue())}
    monkeypatch.setenv("AIRFLOW_CONN_VOLCANO_DEFAULT", json.dumps({"conn_type": "volcano", "extra": extra}))
    with VolcanoHook() as hook:
        assert hook.get_queue()["metadata"]["name"] == name
        assert hook.submit_job(vcjob(role("worker", "true")))["spec"]["queue"] == name


@pytest.mark.parametrize(
    ("name", "said"),
    [("not-there", "There is no namespace not-there at"), ("ML Team", "'ML Team' is not a valid name")],
)
def test_the_connection_test_fails_for_a_wrong_namespace(name, said, cluster, monkeypatch):
    # With all rights. Those of deploy/ are bound to one namespace, so their lack would fail the test anyway.
    extra = {"kube_config_path": str(cluster.kubeconfig), "namespace": name}
    monkeypatch.setenv("AIRFLOW_CONN_WRONG", json.dumps({"conn_type": "volcano", "extra": extra}))
    passed, message = VolcanoHook("wrong").test_connection()
    assert not passed
    assert message.startswith(said)


def test_the_connection_test_names_what_is_missing(hook, proxy):
    assert hook.test_connection()[0] is True
    denied = {"status": {"allowed": False}}
    proxy.answer(
        201, body=denied, method="POST", when=lambda request: b'"create","group":"batch' in request.body
    )
    assert hook.test_connection() == (
        False,
        f"May not create jobs.batch.volcano.sh in namespace {hook.get_namespace()}.",
    )
    proxy.down()
    assert "No answer from" in hook.test_connection()[1]
