"""From a manifest of Spark or Kubeflow to the job that is submitted."""

import re
from pathlib import Path

import pytest

from airflow_volcano import VolcanoJobOperator
from airflow_volcano.errors import SpecError
from airflow_volcano.kinds.registry import kind_in
from airflow_volcano.spec.bundle import OWNED
from airflow_volcano.spec.pods.node_rules import avoid_nodes
from airflow_volcano.spec.request import RESULT_PATH, JobRequest
from tests.rig.manifests import BY_NAME, mpijob, pytorchjob, sparkapplication, tfjob
from tests.rig.rendering import Rendered
from tests.spec.samples import load

every_kind = pytest.mark.parametrize("build", BY_NAME.values(), ids=BY_NAME)
OFF_HEAP = {"spark.memory.offHeap.enabled": "true", "spark.memory.offHeap.size": str(2**30)}
GPU_BY_CONF = {"spark.executor.resource.gpu.vendor": "nvidia.com", "spark.executor.resource.gpu.amount": "2"}


def compose(manifest, **arguments):
    return kind_in([manifest]).compose(JobRequest(documents=[manifest], **arguments), None)


def sample(name):
    return load(name)[0]


def outline(job):
    return kind_in([job]).unsent(job)


def rendered(manifest, **arguments):
    return Rendered(VolcanoJobOperator(task_id="job", namespace="ml", manifest=manifest, **arguments))


def torch_roles(**roles):
    return pytorchjob(pytorchReplicaSpecs=roles)


@every_kind
def test_the_arguments_reach_the_job_and_every_pod(build):
    task = rendered(
        build(), queue_name="batch", priority_class_name="high", labels={"a": "b"}, node_selector={"c": "d"}
    )
    assert outline(task.job).queue == "batch"
    assert len(task.templates) == 2
    for template in task.templates:
        assert template["metadata"]["labels"].items() >= {"a": "b", "task_id": "job"}.items()
        assert (template["spec"]["priorityClassName"], template["spec"]["nodeSelector"]) == (
            "high",
            {"c": "d"},
        )
        [container] = template["spec"]["containers"]
        assert {"name": "AIRFLOW_VOLCANO_RECOVERY", "value": "0"} in container["env"]


@every_kind
def test_the_queue_is_the_arguments_then_the_manifests_then_the_connections(build):
    own = compose(build(), queue_name="own").job
    assert outline(compose(build(), default_queue="site").job).queue == "site"
    assert outline(compose(own, default_queue="site").job).queue == "own"
    assert outline(compose(own, queue_name="given").job).queue == "given"


@every_kind
def test_a_job_that_was_composed_before_is_left_as_it_is(build):
    first = compose(build())
    second = compose(first.job)
    assert (second.job, second.notes) == (first.job, ())


@every_kind
def test_an_argument_that_would_be_ignored_is_refused(build):
    with pytest.raises(SpecError, match="network_topology: does not apply"):
        compose(build(), network_topology={"mode": "soft"})


def test_a_queue_in_an_annotation_reaches_the_controller_that_ignores_annotations():
    manifest = pytorchjob()
    manifest["metadata"]["annotations"] = {"scheduling.volcano.sh/queue-name": "own"}
    policy = compose(manifest, default_queue="site").job["spec"]["runPolicy"]["schedulingPolicy"]
    assert policy == {"queue": "own"}


def test_a_silent_training_job_runs_once_and_stops_its_workers():
    bundle = compose(pytorchjob())
    spec = bundle.job["spec"]
    assert [role["restartPolicy"] for role in spec["pytorchReplicaSpecs"].values()] == ["Never", "Never"]
    assert spec["runPolicy"]["cleanPodPolicy"] == "Running"
    assert "cleanPodPolicy: Running" in bundle.notes[0]
    assert "Master has no restartPolicy: using Never." in bundle.notes


@pytest.mark.parametrize(
    ("manifest", "limit"),
    [
        (torch_roles(Worker={"restartPolicy": "OnFailure", "replicas": 4}), 12),
        (pytorchjob(elasticPolicy={"minReplicas": 1}), 6),
        (pytorchjob(elasticPolicy={"minReplicas": 1}, runPolicy={"backoffLimit": 50}), 50),
    ],
)
def test_restarts_have_a_limit(manifest, limit):
    assert compose(manifest).job["spec"]["runPolicy"]["backoffLimit"] == limit


@pytest.mark.parametrize("spec", [{}, {"launcherCreationPolicy": "WaitForWorkersReady"}])
def test_a_launcher_that_waits_for_its_workers_runs_once_and_is_not_waited_for(spec):
    spec = compose(mpijob(**spec)).job["spec"]
    assert spec["launcherCreationPolicy"] == "WaitForWorkersReady"
    assert spec["runPolicy"]["schedulingPolicy"] == {"minAvailable": 2, "minResources": {"cpu": "150m"}}
    assert (spec["mpiReplicaSpecs"]["Launcher"]["restartPolicy"], spec["runPolicy"]["backoffLimit"]) == (
        "Never",
        0,
    )


