"""Why pods can't be created, or have nodes and can't start."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import replace

from airflow_volcano.diagnosis import capacity
from airflow_volcano.diagnosis.cause import Cause
from airflow_volcano.diagnosis.evidence import (
    NODE_REASONS,
    SETTLE_SECONDS,
    SETUP_REASONS,
    ClusterState,
    Event,
    Snapshot,
)
from airflow_volcano.diagnosis.exits import exit_of, title
from airflow_volcano.diagnosis.wording import counted, lines, quote, some
from airflow_volcano.kinds.pods import Container, Pod

#: A pull that has gone this long without an error is downloading, whatever the status still says.
PULL_UNDER_WAY_SECONDS = 40
#: A container that has run this long since its last restart has recovered.
RECOVERED_SECONDS = 60

_PULL_ERRORS = ("ErrImagePull", "ImagePullBackOff", "ErrImageNeverPull", "RegistryUnavailable")
_MISSING_CONFIG = re.compile(
    r"(secret|configmap) \"[^\"]+\" not found|(couldn't find|non-existent \w+) key.*"
)
_REFUSAL_REMEDIES = {
    "service account": "Create the service account in this namespace, or correct serviceAccountName.",
    "PriorityClass": "Create the PriorityClass, or correct priority_class_name.",
    "PodSecurity": "Give the pod template the securityContext that the namespace's policy demands.",
    "failed quota": "Set the requests and limits that the namespace's ResourceQuota demands.",
}


def why_not_created(snapshot: Snapshot, cluster: ClusterState) -> Cause | None:
    job, roster = snapshot.job, snapshot.roster
    for maker in (job.uid, *job.pod_creators):
        refusal = snapshot.latest(maker, "FailedCreate")
        # An older one is about an earlier job of the same name.
        ours = refusal and (maker == job.uid or refusal.at >= (job.created_at or 0))
        if refusal and ours and _still_refused(refusal, snapshot):
            return refused_pods(refusal, snapshot, cluster)
    setup = snapshot.latest(job.uid, *SETUP_REASONS)
    if setup is None or snapshot.group or not snapshot.settled:
        return None
    overcome = any((member.pod.created_at or 0) >= setup.at for member in roster.members.values())
    return None if overcome or roster.live else refused_setup(setup)


def refused_pods(event: Event, snapshot: Snapshot, cluster: ClusterState) -> Cause:
    words = _api_message(event.message)
    if "exceeded quota" in words:
        return capacity.full_quota(snapshot, cluster, f"Kubernetes says: {words}", "fault")
    remedy = next((remedy for sign, remedy in _REFUSAL_REMEDIES.items() if sign in words), "")
    return Cause(
        "pod-refused",
        "Kubernetes refuses to create the job's pods",
        (f"It says: {words}",),
        remedy or "Change the pod template so that the cluster's admission rules accept it.",
        "fault",
    )


def refused_setup(event: Event) -> Cause:
    said = (f"Volcano says: {_api_message(event.message)}",)
    if event.reason == "PVCError":
        remedy = "Create the PersistentVolumeClaim in this namespace, or correct the job's volumes."
        return Cause(
            "volume-unavailable", "A volume of the job is missing", said, remedy, "fault", "job volume"
        )
    what = "PodGroup" if event.reason == "PodGroupError" else "Service, ConfigMap or Secret"
    remedy = "Check the job's name and plugins, and the namespace's quota on such objects."
    return Cause("setup-refused", f"Volcano can't create the job's {what}", said, remedy, "fault")


def why_not_started(snapshot: Snapshot) -> Cause | None:
    """The gravest problem on any node, with the pods that share it."""
    found: dict[str, tuple[Cause, dict[str, None]]] = {}
    for pod, cause in _problems(snapshot):
        if snapshot.roster.is_spare(pod):
            cause = replace(cause, severity="waiting", key=f"spare {cause.key}")
        found.setdefault(cause.key, (cause, {}))[1][pod.name] = None
    if not found:
        return None
    gravity = ("fatal", "fault", "waiting")
    cause, pods = min(found.values(), key=lambda pair: (gravity.index(pair[0].severity), pair[0].key))
    return replace(cause, details=(*cause.details, f"Affects {some(sorted(pods))}"))


def why_restarting(snapshot: Snapshot) -> Cause | None:
    """One restart is routine: an MPI master restarts until its workers answer."""
    for member in snapshot.roster.troubled.values():
        for container in member.pod.containers if member.live and not member.pod.deleted_at else ():
            end, since = container.last_exit, container.running_since
            done = container.exit and not container.exit.code and member.pod.restart_policy != "Always"
            if (
                container.restarts < 2
                or not end
                or done
                or (since and snapshot.now - since > RECOVERED_SECONDS)
            ):
                continue
            ending = exit_of(container, end)
            return Cause(
                "container-restarting",
                f"In pod {member.pod.name}, {title(container)} keeps restarting",
                (f"It has restarted {counted(container.restarts, 'time')}, and last {ending.story}.",),
                ending.remedy or "Read its output, in the task's log.",
            )
    return _why_not_ended(snapshot)


def _problems(snapshot: Snapshot) -> Iterator[tuple[Pod, Cause]]:
    roster = snapshot.roster
    for member in (roster.members if roster.count("starting") else roster.troubled).values():
        pod = member.pod
        if member.fate not in ("starting", "running"):
            continue
        for container in pod.containers:
            if container.stuck and container.waiting_reason != "CrashLoopBackOff":
                yield pod, _stuck_container(pod, container, snapshot)
        if cause := _stuck_on_node(pod, snapshot):
            yield pod, cause


def _stuck_container(pod: Pod, container: Container, snapshot: Snapshot) -> Cause:
    image, words = quote(container.image), quote(container.waiting_message or container.waiting_reason)
    if container.waiting_reason == "InvalidImageName":
        return Cause(
            "image-invalid",
            f'"{image}" is not a valid image name',
            (f"The node says: {words}",),
            "Correct the image: [registry/]name[:tag], with the name in lower case.",
            "fatal",
            f"image-invalid {image}",
        )
    if container.waiting_reason in _PULL_ERRORS:
        return _failed_pull(pod, image, container.waiting_message or words, snapshot)
    if missing := _MISSING_CONFIG.search(words):
        return _missing_config(missing[0], snapshot)
    return Cause(
        "container-error",
        f"The node can't start {title(container)}",
        (f"The node says: {words}",),
        "Check the container's command, mounts and securityContext.",
        "fault",
        f"container-error {container.name}",
    )


def _failed_pull(pod: Pod, image: str, words: str, snapshot: Snapshot) -> Cause:
    failure, attempt = snapshot.latest(pod.uid, "Failed"), snapshot.latest(pod.uid, "Pulling")
    # While the kubelet backs off, older ones keep the registry's answer only in an event.
    if words.endswith(f'pulling image "{image}"'):
        answer = snapshot.latest(pod.uid, "Failed", saying="Failed to pull")
        words = answer.message if answer else words
    under_way = failure and attempt and failure.at < attempt.at <= snapshot.now - PULL_UNDER_WAY_SECONDS
    # The image's name comes once for each layer of software that passed the error on.
    words = re.sub(r'^.*(image|reference) "[^"]+": (rpc error: code = \w+ desc = )?', "", words)
    return Cause(
        "image-pull",
        f"Image {image} can't be pulled",
        lines(f"The node says: {quote(words)}", "Another attempt is under way." if under_way else None),
        "Check the image's name and tag, imagePullPolicy and imagePullSecrets, and that the node can reach "
        "the registry.",
        "waiting" if under_way else "fault",
        f"image-pull {image}{' under way' if under_way else ''}",
    )


def _stuck_on_node(pod: Pod, snapshot: Snapshot) -> Cause | None:
    """Volumes and the network come before any container, and their troubles show only in events."""
    event = snapshot.latest(pod.uid, *NODE_REASONS)
    if event is None or any(container.started or container.stuck for container in pod.containers):
        return None
    if snapshot.latest(pod.uid, "Pulling") or not snapshot.settled:
        return None
    if missing := _MISSING_CONFIG.search(event.message):
        return _missing_config(quote(missing[0]), snapshot)
    said = (f"The node says: {quote(event.message)}",)
    if event.reason == "FailedCreatePodSandBox":
        remedy = "If this lasts, have the node's network plugin and free addresses checked."
        return Cause("container-error", "The node can't set the pod up", said, remedy)
    remedy = "Check that the volume exists, and that no pod on another node holds it."
    if "Multi-Attach" in event.message:
        remedy += " Kubernetes takes it from a lost node about 6 minutes after the pod there is gone."
    return Cause("volume-unavailable", "The node can't mount a volume", said, remedy, key="mount")


def _missing_config(words: str, snapshot: Snapshot) -> Cause:
    return Cause(
        "config-missing",
        f"A Secret or ConfigMap that the pods need is missing: {words}",
        remedy=f"Create it in namespace {snapshot.job.namespace}, or correct its name in the pod template.",
        severity="fault",
        key=f"config-missing {words}",
    )


def _still_refused(event: Event, snapshot: Snapshot) -> bool:
    """An event outlives its cause by an hour, so the pod that it names has to be absent still."""
    if not (named := re.search(r"failed to create pod (\S+),", event.message)):
        return snapshot.job.lacks_pods(snapshot.roster)
    member = snapshot.roster.members.get(named[1])
    return member is None or (member.gone and (member.pod.deleted_at or snapshot.now) < event.at)


def _api_message(text: str) -> str:
    """Volcano prints the API server's refusal as a Go struct."""
    if inner := re.search(r'Message:"((?:[^"\\]|\\.)*)', text):
        text = re.sub(r"\\(.)", lambda escape: " " if escape[1] == "n" else escape[1], inner[1])
    return quote(re.sub(r'^pods "[^"]+" is forbidden: ', "", text))


def _why_not_ended(snapshot: Snapshot) -> Cause | None:
    """Kubernetes waits for every container, also for one that only serves the first."""
    for member in snapshot.roster.members.values():
        first, *rest = member.pod.work or [Container("")]
        serving = [container.name for container in rest if container.running_since]
        ended = first.exit and not first.exit.code and first.exit.finished_at
        if member.live and serving and ended and snapshot.now - ended >= SETTLE_SECONDS:
            return Cause(
                "container-running",
                f"Container {first.name} of pod {member.pod.name} has ended, "
                f"but {some(serving)} keeps the pod alive",
                remedy=f"If {serving[0]} only serves {first.name}, make it a sidecar: move it to "
                "initContainers, with restartPolicy: Always. That takes Kubernetes 1.29 and Volcano 1.9. "
                f"Before those, let it exit when {first.name} writes a file to a shared emptyDir.",
            )
    return None
