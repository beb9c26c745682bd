"""The pod operator's arguments in a gang: roles, manifests, `default_args`, Jinja and refusals."""

import json

import pytest
from airflow.providers.cncf.kubernetes.secret import Secret
from kubernetes.client import models as k8s

from airflow_volcano import (
    Role,
    VolcanoFlowTaskGroup,
    VolcanoJobOperator,
    VolcanoJobSensor,
    VolcanoQueueOperator,
    VolcanoRayJobOperator,
    VolcanoSweepOperator,
    VolcanoTrainJobOperator,
    compat,
)
from airflow_volcano.errors import SpecError
from tests.rig.rendering import Rendered
from tests.rig.tasks import Try
from tests.spec.samples import PLAIN, refusal

DATA = {
    "volumes": [k8s.V1Volume(name="data", empty_dir=k8s.V1EmptyDirVolumeSource())],
    "volume_mounts": [k8s.V1VolumeMount(name="data", mount_path="/data")],
}
SHARED = {
    "image": "app:1",
    "env_vars": {"A": "1"},
    "kubernetes_conn_id": "prod",
    "service_account_name": "trainer",
    "log_events_on_failure": True,
}


@pytest.fixture(autouse=True)
def connections(monkeypatch):
    for name, namespace in (("PROD", "production"), ("KUBERNETES_DEFAULT", "default")):
        connection = {"conn_type": "kubernetes", "extra": {"namespace": namespace}}
        monkeypatch.setenv(f"AIRFLOW_CONN_{name}", json.dumps(connection))


def job(**arguments):
    return VolcanoJobOperator(task_id="job", **arguments)


def with_defaults(defaults, **arguments):
    with compat.DAG("dag", schedule=None, default_args=defaults):
        return job(**arguments)


def test_they_apply_to_every_role_and_a_roles_own_template_wins():
    roles = [Role("ps", pod_template={"spec": {"nodeSelector": {"pool": "cpu"}}}), Role("worker", image="b")]
    task = job(image="a", roles=roles, node_selector={"pool": "gpu"}, base_container_name="main", **DATA)
    pods = [template["spec"] for template in Rendered(task).templates]
    assert [pod["nodeSelector"]["pool"] for pod in pods] == ["cpu", "gpu"]
    mounts = [{"name": "data", "mountPath": "/data"}]
    found = [
        (each["name"], each["image"], each["volumeMounts"]) for pod in pods for each in pod["containers"]
    ]
    assert found == [("main", "a", mounts), ("main", "b", mounts)]


def test_pod_template_wins_over_a_whole_pod_and_overrides_win_over_all():
    whole = {
        "spec": {
            "hostPID": True,
            "subdomain": "a",
            "containers": [{"image": "a"}, {"name": "b", "image": "b"}],
        }
    }
    pod = Rendered(
        job(
            pod_template_dict=whole,
            pod_template={
                "spec": {"subdomain": "b", "containers": [{"name": "base"}, {"name": "c", "image": "c"}]}
            },
            service_account_name="argument",
            overrides={
                "spec": {"tasks": [{"name": "worker", "template": {"spec": {"serviceAccountName": "last"}}}]}
            },
        )
    ).pod
    assert (pod["hostPID"], pod["subdomain"], pod["serviceAccountName"]) == (True, "b", "last")
    assert [each["name"] for each in pod["containers"]] == ["base", "b", "c"]


def test_false_and_zero_win_over_a_template():
    template = {"spec": {"automountServiceAccountToken": True, "terminationGracePeriodSeconds": 9}}
    arguments = {"automount_service_account_token": False, "termination_grace_period": 0}
    pod = Rendered(job(image="a", pod_template_dict=template, **arguments)).pod
    assert (pod["automountServiceAccountToken"], pod["terminationGracePeriodSeconds"]) == (False, 0)


def test_a_retry_builds_the_same_job_with_a_secret_as_a_volume():
    task = job(image="a", secrets=[Secret("volume", "/etc/tls", "tls")])
    assert Rendered(task).spec_hash == Rendered(task, try_number=2).spec_hash


