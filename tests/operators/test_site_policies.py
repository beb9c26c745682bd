"""A site's `pod_mutation_hook` and `task_policy` reach every job."""

import re
from pathlib import Path
from types import SimpleNamespace

import pytest
from airflow import policies, settings
from airflow.models.dagbag import DagBag
from kubernetes.client import models as k8s

from airflow_volcano import (
    Role,
    VolcanoHook,
    VolcanoJobOperator,
    VolcanoRayJobOperator,
    VolcanoTrainJobOperator,
    compat,
)
from airflow_volcano.cli.render import IDENTITY
from airflow_volcano.errors import SpecError
from airflow_volcano.kinds.trainjob import manifest as trainjob
from airflow_volcano.kinds.trainjob.job import TrainJob
from airflow_volcano.kinds.trainjob.runtimes import Runtime
from tests.rig.kinds import runtime
from tests.rig.manifests import BY_NAME, sparkapplication
from tests.rig.rendering import Rendered
from tests.spec.samples import PLAIN

PAGE = Path(__file__).parents[2] / "docs/from-kubernetes-pod-operator.md"
MAPPED = """
from airflow_volcano import VolcanoJobOperator, compat

with compat.DAG("policed", schedule=None):
    VolcanoJobOperator(task_id="plain", image="a", queue_name="own")
    VolcanoJobOperator.partial(task_id="mapped", image="a", queue_name="own").expand(replicas=[1, 2])

    @compat.task.volcano(image="a", queue_name="own")
    def function(number):
        pass

    function.expand(number=[1, 2])
"""


@pytest.fixture(autouse=True)
def default_connection(monkeypatch):
    monkeypatch.setenv("AIRFLOW_CONN_VOLCANO_DEFAULT", "volcano://?namespace=default")


@pytest.fixture
def install():
    """Installs policies as `airflow_local_settings` would."""
    find = getattr(settings, "get_policy_plugin_manager", lambda: settings.POLICY_PLUGIN_MANAGER)
    manager, before = find(), find().get_plugins()

    def install(**functions):
        local = SimpleNamespace(**functions, __name__="site_settings")
        policies.make_plugin_from_local_settings(manager, local, set(functions))

    yield install
    for plugin in manager.get_plugins() - before:
        manager.unregister(plugin)


def job(**arguments):
    return VolcanoJobOperator(task_id="job", **arguments)


def function():
    @compat.task.volcano(image="a")
    def train():
        pass

    return train().operator


def usual_policy(pod):
    pod.spec.service_account_name = "policed"
    pod.spec.tolerations.append(k8s.V1Toleration(key="gpu"))
    pod.spec.containers[0].image = "mirror/" + pod.spec.containers[0].image


def test_the_hook_changes_every_pod_and_nothing_else_and_no_task_turns_it_off(install):
    def hook(pod):
        pod.spec.tolerations.append(k8s.V1Toleration(key=pod.metadata.labels["task_id"]))
        pod.spec.containers[0].env.append(k8s.V1EnvVar(name="WHERE", value=pod.metadata.namespace))
        pod.metadata.labels = {"cost": "research"}

    newer = {"spec": {"fieldFromTheFuture": "a", "containers": [{"name": "base", "anotherOne": "b"}]}}
    arguments = {"image": "a", "roles": [Role("ps"), Role("worker")], "pod_template": newer}
    plain = Rendered(job(**arguments))
    install(pod_mutation_hook=hook)

    mutated = Rendered(job(**arguments, use_pod_defaults=False))
    for template in mutated.templates:
        template["spec"]["containers"][0]["env"].remove({"name": "WHERE", "value": "default"})
    for template in plain.templates:
        template["metadata"]["labels"]["cost"] = "research"
        template["spec"]["tolerations"] = [{"key": "job"}]
    assert (mutated.job, mutated.warnings) == (plain.job, [])


@pytest.mark.parametrize(
    "task",
    [
        function,
        lambda: VolcanoRayJobOperator(task_id="job", entrypoint="train", image="a", workers=1),
        *(lambda build=build: job(manifest=build()) for build in BY_NAME.values()),
    ],
    ids=["function", "ray", *BY_NAME],
)
def test_the_hook_runs_for_every_kind_and_operator(install, task):
    install(pod_mutation_hook=usual_policy)
    pods = [template["spec"] for template in Rendered(task()).templates]
    found = {(pod["serviceAccountName"], pod["containers"][0]["image"][:7]) for pod in pods}
    assert found == {("policed", "mirror/")}


