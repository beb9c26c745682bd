"""The RayJob that the operator's arguments make."""

import copy
import json

import pytest

from airflow_volcano import Role, VolcanoRayJobOperator
from airflow_volcano.errors import SpecError
from airflow_volcano.kinds.rayjob import manifest as rayjob
from airflow_volcano.kinds.rayjob.build import RayRequest
from airflow_volcano.kinds.rayjob.job import RayJob

BUILT = {"entrypoint": "python train.py", "image": "ray:1"}
POD = {"spec": {"containers": [{"name": "ray", "image": "ray:2", "resources": {"limits": {"cpu": "2"}}}]}}


def manifest(*groups, **spec):
    cluster = {
        "headGroupSpec": {"template": copy.deepcopy(POD)},
        "workerGroupSpecs": [{"groupName": "cpu", "template": copy.deepcopy(POD), **each} for each in groups],
    }
    header = {"apiVersion": "ray.io/v1", "kind": "RayJob", "metadata": {"name": "sample"}}
    return {**header, "spec": {"entrypoint": "python x.py", "rayClusterSpec": cluster, **spec}}


def compose(document=None, **arguments):
    request = RayRequest(documents=[document], **arguments) if document else RayRequest(**BUILT | arguments)
    return rayjob.compose(request)


def containers(job):
    return {role: template["spec"]["containers"] for role, _, template in rayjob.groups(job["spec"])}


def test_groups_inherit_what_they_leave_out():
    job = compose(
        env_vars={"A": 1},
        container_resources={"cpu": 1},
        head={"image": "ray:head"},
        workers=[Role("gpu", replicas="3", container_resources={"nvidia.com/gpu": 8}, env_vars={"B": 2})],
    ).job
    [head], [worker], [submitter] = containers(job).values()
    assert (head["image"], worker["image"], submitter["image"]) == ("ray:head", "ray:1", "ray:head")
    assert (head["resources"]["limits"], worker["resources"]["limits"]) == (
        {"cpu": "1"},
        {"nvidia.com/gpu": "8"},
    )
    assert [variable["name"] for variable in worker["env"]] == ["A", "B"]
    assert RayJob.unsent(job).min_available == 4


def test_the_submitter_takes_no_hardware_and_no_container_that_would_outlive_it():
    pod = {
        "containers": [
            {"name": "exporter", "image": "e:1"},
            {"name": "base", "ports": [{"containerPort": 80}]},
        ]
    }
    found = containers(compose(container_resources={"nvidia.com/gpu": 8}, pod_template=pod).job)
    assert [container["name"] for container in found["headgroup"]] == ["base", "exporter"]
    [submitter] = found["submittergroup"]
    assert "nvidia.com/gpu" not in submitter["resources"]["limits"]
    assert "ports" not in submitter


def test_max_workers_turns_on_autoscaling_and_the_gang_is_the_minimum():
    job = compose(workers=[Role("a", replicas=2), Role("b")], max_workers={"a": 9}).job
    cluster = job["spec"]["rayClusterSpec"]
    assert cluster["enableInTreeAutoscaling"] is True
    assert [(g["minReplicas"], g["maxReplicas"]) for g in cluster["workerGroupSpecs"]] == [(2, 9), (1, 1)]
    assert RayJob.unsent(job).min_available == 4
    assert RayJob.unsent(compose(max_workers=5).job).min_available == 1


@pytest.mark.parametrize(
    ("group", "autoscaling", "gang"),
    [
        ({"replicas": 3}, False, 4),
        ({"replicas": 1, "minReplicas": 2}, False, 3),
        ({"replicas": 9, "maxReplicas": 4}, False, 5),
        ({"replicas": 2, "numOfHosts": 4}, False, 9),
        ({"replicas": 3, "suspend": True}, False, 1),
        ({"replicas": 5, "minReplicas": 2}, True, 3),
    ],
)
def test_the_gang_is_counted_as_kuberay_counts_it(group, autoscaling, gang):
    overrides = {"spec": {"rayClusterSpec": {"enableInTreeAutoscaling": autoscaling}}}
    assert RayJob.unsent(compose(manifest(group), overrides=overrides).job).min_available == gang


