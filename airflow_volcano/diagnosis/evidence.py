"""What a diagnosis is made from: the job as last seen, and the cluster around it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

from airflow_volcano.kinds.job import ASKS, Job, RolePlan, annotations_of, noted_amounts
from airflow_volcano.kinds.pods import seconds
from airflow_volcano.kinds.registry import JOB_KINDS
from airflow_volcano.kinds.roster import Roster
from airflow_volcano.spec.identity import Identity
from airflow_volcano.spec.pods.node_rules import Taint, meets_affinity
from airflow_volcano.spec.quantities import parse_quantity

if TYPE_CHECKING:
    from airflow_volcano.diagnosis.line import QueuePosition

#: Resource names to cores, bytes and pieces.
Amounts = Mapping[str, float]

#: How long nothing has to happen before that is news. A healthy start takes two one-second cycles.
SETTLE_SECONDS = 6.0

SETUP_REASONS = ("PVCError", "PluginError", "PodGroupError")
NODE_REASONS = ("FailedMount", "FailedAttachVolume", "FailedCreatePodSandBox")
#: Their latest time tells whether they still apply. Of the others, a repeat is no news.
_TIMED_REASONS = ("FailedCreate", "Pulling", "Failed")
_REFUSALS = frozenset(reason for kind in JOB_KINDS for reason in kind.refusal_reasons)
_CREATORS = frozenset(name for kind in JOB_KINDS for name in kind.creator_kinds)
_READ_REASONS = frozenset(
    ("Unschedulable", "CommandIssued", "ExecuteAction", *SETUP_REASONS, *NODE_REASONS, *_TIMED_REASONS)
)


def _amounts(raw: Mapping[str, Any] | None) -> dict[str, float]:
    return {resource: float(parse_quantity(amount)) for resource, amount in (raw or {}).items()}


@dataclass(frozen=True, slots=True)
class PodGroup:
    """A PodGroup: a gang's claim on its queue."""

    name: str
    uid: str
    namespace: str = ""
    owner_uid: str = ""
    owner_kind: str = ""
    owner_name: str = ""
    #: Empty until the scheduler has looked at it.
    phase: str = ""
    queue: str = "default"
    min_member: int = 1
    #: What its gang asks for. For another tool's job, this lacks what stands only under `limits`.
    min_resources: Amounts = field(default_factory=dict)
    #: The part of that which Volcano overlooks when it admits the group.
    unreserved: Amounts = field(default_factory=dict)
    created_at: float | None = None
    ours: bool = False
    priority_class: str = ""
    #: The task that submitted it, where its controller copies the job's annotations.
    task: Identity | None = None

    @classmethod
    def of(cls, raw: Mapping[str, Any]) -> PodGroup:
        meta, spec = raw["metadata"], raw.get("spec") or {}
        owner = (meta.get("ownerReferences") or [{}])[0]
        annotations = annotations_of(raw)
        # Volcano repeats each amount under the names that a ResourceQuota uses.
        stated = {
            resource: amount
            for resource, amount in _amounts(spec.get("minResources")).items()
            if not resource.startswith(("requests.", "limits.", "count/"))
        }
        # A group that was emptied asks for nothing any more.
        asks = (stated and noted_amounts(annotations, ASKS, dict[str, float])) or {}
        unreserved = {r: n - stated.get(r, 0) for r, n in asks.items() if n > stated.get(r, 0)}
        return cls(
            name=meta["name"],
            uid=meta["uid"],
            namespace=meta.get("namespace", ""),
            owner_uid=owner.get("uid", ""),
            owner_kind=owner.get("kind", ""),
            owner_name=owner.get("name", ""),
            phase=(raw.get("status") or {}).get("phase", ""),
            queue=spec.get("queue") or "default",
            min_member=spec.get("minMember", 1),
            min_resources=stated | {resource: asks[resource] for resource in unreserved},
            unreserved=unreserved,
            created_at=seconds(meta.get("creationTimestamp")),
            ours=(meta.get("labels") or {}).get("app.kubernetes.io/managed-by") == "airflow-volcano",
            priority_class=spec.get("priorityClassName") or "",
            task=Identity.from_annotations(annotations),
        )

    @property
    def admitted(self) -> bool:
        return self.phase not in ("", "Pending")

    @property
    def waits(self) -> bool:
        """For its queue, or for nodes."""
        return self.phase in ("", "Pending", "Inqueue")

    @property
    def holds(self) -> bool:
        return self.admitted and self.phase != "Completed"


@dataclass(frozen=True, slots=True)
class Queue:
    """A queue's state, limits and use."""

    name: str
    uid: str
    state: str = "Open"
    #: Empty below the root, which stands for the cluster.
    parent: str = ""
    capability: Amounts = field(default_factory=dict)
    allocated: Amounts = field(default_factory=dict)

    @classmethod
    def of(cls, raw: Mapping[str, Any]) -> Queue:
        meta, spec, status = raw["metadata"], raw.get("spec") or {}, raw.get("status") or {}
        capability = _amounts(spec.get("capability"))
        return cls(
            name=meta["name"],
            uid=meta["uid"],
            state=status.get("state") or "Open",
            parent="" if spec.get("parent") == "root" else spec.get("parent", ""),
            # To Volcano, zero cores or bytes means no limit, while zero GPUs means none.
            capability={r: limit for r, limit in capability.items() if limit or r not in ("cpu", "memory")},
            allocated=_amounts(status.get("allocated")),
        )


