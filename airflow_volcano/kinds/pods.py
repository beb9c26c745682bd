"""A pod, reduced to what verdicts, diagnosis and logs need."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from airflow_volcano.runtime.frames import WITH_JSON
from airflow_volcano.spec.compose import GROUP_ANNOTATION
from airflow_volcano.spec.identity import CONTAINERS, HELPERS, ORDER
from airflow_volcano.spec.quantities import parse_quantity

MESH_PROXIES = frozenset(
    {"istio-proxy", "linkerd-proxy", "kuma-sidecar", "consul-dataplane", "envoy-sidecar"}
)
#: How long Kubernetes takes to notice that a node is silent, with time to spare.
NODE_NOTICE_SECONDS = 60
#: The kubelet reports a disruption of its own making only once the containers have stopped.
KUBELET_LAG_SECONDS = 600
#: Reasons of a disruption. The last is ours, for a pod whose node did not come back in time.
BY_KUBELET, BY_SCHEDULER, NODE_LOST = "TerminationByKubelet", "PreemptionByScheduler", "NodeLost"
COMPLETION_INDEX = "batch.kubernetes.io/job-completion-index"
_ORDINARY_WAITS = frozenset({"", "ContainerCreating", "PodInitializing"})
_FRAME = re.compile(rf"{WITH_JSON}.*\n?")


def seconds(timestamp: str | None) -> float | None:
    """A Kubernetes timestamp as seconds since the epoch."""
    return datetime.fromisoformat(timestamp.replace("Z", "+00:00")).timestamp() if timestamp else None


@dataclass(frozen=True, slots=True)
class Exit:
    """How one run of a container ended."""

    code: int
    reason: str = ""
    message: str = ""
    started_at: float | None = None
    finished_at: float | None = None

    @classmethod
    def of(cls, state: Mapping[str, Any] | None) -> Exit | None:
        if not (ended := (state or {}).get("terminated")):
            return None
        code, message = ended.get("exitCode", 0), ended.get("message", "")
        return cls(
            code,
            ended.get("reason", ""),
            # A failed container's message may be the end of its log.
            _FRAME.sub("", message) if code else message,
            seconds(ended.get("startedAt")),
            seconds(ended.get("finishedAt")),
        )


@dataclass(frozen=True, slots=True)
class Container:
    """A container's spec and status."""

    name: str
    image: str = ""
    init: bool = False
    #: A mesh proxy, an injected container or a native sidecar. Its end says nothing about the work.
    sidecar: bool = False
    #: A sidecar that the user wrote, so its log is wanted.
    helper: bool = False
    memory_limit: str = ""
    restarts: int = 0
    running_since: float | None = None
    waiting_reason: str = ""
    waiting_message: str = ""
    exit: Exit | None = None
    previous_exit: Exit | None = None

    @classmethod
    def of(
        cls, spec: Mapping[str, Any], status: Mapping[str, Any], *, init: bool, sidecar: bool, helper: bool
    ) -> Container:
        state = status.get("state") or {}
        waiting = state.get("waiting") or {}
        return cls(
            name=spec["name"],
            image=spec.get("image", ""),
            init=init,
            sidecar=sidecar,
            helper=helper,
            memory_limit=str(((spec.get("resources") or {}).get("limits") or {}).get("memory", "")),
            restarts=status.get("restartCount", 0),
            running_since=(seconds(state["running"].get("startedAt")) or 0.0) if "running" in state else None,
            waiting_reason=waiting.get("reason", ""),
            waiting_message=waiting.get("message", ""),
            exit=Exit.of(state),
            previous_exit=Exit.of(status.get("lastState")),
        )

    @property
    def started(self) -> bool:
        # The kubelet closes a container that never ran with an exit of its own making.
        ran = self.last_exit is not None and self.last_exit.reason != "ContainerStatusUnknown"
        return ran or self.running_since is not None

    @property
    def last_exit(self) -> Exit | None:
        return self.exit or self.previous_exit

    @property
    def stuck(self) -> bool:
        return self.waiting_reason not in _ORDINARY_WAITS


