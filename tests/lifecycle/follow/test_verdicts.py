"""The verdict table, with real pods. tests/diagnosis/ holds it against the recorded traces."""

import pytest

from airflow_volcano import compat
from tests.rig.cluster import wait_until
from tests.rig.jobs import FOREVER, phase_of, role, running_pods, send_command, vcjob


@pytest.fixture(autouse=True)
def nothing_is_left(cluster, namespace):
    yield
    assert cluster.leftovers(namespace) == []


def test_a_failed_rank_ends_the_gang_and_is_named(start):
    script = f'[ $RANK = 2 ] && {{ sleep 1; echo "bad batch"; exit 7; }}; {FOREVER}'
    task = start(script, replicas=3, framework="pytorch")
    report = str(task.failure())
    assert f"First to fail: pod {task.job_name()}-worker-1" in report
    assert "| bad batch" in report
    assert task.xcom["job_summary"]["failed_pods"] == [f"{task.job_name()}-worker-1"]


def test_an_exit_code_can_skip_the_task(start):
    assert isinstance(start("exit 99", skip_on_exit_code=[99]).failure(), compat.AirflowSkipException)


def test_another_exit_code_still_fails_it(start_deferred):
    assert start_deferred("exit 1", skip_on_exit_code=99).failure().code == "job-terminated"


def half_failing(**spec):
    return vcjob(role("good", "sleep 3", minAvailable=1), role("bad", "exit 7", minAvailable=0), **spec)


def test_completed_with_a_failed_pod_is_a_failure(start):
    error = start(manifest=half_failing(minAvailable=1), fail_fast=False).failure()
    assert error.code == "failed-pods"
    assert "-bad-0" in str(error)


@pytest.mark.parametrize(
    ("spec", "arguments"),
    [({}, {"allow_failed_pods": True}), ({"minSuccess": 1}, {})],
    ids=["allowed", "minSuccess"],
)
def test_a_tolerated_failed_pod_is_named_in_a_warning(start_deferred, spec, arguments):
    task = start_deferred(manifest=half_failing(minAvailable=1, **spec), **arguments)
    task.result()
    assert any("-bad-0" in text and "completed, but" in text for text in task.warnings)


def test_workers_that_volcano_kills_on_completion_are_no_failure(start):
    completes = [{"event": "TaskCompleted", "action": "CompleteJob"}]
    task = start(manifest=vcjob(role("master", "sleep 1", policies=completes), role("worker", FOREVER, 2)))
    task.result()
    assert task.xcom["job_summary"]["failed_pods"] == []


def test_a_dead_rank_that_no_policy_handles_frees_the_hardware(start):
    assert (
        start(manifest=vcjob(role("dies", "exit 3"), role("blocks", FOREVER))).failure().code == "dead-rank"
    )


def test_a_policy_that_volcano_accepts_and_never_carries_out_is_not_waited_for(start_deferred, monkeypatch):
    monkeypatch.setenv("AIRFLOW__VOLCANO__FAULT_GRACE_SECONDS", "2")
    inert = [{"event": "PodFailed", "action": "ResumeJob"}]
    error = start_deferred(
        manifest=vcjob(role("dies", "exit 3"), role("blocks", FOREVER), policies=inert)
    ).failure()
    assert (error.code, error.exit_code) == ("dead-rank", 3)
    assert "Volcano did not carry out its policy ResumeJob" in str(error)


def test_a_policy_is_waited_for_until_its_timeout(start_deferred, monkeypatch):
    monkeypatch.setenv("AIRFLOW__VOLCANO__FAULT_GRACE_SECONDS", "6")
    late = [{"event": "PodFailed", "action": "AbortJob", "timeout": "8s"}]
    task = start_deferred(manifest=vcjob(role("dies", "exit 3"), role("blocks", FOREVER), policies=late))
    assert task.failure().code == "job-aborted"


