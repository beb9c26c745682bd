"""With `hold_on_failure_seconds`, a failed gang stays for somebody to look at."""

import time

import pytest

from airflow_volcano import VolcanoJobOperator, compat
from airflow_volcano.cli import main
from airflow_volcano.errors import SpecError
from tests.lifecycle.recovery.gang import faults
from tests.rig.cluster import wait_until
from tests.rig.jobs import running_pods
from tests.rig.tasks import Try

pytestmark = pytest.mark.tiers("sandbox")


def test_the_pods_stay_and_then_the_task_fails_as_it_would_have(
    start, gang, cluster, namespace, proxy, capsys
):
    events = []
    gang.then(0, "sleep 1; echo bad batch; exit 3", rank=1)
    task = start(
        **gang.arguments,
        hold_on_failure_seconds=5,
        on_event_callback=lambda c: events.append(c["volcano_event"]),
    )
    task.wait_for(lambda: events)
    culprit = f"{task.job_name()}-worker-1"
    assert f"kubectl exec -it -n {namespace} {culprit} -c base -- sh" in events[0].message
    assert events[0].message in task.log
    assert running_pods(cluster, namespace, 2)
    assert gang.journal.count("end 0") == 1, "the other command is left as it is"
    where = ["--kubeconfig", str(proxy.kubeconfig), "-n", namespace]
    assert main(["explain", "--dag", "tests", "--task", "job", *where]) == 0
    assert "Its pods are held" in capsys.readouterr().out

    error = task.failure()
    assert (error.code, error.exit_code, error.pod) == ("job-terminated", 3, culprit)
    assert "bad batch" in str(error)
    (job,) = task.xcom["job_summary"]["submissions"]
    assert job["hold_seconds"] >= 5
    assert task.xcom["job_summary"]["gpu_seconds"] >= 4 * job["hold_seconds"]
    assert [event.kind for event in events] == ["held"]
    assert cluster.leftovers(namespace) == []


def test_a_hold_ends_on_time_with_no_airflow(start_deferred, gang, cluster, namespace):
    gang.then(0, "sleep 1; exit 3", rank=1)
    task = start_deferred(**gang.arguments, hold_on_failure_seconds=3)
    task.wait_for("kubectl exec")
    wait_until(
        lambda: all("hold" in str(pod["metadata"]["annotations"]) for pod in cluster.list("pods", namespace))
    )
    task.stop_triggerer()
    wait_until(lambda: [pod["status"]["phase"] for pod in cluster.list("pods", namespace)] == ["Failed"] * 2)
    ended_at = time.time()
    task.start_triggerer()
    assert task.failure().exit_code == 3
    assert task.xcom["job_summary"]["submissions"][0]["ended_at"] <= ended_at


def test_only_the_failure_that_is_not_recovered_is_held(start_deferred, gang, cluster, namespace):
    for run in (0, 1):
        gang.then(run, "sleep 1; exit 75", rank=1)
    task = start_deferred(
        **gang.arguments, hold_on_failure_seconds=600, max_recoveries=1, recover_on_exit_code=75
    )
    task.wait_for("kubectl exec")
    assert (task.log.count("kubectl exec"), task.log.count("] run 1")) == (1, 2)
    gang.assert_runs_kept_apart()
    task.kill()
    wait_until(lambda: cluster.leftovers(namespace) == [])


def test_a_hung_function_shows_its_stack_and_hangs_on(connection, cluster, namespace, tmp_path):
    def train(beats):
        import time

        def load_data():
            while True:
                with open(beats, "a") as file:  # noqa: PTH123
                    file.write(".")
                time.sleep(0.1)

        load_data()

    arguments = {"image": "python:3.11-slim", "stall_timeout_seconds": 3, "hold_on_failure_seconds": 600}
    task = Try(compat.task.volcano(train, **arguments)(str(beats := tmp_path / "beats")).operator)
    task.wait_for("kubectl exec")
    size = beats.stat().st_size
    wait_until(lambda: beats.stat().st_size > size + 3)
    cluster.delete("jobs", task.job_name(), namespace)
    assert "load_data" in str(task.failure())
    assert faults(task)[0][0] == "stalled"


def test_a_job_without_the_runner_says_that_it_is_not_held(start_deferred):
    task = start_deferred("exit 3", hold_on_failure_seconds=600)
    assert task.failure().exit_code == 3
    assert any("hold_on_failure_seconds has no effect" in text for text in task.warnings)


@pytest.mark.parametrize(
    "arguments",
    [{"hold_on_failure_seconds": bad} for bad in (0, "60", True, float("inf"))]
    + [{"hold_on_failure_seconds": 5, "runner": False}],
)
def test_a_hold_that_can_not_work_is_refused(arguments):
    with pytest.raises(SpecError, match="hold_on_failure_seconds"):
        VolcanoJobOperator(task_id="job", image="trainer:1", **arguments)


def test_after_a_stall_the_line_names_the_pod_that_fell_silent_first(start_deferred, gang):
    gang.then(0, "sleep 1; echo waiting for a peer; sleep 600 & wait", rank=0)
    task = start_deferred(**gang.arguments, stall_timeout_seconds=3, hold_on_failure_seconds=1)
    task.failure()
    assert f" {task.job_name()}-worker-1 -c base" in task.log
