"""From the arguments of KubernetesPodOperator to a pod template, by that operator's rules.

Its own merging needs the Kubernetes client, which a DAG file must not load, and loses each field that is
newer than the client. So the rules are written here, and a test compares the two operators' pods.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from copy import deepcopy
from typing import Any

from airflow_volcano.errors import SpecError
from airflow_volcano.spec import Obj
from airflow_volcano.spec.names import digest
from airflow_volcano.spec.parse.scalars import model_fields, normalise
from airflow_volcano.spec.pods import checks as pod_checks
from airflow_volcano.spec.quoting import whole
from airflow_volcano.spec.schema.core import CONTAINER, POD, POD_TEMPLATE
from airflow_volcano.spec.schema.language import MapOf, entry_of, field_of
from airflow_volcano.spec.schema.shape import Findings, conform, raise_for

#: Each argument's field in the pod's spec.
_POD_FIELDS = {
    "active_deadline_seconds": "activeDeadlineSeconds",
    "affinity": "affinity",
    "automount_service_account_token": "automountServiceAccountToken",
    "dns_config": "dnsConfig",
    "dnspolicy": "dnsPolicy",
    "host_aliases": "hostAliases",
    "hostname": "hostname",
    "hostnetwork": "hostNetwork",
    "image_pull_secrets": "imagePullSecrets",
    "init_containers": "initContainers",
    "node_selector": "nodeSelector",
    "runtime_class_name": "runtimeClassName",
    "schedulername": "schedulerName",
    "security_context": "securityContext",
    "service_account_name": "serviceAccountName",
    "subdomain": "subdomain",
    "termination_grace_period": "terminationGracePeriodSeconds",
    "tolerations": "tolerations",
    "volumes": "volumes",
}
#: Each argument's field in the main container. Where two share a field, the later one's entries come last.
_CONTAINER_FIELDS = {
    "container_security_context": "securityContext",
    "env_from": "envFrom",
    "configmaps": "envFrom",
    "image_pull_policy": "imagePullPolicy",
    "pod_runtime_info_envs": "env",
    "ports": "ports",
    "termination_message_policy": "terminationMessagePolicy",
    "volume_mounts": "volumeMounts",
}
#: The arguments that add to a pod, wherever that pod comes from.
ADDING = (*_POD_FIELDS, *_CONTAINER_FIELDS, "secrets")
#: The arguments that give a whole pod to start from.
WHOLE_PODS = ("pod_template_file", "pod_template_dict", "full_pod_spec")

_APPENDED = frozenset({"env", "envFrom", "ports", "volumeDevices", "volumeMounts", "volumes"})
_EMPTY: tuple[object, ...] = (None, "", [], {})
_ACRONYMS = frozenset({"api", "fqdn", "ip", "ipc", "pid"})


def additions(arguments: Mapping[str, Any]) -> Obj | None:
    """What the `ADDING` arguments add to a pod: a pod spec, with one container that has no name."""
    findings = Findings()
    pod: Obj = {}
    container: Obj = {}
    for holder, fields, shape in (
        (pod, _POD_FIELDS, POD),
        (container, _CONTAINER_FIELDS, CONTAINER),
    ):
        for name, field in fields.items():
            value = _checked(_spelt_out(name, arguments.get(name)), name, shape[field], findings)
            if value is not None:
                holder.update(_overlay(holder, {field: value}))
    for field, entry in _secret_entries(arguments.get("secrets") or (), findings):
        holder = pod if field == "volumes" else container
        holder.setdefault(field, []).extend(normalise([entry], "secrets", field=field))
    raise_for(findings)
    return {**pod, "containers": [container]} if pod or container else None


def base_pod(arguments: Mapping[str, Any]) -> Obj | None:
    """The template that the `WHOLE_PODS` arguments give. `pod_template_file` holds the file's object."""
    template_source = "pod_template_file" if arguments.get("pod_template_file") else "pod_template_dict"
    pods = [
        _as_template(arguments[name], name)
        for name in (template_source, "full_pod_spec")
        if arguments.get(name)
    ]
    if not pods:
        return None
    first, last = pods[0], pods[-1]
    pod = first if first is last else _overlay(_with_names(first, _containers(last)), last)
    # A template often leaves Kubernetes' default, Always, with which a pod never ends.
    pod.get("spec", {}).pop("restartPolicy", None)
    return pod


def combined(base: Obj | None, template: Obj, added: Obj | None) -> Obj:
    """A new template from these three, of which the later wins. A pod's first container is its main one."""
    if not base and not added:
        return template
    findings = Findings()
    template = conform(template, POD_TEMPLATE, "pod_template", findings)
    raise_for(findings)
    main = _containers(template)[:1]
    pod = _overlay(_with_names(base or {}, main), template)
    return deepcopy(_overlay(pod, _with_names({"spec": added or {}}, main)))


