"""From the operator's arguments to a checked TrainJob, in two steps: a draft, then its fit to a runtime."""

from __future__ import annotations

from collections.abc import Iterator
from copy import deepcopy
from dataclasses import dataclass, replace
from typing import Any

from airflow_volcano.errors import ConflictError, ForbiddenError, RefusedError, SpecError
from airflow_volcano.kinds.trainjob.runtimes import NODE, Plan, Runtime, dig
from airflow_volcano.kinds.trainjob.shape import (
    PATCHABLE,
    PATCHABLE_IN_CONTAINER,
    RUNTIME,
    SPEC,
    TRAINER_FIELDS,
)
from airflow_volcano.spec import Obj
from airflow_volcano.spec.bundle import Bundle, is_cluster_wide
from airflow_volcano.spec.compose import QUEUE_ANNOTATION, overridden, shaped, source_problems, tag
from airflow_volcano.spec.identity import CONTAINERS, PREFIX
from airflow_volcano.spec.names import MAX_NAME
from airflow_volcano.spec.parse.scalars import as_integer, words
from airflow_volcano.spec.pods import checks as pod_checks
from airflow_volcano.spec.request import (
    POD_ARGUMENTS,
    Cluster,
    JobRequest,
    Placement,
    count_problems,
    is_settled,
)
from airflow_volcano.spec.roles import BASE_CONTAINER, pod_template
from airflow_volcano.spec.schema.companions import Companion
from airflow_volcano.spec.schema.shape import Findings, raise_for

API_VERSION, KIND = "trainer.kubeflow.org/v1alpha1", "TrainJob"
BUILD_ARGUMENTS = ("runtime", "runtime_kind", "num_nodes", "num_proc_per_node", *POD_ARGUMENTS)
RUNTIME_KINDS = ("ClusterTrainingRuntime", "TrainingRuntime")
_MANAGER = f"{PREFIX}operator"
#: Trainer 2.2 replaced these with `runtimePatches`.
_OLD_FIELDS = ("labels", "annotations", "podTemplateOverrides")
_MAY_BE_BELOW_LIMIT = words("cpu memory ephemeral-storage")


@dataclass(frozen=True, kw_only=True)
class TrainRequest(JobRequest):
    runtime: str | None = None
    runtime_kind: str | None = None
    num_nodes: int | str | None = None
    num_proc_per_node: int | str | None = None


def compose(request: TrainRequest, cluster: Cluster | None) -> Bundle:
    """The job that `request` describes, not yet named. Without a cluster, as Trainer 2.2 would get it."""
    bundle = draft(request)
    runtime = _find_runtime(bundle, cluster)
    if runtime is None:
        wanted = bundle.job["spec"]["runtimeRef"]
        note = (
            f"{wanted['kind']} {wanted['name']} is not in the manifest. So the job is not checked against "
            "it, and the labels for its pods are left out. `airflow-volcano check` reads it from the cluster."
        )
        bundle = replace(bundle, notes=(*bundle.notes, note))
    patches = (
        _takes_patches(bundle.job, cluster) if cluster else bundle.job["spec"].keys().isdisjoint(_OLD_FIELDS)
    )
    return fit(bundle, request, runtime, takes_patches=patches)


def _find_runtime(bundle: Bundle, cluster: Cluster | None) -> Runtime | None:
    """The cluster's comes first: one that the manifest brings is created only if it is missing."""
    kind, name = (bundle.job["spec"]["runtimeRef"][key] for key in ("kind", "name"))
    namespace = bundle.job["metadata"].get("namespace")
    brought = next((o for o in bundle.companions if (o["kind"], o["metadata"]["name"]) == (kind, name)), None)
    if cluster is None:
        return Runtime(brought) if brought else None
    if stored := cluster.get(API_VERSION, kind, namespace, name):
        return Runtime(stored)
    if brought:
        # The server checks it and fills in its defaults.
        return Runtime(cluster.dry_run({**brought, "metadata": {"name": name}}, namespace))
    where = "" if is_cluster_wide(kind) else f" in namespace {cluster.namespace(namespace)}"
    raise SpecError(
        f"There is no {kind} {name}{where}. Name one that exists, and its kind: "
        f"runtime_kind, or spec.runtimeRef.kind, is {' or '.join(RUNTIME_KINDS)}."
    )


def _takes_patches(job: Obj, cluster: Cluster) -> bool:
    """Trainer changed its API within one version. A dry run tells which, and needs no right to CRDs."""
    spec = {"runtimeRef": job["spec"]["runtimeRef"], "runtimePatches": []}
    try:
        cluster.dry_run(
            {**job, "metadata": {"name": "probe"}, "spec": spec}, job["metadata"].get("namespace")
        )
    except (ConflictError, ForbiddenError, RefusedError) as error:
        # Any other objection will come again, to the real job.
        return 'unknown field "spec.runtimePatches"' not in str(error)
    return True


