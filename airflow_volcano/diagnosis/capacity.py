"""Whether a gang fits its queue, its namespace's quota and the nodes: now, or ever."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice

from airflow_volcano.diagnosis.cause import Cause, Severity
from airflow_volcano.diagnosis.evidence import Amounts, ClusterState, PodGroup, Pool, Snapshot
from airflow_volcano.diagnosis.line import MOST_HOLDERS
from airflow_volcano.diagnosis.wording import amount, amounts, counted, duration, lines, quote, some
from airflow_volcano.kinds.job import RolePlan

_SEEN = "Waiting only helps if an autoscaler adds such nodes."
_UNSEEN = (
    "An autoscaler won't help while the gang has no pods, and Volcano's stock configuration makes none "
    'for it: see "Autoscaled pools" in docs/real-cluster.md.'
)
_HELD_BY, _AND_BY = "held by PodGroup ", "and by "
#: Sums of millicores are not exact in floating point.
_SLACK = 1 + 1e-9


def closed_queue(snapshot: Snapshot) -> Cause | None:
    queue = snapshot.queue
    if queue is None or queue.state == "Open":
        return None
    return Cause(
        "queue-closed",
        f"Queue {queue.name} is {queue.state}, so Volcano starts nothing in it",
        remedy=f"Have it opened (`vcctl queue operate -a open -n {queue.name}`), or set another queue_name.",
    )


def beyond_queue(snapshot: Snapshot) -> Cause | None:
    queue, asked = snapshot.queue, snapshot.asked
    if queue is None or not (over := beyond(asked, queue.capability)):
        return None
    return Cause(
        "exceeds-queue",
        f"The gang can never fit queue {queue.name}: it needs more {some(over)} than the queue's capability",
        tuple(f"{r}: asks {amount(r, asked[r])}, capability {amount(r, queue.capability[r])}" for r in over),
        "Lower replicas or container_resources, set another queue_name, or have the capability raised.",
    )


def short_in_queue(snapshot: Snapshot, cluster: ClusterState, wanted: Amounts) -> list[str]:
    """The resources of which the queue has too little left."""
    if snapshot.queue is None:
        return []
    allocated, reserved = snapshot.queue.allocated, _reserved_by_others(snapshot, cluster)
    total = {r: value + allocated.get(r, 0) + reserved.get(r, 0) for r, value in wanted.items() if value}
    return beyond(total, snapshot.queue.capability)


def full_queue(
    snapshot: Snapshot, cluster: ClusterState, wanted: Amounts, named: Sequence[str] = ()
) -> Cause:
    queue, reserved = snapshot.queue, _reserved_by_others(snapshot, cluster)
    short = short_in_queue(snapshot, cluster, wanted) or named
    figures = [
        f"{r}: asks {amount(r, wanted.get(r, 0))}, allocated {amount(r, queue.allocated.get(r, 0))}, "
        + (f"reserved {amount(r, reserved[r])}, " if reserved.get(r) else "")
        + f"capability {amount(r, queue.capability[r])}"
        for r in short or wanted
        if queue and r in queue.capability
    ]
    allocated = {r: queue.allocated.get(r, 0) if queue else 0 for r in short}
    holding = cluster.holders(snapshot.job.queue).holding(allocated)
    own = snapshot.group and snapshot.group.uid
    holders = list(islice((group for uid, group in holding.items() if uid != own), MOST_HOLDERS))
    more = len(holding) - (own in holding) - len(holders)
    remedy = "Wait for the queue's other jobs to end, or set another queue_name."
    if holders and holders[0].phase == "Inqueue":
        remedy = (
            "An Inqueue PodGroup holds quota although it runs nothing. If its job is over, "
            "`airflow-volcano sweep` finds it. Otherwise wait, or set another queue_name."
        )
    return Cause(
        "queue-full",
        f"Queue {snapshot.job.queue} is full" + (f": too little {some(short)} is left" if short else ""),
        lines(
            figures or asks(snapshot),
            f"The limits of its parent, queue {queue.parent}, apply too." if queue and queue.parent else None,
            (_held_by(group, short, snapshot.now) for group in holders),
            f"{_AND_BY}{more:,} more" if more else None,
        ),
        remedy,
    )


def without_holders(cause: Cause) -> Cause:
    """For a reader who is shown the queue's holders as they are now, and not as they were at first."""
    return replace(cause, details=tuple(d for d in cause.details if not d.startswith((_HELD_BY, _AND_BY))))


