"""The TrainJob that the operator's arguments make, given a runtime."""

import pytest

from airflow_volcano import VolcanoTrainJobOperator
from airflow_volcano.errors import SpecError
from airflow_volcano.kinds.trainjob import manifest as trainjob
from airflow_volcano.kinds.trainjob.job import TrainJob
from airflow_volcano.kinds.trainjob.runtimes import Runtime
from airflow_volcano.spec.identity import Identity, stamp
from airflow_volcano.spec.parse.load import parse
from tests.rig.kinds import runtime

QUEUE = "scheduling.volcano.sh/queue-name"


def compose(on=None, *, takes_patches=True, **arguments):
    request = trainjob.TrainRequest(runtime="plain", **arguments)
    return trainjob.fit(
        trainjob.draft(request), request, Runtime(on or runtime()), takes_patches=takes_patches
    )


def manifest(annotations=(), **spec):
    metadata = {"name": "sample", "annotations": dict(annotations)}
    header = {"apiVersion": trainjob.API_VERSION, "kind": "TrainJob", "metadata": metadata}
    return [{**header, "spec": {"runtimeRef": {"name": "plain"}, **spec}}]


def jobs(*entries, **spec):
    """A runtime's usual job, and these after it."""
    usual = runtime()["spec"]["template"]["spec"]["replicatedJobs"]
    return {"template": {"spec": {"replicatedJobs": [*usual, *entries], **spec}}}


def worker_job(name, **fields):
    pod = {"schedulerName": "volcano", "containers": [{"name": "node", "image": "sshd:1"}]}
    return {"name": name, "template": {"spec": {"template": {"spec": pod}}}, **fields}


def queue_patch(name):
    return {
        "manager": "a.b/c",
        "trainingRuntimeSpec": {"template": {"metadata": {"annotations": {QUEUE: name}}}},
    }


def queue_of(job):
    return job["spec"]["runtimePatches"][-1]["trainingRuntimeSpec"]["template"]["metadata"]["annotations"][
        QUEUE
    ]


def test_arguments_become_the_trainer():
    job = compose(
        runtime(mlPolicy={"torch": {}}),
        num_nodes="4",
        num_proc_per_node=8,
        image="trainer:1",
        cmds=["torchrun"],
        arguments=["train.py", 1],
        env_vars={"A": 1},
    ).job
    assert job["spec"]["trainer"] == {
        "numNodes": 4,
        "numProcPerNode": 8,
        "image": "trainer:1",
        "command": ["torchrun"],
        "args": ["train.py", "1"],
        "env": [{"name": "A", "value": "1"}],
    }
    assert TrainJob.unsent(job).min_available == 4


def test_before_trainer_2_2_the_queue_and_the_labels_take_the_old_form():
    spec = compose(takes_patches=False, queue_name="research", labels={"team": "a"}).job["spec"]
    assert "runtimePatches" not in spec
    assert spec["annotations"] == {QUEUE: "research"}
    [override] = spec["podTemplateOverrides"]
    assert (override["targetJobs"], override["metadata"]["labels"]) == ([{"name": "node"}], {"team": "a"})


def test_the_queue_comes_from_the_argument_the_manifest_the_runtime_or_the_connection():
    own = manifest(runtimePatches=[queue_patch("own")])
    with_queue = runtime(template={"metadata": {"annotations": {QUEUE: "runtimes"}}})
    cases = [
        compose(with_queue, documents=own, queue_name="given"),
        compose(with_queue, documents=own),
        compose(with_queue, documents=manifest({QUEUE: "misplaced"})),
        compose(with_queue, default_queue="fallback"),
        compose(default_queue="fallback"),
    ]
    expected = ["given", "own", "misplaced", "runtimes", "fallback"]
    assert [queue_of(bundle.job) for bundle in cases] == expected
    assert [TrainJob.unsent(bundle.job).queue for bundle in cases] == expected


def test_limits_stand_in_for_requests_so_that_the_queue_counts_them():
    frugal = runtime(
        pod={"containers": [{"name": "node", "resources": {"requests": {"cpu": "1", "nvidia.com/gpu": "1"}}}]}
    )
    job = compose(frugal, container_resources={"limits": {"cpu": 4, "nvidia.com/gpu": 8}}).job
    assert job["spec"]["trainer"]["resourcesPerNode"]["requests"] == {"nvidia.com/gpu": "8"}
    assert TrainJob.unsent(job).roles[0].requests == {"cpu": 1, "nvidia.com/gpu": 8}


@pytest.mark.parametrize(("launcher_trains", "workers"), [(True, 3), (False, 4)])
def test_an_mpi_gang_is_counted_as_trainer_counts_it(launcher_trains, workers):
    mpi = runtime(mlPolicy={"mpi": {"runLauncherAsNode": launcher_trains}})
    replicated = mpi["spec"]["template"]["spec"]["replicatedJobs"]
    replicated[:] = [worker_job("node"), {**replicated[0], "name": "launcher"}]
    job = TrainJob.unsent(compose(mpi, num_nodes=4).job)
    assert {role.name: role.replicas for role in job.roles} == {"node": workers, "launcher": 1}
    assert job.leader == "launcher"


