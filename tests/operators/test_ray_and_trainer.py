"""What only RayJobs and TrainJobs do. test_every_kind.py has what they share with Volcano's own jobs."""

import json
from datetime import timedelta

import pytest

from tests.rig import crds, kinds
from tests.rig.cluster import Refused, wait_until
from tests.rig.jobs import FOREVER

pytestmark = [pytest.mark.rights("ray", "trainer"), pytest.mark.tiers("sandbox", "apiserver")]

POD = {
    "metadata": {"labels": {"team": "vision"}},
    "spec": {
        "nodeSelector": {"pool": "gpu"},
        "tolerations": [{"key": "gpu", "operator": "Exists"}],
        "volumes": [{"name": "shm", "emptyDir": {"medium": "Memory"}}],
        "containers": [{"name": "base", "volumeMounts": [{"name": "shm", "mountPath": "/dev/shm"}]}],
    },
}
SHARED = {
    "image": "trainer:1",
    "env_vars": {"EPOCHS": 3, "TOKEN": {"secretKeyRef": {"name": "hub", "key": "token"}}},
    "container_resources": {"cpu": 0.5, "memory": "4Gi", "nvidia.com/gpu": 8},
    "pod_template": POD,
    "labels": {"stage": "dev"},
    "annotations": {"note": "any text"},
    "queue_name": "research",
}


@pytest.fixture(params=["rayjob", "trainjob"])
def kind(request, cluster, namespace, connection):
    with kinds.running(request.param, cluster, namespace) as kind:
        yield kind


def only(name):
    return pytest.mark.parametrize("kind", [name], indirect=True)


def test_a_controller_without_volcano_fails_the_task_and_names_the_switch(kind, cluster, namespace):
    kind.controller.volcano = False
    error = kind.start(FOREVER).failure()
    assert error.code == "no-gang-scheduling"
    assert {"rayjobs": "--batch-scheduler=volcano", "trainjobs": "podGroupPolicy"}[kind.plural] in str(error)
    wait_until(lambda: cluster.leftovers(namespace) == [])


@pytest.mark.slow
def test_a_job_suspended_from_outside_can_be_waited_for(kind, cluster, namespace, gate):
    task = kind.start("true", env_vars=gate.env, on_abort="wait")
    name = task.job_name()
    cluster.patch(kind.plural, name, namespace, {"spec": {"suspend": True}})
    task.wait_for("[suspended]")
    gate.open()
    cluster.patch(kind.plural, name, namespace, {"spec": {"suspend": False}})
    task.result()


@pytest.mark.slow
@only("trainjob")
def test_a_train_job_that_can_not_be_stopped_is_deleted_and_not_kept(kind, cluster, namespace):
    task = kind.start(
        FOREVER,
        overrides={"spec": {"activeDeadlineSeconds": 3600}},
        execution_timeout=timedelta(seconds=3),
        on_finish_action="keep_job",
    )
    task.failure()
    assert "has its own" in " ".join(task.warnings)
    assert [*cluster.list("trainjobs", namespace), *cluster.leftovers(namespace)] == []


@only("trainjob")
def test_a_missing_runtime_is_named(kind):
    assert "There is no ClusterTrainingRuntime absent" in str(kind.start("true", runtime="absent").failure())


@pytest.mark.tiers("sandbox")
@only("trainjob")
def test_a_manifest_can_bring_its_runtime(kind, cluster, namespace):
    from airflow_volcano import VolcanoTrainJobOperator
    from tests.rig.tasks import Try

    own = kinds.runtime("own", "TrainingRuntime")
    spec = {"runtimeRef": {"name": "own", "kind": "TrainingRuntime"}, "trainer": {"command": ["true"]}}
    job = {"apiVersion": own["apiVersion"], "kind": "TrainJob", "spec": spec}
    Try(VolcanoTrainJobOperator(task_id="job", manifest=[own, job])).result()
    assert "ownerReferences" not in cluster.get("trainingruntimes", "own", namespace)["metadata"]