def test_placement_becomes_the_labels_that_kuberay_reads():
    job = compose(
        queue_name="research",
        priority_class_name="high",
        network_topology={"highestTierAllowed": 2},
        labels={"team": "vision"},
    ).job
    assert job["metadata"]["labels"] == {
        "team": "vision",
        "volcano.sh/queue-name": "research",
        "ray.io/priority-class-name": "high",
        "volcano.sh/network-topology-mode": "hard",
        "volcano.sh/network-topology-highest-tier-allowed": "2",
    }
    for template in rayjob.pod_templates(job):
        assert (template["metadata"]["labels"], template["spec"]["priorityClassName"]) == (
            {"team": "vision"},
            "high",
        )


def test_the_argument_beats_the_manifests_queue_and_that_beats_the_connections():
    own = manifest()
    own["metadata"]["labels"] = {"volcano.sh/queue-name": "own"}
    queues = [
        RayJob.unsent(compose(document, queue_name=given, default_queue="fallback").job).queue
        for document, given in ((own, "given"), (own, None), (manifest(), None))
    ]
    assert queues == ["given", "own", "fallback"]


def test_a_manifest_can_not_keep_its_cluster_after_the_job():
    bundle = compose(manifest(shutdownAfterJobFinishes=False, ttlSecondsAfterFinished=600))
    assert bundle.job["spec"]["shutdownAfterJobFinishes"] is True
    assert "ttlSecondsAfterFinished" not in bundle.job["spec"]
    assert len(bundle.notes) == 2


def test_a_manifest_gets_a_submitter_that_can_bear_labels_and_pull_the_heads_image():
    document = manifest()
    head = document["spec"]["rayClusterSpec"]["headGroupSpec"]["template"]["spec"]
    head |= {"imagePullSecrets": [{"name": "registry"}], "nodeSelector": {"gpu": "yes"}}
    submitter = compose(document, labels={"team": "a"}).job["spec"]["submitterPodTemplate"]
    assert submitter["metadata"]["labels"] == {"team": "a"}
    assert submitter["spec"].keys() == {"imagePullSecrets", "containers", "restartPolicy"}
    assert submitter["spec"]["containers"][0]["image"] == "ray:2"
    assert "submitterPodTemplate" not in compose(manifest(submissionMode="SidecarMode")).job["spec"]


@pytest.mark.parametrize(
    ("arguments", "version", "token"),
    [
        ({"image": "rayproject/ray:2.61.0-py311-gpu"}, "2.61.0", True),
        ({"image": "mirror.example/rayproject/ray:2.9.3"}, "2.9.3", False),
        ({"image": "team/trainer:3.0.0"}, None, False),
        ({"image": "team/trainer:3.0.0", "ray_version": "2.52.0"}, "2.52.0", True),
    ],
)
def test_a_ray_that_is_known_to_have_tokens_gets_one(arguments, version, token):
    cluster = compose(**arguments).job["spec"]["rayClusterSpec"]
    assert (cluster.get("rayVersion"), cluster.get("authOptions") == {"mode": "token"}) == (version, token)


@pytest.mark.parametrize("line", ["sh -c 'a && b'", 'python -c "a; \\"b;\\""', "run \\\n --fast 2>&1\n"])
def test_an_entrypoint_of_one_command_is_sent_as_it_is(line):
    assert compose(entrypoint=line).job["spec"]["entrypoint"] == line


def test_the_submitter_can_pull_the_heads_own_image():
    secrets = [{"name": "registry"}]
    job = compose(head={"image": "private:1", "pod_template": {"imagePullSecrets": secrets}}).job
    assert job["spec"]["submitterPodTemplate"]["spec"]["imagePullSecrets"] == secrets


