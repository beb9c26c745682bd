"""Volcano's job plugins: what they add to a pod, and the objects that they bring along."""

from __future__ import annotations

import json
import re
from base64 import b64encode
from collections.abc import Iterator, Mapping

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat, PublicFormat

from airflow_volcano.sandbox.api.pods import containers

from .client import Api, Json, ResourceClient, dig, key
from .templates import mount, owned_by, pod_name


def companions(api: Api, job: Json) -> Iterator[tuple[ResourceClient, Json]]:
    namespace, name = key(job)
    if "svc" in job["spec"]["plugins"]:
        files = {f"{role.replace('-', '_')}.host": "\n".join(hosts) for role, hosts in _hosts(job).items()}
        yield (
            api.config_maps,
            {"metadata": owned_by(job, f"{name}-svc"), "data": files | _host_variables(job)},
        )
        selector = {"volcano.sh/job-name": name, "volcano.sh/job-namespace": namespace}
        yield (
            api.services,
            {"metadata": owned_by(job, name), "spec": {"clusterIP": "None", "selector": selector}},
        )
    if "ssh" in job["spec"]["plugins"]:
        yield api.secrets, {"metadata": owned_by(job, f"{name}-ssh"), "data": _ssh_files()}


def apply(pod: Json, job: Json, task: Json, index: int) -> Json:
    """Give a new pod the environment and the mounts of the job's plugins."""
    spec, name, plugins, role = pod["spec"], key(job)[1], job["spec"]["plugins"], task["name"]
    if "env" in plugins:
        _set(containers(spec), {"VK_TASK_INDEX": index, "VC_TASK_INDEX": index})
    if "ssh" in plugins:
        path = _flags(job, "ssh").get("ssh-key-file-path", "/root/.ssh")
        mount(spec, f"{name}-ssh", {"secret": {"secretName": f"{name}-ssh", "defaultMode": 0o600}}, path)
    if "svc" not in plugins:
        return pod
    spec["hostname"] = spec.get("hostname") or key(pod)[1]
    spec["subdomain"] = spec.get("subdomain") or name
    mount(spec, f"{name}-svc", {"configMap": {"name": f"{name}-svc"}}, "/etc/volcano")
    references = [
        {"name": variable, "valueFrom": {"configMapKeyRef": {"name": f"{name}-svc", "key": variable}}}
        for variable in _host_variables(job)
    ]
    for container in containers(spec):
        container["env"] = [*(container.get("env") or []), *references]
    if "pytorch" in plugins:
        _set(spec["containers"], _pytorch(job, role, index))
    if "tensorflow" in plugins:
        _set(spec["containers"], _tensorflow(job, role, index))
    if "mpi" in plugins:
        flags = _flags(job, "mpi")
        workers = _hosts(job).get(flags.get("worker", "worker"))
        if role == flags.get("master", "master") and workers is not None:
            _set(containers(spec), {"MPI_HOST": ",".join(workers)})
    return pod


def _pytorch(job: Json, role: str, index: int) -> Json:
    flags, hosts = _flags(job, "pytorch"), _hosts(job)
    master, worker = flags.get("master", "master"), flags.get("worker", "worker")
    if not hosts.get(master):
        return {}
    ranks = {master: 0, worker: index + 1}
    return {
        "MASTER_ADDR": hosts[master][0],
        "MASTER_PORT": flags.get("port", 23456),
        "WORLD_SIZE": sum(task["replicas"] for task in job["spec"]["tasks"] if task["name"] in ranks),
        **({"RANK": ranks[role]} if role in ranks else {}),
    }


def _tensorflow(job: Json, role: str, index: int) -> Json:
    flags, hosts = _flags(job, "tensorflow"), _hosts(job)
    if [len(each) for each in hosts.values()] == [1]:
        return {}
    kinds = {flags.get(kind, kind): kind for kind in ("ps", "worker", "chief", "evaluator")}
    port = flags.get("port", 2222)
    cluster = {kinds[name]: [f"{host}:{port}" for host in hosts[name]] for name in kinds if name in hosts}
    config = {"cluster": cluster, "task": {"type": kinds.get(role, "worker"), "index": index}}
    return {"TF_CONFIG": json.dumps(config, separators=(",", ":"))}


def _flags(job: Json, plugin: str) -> dict[str, str]:
    return dict(re.findall(r"--?([\w-]+)[= ]([^\s-]\S*)", " ".join(job["spec"]["plugins"][plugin] or [])))


def _hosts(job: Json) -> dict[str, list[str]]:
    hosts = {}
    for task in job["spec"]["tasks"]:
        fixed, domain = (dig(task, "template", "spec", part) for part in ("hostname", "subdomain"))
        names = [fixed] if fixed else [pod_name(job, task, index) for index in range(task["replicas"])]
        hosts[task["name"]] = [f"{name}.{domain or key(job)[1]}" for name in names]
    return hosts


def _host_variables(job: Json) -> dict[str, str]:
    variables: dict[str, str] = {}
    for role, hosts in _hosts(job).items():
        stem = f"VC_{role.replace('-', '_').upper()}"
        variables |= {f"{stem}_HOSTS": ",".join(hosts), f"{stem}_NUM": str(len(hosts))}
    return variables


def _ssh_files() -> dict[str, str]:
    private = Ed25519PrivateKey.generate()
    public = private.public_key().public_bytes(Encoding.OpenSSH, PublicFormat.OpenSSH)
    files = {
        "id_rsa": private.private_bytes(Encoding.PEM, PrivateFormat.OpenSSH, NoEncryption()),
        "id_rsa.pub": public,
        "authorized_keys": public,
        "config": b"StrictHostKeyChecking no\nUserKnownHostsFile /dev/null\n",
    }
    return {name: b64encode(content).decode() for name, content in files.items()}


def _set(targets: list[Json], variables: Mapping[str, object]) -> None:
    added = [{"name": name, "value": str(value)} for name, value in variables.items()]
    for container in targets:
        container["env"] = [*(container.get("env") or []), *added]
