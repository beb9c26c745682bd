"""Volcano's admission, against a recording of a real cluster, and against whichever cluster is in use."""

import json
from pathlib import Path
from urllib.parse import parse_qsl

import pytest

from tests.rig.cluster import Refused

RECORDED = [
    json.loads(line)
    for line in (Path(__file__).parents[1] / "traces/admission.jsonl").read_text().splitlines()
]
RESTART = {"event": "PodFailed", "action": "RestartJob"}


def task(name="worker", **fields):
    pod = {"restartPolicy": "Never", "containers": [{"name": "main", "image": "busybox:1.36"}]}
    return {"name": name, "replicas": 2, "template": {"spec": pod}, **fields}


def job(*tasks, **spec):
    header = {"apiVersion": "batch.volcano.sh/v1alpha1", "kind": "Job", "metadata": {"name": "j"}}
    return {**header, "spec": {"tasks": list(tasks) or [task()], **spec}}


@pytest.mark.parametrize("record", RECORDED, ids=lambda record: record["case"])
def test_answers_as_recorded(cluster, namespace, record):
    query = dict(parse_qsl(record["query"]))
    answer = cluster.send("POST", cluster.path("jobs", namespace), record["manifest"], **query)
    body, expected = json.loads(answer.data), record["body"]
    if record["case"] == "no-tasks" and answer.status == 422:
        assert "at least 1 items" in body["message"]  # Newer CRDs say so before the webhook can.
        return
    assert (answer.status, answer.headers.get("Warning")) == (record["status"], record["warning"])
    if cluster.tier == "kubeconfig" and answer.status == 400:
        # The wording moves between releases of Volcano and Go, but not who refuses.
        assert body["message"].split(":")[0] == expected["message"].split(":")[0]
    else:
        assert body.get("spec", body) == expected.get("spec", expected)


def test_defaults(cluster, namespace):
    sent = job(task(None), task("master", minAvailable=1), plugins={"mpi": []}, maxRetry=0)
    spec = cluster.create(sent, namespace, dryRun="All")["spec"]
    assert [(each["name"], each["minAvailable"]) for each in spec["tasks"]] == [
        ("default0", 2),
        ("master", 1),
    ]
    assert (spec["minAvailable"], spec["maxRetry"], set(spec["plugins"])) == (3, 3, {"mpi", "ssh", "svc"})


@pytest.mark.parametrize(
    ("manifest", "words"),
    [
        (job(task(replicas=-1)), "greater than or equal to 0"),
        (job(task(replicas="2")), "cannot unmarshal string"),
        (job(task("Big_Name")), "spec.tasks[0].name: Invalid value"),
        (job(task(minAvailable=3)), "'minAvailable' is greater than 'replicas' in task: worker"),
        (job(task(template={"spec": {"containers": [{"name": "main"}]}})), "image: Required value"),
        (job(task(dependsOn={"name": ["worker"]})), "directed acyclic graph"),
        (job(task(dependsOn={"name": ["absent"]})), "directed acyclic graph"),
        (
            job(task(partitionPolicy={"totalPartitions": 3, "partitionSize": 1})),
            "TotalPartitions*PartitionSize",
        ),
        (job(plugins={"mpi": ["--master=boss"]}), "mpi master task was not found"),
        (job(policies=[{"action": "RestartJob"}]), "either event and exitCode should be specified"),
        (job(policies=[{**RESTART, "exitCode": 3}]), "must not specify event and exitCode simultaneously"),
        (job(policies=[{"exitCode": 0, "action": "AbortJob"}]), "0 is not a valid error code"),
        (job(policies=[RESTART, RESTART]), "duplicate event PodFailed"),
        (job(policies=[RESTART, {**RESTART, "event": "*"}]), "no other policy should be here"),
        (job(policies=[{**RESTART, "event": "OutOfSync"}]), "invalid policy event"),
        (job(policies=[{**RESTART, "action": "SyncJob"}]), "invalid policy action"),
        (job(volumes=[{"mountPath": "/data"}]), "either VolumeClaim or VolumeClaimName"),
        (job(networkTopology={"highestTierAllowed": 1, "highestTierName": "rack"}), "simultaneously"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_refusals(cluster, namespace, manifest, words):
    with pytest.raises(Refused) as refused:
        cluster.create(manifest, namespace, dryRun="All")
    assert words in refused.value.message


def test_strict_validation_names_a_misspelt_container_field(cluster, namespace):
    manifest = job()
    manifest["spec"]["tasks"][0]["template"]["spec"]["containers"][0]["comand"] = ["true"]
    with pytest.raises(
        Refused, match=r'unknown field "spec.tasks\[0\].template.spec.containers\[0\].comand"'
    ):
        cluster.create(manifest, namespace, dryRun="All", fieldValidation="Strict")


@pytest.mark.tiers("sandbox", "apiserver")
def test_a_queue_with_children_takes_no_job(cluster, namespace, queue):
    parent = queue()
    child = queue(parent=parent)
    assert cluster.create(job(queue=child), namespace, dryRun="All")["spec"]["queue"] == child
    with pytest.raises(Refused, match="can only submit job to leaf queue"):
        cluster.create(job(queue=parent), namespace, dryRun="All")


def test_a_job_can_be_scaled_and_labelled_but_not_rewritten(cluster, namespace):
    cluster.create(job(task(replicas=0)), namespace)
    assert cluster.patch("jobs", "j", namespace, {"metadata": {"labels": {"a": "b"}}})["metadata"]["labels"]
    with pytest.raises(Refused, match="job updates may not change fields other than"):
        cluster.patch("jobs", "j", namespace, {"spec": {"maxRetry": 9}})
    scale = [{"op": "add", "path": "/spec/tasks/0/replicas", "value": 1}]
    assert cluster.patch("jobs", "j", namespace, scale)["spec"]["tasks"][0]["replicas"] == 1
