"""When a RayJob or a TrainJob is over, and how."""

import pytest

from airflow_volcano.diagnosis.cause import CODES
from airflow_volcano.kinds.job import Tolerance
from airflow_volcano.kinds.pods import Container, Exit, Pod
from airflow_volcano.kinds.rayjob.job import RayJob
from airflow_volcano.kinds.roster import Roster
from airflow_volcano.kinds.trainjob.job import TrainJob
from airflow_volcano.kinds.trainjob.runtimes import Plan
from airflow_volcano.spec.parse.merge import merge

RUNNING = Container("main", running_since=1)
PROXY = Container("istio-proxy", sidecar=True, running_since=1)


def ray(phase, driver="", **status):
    status = {"jobDeploymentStatus": phase, "jobStatus": driver, **status}
    return {"kind": "RayJob", "metadata": {"name": "job", "uid": "1"}, "spec": {}, "status": status}


def train(condition=None, reason="", status="True", **spec):
    plan = Plan(roles=[{"name": "node", "replicas": 2}], decisive=["node"])
    conditions = [{"type": condition, "status": status, "reason": reason}] if condition else []
    metadata = {"name": "job", "uid": "1", "annotations": plan.annotations}
    return {"kind": "TrainJob", "metadata": metadata, "spec": spec, "status": {"conditions": conditions}}


def pod(name, *containers, role="node", group="job", scheduler="volcano"):
    placed = {"node": "n", "phase": "Running", "scheduler": scheduler, "group": group}
    return Pod(name, name, role=role, containers=containers or (RUNNING,), **placed)


def ray_pod(*containers, role="headgroup", group="ray-job-pg", **fields):
    return pod(role, *containers, role=role, group=group, **fields)


def done(code):
    return Container("main", exit=Exit(code))


def parsed(raw):
    return (RayJob if raw["kind"] == "RayJob" else TrainJob).of(raw)


def judge(raw, *pods, **tolerance):
    roster = Roster()
    for each in pods:
        roster.observe(each)
    return parsed(raw).judge(roster, Tolerance(**tolerance))


def code(raw, *pods, **tolerance):
    verdict = judge(raw, *pods, **tolerance)
    assert verdict is None or verdict.succeeded == (verdict.code not in CODES)
    return verdict and verdict.code


@pytest.mark.parametrize(
    ("raw", "expected"),
    [
        (ray(""), None),
        (ray("Running", "SUCCEEDED"), None),
        (ray("Retrying", "FAILED", reason="AppFailed"), None),
        (ray("Complete", "SUCCEEDED"), "completed"),
        (ray("Complete", "STOPPED"), "job-terminated"),
        (ray("Failed", "FAILED", reason="AppFailed"), "job-failed"),
        (ray("Failed", "", reason="SubmissionFailed"), "submission-failed"),
        (ray("Failed", "RUNNING", reason="DeadlineExceeded"), "job-deadline"),
        (ray("Failed", "", reason="PreRunningDeadlineExceeded"), "job-deadline"),
        (ray("ValidationFailed", reason="ValidationFailed"), "job-invalid"),
        (ray("Suspended"), "job-aborted"),
        (train(), None),
        (train("Complete"), "completed"),
        (train("Failed", "FailedJobs"), "job-failed"),
        (train("Failed", "DeadlineExceeded"), "job-deadline"),
        (train("Failed", "TrainingRuntimeNotSupported"), "job-invalid"),
        (train("Suspended"), "job-aborted"),
        (train("Suspended", status="False"), None),
    ],
)
def test_the_controllers_status_decides(raw, expected):
    assert code(raw) == expected


@pytest.mark.parametrize("raw", [ray("Suspended"), train("Suspended")])
def test_a_suspended_job_can_be_waited_for(raw):
    assert code(raw, wait_on_abort=True) is None


@pytest.mark.parametrize("raw", [ray("Suspended"), train("Failed", "DeadlineExceeded")])
@pytest.mark.parametrize("succeeded", [True, False])
def test_a_job_that_we_stopped_keeps_its_verdict(raw, succeeded):
    halted = merge(raw, parsed(raw).stop(succeeded=succeeded).patch)
    assert judge(halted, wait_on_abort=True).succeeded == succeeded


