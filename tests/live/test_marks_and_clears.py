"""What a person does to a running task in Airflow's UI."""

import re

import pytest

from tests.live.rig import AIRFLOW, FINAL
from tests.live.scene import TASK, both_modes, eventually
from tests.rig.objects import vcjob, writes

pytestmark = [pytest.mark.live, pytest.mark.timeout(1500)]


@both_modes
@pytest.mark.parametrize("state", ["failed", "success"])
def test_marking_the_task_removes_its_job_and_keeps_the_log(scene, deferrable, state):
    """S1."""
    scene.start(deferrable=deferrable)
    scene.followed()
    scene.run.mark(TASK, state)
    scene.ends(state)
    assert len(scene.jobs) == 1
    assert scene.logged("] at work").count("] at work") == 2


@both_modes
def test_marking_the_task_while_it_submits_removes_the_job(scene, deferrable):
    if deferrable and AIRFLOW < (3, 0):
        pytest.skip("Airflow 2 overwrites the mark when the task defers")
    held = scene.proxy.hold(method="POST", path="/jobs$", forwarded=True)
    scene.start(deferrable=deferrable)
    scene.until(lambda: held.held and scene.jobs)
    scene.run.mark(TASK, "failed")
    held.remove()
    scene.ends("failed")


def test_marking_between_the_trigger_and_the_worker_removes_the_job(scene):
    pool = scene.dag_id
    scene.rest.call("POST", "/pools", json={"name": pool, "slots": 1, "include_deferred": False})
    scene.start(deferrable=True, pool=pool)
    scene.followed()
    assert scene.rest.rows("UPDATE slot_pool SET slots = 0 WHERE pool = :pool RETURNING 1", pool=pool)
    scene.release()
    scene.until(lambda: scene.status.state == "scheduled")
    scene.run.mark(TASK, "failed")
    scene.ends("failed")


@both_modes
def test_failing_the_dag_run_removes_the_job(scene, deferrable):
    scene.start(deferrable=deferrable)
    scene.followed()
    scene.run.mark_run("failed")
    eventually(lambda: scene.status.state in ("failed", "skipped"))
    scene.nothing_is_left()


@both_modes
def test_marking_removes_the_job_though_the_api_takes_three_seconds(scene, deferrable):
    scene.start(deferrable=deferrable)
    scene.followed()
    slow = scene.proxy.delay(3, times=None)
    scene.run.mark(TASK, "failed")
    scene.ends("failed")
    assert slow.hits
    assert {*re.findall(r"-(\d)\] at work", scene.logged("] at work"))} == {"0", "1"}


@both_modes
@pytest.mark.parametrize("naming", [{}, {"name": "fixed", "unique_name": False}], ids=["suffixed", "fixed"])
def test_clearing_gives_exactly_one_fresh_job(scene, deferrable, naming):
    """S1, and S9 with the fixed name."""
    scene.start(deferrable=deferrable, **naming)
    first = scene.followed()
    scene.run.clear(TASK)
    scene.until(lambda: len(scene.jobs) == 2)
    second = scene.followed(attempt=2)
    scene.release()
    scene.ends("success", attempt=2)
    assert scene.jobs == [first, second]
    assert (first.succeeded, second.succeeded) == (False, True)


def test_a_late_kill_cannot_touch_the_next_try(scene):
    scene.start(deferrable=True, name="fixed", unique_name=False)
    scene.followed()
    # The first delete, be it the old trigger's or the new try's, is held until the namesake runs.
    late = scene.proxy.hold(method="DELETE", path="/jobs/fixed$")
    scene.run.clear(TASK)
    scene.until(lambda: len(scene.jobs) == 2)
    second = scene.followed(attempt=2)
    late.remove()
    eventually(lambda: scene.proxy.seen("DELETE", "/jobs/fixed$")[0].status)
    assert scene.cluster.get("jobs", "fixed", scene.namespace)["metadata"]["uid"] == second.uid
    scene.release()
    scene.ends("success", attempt=2)


@both_modes
def test_clearing_a_kept_success_runs_the_work_again(scene, deferrable):
    scene.release()
    scene.start(deferrable=deferrable, on_finish_action="keep_job", retries=1)
    # Airflow loses a clear that comes just as the DAG run ends.
    eventually(lambda: scene.run.state == "success")
    scene.run.clear(TASK)
    eventually(lambda: scene.status[:2] == ("success", 2))
    eventually(lambda: [job.succeeded for job in scene.jobs] == [True, True])
    kept = scene.cluster.list("jobs", scene.namespace)
    assert [job["metadata"]["uid"] for job in kept] == [scene.jobs[1].uid]


def test_a_cleared_sensor_waits_again_and_touches_nothing(scene):
    scene.start(operator="VolcanoJobSensor", name="theirs", deferrable=True)
    scene.until(lambda: scene.status[:2] == ("deferred", 1) and scene.proxy.streams(watch=True))
    scene.run.clear(TASK)
    scene.until(lambda: scene.status[:2] == ("deferred", 2))
    uid = scene.cluster.create(vcjob("theirs"), scene.namespace)["metadata"]["uid"]
    eventually(lambda: scene.status.state in FINAL)
    assert scene.status[:2] == ("success", 2)
    assert scene.run.xcom(TASK, "job_uid") == uid
    assert writes(scene.proxy) == []
