"""An indexed Job from the operator's arguments."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

from airflow_volcano.errors import SpecError
from airflow_volcano.spec import Obj
from airflow_volcano.spec.parse.scalars import as_integer, as_text
from airflow_volcano.spec.pods.arguments import combined
from airflow_volcano.spec.quoting import quoted
from airflow_volcano.spec.request import POD_ARGUMENTS, JobRequest, count_problems
from airflow_volcano.spec.roles import BASE_CONTAINER, pod_template

API_VERSION, KIND = "batch/v1", "Job"
#: Kubernetes' own default is 1. With no limit, every shard would be a pod for the scheduler to look at.
DEFAULT_PARALLELISM = 64
#: Each argument's field.
FIELDS = {
    "completions": "completions",
    "parallelism": "parallelism",
    "backoff_limit_per_index": "backoffLimitPerIndex",
    "max_failed_indexes": "maxFailedIndexes",
    "backoff_limit": "backoffLimit",
    "ttl_seconds_after_finished": "ttlSecondsAfterFinished",
}
ARGUMENTS = (*FIELDS, "completion_mode")


@dataclass(frozen=True, kw_only=True)
class BatchRequest(JobRequest):
    """With the arguments that only this kind has."""

    outline: ClassVar[Sequence[Obj]] = ({"apiVersion": API_VERSION, "kind": KIND},)
    completions: int | str | None = None
    parallelism: int | str | None = None
    backoff_limit_per_index: int | str | None = None
    max_failed_indexes: int | str | None = None
    backoff_limit: int | str | None = None
    ttl_seconds_after_finished: int | str | None = None
    completion_mode: str | None = None


def build_spec(request: BatchRequest) -> Obj:
    given = {name: value for name in FIELDS if (value := getattr(request, name)) is not None}
    problems: list[str] = []
    for name, value in given.items():
        if name in ("completions", "parallelism"):
            problems += count_problems(name, value)
        elif (number := as_integer(value)) is None or number < 0:
            problems.append(f"{name}: must be a whole number, 0 or more, not {quoted(value)}")
    try:
        template = _template(request)
    except SpecError as error:
        problems += error.problems
    if problems:
        raise SpecError(*problems)
    spec: Obj = {FIELDS[name]: as_integer(value) for name, value in given.items()}
    spec.setdefault("parallelism", min(spec["completions"], DEFAULT_PARALLELISM))
    spec["completionMode"] = request.completion_mode or "Indexed"
    if spec["completionMode"] == "Indexed" and "backoffLimit" not in spec:
        spec.setdefault("backoffLimitPerIndex", 0)
    return {**spec, "template": template}


def _template(request: JobRequest) -> Obj:
    main = as_text(request.base_container_name or BASE_CONTAINER)
    own = pod_template(**{name: getattr(request, name) for name in POD_ARGUMENTS}, main=main)
    template = combined(request.base_template, own, request.pod_additions)
    pod = template["spec"]
    pod.setdefault("restartPolicy", "Never")
    # The controller waits for every container, but not for a native sidecar.
    if helpers := pod["containers"][1:]:
        sidecars = [{**container, "restartPolicy": "Always"} for container in helpers]
        pod.update(
            containers=pod["containers"][:1], initContainers=[*pod.get("initContainers", ()), *sidecars]
        )
    return template
