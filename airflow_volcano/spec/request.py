"""The operator's arguments that shape a job, and what can be wrong with each by itself."""

from __future__ import annotations

import os
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, fields
from numbers import Real
from typing import Any, ClassVar, Protocol, TypeVar

from airflow_volcano.errors import SpecError
from airflow_volcano.spec import Obj
from airflow_volcano.spec.identity import OUR_LABELS
from airflow_volcano.spec.limits import MAX_PODS
from airflow_volcano.spec.parse.merge import merge
from airflow_volcano.spec.parse.scalars import as_integer, model_fields, normalise
from airflow_volcano.spec.pods import checks as pod_checks
from airflow_volcano.spec.pods.arguments import WHOLE_PODS
from airflow_volcano.spec.quoting import quoted
from airflow_volcano.spec.roles import Role
from airflow_volcano.spec.schema.language import TEXT_MAP
from airflow_volcano.spec.schema.shape import TOPOLOGY, Findings, conform

#: The arguments that describe a pod. A `Role` has them too.
POD_ARGUMENTS = ("image", "cmds", "arguments", "env_vars", "container_resources", "pod_template")
#: The file in which a container leaves the task's result.
RESULT_PATH = "/airflow/xcom/return.json"
MESSAGE_PATH = "/dev/termination-log"
BUILD_ARGUMENTS = (*POD_ARGUMENTS, "replicas", "roles", "base_pod", "base_container_name")


@dataclass(frozen=True, kw_only=True)
class JobRequest:
    """The arguments once rendered, so numbers may be strings. `documents` is a parsed manifest."""

    documents: list[Obj] | None = None
    image: str | None = None
    cmds: Sequence[Any] | None = None
    arguments: Sequence[Any] | None = None
    env_vars: Mapping[str, Any] | Sequence[Any] | None = None
    replicas: int | str | None = None
    container_resources: Any = None
    pod_template: Any = None
    #: What the pod operator's arguments give: a template to start from, and a pod spec to add at the end.
    base_pod: Obj | None = None
    pod_additions: Obj | None = None
    base_container_name: str | None = None
    roles: Sequence[Role | Mapping[str, Any]] | None = None
    overrides: Mapping[str, Any] | None = None
    framework: str | None = None
    labels: Mapping[str, Any] | None = None
    annotations: Mapping[str, Any] | None = None
    queue_name: str | None = None
    #: The connection's queue, for a job that names none.
    default_queue: str | None = None
    priority_class_name: str | None = None
    min_available: int | str | None = None
    network_topology: Mapping[str, Any] | None = None
    allow_failed_pods: bool | int = False
    result_file: bool = False
    #: Without a manifest: the type of the job that is built, unless that is Volcano's own.
    outline: ClassVar[Sequence[Obj]] = ()

    @property
    def base_template(self) -> Obj | None:
        """`base_pod` without what the job decides: its pods' names, namespace and priority."""
        decided = {
            "metadata": dict.fromkeys(("name", "generateName", "namespace")),
            "spec": {"priorityClassName": None} if self.priority_class_name else {},
        }
        return self.base_pod and merge(self.base_pod, decided)

    def widened(self, wider: type[R]) -> R:
        """The same request, as that of a kind which takes more arguments."""
        return wider(**{field.name: getattr(self, field.name) for field in fields(self)})


R = TypeVar("R", bound=JobRequest)


class Cluster(Protocol):
    """What a kind may ask of the cluster while it builds a job. `namespace` is the manifest's own."""

    def get(self, api_version: str, kind: str, namespace: str | None, name: str) -> Obj | None: ...

    def dry_run(self, obj: Obj, namespace: str | None) -> Obj:
        """The object as the server would store it. Raises if the server refuses it."""

    def namespace(self, namespace: str | None) -> str: ...


