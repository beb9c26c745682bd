"""A RayJob's spec from an entrypoint, a head and worker groups."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass
from typing import Any

from airflow_volcano.errors import SpecError
from airflow_volcano.spec import Obj
from airflow_volcano.spec.parse.scalars import as_integer, as_text
from airflow_volcano.spec.quoting import listed, quoted, whole
from airflow_volcano.spec.request import JobRequest, count_problems
from airflow_volcano.spec.roles import BASE_CONTAINER, Role, pod_template
from airflow_volcano.spec.schema.shape import Findings, raise_for

_POD_ARGUMENTS = ("image", "env_vars", "container_resources", "pod_template")
BUILD_ARGUMENTS = (
    "entrypoint",
    *_POD_ARGUMENTS,
    "head",
    "workers",
    "max_workers",
    "runtime_env",
    "ray_version",
)
SUBMITTER_CONTAINER = "ray-job-submitter"
_VERSION = r"((\d{1,3})\.(\d{1,3})\.\d{1,3})"
#: What KubeRay gives a submitter.
_SUBMITTER_RESOURCES = {
    "requests": {"cpu": "500m", "memory": "200Mi"},
    "limits": {"cpu": "1", "memory": "1Gi"},
}
#: The fields of a Ray container that make no sense for a client of Ray.
_OF_A_SERVER = ("command", "args", "ports", "lifecycle", "livenessProbe", "readinessProbe", "startupProbe")
_FROM_THE_HEAD = ("image", "imagePullPolicy", "imagePullSecrets", "securityContext")


@dataclass(frozen=True, kw_only=True)
class RayRequest(JobRequest):
    entrypoint: str | None = None
    head: Role | Mapping[str, Any] | None = None
    workers: int | str | Sequence[Role | Mapping[str, Any]] | None = None
    max_workers: int | str | Mapping[str, Any] | None = None
    runtime_env: Mapping[str, Any] | None = None
    ray_version: str | None = None


def build_spec(request: RayRequest, findings: Findings) -> Obj:
    """Raises what is in `findings`, if the arguments add to it."""
    try:
        return _build(request, findings)
    except SpecError as error:
        raise SpecError(*dict.fromkeys([*findings.problems, *error.problems])) from None


def submitter_template(template: Obj, head: Obj) -> Obj:
    """A small pod that runs `ray job submit`, with the variables and volumes of `template`.

    It has the image of the head, and its security context, without which the namespace may refuse it.
    """
    template, head = deepcopy(template), deepcopy(head["spec"])
    pod = template["spec"]
    pod |= {key: value for key, value in head.items() if key in _FROM_THE_HEAD}
    container = {key: value for key, value in pod["containers"][0].items() if key not in _OF_A_SERVER}
    container |= {key: value for key, value in head["containers"][0].items() if key in _FROM_THE_HEAD}
    container |= {"name": SUBMITTER_CONTAINER, "resources": deepcopy(_SUBMITTER_RESOURCES)}
    # Any other container would keep the submitter's Job from completing.
    pod |= {"containers": [container], "restartPolicy": "Never"}
    pod.pop("resourceClaims", None)
    return template


def _build(request: RayRequest, findings: Findings) -> Obj:
    problems = findings.problems
    if not isinstance(request.entrypoint, str):
        problems.append(
            f'entrypoint: must be a command line, such as "python train.py", not {quoted(request.entrypoint)}'
        )
    shared = pod_template(**{name: getattr(request, name) for name in _POD_ARGUMENTS})

    def template_of(role: Role, origin: str) -> Obj:
        if role.cmds is not None or role.arguments is not None:
            problems.append(f"{origin}: takes no cmds or arguments, since its pods run `ray start`")
        arguments = {name: getattr(role, name) for name in _POD_ARGUMENTS}
        return _base_first(pod_template(**arguments, defaults=shared, prefix=f"{origin}."))

    given = request.head or {}
    head = Role.of({"name": "head", **given} if isinstance(given, Mapping) else given, "head")
    if head.replicas is not None and as_integer(head.replicas) != 1:
        problems.append("head.replicas: a Ray cluster has one head")
    cluster: Obj = {"headGroupSpec": {"template": template_of(head, "head")}, "workerGroupSpecs": []}
    roles = _worker_roles(request, problems)
    ceilings = _ceilings(request.max_workers, [as_text(role.name) for role in roles], problems)
    for index, role in enumerate(roles):
        name, count = as_text(role.name), 1 if role.replicas is None else as_integer(role.replicas)
        if role.replicas is not None:
            problems.extend(count_problems(f"workers[{index}].replicas", role.replicas, least=0))
        group = {"replicas": count, "minReplicas": count, "maxReplicas": ceilings.get(name, count)}
        template = template_of(role, f"workers[{index}]")
        cluster["workerGroupSpecs"].append({"groupName": name, **group, "template": template})
    if ceilings:
        cluster["enableInTreeAutoscaling"] = True

    submitter = submitter_template(_base_first(shared), cluster["headGroupSpec"]["template"])
    image = submitter["spec"]["containers"][0].get("image")
    if not image:
        problems.append("image: name an image that has Ray in it, such as rayproject/ray:2.61.0")
    cluster |= _by_version(request.ray_version, image or "", problems)
    spec = {"entrypoint": request.entrypoint, "rayClusterSpec": cluster, "submitterPodTemplate": submitter}
    if request.runtime_env is not None:
        spec["runtimeEnvYAML"] = _runtime_env(request.runtime_env)
    raise_for(findings)
    return spec


def _worker_roles(request: RayRequest, problems: list[str]) -> list[Role]:
    workers = request.workers
    if isinstance(workers, Sequence) and not isinstance(workers, str):
        return [Role.of(entry, f"workers[{index}]") for index, entry in enumerate(workers)]
    count = 0 if workers is None else as_integer(workers)
    if count is None or count < 0:
        problems.append(f"workers: must be a whole number or a list of Roles, not {quoted(workers)}")
        return []
    return [Role("worker", replicas=count)] if count or request.max_workers is not None else []


def _ceilings(given: object, names: Sequence[str], problems: list[str]) -> dict[str, int | None]:
    if given is None:
        return {}
    if not isinstance(given, Mapping):
        if len(names) != 1:
            problems.append(f"max_workers: with {len(names)} worker groups, give a dict of their names")
        problems.extend(count_problems("max_workers", given))
        return dict.fromkeys(names, as_integer(given))
    for name, count in given.items():
        if name not in names:
            problems.append(f"max_workers.{whole(name)}: is no worker group; those are {listed(names)}")
        problems.extend(count_problems(f"max_workers.{name}", count))
    return {name: as_integer(count) for name, count in given.items()}


def _by_version(given: object, image: str, problems: list[str]) -> Obj:
    if given is None:
        match = re.search(rf"(?:^|/)rayproject/[^:/]+:{_VERSION}", image)
    elif not (match := re.fullmatch(_VERSION, str(given))):
        problems.append(f'ray_version: must be text such as "2.61.0", not {quoted(given)}')
    if not match:
        return {}
    # Ray has tokens since 2.52, and 2.61 doesn't start without one. KubeRay makes it.
    has_tokens = (int(match[2]), int(match[3])) >= (2, 52)
    return {"rayVersion": match[1], **({"authOptions": {"mode": "token"}} if has_tokens else {})}


def _runtime_env(value: object) -> str:
    try:
        if isinstance(value, Mapping):
            return json.dumps(dict(value), ensure_ascii=False)
    except (TypeError, ValueError) as error:
        raise SpecError(f"runtime_env: {error}") from None
    raise SpecError(f'runtime_env: must be a dict, such as {{"pip": ["pandas"]}}, not {quoted(value)}')


def _base_first(template: Obj) -> Obj:
    """KubeRay runs Ray in a pod's first container."""
    template["spec"]["containers"].sort(key=lambda container: container.get("name") != BASE_CONTAINER)
    return template
