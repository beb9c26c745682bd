"""VolcanoJobOperator against the installed KubernetesPodOperator: the same arguments give the same pod."""

import copy
import inspect
import json
import random
import re
from pathlib import Path

import pytest
import yaml
from airflow.providers.cncf.kubernetes.operators.pod import KubernetesPodOperator
from airflow.providers.cncf.kubernetes.pod_generator import PodGenerator
from airflow.providers.cncf.kubernetes.secret import Secret
from kubernetes.client import models as k8s

from airflow_volcano import VolcanoJobOperator
from airflow_volcano.operators.base import VolcanoBaseOperator
from airflow_volcano.operators.pod_arguments import REFUSED, PodArgumentsOperator
from airflow_volcano.spec.identity import OUR_LABELS, PREFIX
from airflow_volcano.task.arguments.pod_defaults import CONNECTING
from tests.docs.test_interface import parameters_of
from tests.rig.rendering import Rendered, context_of

THEIRS = inspect.signature(KubernetesPodOperator.__init__).parameters.keys() - {"self", "kwargs"}
PAGE = Path(__file__).parents[2] / "docs/from-kubernetes-pod-operator.md"
#: From client 37 on, a model takes dicts, with either spelling of their keys.
TAKES_DICTS = hasattr(k8s.V1Pod, "model_validate")

TEMPLATE = {
    "apiVersion": "v1",
    "kind": "Pod",
    "metadata": {
        "name": "from-template",
        "namespace": "team",
        "labels": {"team": "vision", "tier": "low"},
        "annotations": {"owner": "vision"},
    },
    "spec": {
        "restartPolicy": "Always",
        "priorityClassName": "low",
        "serviceAccountName": "from-template",
        "hostNetwork": True,
        "nodeSelector": {"zone": "a"},
        "tolerations": [{"key": "spot", "operator": "Exists"}],
        "imagePullSecrets": [{"name": "mirror"}],
        "securityContext": {"fsGroup": 7},
        "volumes": [{"name": "scratch", "emptyDir": {"medium": "Memory"}}],
        "initContainers": [
            {"name": "wait", "image": "wait:1"},
            {"name": "fetch", "image": "fetch:0", "workingDir": "/w", "env": [{"name": "A", "value": "1"}]},
        ],
        "containers": [
            {
                "name": "main",
                "image": "template:1",
                "command": ["run"],
                "args": ["{{ ds }}"],
                "env": [{"name": "PATH", "value": "/bin"}],
                "envFrom": [{"secretRef": {"name": "shared"}}],
                "ports": [{"containerPort": 9090}],
                "resources": {"limits": {"memory": "1Gi"}},
                "volumeMounts": [{"name": "scratch", "mountPath": "/scratch"}],
            },
            {"name": "proxy", "image": "proxy:1"},
        ],
    },
}
FULL_POD = k8s.V1Pod(
    metadata=k8s.V1ObjectMeta(labels={"tier": "full"}, namespace="full"),
    spec=k8s.V1PodSpec(
        node_selector={"disk": "ssd"},
        volumes=[k8s.V1Volume(name="host", host_path=k8s.V1HostPathVolumeSource(path="/mnt"))],
        containers=[
            k8s.V1Container(name="first", image="full:1", env=[k8s.V1EnvVar(name="B", value="{{ ds }}")]),
            k8s.V1Container(name="second", image="full:2"),
        ],
    ),
)
NODE_TERM = k8s.V1NodeSelectorTerm(
    match_expressions=[k8s.V1NodeSelectorRequirement(key="gpu", operator="In", values=["8"])]
)
POD_IP = k8s.V1EnvVarSource(field_ref=k8s.V1ObjectFieldSelector(field_path="status.podIP"))
FILE = "a file that holds TEMPLATE"

