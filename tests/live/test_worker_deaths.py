"""A worker dies, and Airflow retries the task."""

import signal

import psutil
import pytest

from tests.live.rig import AIRFLOW
from tests.live.scene import TASK, both_modes, eventually

pytestmark = [pytest.mark.live, pytest.mark.timeout(1500)]


def ran_once(scene):
    scene.ends("success", attempt=2)
    (job,) = scene.jobs
    assert job.succeeded
    assert len(job.pods) == job.size
    assert scene.run.xcom(TASK, "job_uid") == job.uid


def kill_at(scene, held):
    scene.until(lambda: held.held)
    scene.signal_worker()


@both_modes
def test_killed_before_the_create_the_retry_submits(scene, deferrable):
    held = scene.proxy.hold(method="GET", path="/jobs$")
    scene.release()
    scene.start(deferrable=deferrable, retries=1)
    kill_at(scene, held)
    ran_once(scene)


@both_modes
def test_killed_during_the_create_the_retry_adopts(scene, deferrable):
    held = scene.proxy.hold(method="POST", path="/jobs$")
    scene.start(deferrable=deferrable, retries=1)
    # The server gets the request once its sender is dead, and before the retry looks.
    scene.until(lambda: held.held)
    looking = scene.proxy.hold(method="GET", path="/jobs$")
    scene.signal_worker()
    held.remove()
    scene.until(lambda: scene.jobs)
    looking.remove()
    scene.followed(attempt=2)
    scene.release()
    ran_once(scene)


@both_modes
def test_killed_after_the_create_the_retry_adopts_a_manifest_without_labels(scene, deferrable):
    """S8."""
    gang = scene.arguments()
    pod = gang.get("pod_template", {"spec": {"containers": [{"name": "main"}]}})["spec"]
    env = [{"name": "GATE", "value": str(scene.gate)}]
    pod["containers"][0] |= {"image": gang["image"], "command": gang["cmds"], "env": env}
    role = {"name": "worker", "replicas": 2, "template": {"spec": {**pod, "restartPolicy": "Never"}}}
    manifest = {"apiVersion": "batch.volcano.sh/v1alpha1", "kind": "Job", "spec": {"tasks": [role]}}
    held = scene.proxy.hold(method="POST", path="/jobs$", forwarded=True)
    scene.start(deferrable=deferrable, retries=1, manifest=manifest)
    kill_at(scene, held)
    scene.followed(attempt=2)
    scene.release()
    ran_once(scene)


def test_killed_while_following_the_retry_adopts(scene):
    """S6."""
    scene.start(deferrable=False, retries=1)
    scene.followed()
    scene.signal_worker()
    scene.followed(attempt=2)
    scene.release()
    ran_once(scene)


@both_modes
def test_the_retry_uses_a_job_that_finished_meanwhile(scene, deferrable):
    held = scene.proxy.hold(method="POST", path="/jobs$", forwarded=True)
    scene.release()
    scene.start(deferrable=deferrable, retries=1)
    scene.until(lambda: scene.jobs and scene.jobs[0].stopped_at)
    kill_at(scene, held)
    ran_once(scene)


@both_modes
def test_with_a_retry_left_the_job_stays_until_airflow_has_the_result(scene, deferrable):
    held = scene.proxy.hold(method="DELETE", path="/jobs/")
    gang = scene.arguments("echo 42 > /airflow/xcom/return.json")
    scene.start(**gang, deferrable=deferrable, retries=1, do_xcom_push=True)
    eventually(lambda: held.held)
    assert scene.run.xcom(TASK, "return_value") == 42
    # Airflow 2 writes the state after the callbacks.
    assert scene.status.state == ("success" if AIRFLOW >= (3, 0) else "running")
    held.remove()
    scene.ends("success")