def test_the_drivers_exit_code_and_last_lines_come_from_kuberays_message():
    lines = "\n".join(f"line {number}" for number in range(100))
    message = f"Job entrypoint command failed with exit code 7, last available logs:\n{lines}\n"
    verdict = judge(ray("Failed", "FAILED", reason="AppFailed", message=message))
    assert (verdict.exit_code, verdict.account[-1], len(verdict.account)) == (7, "  | line 99", 16)


@pytest.mark.parametrize(
    ("raw", "member", "switch"),
    [
        (
            ray("Initializing"),
            ray_pod(scheduler="default-scheduler", group=""),
            "batchScheduler.name=volcano",
        ),
        (ray("Initializing"), ray_pod(group="podgroup-1234"), "batchScheduler.name=volcano"),
        (train(), pod("a", scheduler="default-scheduler"), "schedulerName: volcano"),
        (train(), pod("a", group=""), "podGroupPolicy.volcano"),
    ],
)
def test_pods_outside_the_gang_name_the_missing_switch(raw, member, switch):
    verdict = judge(raw, member)
    assert verdict.code == "no-gang-scheduling"
    assert switch in verdict.remedy


def test_kuberay_before_1_5_has_a_gang_too():
    raw = ray("Running", rayClusterName="job-x7k2p")
    submitter = ray_pod(role="submittergroup", scheduler="default-scheduler", group="")
    assert code(raw, submitter, ray_pod(group="ray-job-x7k2p-pg")) is None
    assert "ray-job-x7k2p-pg" in parsed(raw).group_names


def test_a_network_topology_that_an_old_kuberay_drops_fails_the_job():
    raw = merge(ray("Initializing"), {"metadata": {"labels": {"volcano.sh/network-topology-mode": "hard"}}})
    assert code(raw, ray_pod()) is None
    assert code(raw, ray_pod(group="ray-job-x7k2p-pg")) == "job-invalid"


def test_a_ray_cluster_that_never_comes_up_fails_fast_but_a_running_one_heals_itself():
    looping = ray_pod(Container("main", restarts=3, previous_exit=Exit(127)))
    assert code(ray("Initializing"), looping) == "crash-loop"
    assert code(ray("Initializing"), looping, fail_fast=False) is None
    assert code(ray("Running", "RUNNING"), looping) is None


def test_a_dead_head_that_its_submitter_keeps_alive_fails_fast():
    head = ray_pod(done(1), Container("ray-job-submitter", running_since=1))
    assert code(merge(ray("Initializing"), {"spec": {"submissionMode": "SidecarMode"}}), head) == "dead-rank"
    assert code(ray("Initializing"), ray_pod(done(1))) is None


def test_a_mesh_proxy_does_not_hide_the_end_of_the_work():
    submitter = ray_pod(done(0), PROXY, role="submittergroup")
    assert code(ray("Running", "SUCCEEDED"), submitter) == "completed"
    assert code(ray("Running", "FAILED"), submitter) == "job-failed"
    assert code(ray("Running", "RUNNING"), submitter) is None
    assert code(train(), pod("a", done(0), PROXY), pod("b", RUNNING, PROXY)) is None
    assert code(train(), pod("a", done(0), PROXY), pod("b", done(0), PROXY)) == "completed"
    assert code(train(), pod("a", done(1), PROXY), pod("b", RUNNING, PROXY)) == "dead-rank"


@pytest.mark.parametrize(
    ("raw", "keepable"),
    [
        (ray("Failed", "FAILED", reason="AppFailed"), True),
        (ray("Failed", "RUNNING", reason="DeadlineExceeded"), False),
        (train(runtimePatches=[]), True),
        (train("Failed"), True),
        (train(podTemplateOverrides=[]), False),
        (train(runtimePatches=[], activeDeadlineSeconds=600), False),
        (train("Suspended", runtimePatches=[], suspend=True), False),
    ],
)
def test_a_job_that_would_go_on_holding_resources_can_not_be_kept(raw, keepable):
    assert (not parsed(raw).why_not_keepable) == keepable