def test_the_hook_runs_for_a_job_that_is_submitted_by_hand(install):
    install(pod_mutation_hook=usual_policy)
    [role] = VolcanoHook().prepare_job(PLAIN).job["spec"]["tasks"]
    assert role["template"]["spec"]["serviceAccountName"] == "policed"


def test_the_hook_wins_over_the_fields_that_spark_prefers_to_a_template(install):
    def hook(pod):
        usual_policy(pod)
        pod.spec.node_selector["pool"] = "cheap"

    install(pod_mutation_hook=hook)
    own = {"image": "a", "nodeSelector": {"pool": "dear", "zone": "b"}, "driver": {"serviceAccount": "admin"}}
    spec = Rendered(job(manifest=sparkapplication(**own))).job["spec"]
    wanted = {
        "image": "mirror/a",
        "serviceAccount": "policed",
        "nodeSelector": {"pool": "cheap", "zone": "b"},
    }
    assert "nodeSelector" not in spec
    assert [{field: spec[role][field] for field in wanted} for role in ("driver", "executor")] == [wanted] * 2


def test_a_hook_cannot_move_a_pod_away_from_its_job(install):
    install(pod_mutation_hook=lambda pod: setattr(pod.metadata, "namespace", "elsewhere"))
    with pytest.raises(SpecError, match="namespace='elsewhere'"):
        Rendered(job(image="a"))


def train_job(*, takes_patches=True, **arguments):
    """As the operator builds it, on a cluster that has this runtime."""
    task = VolcanoTrainJobOperator(task_id="job", runtime="plain", **arguments)
    request = task.request(None, VolcanoHook())
    bundle = trainjob.fit(trainjob.draft(request), request, Runtime(runtime()), takes_patches=takes_patches)
    task.after_naming(bundle := TrainJob.stamped(task.with_pod_additions(bundle), IDENTITY, "ml"))
    return bundle.job


@pytest.mark.parametrize("takes_patches", [True, False])
def test_for_a_train_job_the_hook_and_the_pod_arguments_become_patches(install, takes_patches):
    install(pod_mutation_hook=usual_policy)
    volume, mount = {"name": "data", "emptyDir": {}}, {"name": "data", "mountPath": "/data"}
    token = {"name": "TOKEN", "valueFrom": {"secretKeyRef": {"name": "keys", "key": "a"}}}
    built = train_job(
        takes_patches=takes_patches,
        image="a",
        pod_template={"spec": {"tolerations": [{"key": "own"}]}},
        volumes=[volume],
        volume_mounts=[mount],
        pod_runtime_info_envs=[token],
    )
    [patch] = TrainJob.pod_templates(built)
    assert patch["spec"] == {
        "serviceAccountName": "policed",
        "tolerations": [{"key": "own"}, {"key": "gpu"}],
        "volumes": [volume],
        "containers": [{"name": "node", "volumeMounts": [mount]}],
    }
    assert (built["spec"]["trainer"]["image"], built["spec"]["trainer"]["env"][-1]) == ("mirror/a", token)


def test_what_a_train_job_cannot_change_is_refused_by_name(install):
    with pytest.raises(SpecError, match=r"default_args, would change envFrom of container node, hostNetwork"):
        train_job(hostnetwork=True, configmaps=["a"])
    install(pod_mutation_hook=lambda pod: pod.spec.containers.append(k8s.V1Container(name="agent")))
    with pytest.raises(SpecError, match=r"pod_mutation_hook would change the list of containers.* plain"):
        train_job()


def test_the_documented_task_policy_reaches_mapped_tasks(install, tmp_path):
    exec(re.search(r"```py\n(.*?)```", PAGE.read_text(), re.DOTALL)[1], documented := {})
    install(task_policy=documented["task_policy"])
    (file := tmp_path / "policed.py").write_text(MAPPED)
    bag = DagBag(str(file), safe_mode=False)

    assert bag.import_errors == {}
    task = bag.dags["policed"].get_task
    tasks = (
        task("plain"),
        task("mapped").unmap({"replicas": 2}),
        task("function").unmap({"op_kwargs": {"number": 1}}),
    )
    assert [Rendered(each).job["spec"]["queue"] for each in tasks] == ["research"] * 3
