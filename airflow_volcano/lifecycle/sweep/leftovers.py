"""Which jobs and PodGroups were left behind, as pure functions. What can't be proved over, stays."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import timedelta
from functools import cached_property
from typing import Any, Literal

from airflow_volcano.diagnosis.evidence import PodGroup
from airflow_volcano.diagnosis.wording import amounts, counted, duration
from airflow_volcano.errors import SpecError
from airflow_volcano.kinds.job import Job
from airflow_volcano.kinds.podgroup.job import BareGroup
from airflow_volcano.kinds.pods import Pod
from airflow_volcano.kinds.registry import JOB_KINDS, kind_in, kind_of
from airflow_volcano.lifecycle.jobs import last_change
from airflow_volcano.lifecycle.sweep.orphans import (
    Disposition,
    Ruling,
    TaskStatus,
    Unknown,
    judge,
    submitter_of,
)
from airflow_volcano.spec import Obj
from airflow_volcano.spec.identity import Identity
from airflow_volcano.spec.pods.requests import pod_requests
from airflow_volcano.spec.quoting import quoted

_UNITS = {"s": 1, "m": 60, "h": 3600, "d": 86400}

Action = Literal["would delete", "deleted", "left", "failed"]
Decision = tuple[Action, str]


#: By the UID of the job or group.
Tasks = Mapping[str, TaskStatus | Unknown]


@dataclass(frozen=True, slots=True)
class Scope:
    """What a sweep looks at."""

    #: None for all of them.
    namespace: str | None
    queue: str | None = None
    older_than: float = 3600
    include_unowned: bool = False

    @classmethod
    def of(
        cls, namespace: str | None, queue: str | None, older_than: timedelta | str, include_unowned: bool
    ) -> Scope:
        if queue is not None and not str(queue).strip():
            raise SpecError("The queue's name is empty. Name a queue, or leave it out to sweep them all.")
        return cls(namespace, queue, parse_age(older_than), include_unowned)


def parse_age(age: object) -> float:
    if isinstance(age, timedelta) and age >= timedelta():
        return age.total_seconds()
    if re.fullmatch(r"0|(\d{1,9}[smhd])+", text := str(age).strip()):
        return sum(int(number) * _UNITS[unit] for number, unit in re.findall(r"(\d+)([smhd])", text))
    raise SpecError(f"{quoted(age)} is not an age; write it like 0, 90s, 30m, 1h30m or 7d")


@dataclass(frozen=True, slots=True)
class Leftover:
    """One object that was left behind, and what is done about it."""

    kind: str
    namespace: str
    name: str
    uid: str
    queue: str
    #: What its live pods ask for, or what it reserves of its queue, in cores, bytes and pieces.
    holds: dict[str, float]
    live_pods: int
    action: Action
    reason: str

    def __str__(self) -> str:
        pods = counted(self.live_pods, "live pod") if self.live_pods else ""
        held = " with ".join(filter(None, [amounts(self.holds), pods])) or "nothing"
        return (
            f"{self.action}: {self.kind} {self.namespace}/{self.name}, "
            f"holding {held} in queue {self.queue}. {self.reason}"
        )


@dataclass(frozen=True)
class Inventory:
    """What the cluster held at `now`, as raw objects."""

    #: The Airflow installation whose jobs these are.
    instance: str
    now: float
    jobs: Sequence[Obj] = ()
    groups: Sequence[Obj] = ()
    live_pods: Sequence[Obj] = ()
    #: By UID, the owners of the groups in `idle_groups`. None for one that is gone.
    owners: Mapping[str, Obj | Unknown | None] = field(default_factory=dict)

    @cached_property
    def submitted(self) -> dict[str, tuple[Job, Identity]]:
        """By UID, the jobs and bare groups that an Airflow of this name made, and the try that did."""
        jobs = [kind_in([raw]).of(raw) for raw in self.jobs]
        jobs += [BareGroup.of(raw) for raw in self.groups if not raw["metadata"].get("ownerReferences")]
        found = ((job, submitter_of(job)) for job in jobs)
        return {job.uid: (job, task) for job, task in found if task and task.instance == self.instance}

    @property
    def idle_groups(self) -> list[Obj]:
        """Those that reserve quota, or are in line to, and have no live pod."""
        return [
            raw
            for raw in self.groups
            if any((group := PodGroup.of(raw)).min_resources.values())
            and group.phase != "Completed"
            and not self.pods_in(group)
        ]

    def pods_in(self, group: PodGroup) -> list[Obj]:
        return self._pods_by.get((group.namespace, "", group.name), [])

    def pods_of(self, job: Job) -> list[Obj]:
        named = self._pods_by.get((job.namespace, job.pod_label, job.name), [])
        return [raw for raw in named if job.owns(Pod.of(raw))]

    @cached_property
    def _pods_by(self) -> dict[tuple[str, str, str], list[Obj]]:
        index = defaultdict(list)
        for raw in self.live_pods:
            namespace, labels = raw["metadata"]["namespace"], raw["metadata"].get("labels") or {}
            index[namespace, "", Pod.of(raw).group].append(raw)
            for label in {kind.pod_label for kind in JOB_KINDS} & labels.keys():
                index[namespace, label, labels[label]].append(raw)
        return index


def findings(inventory: Inventory, tasks: Tasks, scope: Scope) -> list[Leftover]:
    """What can go, and what looks left behind but has to stay. Work in progress isn't mentioned."""
    jobs = list(_jobs(inventory, tasks, scope))
    going = {finding.uid for finding in jobs if finding.action == "would delete"}
    found = [*jobs, *_groups(inventory, tasks, scope, going)]
    return [finding for finding in found if scope.queue in (None, finding.queue)]


