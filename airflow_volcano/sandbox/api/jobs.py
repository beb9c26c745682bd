"""What Volcano's webhooks and its CRD do to a job: the defaults, and the refusals in their words."""

from __future__ import annotations

import copy
import graphlib
from collections.abc import Iterator, Sequence

from airflow_volcano.sandbox.api import pods
from airflow_volcano.sandbox.api.kinds import QUEUE, Obj
from airflow_volcano.sandbox.api.names import metadata_problems, name_problems

MUTATOR, VALIDATOR = "mutatejob.volcano.sh", "validatejob.volcano.sh"

#: Each plugin, and those that it brings along.
_PLUGINS: dict[str, tuple[str, ...]] = {
    **dict.fromkeys(("env", "svc", "ssh", "hcclrank"), ()),
    **dict.fromkeys(("pytorch", "tensorflow", "ray"), ("svc",)),
    "mpi": ("svc", "ssh"),
}
_EVENTS = {
    "*",
    "PodFailed",
    "PodEvicted",
    "PodPending",
    "Unknown",
    "TaskCompleted",
    "TaskFailed",
    "JobUpdated",
}
_ACTIONS = {
    *("AbortJob", "TerminateJob", "CompleteJob", "ResumeJob"),
    *("RestartJob", "RestartTask", "RestartPod", "RestartPartition"),
}
_LEAST = {"replicas": 0, "minAvailable": 0, "maxRetry": 0, "ttlSecondsAfterFinished": 0, "minSuccess": 1}


def set_defaults(job: Obj) -> None:
    spec = job.setdefault("spec", {})
    for index, task in enumerate(tasks := spec.get("tasks", ())):
        task["name"] = task.get("name") or f"default{index}"
        task["maxRetry"] = task.get("maxRetry") or 3
        partitions = task.get("partitionPolicy", {})
        smallest = partitions.get("minPartitions", 0) * partitions.get("partitionSize", 0)
        task.setdefault("minAvailable", smallest or task.get("replicas", 0))
        task.setdefault("template", {}).setdefault("metadata", {})
        if (pod := task["template"].setdefault("spec", {})).get("hostNetwork"):
            pod.setdefault("dnsPolicy", "ClusterFirstWithHostNet")
    gang = sum(task["minAvailable"] for task in tasks)
    defaults = {"queue": "default", "schedulerName": "volcano", "maxRetry": 3, "minAvailable": gang}
    spec.update({key: spec.get(key) or value for key, value in defaults.items()})
    if "networkTopology" in spec:
        spec["networkTopology"].setdefault("mode", "hard")
    for plugin in list(spec.get("plugins", ())):
        for implied in _PLUGINS.get(plugin, ()):
            spec["plugins"].setdefault(implied, [])


def schema_problems(spec: Obj) -> Iterator[str]:
    tasks = {f"spec.tasks[{index}]": task for index, task in enumerate(spec.get("tasks", ()))}
    for field, part in {"spec": spec, **tasks}.items():
        for key, least in _LEAST.items():
            if part.get(key, least) < least:
                yield f"{field}.{key}: Invalid value: {part[key]}: should be greater than or equal to {least}"
    for field, task in tasks.items():
        yield from name_problems(f"{field}.name", task["name"])
    yield from name_problems("spec.queue", spec["queue"], "subdomain")
    if (mode := spec.get("networkTopology", {}).get("mode", "hard")) not in ("hard", "soft"):
        yield f'spec.networkTopology.mode: Unsupported value: "{mode}": supported values: "hard", "soft"'


def objection(job: Obj, queues: Sequence[Obj]) -> str:
    """Why a new job is refused, or nothing."""
    spec = job["spec"]
    if not spec.get("tasks"):
        return "No task specified in job spec"
    if (flags := spec.get("plugins", {}).get("mpi")) is not None:
        masters = [
            "master",
            *(flag.partition("=")[2] for flag in flags if flag.lstrip("-").startswith("master=")),
        ]
        if masters[-1] not in (task["name"] for task in spec["tasks"]):
            return "The specified mpi master task was not found"
    problems = [*_job_problems(job["metadata"]["name"], spec), *_queue_problems(spec["queue"], queues)]
    return " ".join(f"{problem};" for problem in problems)


def objection_to_change(old: Obj, new: Obj) -> str:
    """Why a change to a job is refused, or nothing."""
    tasks = new["spec"].get("tasks", ())
    if new["spec"].get("minAvailable", 0) > sum(task.get("replicas", 0) for task in tasks):
        return "job 'minAvailable' must not be greater than total replicas"
    for task in tasks:
        if task.get("minAvailable", 0) > task.get("replicas", 0):
            return f"'minAvailable' must be <= 'replicas' in task: {task.get('name')}"
    if _fixed_part(old) != _fixed_part(new):
        return (
            "job updates may not change fields other than `minAvailable`, "
            "`tasks[*].replicas under spec` and `PriorityClassName`"
        )
    return ""


