"""What Volcano's admission refuses, and what it lets through to fail later or never to end."""

from __future__ import annotations

import re
from collections.abc import Iterator
from graphlib import CycleError, TopologicalSorter

from airflow_volcano.errors import SpecError
from airflow_volcano.kinds.vcjob.frameworks import LEADERS, PLUGIN_FLAGS, flags_of
from airflow_volcano.spec import Obj
from airflow_volcano.spec.names import MAX_NAME, is_dns_label
from airflow_volcano.spec.pods import checks as pod_checks
from airflow_volcano.spec.pods.checks import (
    DNS_LABEL_RULE,
    Problems,
    at_least,
    object_name,
    one_of,
    queue,
    repeats,
    topology,
)
from airflow_volcano.spec.quantities import parse_duration, parse_quantity
from airflow_volcano.spec.quoting import listed, quoted
from airflow_volcano.spec.schema.shape import near_miss

_EVENTS = (
    "*",
    "PodFailed",
    "PodEvicted",
    "PodPending",
    "TaskCompleted",
    "TaskFailed",
    "Unknown",
    "JobUpdated",
)
_ACTIONS = (
    *("AbortJob", "CompleteJob", "TerminateJob", "ResumeJob"),
    *("RestartJob", "RestartTask", "RestartPod", "RestartPartition"),
)


def job(raw: Obj) -> Problems:
    """Everything but the counts of pods. The job has the right shape, and its omissions are filled."""
    spec = raw["spec"]
    yield from pod_checks.metadata("metadata", raw["metadata"])
    yield from queue("spec.queue", spec.get("queue"))
    yield from object_name("spec.priorityClassName", spec.get("priorityClassName") or None)
    yield from topology("spec.networkTopology", spec.get("networkTopology", {}))
    yield from at_least("spec", spec, minAvailable=0, minSuccess=1, maxRetry=0, ttlSecondsAfterFinished=0)
    yield from _policies("spec.policies", spec.get("policies", []))
    yield from _volumes(spec.get("volumes", []))
    if not spec.get("tasks"):
        body = ", each with a template; spec.template is the form of a Kubernetes Job"
        yield f"spec.tasks: a Volcano job needs at least one task{body if 'template' in spec else ''}"
        return
    yield from _plugins(spec)
    yield from repeats("spec.tasks", "name", (task["name"] for task in spec["tasks"]))
    yield from _dependencies(spec["tasks"])
    for index, task in enumerate(spec["tasks"]):
        yield from _task(f"spec.tasks[{index}]", task, index)


def gang(spec: Obj) -> Problems:
    """Counts of pods that can't be met."""
    tasks = spec["tasks"]
    size = sum(task["replicas"] for task in tasks)
    if size == 0:
        yield "spec.tasks: no task has any replicas, so the job would never end"
        return
    yield from pod_checks.gang_size("spec.tasks", size)
    for index, task in enumerate(tasks):
        if task.get("minAvailable", 0) > task["replicas"] >= 0:
            yield f"spec.tasks[{index}].minAvailable: is more than the task's {task['replicas']} replicas"
        if "partitionPolicy" in task:
            yield from _partitions(f"spec.tasks[{index}]", task)
    for field in ("minAvailable", "minSuccess"):
        if spec.get(field, 0) > size > 0:
            yield f"spec.{field}: {spec[field]} is more than the job's {size} pods"

    held = [task for task in tasks if task.get("dependsOn", {}).get("name")]
    most = size - sum(task["replicas"] for task in held)
    # Once the job's minimum reaches the sum of its tasks', the scheduler waits for each task's own too.
    if any(map(_minimum, held)):
        most = min(most, sum(map(_minimum, tasks)) - 1)
    if held and 0 < most < (needed := gang_size(spec)) <= size:
        yield (
            f"spec.minAvailable: the job would never start, because its gang of {needed} counts pods of "
            f"{listed([task['name'] for task in held])}, which dependsOn holds back until the gang runs; "
            f"set minAvailable: {most}"
        )