def test_runtime_env_keeps_its_types():
    wanted = {"pip": ["pandas"], "env_vars": {"ON": "yes", "N": "010"}}
    assert json.loads(compose(runtime_env=wanted).job["spec"]["runtimeEnvYAML"]) == wanted


@pytest.mark.parametrize(
    ("document", "cause"),
    [
        (manifest(clusterSelector={"ray.io/cluster": "shared"}), "a Ray cluster of its own"),
        (manifest(submissionMode="InteractiveMode"), "spec.submissionMode"),
        (manifest(entrypoint=" "), "spec.entrypoint: is empty"),
        (manifest({"replica": 2}), "did you mean replicas"),
        (manifest({"replicas": "many"}), "must be a whole number"),
        (manifest({}, {}), "'cpu' is used twice"),
        (manifest(rayClusterSpec={}), "at least one container"),
        (manifest(rayClusterSpec=[]), "must be a mapping"),
        (manifest(submitterPodTemplate={}), "at least one container"),
    ],
)
def test_a_manifest_that_can_not_run_as_a_gang_is_refused(document, cause):
    with pytest.raises(SpecError, match=cause):
        compose(document)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"entrypoint": None}, "give entrypoint or manifest"),
        ({"entrypoint": ["python", "x.py"]}, "must be a command line"),
        ({"entrypoint": "cd /app && python train.py"}, "only its first command"),
        ({"entrypoint": "cd /app\npython 'train.py'"}, "only its first command"),
        ({"image": None}, "image: name an image"),
        ({"manifest": "job.yaml"}, "entrypoint, image would be ignored"),
        ({"workers": -1}, "workers: must be a whole number"),
        ({"workers": [Role("a", cmds=["x"])]}, "takes no cmds"),
        ({"workers": [Role("head group")]}, "can't name a worker group"),
        ({"head": {"replicas": 2}}, "has one head"),
        ({"workers": 4, "max_workers": 2}, "below the least number of workers, 4"),
        ({"workers": [Role("a"), Role("b")], "max_workers": 2}, "give a dict"),
        ({"workers": 1, "max_workers": {"gpu": 2}}, "is no worker group"),
        ({"ray_version": 2.5}, "ray_version: must be text"),
        ({"runtime_env": "pip: []"}, "runtime_env: must be a dict"),
        ({"network_topology": {"highestTierName": "rack"}}, "passes on only mode and highestTierAllowed"),
        ({"entrypoint": "{{ ds }}", "queue_name": "No Queue"}, "queue_name"),
        ({"do_xcom_push": True}, "do_xcom_push"),
        ({"allow_failed_pods": True}, "allow_failed_pods"),
    ],
)
def test_an_argument_that_can_not_be_honoured_is_refused_when_the_dag_is_parsed(arguments, cause):
    with pytest.raises(SpecError, match=cause):
        VolcanoRayJobOperator(task_id="ray", **BUILT | arguments)


def test_templates_are_rendered_in_groups_too():
    task = VolcanoRayJobOperator(
        task_id="ray", entrypoint="run {{ n }}", image="ray:1", workers=[Role("a", replicas="{{ n }}")]
    )
    task.render_template_fields({"n": 7})
    assert (task.entrypoint, task.workers[0].replicas) == ("run 7", "7")


def test_the_submitter_has_the_heads_security_context():
    pod = copy.deepcopy(POD)
    pod["spec"]["securityContext"] = {"runAsNonRoot": True}
    pod["spec"]["containers"][0]["securityContext"] = {"allowPrivilegeEscalation": False}
    written = manifest()
    written["spec"]["rayClusterSpec"]["headGroupSpec"]["template"] = pod
    for bundle in (compose(written), compose(head={"pod_template": pod})):
        submitter = bundle.job["spec"]["submitterPodTemplate"]["spec"]
        assert submitter["securityContext"] == {"runAsNonRoot": True}
        assert submitter["containers"][0]["securityContext"] == {"allowPrivilegeEscalation": False}