def full_cluster(snapshot: Snapshot, cluster: ClusterState, named: Sequence[str], said: str = "") -> Cause:
    pool, asked = cluster.pool(), snapshot.asked
    figures = [
        f"{r}: asks {amount(r, asked[r])}, of {amount(r, pool.total(r))} on {counted(pool.size, 'node')}"
        for r in named or asked
        if pool and r in asked and r != "pods"
    ]
    return Cause(
        "cluster-full",
        f"The cluster has too little free {some(named) or 'capacity'} for the whole gang",
        lines(figures or asks(snapshot), said),
        "Wait for other jobs to end or for nodes to be added, or lower replicas or container_resources."
        + ("" if snapshot.roster.count("queued") else f" {_UNSEEN}")
        + ("" if pool else " With the right to list nodes, this report tells whether it can ever fit."),
    )


def full_quota(snapshot: Snapshot, cluster: ClusterState, said: str, severity: Severity = "waiting") -> Cause:
    return Cause(
        "quota-exceeded",
        f"A ResourceQuota of namespace {snapshot.job.namespace} has no room for the gang",
        lines(list(_quota_figures(snapshot, cluster))[:5] or said),
        "Lower replicas or container_resources, free some of the quota, or have it raised.",
        severity,
        f"quota-exceeded {severity}",
    )


def beyond_cluster(snapshot: Snapshot, cluster: ClusterState) -> Cause | None:
    """A gang that wouldn't fit even if every node were empty."""
    if (cause := _beyond_nodes(snapshot, cluster)) is None:
        return None
    outlook = _SEEN if snapshot.roster.count("queued") else _UNSEEN
    return replace(cause, remedy=f"{cause.remedy} {outlook}")


def _beyond_nodes(snapshot: Snapshot, cluster: ClusterState) -> Cause | None:
    job, everything = snapshot.job, cluster.pool()
    if everything is None:
        return None
    whole = job.min_available >= job.size
    for role in job.roles:
        pool = cluster.pool(role)
        if pool and role.replicas and (whole or snapshot.roster.count("queued", role=role.name)):
            if (role.node_selector or role.node_terms) and not pool.size:
                return _unmatched_selector(role, cluster)
            if cause := _beyond_pool(role, pool, role.replicas if whole else 1):
                return cause
    asked = snapshot.asked
    if over := beyond(asked, {r: everything.total(r) for r in asked if on_nodes(r)}):
        figures = (
            f"{r}: asks {amount(r, asked[r])}, and all nodes together have {amount(r, everything.total(r))}"
            for r in over
        )
        return _never_fits(over, *figures)
    return None


def asks(snapshot: Snapshot) -> str | None:
    asked = amounts(snapshot.asked)
    return f"The gang of {counted(snapshot.job.min_available, 'pod')} asks for {asked}." if asked else None


def room(role: RolePlan, pool: Pool, without: int = 0) -> int:
    """How many of its pods the empty pool holds at most, if it loses so many of the nodes that hold any."""
    requests = {r: value for r, value in role.requests.items() if value and on_nodes(r)}
    sizes = sorted(
        (min((int(shape.get(r, 0) * _SLACK / n) for r, n in requests.items()), default=role.replicas), count)
        for shape, count in pool.shapes
    )
    total = 0
    for pods, count in sizes:
        lost = min(count, without) if pods else 0
        total, without = total + pods * (count - lost), without - lost
    return total


