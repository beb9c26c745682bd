"""Each optional right can be missing, at the price of one warning."""

import pytest

from airflow_volcano.cluster import watch
from tests.rig.cluster import wait_until
from tests.rig.jobs import FOREVER, role, vcjob


@pytest.mark.parametrize(
    ("forbidden", "warning"),
    [
        ({"watch": True}, "so it is read every"),
        ({"path": "/events$"}, "Without events"),
        ({"path": "/queues"}, "Without queues"),
        ({"path": "/log$"}, "logs can't be read"),
        ({"method": "PATCH"}, "the log will start over"),
    ],
    ids=["watch", "events", "queues", "logs", "patch"],
)
def test_a_job_succeeds_without_an_optional_right(
    start_deferred, proxy, cluster, namespace, forbidden, warning
):
    proxy.answer(403, times=None, **forbidden)
    task = start_deferred("echo hello; sleep 2", replicas=2, poll_interval=0.5)
    task.result()
    assert len(task.warnings) == 1
    assert warning in task.warnings[0]
    assert cluster.leftovers(namespace) == []


def test_polling_sees_a_failure_in_both_modes(start, proxy):
    proxy.answer(403, watch=True, times=None)
    assert "-worker-0" in str(start("exit 3", poll_interval=0.5).failure())


@pytest.mark.parametrize("is_watch", [False, True])
def test_one_403_changes_nothing(start, proxy, gate, is_watch):
    for plural in ("pods", "events"):
        is_the_followers = lambda request: "task-instance" not in request.query.get("labelSelector", "")  # noqa: E731
        proxy.answer(403, method="GET", path=f"/{plural}$", watch=is_watch, when=is_the_followers)
    task = start("true", env_vars=gate.env)
    wait_until(lambda: proxy.streams(path="/pods$") and proxy.streams(path="/events$"))
    gate.open()
    task.result()
    assert not [text for text in task.warnings if "403" in text or "forbidden" in text]


@pytest.mark.parametrize("forbidden", [{"watch": True}, {"method": "GET", "path": "/(pods|jobs)$"}])
def test_watching_resumes_when_a_right_is_back(start, proxy, monkeypatch, forbidden):
    monkeypatch.setattr(watch, "ASK_AGAIN_SECONDS", 0.5)
    task = start(FOREVER, poll_interval=0.2)
    task.wait_for("] up")
    refusal = proxy.answer(403, times=None, **forbidden)
    proxy.cut_streams(watch=True)
    task.wait_for("so it is read every" if "watch" in forbidden else "Trying again. Not allowed to list")
    refusal.remove()
    wait_until(lambda: proxy.streams(path="/pods$") and proxy.streams(path="/jobs$"))
    assert not task.done
    task.kill()


def test_a_job_that_cannot_be_stopped_is_not_kept(start_deferred, proxy, cluster, namespace):
    proxy.answer(403, path="/commands$", times=None)
    task = start_deferred(
        manifest=vcjob(role("dies", "false"), role("blocks", FOREVER)), on_finish_action="keep_job"
    )
    assert task.failure().code == "dead-rank"
    assert any("can't be kept" in text for text in task.warnings)
    assert cluster.leftovers(namespace) == []


def test_a_missing_needed_right_is_named_with_its_remedy(start_deferred, proxy, cluster, namespace):
    message = 'jobs.batch.volcano.sh is forbidden: User "airflow" cannot create resource "jobs"'
    proxy.answer(403, body={"kind": "Status", "message": message}, method="POST")
    error = str(start_deferred("true").failure())
    assert f"Not allowed to create jobs.batch.volcano.sh in namespace {namespace}" in error
    assert "deploy/rbac.yaml" in error
    assert cluster.leftovers(namespace) == []


def test_a_refusal_that_nothing_depends_on_is_logged_once(start_deferred, proxy, gate, caplog):
    caplog.set_level("INFO", "airflow_volcano.cluster")
    proxy.answer(403, path="/nodes$", times=None)
    task = start_deferred("true", env_vars=gate.env)
    task.wait_for("config-missing")
    assert caplog.messages.count("The API server answered 403 when asked to list nodes.") == 1
    task.kill()