@pytest.mark.parametrize("spec", [{"runLauncherAsWorker": True}, {"launcherCreationPolicy": "AtStartup"}])
def test_a_launcher_in_the_gang_keeps_the_retries_that_it_needs(spec):
    job = compose(mpijob(**spec)).job
    assert outline(job).min_available == 3
    assert "backoffLimit" not in job["spec"]["runPolicy"]


@pytest.mark.parametrize(("build", "role"), [(pytorchjob, "master"), (tfjob, "worker"), (mpijob, "launcher")])
def test_the_result_comes_from_the_leading_role(build, role):
    job = compose(build(), result_file=True).job
    first = kind_in([job]).pod_templates(job)[0]["spec"]["containers"][0]
    assert (outline(job).roles[0].name, first["terminationMessagePath"]) == (role, RESULT_PATH)


def test_spark_is_handed_to_volcano_with_what_its_pods_ask_for():
    job = compose(sparkapplication(executor={"instances": 3, "gpu": {"name": "a/gpu", "quantity": 2}})).job
    assert (job["spec"]["batchScheduler"], job["spec"]["mode"]) == ("volcano", "cluster")
    executor = outline(job).roles[1]
    assert (executor.replicas, executor.requests) == (3, {"cpu": 0.05, "memory": 896 * 2**20, "a/gpu": 2})


@pytest.mark.parametrize(
    ("spec", "room"),
    [
        ({}, {"cpu": "100m", "memory": "1792Mi"}),
        ({"type": "Python", "executor": {"memory": "10g"}}, {"cpu": "100m", "memory": "15232Mi"}),
        ({"executor": {"memory": "1024", "memoryOverhead": "128m"}}, {"cpu": "100m", "memory": "2Gi"}),
        ({"executor": {"instances": None}, "dynamicAllocation": {"enabled": True}}, {"cpu": "50m"}),
        ({"executor": {"instances": None}, "sparkConf": {"spark.executor.instances": "5"}}, {"cpu": "300m"}),
        ({"executor": {"instances": 3, "gpu": {"name": "a/gpu", "quantity": 2}}}, {"a/gpu": "6"}),
        ({"type": "Python", "sparkConf": {"spark.executor.pyspark.memory": "1g"}}, {"memory": "2816Mi"}),
        ({"sparkConf": {"spark.executor.pyspark.memory": "1g"}}, {"memory": "1792Mi"}),
        ({"sparkConf": OFF_HEAP}, {"memory": "2816Mi"}),
        ({"sparkConf": GPU_BY_CONF}, {"nvidia.com/gpu": "2"}),
        (
            {"pod": {"containers": [{"resources": {"limits": {"a/gpu": 1, "cpu": 9}}}]}},
            {"a/gpu": "1", "cpu": "100m"},
        ),
        ({"driver": {"sidecars": [{"name": "a", "resources": {"requests": {"cpu": 2}}}]}}, {"cpu": "2.1"}),
        ({"batchSchedulerOptions": {"resources": {"cpu": "7"}}}, {"cpu": "7"}),
    ],
)
def test_spark_is_admitted_by_what_its_pods_will_request(spec, room):
    job = compose(sparkapplication(**spec)).job
    assert job["spec"]["batchSchedulerOptions"]["resources"].items() >= room.items()


def test_a_compute_domain_lives_and_dies_with_its_job():
    documents = load("compute-domain-companion.yaml")
    [domain] = kind_in(documents).compose(JobRequest(documents=documents), None).companions
    assert domain["spec"] == {"numNodes": 0, "channel": {"resourceClaimTemplate": {"name": "ring-channel"}}}
    assert domain["kind"] in OWNED


def test_the_docs_example_of_spark_renders():
    [text] = re.findall(r"```yaml\n(.*?)```", (Path(__file__).parents[2] / "docs/kinds.md").read_text(), re.S)
    options = rendered(text, queue_name="batch").job["spec"]["batchSchedulerOptions"]
    assert options == {"queue": "batch", "resources": {"cpu": "33", "memory": "117555Mi"}}


def test_a_recovery_of_spark_keeps_the_users_affinity_and_is_not_undone_by_it():
    term = {"matchExpressions": [{"key": "pool", "operator": "Exists"}]}
    required = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}}
    driver = compose(sparkapplication(driver={"affinity": {"nodeAffinity": required}})).job["spec"]["driver"]
    avoid_nodes(driver["template"], ["bad"], {})
    [rule] = driver["template"]["spec"]["affinity"]["nodeAffinity"].values()
    assert rule["nodeSelectorTerms"][0].keys() == {"matchExpressions", "matchFields"}
    assert "affinity" not in driver