@dataclass(frozen=True, slots=True)
class Pod:
    """A pod as it was last seen."""

    name: str
    uid: str
    owner_uid: str = ""
    role: str = ""
    index: int = 0
    scheduler: str = ""
    group: str = ""
    node: str = ""
    phase: str = "Pending"
    reason: str = ""
    message: str = ""
    restart_policy: str = "Never"
    created_at: float | None = None
    scheduled_at: float | None = None
    #: When its deletion was asked for.
    deleted_at: float | None = None
    #: When its grace period ends.
    delete_by: float | None = None
    #: The scheduler's words, while it has no node.
    unschedulable: str = ""
    #: Reason and message of the condition that an eviction or a preemption leaves.
    disruption: tuple[str, str] | None = None
    disrupted_at: float | None = None
    not_ready: bool = False
    #: When Kubernetes marked it as being on a node that does not answer. Its status is stale from then on.
    node_silent_since: float | None = None
    containers: tuple[Container, ...] = ()
    #: The job starts, stops and replaces it by itself, so its end is never the cause of the job's.
    expendable: bool = False
    #: It has an emptyDir of its own on the node's disk, with no limit.
    has_scratch_disk: bool = False
    #: The PersistentVolumeClaims that it mounts.
    claims: tuple[str, ...] = ()
    #: What its runner was last told.
    order: str = ""
    #: Set where this shows a command's state in place of its container's: the pod as the cluster has it.
    actual: Pod | None = None
    #: It runs one index of a job whose indexes succeed and fail one by one.
    is_shard: bool = False

    @classmethod
    def of(cls, raw: Mapping[str, Any], role_label: str = "") -> Pod:
        meta, spec, status = raw["metadata"], raw.get("spec") or {}, raw.get("status") or {}
        tags = {**(meta.get("annotations") or {}), **(meta.get("labels") or {})}
        conditions = {condition["type"]: condition for condition in status.get("conditions") or ()}
        placed, disrupted = conditions.get("PodScheduled", {}), conditions.get("DisruptionTarget", {})
        ready = conditions.get("Ready", {})
        not_ready = ready.get("status") == "False"
        if not_ready and ready.get("reason") == "Evict" and disrupted.get("status") != "True":
            # All that a preemption leaves before Volcano 1.13.
            disrupted = {**ready, "status": "True", "reason": BY_SCHEDULER}
        # The kubelet always gives a reason. The node controller gives none.
        silent = not_ready and ready.get("reason", "") in ("", "NodeNotReady")
        deadline = seconds(meta.get("deletionTimestamp"))
        index = re.search(r"-(\d+)$", "-" + tags.get(COMPLETION_INDEX, meta["name"]))
        node = spec.get("nodeName", "")
        return cls(
            name=meta["name"],
            uid=meta["uid"],
            owner_uid=next((owner["uid"] for owner in meta.get("ownerReferences") or ()), ""),
            role=tags.get("volcano.sh/task-spec") or tags.get(role_label, ""),
            index=int(index[1]) if index else 0,
            scheduler=spec.get("schedulerName", ""),
            group=tags.get(GROUP_ANNOTATION, ""),
            node=node,
            phase=status.get("phase", "Pending"),
            reason=status.get("reason", ""),
            message=status.get("message", ""),
            restart_policy=spec.get("restartPolicy", "Never"),
            created_at=seconds(meta.get("creationTimestamp")),
            scheduled_at=seconds(placed.get("lastTransitionTime")) if node else None,
            deleted_at=deadline and deadline - (meta.get("deletionGracePeriodSeconds") or 0),
            delete_by=deadline,
            unschedulable="" if node else placed.get("message", ""),
            disruption=(
                (disrupted.get("reason", ""), disrupted.get("message", ""))
                if disrupted.get("status") == "True"
                else None
            ),
            disrupted_at=seconds(disrupted.get("lastTransitionTime")),
            not_ready=not_ready,
            node_silent_since=seconds(ready.get("lastTransitionTime")) if silent and node else None,
            containers=_containers(spec, status, tags),
            order=tags.get(ORDER, ""),
            has_scratch_disk=any(map(_is_scratch_disk, spec.get("volumes") or ())),
            claims=tuple(
                claim["claimName"]
                for volume in spec.get("volumes") or ()
                if (claim := volume.get("persistentVolumeClaim"))
            ),
        )

    @property
    def work(self) -> tuple[Container, ...]:
        """The containers whose exit codes are the pod's result."""
        return tuple(c for c in self.containers if not (c.init or c.sidecar))

    @property
    def memory_limit_bytes(self) -> int | None:
        """Of its first container, which is the one that the runner measures."""
        limit = next((container.memory_limit for container in self.work), "")
        return int(parse_quantity(limit)) if limit else None

    @property
    def ended(self) -> bool:
        return self.phase in ("Succeeded", "Failed")

    @property
    def winding_up(self) -> bool:
        """Nothing keeps it alive. The kubelet reports the exits about a second before the phase."""
        return self.ended or not any(c.running_since is not None and not c.init for c in self.containers)

    @property
    def started(self) -> bool:
        return self.ended or all(container.started for container in self.work)

    @property
    def has_run(self) -> bool:
        return any(container.started for container in self.work)

    @property
    def started_at(self) -> float | None:
        """When the last of its containers began its latest run."""
        times = [c.running_since or (c.exit and c.exit.started_at) or 0 for c in self.work]
        return max(times) if times and all(times) else None

    @property
    def finished_at(self) -> float | None:
        """When its work ended: with the first error, or else with the last exit."""
        exits = (c.exit for c in ([self.culprit] if self.culprit else self.work) if c.exit)
        return max((end.finished_at or 0 for end in exits), default=0) or None

    @property
    def interrupted(self) -> bool:
        """The cluster disrupted it before its work had ended."""
        if self.disruption is None:
            return False
        lag = KUBELET_LAG_SECONDS if self.disruption[0] == BY_KUBELET else 0
        ended = self.finished_at if self.culprit or self.exited_0 else None
        return not (ended and self.disrupted_at and ended < self.disrupted_at - lag)

    def stranded(self, now: float) -> bool:
        """Its grace period is over, and its node does not carry out the deletion."""
        if self.delete_by is None or self.ended or now <= self.delete_by:
            return False
        overdue = now > self.delete_by + NODE_NOTICE_SECONDS and not self.winding_up
        return overdue or self.node_silent_since is not None

    @property
    def succeeded(self) -> bool:
        """An exit code of 0 is not enough: good programs save and exit 0 when they are told to stop."""
        return self.exited_0 and not self.interrupted

    @property
    def exited_0(self) -> bool:
        """Its work did, whatever became of its sidecars."""
        if self.phase == "Succeeded":
            return True
        if self.restart_policy == "Always" or self.reason:
            return False
        return bool(work := self.work) and all(c.exit is not None and c.exit.code == 0 for c in work)

    @property
    def failed(self) -> bool:
        """Its work has failed for good, even if another container keeps the pod alive."""
        if self.ended or self.exited_0:
            return not self.succeeded
        return self.restart_policy == "Never" and self.culprit is not None

    @property
    def culprit(self) -> Container | None:
        """The container that exited with an error first."""
        broken = [(c.exit.finished_at or 0, c) for c in self.containers if c.exit and c.exit.code]
        return next((c for _, c in sorted(broken, key=lambda pair: pair[0]) if not c.sidecar), None)

    @property
    def restarts(self) -> int:
        return sum(container.restarts for container in self.containers if not container.sidecar)


def _is_scratch_disk(volume: Mapping[str, Any]) -> bool:
    ours = volume["name"].startswith("airflow-volcano-")
    return "emptyDir" in volume and not (ours or any((volume["emptyDir"] or {}).values()))


def _containers(
    spec: Mapping[str, Any], status: Mapping[str, Any], tags: Mapping[str, str]
) -> tuple[Container, ...]:
    found, asked_for, helpers = [], tags.get(CONTAINERS, ""), tags.get(HELPERS, "").split(",")
    for init, field, status_field in (
        (True, "initContainers", "initContainerStatuses"),
        (False, "containers", "containerStatuses"),
    ):
        statuses = {entry["name"]: entry for entry in status.get(status_field) or ()}
        for container in spec.get(field) or [{"name": name} for name in statuses]:
            name = container["name"]
            if init:
                sidecar = container.get("restartPolicy") == "Always"
            else:
                sidecar = name in MESH_PROXIES or bool(asked_for and name not in asked_for.split(","))
            found.append(
                Container.of(
                    container, statuses.get(name, {}), init=init, sidecar=sidecar, helper=name in helpers
                )
            )
    return tuple(found)
