import copy
import subprocess
import sys
from contextlib import nullcontext

import pytest
from kubernetes import client as k8s

from airflow_volcano.errors import SpecError
from airflow_volcano.kinds.vcjob.job import VcJob
from airflow_volcano.kinds.vcjob.manifest import RESULT_PATH, check_arguments, leader_role, pod_templates
from airflow_volcano.spec.request import JobRequest
from airflow_volcano.spec.roles import Role
from tests.spec.samples import (
    PLAIN,
    built,
    container,
    env,
    from_manifest,
    in_container,
    load,
    refusal,
    stamped,
    tasks,
)

COMPLETES = [{"event": "TaskCompleted", "action": "CompleteJob"}]
IMPLIED = {"airflow-volcano/implied-completion": "true"}


def sizes(bundle):
    return {name: task["replicas"] for name, task in tasks(bundle).items()}


def test_arguments_give_a_full_gang_that_a_failed_rank_ends():
    bundle = built(cmds=["sh", "-c"], arguments=["a: b", 3], replicas="4", container_resources={"cpu": 0.5})
    base = {
        "name": "base",
        "image": "busybox:1.36",
        "command": ["sh", "-c"],
        "args": ["a: b", "3"],
        "resources": {"requests": {"cpu": "0.5"}, "limits": {"cpu": "0.5"}},
        "terminationMessagePolicy": "FallbackToLogsOnError",
    }
    pod = {"restartPolicy": "Never", "containers": [base]}
    assert bundle.notes == ()
    assert bundle.job["spec"] == {
        "minAvailable": 4,
        "plugins": {"env": [], "svc": []},
        "policies": [{"event": event, "action": "TerminateJob"} for event in ("PodFailed", "PodEvicted")],
        "tasks": [{"name": "worker", "replicas": 4, "template": {"spec": pod}}],
    }
    assert "policies" not in built(allow_failed_pods=True).job["spec"]


def test_roles_take_the_operators_arguments_as_defaults_and_change_nothing_given():
    arguments = {
        "replicas": 3,
        "env_vars": {"A": 1, "B": 2},
        "container_resources": {"nvidia.com/gpu": 8},
        "roles": [
            Role(
                "ps", replicas=1, image="ps:1", env_vars={"B": None, "C": 3}, container_resources={"cpu": 1}
            ),
            {"name": "worker", "cmds": ["work.sh"]},
        ],
    }
    before = copy.deepcopy(arguments)
    bundle = built(**arguments)
    assert sizes(bundle) == {"ps": 1, "worker": 3}
    assert (env(bundle, "ps"), env(bundle)) == ({"A": "1", "C": "3"}, {"A": "1", "B": "2"})
    assert [container(bundle, role)["image"] for role in ("ps", "worker")] == ["ps:1", "busybox:1.36"]
    assert container(bundle, "ps")["resources"]["limits"] == {"cpu": "1"}
    assert container(bundle)["resources"]["limits"] == {"nvidia.com/gpu": "8"}
    assert arguments == before


def test_client_models_give_the_same_job_as_dicts():
    source = k8s.V1EnvVarSource(secret_key_ref=k8s.V1SecretKeySelector(name="s", key="k"))
    main = k8s.V1Container(name="main", working_dir="/w")
    by_models = built(
        env_vars=[k8s.V1EnvVar(name="A", value="1"), k8s.V1EnvVar(name="T", value_from=source)],
        container_resources=k8s.V1ResourceRequirements(limits={"cpu": "1"}),
        pod_template=k8s.V1Pod(kind="Pod", spec=k8s.V1PodSpec(containers=[main], node_selector={"a": "b"})),
    )
    assert by_models == built(
        env_vars={"A": 1, "T": {"secretKeyRef": {"name": "s", "key": "k"}}},
        container_resources={"limits": {"cpu": 1}},
        pod_template={"nodeSelector": {"a": "b"}, "containers": [{"workingDir": "/w"}]},
    )
    assert container(by_models)["workingDir"] == "/w"


def test_overrides_win_over_arguments_and_those_over_the_manifest_and_the_connection():
    def queue(text=PLAIN, **arguments):
        return from_manifest(text, default_queue="connection", **arguments).job["spec"]["queue"]

    written = PLAIN + "  queue: manifest\n"
    assert (queue(), queue(written), queue(written, queue_name="argument")) == (
        "connection",
        "manifest",
        "argument",
    )
    assert queue(written, queue_name="argument", overrides={"spec": {"queue": "override"}}) == "override"
    assert (
        built(overrides={"spec": {"tasks": [{"name": "worker", "replicas": 9}]}}).job["spec"]["minAvailable"]
        == 9
    )


