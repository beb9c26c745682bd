"""What a container's exit code and a pod's status mean."""

from __future__ import annotations

import re
from typing import NamedTuple

from airflow_volcano.diagnosis.wording import quote
from airflow_volcano.kinds.pods import BY_KUBELET, NODE_LOST, Container, Exit, Pod
from airflow_volcano.runtime.install import INSTALL_FAILED
from airflow_volcano.spec.quantities import parse_quantity

_RESTARTS_FOR_EVER = "Set restartPolicy to Never or OnFailure: with Always, finished work is started again."
_CHECK_THE_NODE = "Have the node checked."
_OWN_DISK_LIMIT = re.compile(
    r"ephemeral local storage usage exceeds|local ephemeral storage limit|Usage of EmptyDir"
)
_BYTES = r"(\d{1,30}(?:[KMGTPE]i|[kmMGTPE])?)"
#: The kubelet names each container that used more than it requested. Older ones word it the second way.
_OVER_REQUEST = re.compile(
    rf"(?:Container (\S+)|Pod \S+) was using {_BYTES}, (?:request is|which exceeds its request of) {_BYTES}"
)
#: A container that requests nothing is named for its few log lines too. This much fills no node.
_HARMLESS_BYTES = 64 * 2**20
#: Linux's numbers, whatever Airflow itself runs on.
_SIGNALS = {
    1: "SIGHUP",
    2: "SIGINT",
    3: "SIGQUIT",
    4: "SIGILL, an instruction that this CPU lacks",
    6: "SIGABRT, the program aborted itself",
    7: "SIGBUS",
    8: "SIGFPE",
    9: "SIGKILL",
    11: "SIGSEGV, a segmentation fault",
    13: "SIGPIPE",
    15: "SIGTERM",
}
_EXIT_REMEDIES = {
    135: "/dev/shm may be full: mount an emptyDir with medium Memory there.",
    137: "Something killed it: look for a node short of memory, or a failing liveness probe.",
}


class Ending(NamedTuple):
    """How a pod ended."""

    #: Empty for an ordinary error, of which the verdict's code says enough.
    code: str
    #: Completes "Pod <name> …".
    story: str
    remedy: str = ""
    bad_node: bool = False
    #: Its code is one of the infrastructure's, but the pod brought it on itself.
    own_fault: bool = False


def title(container: Container) -> str:
    return f"{'init ' if container.init else ''}container {container.name}"


def _how_it_exited(container: Container, end: Exit) -> str:
    if end.reason == "OOMKilled":
        limit = f"limit {container.memory_limit}" if container.memory_limit else "no limit set"
        return f"ran out of memory ({limit}, exit code {end.code})"
    if never_ran(end):
        return f"could not be started (exit code {end.code})"
    meaning = {126: "command not executable", 127: "command not found"}.get(end.code)
    meaning = meaning or _SIGNALS.get(end.code - 128)
    return f"exited with code {end.code}" + (f" ({meaning})" if meaning else "")


def never_ran(end: Exit) -> bool:
    return end.reason in ("StartError", "ContainerCannotRun")


def exit_of(container: Container, end: Exit) -> Ending:
    story = _how_it_exited(container, end)
    if end.reason == "OOMKilled":
        remedy = "Raise the memory limit" if container.memory_limit else "Request the memory that it needs"
        return Ending("out-of-memory", story, f"{remedy} in container_resources, or use less memory.")
    if end.message.startswith(INSTALL_FAILED):
        remedy = "Check requirements, and that the pod can reach the package index."
        return Ending("install-failed", "could not install what its function needs", remedy)
    if never_ran(end) or end.code in (126, 127):
        remedy = f"Check that the command exists in image {quote(container.image)}, and is executable."
        return Ending("command-not-runnable", story, remedy)
    return Ending("", story, _EXIT_REMEDIES.get(end.code, "") if end.code else _RESTARTS_FOR_EVER)


def disruption(pod: Pod) -> Ending | None:
    """What the cluster did to a pod, as opposed to what its program did."""
    reason, message = pod.disruption if pod.disruption and pod.interrupted else ("", "")
    words = quote(pod.message or message).rstrip(".")
    said = f" ({words})" if words else ""
    if reason.startswith("PreemptionBy") or pod.reason == "Preempting":
        remedy = "Raise priority_class_name, or use a queue that isn't reclaimable."
        return Ending("preempted", f"was preempted{said}", remedy)
    if pod.reason == "Evicted" and _OWN_DISK_LIMIT.search(words):
        remedy = "Raise its ephemeral-storage limit or its volume's sizeLimit, or write less."
        return Ending(
            "evicted", f"was evicted for using more disk than its limit{said}", remedy, own_fault=True
        )
    if short_of := _node_filled_with(pod, pod.message or message):
        remedy = f"Look for a leak, or request as much {short_of} as the pod uses and set its limit to match."
        story = f"was evicted for using more {short_of} than it requested{said}"
        return Ending("evicted", story, remedy, own_fault=True)
    if pod.reason == "DeadlineExceeded":
        return Ending("pod-deadline", "ran past its activeDeadlineSeconds", "Raise or remove that deadline.")
    if reason in (NODE_LOST, "DeletionByTaintManager", "DeletionByPodGC") or pod.reason == "NodeLost":
        return Ending("node-lost", f"lost its node{said}", _CHECK_THE_NODE, bad_node=True)
    if pod.reason in ("NodeShutdown", "Shutdown", "Terminated") or (
        reason == BY_KUBELET and "shutdown" in words
    ):
        return Ending("evicted", f"was shut down with its node{said}", _CHECK_THE_NODE, bad_node=True)
    if pod.reason == "Evicted" or reason == BY_KUBELET:
        remedy = "Request as much memory and ephemeral-storage as the pod uses, and set the limits to match."
        return Ending("evicted", f"was evicted by its node{said}", remedy, bad_node=True)
    if reason:
        return Ending(
            "evicted",
            f"was evicted, as when a node is drained{said}",
            "Ask whether the node is in maintenance.",
        )
    if pod.reason and pod.phase == "Failed":
        remedy = "If this happens again, have the node and its device plugins checked."
        return Ending(
            "pod-rejected", f"was rejected by its node with {quote(pod.reason)}{said}", remedy, bad_node=True
        )
    if (
        any(c.exit and (c.exit.code, c.exit.reason) == (255, "Unknown") for c in pod.containers)
        and pod.failed
    ):
        return Ending("node-lost", "was stopped by a reboot of its node", _CHECK_THE_NODE, bad_node=True)
    return None


def _node_filled_with(pod: Pod, message: str) -> str | None:
    """The resource that the node ran short of, if the kubelet says that this pod's work used it up."""
    if not (low := re.search(r"The node was low on resource: (memory|ephemeral-storage)\b", message)):
        return None
    injected = {container.name for container in pod.containers if container.sidecar and not container.helper}
    excess = [
        parse_quantity(used) - parse_quantity(requested)
        for name, used, requested in _OVER_REQUEST.findall(message)
        if name not in injected
    ]
    # The figure leaves out what is in an emptyDir.
    unseen = low[1] == "ephemeral-storage" and pod.has_scratch_disk
    return low[1] if excess and (unseen or sum(excess) > _HARMLESS_BYTES) else None


ASK_THE_AUDIT_LOG = "The cluster's audit log says who did it."
DELETED = Ending("pod-deleted", "was deleted from outside the job", ASK_THE_AUDIT_LOG)
