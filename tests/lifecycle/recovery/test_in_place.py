"""With the runner, a gang recovers inside its job, and keeps its nodes."""

import asyncio
import re
import time

import pytest

from airflow_volcano import compat
from airflow_volcano.diagnosis.blame import SAME_TIME_SECONDS
from airflow_volcano.triggers.job import VolcanoJobTrigger
from tests.diagnosis.corpus.wordings import watchdog
from tests.lifecycle.recovery.gang import faults
from tests.rig.cluster import wait_until
from tests.rig.jobs import phase_of, role, send_command, vcjob
from tests.rig.tasks import Try, triggerer_loop

pytestmark = pytest.mark.tiers("sandbox")
WHOLE_NODE = {"container_resources": {"cpu": "10m", "nvidia.com/gpu": 8}}
RAISES = (
    """printf 'Traceback (most recent call last):\\n  File "t.py", line 1, in step\\n%s\\n' "{}"; exit 3"""
)


def jobs_of(task):
    return [
        (each["name"] == task.xcom["job_name"], each["round"])
        for each in task.xcom["job_summary"]["submissions"]
    ]


def rival(cluster, namespace, queue, pods):
    task = role("rival", "sleep 600", pods)
    task["template"]["spec"]["containers"][0]["resources"] = {"limits": {"cpu": "10m", "nvidia.com/gpu": "8"}}
    cluster.create(vcjob(task, name="rival", queue=queue), namespace)


def test_an_exit_code_and_a_stall_start_the_commands_again_and_no_pod_moves(start, gang, cluster, namespace):
    events = []
    recovery = {"max_recoveries": 2, "recover_on_exit_code": 75, "stall_timeout_seconds": 4}
    gang.then(0, "echo ::volcano::progress step=7 total=9; sleep 1; exit 75", rank=1)
    gang.then(2, "echo ::volcano::progress step=6 total=9; sleep 2; exit 0")
    task = start(**gang.arguments, **recovery, on_event_callback=lambda c: events.append(c["volcano_event"]))
    assert gang.runs(task, 0) == gang.runs(task, 2)
    task.result()

    summary = task.xcom["job_summary"]
    assert [code for code, _ in faults(task)] == ["job-terminated", "stalled", "completed"]
    assert jobs_of(task) == [(True, 0), (True, 1), (True, 2)]
    assert (summary["recoveries"], summary["lost_steps"]) == (2, 2)
    assert summary["gpu_seconds"] == pytest.approx(4 * summary["run_seconds"], rel=0.25)
    assert [(event.kind, event.code) for event in events] == [
        ("recovered", "job-terminated"),
        ("recovered", "stalled"),
    ]
    assert [task.log.count(f"] run {run}") for run in range(3)] == [2, 2, 2]
    assert not re.search("may be missing|may repeat|##airflow", task.log)
    gang.assert_runs_kept_apart()
    assert cluster.leftovers(namespace) == []


def test_a_collectives_timeout_is_recovered_and_its_lines_excuse_no_later_bug(start_deferred, gang, tmp_path):
    (tmp_path / "timeout").write_text("\n".join(watchdog(0)) + "\n")
    gang.then(0, f"sleep 1; cat {tmp_path}/timeout; exit 1", rank=0)
    gang.then(1, "exit 1", rank=0)
    task = start_deferred(**gang.arguments, max_recoveries=5)
    error = task.failure()
    assert (error.fault_class, error.exit_code) == ("job", 1)
    assert [code for code, _ in faults(task)] == ["stalled", "job-terminated"]
    assert "Watchdog" not in str(error)


