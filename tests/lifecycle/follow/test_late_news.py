"""The cause of a failure when a watch is behind, or nobody watched."""

from contextlib import contextmanager

import pytest

from airflow_volcano.lifecycle.follow import job_watch
from tests.rig import kinds
from tests.rig.cluster import wait_until
from tests.rig.jobs import FOREVER, phase_of, role, running_pods, send_command, vcjob

pytestmark = pytest.mark.tiers("sandbox")


@contextmanager
def nobody_follows(task, proxy):
    task.stop_triggerer()
    yield
    task.start_triggerer()


@contextmanager
def the_watch_on_pods_hangs(task, proxy):
    proxy.silence_streams(path="/pods$")
    yield


@contextmanager
def the_watches_expire(task, proxy):
    pods, jobs = (proxy.hold(path=path, watch=False, times=None) for path in ("/pods$", "/jobs$"))
    proxy.expire_streams(path="/(pods|jobs)$")
    yield
    pods.remove()
    wait_until(lambda: proxy.streams(path="/pods$"))
    jobs.remove()


@pytest.mark.parametrize("gap", [nobody_follows, the_watch_on_pods_hangs, the_watches_expire])
def test_a_peer_that_is_listed_before_the_failed_pod_is_not_blamed(
    start_deferred, proxy, cluster, namespace, tmp_path, gap
):
    flag = tmp_path / "fail"
    blocks = role("blocks", f"trap '' TERM; {FOREVER}", pod={"terminationGracePeriodSeconds": 6})
    dies = role("dies", f"echo up; until [ -e {flag} ]; do sleep 0.05; done; exit 3")
    aborts = [{"event": "PodFailed", "action": "AbortJob"}]
    task = start_deferred(manifest=vcjob(blocks, dies, policies=aborts))
    task.wait_for(lambda: task.log.count("] up") == 2)
    with gap(task, proxy):
        flag.touch()
        wait_until(lambda: phase_of(cluster, namespace, task.job_name()) != "Running")
    failure = task.failure()
    assert failure.code == "job-aborted"
    assert f"First to fail: pod {task.job_name()}-dies-0" in str(failure)


def test_a_deleted_pod_is_named_while_the_watch_on_events_hangs(start_deferred, proxy, cluster, namespace):
    task = start_deferred(FOREVER, replicas=2)
    pod = running_pods(cluster, namespace, 2)[0]["metadata"]["name"]
    task.stop_triggerer()
    proxy.hold(path="/events$", when=lambda request: "reason" in request.query["fieldSelector"], times=None)
    cluster.delete("pods", pod, namespace)
    wait_until(lambda: not cluster.list("pods", namespace))
    task.start_triggerer()
    assert task.failure().code == "pod-deleted"


@pytest.mark.parametrize("fault", ["refused", pytest.param("unanswered", marks=pytest.mark.slow)])
def test_a_failure_is_reported_while_events_can_not_be_read(
    start, proxy, cluster, namespace, monkeypatch, fault
):
    if fault == "refused":
        monkeypatch.setenv("AIRFLOW__VOLCANO__API_RETRY_SECONDS", "2")
        proxy.answer(503, path="/events$", times=None)
    else:
        proxy.silence(path="/events$", times=None)
    task = start(FOREVER)
    task.wait_for("] up")
    send_command(cluster, namespace, task.job_name(), "AbortJob")
    assert task.failure().code == "job-aborted"


def test_a_job_that_a_deletion_ended_fails_as_terminated_while_events_can_not_be_read(
    start_deferred, proxy, cluster, namespace, monkeypatch
):
    monkeypatch.setenv("AIRFLOW__VOLCANO__API_RETRY_SECONDS", "2")
    task = start_deferred(FOREVER, replicas=2)
    pod = running_pods(cluster, namespace, 2)[0]["metadata"]["name"]
    task.stop_triggerer()
    proxy.answer(503, path="/events$", times=None)
    cluster.delete("pods", pod, namespace)
    wait_until(lambda: not cluster.list("pods", namespace))
    task.start_triggerer()
    assert task.failure().code == "job-terminated"


COMPLETES = [{"event": "TaskCompleted", "action": "CompleteJob"}]
SAVES_AND_EXITS_0 = f"trap 'exit 0' TERM; {FOREVER}"


@pytest.mark.parametrize(
    ("gap", "events"),
    [(nobody_follows, "expired"), (nobody_follows, "forbidden"), (the_watches_expire, "there")],
)
def test_a_pod_that_was_stopped_unseen_and_exited_0_is_no_success(
    start_deferred, proxy, cluster, namespace, monkeypatch, gap, events
):
    task = start_deferred(manifest=vcjob(role("chief", SAVES_AND_EXITS_0, policies=COMPLETES)))
    task.wait_for("] up")
    with gap(task, proxy):
        cluster.delete("pods", f"{task.job_name()}-chief-0", namespace)
        wait_until(lambda: phase_of(cluster, namespace, task.job_name()) == "Completed")
        wait_until(lambda: not cluster.list("pods", namespace))
        if events == "forbidden":
            proxy.answer(403, path="/events$", times=None)
        elif events == "expired":
            cluster.delete("events", None, namespace)
            monkeypatch.setattr(job_watch, "EVENTS_LAST_SECONDS", 0)
    assert task.failure().code == "pod-deleted"
    assert ("no event tells whether it had finished" in task.log) == (events != "there")


def test_a_pod_that_finished_unseen_and_was_then_deleted_is_a_success(
    start_deferred, gate, cluster, namespace
):
    task = start_deferred("true", env_vars=gate.env)
    task.stop_triggerer()
    gate.open()
    wait_until(lambda: phase_of(cluster, namespace, task.job_name()) == "Completed")
    cluster.delete("pods", None, namespace)
    # As after a run of days.
    cluster.delete("events", None, namespace)
    task.start_triggerer()
    task.result()


@pytest.mark.parametrize(("name", "deciding"), [("trainjob", "-node-0-1-"), ("rayjob", "-head")])
def test_a_stopped_pod_with_a_random_name_is_found_by_its_events(
    connection, cluster, namespace, name, deciding
):
    with kinds.running(name, cluster, namespace) as kind:
        task = kind.start(SAVES_AND_EXITS_0, deferrable=True)
        task.wait_for("] up")
        task.stop_triggerer()
    pod = next(pod for pod in cluster.list("pods", namespace) if deciding in pod["metadata"]["name"])
    cluster.delete("pods", pod["metadata"]["name"], namespace)
    wait_until(lambda: not cluster.get("pods", pod["metadata"]["name"], namespace))
    ended = {"endTime": "2999-01-01T00:00:00Z", "jobDeploymentStatus": "Complete", "jobStatus": "SUCCEEDED"}
    status = ended if name == "rayjob" else {"conditions": [{"type": "Complete", "status": "True"}]}
    cluster.patch(kind.plural, task.job_name(), namespace, {"status": status}, "status")
    task.start_triggerer()
    assert task.failure().code == "pod-deleted"
    assert pod["metadata"]["name"] in str(task.error)