def test_labels_and_annotations_reach_the_job_and_every_pod():
    extra = {"name": "extra", "template": {"spec": {"containers": [{"name": "a", "image": "b"}]}}}
    job = from_manifest(
        labels={"tier": 1}, annotations={"a": "b c"}, overrides={"spec": {"tasks": [extra]}}
    ).job
    marks = [
        (part["metadata"]["labels"], part["metadata"]["annotations"]) for part in (job, *pod_templates(job))
    ]
    assert marks == [({"tier": "1"}, {"a": "b c"})] * 3


@pytest.mark.parametrize(("ranks", "expected"), [(1, {"master": 1}), (4, {"master": 1, "worker": 3})])
def test_pytorch_gives_as_many_ranks_as_replicas(ranks, expected):
    bundle = built(framework="pytorch", replicas=ranks, container_resources={"nvidia.com/gpu": 8})
    assert sizes(bundle) == expected
    assert leader_role(bundle.job) == "master"
    for role in expected:
        assert (env(bundle, role)["PET_NNODES"], env(bundle, role)["PET_NPROC_PER_NODE"]) == (str(ranks), "8")
        assert "policies" not in tasks(bundle)[role]


def test_torchrun_starts_a_process_for_each_npu():
    bundle = built(framework="pytorch", replicas=2, container_resources={"huawei.com/Ascend910": 8})
    assert env(bundle)["PET_NPROC_PER_NODE"] == "8"


@pytest.mark.parametrize(
    ("arguments", "needed"),
    [
        ({}, 8),
        ({"env_vars": {"PET_NNODES": "4:8"}}, 4),
        ({"env_vars": {"PET_NNODES": "2:8"}}, None),
        ({"cmds": ["torchrun", "--nnodes", "1:8", "train.py"]}, None),
        ({"cmds": ["sh", "-c", 'torchrun --nnodes="$RANGE" train.py']}, None),
    ],
)
def test_a_pytorch_gang_may_start_in_part_only_with_an_elastic_range(arguments, needed):
    request = JobRequest(image="a", framework="pytorch", replicas=8, min_available=2, **arguments)
    with pytest.raises(SpecError, match=f"PyTorch needs {needed}") if needed else nullcontext():
        assert VcJob.compose(request, None).job["spec"]["minAvailable"] == 2


def test_torchrun_options_follow_overrides_and_yield_to_the_users_own():
    overrides = {
        "spec": {"plugins": {"pytorch": ["--port", "99"]}, "tasks": [{"name": "worker", "replicas": 7}]}
    }
    variables = env(built(framework="pytorch", replicas=2, overrides=overrides))
    assert variables["PET_NNODES"] == "8"
    assert variables["PET_RDZV_ENDPOINT"] == "$(VC_JOB_NAME)-master-0.$(VC_JOB_NAME):99"
    own = {"PET_NNODES": "1:4", "PET_RDZV_BACKEND": "etcd"}
    assert env(built(framework="pytorch", replicas=2, env_vars=own)) == own


@pytest.mark.parametrize(
    ("framework", "roles", "leader"),
    [
        ("tensorflow", ["ps", "worker"], "worker"),
        ("tensorflow", ["ps", "worker", "chief"], "chief"),
        ("mpi", ["worker", "master"], "master"),
    ],
)
def test_a_job_whose_servers_never_exit_completes_with_its_leader(framework, roles, leader):
    bundle = built(framework=framework, replicas=2, roles=[Role(name) for name in roles])
    assert leader_role(bundle.job) == leader
    assert {name: task["policies"] for name, task in tasks(bundle).items() if "policies" in task} == {
        leader: COMPLETES
    }
    assert bundle.job["metadata"]["annotations"] == IMPLIED


def test_a_completion_policy_of_the_users_own_is_not_marked_as_implied():
    overrides = {"spec": {"tasks": [{"name": "worker", "policies": COMPLETES}]}}
    bundle = from_manifest(load("anchors.yaml"), framework="tensorflow", overrides=overrides)
    assert "annotations" not in bundle.job["metadata"]
    assert "policies" not in tasks(bundle)["chief"]


def test_mpi_without_roles_gives_a_launcher_and_workers_that_run_sshd():
    bundle = built(framework="mpi", replicas=2, cmds=["mpirun"], container_resources={"nvidia.com/gpu": 1})
    assert sizes(bundle) == {"master": 1, "worker": 2}
    assert (container(bundle, "master")["command"], container(bundle, "master")["resources"]) == (
        ["mpirun"],
        {},
    )
    assert "sshd" in container(bundle)["command"][-1]
    assert [pod["spec"]["restartPolicy"] for pod in pod_templates(bundle.job)] == ["OnFailure", "Never"]


def test_a_framework_needs_its_roles_under_the_names_that_its_flags_give():
    assert "needs a role named master" in str(refusal(from_manifest, framework="pytorch"))
    renamed = {"spec": {"plugins": {"pytorch": ["--master=chief"]}}}
    assert (
        leader_role(from_manifest(load("anchors.yaml"), framework="pytorch", overrides=renamed).job)
        == "chief"
    )