def _jobs(inventory: Inventory, tasks: Tasks, scope: Scope) -> Iterator[Leftover]:
    groups = {group.owner_uid: group for group in map(PodGroup.of, inventory.groups)}
    for raw in inventory.jobs:
        job, identity = inventory.submitted.get(raw["metadata"]["uid"], (None, None))
        if job is None or identity is None or job.deleting:
            continue
        pods, group, age = inventory.pods_of(job), groups.get(job.uid), inventory.now - last_change(raw)
        idle, decision = job.at_rest and not pods, None
        if identity.dag_id:
            decision = _decide_by_task(judge(job, tasks[job.uid]), identity, age, scope, idle=idle)
        elif idle and not job.suspended:
            decision = _past_age(age, scope, f"VolcanoHook submitted it, and it is {job.phase}.")
        if decision:
            # Only its group tells the queue of a job whose controller chose it.
            queue = group.queue if group else job.queue
            yield Leftover(
                job.kind_name(),
                job.namespace,
                job.name,
                job.uid,
                queue,
                _holds(pods, group),
                len(pods),
                *decision,
            )


def _decide_by_task(
    ruling: Ruling, identity: Identity, age: float, scope: Scope, *, idle: bool
) -> Decision | None:
    """What the sweep adds to the rule for orphans: the age, and what its user vouches for."""
    match ruling.disposition:
        case Disposition.ORPHAN:
            return "would delete", ruling.why
        case Disposition.KEPT:
            return _past_age(age, scope, ruling.why)
        case Disposition.UNPROVEN if not idle and identity.instance == "default":
            return "left", f"{ruling.why} It may be another Airflow's, and it has not ended."
        case Disposition.UNPROVEN if not scope.include_unowned:
            return (
                "left",
                f"{ruling.why} It may be another Airflow's, so it goes only with --include-unowned.",
            )
        case Disposition.UNPROVEN:
            return _past_age(age, scope, ruling.why)
        case Disposition.LEFT:
            return "left", ruling.why
    return None


def _groups(inventory: Inventory, tasks: Tasks, scope: Scope, going: set[str]) -> Iterator[Leftover]:
    idle = {raw["metadata"]["uid"] for raw in inventory.idle_groups}
    for raw in inventory.groups:
        group = PodGroup.of(raw)
        pods, age, decision = inventory.pods_in(group), inventory.now - last_change(raw), None
        if raw["metadata"].get("deletionTimestamp") or group.owner_uid in going:
            continue
        if group.owner_uid:
            decision = (
                _decide_by_owner(group, inventory.owners[group.owner_uid]) if group.uid in idle else None
            )
        elif group.uid in tasks:
            bare, identity = inventory.submitted[group.uid]
            ruling = judge(bare, tasks[group.uid])
            decision = _decide_by_task(ruling, identity, age, scope, idle=group.admitted and not pods)
            if decision and decision[0] == "would delete" and pods:
                decision = "left", f"{decision[1]} Its pods have to end, or be deleted, first."
        elif not group.ours and group.uid in idle:
            decision = _decide_unowned(raw, group, age, scope)
        if decision:
            where = group.namespace, group.name, group.uid, group.queue
            yield Leftover("PodGroup", *where, _holds(pods, group), len(pods), *decision)


def _decide_by_owner(group: PodGroup, owner: Obj | Unknown | None) -> Decision | None:
    whose = f"Its owner, {group.owner_kind} {group.owner_name},"
    if owner is None:
        return "would delete", f"{whose} is gone."
    if isinstance(owner, Unknown):
        return ("left", f"{whose} can't be read. {owner.why}") if group.admitted else None
    if kind := kind_of(owner):
        job = kind.of(owner)
        finished, stays_away = job.at_rest and not job.suspended, not job.recreates_group
    else:
        finished, stays_away = _looks_finished(owner), owner["apiVersion"] == "v1"
    if not finished:
        return None
    if stays_away:
        return "would delete", f"{whose} has finished."
    return "left", f"{whose} has finished, but its controller may create the group again. Delete the owner."


def _decide_unowned(raw: Obj, group: PodGroup, age: float, scope: Scope) -> Decision | None:
    has_run = any(condition.get("type") == "Scheduled" for condition in _conditions(raw))
    if not (group.admitted or has_run):
        return None
    why = "It has no live pod and no owner, and isn't Airflow's."
    if not scope.include_unowned:
        return "left", f"{why} It goes only with --include-unowned."
    return _past_age(age, scope, why)


def _past_age(age: float, scope: Scope, why: str) -> Decision:
    if max(age, 0) >= scope.older_than:
        return "would delete", why
    return "left", f"{why} At {duration(age)}, it is not older than {duration(scope.older_than)} yet."


def _looks_finished(raw: Obj) -> bool:
    return (raw.get("status") or {}).get("phase") in ("Succeeded", "Failed") or any(
        condition.get("type") in ("Complete", "Succeeded", "Failed") and condition.get("status") == "True"
        for condition in _conditions(raw)
    )


def _conditions(raw: Obj) -> list[Obj]:
    return (raw.get("status") or {}).get("conditions") or []


def _holds(pods: Iterable[Obj], group: PodGroup | None) -> dict[str, float]:
    if group and group.phase == "Inqueue":
        return {resource: amount for resource, amount in group.min_resources.items() if resource != "pods"}
    total: Any = Counter()
    for pod in pods:
        if pod["spec"].get("nodeName"):
            total.update(pod_requests(pod["spec"]))
    return {resource: float(amount) for resource, amount in total.items()}