def test_the_next_task_deletes_the_job_of_a_killed_last_try_and_no_other(scene):
    scene.start(deferrable=False)
    runs = {"killed": scene.run}
    runs |= {name: scene.rest.trigger(scene.dag_id, name) for name in ("foreign", "wanted")}
    eventually(lambda: len(scene.proxy.streams(path="/log$")) == 6)
    for run in (runs["killed"], runs["foreign"]):
        assert run.signal_worker(TASK, signal.SIGKILL)
        # The run's end removes the draft of its usage from the XComs.
        eventually(lambda run=run: run.state == "failed")
    # So it looks when the job is that of another Airflow, whose task has the same ids.
    xcoms = f"/dags/{scene.dag_id}/dagRuns/foreign/taskInstances/{TASK}/xcomEntries"
    for entry in scene.rest.call("GET", xcoms)["xcom_entries"]:
        scene.rest.call("DELETE", f"{xcoms}/{entry['key']}")
    scene.rest.trigger(scene.dag_id, "next")
    eventually(lambda: len(scene.jobs) == 4)
    left = [job["metadata"]["labels"]["run_id"] for job in scene.cluster.list("jobs", scene.namespace)]
    assert sorted(left) == ["foreign", "next", "wanted"]
    scene.release()
    eventually(lambda: len(scene.cluster.list("jobs", scene.namespace)) == 1)


def test_an_eviction_with_no_try_left_deletes_the_job(scene):
    """S6."""
    scene.start(deferrable=False)
    scene.followed()
    scene.signal_worker(signal.SIGTERM)
    scene.ends("failed")


@both_modes
def test_sigterm_before_execute_is_not_forgotten(scene, deferrable):
    slow_to_render = "{{ ti.xcom_push('rendering', 1) or macros.time.sleep(15) or 'x' }}"
    scene.start(deferrable=deferrable, arguments=[slow_to_render])
    scene.until(lambda: scene.run.xcom(TASK, "rendering"))
    scene.signal_worker(signal.SIGTERM)
    scene.ends("failed")


def test_an_eviction_leaves_the_job_to_the_retry(scene):
    """S6."""
    scene.start(deferrable=False, retries=1)
    scene.followed()
    scene.signal_worker(signal.SIGTERM)
    scene.followed(attempt=2)
    scene.release()
    ran_once(scene)


def test_a_worker_that_airflow_took_for_dead_leaves_the_job_to_the_retry(scene):
    scene.start(deferrable=False, retries=1)
    scene.followed()
    task = psutil.Process(scene.status.pid)
    # Its parent sends the heartbeats.
    (supervisor := task.parent()).suspend()
    try:
        scene.followed(attempt=2)
    finally:
        supervisor.resume()
    eventually(lambda: not task.is_running() or task.status() == psutil.STATUS_ZOMBIE)
    scene.release()
    ran_once(scene)


def test_a_deferrable_task_that_is_evicted_while_it_submits_still_defers(scene):
    held = scene.proxy.hold(method="POST", path="/jobs$", forwarded=True)
    scene.start(deferrable=True)
    scene.until(lambda: held.held)
    scene.signal_worker(signal.SIGTERM)
    held.remove()
    if AIRFLOW < (3, 0):
        # There the signal raises.
        scene.ends("failed")
        return
    scene.followed()
    scene.release()
    scene.ends("success")


@both_modes
def test_a_retry_replaces_a_kept_failure(scene, deferrable):
    """S7."""
    scene.start(deferrable=deferrable, retries=1, on_finish_action="delete_succeeded_job")
    first = scene.followed()
    second_create = scene.proxy.hold(method="POST", path="/jobs$")
    scene.release(code=3)
    scene.until(lambda: second_create.held)
    scene.release(code=0)
    second_create.remove()
    scene.ends("success", attempt=2)
    assert 3 in first.exit_codes.values()
    assert [job.succeeded for job in scene.jobs] == [False, True]
    scene.logged(f"Kept job {scene.namespace}/{first.name}")