def test_a_trainer_that_knows_no_runtime_patches_gets_the_old_form(cluster, connection, proxy):
    message = 'TrainJob cannot be handled: strict decoding error: unknown field "spec.runtimePatches"'
    proxy.answer(400, body={"kind": "Status", "message": message}, method="POST", path="/trainjobs$")
    with kinds.installed(cluster) as runtime:
        job = prepared("VolcanoTrainJobOperator", runtime=runtime, queue_name="research")
    assert job["spec"]["annotations"] == {"scheduling.volcano.sh/queue-name": "research"}
    assert [request.query["dryRun"] for request in proxy.seen("POST", "/trainjobs$")] == ["All"]


def test_a_ray_job_counts_as_removed_only_once_kuberay_has_let_go(cluster, namespace, connection, proxy):
    from airflow_volcano import VolcanoRayJobOperator
    from tests.rig.tasks import Try

    kinds.needs(cluster, "rayjobs")
    held = {"metadata": {"finalizers": ["ray.io/rayjob-finalizer"]}}
    task = Try(VolcanoRayJobOperator(task_id="job", entrypoint="true", image="ray:1", overrides=held))
    status = {"jobDeploymentStatus": "Complete", "jobStatus": "SUCCEEDED"}
    cluster.patch("rayjobs", name := task.job_name(), namespace, {"status": status}, "status")
    wait_until(lambda: proxy.seen("DELETE", "/rayjobs/"))
    looks = len(proxy.seen("GET", f"/rayjobs/{name}$"))
    task.wait_for(lambda: len(proxy.seen("GET", f"/rayjobs/{name}$")) >= looks + 3)
    assert not task.done

    cluster.patch("rayjobs", name, namespace, {"metadata": {"finalizers": None}})
    task.result()


def prepared(operator, **arguments):
    import airflow_volcano
    from airflow_volcano.task.prepare import prepare

    with airflow_volcano.VolcanoHook() as hook:
        return prepare(getattr(airflow_volcano, operator)(task_id="job", **arguments), hook, None).job


def check_strictly(cluster, job):
    options = {"fieldValidation": "Strict", "dryRun": "All"}
    stored = cluster.create(job, **options)
    # A schema can drop the metadata of a pod template without a word.
    ours = [json.dumps(each["spec"]).count("airflow-volcano/") for each in (stored, job)]
    assert ours[0] == ours[1] > 0
    with pytest.raises(Refused, match="unknown field"):
        cluster.create({**job, "spec": {**job["spec"], "invented": 1}}, **options)


@crds.needs_upstream
@pytest.mark.tiers("apiserver")
@pytest.mark.parametrize(
    "arguments",
    [
        {},
        {"workers": 2, "max_workers": 8, "ray_version": "2.61.0", "runtime_env": {"pip": ["pandas"]}},
        {
            "workers": [{"name": "a"}, {"name": "b", "replicas": 0}],
            "head": {"container_resources": {"cpu": 1}},
        },
        {"priority_class_name": "high", "network_topology": {"mode": "soft", "highestTierAllowed": 2}},
        {"overrides": {"spec": {"submissionMode": "SidecarMode", "submitterPodTemplate": None}}},
    ],
)
def test_ray_jobs_pass_strict_validation(cluster, connection, arguments):
    kinds.needs(cluster, "rayjobs")
    check_strictly(
        cluster, prepared("VolcanoRayJobOperator", entrypoint="python x.py", **SHARED, **arguments)
    )


@crds.needs_upstream
@pytest.mark.tiers("apiserver")
@pytest.mark.parametrize(
    "arguments",
    [{}, {**SHARED, "num_nodes": 4, "num_proc_per_node": 8, "cmds": ["torchrun"], "arguments": [1]}],
)
def test_train_jobs_pass_strict_validation(cluster, connection, arguments):
    with kinds.installed(cluster, mlPolicy={"torch": {}}) as runtime:
        check_strictly(cluster, prepared("VolcanoTrainJobOperator", runtime=runtime, **arguments))