SOURCES = {
    "image": {"image": "app:{{ ds }}"},
    "file": {"pod_template_file": FILE},
    "dict": {"pod_template_dict": TEMPLATE},
    "full": {"full_pod_spec": FULL_POD},
    "file-and-full": {"pod_template_file": FILE, "full_pod_spec": FULL_POD},
    "dict-full-and-image": {"pod_template_dict": TEMPLATE, "full_pod_spec": FULL_POD, "image": "app:1"},
    "file-over-dict": {"pod_template_file": FILE, "pod_template_dict": {"spec": {"containers": []}}},
}
EXTRAS = {
    "command": {"cmds": ["sh", "-c"], "arguments": ["echo {{ ds }}"]},
    "empty": {"cmds": [], "arguments": [], "tolerations": [], "node_selector": {}, "hostnetwork": False},
    "env-dict": {"env_vars": {"PATH": "$(PATH):/opt", "DAY_{{ ds[:4] }}": "{{ ds }}"}},
    "env-models": {"env_vars": [k8s.V1EnvVar(name="N{{ ds[:4] }}", value="{{ ds }}")]},
    "runtime-info": {"pod_runtime_info_envs": [k8s.V1EnvVar(name="IP", value_from=POD_IP)]},
    "env-from": {
        "env_from": [
            k8s.V1EnvFromSource(prefix="P_", config_map_ref=k8s.V1ConfigMapEnvSource(name="c-{{ ds }}"))
        ],
        "configmaps": ["one", "two"],
    },
    "secrets": {
        "secrets": [
            Secret("env", "token", "keys", "wandb"),
            Secret("env", None, "everything"),
            Secret("volume", "/etc/tls", "tls", items=[k8s.V1KeyToPath(key="crt", path="a.crt")]),
            Secret("volume", "/etc/ssh", "ssh"),
        ]
    },
    "volumes": {
        "volumes": [
            k8s.V1Volume(
                name="data-{{ ds }}",
                persistent_volume_claim=k8s.V1PersistentVolumeClaimVolumeSource(claim_name="d-{{ ds }}"),
            ),
            k8s.V1Volume(name="conf", config_map=k8s.V1ConfigMapVolumeSource(name="c-{{ ds }}")),
            k8s.V1Volume(
                name="certs",
                csi=k8s.V1CSIVolumeSource(driver="d", volume_attributes={"common_name": "{{ .PodName }}"}),
            ),
        ],
        "volume_mounts": [
            k8s.V1VolumeMount(name="data-{{ ds }}", mount_path="/data", sub_path="{{ ds }}", read_only=True)
        ],
    },
    "resources": {
        "container_resources": k8s.V1ResourceRequirements(
            requests={"cpu": "{{ 1 + 1 }}"}, limits={"nvidia.com/gpu": "8"}
        )
    },
    "node-selector": {"node_selector": {"node_pool": "p-{{ ds }}"}},
    "tolerations": {"tolerations": [k8s.V1Toleration(key="gpu", operator="Exists", toleration_seconds=0)]},
    "toleration-dicts": {"tolerations": [{"key": "gpu", "value": "1", "tolerationSeconds": 30}]},
    "affinity": {
        "affinity": k8s.V1Affinity(
            node_affinity=k8s.V1NodeAffinity(
                required_during_scheduling_ignored_during_execution=k8s.V1NodeSelector(
                    node_selector_terms=[NODE_TERM]
                )
            )
        )
    },
    "affinity-dict": {
        "affinity": {
            "podAntiAffinity": {
                "requiredDuringSchedulingIgnoredDuringExecution": [
                    {"topologyKey": "host", "labelSelector": {"matchLabels": {"dag_name": "7"}}}
                ]
            }
        }
    },
    "pull": {"image_pull_policy": "Always", "image_pull_secrets": [k8s.V1LocalObjectReference(name="a")]},
    "pull-text": {"image_pull_secrets": "a,b"},
    "account": {"service_account_name": "trainer", "automount_service_account_token": False},
    "init": {
        "init_containers": [
            k8s.V1Container(name="last", image="last:1", args=["now"]),
            k8s.V1Container(name="fetch", image="fetch:1", env=[k8s.V1EnvVar(name="B", value="2")]),
        ]
    },
    "security": {
        "security_context": k8s.V1PodSecurityContext(run_as_user=0, supplemental_groups=[4]),
        "container_security_context": k8s.V1SecurityContext(
            privileged=False, capabilities=k8s.V1Capabilities(add=["IPC_LOCK"])
        ),
    },
    "security-dicts": {
        "security_context": {"runAsUser": 1000},
        "container_security_context": {"readOnlyRootFilesystem": True},
    },
    "python-names": {
        "security_context": {"run_as_user": 1000, "se_linux_options": {"level": "s0"}},
        "init_containers": [{"name": "i", "image": "i:1", "ports": [{"container_port": 1, "host_ip": "::"}]}],
    }
    if TAKES_DICTS
    else {},
    "ports": {"ports": [k8s.V1ContainerPort(name="http", container_port=80)]},
    "network": {
        "hostnetwork": True,
        "dnspolicy": "None",
        "dns_config": k8s.V1PodDNSConfig(options=[k8s.V1PodDNSConfigOption(name="ndots", value="2")]),
        "host_aliases": [k8s.V1HostAlias(ip="192.0.2.1", hostnames=["db"])],
        "hostname": "one",
        "subdomain": "many",
    },
    "ending": {
        "termination_grace_period": 120,
        "active_deadline_seconds": 3600,
        "termination_message_policy": "File",
    },
    "classes": {"runtime_class_name": "nvidia", "schedulername": "volcano", "priority_class_name": "high"},
    "metadata": {
        "name": "given",
        "namespace": "given",
        "labels": {"tier": "{{ ds }}"},
        "annotations": {"note": "{{ ds }}"},
    },
    "main-container": {"base_container_name": "trainer"},
    "fixed-name": {"name": "fixed", "random_name_suffix": False},
}
COMPARED = {name for arguments in (*SOURCES.values(), *EXTRAS.values()) for name in arguments}
WITHOUT_EFFECT = {
    "base_container_status_polling_interval": 5,
    "container_logs": ["base"],
    "container_name_log_prefix_enabled": False,
    "durable": False,
    "init_container_logs": True,
    "is_delete_operator_pod": True,
    "log_events_on_failure": True,
    "log_events_on_startup": False,
    "log_pod_spec_on_failure": False,
    "logging_interval": 5,
    "reattach_on_restart": False,
    "startup_check_interval_seconds": 1,
    "trigger_kwargs": {"a": 1},
    "xcom_sidecar_container_security_context": {"runAsUser": 1},
}
#: Those of every kind of job. test_job.py has them.
FOLLOWING = (
    *("deferrable", "do_xcom_push", "get_logs", "on_finish_action", "on_kill_action", "poll_interval"),
    *("schedule_timeout_seconds", "skip_on_exit_code", "startup_timeout_seconds"),
)