@pytest.mark.parametrize("rank", [0, 1])
@pytest.mark.parametrize("fault", ["evicted", "node-lost", "pod-deleted"])
def test_one_pod_is_replaced_while_a_rival_waits(
    start_deferred, gang, sandbox, cluster, namespace, queue, fault, rank
):
    full = queue(capability={"nvidia.com/gpu": "16"})
    task = start_deferred(**gang.arguments | WHOLE_NODE, max_recoveries=1, queue_name=full)
    before = gang.runs(task, 0)
    rival(cluster, namespace, full, pods=2)
    lost, kept = before[rank], before[1 - rank]
    strike = {"evicted": sandbox.drain_node, "node-lost": sandbox.lose_node}.get(fault)
    strike(lost.node) if strike else cluster.delete("pods", lost.name, namespace)

    after = gang.runs(task, 1)
    assert (kept in after, lost in after) == (True, False)
    assert not [pod for pod in after if pod.name.startswith("rival") and pod.node]
    gang.then(1, "exit 0")
    task.result()
    assert faults(task) == [(fault, lost.node), ("completed", None)]
    assert jobs_of(task) == [(True, 0), (True, 1)]
    gang.assert_runs_kept_apart()


def test_a_bug_fails_with_the_report_of_a_job_that_has_no_rounds(start_deferred, gang, cluster, namespace):
    gang.then(0, "sleep 1; " + RAISES.format("KeyError: 7"), rank=1)
    reports = []
    for name, recoveries in (("plain", 0), ("rounds", 3)):
        task = start_deferred(**gang.arguments, task_id=name, max_recoveries=recoveries)
        error = task.failure()
        text = re.sub(r"node \S+|after \d+ s", "", str(error).replace(task.xcom["job_name"], "JOB"))
        reports.append((error.code, error.exit_code, error.fault_class, text))
        assert cluster.leftovers(namespace) == []
    assert reports[0] == reports[1]
    assert gang.journal.count("start 0") == 4 == len(gang.journal) / 2


def test_the_bug_of_a_pod_whose_log_is_not_followed_is_seen_and_kept(
    start_deferred, gang, cluster, namespace
):
    gang.then(0, RAISES.format("KeyError: 7"), rank=1)
    task = start_deferred(**gang.arguments, max_recoveries=3, get_logs=False, on_finish_action="keep_job")
    assert "KeyError: 7" in str(task.failure())
    (pod,) = cluster.list("pods", namespace)
    assert pod["status"]["containerStatuses"][0]["state"]["terminated"]["exitCode"] == 3
    assert cluster.list("podgroups", namespace) == []


def test_the_bug_of_a_pod_that_goes_while_its_peers_stop_is_still_quoted(
    start_deferred, gang, cluster, namespace, tmp_path
):
    saves = f"touch {tmp_path}/saving; until [ -e {tmp_path}/saved ]; do sleep 0.1; done; exit 0"
    gang.then(0, f"trap '{saves}' TERM; touch {tmp_path}/ready", rank=0)
    gang.then(0, f"[ ! -e {tmp_path}/ready ] || {{ {RAISES.format('KeyError: 7')}; }}", rank=1)
    task = start_deferred(
        **gang.arguments | {"termination_grace_period": 60}, max_recoveries=3, get_logs=False
    )
    task.wait_for((tmp_path / "saving").exists)
    culprit = cluster.path("pods", namespace, gang.pods[1].name)
    cluster.request("DELETE", culprit, {"gracePeriodSeconds": 0})
    (tmp_path / "saved").touch()
    assert "KeyError: 7" in str(task.failure())


def test_a_command_that_is_slow_to_stop_and_its_orphans_end_before_the_next_run(
    start_deferred, gang, tmp_path
):
    orphan = f"setsid sh -c 'while :; do echo orphan 0 >> {tmp_path}/journal; sleep 0.05; done' &"
    gang.then(0, f"trap '' TERM; ({orphan}); touch {tmp_path}/deaf; sleep 600", rank=0)
    gang.then(
        0, f"[ ! -e {tmp_path}/deaf ] || {{ echo stale > /airflow/xcom/return.json; exit 75; }}", rank=1
    )
    gang.then(1, "sleep 0.5; exit 0")
    task = start_deferred(**gang.arguments, max_recoveries=1, recover_on_exit_code=75, do_xcom_push=True)
    assert task.result() is None
    assert jobs_of(task) == [(True, 0), (True, 1)]
    gang.assert_runs_kept_apart()