def test_a_job_that_volcano_restarts_is_followed_to_its_last_attempt(start, gate):
    restarts = [{"event": "PodFailed", "action": "RestartJob"}]
    tasks = role("dies", "echo traceback; sleep 2; exit 3"), role("blocks", FOREVER)
    tasks[0]["template"]["spec"]["containers"][0]["env"] = gate.env
    task = start(manifest=vcjob(*tasks, policies=restarts, maxRetry=2))
    task.wait_for("config-missing")
    gate.open()
    assert task.failure().code == "job-failed"
    assert task.log.count("-dies-0] traceback") == 2
    assert "is now a new pod" in task.log
    assert task.xcom["job_summary"]["restarts"] == 2


def test_a_crash_loop_ends_at_max_retry(start_deferred):
    looping = role("worker", "echo crashing; sleep 1; exit 1", pod={"restartPolicy": "OnFailure"})
    task = start_deferred(manifest=vcjob(looping, maxRetry=1))
    assert task.failure().code == "crash-loop"
    assert "] crashing" in task.log


@pytest.mark.parametrize(("script", "succeeds"), [("true", True), ("exit 4", False)])
def test_a_mesh_proxy_that_lives_on_changes_no_verdict(start, script, succeeds):
    task = role("worker", script, 2)
    proxy = {"name": "istio-proxy", "image": "busybox:1.36", "command": ["sh", "-c", FOREVER]}
    task["template"]["spec"]["containers"].append(proxy)
    attempt = start(manifest=vcjob(task))
    attempt.wait_for(lambda: attempt.done)
    assert (attempt.error is None) == succeeds, attempt.error


def test_a_job_that_someone_deletes_is_gone(start, cluster, namespace):
    task = start(FOREVER)
    task.wait_for("] up")
    cluster.delete("jobs", task.job_name(), namespace)
    assert task.failure().code == "job-gone"


def test_a_job_deleted_while_no_triggerer_runs_is_gone(start_deferred, cluster, namespace):
    task = start_deferred(FOREVER)
    task.stop_triggerer()
    running_pods(cluster, namespace, 1)
    cluster.delete("jobs", task.job_name(), namespace)
    task.start_triggerer()
    assert task.failure().code == "job-gone"


@pytest.mark.parametrize(
    ("script", "succeeds"), [("echo 5 > /airflow/xcom/return.json", True), ("false", False)]
)
def test_a_verdict_outlives_a_ttl_of_zero(start, gate, script, succeeds):
    ttl = {"spec": {"ttlSecondsAfterFinished": 0}}
    task = start(script, overrides=ttl, env_vars=gate.env, do_xcom_push=True)
    task.wait_for("config-missing")
    gate.open()
    assert task.result() == 5 if succeeds else task.failure().code == "job-terminated"


def test_a_pod_deleted_from_outside_ends_the_gang(start, cluster, namespace):
    task = start(FOREVER, replicas=2)
    victim = running_pods(cluster, namespace, 2)[1]["metadata"]["name"]
    task.wait_for(f"{victim}] up")
    cluster.delete("pods", victim, namespace)
    assert task.failure().code in ("pod-deleted", "job-terminated")


def test_a_job_aborted_from_outside_fails(start_deferred, cluster, namespace):
    task = start_deferred(FOREVER)
    task.wait_for("is Running")
    send_command(cluster, namespace, task.job_name(), "AbortJob")
    assert task.failure().code == "job-aborted"


def test_a_suspended_job_can_be_waited_for(start, gate, cluster, namespace):
    task = start("echo resumed", env_vars=gate.env, on_abort="wait")
    task.wait_for("config-missing")
    send_command(cluster, namespace, task.job_name(), "AbortJob")
    task.wait_for("[suspended]")
    wait_until(lambda: phase_of(cluster, namespace, task.job_name()) == "Aborted")
    gate.open()
    send_command(cluster, namespace, task.job_name(), "ResumeJob")
    task.result()
    assert "] resumed" in task.log


def test_an_abort_by_the_jobs_own_policy_is_not_waited_for(start_deferred):
    aborts = [{"event": "PodFailed", "action": "AbortJob"}]
    manifest = vcjob(role("dies", "exit 3"), role("blocks", FOREVER), policies=aborts)
    assert start_deferred(manifest=manifest, on_abort="wait").failure().code == "job-aborted"


def test_a_failure_is_seen_though_the_pod_watch_is_silent(start, proxy):
    proxy.silence(path="/pods$", watch=True, times=None)
    error = start(manifest=half_failing(minAvailable=1), fail_fast=False).failure()
    assert error.code == "failed-pods"