@dataclass(frozen=True, slots=True)
class Event:
    """A Kubernetes event that may explain a wait or a failure."""

    name: str
    uid: str
    #: The object that it is about, as `subject` gives it.
    about: str
    reason: str
    message: str
    at: float = 0

    @staticmethod
    def subject(raw: Mapping[str, Any]) -> str:
        """The UID of an event's object. For one of `Job.pod_creators`, whose UID we never learn, its name."""
        about = raw.get("involvedObject") or {}
        by_name = about.get("apiVersion") == "batch/v1" or about.get("kind") in _CREATORS
        return str(about.get("name" if by_name else "uid", ""))

    @classmethod
    def of(cls, raw: Mapping[str, Any]) -> Event | None:
        reason, meta = raw.get("reason"), raw["metadata"]
        reason = "FailedCreate" if reason in _REFUSALS else reason
        # Unschedulable warnings come with every healthy start. A refusal to admit is a Normal event.
        if reason not in _READ_REASONS or (reason == "Unschedulable" and raw.get("type") != "Normal"):
            return None
        message = (raw.get("message") or "").removeprefix("(combined from similar events): ")[:2000]
        # So do the races that Volcano's controller loses, and wins at its next attempt.
        if "already exists" in message or "has been modified" in message:
            return None
        time = raw.get("lastTimestamp" if reason in _TIMED_REASONS else "firstTimestamp")
        return cls(
            name=meta["name"],
            uid=meta["uid"],
            about=cls.subject(raw),
            reason=reason,
            message=message,
            at=seconds(time or meta.get("creationTimestamp")) or 0,
        )


@dataclass(frozen=True, slots=True)
class NodeState:
    """A node's size, labels and health."""

    name: str
    uid: str
    labels: Mapping[str, str] = field(default_factory=dict)
    allocatable: Amounts = field(default_factory=dict)
    #: Those that keep pods off.
    taints: tuple[Taint, ...] = ()
    not_ready_since: float | None = None
    cordoned: bool = False

    @classmethod
    def of(cls, raw: Mapping[str, Any]) -> NodeState:
        meta, conditions = raw["metadata"], (raw.get("status") or {}).get("conditions") or ()
        unready = (
            c.get("lastTransitionTime") for c in conditions if c["type"] == "Ready" and c["status"] != "True"
        )
        return cls(
            name=meta["name"],
            uid=meta["uid"],
            not_ready_since=seconds(next(unready, None)),
            labels=meta.get("labels") or {},
            allocatable=_amounts((raw.get("status") or {}).get("allocatable")),
            taints=tuple(
                Taint(taint["key"], taint.get("value", ""), taint["effect"])
                for taint in (raw.get("spec") or {}).get("taints") or ()
                if taint["effect"] != "PreferNoSchedule"
            ),
            cordoned=bool((raw.get("spec") or {}).get("unschedulable")),
        )

    def suits(self, role: RolePlan) -> bool:
        """By its selector and its node affinity."""
        selected = role.node_selector.items() <= self.labels.items()
        return selected and meets_affinity(self.name, self.labels, role.node_terms)


@dataclass(frozen=True, slots=True)
class Quota:
    """A ResourceQuota's limits and use."""

    name: str
    uid: str
    namespace: str = ""
    hard: Amounts = field(default_factory=dict)
    used: Amounts = field(default_factory=dict)

    @classmethod
    def of(cls, raw: Mapping[str, Any]) -> Quota:
        meta = raw["metadata"]
        hard, used = (raw.get("spec") or {}).get("hard"), (raw.get("status") or {}).get("used")
        return cls(meta["name"], meta["uid"], meta.get("namespace", ""), _amounts(hard), _amounts(used))