def test_a_function_starts_again_in_place(connection):
    def train():
        import os

        if os.environ["AIRFLOW_VOLCANO_RECOVERY"] == "0":
            os._exit(75)
        return [os.environ["AIRFLOW_VOLCANO_RECOVERY"], "AIRFLOW_VOLCANO_ORDERS" in os.environ]

    arguments = {"image": "python:3.11-slim", "max_recoveries": 1, "recover_on_exit_code": 75}
    task = Try(compat.task.volcano(train, **arguments)().operator)
    assert task.result() == ["1", False]
    assert jobs_of(task) == [(True, 0), (True, 1)]


@pytest.mark.parametrize("fault", ["exit", "eviction"])
def test_a_fault_while_no_triggerer_runs_is_recovered_in_place(
    start_deferred, gang, cluster, namespace, fault
):
    task = start_deferred(**gang.arguments, max_recoveries=1, recover_on_exit_code=75)
    before = gang.runs(task, 0)
    task.stop_triggerer()
    if fault == "exit":
        gang.then(0, "exit 75", rank=1)
        wait_until(lambda: "end 0" in gang.journal)
    else:
        time.sleep(SAME_TIME_SECONDS + 1)
        cluster.delete("pods", before[1].name, namespace)
        wait_until(lambda: len(gang.pods) == 2 and before[1] not in gang.pods and gang.pods[1].node)
    task.start_triggerer()
    assert before[0] in gang.runs(task, 1)
    gang.then(1, "exit 0")
    task.result()
    assert [code for code, _ in faults(task)] == [
        "job-terminated" if fault == "exit" else "pod-deleted",
        "completed",
    ]
    assert gang.journal.count("start 0") == 2