def add_to(template: Obj, added: Obj) -> None:
    """Change, in place, a pod template that has been checked already."""
    # Some kinds fill a template's gaps themselves, so only what the arguments broke counts.
    known = set(pod_checks.template("pod", template))
    template.update(combined(None, template, added))
    if problems := [text for text in pod_checks.template("pod", template) if text not in known]:
        raise SpecError(*(f"with the pod arguments added, {text}" for text in problems))


def _overlay(under: Obj, over: Obj) -> Obj:
    """Of a pod, its metadata, its spec or a container. Most fields are replaced whole."""
    merged = dict(under)
    for field, value in over.items():
        if field not in under:
            merged[field] = value
        elif field in ("metadata", "spec"):
            merged[field] = _overlay(under[field], value)
        elif field in ("labels", "annotations"):
            merged[field] = under[field] | value
        elif field in _APPENDED:
            merged[field] = under[field] + value
        elif field in ("containers", "initContainers"):
            changes = {container.get("name"): container for container in value}
            changed = [_overlay(old, changes.get(old.get("name"), {})) for old in under[field]]
            names = {container.get("name") for container in changed}
            merged[field] = changed + [new for new in value if new.get("name") not in names]
        elif value not in _EMPTY:
            merged[field] = value
    return merged


def _containers(pod: Obj) -> list[Obj]:
    return list(pod.get("spec", {}).get("containers", ()))


def _with_names(pod: Obj, others: Sequence[Obj]) -> Obj:
    """A copy whose containers are named as the `others`, by position, so that each merges with its own."""
    pod = deepcopy(pod)
    for container, other in zip(_containers(pod), others, strict=False):
        container["name"] = other.get("name", "")
    return pod


def _as_template(pod: object, name: str) -> Obj:
    findings = Findings()
    shape = {**POD_TEMPLATE, "apiVersion": str, "kind": str, "status": dict}
    fields = _checked(pod, name, shape, findings) or {}
    if (kind := fields.get("kind", "Pod")) != "Pod":
        raise SpecError(f"{name}: holds a {whole(kind)}, but must hold a Pod. Give a whole job as manifest.")
    findings.problems.extend(
        f"{name}.{whole(field)}: unknown field; a Pod has metadata and spec"
        for field in fields
        if field not in shape
    )
    raise_for(findings)
    return {part: fields[part] for part in POD_TEMPLATE if part in fields}


def _checked(value: object, name: str, shape: Any, findings: Findings) -> Any:
    """An argument as JSON of the right shape, or None."""
    if value is None:
        return None
    try:
        value = normalise(_camel_case(normalise(value, name, shape=shape), shape), name, shape=shape)
    except SpecError as error:
        findings.problems.extend(error.problems)
        return None
    return None if value in _EMPTY else conform(value, shape, name, findings)


def _spelt_out(name: str, value: Any) -> Any:
    """The pod operator's short forms, in Kubernetes' long ones."""
    if name == "hostnetwork":
        return value or None  # False is that operator's default, so it leaves a template's choice alone.
    if name == "image_pull_secrets" and isinstance(value, str):
        value = [secret.strip() for secret in value.split(",") if secret.strip()]
    if not isinstance(value, list | tuple):
        return value
    if name == "configmaps":
        return [{"configMapRef": {"name": entry}} for entry in value]
    if name == "image_pull_secrets":
        return [{"name": entry} if isinstance(entry, str) else entry for entry in value]
    return [entry.to_k8s_client_obj() if hasattr(entry, "to_k8s_client_obj") else entry for entry in value]


def _camel_case(value: Any, shape: Any) -> Any:
    """Where the client takes a dict for a model, it takes Python's names too, such as `run_as_user`."""
    if isinstance(value, list):
        return [_camel_case(item, entry_of(shape)) for item in value]
    if not isinstance(value, dict) or isinstance(shape, MapOf):
        return value
    names = {key: re.sub(r"_([a-z0-9]+)", _capitalised, key.strip("_")) for key in value}
    return {names[key]: _camel_case(item, field_of(shape, names[key])) for key, item in value.items()}


def _capitalised(word: re.Match[str]) -> str:
    return word[1].upper() if word[1] in _ACRONYMS else word[1].capitalize()


def _secret_entries(secrets: Any, findings: Findings) -> Iterator[tuple[str, Any]]:
    """For each of cncf.kubernetes' `Secret` objects, the lists that it adds to, with the entries."""
    if not isinstance(secrets, list | tuple) or not all(hasattr(each, "deploy_type") for each in secrets):
        # Without the value, which might be a password that was put here by mistake.
        findings.problems.append("secrets: must be a list of airflow.providers.cncf.kubernetes.secret.Secret")
        return
    for secret in secrets:
        if secret.deploy_type == "volume":
            volume, mount = map(model_fields, secret.to_volume_secret())
            # Its own name for the volume is random, and a retry adopts only a job that is the same.
            name = {"name": f"secretvol{digest(secret.secret, secret.deploy_target, length=12)}"}
            yield from (("volumes", volume | name), ("volumeMounts", mount | name))
        elif secret.key is None:
            yield "envFrom", secret.to_env_from_secret()
        else:
            yield "env", secret.to_env_secret()
