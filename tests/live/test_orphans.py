"""Whose job is whose, and what goes when a task or a teardown can't clean up for itself."""

import re
import signal
from datetime import timedelta

import psutil
import pytest

from airflow_volcano.spec.identity import Identity
from tests.live.scene import TASK, eventually

pytestmark = [pytest.mark.live, pytest.mark.timeout(1500)]

PRINTS_KEY = ["sh", "-c", "echo key=$AIRFLOW_VOLCANO_TASK_KEY; exit 3"]
#: Its member waits for a pool that has no slot.
GANG = """
import datetime
from airflow.providers.cncf.kubernetes.operators.pod import KubernetesPodOperator
from airflow_volcano import VolcanoPodGroup, compat

with compat.DAG({dag_id!r}, schedule=None), VolcanoPodGroup("gang", deferrable={deferrable}):
    KubernetesPodOperator(task_id="a", image="busybox:1.36", kubernetes_conn_id={conn_id!r}, pool={dag_id!r})
"""


def key_of(scene, attempt):
    return re.search(r"\] key=(\w+)", scene.logged("] key=", attempt))[1]


def unsalted_key(scene):
    return Identity("default", scene.dag_id, TASK, scene.run.run_id, -1, 1, 0).key


def test_the_key_outlives_a_retry_and_a_clear(scene):
    scene.start(deferrable=False, retries=1, cmds=PRINTS_KEY, replicas=1)
    scene.ends("failed", attempt=2)
    scene.run.clear(TASK)
    eventually(lambda: scene.status.try_number > 2)
    scene.ends("failed", attempt=4)
    assert key_of(scene, 1) == key_of(scene, 2) == key_of(scene, 4) != unsalted_key(scene)


def test_a_task_instance_whose_first_try_left_no_record_keeps_the_key_of_earlier_releases(scene):
    fails_once = "{{ 1 / (ti.try_number - 1) }}"
    scene.start(deferrable=False, retries=1, cmds=PRINTS_KEY, arguments=[fails_once], replicas=1)
    scene.ends("failed", attempt=2)
    assert key_of(scene, 2) == unsalted_key(scene)


def test_the_next_task_deletes_the_job_of_a_last_try_that_never_pushed_its_uid(scene):
    held = scene.proxy.hold(method="POST", path="/jobs$", forwarded=True)
    scene.start(deferrable=False)
    scene.until(lambda: held.held and scene.jobs)
    scene.signal_worker()
    held.remove()
    eventually(lambda: scene.status.state == "failed")
    assert scene.run.xcom(TASK, "job_uid") is None

    for count, run_id in enumerate(("next", "third"), start=2):
        scene.rest.trigger(scene.dag_id, run_id)
        eventually(lambda count=count: len(scene.jobs) == count)
    left = [job["metadata"]["labels"]["run_id"] for job in scene.cluster.list("jobs", scene.namespace)]
    assert sorted(left) == ["next", "third"]
    scene.release()
    eventually(lambda: not scene.cluster.leftovers(scene.namespace))


def next_task_deletes(scene, job):
    scene.rest.trigger(scene.dag_id, "next")
    eventually(lambda: job.stopped_at, 120)
    scene.release()
    eventually(lambda: not scene.cluster.leftovers(scene.namespace))
    assert not job.succeeded


def test_the_next_task_deletes_the_job_of_a_run_that_is_failed_between_two_tries(scene):
    scene.start(deferrable=False, retries=1, retry_delay=timedelta(hours=1))
    job = scene.followed()
    scene.signal_worker()
    scene.until(lambda: scene.status.state == "up_for_retry")
    scene.run.mark_run("failed")
    next_task_deletes(scene, job)


def test_the_next_task_deletes_the_job_of_a_task_that_is_marked_between_two_tries_while_its_run_goes_on(
    scene,
):
    scene.start(deferrable=False, retries=1, retry_delay=timedelta(hours=1), expand={"name": ["a", "b"]})
    eventually(lambda: len(scene.jobs) == 2 and scene.run.signal_worker(TASK, signal.SIGKILL, map_index=0))
    eventually(lambda: scene.run.status(TASK, 0).state == "up_for_retry")
    scene.run.mark(TASK, "failed", map_index=0)
    marked, other = sorted(scene.jobs, key=lambda job: job.name)
    next_task_deletes(scene, marked)
    assert other.succeeded


def test_the_next_task_deletes_the_job_of_a_retry_that_is_marked_while_it_looks_up_its_connection(scene):
    scene.start(deferrable=False, retries=1)
    job = scene.followed()
    with scene.secrets_down():
        scene.signal_worker()
        scene.until(lambda: "Could not look up the connection" in scene.log(2))
        scene.run.mark(TASK, "failed")
        eventually(lambda: scene.run.state == "failed" and not psutil.pid_exists(scene.status.pid))
    next_task_deletes(scene, job)


def admitted_gang(scene, *, deferrable):
    extra = {"kube_config_path": str(scene.proxy.kubeconfig), "namespace": scene.namespace}
    scene.rest.add_connection(dag_id := f"{scene.dag_id}-gang", extra, "kubernetes")
    scene.rest.call("POST", "/pools", json={"name": dag_id, "slots": 0, "include_deferred": False})
    scene.rest.add_dag(dag_id, GANG.format(dag_id=dag_id, conn_id=dag_id, deferrable=deferrable))
    eventually(lambda: scene.rest.has_dag(dag_id))
    run = scene.rest.trigger(dag_id)
    assert (
        eventually(lambda: (state := run.status("gang.create").state) in ("success", "failed") and state)
        == "success"
    )
    return run


def groups(scene):
    return scene.cluster.list("podgroups", scene.namespace, {"airflow-volcano/bare-group": "true"})


@pytest.mark.tiers("sandbox")
def test_a_task_that_is_under_way_frees_a_group_whose_teardown_will_never_run(scene):
    run = admitted_gang(scene, deferrable=False)
    scene.start(deferrable=False)
    scene.followed()
    assert groups(scene)
    # As `dagrun_timeout` leaves them.
    for task_id in ("gang.delete", "gang.a"):
        run.mark(task_id, "skipped")
    scene.until(lambda: not groups(scene))
    scene.release()
    scene.ends("success")


@pytest.mark.tiers("sandbox")
def test_a_triggerer_frees_the_group_of_a_run_that_was_deleted(scene):
    run = admitted_gang(scene, deferrable=True)
    assert groups(scene)
    scene.rest.rows("DELETE FROM dag_run WHERE dag_id = :dag RETURNING 1", dag=run.dag_id)
    eventually(lambda: not groups(scene))