def test_a_variable_that_the_user_gave_spark_stands():
    task = rendered(sparkapplication(driver={"env": [{"name": "AIRFLOW_CTX_DAG_ID", "value": "mine"}]}))
    driver, executor = ([v["name"] for v in t["spec"]["containers"][0]["env"]] for t in task.templates)
    assert set(executor) - set(driver) == {"AIRFLOW_CTX_DAG_ID"}


def test_only_sparks_own_container_does_the_work():
    containers = [{"name": "shipper", "image": "a"}, {"name": "spark-kubernetes-driver"}]
    annotations = rendered(sparkapplication(pod={"containers": containers})).templates[0]["metadata"][
        "annotations"
    ]
    assert annotations["airflow-volcano/containers"] == "spark-kubernetes-driver"


@pytest.mark.parametrize(
    ("manifest", "said"),
    [
        (torch_roles(Master={"replicas": 2}), "Master.replicas: must be 1"),
        (torch_roles(Master={"restartPolicy": "Always"}), "would never end"),
        (torch_roles(Wroker={}), "Wroker: is no role"),
        (torch_roles(Master=None, Worker=None), "nothing to run"),
        (pytorchjob(pod={"schedulerName": "default-scheduler"}), "outside the gang"),
        (pytorchjob(pod={"containers": [{"name": "main", "image": "a"}]}), "must be called pytorch"),
        (pytorchjob(runPolicy={"schedulingPolicy": {"minAvailable": 3}}), "only 2 pods"),
        (pytorchjob(runPolicy={"cleanPodPolicy": "Some"}), "cleanPodPolicy"),
        (tfjob(tfReplicaSpecs={"Worker": None}), "add a Worker"),
        (tfjob(successPolicy="Any"), "successPolicy"),
        (mpijob(mpiReplicaSpecs={"Launcher": None}), "Launcher: the job needs exactly one"),
        (mpijob(mpiReplicaSpecs={"Worker": {"restartPolicy": "ExitCode"}}), "Worker.restartPolicy"),
        (
            mpijob(
                launcherCreationPolicy="WaitForWorkersReady",
                runPolicy={"schedulingPolicy": {"minAvailable": 3}},
            ),
            "must be at most 2",
        ),
        (mpijob() | {"apiVersion": "kubeflow.org/v1"}, "apiVersion must be kubeflow.org/v2beta1"),
        (sparkapplication(mode="client"), "spec.mode: must be cluster"),
        (sparkapplication(batchScheduler="yunikorn"), "no Volcano queue"),
        (sparkapplication(restartPolicy={"type": "Always"}), "would never end"),
        (sparkapplication(restartPolicy={"type": "onFailure"}), "did you mean OnFailure"),
        (pytorchjob(runPolicy={"schedulingPolicy": {"minAvailable": -1}}), "at least 0"),
        (sparkapplication(sparkVersion="2.4.5"), "3.0 or later"),
        (sparkapplication(driver={"annotations": {"scheduling.k8s.io/group-name": "x"}}), "no PodGroup"),
        (sparkapplication(driver="large"), "spec.driver"),
        (sample("spark-memory-gi.yaml"), "spec.executor.memory: Spark can't read '4Gi'; write 4g"),
        (sparkapplication(driver={"memoryOverhead": "1.5g"}), "write 1536m"),
        (
            sparkapplication(sparkConf={"spark.memory.offHeap.size": "512Mi"}),
            "offHeap.size: Spark can't read",
        ),
        (sparkapplication(sparkConf={"spark.executor.pyspark.memory": "lots"}), "such as 512m or 4g"),
        (sparkapplication(sparkConf={"spark.executor.instances": "two"}), "instances: must be a number"),
        (sparkapplication(memoryOverheadFactor="0,4"), "memoryOverheadFactor: must be a number"),
        (
            sample("spark-pod-template-file.yaml"),
            "spark.kubernetes.executor.podTemplateFile: would be ignored",
        ),
        (sample("tfjob-old-clean-pod-policy.yaml"), "spec.cleanPodPolicy: belongs under spec.runPolicy"),
        (mpijob(backoffLimit=0), "spec.backoffLimit: belongs under spec.runPolicy"),
        (pytorchjob(runPolicy={"queue": "a"}), "queue: belongs under spec.runPolicy.schedulingPolicy"),
    ],
    ids=lambda value: value if isinstance(value, str) else value["kind"],
)
def test_a_job_that_could_not_run_as_it_should_is_refused(manifest, said):
    with pytest.raises(SpecError, match=said):
        compose(manifest)