def _fixed_part(job: Obj) -> Obj:
    spec: Obj = copy.deepcopy(job["spec"])
    for part in (spec, *spec.get("tasks", ())):
        part.update(minAvailable=None, replicas=None, priorityClassName=None)
    for volume in spec.get("volumes", ()):
        if "volumeClaim" in volume:
            volume.pop("volumeClaimName", None)
    return spec


def _job_problems(name: str, spec: Obj) -> Iterator[str]:
    if {"highestTierAllowed", "highestTierName"} <= spec.get("networkTopology", {}).keys():
        yield "must not specify 'highestTierAllowed' and 'highestTierName' in networkTopology simultaneously"
    needs: dict[str, list[str]] = {}
    for index, task in enumerate(spec["tasks"]):
        if task["name"] in needs:
            yield f"duplicated task name {task['name']}"
        needs[task["name"]] = task.get("dependsOn", {}).get("name", [])
        yield from _task_problems(name, index, task)
    if spec["minAvailable"] > sum(task.get("replicas", 0) for task in spec["tasks"]):
        yield "job 'minAvailable' should not be greater than total replicas in tasks"
    yield from _policy_problems(spec.get("policies", ()))
    yield from (f"unable to find job plugin: {p}" for p in spec.get("plugins", ()) if p not in _PLUGINS)
    paths = set()
    for volume in spec.get("volumes", ()):
        if not (path := volume.get("mountPath")):
            yield "mountPath is required"
        elif path in paths:
            yield f"duplicated mountPath: {path}"
        elif ("volumeClaim" in volume) == ("volumeClaimName" in volume):
            yield "either VolumeClaim or VolumeClaimName must be specified"
        paths.add(path)
    try:
        ordered = set(graphlib.TopologicalSorter(needs).static_order())
    except graphlib.CycleError:
        ordered = set()
    if ordered != needs.keys():
        yield "job has dependencies between tasks, but doesn't form a directed acyclic graph(DAG)"


def _task_problems(job: str, index: int, task: Obj) -> Iterator[str]:
    where, replicas = f"in task: {task['name']}, job: {job}", task.get("replicas", 0)
    if task["minAvailable"] > replicas:
        yield f"'minAvailable' is greater than 'replicas' {where}"
    yield from _policy_problems(task.get("policies", ()))
    # Volcano measures with the task's position, not with its highest replica.
    if len(pod := f"{job}-{task['name']}-{index}") > 63:
        yield f"create pod with name {pod} validate failed [name part must be no more than 63 characters]"
    template = task["template"]
    for problem in (
        *metadata_problems("template", template["metadata"]),
        *pods.spec_problems("template.spec", template["spec"]),
    ):
        yield f"spec.task[{index}].{problem}"
    partitions = task.get("partitionPolicy")
    if partitions and replicas != partitions.get("totalPartitions", 0) * partitions.get("partitionSize", 0):
        yield f"'Replicas' are not equal to TotalPartitions*PartitionSize {where}"


def _policy_problems(policies: Sequence[Obj]) -> Iterator[str]:
    seen: set[str | int] = set()
    for policy in policies:
        events = {*policy.get("events", ()), policy.get("event", "")} - {""}
        code = policy.get("exitCode")
        if events and code is not None:
            yield "must not specify event and exitCode simultaneously"
        elif not events and code is None:
            yield "either event and exitCode should be specified"
        elif code == 0:
            yield "0 is not a valid error code"
        elif code in seen:
            yield f"duplicate exitCode {code}"
        elif events and policy.get("action") not in _ACTIONS:
            yield f'Invalid value: "{policy.get("action", "")}": invalid policy action'
        yield from (f'Invalid value: "{event}": invalid policy event' for event in events - _EVENTS)
        yield from (f"duplicate event {event} across different policy" for event in events & seen)
        seen |= events if code is None else {code}
    if "*" in seen and len(seen & _EVENTS) > 1:
        yield "if there's * here, no other policy should be here"


def _queue_problems(name: str, queues: Sequence[Obj]) -> Iterator[str]:
    queue = next((each for each in queues if each["metadata"]["name"] == name), None)
    if queue is None:
        yield f'unable to find job queue: {QUEUE} "{name}" not found'
    elif (state := queue.get("status", {}).get("state", "")) != "Open":
        yield f"can only submit job to queue with state `Open`, queue `{name}` status is `{state}`"
    elif name == "root":
        yield "can not submit job to root queue"
    elif children := sum(each.get("spec", {}).get("parent") == name for each in queues):
        yield f"can only submit job to leaf queue, queue `{name}` has {children} child queues"
