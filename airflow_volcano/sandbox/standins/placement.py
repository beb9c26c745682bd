"""One session of scheduling, as Volcano's default configuration does it: enqueue, then allocate. No I/O."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from .amounts import Amounts, insufficient, parse, total
from .client import Api, Json, Key, dig, is_terminating, key, uid
from .nodes import failed_predicate
from .phases import ENDED, pod_phase, role
from .queues import queue_of
from .templates import GROUP
from .volumes import can_bind

#: Volcano lets groups into the queue until they ask for this much of the cluster.
_OVERCOMMIT = 1.2
_READY = ("Bound", "Running", "Succeeded")


@dataclass
class Candidate:
    """A pod as the scheduler sees it."""

    pod: Json
    needs: Amounts
    node: str = ""
    state: str = "Pending"
    #: Why no node would take it, or where it would go if its gang had its minimum.
    fit_error: str = ""
    candidate: str = ""

    @classmethod
    def of(cls, pod: Json, needs: Amounts) -> Candidate:
        node, phase = pod["spec"].get("nodeName", ""), pod_phase(pod)
        if phase not in ENDED and is_terminating(pod):
            phase = "Releasing"
        elif phase == "Pending" and node:
            phase = "Bound"
        return cls(pod, needs, node, phase)

    @property
    def ready(self) -> bool:
        """Whether it counts towards its gang. A pod that requests nothing does so even without a node."""
        return self.state in _READY or (self.state == "Pending" and self.needs.keys() == {"pods"})

    @property
    def held(self) -> Amounts:
        return self.needs if self.node and self.state not in ENDED else Counter()


@dataclass
class Gang:
    """A PodGroup and its pods."""

    group: Json
    phase: str
    members: list[Candidate] = field(default_factory=list)
    #: Why it wasn't let into its queue.
    refusal: str = ""

    @property
    def minimum(self) -> int:
        return dig(self.group, "spec", "minMember") or 0

    @property
    def reservation(self) -> Amounts:
        """What its minResources ask for beyond what its pods hold."""
        asked = parse(dig(self.group, "spec", "minResources"))
        real = {
            name: asked[name] for name in asked if not name.startswith(("requests.", "limits.", "count/"))
        }
        return Counter(real) - total(member.held for member in self.members)

    def count(self, *states: str) -> int:
        return sum(member.state in states for member in self.members)

    def has_minimum(self, *also: str) -> bool:
        """Whether enough pods of each role are placed, counting those in the states `also` as well."""
        roles = Counter(role(member.pod) for member in self.members if member.ready or member.state in also)
        minimums = Counter(dig(self.group, "spec", "minTaskMember") or {})
        return roles.total() >= self.minimum and (self.minimum < minimums.total() or roles >= minimums)


class Session:
    """Works out, from the watched state, which groups get into their queue and which pods get a node."""

    def __init__(self, api: Api, needs: Mapping[Key, Amounts]) -> None:
        self._api = api
        self._room = {
            name: parse(dig(node, "status", "allocatable")) for (_, name), node in api.nodes.objects.items()
        }
        self._cluster = total(self._room.values())
        self._used: defaultdict[str, Amounts] = defaultdict(Counter)
        self.allocated: defaultdict[str, Amounts] = defaultdict(Counter)
        self.ungrouped: list[Candidate] = []
        gangs: dict[Key, Gang] = {
            name: Gang(group, dig(group, "status", "phase") or "Pending")
            for name, group in api.groups.objects.items()
            if ("", queue_of(group)) in api.queues.objects
        }
        for name, pod in api.pods.objects.items():
            member = Candidate.of(pod, needs[name])
            scheduler = pod["spec"].get("schedulerName") or "default-scheduler"
            gang = gangs.get((key(pod)[0], dig(pod, "metadata", "annotations", GROUP)))
            self._used[member.node].update(member.held)
            if gang and scheduler == "volcano":
                gang.members.append(member)
                if member.state != "Releasing":
                    self.allocated[queue_of(gang.group)].update(member.held)
            elif scheduler == "default-scheduler" and member.state == "Pending":
                self.ungrouped.append(member)
        self.gangs = sorted(gangs.values(), key=lambda gang: -self._priority(gang))
        self._enqueue()
        for gang in self.gangs:
            if (
                gang.phase != "Pending"
                and self._open(gang)
                and gang.count("Pending")
                and gang.has_minimum("Pending")
            ):
                self._allocate(gang)
        for member in self.ungrouped:
            self._place(member, "available", Counter())

    def _enqueue(self) -> None:
        waiting = [gang for gang in self.gangs if gang.phase == "Pending" and self._open(gang)]
        if not waiting:
            return
        reserved: defaultdict[str, Amounts] = defaultdict(Counter)
        for gang in self.gangs:
            if gang.phase == "Inqueue":
                reserved[queue_of(gang.group)].update(gang.reservation)
        promised = total([*reserved.values(), *self._used.values()])
        ceiling = defaultdict(float, {name: amount * _OVERCOMMIT for name, amount in self._cluster.items()})
        for gang in waiting:
            queue, wanted = queue_of(gang.group), gang.reservation
            if short := insufficient(wanted, promised, ceiling):
                gang.refusal = f"resource in cluster is overused: {_each('overused', short)}"
            elif short := insufficient(
                wanted, self.allocated[queue] + reserved[queue], self._capability(queue)
            ):
                gang.refusal = f"queue resource quota insufficient: {_each('insufficient', short)}"
            else:
                gang.phase = "Inqueue"
                reserved[queue].update(wanted)
                promised.update(wanted)

    def _allocate(self, gang: Gang) -> None:
        queue = queue_of(gang.group)
        capability, placed = self._capability(queue), []
        # Each role's minimum goes first, so that one role's spare pods can't crowd out another role.
        owed = Counter(dig(gang.group, "spec", "minTaskMember") or {})
        owed.subtract(role(member.pod) for member in gang.members if member.state in _READY)
        spare = {}
        for member in (pending := [member for member in gang.members if member.state == "Pending"]):
            owed[role(member.pod)] -= 1
            spare[uid(member.pod)] = owed[role(member.pod)] < 0
        peers = Counter(member.node for member in gang.members if member.state in _READY)
        for member in sorted(pending, key=lambda member: spare[uid(member.pod)]):
            if insufficient(member.needs, self.allocated[queue], capability):
                continue
            if self._place(member, "unavailable", peers):
                peers[member.node] += 1
                self.allocated[queue].update(member.needs)
                placed.append(member)
            elif not member.ready and len(gang.members) <= gang.minimum:
                break
        if not gang.has_minimum():
            for member in placed:
                self._used[member.node].subtract(member.needs)
                self.allocated[queue].subtract(member.needs)
                member.candidate, member.node, member.state = member.node, "", "Pending"

    def _place(self, member: Candidate, word: str, peers: Counter[str]) -> bool:
        """Put a pod where it fits and has the fewest `peers`. The two schedulers' texts differ in `word`."""
        spec = member.pod["spec"]
        if spec.get("schedulingGates"):
            return False
        unclaimed = self._claim_fault(member.pod)
        reasons: Counter[str] = Counter()
        for name, room in sorted(self._room.items(), key=lambda node: peers[node[0]]):
            reason = unclaimed or failed_predicate(self._api.nodes.objects["", name], spec)
            if not reason and (short := insufficient(member.needs, self._used[name], room)):
                reason = f"Insufficient {short[0]}"
            if not reason:
                member.node, member.state = name, "Bound"
                self._used[name].update(member.needs)
                return True
            reasons[reason] += 1
        member.fit_error = f"0/{len(self._room)} nodes are {word}: {histogram(reasons)}."
        return False

    def _claim_fault(self, pod: Json) -> str:
        for volume in pod["spec"].get("volumes") or []:
            if name := dig(volume, "persistentVolumeClaim", "claimName"):
                claim = self._api.claims.objects.get((key(pod)[0], name))
                failed = "plugin VolumeZone pre-predicates failed"
                if not claim:
                    return f'{failed} persistentvolumeclaim "{name}" not found'
                if not can_bind(claim):
                    return f"{failed} PersistentVolumeClaim had no pv name and storageClass name"
        return ""

    def _capability(self, queue: str) -> Amounts:
        capability = parse(dig(self._api.queues.objects["", queue], "spec", "capability"))
        return Counter({name: min(size, capability.get(name, size)) for name, size in self._cluster.items()})

    def _open(self, gang: Gang) -> bool:
        return bool(dig(self._api.queues.objects["", queue_of(gang.group)], "status", "state") == "Open")

    def _priority(self, gang: Gang) -> int:
        priority = self._api.priorities.objects.get(("", dig(gang.group, "spec", "priorityClassName")))
        return dig(priority, "value") or 0


def histogram(counts: Counter[str]) -> str:
    return ", ".join(sorted(f"{count} {text}" for text, count in counts.items()))


def _each(word: str, names: Iterable[str]) -> str:
    return ", ".join(f"{word} {name}" for name in names)
