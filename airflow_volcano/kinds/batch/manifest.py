"""From a request to a checked Job whose pods are in a Volcano queue."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import fields
from typing import Any

from airflow_volcano.errors import SpecError
from airflow_volcano.kinds.batch.build import API_VERSION, ARGUMENTS, KIND, BatchRequest, build_spec
from airflow_volcano.kinds.batch.shape import JOB_SPEC
from airflow_volcano.spec import Obj
from airflow_volcano.spec.bundle import Bundle
from airflow_volcano.spec.compose import (
    GROUP_ANNOTATION,
    QUEUE_ANNOTATION,
    ask_for_result,
    is_volcano,
    overridden,
    shaped,
    tag,
)
from airflow_volcano.spec.pods import checks as pod_checks
from airflow_volcano.spec.quoting import quoted
from airflow_volcano.spec.request import JobRequest, Placement, is_settled, refuse_arguments, source_problems
from airflow_volcano.spec.schema.shape import Findings, raise_for

DISRUPTED = "DisruptionTarget"
_MIN_MEMBER = "scheduling.volcano.sh/group-min-member"
_OF_GANGS = ("replicas", "roles", "framework", "min_available", "allow_failed_pods", "network_topology")
#: The server adds these, and refuses a new job that has those of the one that it was exported from.
_SERVERS_LABELS = [
    f"{group}{name}" for group in ("", "batch.kubernetes.io/") for name in ("controller-uid", "job-name")
]


def compose(request: JobRequest) -> Bundle:
    refuse_arguments(request, f"{KIND} of {API_VERSION}", *_OF_GANGS)
    findings = Findings()
    placement = Placement.of(request, findings)
    if isinstance(request, BatchRequest):
        bundle = Bundle({"apiVersion": API_VERSION, "kind": KIND, "spec": build_spec(request)})
    else:
        bundle = Bundle.of(request.documents or (), [API_VERSION], KIND, JOB_SPEC)
    if isinstance(spec := bundle.job.get("spec"), dict) and "tasks" in spec:
        raise SpecError(
            "a Job with spec.tasks is Volcano's: its apiVersion must be batch.volcano.sh/v1alpha1"
        )
    job = shaped(bundle.job, JOB_SPEC, findings)
    _place(job, placement)
    job = overridden(job, request.overrides, JOB_SPEC, findings)
    spec = job["spec"]
    template = spec.setdefault("template", {})
    findings.problems.extend(pod_checks.template("spec.template", template))
    raise_for(findings)
    findings.notes.extend(_fill_omissions(job, request.default_queue))
    findings.problems.extend(_problems(job))
    if request.result_file and is_indexed(spec):
        findings.problems.append("do_xcom_push: shards have no one result. Let each write its own to storage")
    elif request.result_file:
        findings.problems.extend(ask_for_result("the pod", template))
    raise_for(findings)
    return Bundle(
        job, bundle.companions, tuple(findings.notes), derived_names=(r"NAME-(?:\d+(?![\w-])|[$%{])",)
    )


def check_arguments(**arguments: Any) -> None:
    """Refuse what is already wrong when the DAG is parsed. Takes the operator's arguments, by their names."""
    given = {name: value for name, value in arguments.items() if value is not None}
    own = ", ".join(name for name in ARGUMENTS if name in given)
    if ready_made := given.keys() & {"manifest", "job_template"}:
        raise SpecError(f"{own} would be ignored, because {min(ready_made)} says what runs; use overrides")
    if "completions" not in given:
        raise SpecError(
            f"{own}: only a job of shards takes that, so give completions too. "
            "For pods that start together, use replicas, and retries to run them again."
        )
    raise_for(Findings(list(source_problems(given))))
    settled = {name: value for name, value in given.items() if is_settled(value)}
    known = {field.name: settled[field.name] for field in fields(BatchRequest) if field.name in settled}
    pending = given.keys() - settled.keys()
    if pending & {"pod_template", "overrides", *ARGUMENTS}:
        request = BatchRequest(**{"completions": 1, **known})
        refuse_arguments(request, f"{KIND} of {API_VERSION}", *_OF_GANGS)
        build_spec(request)
    else:
        compose(BatchRequest(**({"image": "pending", **known} if "image" in pending else known)))


def is_indexed(spec: Obj) -> bool:
    return spec.get("completionMode") == "Indexed"


def _place(job: Obj, placement: Placement) -> None:
    template = job["spec"].setdefault("template", {})
    for holder in (job, template):
        tag(holder, placement.metadata)
    if queue := placement.spec.get("queue"):
        tag(template, {"annotations": {QUEUE_ANNOTATION: queue}})
    if priority := placement.spec.get("priorityClassName"):
        template.setdefault("spec", {})["priorityClassName"] = priority