@dataclass(frozen=True)
class Snapshot:
    """A job and all that belongs to it, at one moment."""

    job: Job
    roster: Roster
    group: PodGroup | None = None
    queue: Queue | None = None
    #: About the job, its group and its pods.
    events: Sequence[Event] = ()
    now: float = 0
    #: When the job's phase, the group or the queue's state was last seen to change. No object records that.
    changed_at: float = 0
    #: While it waits for its turn.
    place: QueuePosition | None = None

    def latest(self, about: str, *reasons: str, saying: str = "") -> Event | None:
        events = reversed(self._events_by_object.get(about, ()))
        return next((event for event in events if event.reason in reasons and saying in event.message), None)

    @cached_property
    def _events_by_object(self) -> dict[str, list[Event]]:
        index: dict[str, list[Event]] = {}
        for event in sorted(self.events, key=lambda event: event.at):
            index.setdefault(event.about, []).append(event)
        return index

    @cached_property
    def settled(self) -> bool:
        """Whether Volcano has had the time to act on the latest change."""
        times = [self.changed_at, self.job.created_at, self.group.created_at if self.group else None]
        for member in self.roster.members.values():
            pod = member.pod
            times += [pod.created_at, pod.scheduled_at, pod.deleted_at]
            if pod.deleted_at:
                times += [container.exit.finished_at for container in pod.containers if container.exit]
        return self.now - max(time or 0 for time in times) >= SETTLE_SECONDS

    @cached_property
    def asked(self) -> Amounts:
        """What the smallest gang needs. Its PodGroup may leave out what stands only under `limits`."""
        stated = self.group.min_resources if self.group else {}
        return {**stated, **{r: max(n, stated.get(r, 0)) for r, n in self.job.asks.items()}}


@dataclass(frozen=True)
class Pool:
    """The nodes that suit one role. Thousands of nodes come in a few shapes."""

    size: int
    shapes: Sequence[tuple[Amounts, int]]
    taints: Counter[str]

    @classmethod
    def of(cls, nodes: Sequence[NodeState]) -> Pool:
        shapes = Counter(frozenset(node.allocatable.items()) for node in nodes)
        taints = Counter(str(taint) for node in nodes for taint in node.taints)
        return cls(len(nodes), [(dict(shape), count) for shape, count in shapes.items()], taints)

    def total(self, resource: str) -> float:
        return sum(shape.get(resource, 0) * count for shape, count in self.shapes)

    def large_enough(self, requests: Amounts) -> int:
        return sum(n for shape, n in self.shapes if all(shape.get(r, 0) >= requests[r] for r in requests))

    def largest(self, resource: str) -> float:
        return max((shape.get(resource, 0) for shape, _ in self.shapes), default=0)


@dataclass(frozen=True)
class Holders:
    """The admitted groups of one queue."""

    #: Inqueue ones first, since those hold quota and run nothing; then the oldest.
    groups: Sequence[PodGroup]
    #: What the Inqueue ones hold. The queue's status doesn't show it.
    reserved: Amounts

    @classmethod
    def of(cls, groups: Sequence[PodGroup]) -> Holders:
        reserved: dict[str, float] = {}
        for group in groups:
            for resource, amount in group.min_resources.items() if group.phase == "Inqueue" else ():
                reserved[resource] = reserved.get(resource, 0) + amount - group.unreserved.get(resource, 0)
        return cls(sorted(groups, key=lambda g: (g.phase != "Inqueue", g.created_at or 0, g.name)), reserved)

    def holding(self, allocated: Amounts) -> Mapping[str, PodGroup]:
        """By UID, those that hold any of these resources, or all if none is named. Every waiting job asks.

        If they don't account for what the queue has allocated, the running groups of other tools follow.
        """
        if (wanted := frozenset(allocated.items())) not in self._holding:
            groups = [g for g in self.groups if not wanted or any(map(g.min_resources.get, allocated))]
            running = [group for group in groups if group.phase != "Inqueue"]
            if any(total > sum(g.min_resources.get(r, 0) for g in running) for r, total in wanted):
                groups += [group for group in self.groups if group.phase != "Inqueue" and not group.task]
            self._holding[wanted] = {group.uid: group for group in groups}
        return self._holding[wanted]

    @cached_property
    def _holding(self) -> dict[frozenset[tuple[str, float]], dict[str, PodGroup]]:
        return {}


@dataclass(frozen=True)
class ClusterState:
    """Nodes, groups and quotas, read once for every job that waits. None is what RBAC forbids."""

    nodes: Sequence[NodeState] | None = None
    groups: Sequence[PodGroup] | None = None
    quotas: Sequence[Quota] | None = None
    #: Set if `groups` has those of one namespace alone.
    only_namespace: str | None = None

    def pool(self, role: RolePlan | None = None) -> Pool | None:
        """Without a role, all nodes."""
        if self.nodes is None:
            return None
        wanted = repr((role.node_selector, role.node_terms)) if role else ""
        if wanted not in self._pools:
            self._pools[wanted] = Pool.of([node for node in self.nodes if role is None or node.suits(role)])
        return self._pools[wanted]

    def without(self, nodes: Collection[str]) -> ClusterState:
        if not (nodes and self.nodes):
            return self
        return replace(self, nodes=[node for node in self.nodes if node.name not in nodes])

    def holders(self, queue: str) -> Holders:
        return self._holders.get(queue) or Holders((), {})

    @cached_property
    def _pools(self) -> dict[str, Pool]:
        return {}

    @cached_property
    def _holders(self) -> dict[str, Holders]:
        by_queue: dict[str, list[PodGroup]] = {}
        for group in self.groups or ():
            if group.holds:
                by_queue.setdefault(group.queue, []).append(group)
        return {queue: Holders.of(groups) for queue, groups in by_queue.items()}
