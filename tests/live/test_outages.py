"""A backend of Airflow is down, and no work is lost."""

import pytest

from tests.live.scene import TASK, both_modes
from tests.live.stage import Stage

pytestmark = [pytest.mark.live, pytest.mark.timeout(1500)]

#: More than a termination message or the task state store holds.
LARGE_RESULT = """printf '"%080000d"' 7 > /airflow/xcom/return.json"""


def ran_once(scene, attempt=1):
    scene.ends("success", attempt)
    (job,) = scene.jobs
    assert job.succeeded


def test_following_resumes_after_the_secrets_backend_was_down_while_the_triggerers_restarted(scene):
    scene.start(deferrable=True)
    scene.followed()
    with scene.secrets_down():
        scene.together(Stage.roll_triggerers)
        scene.until(lambda: "This worker can't reach it either" in scene.log())
    scene.followed()
    assert not scene.proxy.seen("DELETE")
    scene.release()
    ran_once(scene)


def test_a_worker_follows_if_no_triggerer_can_see_the_connection(scene):
    with scene.secrets_down(only="triggerer"):
        scene.start(deferrable=True)
        scene.together(Stage.roll_triggerers)
        scene.release()
        ran_once(scene)
    assert "This worker follows it" in scene.logged("] all done")


@both_modes
def test_work_runs_once_if_airflow_fails_to_push_its_result(scene, deferrable):
    with scene.xcom_down(key="return_value", times=1):
        scene.start(**scene.arguments(LARGE_RESULT), deferrable=deferrable, do_xcom_push=True, retries=1)
        ran_once(scene, attempt=2)
    assert len(scene.run.xcom(TASK, "return_value")) == 80_000


def test_a_short_outage_of_xcom_costs_no_try(scene):
    with scene.xcom_down(key="job_uid", times=1), scene.xcom_down(key="job_summary", times=2) as outage:
        scene.release()
        scene.start(deferrable=True)
        ran_once(scene)
    assert outage.hits == 2
    assert scene.run.xcom(TASK, "job_uid") == scene.jobs[0].uid
    assert scene.run.xcom(TASK, "job_summary")["phase"] == "Completed"