def test_a_mount_may_wait_for_a_volume_that_is_rendered_later():
    task = job(
        image="a", volumes=[{"name": "{{ 'data' }}", "emptyDir": {}}], volume_mounts=DATA["volume_mounts"]
    )
    assert Rendered(task).pod["volumes"] == [{"name": "data", "emptyDir": {}}]


@pytest.mark.parametrize(
    ("arguments", "problem"),
    [
        ({"callbacks": [object]}, "Use on_success_callback"),
        ({"progress_callback": print}, "Use progress_text"),
        ({"log_formatter": print}, "log_pods"),
        ({"schedulername": "default-scheduler"}, "no gang or queue"),
        ({"secrets": ["hunter2"]}, "secrets: must be a list of"),
        ({"tolerations": {"key": "gpu"}}, "tolerations: must be a list"),
        ({"configmaps": "one"}, "configmaps: must be a list"),
        ({"volumes": [{"name": "a", "emptyDirr": {}}]}, "volumes[0].emptyDirr: unknown field"),
        ({"termination_grace_period": "soon"}, "termination_grace_period: must be a whole number"),
        ({"volume_mounts": DATA["volume_mounts"]}, "has no volume 'data'"),
        ({"image_pull_policy": "always"}, "did you mean Always"),
        ({"pod_template_dict": {"kind": "Deployment"}}, "must hold a Pod"),
        ({"pod_template_dict": {"containers": []}}, "pod_template_dict.containers"),
        ({"kubernetes_conn_id": "a", "volcano_conn_id": "b"}, "Keep one of them"),
        ({"random_name_suffix": False, "unique_name": True}, "Keep one of them"),
        (
            {"image": None, "manifest": "a.yaml", "pod_template_file": "b.yaml"},
            "pod_template_file would be ignored",
        ),
        (
            {"image": None, "job_template": "a", "base_container_name": "b"},
            "base_container_name would be ignored",
        ),
        ({"image": None, "manifest": "a.yaml", "ports": 80}, "ports: must be a list"),
    ],
)
def test_a_bad_argument_is_refused_when_the_dag_is_parsed(arguments, problem):
    text = str(refusal(job, **{"image": "a", **arguments}))
    assert problem in text
    assert "hunter2" not in text


@pytest.mark.parametrize(
    ("text", "problem"),
    [(None, "pod_template_file: there is no file"), ("kind: Pod\n---\nkind: Pod\n", "holds 2 objects")],
)
def test_a_template_file_must_hold_one_pod(tmp_path, text, problem):
    if text:
        (tmp_path / "pod.yaml").write_text(text)
    with pytest.raises(SpecError, match=problem):
        Rendered(job(image="a", pod_template_file=str(tmp_path / "pod.yaml")))


def test_they_go_into_each_pod_of_a_manifest():
    rendered = Rendered(job(manifest=PLAIN, service_account_name="trainer", **DATA))
    assert rendered.pod["serviceAccountName"] == "trainer"
    assert (rendered.container["name"], rendered.container["volumeMounts"][0]["name"]) == ("main", "data")
    with pytest.raises(SpecError, match=r"with the pod arguments added.*has no volume 'data'"):
        Rendered(job(manifest=PLAIN, volume_mounts=DATA["volume_mounts"]))


def test_default_args_choose_the_cluster_the_account_and_the_nodes():
    more = {"node_selector": {"pool": "gpu"}, "secrets": [Secret("env", None, "keys")]}
    rendered = Rendered(with_defaults(SHARED | more))
    assert (rendered.job["metadata"]["namespace"], rendered.warnings) == ("production", [])
    assert (rendered.pod["serviceAccountName"], rendered.pod["nodeSelector"]) == ("trainer", {"pool": "gpu"})
    assert rendered.container["envFrom"] == [{"secretRef": {"name": "keys"}}]


