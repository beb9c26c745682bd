"""The sweep's decisions."""

import json
from dataclasses import replace
from datetime import timedelta
from pathlib import Path

import pytest

from airflow_volcano.errors import SpecError
from airflow_volcano.kinds.pods import seconds
from airflow_volcano.lifecycle.sweep.leftovers import Inventory, Scope, findings, parse_age
from airflow_volcano.lifecycle.sweep.orphans import DELETED, TaskStatus, Unknown
from airflow_volcano.spec.identity import Identity
from tests.rig import objects

NOON = "2026-01-31T12:00:00Z"
TASK = Identity("default", "etl", "train", "run", -1, 1, 0, salt="pepper")
HOUR = 3600


def stored(obj, status, identity=None, **metadata):
    meta = obj["metadata"]
    meta |= {"namespace": "ml", "uid": f"uid-{meta['name']}", "creationTimestamp": NOON, **metadata}
    if identity:
        meta |= {"labels": identity.labels, "annotations": identity.annotations}
    return {**obj, "status": status}


def job(phase="Running", identity=TASK, ended=NOON):
    return stored(objects.vcjob("j"), {"state": {"phase": phase, "lastTransitionTime": ended}}, identity)


def pod_of_job():
    pod = stored(objects.pod("j-worker-0", "j-uid-j"), {}, ownerReferences=[{"uid": "uid-j"}])
    pod["metadata"]["labels"], pod["spec"]["nodeName"] = {"volcano.sh/job-name": "j"}, "node"
    return pod


def group(phase="Inqueue", owner=None, identity=None):
    owners = {"ownerReferences": [{"kind": owner["kind"], "name": "o", "uid": "uid-o"}]} if owner else {}
    return stored(objects.pod_group("g"), {"phase": phase}, identity, **owners)


def owner(api_version, kind, **status):
    return stored({"apiVersion": api_version, "kind": kind, "metadata": {"name": "o"}, "spec": {}}, status)


def decide(state="failed", age=60, scope=(), instance="default", **objects):
    inventory = Inventory(instance, seconds(NOON) + age, **objects)
    status = state if isinstance(state, Unknown) else TaskStatus(state, None if state == DELETED else TASK)
    tasks = {uid: status for uid, (_, task) in inventory.submitted.items() if task.dag_id}
    return findings(inventory, tasks, Scope("ml", **dict(scope)))


def actions(*arguments, **options):
    return [f"{finding.action} {finding.name}" for finding in decide(*arguments, **options)]


@pytest.mark.parametrize("state", ["success", "failed", "skipped", "upstream_failed", "removed"])
def test_a_live_job_whose_task_is_over_goes_at_once(state):
    (finding,) = decide(state, jobs=[job()], live_pods=[pod_of_job()])
    assert str(finding) == (
        "would delete: Job ml/j, holding cpu 50m with 1 live pod in queue default. "
        f"Task train of DAG etl, run run, ended as {state}."
    )


@pytest.mark.parametrize(
    "state", [None, "queued", "running", "deferred", "up_for_retry", "restarting", "new"]
)
@pytest.mark.parametrize("phase", ["Pending", "Running", "Completed"])
def test_nothing_of_a_task_that_may_go_on_is_mentioned(state, phase):
    assert decide(state, 999 * HOUR, jobs=[job(phase)], groups=[group(identity=TASK)]) == []


def test_an_unknown_state_proves_nothing_at_any_age():
    (finding,) = decide(Unknown("no database"), 999 * HOUR, jobs=[job()])
    assert (finding.action, finding.reason[-12:]) == ("left", "no database.")


def test_a_job_whose_task_is_missing_may_be_another_airflows():
    flag, ended = {"include_unowned": True}, [job("Failed")]
    assert actions(DELETED, HOUR, jobs=ended) == actions(DELETED, scope=flag, jobs=ended) == ["left j"]
    assert actions(DELETED, HOUR, flag, jobs=ended) == ["would delete j"]
    assert actions(DELETED, HOUR, jobs=[job("Failed", replace(TASK, salt=""))]) == ["left j"]


def test_work_whose_task_is_missing_goes_only_if_this_airflow_has_a_name():
    flag, objects = {"include_unowned": True}, {"jobs": [job()], "groups": [group("Pending", identity=TASK)]}
    assert actions(DELETED, HOUR, flag, **objects) == ["left j", "left g"]
    named = {"instance": "production", "jobs": [job(identity=replace(TASK, instance="production"))]}
    assert actions(DELETED, HOUR, **named) == ["left j"]
    assert actions(DELETED, HOUR, flag, **named) == ["would delete j"]


def test_an_empty_queue_name_does_not_widen_the_sweep():
    with pytest.raises(SpecError, match="name is empty"):
        Scope.of("ml", "", "1h", False)


def test_a_kept_job_ages_from_its_end():
    kept = [job("Completed", ended="2026-01-31T22:00:00Z")]
    assert actions(age=10.5 * HOUR, jobs=kept) == ["left j"]
    assert actions(age=11 * HOUR, jobs=kept) == ["would delete j"]


