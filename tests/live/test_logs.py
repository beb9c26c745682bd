"""With a log folder for each process and logs in S3, no line is lost when the process that logged it goes."""

import re
import signal

import psutil
import pytest

from tests.live.rig import AIRFLOW
from tests.live.scene import TASK, eventually
from tests.live.stage import Stage

pytestmark = [pytest.mark.live, pytest.mark.timeout(1500)]
SAY = 'say() { seq "$1" "$2" | sed "s/^/line /"; }'
#: More than a part, and less than a node keeps.
BURST = f"yes {'.' * 999} | head -n 4500"


def start(scene, script, **arguments):
    scene.start(**{**scene.arguments(f"{SAY}; {script}"), "replicas": 1}, **arguments)


def numbers(log):
    return [int(number) for number in re.findall(r"\] line (\d+)$", log, re.MULTILINE)]


def reach(scene, number, attempt=1):
    scene.until(lambda: number in numbers(scene.log(attempt)))


def stored_volume(scene):
    (job,) = scene.cluster.list("jobs", scene.namespace)
    found = re.search(
        r'"volume":(\d+)', job["metadata"]["annotations"].get("airflow-volcano/log-position", "")
    )
    return int(found[1]) if found else 0


@pytest.mark.parametrize("has_a_part", [False, True], ids=["short", "long"])
def test_each_line_is_there_once_after_a_stop_and_a_kill_of_the_triggerers(scene, has_a_part):
    burst = BURST if has_a_part else "true"
    script = f"say 1 60; {burst}; await a; say 61 90; await b; say 91 120; await end; say 121 180; sleep 2"
    start(scene, script, deferrable=True)
    reach(scene, 60)
    if has_a_part and AIRFLOW >= (3, 0):
        scene.until(lambda: stored_volume(scene))
    scene.release(gate="a")
    reach(scene, 90)
    scene.together(Stage.stop_triggerers)
    scene.release(gate="b")
    scene.together(Stage.start_triggerers)
    reach(scene, 120)
    scene.together(Stage.kill_triggerers)
    scene.together(Stage.start_triggerers)
    scene.release()
    scene.ends("success")
    log = scene.logged("] line 180")
    # Airflow 2 may upload the log of a triggerer that stops, and the next one can't know.
    # So does a triggerer that loses its triggers because a busy machine made it miss its heartbeats,
    # or whose last upload is so slow that the worker logs those lines again.
    may_repeat = AIRFLOW < (3, 0) or "Trigger reassigned" in log or "so the worker logs it again" in log
    logged = set(numbers(log)) if may_repeat else numbers(log)
    assert sorted(logged) == list(range(1, 181))
    assert "may be missing" not in log
    assert "could not" not in log


def test_the_job_of_a_task_whose_log_is_written_directly_goes_when_it_is_marked_failed(scene):
    start(scene, f"{BURST}; say 1 1; await end", deferrable=True)
    reach(scene, 1)
    assert AIRFLOW < (3, 0) or "directly from here on" in scene.log()
    scene.run.mark(TASK, "failed")
    scene.ends("failed")
    # The trigger says this. Whoever removes orphans later does not.
    eventually(lambda: "Deleting job" in "".join(scene.stage.airflow.task_logs(scene.dag_id).values()))


def test_a_retry_that_adopts_logs_what_the_killed_worker_never_uploaded(scene):
    start(scene, "say 1 90; await end; say 91 180; sleep 2", deferrable=False, retries=1)
    reach(scene, 90)
    scene.signal_worker(signal.SIGKILL)
    reach(scene, 90, attempt=2)
    scene.release()
    scene.ends("success", attempt=2)
    assert numbers(scene.logged("] line 180", attempt=2)) == list(range(1, 181))


@pytest.mark.skipif(AIRFLOW < (3, 0), reason="Airflow 2 alone can upload a log")
def test_a_blocking_task_keeps_its_log_if_its_worker_dies_once_it_has_succeeded(scene):
    start(scene, f"say 1 90; {BURST}; await end; say 91 180", deferrable=False, retries=1)
    scene.until(lambda: scene.jobs and stored_volume(scene))
    task, delete = psutil.Process(scene.status.pid), scene.proxy.hold(method="DELETE", path="/jobs/")
    scene.release()
    eventually(lambda: delete.held)
    for process in (task.parent(), task):
        process.kill()
    delete.remove()
    scene.ends("success")
    assert numbers(scene.log()) == list(range(1, 181))