@pytest.fixture(autouse=True)
def default_connection(monkeypatch):
    extra = {"namespace": "from-connection"}
    connection = {"conn_type": "kubernetes", "extra": extra}
    monkeypatch.setenv("AIRFLOW_CONN_KUBERNETES_DEFAULT", json.dumps(connection))


def combinations():
    """Each extra with an image and over a template, each source alone, and some of all."""
    for extra in EXTRAS:
        yield from (("image", extra), ("dict", extra))
    for number, source in enumerate(SOURCES):
        yield from ((source,), (source, *random.Random(number).sample(sorted(EXTRAS), 14)))


def comparable(pod, *, message_policy):
    """Without the differences that docs/from-kubernetes-pod-operator.md lists."""
    pod = json.loads(re.sub(r"secretvol[-0-9a-z]+", "secretvol", json.dumps(pod)))
    theirs = {"kubernetes_pod_operator", "airflow_version", "airflow_kpo_in_cluster"}
    for field in ("labels", "annotations"):
        pairs = pod["metadata"].get(field, {}).items()
        pod["metadata"][field] = {
            key: value
            for key, value in pairs
            if key not in OUR_LABELS | theirs
            and not key.startswith((PREFIX, "karpenter", "cluster-autoscaler"))
        }
    if not message_policy:
        for container in pod["spec"]["containers"]:
            container.pop("terminationMessagePolicy", None)
    for container in (*pod["spec"].get("initContainers", ()), *pod["spec"]["containers"][1:]):
        container.pop("terminationMessagePolicy", None)
    for container in (*pod["spec"].get("initContainers", ()), *pod["spec"]["containers"]):
        container["env"] = [
            each
            for each in container.get("env", ())
            if not each["name"].startswith(("AIRFLOW_", "PYTHONUNB"))
        ]
    pod["spec"].setdefault("hostNetwork", False)
    return without_blanks({"metadata": pod["metadata"], "spec": pod["spec"]})