def draft(request: TrainRequest) -> Bundle:
    """The job as far as it can be told without its runtime. Raises `SpecError` with all that is wrong."""
    findings = Findings()
    placement = Placement.of(request, findings)
    if request.documents is None:
        bundle = Bundle({"apiVersion": API_VERSION, "kind": KIND, "spec": _build_spec(request, findings)})
    else:
        runtimes = dict.fromkeys(RUNTIME_KINDS, Companion((API_VERSION,), RUNTIME))
        bundle = Bundle.of(request.documents, [API_VERSION], KIND, SPEC, also=runtimes)
    job = shaped(bundle.job, SPEC, findings)
    tag(job, placement.metadata)
    job = overridden(job, request.overrides, SPEC, findings)
    reference, trainer = job["spec"].setdefault("runtimeRef", {}), job["spec"].get("trainer", {})
    problems = findings.problems
    problems.extend(pod_checks.object_name("spec.runtimeRef.name", reference.setdefault("name", "")))
    kind = reference.setdefault("kind", RUNTIME_KINDS[0])
    problems.extend(pod_checks.one_of("spec.runtimeRef.kind", kind, RUNTIME_KINDS))
    problems.extend(count_problems("spec.trainer.numNodes", min(trainer.get("numNodes", 1), 1)))
    problems.extend(pod_checks.gang_size("spec.trainer.numNodes", trainer.get("numNodes", 1)))
    problems.extend(pod_checks.command_line("spec.trainer", trainer))
    problems.extend(
        pod_checks.resources("spec.trainer.resourcesPerNode", trainer.get("resourcesPerNode", {}))
    )
    raise_for(findings)
    return Bundle(job, bundle.companions, tuple(dict.fromkeys(findings.notes)))


def fit(bundle: Bundle, request: TrainRequest, runtime: Runtime | None, *, takes_patches: bool) -> Bundle:
    """The draft with its queue and its pods' labels, in the form that the installed Trainer reads."""
    job, findings = deepcopy(bundle.job), Findings()
    placement, spec = Placement.of(request, findings), job["spec"]
    trainer = spec.get("trainer", {})
    if runtime:
        findings.problems.extend(runtime.gang_problems())
        findings.problems.extend(runtime.trainer_problems(trainer))
        findings.problems.extend(runtime.placement_problems(placement.spec, result_file=request.result_file))
    runtime = runtime or Runtime({"kind": "", "metadata": {"name": ""}})
    findings.problems.extend(_form_problems(spec, takes_patches=takes_patches))
    if request.pod_template is not None and not runtime.nodes:
        findings.problems.append(f"pod_template would be ignored: {runtime.title} has no trainer job")
    raise_for(findings)

    if resources := trainer.get("resourcesPerNode"):
        # Trainer adds up requests alone, so the queue would admit a gang without counting its GPUs.
        own = (
            dig(runtime.node_container(runtime.leader), "resources", "requests").keys() & _MAY_BE_BELOW_LIMIT
        )
        limits = {name: amount for name, amount in resources.get("limits", {}).items() if name not in own}
        resources["requests"] = limits | resources.get("requests", {})
    notes, misplaced = [], dig(job, "metadata", "annotations").get(QUEUE_ANNOTATION)
    if misplaced:
        notes.append(f"Trainer doesn't read {QUEUE_ANNOTATION} in metadata.annotations, so it is passed on.")
    named = placement.spec.get("queue") or _own_queue(spec) or misplaced or runtime.queue
    queue = named or request.default_queue or "default"

    _forget_our_patches(spec)
    templates = {}
    for role, pod in runtime.pods.items():
        template = templates[role] = _pod_patch(request) if role in runtime.nodes else {}
        tag(template, placement.metadata)
        tag(template, {"annotations": {CONTAINERS: ",".join(c["name"] for c in pod.get("containers", ()))}})
    if takes_patches:
        jobs = [{"name": role, "template": {"spec": {"template": pod}}} for role, pod in templates.items()]
        patch = {"metadata": {"annotations": {QUEUE_ANNOTATION: queue}}, "spec": {"replicatedJobs": jobs}}
        ours = {"manager": _MANAGER, "trainingRuntimeSpec": {"template": patch}}
        spec.setdefault("runtimePatches", []).append(ours)
    else:
        spec.setdefault("annotations", {})[QUEUE_ANNOTATION] = queue
        changes = ({"targetJobs": [{"name": role}], **pod} for role, pod in templates.items())
        spec.setdefault("podTemplateOverrides", []).extend(changes)
    tag(job, {"annotations": runtime.plan(trainer, queue).annotations})
    inherited = tuple(runtime.pods.values())
    return Bundle(job, bundle.companions, (*bundle.notes, *notes), inherited, fixed_roles=runtime.fixed_roles)