def test_every_rank_can_write_the_result_file():
    bundle = built(framework="pytorch", replicas=2, result_file=True)
    assert {container(bundle, role)["terminationMessagePath"] for role in tasks(bundle)} == {RESULT_PATH}
    taken = in_container(terminationMessagePath="/mine")
    assert "do_xcom_push needs it" in str(refusal(from_manifest, overrides=taken, result_file=True))


@pytest.mark.parametrize(
    ("arguments", "problem"),
    [
        ({}, "nothing to run"),
        ({"manifest": "a.yaml", "job_template": "b"}, "not both"),
        (
            {"manifest": "a.yaml", "image": "{{ params.image }}", "replicas": 2},
            "image, replicas would be ignored",
        ),
        ({"manifest": 3}, "manifest: must be a path"),
        ({"manifest": "a.yaml", "overrides": "spec: {}"}, "overrides: must be a dict"),
        ({"manifest": "a.yaml", "queue_name": ""}, "queue_name: is empty"),
        ({"manifest": "a.yaml", "labels": {"dag_id": "a"}}, "labels.dag_id: is reserved"),
        ({"manifest": "a.yaml", "network_topology": {"mode": "firm"}}, "network_topology.mode"),
        ({"image": ""}, "image: must name an image"),
        ({"image": "a", "cmds": "echo hi"}, "cmds: must be a list"),
        ({"image": "a", "arguments": ["--seed", None]}, "arguments[1]: must be text"),
        ({"image": "a", "env_vars": ["A=1"]}, "env_vars: must be a dict"),
        ({"image": "a", "replicas": 0}, "replicas: must be a whole number, at least 1"),
        ({"image": "a", "replicas": 10**9}, "replicas: is 1,000,000,000, but a job may have at most 50,000"),
        ({"image": "a", "replicas": True}, "replicas: must be a whole number"),
        ({"image": "a", "framework": "jax"}, "use one of pytorch, tensorflow, mpi"),
        ({"image": "{{ a }}", "replicas": 2, "min_available": 3}, "3 is more than the job's 2 pods"),
        ({"image": "a", "container_resources": {"cpu": 1, "limits": {}}}, "put cpu under requests or limits"),
        ({"image": "a", "container_resources": {"memory": "4GB"}}, "'4GB' is not a quantity"),
        ({"image": "a", "roles": []}, "roles: must be a list of at least one"),
        ({"image": "a", "roles": [{"name": "a", "replica": 2}]}, "roles[0].replica: a role has only"),
        ({"image": "a", "roles": [Role("a", cmds=["{{ ds }}"]), Role("a")]}, "'a' is used twice"),
        ({"image": "a", "roles": [Role("Big_One")]}, "'Big_One' is not valid"),
        ({"roles": [Role("a")]}, "has no image"),
        (
            {"image": "a", "framework": "pytorch", "roles": [Role("master", replicas=2)]},
            "exactly one replica",
        ),
    ],
)
def test_bad_arguments_are_refused_when_the_dag_is_parsed(arguments, problem):
    [found] = refusal(check_arguments, **arguments).problems
    assert problem in found


@pytest.mark.parametrize("later", ["{{ params.value }}", object()])
@pytest.mark.parametrize("name", ["image", "cmds", "env_vars", "replicas", "roles", "overrides", "framework"])
def test_a_value_that_comes_later_is_skipped_and_the_others_are_still_checked(name, later):
    arguments = {"image": "a", "replicas": 4, "min_available": 4, "queue_name": "", name: later}
    assert [problem.split(":")[0] for problem in refusal(check_arguments, **arguments).problems] == [
        "queue_name"
    ]


def test_building_a_job_imports_nothing_heavy():
    code = "import sys, airflow_volcano.kinds.vcjob.manifest as v\n"
    code += "v.check_arguments(image='a'); print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert not {"airflow", "kubernetes", "yaml", "difflib"} & set(loaded.split())


@pytest.mark.parametrize(
    "make",
    [
        lambda: built(
            framework="pytorch", replicas=120, container_resources={"nvidia.com/gpu": 8}, result_file=True
        ),
        lambda: built(
            framework="mpi", replicas=2, network_topology={"mode": "soft", "highestTierAllowed": "2"}
        ),
        lambda: built(
            framework="tensorflow", roles=[Role("ps"), Role("worker", replicas=3)], min_available=2
        ),
        lambda: from_manifest(load("typed-env.yaml"), labels={"a": 1.5}),
        lambda: from_manifest(load("exported.yaml")),
        lambda: from_manifest(load("omissions.yaml")),
        lambda: from_manifest(load("waits-on-itself.yaml"), min_available=2),
    ],
)
def test_the_cluster_accepts_what_is_built_under_strict_validation(cluster, namespace, make):
    job = stamped(make(), namespace=namespace, name="x" * 100).job
    accepted = cluster.create(job, dryRun="All", fieldValidation="Strict")
    assert accepted["metadata"]["labels"] == job["metadata"]["labels"]
