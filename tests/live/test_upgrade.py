"""Workers and triggerers run the latest release, and are replaced by today's code while its jobs run."""

import pytest

from tests.live.deployment import TODAYS_CODE
from tests.live.scene import TASK, both_modes
from tests.rig.releases import LATEST, Release

pytestmark = [pytest.mark.live, pytest.mark.timeout(1500)]


def deploy_the_release(stage):
    stage.airflow.deploy(Release.unpack(LATEST, stage.airflow.home / "release").folder)


def upgrade(stage):
    stage.airflow.deploy(TODAYS_CODE)


@pytest.fixture(scope="module", autouse=True)
def _todays_code_for_the_next_module(stage):
    yield
    if stage.airflow.code != TODAYS_CODE:
        upgrade(stage)


@both_modes
def test_a_deferred_task_is_finished_and_a_blocking_ones_job_is_adopted(scene, deferrable):
    scene.together(deploy_the_release)
    script = 'echo "at work"; await end; echo "all done"; echo 42 > /airflow/xcom/return.json'
    scene.start(**scene.arguments(script), deferrable=deferrable, do_xcom_push=True, retries=1)
    job = scene.followed()
    scene.together(upgrade)
    attempt = 1 if deferrable else 2
    # What the release's triggerer has logged may have gone with its disk.
    if not deferrable:
        scene.followed(attempt)
    scene.release()
    scene.ends("success", attempt)
    assert scene.jobs == [job]
    assert (scene.run.xcom(TASK, "job_uid"), scene.run.xcom(TASK, "return_value")) == (job.uid, 42)
    scene.logged("] all done", attempt)
