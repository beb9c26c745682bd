"""Whether a gang that has not been submitted could start now, as far as we may see."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from airflow_volcano.diagnosis.capacity import beyond, on_nodes
from airflow_volcano.diagnosis.evidence import Amounts, ClusterState, NodeState, Queue
from airflow_volcano.kinds.job import Job, RolePlan
from airflow_volcano.spec import Obj
from airflow_volcano.spec.pods.node_rules import required_terms


@dataclass(frozen=True, slots=True)
class Demand:
    """What a gang asks of its queue, its namespace and the nodes. It is stored while a task is deferred."""

    namespace: str
    queue: str
    asks: dict[str, float]
    min_available: int
    roles: tuple[RolePlan, ...]
    #: Those of each role.
    tolerations: tuple[tuple[Obj, ...], ...]

    @classmethod
    def of(cls, job: Job, pods: Sequence[Obj]) -> Demand:
        """`pods` has the spec of each role."""
        roles = (
            replace(
                role,
                node_terms=required_terms(pod),
                node_selector={**pod.get("nodeSelector", {}), **role.node_selector},
            )
            for role, pod in zip(job.roles, pods, strict=True)
        )
        tolerations = tuple(tuple(pod.get("tolerations", ())) for pod in pods)
        return cls(job.namespace, job.queue, job.asks, job.min_available, tuple(roles), tolerations)

    def nodes_for(
        self, position: int, nodes: Sequence[NodeState], *, tolerated: bool = True
    ) -> list[NodeState]:
        """Those that take new pods of this role."""
        role = self.roles[position]
        # Admission often adds the toleration for a taint that is named after a requested resource.
        tolerations = [
            *self.tolerations[position],
            *({"key": r, "operator": "Exists"} for r in role.requests),
        ]
        return [
            node
            for node in nodes
            if not (node.not_ready_since or node.cordoned) and node.suits(role)
            if not tolerated or all(taint.is_tolerated(tolerations) for taint in node.taints)
        ]


@dataclass(frozen=True, slots=True)
class NodeUse:
    """What the pods on each node request."""

    by_node: Mapping[str, Amounts]
    #: Set if only the pods of this namespace may be listed.
    only_namespace: str | None = None


def has_room(demand: Demand, queue: Queue | None, cluster: ClusterState, use: NodeUse) -> bool:
    """`cluster` must leave out the job that would give way."""
    return (
        fits_queue(demand, queue, cluster)
        and _fits_quotas(demand, cluster)
        and _fits_nodes(demand, cluster, use)
    )


def fits_queue(demand: Demand, queue: Queue | None, cluster: ClusterState) -> bool:
    if queue is None:
        return True
    reserved = cluster.holders(demand.queue).reserved
    total = {r: n + queue.allocated.get(r, 0) + reserved.get(r, 0) for r, n in demand.asks.items()}
    return queue.state == "Open" and not beyond(total, queue.capability)


def _fits_quotas(demand: Demand, cluster: ClusterState) -> bool:
    asks = {**demand.asks, "pods": demand.min_available}
    for quota in (quota for quota in cluster.quotas or () if quota.namespace == demand.namespace):
        wanted = {
            name: asks.get(name.removeprefix("requests.").removeprefix("count/"), 0) for name in quota.hard
        }
        if beyond({name: n + quota.used.get(name, 0) for name, n in wanted.items() if n}, quota.hard):
            return False
    return True


def _fits_nodes(demand: Demand, cluster: ClusterState, use: NodeUse) -> bool:
    if cluster.nodes is None:
        return True
    free = {node.name: Counter(node.allocatable) for node in cluster.nodes}
    for name in free.keys() & use.by_node.keys():
        free[name].subtract(use.by_node[name])
    # Where the pods of other namespaces run is not known, but their groups tell how much they take.
    unseen = [g for g in cluster.groups or () if g.holds and use.only_namespace not in (None, g.namespace)]
    left = {
        r: sum(n[r] for n in free.values()) - sum(g.min_resources.get(r, 0) for g in unseen)
        for r in demand.asks
    }
    if beyond({r: n for r, n in demand.asks.items() if on_nodes(r)}, left):
        return False
    placed = 0
    for position, role in sorted(enumerate(demand.roles), key=lambda pair: -sum(pair[1].requests.values())):
        requests, missing = {r: n for r, n in role.requests.items() if n and on_nodes(r)}, role.replicas
        for room in (free[node.name] for node in demand.nodes_for(position, cluster.nodes)):
            while missing and not beyond(requests, {r: room[r] for r in requests}):
                room.subtract(requests)
                missing -= 1
        placed += role.replicas - missing
    return placed >= demand.min_available