@dataclass(frozen=True)
class Placement:
    """The arguments that apply to a job from any source, as the fields that they set."""

    spec: Obj
    metadata: Obj
    framework: str | None

    @classmethod
    def of(cls, request: JobRequest, findings: Findings, frameworks: Collection[str] = ()) -> Placement:
        """Leaves out each argument that is wrong, and says so in `findings`."""

        def take(argument: str, field: str, shape: Any, check: Any) -> Obj:
            before = len(findings.problems)
            try:
                value = normalise(getattr(request, argument), argument, field=field)
            except SpecError as error:
                findings.problems.extend(error.problems)
                return {}
            if value is not None and (value := conform(value, shape, argument, findings)) is not None:
                findings.problems.extend(check(argument, value))
            return {field: value} if value is not None and len(findings.problems) == before else {}

        framework = take(
            "framework", "name", str, lambda path, name: pod_checks.one_of(path, name, frameworks)
        )
        return cls(
            spec=take("queue_name", "queue", str, pod_checks.queue)
            | take("priority_class_name", "priorityClassName", str, pod_checks.object_name)
            | take("min_available", "minAvailable", int, count_problems)
            | take("network_topology", "networkTopology", TOPOLOGY, pod_checks.topology),
            metadata=take("labels", "labels", TEXT_MAP, _label_problems)
            | take("annotations", "annotations", TEXT_MAP, pod_checks.annotation_pairs),
            framework=framework.get("name"),
        )


def refuse_arguments(request: JobRequest, kind: str, *names: str) -> None:
    """Raise for those of the named arguments that are set, since a job of this kind would ignore them."""
    if given := [name for name in names if getattr(request, name)]:
        raise SpecError(
            *(
                f"{name.replace('result_file', 'do_xcom_push')}: does not apply to a {kind}; leave it out"
                for name in given
            )
        )


def count_problems(path: str, value: object, least: int = 1) -> Iterator[str]:
    if (count := as_integer(value)) is None or count < least:
        yield f"{path}: must be a whole number, at least {least}, not {quoted(value)}"
    elif count > MAX_PODS:
        yield f"{path}: is {count:,}, but a job may have at most {MAX_PODS:,} pods"


def source_problems(given: Collection[str]) -> Iterator[str]:
    """`given` holds the names of the arguments that are set."""
    ready_made = [name for name in ("manifest", "job_template") if name in given]
    building = [name for name in (*BUILD_ARGUMENTS, *WHOLE_PODS) if name in given]
    if len(ready_made) > 1:
        yield "give manifest or job_template, not both"
    if ready_made and building:
        yield (
            f"{', '.join(building)} would be ignored, because {ready_made[0]} says what runs; "
            "change that job with overrides"
        )
    if not ready_made and not {"image", "roles", "pod_template", "base_pod", *WHOLE_PODS} & set(given):
        yield "nothing to run: give image (or roles with images), manifest or job_template"


def is_secret(value: object) -> bool:
    """Whether it is a `Secret` of cncf.kubernetes. To import that class would load the Kubernetes client."""
    return hasattr(value, "deploy_type")


def is_settled(value: object, depth: int = 0) -> bool:
    """Whether `value` is already what the task will see: it holds no Jinja and no XComArg."""
    value = model_fields(value)
    if isinstance(value, str | os.PathLike):
        return not re.search(r"\{[{%#]", str(value))
    if isinstance(value, Role) or is_secret(value):
        value = vars(value)
    if isinstance(value, dict):
        value = [*value, *value.values()]
    if isinstance(value, list | tuple):
        return depth < 32 and all(is_settled(item, depth + 1) for item in value)
    return value is None or isinstance(value, Real | bytes | set)


def _label_problems(path: str, labels: Mapping[str, str]) -> Iterator[str]:
    yield from pod_checks.label_pairs(path, labels)
    for key in sorted(OUR_LABELS & labels.keys()):
        yield f"{path}.{key}: is reserved: it ties the job to its Airflow task"
