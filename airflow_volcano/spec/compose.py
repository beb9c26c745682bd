"""The steps that kinds share on their way from arguments to a checked job."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping
from typing import Any

from airflow_volcano.spec import Obj
from airflow_volcano.spec.bundle import job_shape
from airflow_volcano.spec.identity import forget_earlier_stamp
from airflow_volcano.spec.parse.merge import merge
from airflow_volcano.spec.pods import checks as pod_checks
from airflow_volcano.spec.request import MESSAGE_PATH, RESULT_PATH
from airflow_volcano.spec.schema.shape import Findings, conform, raise_for

QUEUE_ANNOTATION = "scheduling.volcano.sh/queue-name"
GROUP_ANNOTATION = "scheduling.k8s.io/group-name"


def source_problems(given: Collection[str], building: Collection[str], needed: str) -> Iterator[str]:
    """`given` names the arguments that are set, and `building` those that stand in for a manifest."""
    if "manifest" not in given and needed not in given:
        yield f"nothing to run: give {needed} or manifest"
    elif "manifest" in given and (ignored := [name for name in building if name in given]):
        yield (
            f"{', '.join(ignored)} would be ignored, because manifest says what runs; "
            "change that job with overrides"
        )


def shaped(job: Obj, spec_shape: Obj, findings: Findings) -> Obj:
    """A copy whose types later steps can trust. Raises if they can't."""
    job = {"metadata": {}, "spec": {}, **conform(job, job_shape(spec_shape), "", findings)}
    forget_earlier_stamp(job["metadata"])
    raise_for(findings)
    return job


def overridden(job: Obj, overrides: Mapping[str, Any] | None, spec_shape: Obj, findings: Findings) -> Obj:
    merged = shaped(merge(job, overrides, shape=job_shape(spec_shape)), spec_shape, findings)
    if any(merged.get(field) != job[field] for field in ("apiVersion", "kind")):
        findings.problems.append("overrides: can't change apiVersion or kind")
    findings.problems.extend(pod_checks.metadata("metadata", merged["metadata"]))
    return merged


def tag(holder: Obj, metadata: Mapping[str, Mapping[str, str]]) -> None:
    """Add labels and annotations to a job or a pod template."""
    for field, pairs in metadata.items():
        if pairs:
            holder.setdefault("metadata", {}).setdefault(field, {}).update(pairs)


def ask_for_result(role: str, template: Mapping[str, Any]) -> Iterator[str]:
    """Make the first container's result file its termination message. Yields what stands in the way."""
    container = template["spec"]["containers"][0]
    if container.get("terminationMessagePath") in (None, MESSAGE_PATH, RESULT_PATH):
        container["terminationMessagePath"] = RESULT_PATH
    else:
        yield f"do_xcom_push: needs the terminationMessagePath of {role} for {RESULT_PATH}; remove one"


def is_volcano(scheduler_name: str | None) -> bool:
    """Volcano can be installed under another name, such as volcano-gpu."""
    return "volcano" in (scheduler_name or "")