def _fill_omissions(job: Obj, default_queue: str | None) -> Iterator[str]:
    spec = job["spec"]
    template = spec["template"]
    pod, annotations = template["spec"], template.setdefault("metadata", {}).setdefault("annotations", {})
    if not spec.get("manualSelector"):
        spec.pop("selector", None)
        for holder in (job, template):
            for label in _SERVERS_LABELS:
                holder["metadata"].get("labels", {}).pop(label, None)
    # Volcano reads the queue from the pod alone.
    if queue := job["metadata"].get("annotations", {}).get(QUEUE_ANNOTATION) or default_queue:
        annotations.setdefault(QUEUE_ANNOTATION, queue)
    if pod.get("schedulerName", "default-scheduler") == "default-scheduler":
        pod["schedulerName"] = "volcano"
    if "restartPolicy" not in pod:
        pod["restartPolicy"] = "Never"
        yield "The pods have no restartPolicy: using Never."
    for container in (*pod.get("initContainers", ()), *pod["containers"]):
        # The report then needs no pod's log.
        container.setdefault("terminationMessagePolicy", "FallbackToLogsOnError")
    if pod["restartPolicy"] != "Never":
        yield "With restartPolicy: OnFailure, all pods share backoffLimit, and an eviction counts against it."
        return
    if is_indexed(spec) and not spec.keys() & {"backoffLimit", "backoffLimitPerIndex"}:
        spec["backoffLimitPerIndex"] = 0
        yield "A few failed shards would stop all the others: using backoffLimitPerIndex: 0."
    rules = spec.setdefault("podFailurePolicy", {}).setdefault("rules", [])
    if not any(each.get("type") == DISRUPTED for rule in rules for each in rule.get("onPodConditions", ())):
        # First, since a rule on exit codes would match a pod that was killed.
        rules.insert(0, {"action": "Ignore", "onPodConditions": [{"type": DISRUPTED, "status": "True"}]})
    # Kubernetes allows no other with a podFailurePolicy. An exported job has the other as its default.
    spec["podReplacementPolicy"] = "Failed"


def _problems(job: Obj) -> Iterator[str]:
    spec = job["spec"]
    pod, annotations = spec["template"]["spec"], spec["template"]["metadata"]["annotations"]
    yield from pod_checks.one_of("spec.completionMode", spec.get("completionMode"), ("Indexed", "NonIndexed"))
    yield from pod_checks.at_least("spec", spec, completions=1, parallelism=1, activeDeadlineSeconds=1)
    yield from pod_checks.at_least("spec", spec, backoffLimit=0, backoffLimitPerIndex=0, maxFailedIndexes=0)
    yield from pod_checks.gang_size("spec.completions", spec.get("completions", 1))
    yield from pod_checks.queue(f"the annotation {QUEUE_ANNOTATION}", annotations.get(QUEUE_ANNOTATION))
    if is_indexed(spec) and "completions" not in spec:
        yield "spec.completions: an indexed Job needs the number of its shards"
    if "backoffLimitPerIndex" in spec and not (is_indexed(spec) and pod["restartPolicy"] == "Never"):
        yield "spec.backoffLimitPerIndex: needs completionMode: Indexed and restartPolicy: Never"
    if "maxFailedIndexes" in spec and "backoffLimitPerIndex" not in spec:
        yield "spec.maxFailedIndexes: needs backoffLimitPerIndex"
    if spec.get("maxFailedIndexes", 0) > spec.get("completions", 1):
        yield f"spec.maxFailedIndexes: is {spec['maxFailedIndexes']}, which is more than completions"
    if pod["restartPolicy"] == "Always":
        yield "spec.template.spec.restartPolicy: with Always, the job would never end"
    if not is_volcano(pod["schedulerName"]):
        yield f"spec.template.spec.schedulerName: {quoted(pod['schedulerName'])} knows no Volcano queue"
    if spec.get("manualSelector"):
        yield "spec.manualSelector: the pods would lack the label by which they are found; leave it out"
    if spec.get("suspend"):
        yield "spec.suspend: the job would never start; leave it out"
    if GROUP_ANNOTATION in annotations or job["metadata"].get("annotations", {}).get(_MIN_MEMBER, "1") != "1":
        yield (
            "the pods of this Job start, fail and run again one by one, so they can't be a gang: remove the "
            f"annotations {_MIN_MEMBER} and {GROUP_ANNOTATION}, or use a Job of batch.volcano.sh"
        )