@pytest.mark.parametrize("switch", ["argument", "default_args", "setting"])
def test_the_switch_leaves_them_out(switch, monkeypatch):
    off = {"use_pod_defaults": False}
    monkeypatch.setenv("AIRFLOW__VOLCANO__USE_POD_DEFAULTS", str(switch != "setting"))
    defaults = SHARED | {"callbacks": [object]} | (off if switch == "default_args" else {})
    task = with_defaults(defaults, **(off if switch == "argument" else {}))
    assert Rendered(task).job == Rendered(job(image="app:1", env_vars={"A": "1"})).job


def test_a_task_that_runs_no_pods_looks_at_the_same_cluster():
    with compat.DAG("dag", schedule=None, default_args=SHARED):
        tasks = [
            VolcanoJobSensor(task_id="sensor", name="a"),
            VolcanoQueueOperator(task_id="queue", queue_name="a"),
            VolcanoSweepOperator(task_id="sweep"),
            VolcanoSweepOperator(task_id="own", volcano_conn_id="volcano_default"),
        ]
    assert [task.volcano_conn_id for task in tasks] == ["prod", "prod", "prod", "volcano_default"]


def test_jinja_is_rendered_in_every_pod_argument_but_not_in_a_storage_drivers_settings():
    secret = Secret("env", None, "keys-{{ ds }}")
    task = job(
        image="a",
        init_containers=[
            k8s.V1Container(
                name="fetch", image="b", args=["{{ ds }}"], env=[k8s.V1EnvVar(name="A", value="{{ ds }}")]
            ),
            {"name": "unpack", "image": "c", "command": ["tar", "{{ ds }}"]},
        ],
        tolerations=[k8s.V1Toleration(key="day", value="{{ ds }}")],
        service_account_name="a-{{ ds }}",
        termination_grace_period="{{ 60 * 2 }}",
        secrets=[secret],
        volumes=[
            k8s.V1Volume(name="a", host_path=k8s.V1HostPathVolumeSource(path="/{{ ds }}")),
            k8s.V1Volume(
                name="b", csi=k8s.V1CSIVolumeSource(driver="d", volume_attributes={"n": "{{ .Pod }}"})
            ),
        ],
    )
    pod = Rendered(task).pod
    assert pod["volumes"].pop()["csi"]["volumeAttributes"] == {"n": "{{ .Pod }}"}
    assert (json.dumps(pod).count("2026-01-31"), pod["terminationGracePeriodSeconds"]) == (7, 120)
    assert secret.secret == "keys-{{ ds }}"


@pytest.mark.parametrize("argument", ["pod_template_file", "full_pod_spec"])
@pytest.mark.parametrize("word", ["{{ ds }}", "plain"])
def test_a_whole_pod_is_not_rendered_and_the_log_says_so(tmp_path, argument, word):
    pod = k8s.V1Pod(spec=k8s.V1PodSpec(containers=[k8s.V1Container(name="base", args=[word])]))
    (file := tmp_path / "pod.yaml").write_text(f"spec: {{containers: [{{name: base, args: ['{word}']}}]}}")
    rendered = Rendered(job(image="a", **{argument: pod if argument == "full_pod_spec" else str(file)}))
    assert rendered.container["args"] == [word]
    assert [text.startswith(argument) for text in rendered.warnings] == [True] * (word != "plain")


def test_an_argument_on_the_task_applies_even_if_default_args_has_the_same_value():
    rendered = Rendered(with_defaults(SHARED, **SHARED, use_pod_defaults=False))
    assert (rendered.pod["serviceAccountName"], rendered.warnings) == ("trainer", [])


def test_our_connection_wins_over_the_pod_operators_default():
    assert with_defaults(SHARED, volcano_conn_id="own").connection() == ("own", {})
    assert with_defaults({**SHARED, "volcano_conn_id": "a"}, kubernetes_conn_id="b").connection() == ("b", {})


def test_an_image_in_default_args_leaves_a_manifest_alone():
    rendered = Rendered(with_defaults(SHARED, manifest=PLAIN))
    assert rendered.container == Rendered(job(manifest=PLAIN)).container
    assert rendered.pod["serviceAccountName"] == "trainer"
    assert "image would be ignored" in str(
        refusal(with_defaults, SHARED, manifest=PLAIN, image=SHARED["image"])
    )


