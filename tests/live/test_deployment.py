"""The live Airflow is laid out as the other tests assume."""

import pytest

from tests.live.scene import TASK, eventually

pytestmark = [pytest.mark.live, pytest.mark.timeout(1500)]


def test_a_deferred_task_passes_a_worker_and_a_triggerer_and_its_log_ends_up_in_s3(scene):
    airflow = scene.stage.airflow
    scene.backends.keep_xcom_outside(scene.dag_id)
    scene.start(deferrable=True)
    job = scene.followed()
    worker, triggerer = scene.run.worker(TASK), scene.run.triggerer(TASK)
    assert [worker] == airflow.running("worker")
    assert triggerer in airflow.running("triggerer")
    disks = {path.split("/")[1] for path in airflow.task_logs(scene.dag_id) if path.startswith("logs/")}
    assert disks == {name.replace(":", "-") for name in (worker, triggerer)}
    scene.release()
    scene.ends("success")
    eventually(lambda: "] all done" in "".join(airflow.bucket.read(f"dag_id={scene.dag_id}/").values()))
    scene.logged("] all done")
    assert scene.run.xcom(TASK, "job_uid") not in (None, job.uid)


@pytest.mark.parametrize("backend", ["secrets", "xcom"])
def test_a_backend_that_is_down_fails_a_task_that_needs_it_before_any_job(scene, backend):
    with scene.backends.outage(backend, of=scene.dag_id) as outage:
        scene.start(deferrable=False, arguments=["{{ ti.xcom_push('early', 1) or 'x' }}"])
        scene.ends("failed")
    assert outage.hits
    assert scene.jobs == []