def test_a_job_that_fails_while_a_log_is_being_read_fails(start, proxy, cluster, namespace):
    read = proxy.hold(path="/log$", times=None)
    task = start("sleep 1; exit 3", do_xcom_push=True)
    wait_until(lambda: read.held and phase_of(cluster, namespace, task.job_name()) == "Terminated")
    read.remove()
    assert "exited with code 3" in str(task.failure())


def test_a_job_with_no_status_and_no_pods_is_waited_for(start_deferred, proxy, gate, cluster, namespace):
    task = start_deferred("echo at last", env_vars=gate.env)
    task.stop_triggerer()
    wait_until(lambda: not proxy.streams())
    # The proxy shows the job as a controller that is behind would leave it.
    job = {**cluster.get("jobs", task.job_name(), namespace), "status": None}
    version = {"resourceVersion": job["metadata"]["resourceVersion"]}
    proxy.answer(503, watch=True, times=None)
    proxy.answer(200, body={"metadata": version, "items": [job]}, path="/jobs$", times=None)
    proxy.answer(200, body={"metadata": version, "items": []}, method="GET", times=None)
    task.records.clear()
    task.start_triggerer()
    task.wait_for("[volcano-silent]")
    proxy.clear()
    gate.open()
    task.result()
    assert "] at last" in task.log


@pytest.mark.slow
def test_a_pod_that_never_goes_does_not_hold_back_the_verdict(
    start_deferred, cluster, namespace, monkeypatch
):
    monkeypatch.setenv("AIRFLOW__VOLCANO__FAULT_GRACE_SECONDS", "10")
    stuck = role("stuck", "trap '' TERM; sleep 3600", pod={"terminationGracePeriodSeconds": 3600})
    ends = [{"event": "PodFailed", "action": "TerminateJob"}]
    task = start_deferred(
        manifest=vcjob(role("dies", "sleep 1; exit 3"), stuck, policies=ends), get_logs=False
    )
    task.wait_for(lambda: task.event)
    cluster.delete("pods", f"{task.job_name()}-stuck-0", namespace, gracePeriodSeconds=0)
    assert task.failure().code == "job-terminated"


def test_a_master_that_waits_for_a_dead_worker_fails_fast(start_deferred):
    completes = [{"event": "TaskCompleted", "action": "CompleteJob"}]
    master = role("master", "true", policies=completes, dependsOn={"name": ["worker"]})
    worker = role(
        "worker", "true", pod={"initContainers": role("x", "false")["template"]["spec"]["containers"]}
    )
    worker["template"]["spec"]["initContainers"][0]["name"] = "prepare"
    assert start_deferred(manifest=vcjob(master, worker, minAvailable=1)).failure().code == "dead-rank"


@pytest.mark.parametrize("min_available", [None, 1])
@pytest.mark.parametrize(("failing", "succeeds"), [(2, True), (3, False)])
def test_allow_failed_pods_takes_the_most_that_may_fail(start_deferred, min_available, failing, succeeds):
    script = f'[ "$VC_TASK_INDEX" -ge {failing} ] && sleep 1'
    task = start_deferred(script, replicas=4, min_available=min_available, allow_failed_pods=2)
    task.result() if succeeds else task.failure()
    assert len(task.xcom["job_summary"]["failed_pods"]) == failing


@pytest.mark.parametrize("workers", ["true", FOREVER], ids=["done", "waiting"])
def test_a_number_of_failed_pods_does_not_excuse_the_role_that_completes_the_job(start_deferred, workers):
    master = role("master", "sleep 1; exit 3", policies=[{"event": "TaskCompleted", "action": "CompleteJob"}])
    task = start_deferred(manifest=vcjob(master, role("worker", workers, 2)), allow_failed_pods=1)
    assert task.failure().exit_code == 3


def test_a_job_in_which_no_pod_succeeded_fails(start_deferred):
    completes = {"spec": {"policies": [{"event": "PodFailed", "action": "CompleteJob"}]}}
    error = start_deferred("exit 3", replicas=2, allow_failed_pods=True, overrides=completes).failure()
    assert "none succeeded" in str(error)
