"""The fields that a job and a pod may have. Below the level that is spelt out here, anything goes."""

from __future__ import annotations

from typing import Any

from airflow_volcano.sandbox.api.kinds import JOB, POD, Kind, Obj


class Struct:
    """A shape is a Struct, `[shape]` for a list, `{str: shape}` for a map, a type, or None for anything."""

    def __init__(self, title: str, untyped: str = "", /, **typed: Any) -> None:
        self.title = title
        self.fields = {**dict.fromkeys(untyped.split()), **typed}


_METADATA = Struct(
    "ObjectMeta",
    "creationTimestamp deletionGracePeriodSeconds deletionTimestamp generation managedFields selfLink",
    **dict.fromkeys(("name", "generateName", "namespace", "resourceVersion", "uid"), str),
    labels={str: str},
    annotations={str: str},
    finalizers=[str],
    ownerReferences=[dict],
)
_CONTAINER = Struct(
    "Container",
    "envFrom imagePullPolicy lifecycle livenessProbe ports readinessProbe resizePolicy restartPolicy "
    "restartPolicyRules securityContext startupProbe stdin stdinOnce terminationMessagePath "
    "terminationMessagePolicy tty volumeDevices workingDir",
    name=str,
    image=str,
    command=[str],
    args=[str],
    env=[Struct("EnvVar", name=str, value=str, valueFrom=dict)],
    resources=Struct("ResourceRequirements", "claims", requests=dict, limits=dict),
    volumeMounts=[dict],
)
_POD_SPEC = Struct(
    "PodSpec",
    "activeDeadlineSeconds affinity automountServiceAccountToken dnsConfig dnsPolicy enableServiceLinks "
    "ephemeralContainers hostAliases hostIPC hostNetwork hostPID hostUsers hostname hostnameOverride "
    "imagePullSecrets nodeName os overhead preemptionPolicy priority priorityClassName readinessGates "
    "resourceClaims resources restartPolicy runtimeClassName schedulerName schedulingGates securityContext "
    "serviceAccount serviceAccountName setHostnameAsFQDN shareProcessNamespace subdomain "
    "topologySpreadConstraints",
    containers=[_CONTAINER],
    initContainers=[_CONTAINER],
    nodeSelector={str: str},
    terminationGracePeriodSeconds=int,
    tolerations=[dict],
    volumes=[dict],
)
_POLICY = Struct("LifecyclePolicy", action=str, event=str, events=[str], exitCode=int, timeout=str)
_TOPOLOGY = Struct("NetworkTopologySpec", mode=str, highestTierAllowed=int, highestTierName=str)
_TASK = Struct(
    "TaskSpec",
    **dict.fromkeys(("replicas", "minAvailable", "maxRetry"), int),
    name=str,
    dependsOn=Struct("DependsOn", name=[str], iteration=str),
    partitionPolicy=Struct(
        "PartitionPolicySpec",
        **dict.fromkeys(("totalPartitions", "partitionSize", "minPartitions"), int),
        networkTopology=_TOPOLOGY,
    ),
    policies=[_POLICY],
    template=Struct("PodTemplateSpec", metadata=_METADATA, spec=_POD_SPEC),
    topologyPolicy=str,
)
_JOB_SPEC = Struct(
    "JobSpec",
    **dict.fromkeys(("minAvailable", "minSuccess", "maxRetry", "ttlSecondsAfterFinished"), int),
    **dict.fromkeys(("queue", "schedulerName", "priorityClassName", "runningEstimate"), str),
    networkTopology=_TOPOLOGY,
    plugins={str: [str]},
    policies=[_POLICY],
    tasks=[_TASK],
    volumes=[Struct("VolumeSpec", mountPath=str, volumeClaim=dict, volumeClaimName=str)],
)
SPECS = {JOB: _JOB_SPEC, POD: _POD_SPEC}
_JSON_NAMES = {dict: "object", list: "array", str: "string", int: "number", float: "number", bool: "bool"}
_GO_NAMES = {dict: "object", list: "array", str: "string", int: "int32"}


class WrongType(Exception):
    """A field holds a value of another type than its own."""


def decode(kind: Kind, body: Any) -> tuple[Obj, list[str]]:
    """A copy of the object without nulls and unknown fields, and the paths of the unknown fields."""
    unknown: list[str] = []

    def walk(value: Any, shape: Any, path: str, go_path: str) -> Any:
        wanted = dict if isinstance(shape, Struct) else shape if isinstance(shape, type) else type(shape)
        if shape is not None and type(value) is not wanted:
            raise WrongType(
                f"json: cannot unmarshal {_JSON_NAMES.get(type(value), 'null')} "
                f"into Go struct field {go_path} of type {_GO_NAMES[wanted]}"
            )
        if isinstance(value, list):
            inner = shape[0] if isinstance(shape, list) else None
            return [walk(item, inner, f"{path}[{index}]", go_path) for index, item in enumerate(value)]
        if not isinstance(value, dict):
            return value
        present = {key: item for key, item in value.items() if item is not None}
        if not isinstance(shape, Struct):
            inner = shape[str] if isinstance(shape, dict) else None
            return {key: walk(item, inner, f"{path}.{key}", go_path) for key, item in present.items()}
        unknown.extend(f"{path}.{key}"[1:] for key in present if key not in shape.fields)
        steps = go_path.split(".")[1:]
        return {
            key: walk(item, shape.fields[key], f"{path}.{key}", ".".join([shape.title, *steps, key]))
            for key, item in present.items()
            if key in shape.fields
        }

    others = "" if kind in SPECS or not isinstance(body, dict) else " ".join(body)
    typed = {"apiVersion": str, "kind": str, "metadata": _METADATA, "status": dict}
    shape = Struct(kind.name, others, **typed, spec=SPECS.get(kind, dict))
    return walk(body, shape, "", kind.name), unknown
