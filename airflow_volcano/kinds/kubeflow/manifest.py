"""What the manifests of Kubeflow's jobs share: replica specs, and a run policy that names the queue."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping

from airflow_volcano.spec import Obj
from airflow_volcano.spec.compose import QUEUE_ANNOTATION, is_volcano, tag
from airflow_volcano.spec.pods import checks as pod_checks
from airflow_volcano.spec.quoting import listed, quoted, whole
from airflow_volcano.spec.request import Placement
from airflow_volcano.spec.schema.core import POD_TEMPLATE
from airflow_volcano.spec.schema.language import TEXT_MAP, MapOf, fields

REPLICA_SPECS = MapOf(fields("restartPolicy replicas:int", template=POD_TEMPLATE))
RUN_POLICY = fields(
    """cleanPodPolicy managedBy activeDeadlineSeconds:int backoffLimit:int ttlSecondsAfterFinished:int
    suspend:bool""",
    schedulingPolicy=fields(
        "queue priorityClass minAvailable:int scheduleTimeoutSeconds:int", minResources=TEXT_MAP
    ),
)


def scheduling_policy(spec: Obj) -> Obj:
    """The job's own dict, which is made if it is missing."""
    policy: Obj = spec.setdefault("runPolicy", {}).setdefault("schedulingPolicy", {})
    return policy


def place(job: Obj, templates: list[Obj], placement: Placement) -> None:
    for holder in (job, *templates):
        tag(holder, placement.metadata)
    for argument, field in (("queue", "queue"), ("priorityClassName", "priorityClass")):
        if argument in placement.spec:
            scheduling_policy(job["spec"])[field] = placement.spec[argument]


def role_problems(
    path: str, roles: Mapping[str, Obj], known: Collection[str], restart_policies: Collection[str]
) -> Iterator[str]:
    if not roles:
        yield f"{path}: is empty, so there is nothing to run"
    for name, role in roles.items():
        here, template = f"{path}.{whole(name)}", role.get("template", {})
        if name not in known:
            yield f"{here}: is no role of this kind of job; those are {listed(list(known))}"
        yield from pod_checks.at_least(here, role, replicas=0)
        yield from pod_checks.one_of(f"{here}.restartPolicy", role.get("restartPolicy"), restart_policies)
        yield from pod_checks.template(f"{here}.template", template)
        if (scheduler := template.get("spec", {}).get("schedulerName")) and not is_volcano(scheduler):
            yield (
                f"{here}.template.spec.schedulerName: with {quoted(scheduler)} these pods would start "
                "outside the gang; leave it out"
            )


def misplaced_fields(spec: Obj) -> Iterator[str]:
    """Older versions of these kinds had the run policy's fields in the spec itself."""
    run, scheduling = "spec.runPolicy", "spec.runPolicy.schedulingPolicy"
    homes = dict.fromkeys(RUN_POLICY, run) | dict.fromkeys(RUN_POLICY["schedulingPolicy"], scheduling)
    for path, holder in (("spec", spec), (run, spec.get("runPolicy", {}))):
        for field in holder:
            if homes.get(field, path) != path:
                yield f"{path}.{field}: belongs under {homes[field]}"


def policy_problems(spec: Obj, size: int) -> Iterator[str]:
    path, policy = "spec.runPolicy", scheduling_policy(spec)
    cleaning = spec["runPolicy"].get("cleanPodPolicy")
    yield from pod_checks.one_of(f"{path}.cleanPodPolicy", cleaning, ("Running", "All", "None"))
    yield from pod_checks.at_least(path, spec["runPolicy"], backoffLimit=0, activeDeadlineSeconds=0)
    path += ".schedulingPolicy"
    yield from pod_checks.queue(f"{path}.queue", policy.get("queue") or None)
    yield from pod_checks.object_name(f"{path}.priorityClass", policy.get("priorityClass") or None)
    yield from pod_checks.at_least(path, policy, minAvailable=0)
    yield from pod_checks.gang_size("spec", size)
    if policy.get("minAvailable", 0) > size:
        yield f"{path}.minAvailable: is {policy['minAvailable']}, but the job has only {size} pods"


def fill_policy(job: Obj, templates: list[Obj], default_queue: str | None) -> Iterator[str]:
    policy = scheduling_policy(job["spec"])
    # Only the MPI operator reads the annotation, and both read the policy.
    annotated = job["metadata"].get("annotations", {}).get(QUEUE_ANNOTATION)
    if queue := policy.get("queue") or annotated or default_queue:
        policy["queue"] = queue
    for template in templates if policy.get("priorityClass") else ():
        # The controllers give it to the PodGroup alone.
        template["spec"].setdefault("priorityClassName", policy["priorityClass"])
    if "cleanPodPolicy" not in job["spec"]["runPolicy"]:
        job["spec"]["runPolicy"]["cleanPodPolicy"] = "Running"
        yield "Workers would go on running after the job's end: using cleanPodPolicy: Running."
