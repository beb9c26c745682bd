"""A gang is drained, preempted or deleted, and only the right faults are recovered."""

import pytest

from tests.lifecycle.recovery.gang import COMPLETES, GANG, ONCE, faults
from tests.rig.cluster import wait_until
from tests.rig.jobs import role, send_command, vcjob

pytestmark = pytest.mark.tiers("sandbox")


def test_a_drained_gang_that_exits_0_runs_again_in_the_same_try(
    start, sandbox, second_pod, cluster, namespace
):
    task = start(ONCE, max_recoveries=1, **GANG)
    first_name, (_, node) = task.job_name(), second_pod(task)
    sandbox.drain_node(node)
    task.result()

    summary = task.xcom["job_summary"]
    assert faults(task) == [("evicted", node), ("completed", None)]
    assert [each["name"] for each in summary["submissions"]] == [first_name, task.xcom["job_name"]]
    assert first_name != task.xcom["job_name"]
    assert summary["recoveries"] == 1
    held = [each["held"]["seconds"].get("nvidia.com/gpu", 0) for each in summary["submissions"]]
    assert summary["gpu_seconds"] == pytest.approx(sum(held), abs=0.1)
    assert summary["submissions"][1]["avoided"] == []
    assert task.log.count("] run 1") == 2
    assert "] saved" in task.log
    assert cluster.leftovers(namespace) == []


def test_without_recovery_the_failure_has_fields_and_names_the_argument(
    start, sandbox, second_pod, namespace
):
    task = start(ONCE, **GANG)
    pod, node = second_pod(task)
    sandbox.preempt(pod, namespace)
    error = task.failure()
    assert (error.code, error.fault_class, error.pod, error.node) == (
        "preempted",
        "infrastructure",
        pod,
        node,
    )
    assert "recovery is off. Set max_recoveries" in str(error)


@pytest.mark.parametrize("watched", [True, False], ids=["watched", "while-no-triggerer-runs"])
def test_a_preempted_chief_that_exits_0_does_not_complete_the_task(
    start_deferred, sandbox, cluster, namespace, watched
):
    completes = [{"event": "TaskCompleted", "action": "CompleteJob"}]
    task = start_deferred(manifest=vcjob(role("chief", ONCE, policies=completes), role("worker", ONCE)))
    task.wait_for(lambda: task.log.count("] run 0") == 2)
    name = task.job_name()
    if not watched:
        task.stop_triggerer()
    sandbox.preempt(f"{name}-chief-0", namespace)
    if not watched:
        wait_until(lambda: not cluster.list("pods", namespace))
        task.start_triggerer()
    assert task.failure().code == "preempted"


@pytest.mark.parametrize(
    ("fault", "events"),
    [("pod-deleted", "all"), ("pod-deleted", "no Killing"), ("preempted", "all"), ("job-terminated", "all")],
)
def test_a_gang_that_lost_a_pod_while_nobody_watched_is_recovered_unless_it_was_terminated(
    start_deferred, sandbox, cluster, namespace, second_pod, fault, events
):
    task = start_deferred(ONCE, max_recoveries=1, **GANG)
    pod, _ = second_pod(task)
    task.stop_triggerer()
    if fault == "preempted":
        sandbox.preempt(pod, namespace)
    elif fault == "pod-deleted":
        cluster.delete("pods", pod, namespace)
    else:
        send_command(cluster, namespace, task.job_name(), "TerminateJob")
    wait_until(lambda: not cluster.list("pods", namespace))
    # As when the process had just exited.
    for event in cluster.list("events", namespace) if events == "no Killing" else ():
        if event["reason"] == "Killing":
            cluster.delete("events", event["metadata"]["name"], namespace)
    task.start_triggerer()
    if fault == "job-terminated":
        assert task.failure().code == fault
    else:
        task.result()
        assert [code for code, _ in faults(task)] == [fault, "completed"]


@pytest.mark.parametrize(
    ("last_words", "arguments", "code", "recovered"),
    [
        ("ValueError: bad batch", {}, "job-terminated", False),
        ("ValueError: bad batch", {"recover_on_exit_code": [75]}, "job-terminated", True),
        ("RuntimeError: CUDA error: uncorrectable ECC error encountered", {}, "hardware-fault", True),
    ],
)
def test_only_the_culprit_decides_whether_a_failure_is_recovered(
    start_deferred, last_words, arguments, code, recovered
):
    script = f"""[ "$AIRFLOW_VOLCANO_RECOVERY" = 0 ] || exit 0
    if [ "$VC_TASK_INDEX" = 0 ]; then trap 'exit 143' TERM; sleep 600 & wait; fi
    printf 'Traceback (most recent call last):\\n  File "train.py", line 1, in step\\n{last_words}\\n'
    exit 75"""
    task = start_deferred(script, max_recoveries=3, **GANG, **arguments)
    if recovered:
        task.result()
    else:
        error = task.failure()
        assert (error.fault_class, error.exit_code) == ("job", 75)
        assert str(error).partition("\n")[0].endswith(f"-worker-1: {last_words} [{code}]")
    assert [code for code, _ in faults(task)] == [code, *["completed"] * recovered]


@pytest.mark.parametrize("action", ["AbortJob", "TerminateJob", "delete"])
def test_a_job_that_is_stopped_from_outside_is_never_recovered(
    start_deferred, second_pod, cluster, namespace, action
):
    task = start_deferred(ONCE, max_recoveries=3, **GANG)
    second_pod(task)
    if action == "delete":
        cluster.delete("jobs", task.job_name(), namespace)
    else:
        send_command(cluster, namespace, task.job_name(), action)
    assert task.failure().fault_class == "job"
    assert len(faults(task)) == 1


def test_ranks_that_agree_to_stop_when_one_is_preempted_have_not_finished(
    start_deferred, sandbox, namespace, tmp_path
):
    chief = f"echo run 0; until [ -e {tmp_path}/stop ]; do sleep 0.1; done"
    worker = f"echo run 0; trap 'touch {tmp_path}/stop; sleep 1; exit 0' TERM; sleep 600 & wait"
    task = start_deferred(manifest=vcjob(role("chief", chief, policies=COMPLETES), role("worker", worker)))
    task.wait_for(lambda: task.log.count("] run 0") == 2)
    sandbox.preempt(f"{task.job_name()}-worker-0", namespace)
    assert task.failure().code == "preempted"