def doubts(spec: Obj) -> Iterator[str]:
    """What may be meant, and so is only logged."""
    for name in spec.get("plugins", {}):
        if name not in PLUGIN_FLAGS:
            yield f"spec.plugins.{name} is not a plugin that this provider knows; the server will judge it."
    for task in spec["tasks"]:
        scheduler = task["template"]["spec"].get("schedulerName") or spec.get("schedulerName")
        if scheduler == "default-scheduler":
            yield f"Task {task['name']} has schedulerName: {scheduler}, which knows no gangs and no queues."
    if "inject-hosts-env" in flags_of(spec, "svc"):
        yield "Volcano up to 1.15 has no svc flag --inject-hosts-env. It ignores it, and the flags after it."
    templates = [task["template"] for task in spec["tasks"]]
    if (
        spec.get("plugins", {}).keys() & {"svc", *LEADERS}
        and "disable-network-policy" not in flags_of(spec, "svc")
        and any(map(_serves, templates))
    ):
        yield (
            "Volcano's svc plugin adds a NetworkPolicy, so only this job's own pods can reach its ports. "
            'To let in others, such as Prometheus, set overrides={"spec": {"plugins": {"svc": '
            '["--disable-network-policy=true"]}}}.'
        )


def _serves(template: Obj) -> bool:
    annotations = template.get("metadata", {}).get("annotations", {})
    return "prometheus.io/scrape" in annotations or any(
        container.get("ports") or "tensorboard" in str([container.get("command"), container.get("args")])
        for container in template["spec"]["containers"]
    )


def gang_size(spec: Obj) -> int:
    """How many pods have to start together."""
    return int(spec.get("minAvailable") or sum(map(_minimum, spec["tasks"])))


def _minimum(task: Obj) -> int:
    policy = task.get("partitionPolicy", {})
    by_partitions = policy.get("minPartitions", 0) * policy.get("partitionSize", 0)
    return int(task.get("minAvailable", by_partitions or task["replicas"]))


def _task(path: str, task: Obj, position: int) -> Problems:
    name = task["name"]
    if not is_dns_label(name):
        yield f"{path}.name: {quoted(name)} is not valid; {DNS_LABEL_RULE}"
    elif len(f"j-{name}-{max(task['replicas'] - 1, position)}") > MAX_NAME:
        yield f"{path}.name: is too long for a pod's name of 63 characters, which adds the job and an index"
    # A maxRetry of -1 means no limit.
    yield from at_least(path, task, replicas=0, minAvailable=0, maxRetry=-1)
    yield from _policies(f"{path}.policies", task.get("policies", []))
    if "template" not in task:
        yield f"{path}.template: the task {quoted(name)} has no pod template"
        return
    yield from pod_checks.template(f"{path}.template", task["template"])
    policy = task.get("topologyPolicy") or "none"
    yield from one_of(
        f"{path}.topologyPolicy", policy, ("none", "best-effort", "restricted", "single-numa-node")
    )
    pod = task["template"]["spec"]
    if policy != "none" and not all(
        map(_whole_cpus, pod.get("containers", []) + pod.get("initContainers", []))
    ):
        yield f"{path}.topologyPolicy: needs every container to request whole CPUs"


def _whole_cpus(container: Obj) -> bool:
    resources = container.get("resources", {})
    try:
        cpus = parse_quantity((resources.get("requests") or resources.get("limits", {})).get("cpu"))
    except SpecError:
        return False
    return cpus == int(cpus) > 0


def _partitions(path: str, task: Obj) -> Problems:
    policy = {"totalPartitions": 0, "partitionSize": 0} | task["partitionPolicy"]
    yield from at_least(
        f"{path}.partitionPolicy", policy, totalPartitions=1, partitionSize=1, minPartitions=0
    )
    yield from topology(f"{path}.partitionPolicy.networkTopology", policy.get("networkTopology", {}))
    total, least = (
        policy.get(key, 0) * policy["partitionSize"] for key in ("totalPartitions", "minPartitions")
    )
    if total > 0 and task["replicas"] != total:
        yield f"{path}.replicas: must be totalPartitions times partitionSize, which is {total}"
    if least > 0 and task.get("minAvailable", least) != least:
        yield f"{path}.minAvailable: must be minPartitions times partitionSize, which is {least}"