@pytest.mark.parametrize("kind", [VolcanoRayJobOperator, VolcanoTrainJobOperator])
def test_the_other_kinds_operators_leave_the_image_to_a_manifest(kind):
    with compat.DAG("dag", schedule=None, default_args=SHARED):
        task = kind(task_id="job", manifest="a.yaml")
        assert "image would be ignored" in str(refusal(kind, task_id="own", manifest="a.yaml", image="own"))
        off = kind(task_id="off", manifest="a.yaml", use_pod_defaults=False)
    assert (task.image, task.connection(), off.connection()) == (None, ("prod", {}), ("volcano_default", {}))


def test_a_ray_task_takes_them():
    with compat.DAG("dag", schedule=None, default_args=SHARED):
        rendered = Rendered(VolcanoRayJobOperator(task_id="job", entrypoint="train", workers=2))
    assert rendered.job["metadata"]["namespace"] == "production"
    assert [template["spec"]["serviceAccountName"] for template in rendered.templates] == ["trainer"] * 3


def test_a_mapped_task_takes_them():
    with compat.DAG("dag", schedule=None, default_args={**SHARED, "runtime_class_name": "nvidia"}):
        partial = VolcanoJobOperator.partial(task_id="job", service_account_name="trainer", **DATA)
        mapped = partial.expand(node_selector=[{"pool": "a"}, {"pool": "b"}])
    rendered = Rendered(mapped.unmap({"node_selector": {"pool": "b"}}))
    assert (rendered.pod["serviceAccountName"], rendered.pod["nodeSelector"]) == ("trainer", {"pool": "b"})
    assert (rendered.pod["runtimeClassName"], rendered.task.connection()) == ("nvidia", ("prod", {}))


def test_a_function_takes_them():
    with compat.DAG("dag", schedule=None, default_args={**SHARED, "cmds": ["bash", "-c"]}):

        @compat.task.volcano(secrets=[Secret("env", None, "keys")], base_container_name="main")
        def train():
            return 1

        rendered = Rendered(train().operator)
    assert (rendered.container["name"], rendered.container["envFrom"]) == (
        "main",
        [{"secretRef": {"name": "keys"}}],
    )
    assert rendered.pod["serviceAccountName"] == "trainer"


def test_the_steps_of_a_flow_take_them():
    spec = {
        "tasks": [{"name": "a", "template": {"spec": {"containers": [{"name": "a", "image": "step:1"}]}}}]
    }
    version = {"apiVersion": "flow.volcano.sh/v1alpha1"}
    manifest = [
        {**version, "kind": "JobTemplate", "metadata": {"name": "a"}, "spec": spec},
        {**version, "kind": "JobFlow", "metadata": {"name": "f"}, "spec": {"flows": [{"name": "a"}]}},
    ]
    with compat.DAG("dag", schedule=None, default_args=SHARED):
        rendered = Rendered(VolcanoFlowTaskGroup("flow", manifest=manifest, configmaps=["c"]).steps["a"])
    assert (rendered.container["image"], rendered.container["envFrom"]) == (
        "step:1",
        [{"configMapRef": {"name": "c"}}],
    )


def test_a_pod_operators_task_runs_as_a_gang(cluster, proxy, namespace, deferrable):
    metadata = {"name": "keys", "namespace": namespace}
    cluster.create({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": {"key": "abc"}})
    task = with_defaults(
        {"config_file": str(proxy.kubeconfig)},
        in_cluster=False,
        namespace=namespace,
        image="busybox:1.36",
        cmds=["sh", "-c", 'echo "length=${#TOKEN}"'],
        secrets=[Secret("env", "TOKEN", "keys", "key")],
        on_finish_action="delete_pod",
        replicas=2,
        deferrable=deferrable,
    )
    attempt = Try(task)
    attempt.result()
    assert attempt.log.count("length=3") == 2