def test_a_job_that_was_to_outlive_its_task_runs_to_its_end():
    kept = job()
    kept["metadata"]["annotations"]["airflow-volcano/outlives-task"] = "true"
    assert actions(age=999 * HOUR, jobs=[kept], live_pods=[pod_of_job()]) == ["left j"]
    kept["status"]["state"]["phase"] = "Completed"
    assert actions(age=HOUR, jobs=[kept]) == ["would delete j"]


@pytest.mark.parametrize(
    ("phase", "expected"), [("Pending", []), ("Running", []), ("Aborted", []), ("Failed", ["would delete j"])]
)
def test_a_job_of_the_hook_goes_only_once_it_has_ended_for_good(phase, expected):
    by_hook = Identity("default", "", "hook", "1", -1, 1, 0)
    assert actions(age=HOUR, jobs=[job(phase, by_hook)]) == expected


@pytest.mark.parametrize("theirs", [replace(TASK, instance="staging"), replace(TASK, salt="other")])
def test_another_airflows_objects_are_not_ours_and_not_unowned(theirs):
    objects = {"jobs": [job(identity=theirs)], "groups": [group(identity=theirs)]}
    assert decide(age=HOUR, scope={"include_unowned": True}, **objects) == []


def test_our_group_goes_after_its_teardown_but_never_under_a_live_pod():
    groups, waiting = [group(identity=TASK)], stored(objects.pod("p", "g"), {"phase": "Pending"})
    assert actions(groups=groups) == ["would delete g"]
    assert actions(groups=groups, live_pods=[waiting]) == ["left g"]


DONE = [{"type": "Complete", "status": "True"}]
SUCCEEDED = [{"type": "Succeeded", "status": "True"}]


@pytest.mark.parametrize(
    ("held_by", "expected"),
    [
        (owner("batch/v1", "Job", conditions=DONE), ["would delete g"]),
        (owner("batch/v1", "Job", conditions=[{"type": "Complete", "status": "False"}]), []),
        (owner("v1", "Pod", phase="Failed"), ["would delete g"]),
        (owner("batch.volcano.sh/v1alpha1", "Job", state={"phase": "Completed"}), ["would delete g"]),
        (owner("batch.volcano.sh/v1alpha1", "Job", state={"phase": "Pending"}), []),
        (owner("ray.io/v1", "RayJob", jobDeploymentStatus="Complete"), ["would delete g"]),
        (owner("ray.io/v1", "RayJob", jobDeploymentStatus="Initializing"), []),
        (owner("trainer.kubeflow.org/v1alpha1", "TrainJob", conditions=DONE), ["left g"]),
        (owner("kubeflow.org/v1", "PyTorchJob", conditions=SUCCEEDED), ["would delete g"]),
        (owner("kubeflow.org/v1", "XGBoostJob", conditions=SUCCEEDED), ["left g"]),
        (owner("apps/v1", "StatefulSet"), []),
    ],
)
def test_an_idle_group_goes_by_its_owner(held_by, expected):
    assert actions(groups=[group(owner=held_by)], owners={"uid-o": held_by}) == expected


def test_an_owner_that_is_gone_is_proof_and_one_that_cannot_be_read_is_not():
    groups = [group(owner={"kind": "RayJob"})]
    assert actions(groups=groups, owners={"uid-o": None}) == ["would delete g"]
    assert actions(groups=groups, owners={"uid-o": Unknown("403")}) == ["left g"]


def test_an_unowned_group_needs_the_flag_and_the_age():
    flag = {"include_unowned": True}
    assert actions(age=HOUR, groups=[group()]) == ["left g"]
    assert actions(scope=flag, groups=[group()]) == ["left g"]
    assert actions(age=HOUR, scope=flag, groups=[group()]) == ["would delete g"]
    assert actions(age=HOUR, scope=flag, groups=[group("Pending")]) == [], "it has yet to have its turn"
    assert actions(age=HOUR, scope={**flag, "queue": "other"}, groups=[group()]) == []


def test_in_the_recorded_leak_the_group_goes_only_once_its_pods_have_ended():
    trace = Path(__file__).parents[2] / "traces/standalone-podgroup-leak.jsonl"
    objects, moments = {}, set()
    for line in map(json.loads, trace.read_text().splitlines()):
        if (obj := line.get("object")) and obj["kind"] in ("Pod", "PodGroup"):
            objects[obj["metadata"]["uid"]] = None if line["type"] == "DELETED" else {"spec": {}, **obj}
        present = list(filter(None, objects.values()))
        groups = [each for each in present if each["metadata"]["name"] == "g"]
        pods = [each for each in present if each["metadata"]["name"] in ("p0", "p1")]
        live = [pod for pod in pods if pod["status"]["phase"] in ("Pending", "Running")]
        found = actions(age=1e9, scope={"include_unowned": True}, groups=groups, live_pods=live)
        moments.add((groups[0]["status"].get("phase") if groups else None, bool(live), bool(found)))
    assert ("Inqueue", False, True) in moments
    assert {goes for phase, live, goes in moments if live or phase == "Completed"} == {False}


def test_ages():
    ages = ["0", "90s", "1h30m", "7d", timedelta(minutes=2)]
    assert list(map(parse_age, ages)) == [0, 90, 5400, 604800, 120]
    for age in ("", "5", "-1h", "1 week", None, timedelta(seconds=-1)):
        with pytest.raises(SpecError, match="is not an age"):
            parse_age(age)
