"""From the operator's arguments to a checked RayJob."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from typing import Any

from airflow_volcano.kinds.rayjob.build import (
    BUILD_ARGUMENTS,
    SUBMITTER_CONTAINER,
    RayRequest,
    build_spec,
    submitter_template,
)
from airflow_volcano.kinds.rayjob.shape import SPEC
from airflow_volcano.spec import Obj
from airflow_volcano.spec.bundle import Bundle
from airflow_volcano.spec.compose import overridden, shaped, source_problems, tag
from airflow_volcano.spec.identity import CONTAINERS, PREFIX
from airflow_volcano.spec.pods import checks as pod_checks
from airflow_volcano.spec.quoting import quoted
from airflow_volcano.spec.request import Placement, is_settled
from airflow_volcano.spec.schema.shape import Findings, raise_for

API_VERSION, KIND = "ray.io/v1", "RayJob"
#: KubeRay has no label that names the job on the cluster's pods as well as on the submitter.
POD_LABEL = f"{PREFIX}rayjob"
#: KubeRay's names for these two roles.
HEAD, SUBMITTER = "headgroup", "submittergroup"
QUEUE_LABEL = "volcano.sh/queue-name"
_PRIORITY_LABEL = "ray.io/priority-class-name"
_TOPOLOGY_LABELS = {
    "mode": "volcano.sh/network-topology-mode",
    "highestTierAllowed": "volcano.sh/network-topology-highest-tier-allowed",
}
_QUOTED = re.compile(r"""\\.|'[^']*'|"(?:[^"\\]|\\.)*"|>&""", re.S)
#: KubeRay serves both with no conversion, and the older has a part of the newer's fields.
_VERSIONS = (API_VERSION, "ray.io/v1alpha1")
_DERIVED_NAMES = (r"(?:NAME-head-svc|ray://NAME(?!\.))(?![\w-])",)


def compose(request: RayRequest) -> Bundle:
    """The job that `request` describes, not yet named. Raises `SpecError` with all that is wrong."""
    findings = Findings()
    placement = _placement(request, findings)
    if request.documents is None:
        bundle = Bundle({"apiVersion": API_VERSION, "kind": KIND, "spec": build_spec(request, findings)})
    else:
        bundle = Bundle.of(request.documents, _VERSIONS, KIND, SPEC)
    job = shaped(bundle.job, SPEC, findings)
    _place(job, placement)
    job = overridden(job, request.overrides, SPEC, findings)
    spec = job["spec"]
    findings.problems.extend(_problems(spec))
    raise_for(findings)

    if request.default_queue:
        job["metadata"].setdefault("labels", {}).setdefault(QUEUE_LABEL, request.default_queue)
    if has_submitter_pod(spec) and "submitterPodTemplate" not in spec:
        # KubeRay's own would bear none of our labels.
        head = spec["rayClusterSpec"]["headGroupSpec"]["template"]
        spec["submitterPodTemplate"] = submitter_template({"spec": {"containers": [{}]}}, head)
        tag(spec["submitterPodTemplate"], placement.metadata)
    findings.notes.extend(_fill_omissions(job))
    return Bundle(job, bundle.companions, tuple(dict.fromkeys(findings.notes)), derived_names=_DERIVED_NAMES)


def check_arguments(**arguments: Any) -> None:
    """Refuse what is already wrong when the DAG is parsed. Takes the operator's arguments, by their names."""
    given = {name: value for name, value in arguments.items() if value is not None}
    findings = Findings(list(source_problems(given, BUILD_ARGUMENTS, "entrypoint")))
    settled = {name: value for name, value in given.items() if is_settled(value) and name != "manifest"}
    if settled.keys() == given.keys() and not findings.problems:
        compose(RayRequest(**settled))
    _placement(RayRequest(**settled), findings)
    raise_for(findings)


def has_submitter_pod(spec: Mapping[str, Any]) -> bool:
    return spec.get("submissionMode") in (None, "K8sJobMode")


def groups(spec: Mapping[str, Any]) -> Iterator[tuple[str, int, Obj]]:
    """Each role's name, its share of the gang by KubeRay's arithmetic, and its pod template."""
    if not (cluster := spec.get("rayClusterSpec")):
        return
    yield HEAD, 1, cluster.get("headGroupSpec", {}).get("template", {})
    for group in cluster.get("workerGroupSpecs") or ():
        count, least = group.get("replicas", 0), group.get("minReplicas", 0)
        if cluster.get("enableInTreeAutoscaling") or count < least:
            count = least
        count = 0 if group.get("suspend") else min(count, group.get("maxReplicas", count))
        yield group.get("groupName", ""), count * group.get("numOfHosts", 1), group.get("template", {})
    if "submitterPodTemplate" in spec:
        # It starts once the cluster is up, so a gang that waited for it would never start.
        yield SUBMITTER, 0, spec["submitterPodTemplate"]


def topology(labels: Mapping[str, str]) -> Obj | None:
    found = {field: labels[label] for field, label in _TOPOLOGY_LABELS.items() if label in labels}
    return found if "mode" in found else None


def pod_templates(job: Obj) -> list[Obj]:
    """The job's own dicts, not copies."""
    return [template for _, _, template in groups(job["spec"])]


def name_room(job: Obj) -> int:
    """KubeRay's limit, which leaves room for the RayCluster's name and its Services'."""
    return 47