def _beyond_pool(role: RolePlan, pool: Pool, needed: int) -> Cause | None:
    requests = {r: value for r, value in role.requests.items() if value and on_nodes(r)}
    node = "node that matches its selector" if role.node_selector or role.node_terms else "node"
    if over := beyond(requests, {r: pool.largest(r) for r in requests}):
        figures = (
            f"{r}: each {role.name} pod asks {amount(r, requests[r])}, and "
            + (
                f"the largest {node} has {amount(r, pool.largest(r))}"
                if pool.largest(r)
                else f"no {node} has any"
            )
            for r in over
        )
        return _never_fits(over, *figures)

    if requests and (fitting := room(role, pool)) < needed:
        return _never_fits(
            [r for r in requests if room(replace(role, requests={r: requests[r]}), pool) < needed]
            or list(requests),
            f"It needs {counted(needed, f'{role.name} pod')} with {amounts(requests)} each. "
            f"Even when empty, the {counted(pool.size, 'node')} that they may use would hold {fitting:,}.",
        )
    return None


def _never_fits(resources: Sequence[str], *figures: str) -> Cause:
    return Cause(
        "exceeds-cluster",
        f"The gang can never fit the cluster's present nodes: they have too little {some(resources)}",
        figures,
        "Lower replicas or container_resources, or check the resource's name.",
    )


def _unmatched_selector(role: RolePlan, cluster: ClusterState) -> Cause:
    details = []
    for label, wanted in list(role.node_selector.items())[:5]:
        values = sorted({node.labels[label] for node in cluster.nodes or () if label in node.labels})
        found = f"nodes have {some(values, 5)}" if values else "no node has that label"
        details.append(f"{label}: asks {wanted}, and {found}")
    rules = {"nodeSelector": role.node_selector, "node affinity": role.node_terms}
    what = " and ".join(name for name, rule in rules.items() if rule)
    summary = f"No node matches the {what} of role {role.name}"
    return Cause("no-matching-node", summary, tuple(details), f"Correct the {what}.")


def _quota_figures(snapshot: Snapshot, cluster: ClusterState) -> Iterator[str]:
    placed = [
        (role, snapshot.roster.count("queued", "starting", "running", role=role.name))
        for role in snapshot.job.roles
    ]
    for quota in cluster.quotas or ():
        for name, limit in quota.hard.items() if quota.namespace == snapshot.job.namespace else ():
            r, used = name.removeprefix("requests.").removeprefix("count/"), quota.used.get(name, 0)
            # The pods that were let through already count as used.
            wanted = sum({**role.requests, "pods": 1}.get(r, 0) * (role.replicas - n) for role, n in placed)
            if wanted and used + wanted > limit * _SLACK:
                yield (
                    f"{name} in quota {quota.name}: asks {amount(r, wanted)} more, "
                    f"used {amount(r, used)}, limit {amount(r, limit)}"
                )


def _reserved_by_others(snapshot: Snapshot, cluster: ClusterState) -> Amounts:
    """Reservations only count against a group that has yet to be admitted."""
    return {} if snapshot.group and snapshot.group.admitted else cluster.holders(snapshot.job.queue).reserved


def _held_by(group: PodGroup, resources: Sequence[str], now: float) -> str:
    held = amounts({r: value for r, value in group.min_resources.items() if r in resources or not resources})
    state = "Inqueue with no running pod" if group.phase == "Inqueue" else group.phase
    age = f", {duration(now - group.created_at)} old" if group.created_at else ""
    task = quote(f", for task {group.task.task_id} of DAG {group.task.dag_id}") if group.task else ""
    return f"{_HELD_BY}{group.namespace}/{group.name}: {held or 'no stated amount'} ({state}{age}){task}"


def on_nodes(resource: str) -> bool:
    """Volcano counts shares of a GPU by itself, and a node's allocatable need not list them."""
    return resource != "pods" and not resource.startswith("volcano.sh/")


def beyond(wanted: Amounts, limits: Amounts) -> list[str]:
    return [r for r, value in wanted.items() if r in limits and value > limits[r] * _SLACK]