def check_arguments(**arguments: Any) -> None:
    """Refuse what is already wrong when the DAG is parsed. Takes the operator's arguments, by their names."""
    given = {name: value for name, value in arguments.items() if value is not None}
    findings = Findings(list(source_problems(given, BUILD_ARGUMENTS, "runtime")))
    settled = {name: value for name, value in given.items() if is_settled(value) and name != "manifest"}
    if settled.keys() == given.keys() and not findings.problems:
        draft(TrainRequest(**settled))
    Placement.of(TrainRequest(**settled), findings)
    raise_for(findings)


def pod_templates(job: Obj) -> list[Obj]:
    """Our patches to the runtime's pod templates: the job's own dicts, not copies."""
    if "runtimePatches" not in job["spec"]:
        return list(filter(_is_ours, job["spec"]["podTemplateOverrides"]))
    jobs = job["spec"]["runtimePatches"][-1]["trainingRuntimeSpec"]["template"]["spec"]["replicatedJobs"]
    return [dig(each, "template", "spec", "template") for each in jobs]


def name_room(job: Obj) -> int:
    """JobSet names a pod after the job, its role, two indices and five random characters."""
    annotations = {key.removeprefix(PREFIX): text for key, text in job["metadata"]["annotations"].items()}
    return MAX_NAME - max(
        (len(f"-{role['name']}-0-{role['replicas']}-abcde") for role in Plan.read(annotations).roles),
        default=0,
    )


def _build_spec(request: TrainRequest, findings: Findings) -> Obj:
    trainer: Obj = {}
    for argument, field in (("num_nodes", "numNodes"), ("num_proc_per_node", "numProcPerNode")):
        if (value := getattr(request, argument)) is not None:
            findings.problems.extend(count_problems(argument, value))
            trainer[field] = as_integer(value) or 1
    try:
        containers = pod_template(**{name: getattr(request, name) for name in POD_ARGUMENTS})["spec"][
            "containers"
        ]
    except SpecError as error:
        raise SpecError(*findings.problems, *error.problems) from None
    base = next(container for container in containers if container["name"] == BASE_CONTAINER)
    trainer |= {name: base[field] for name, field in TRAINER_FIELDS.items() if field in base}
    pod = _pod_patch(request).get("spec", {})
    fixed = pod.keys() - PATCHABLE
    for container in (*pod.get("initContainers", ()), *pod.get("containers", ())):
        fixed |= container.keys() - PATCHABLE_IN_CONTAINER
    if fixed:
        findings.problems.append(f"pod_template: only the runtime can set {', '.join(sorted(fixed))}")
    reference = {"name": request.runtime, "kind": request.runtime_kind or RUNTIME_KINDS[0]}
    return {"runtimeRef": reference, **({"trainer": trainer} if trainer else {})}


def _pod_patch(request: TrainRequest) -> Obj:
    """What is left of `pod_template` once `spec.trainer` has had its share."""
    if request.pod_template is None:
        return {}
    template = pod_template(pod_template=request.pod_template)
    for container in template["spec"]["containers"]:
        if container["name"] == BASE_CONTAINER:
            container["name"] = NODE
            for field in TRAINER_FIELDS.values():
                container.pop(field, None)
    return template


def _form_problems(spec: Obj, *, takes_patches: bool) -> Iterator[str]:
    if takes_patches:
        for field in _OLD_FIELDS:
            if field in spec:
                yield f"spec.{field}: the installed Trainer is 2.2 or later; it has spec.runtimePatches"
    elif "runtimePatches" in spec:
        yield f"spec.runtimePatches: the installed Trainer is older than 2.2; it has {', '.join(_OLD_FIELDS)}"


def _own_queue(spec: Obj) -> str | None:
    patched = (
        dig(patch, "trainingRuntimeSpec", "template", "metadata") for patch in spec.get("runtimePatches", ())
    )
    queues = [dig(holder, "annotations").get(QUEUE_ANNOTATION) for holder in (spec, *patched)]
    return next(filter(None, reversed(queues)), None)


def _forget_our_patches(spec: Obj) -> None:
    """A job exported from one of ours has them already."""
    for field in spec.keys() & {"runtimePatches", "podTemplateOverrides"}:
        spec[field] = [patch for patch in spec[field] if not _is_ours(patch)]


def _is_ours(patch: Obj) -> bool:
    return patch.get("manager") == _MANAGER or CONTAINERS in dig(patch, "metadata", "annotations")