@pytest.mark.parametrize("nth", range(6))
def test_a_triggerer_may_stop_after_any_write_of_a_restart(start_deferred, gang, proxy, nth):
    task = start_deferred(**gang.arguments, max_recoveries=1, recover_on_exit_code=75)
    before, writes = gang.runs(task, 0), []

    def is_nth(request):
        is_a_step = b"airflow-volcano/order" in request.body or b"airflow-volcano/history" in request.body
        return is_a_step and (writes.append(request) or len(writes) == nth * 3 // 2 + 1)

    held = proxy.hold(forwarded=True, method="PATCH", when=is_nth)
    gang.then(0, "exit 75", rank=1)
    wait_until(lambda: held.held)
    task.stop_triggerer()
    held.remove()
    task.start_triggerer()
    assert gang.runs(task, 1) == before
    gang.then(1, "exit 0")
    task.result()
    assert jobs_of(task) == [(True, 0), (True, 1)]
    assert sorted(gang.journal) == sorted(["start 0", "end 0", "start 1", "end 1"] * 2)
    gang.assert_runs_kept_apart()


def test_two_followers_of_one_job_agree_on_its_rounds(start_deferred, gang):
    arguments = {**gang.arguments, "max_recoveries": 2, "recover_on_exit_code": 75}
    task = start_deferred(**arguments)
    before = gang.runs(task, 0)
    twin = asyncio.run_coroutine_threadsafe(anext(VolcanoJobTrigger(**task.trigger).run()), triggerer_loop())
    for run in (0, 1):
        gang.then(run, "exit 75", rank=1)
        assert gang.runs(task, run + 1) == before
    twin.cancel()
    gang.then(2, "exit 0")
    task.result()
    assert jobs_of(task) == [(True, 0), (True, 1), (True, 2)]
    gang.assert_runs_kept_apart()


def test_without_an_answer_the_runners_start_and_exit_by_themselves(
    start_deferred, gang, proxy, cluster, namespace, monkeypatch
):
    monkeypatch.setenv("AIRFLOW__VOLCANO__RUNNER_WAIT_SECONDS", "1")
    gang.then(0, "exit 75")
    gang.then(1, "exit 0")
    deaf = proxy.answer(
        503, times=None, path="/pods", when=lambda request: request.watch or request.method == "PATCH"
    )
    proxy.answer(503, times=None, path="/log$", when=lambda _: not deaf.removed)
    task = start_deferred(**gang.arguments, max_recoveries=1, recover_on_exit_code=75)
    wait_until(lambda: [pod["status"]["phase"] for pod in cluster.list("pods", namespace)] == ["Failed"] * 2)
    deaf.remove()
    task.result()
    assert jobs_of(task) == [(False, 0), (True, 0)]
    assert task.xcom["job_summary"]["submissions"][0]["fault"]["exit_code"] == 75


def test_a_gang_whose_pod_does_not_come_back_gets_a_new_job_for_the_same_recovery(
    start_deferred, gang, sandbox, cluster, namespace, monkeypatch
):
    monkeypatch.setenv("AIRFLOW__VOLCANO__REPLACE_POD_SECONDS", "2")
    gang.then(1, "exit 0")
    task = start_deferred(**gang.arguments, max_recoveries=1)
    pod = gang.runs(task, 0)[1]
    for node in sandbox.nodes:
        cluster.patch("nodes", node, None, {"spec": {"unschedulable": True}})
    cluster.delete("pods", pod.name, namespace)
    task.wait_for("[not-restarted]")
    for node in sandbox.nodes:
        sandbox.restore_node(node)
    task.result()
    assert [code for code, _ in faults(task)] == ["pod-deleted", "not-restarted", "completed"]
    assert task.xcom["job_summary"]["recoveries"] == 1
    assert cluster.leftovers(namespace) == []


def test_a_kill_while_the_gang_waits_for_a_pod_leaves_nothing(start, gang, sandbox, cluster, namespace):
    task = start(**gang.arguments, max_recoveries=1)
    pod = gang.runs(task, 0)[1]
    for node in sandbox.nodes:
        cluster.patch("nodes", node, None, {"spec": {"unschedulable": True}})
    cluster.delete("pods", pod.name, namespace)
    task.wait_for("wait for 1 more")
    task.kill()
    wait_until(lambda: cluster.leftovers(namespace) == [])


@pytest.mark.parametrize(
    ("case", "why"),
    [
        ("preempted", "has to give up its nodes"),
        ("bad node", "only a new job can be kept off node"),
        ("refused", "its runners can't be given orders"),
        ("no python", "its pods have no runner"),
    ],
)
def test_a_recovery_that_needs_a_new_job_says_why(
    start_deferred, gang, sandbox, proxy, namespace, tmp_path, case, why
):
    arguments = {**gang.arguments, "max_recoveries": 1, "recover_on_exit_code": 75}
    if case == "no python":
        script = f": python train.py\n{gang.SCRIPT}"
        arguments |= {"runner": None, "cmds": ["sh", "-c", script, str(tmp_path)]}
        arguments["env_vars"] = {"PYTHONHOME": "/nowhere"}
    gang.then(1, "exit 0")
    task = start_deferred(**arguments)
    pod = gang.runs(task, 0)[1]
    if case == "refused":
        proxy.answer(403, method="PATCH", path="/pods/", times=2)
    if case == "preempted":
        sandbox.preempt(pod.name, namespace)
    else:
        ecc = RAISES.format("RuntimeError: CUDA error: uncorrectable ECC error encountered")
        gang.then(0, ecc if case == "bad node" else "exit 75", rank=1)
    task.result()
    assert jobs_of(task) == [(False, 0), (True, 0)]
    assert why in task.log
    gang.assert_runs_kept_apart()


@pytest.mark.parametrize("action", ["AbortJob", "TerminateJob", "delete"])
def test_a_job_that_is_stopped_from_outside_does_not_start_again(
    start_deferred, gang, cluster, namespace, action
):
    task = start_deferred(**gang.arguments, max_recoveries=3)
    gang.runs(task, 0)
    if action == "delete":
        cluster.delete("jobs", task.job_name(), namespace)
    else:
        send_command(cluster, namespace, task.job_name(), action)
    assert task.failure().fault_class == "job"
    assert "start 1" not in gang.journal


@pytest.mark.parametrize(
    ("arguments", "why"),
    [
        ({"runner": False}, "not every pod has the runner"),
        ({"min_available": 1}, "need not all start together"),
        (
            {"overrides": {"spec": {"policies": [{"event": "PodFailed", "action": "RestartJob"}]}}},
            "policies of its own",
        ),
        ({"arguments": ["$(AIRFLOW_VOLCANO_RECOVERY)"]}, "only once"),
        ({}, "may not patch"),
    ],
)
def test_a_job_that_can_have_no_rounds_keeps_its_policies(
    start_deferred, gang, proxy, cluster, namespace, arguments, why
):
    if not arguments:
        denied = {"status": {"allowed": False}}
        proxy.answer(
            201, body=denied, path="accessreviews$", when=lambda sent: b"patch" in sent.body, times=2
        )
    task = start_deferred(**gang.arguments | arguments, max_recoveries=1)
    assert cluster.get("jobs", task.job_name(), namespace)["spec"]["policies"]
    assert why in task.log
    task.kill()


def test_a_manifest_with_the_runner_and_no_policy_starts_again_in_place(start_deferred):
    script = 'sleep 1; [ "$AIRFLOW_VOLCANO_RECOVERY" = 1 ] || exit 75'
    task = start_deferred(
        manifest=vcjob(role("worker", script, 2)), runner=True, max_recoveries=1, recover_on_exit_code=75
    )
    task.result()
    assert [code for code, _ in faults(task)] == ["dead-rank", "completed"]
    assert jobs_of(task) == [(True, 0), (True, 1)]


@pytest.mark.parametrize("code", [0, 1])
def test_a_pod_that_is_replaced_and_ends_while_nobody_follows_is_no_success_and_no_bug(
    start_deferred, gang, cluster, namespace, monkeypatch, code
):
    monkeypatch.setenv("AIRFLOW__VOLCANO__RUNNER_WAIT_SECONDS", "2")
    gang.then(1, "exit 0")
    task = start_deferred(**gang.arguments, max_recoveries=1)
    before = gang.runs(task, 0)
    task.stop_triggerer()
    # By its age, the successor is told from the gang's first pods.
    time.sleep(SAME_TIME_SECONDS + 1)
    cluster.delete("pods", before[1].name, namespace)
    wait_until(lambda: "end 0" in gang.journal)
    gang.then(0, f"exit {code}")
    wait_until(lambda: phase_of(cluster, namespace, task.job_name()) == ("Failed" if code else "Completed"))
    task.start_triggerer()
    task.result()
    assert [code for code, _ in faults(task)] == ["pod-deleted", "completed"]


def test_a_node_that_is_lost_while_the_gang_waits_for_a_pod_costs_only_its_own_pod(
    start_deferred, gang, sandbox, cluster, namespace
):
    gang.then(1, "exit 0")
    task = start_deferred(**gang.arguments | WHOLE_NODE | {"replicas": 3}, max_recoveries=1)
    pods = gang.runs(task, 0, 3)
    sandbox.drain_node(pods[2].node)
    task.wait_for("wait for 1 more")
    sandbox.lose_node(pods[1].node)
    task.wait_for("was deleted by force")
    for pod in pods[1:]:
        sandbox.restore_node(pod.node)
    task.result()
    assert len({each["uid"] for each in task.xcom["job_summary"]["submissions"]}) == 1, task.log


def test_nothing_listens_to_the_runners_once_the_task_is_over(start_deferred, gang):
    neighbour = start_deferred("sleep 600", task_id="neighbour")
    gang.then(0, "exit 75", rank=1)
    gang.then(1, "exit 3", rank=1)
    options = {"recover_on_exit_code": 75, "hold_on_failure_seconds": 2, "on_event_callback": lambda _: None}
    start_deferred(**gang.arguments, max_recoveries=1, **options).failure()
    running = [task.get_coro().__qualname__ for task in asyncio.all_tasks(triggerer_loop())]
    neighbour.kill()
    assert [name for name in running if name.startswith("Runners.")] == []