def test_pod_template_patches_only_the_pods_that_train():
    pod = {"nodeSelector": {"gpu": "a"}, "containers": [{"name": "x", "image": "i:1", "volumeMounts": []}]}
    job = compose(runtime(**jobs(worker_job("monitor"))), pod_template=pod).job
    node, monitor = trainjob.pod_templates(job)
    assert node["spec"] == {
        "nodeSelector": {"gpu": "a"},
        "containers": [{"name": "node", "volumeMounts": []}],
    }
    assert "spec" not in monitor
    assert job["spec"]["trainer"] == {"image": "i:1"}


@pytest.mark.parametrize("takes_patches", [True, False])
def test_the_longest_pod_name_fits_and_an_exported_job_can_be_submitted_again(takes_patches):
    def submitted(bundle, run):
        identity = Identity("airflow", "dag", "t" * 100, run, -1, 1, 0)
        naming = {"name": None, "unique_name": None, "name_room": trainjob.name_room(bundle.job)}
        return stamp(bundle, identity, namespace="ml", pod_templates=trainjob.pod_templates, **naming).job

    first = submitted(compose(num_nodes=512, queue_name="research", takes_patches=takes_patches), "one")
    assert len(f"{first['metadata']['name']}-node-0-511-abcde") == 63
    again = submitted(compose(documents=parse(first), takes_patches=takes_patches), "two")
    assert [template["metadata"]["labels"]["run_id"] for template in trainjob.pod_templates(again)] == ["two"]
    assert (TrainJob.unsent(again).size, TrainJob.unsent(again).queue) == (512, "research")


def test_what_only_the_runtime_can_set_is_accepted_when_it_agrees():
    topology = {"mode": "hard", "highestTierAllowed": 1}
    container = {"name": "node", "terminationMessagePath": "/airflow/xcom/return.json"}
    agreeing = runtime(
        pod={"priorityClassName": "high", "containers": [container]},
        podGroupPolicy={"volcano": {"networkTopology": topology}},
    )
    job = compose(
        agreeing, priority_class_name="high", network_topology={"mode": "hard"}, result_file=True
    ).job
    assert TrainJob.unsent(job).network_topology == topology


@pytest.mark.parametrize(
    ("on", "arguments", "cause"),
    [
        (runtime(mlPolicy={"mpi": {}}), {"container_resources": {"cpu": 1}}, "launcher and not the nodes"),
        (runtime(template=None), {}, "has no replicatedJobs"),
        (runtime(podGroupPolicy=None), {}, "has no podGroupPolicy.volcano"),
        (
            runtime(pod={"schedulerName": None}),
            {},
            "lacks schedulerName: volcano in the pod template of node",
        ),
        (runtime(**jobs(worker_job("late", dependsOn=[{"name": "node"}]))), {}, "starts late only after"),
        (
            runtime(**jobs(worker_job("late"), startupPolicy={"startupPolicyOrder": "InOrder"})),
            {},
            "starts late only after",
        ),
        (
            runtime(podGroupPolicy={"volcano": {"networkTopology": {"mode": "hard"}}}),
            {},
            "highestTierAllowed",
        ),
        (runtime(), {"priority_class_name": "high"}, "priority_class_name: is high, .* has none"),
        (runtime(pod={"priorityClassName": "low"}), {"priority_class_name": "high"}, "has low"),
        (runtime(), {"network_topology": {"mode": "soft"}}, "network_topology: .* has none"),
        (runtime(), {"result_file": True}, "do_xcom_push: needs terminationMessagePath"),
        (runtime(), {"num_proc_per_node": 2}, "numProcPerNode would be ignored"),
        (runtime(mlPolicy=None), {"container_resources": {"cpu": 1}}, "resourcesPerNode would be ignored"),
        (runtime(pod={"containers": [{"name": "main"}]}), {"image": "i:1"}, "image would be ignored"),
        (runtime(), {"documents": manifest(podTemplateOverrides=[])}, "2.2 or later"),
        (runtime(), {"documents": manifest(runtimePatches=[]), "takes_patches": False}, "older than 2.2"),
    ],
)
def test_what_the_runtime_or_the_installed_trainer_would_ignore_is_refused(on, arguments, cause):
    with pytest.raises(SpecError, match=cause):
        compose(on, **arguments)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"runtime": None}, "give runtime or manifest"),
        ({"runtime": "Not a name"}, "spec.runtimeRef.name"),
        ({"manifest": "job.yaml"}, "runtime would be ignored"),
        ({"runtime_kind": "Runtime"}, "spec.runtimeRef.kind"),
        ({"num_nodes": 0}, "num_nodes: must be a whole number, at least 1"),
        ({"container_resources": {"gpu": 1}}, "unknown resource"),
        ({"pod_template": {"hostNetwork": True}}, "only the runtime can set hostNetwork"),
        ({"allow_failed_pods": True}, "allow_failed_pods"),
    ],
)
def test_a_wrong_argument_is_refused_when_the_dag_is_parsed(arguments, cause):
    with pytest.raises(SpecError, match=cause):
        VolcanoTrainJobOperator(task_id="train", **{"runtime": "plain", **arguments})


def test_only_a_runtime_can_size_pods_that_have_claims_or_no_policy():
    claiming = {"containers": [{"name": "node", "image": "a", "resources": {"claims": [{"name": "gpu"}]}}]}
    runtimes = (runtime(), runtime(pod=claiming), runtime(mlPolicy=None))
    assert [compose(each).fixed_roles for each in runtimes] == [(), ("node",), ("node",)]