def label_pods(job: Obj) -> None:
    """The last step, once the job has its name and its stamp."""
    templates = pod_templates(job)
    for template in templates:
        tag(template, {"labels": {POD_LABEL: job["metadata"]["name"]}})
    if job["spec"].get("submissionMode") == "SidecarMode":
        # KubeRay injects it, and yet it is the work.
        templates[0]["metadata"]["annotations"][CONTAINERS] += f",{SUBMITTER_CONTAINER}"


def _placement(request: RayRequest, findings: Findings) -> Placement:
    placement = Placement.of(request, findings)
    for field in sorted(placement.spec.get("networkTopology", {}).keys() - _TOPOLOGY_LABELS.keys()):
        findings.problems.append(
            f"network_topology.{field}: KubeRay passes on only mode and highestTierAllowed"
        )
    return placement


def _place(job: Obj, placement: Placement) -> None:
    labels = {
        QUEUE_LABEL: placement.spec.get("queue"),
        _PRIORITY_LABEL: placement.spec.get("priorityClassName"),
    }
    if wanted := placement.spec.get("networkTopology"):
        # KubeRay reads the tier only beside a mode.
        labels |= {_TOPOLOGY_LABELS[field]: str(value) for field, value in {"mode": "hard", **wanted}.items()}
    for holder in (job, *pod_templates(job)):
        tag(holder, placement.metadata)
    tag(job, {"labels": {label: value for label, value in labels.items() if value}})


def _problems(spec: Obj) -> Iterator[str]:
    if spec.get("clusterSelector") or "rayClusterSpec" not in spec:
        yield (
            "spec.rayClusterSpec: a gang needs a Ray cluster of its own; "
            "KubeRay can't schedule a RayJob with clusterSelector through Volcano"
        )
        return
    modes = ("K8sJobMode", "SidecarMode", "HTTPMode")
    yield from pod_checks.one_of("spec.submissionMode", spec.get("submissionMode"), modes)
    yield from pod_checks.word("spec.entrypoint", spec.get("entrypoint", ""))
    yield from pod_checks.gang_size("spec.rayClusterSpec", sum(count for _, count, _ in groups(spec)))
    submitter = spec.get("submitterPodTemplate")
    containers = (submitter or {}).get("spec", {}).get("containers")
    if not (spec.get("entrypoint", "").strip() or (containers and containers[0].get("command"))):
        yield "spec.entrypoint: is empty, so there is nothing to run"
    bare = _QUOTED.sub("", spec.get("entrypoint", "").strip())
    if spec.get("submissionMode") != "HTTPMode" and re.search(r"[;&|\n]", bare):
        yield (
            "spec.entrypoint: Ray would get only its first command, and the job would succeed on that alone; "
            "put several commands inside sh -c '...'"
        )
    if submitter is not None:
        yield from pod_checks.template("spec.submitterPodTemplate", submitter)
        if not has_submitter_pod(spec):
            yield f"spec.submitterPodTemplate: would be ignored in {spec['submissionMode']}; set it to None"
    cluster, path = spec["rayClusterSpec"], "spec.rayClusterSpec"
    yield from pod_checks.template(f"{path}.headGroupSpec.template", next(groups(spec), ("", 0, {}))[2])
    workers, path = cluster.get("workerGroupSpecs", []), f"{path}.workerGroupSpecs"
    yield from pod_checks.repeats(path, "groupName", (group.get("groupName") for group in workers))
    for index, group in enumerate(workers):
        yield from pod_checks.template(f"{path}[{index}].template", group.get("template", {}))
        name = group.get("groupName", "")
        if name in ("", HEAD, SUBMITTER) or any(pod_checks.object_name("", name.lower())):
            yield f"{path}[{index}].groupName: {quoted(name)} can't name a worker group"
        if (least := group.get("minReplicas", 0)) > group.get("maxReplicas", least):
            yield f"{path}[{index}].maxReplicas: is below the least number of workers, {least}"


def _fill_omissions(job: Obj) -> Iterator[str]:
    spec = job["spec"]
    if spec.get("shutdownAfterJobFinishes") is False:
        yield "The Ray cluster would keep its quota after the job: using shutdownAfterJobFinishes: true."
    spec["shutdownAfterJobFinishes"] = True
    for field in ("ttlSecondsAfterFinished", "deletionStrategy"):
        if spec.pop(field, None):
            yield f"Leaving out {field}: the Ray cluster ends with the job, the rest by on_finish_action."
    if spec.get("submissionMode") == "HTTPMode":
        yield "In HTTPMode no pod prints the driver's log, so this log shows the head's."
    cluster = spec["rayClusterSpec"]
    for group in (cluster["headGroupSpec"], *cluster.get("workerGroupSpecs", ())):
        # Older versions of KubeRay require it.
        group.setdefault("rayStartParams", {})
    priority = job["metadata"].get("labels", {}).get(_PRIORITY_LABEL)
    for role, _, template in groups(spec):
        if priority:
            # Since 1.5, KubeRay gives it to the PodGroup alone.
            template["spec"].setdefault("priorityClassName", priority)
        if role == SUBMITTER:
            template["spec"].setdefault("restartPolicy", "Never")
            # Before 1.5, KubeRay leaves it without a role.
            tag(template, {"annotations": {"volcano.sh/task-spec": SUBMITTER}})