def without_blanks(value):
    if isinstance(value, dict):
        return {key: without_blanks(item) for key, item in value.items() if item not in ([], {})}
    return [without_blanks(item) for item in value] if isinstance(value, list) else value


@pytest.mark.skipif(
    not hasattr(PodGenerator, "reconcile_init_containers"), reason="older pod operators build other pods"
)
@pytest.mark.parametrize("names", combinations(), ids=lambda names: "+".join(names[:3]))
def test_the_same_arguments_give_the_same_pod(names, tmp_path, monkeypatch):
    monkeypatch.setattr(KubernetesPodOperator, "hook", OfflineHook(), raising=False)
    arguments = {"task_id": "job", **SOURCES[names[0]]}
    for name in names[1:]:
        arguments |= {key: value for key, value in EXTRAS[name].items() if key in THEIRS}
    if "pod_template_file" in arguments:
        (tmp_path / "2026-01-31.yaml").write_text(yaml.safe_dump(TEMPLATE))
        arguments["pod_template_file"] = str(tmp_path / "{{ ds }}.yaml")

    theirs = KubernetesPodOperator(**copy.deepcopy(arguments))
    theirs.render_template_fields(context := context_of(theirs))
    expected = PodGenerator.serialize_pod(theirs.build_pod_request_obj(context))
    ours = Rendered(VolcanoJobOperator(**arguments, replicas=3))

    [found], job = ours.templates, ours.job
    # The job has the name, the namespace and the priority, and hands them on to its pods.
    name, namespace = (expected["metadata"].pop(field) for field in ("name", "namespace"))
    assert job["metadata"]["namespace"] == namespace
    if arguments.get("random_name_suffix", True):
        assert job["metadata"]["name"].rpartition("-")[0] == name.rpartition("-")[0]
    else:
        assert job["metadata"]["name"] == name
    if priority := job["spec"].get("priorityClassName"):
        found["spec"].setdefault("priorityClassName", priority)
    given = {"message_policy": "termination_message_policy" in arguments}
    assert comparable(found, **given) == comparable(expected, **given)


class OfflineHook:
    """The pod operator's own hook connects to a cluster, only to label the pod."""

    is_in_cluster = False

    def get_namespace(self):
        return "from-connection"


def test_every_argument_of_the_pod_operator_is_taken_and_tested():
    assert THEIRS - parameters_of(VolcanoJobOperator).keys() == set()
    assert THEIRS - {*COMPARED, *CONNECTING, *REFUSED, *WITHOUT_EFFECT, *FOLLOWING} == set()


def test_the_arguments_without_effect_leave_the_job_as_it_is():
    plain, tuned = (
        Rendered(VolcanoJobOperator(task_id="job", image="a", **more)) for more in ({}, WITHOUT_EFFECT)
    )
    assert (tuned.job, tuned.warnings) == (plain.job, [])


def test_what_the_pod_operator_renders_is_rendered_here():
    unused = {"trigger_kwargs"}
    assert set(KubernetesPodOperator.template_fields) - set(VolcanoJobOperator.template_fields) <= unused


def test_the_page_names_every_argument_that_has_an_effect():
    names = (parameters_of(PodArgumentsOperator).keys() - parameters_of(VolcanoBaseOperator).keys()) & THEIRS
    assert [name for name in names - WITHOUT_EFFECT.keys() if f"`{name}`" not in PAGE.read_text()] == []