def _policies(path: str, policies: list[Obj]) -> Problems:
    seen: set[str] = set()
    for index, policy in enumerate(policies):
        here = f"{path}[{index}]"
        events = dict.fromkeys(filter(None, [policy.get("event"), *policy.get("events", ())]))
        if bool(events) == ("exitCode" in policy):
            yield f"{here}: needs either events or an exitCode"
        if policy.get("exitCode") == 0:
            yield f"{here}.exitCode: 0 is not a failure"
        for event in events:
            yield from one_of(f"{here}.event", event, _EVENTS)
            if event in seen:
                yield f"{here}.event: duplicate event {event}; an earlier policy handles it"
            seen.add(event)
        yield from one_of(f"{here}.action", policy.get("action", ""), _ACTIONS)
        if parse_duration(policy.get("timeout", "0")) is None:
            yield f"{here}.timeout: must be a duration such as 90s or 1h30m, not {quoted(policy['timeout'])}"
    if "*" in seen and len(seen) > 1:
        yield f"{path}: the event * can't stand beside other events"
    yield from repeats(path, "exitCode", (policy.get("exitCode") for policy in policies))


def _volumes(volumes: list[Obj]) -> Problems:
    for index, volume in enumerate(volumes):
        here = f"spec.volumes[{index}]"
        if not re.fullmatch(r"[^:]+", volume.get("mountPath", "")):
            yield f"{here}.mountPath: must be a path without a colon"
        if ("volumeClaim" in volume) == bool(volume.get("volumeClaimName")):
            yield f"{here}: needs either volumeClaim or volumeClaimName"
        yield from object_name(f"{here}.volumeClaimName", volume.get("volumeClaimName") or None)
    yield from repeats("spec.volumes", "mountPath", (volume.get("mountPath") for volume in volumes))


def _plugins(spec: Obj) -> Problems:
    for name in spec.get("plugins", {}):
        if (known := PLUGIN_FLAGS.get(name)) is None:
            if meant := near_miss(name, PLUGIN_FLAGS):
                yield f"spec.plugins.{name}: unknown plugin; did you mean {meant}?"
            continue
        for flag, value in flags_of(spec, name).items():
            # Volcano only logs a bad flag, and then ignores the ones after it.
            if flag not in known and (meant := near_miss(flag, known)):
                yield f"spec.plugins.{name}: unknown flag --{flag}; did you mean --{meant}?"
            elif flag == "port" and not re.fullmatch(r"[0-9]{1,5}", value):
                yield f"spec.plugins.{name}: --port must be a number, not {quoted(value)}"
    master = flags_of(spec, "mpi").get("master", "master")
    if "mpi" in spec.get("plugins", {}) and all(task["name"] != master for task in spec["tasks"]):
        yield f"spec.tasks: the mpi plugin needs a task named {master}"


def _dependencies(tasks: list[Obj]) -> Problems:
    graph = {task["name"]: task.get("dependsOn", {}).get("name", []) for task in tasks}
    for index, task in enumerate(tasks):
        path, depends_on = f"spec.tasks[{index}].dependsOn", task.get("dependsOn", {})
        yield from one_of(f"{path}.iteration", depends_on.get("iteration") or None, ("any", "all"))
        for name in depends_on.get("name", ()):
            if name not in graph:
                yield f"{path}.name: there is no task {quoted(name)}"
    try:
        TopologicalSorter(graph).prepare()
    except CycleError as error:
        yield f"spec.tasks: dependsOn forms a cycle: {listed(error.args[1], ' -> ')}"
