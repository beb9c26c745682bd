"""Which of a try's bad nodes its next job is kept off.

Karpenter adds no node for a pod that has a rule about a node's name, so no such rule is made without need.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from airflow_volcano.diagnosis.capacity import beyond_cluster, room
from airflow_volcano.diagnosis.evidence import ClusterState, NodeState, Pool, Snapshot
from airflow_volcano.kinds.job import Job, RolePlan
from airflow_volcano.kinds.roster import Roster
from airflow_volcano.spec import Obj
from airflow_volcano.spec.pods.node_rules import required_terms


@dataclass(frozen=True, slots=True)
class Avoidance:
    """The bad nodes that the scheduler could choose: those to keep off, and those that the gang needs."""

    avoided: tuple[str, ...]
    needed: tuple[str, ...] = ()


def choose(bad: Sequence[str], job: Job, pods: Sequence[Obj], nodes: Sequence[NodeState] | None) -> Avoidance:
    """`bad` has the oldest first, and `pods` the spec of each role. Without `nodes`, all are avoided."""
    if nodes is None:
        return Avoidance(tuple(bad))
    roles = [
        replace(
            role,
            node_terms=required_terms(pod),
            node_selector={**pod.get("nodeSelector", {}), **role.node_selector},
        )
        for role, pod in zip(job.roles, pods, strict=True)
    ]
    usable = {
        node.name: node
        for role, pod in zip(roles, pods, strict=True)
        for node in _open_to(role, pod.get("tolerations", ()), nodes)
    }
    candidates = tuple(name for name in bad if name in usable)
    gang, cluster = Snapshot(replace(job, roles=tuple(roles)), Roster()), ClusterState(list(usable.values()))
    for count in range(len(candidates) + 1):
        rest = cluster.without(candidates[count:])
        if rest.nodes and beyond_cluster(gang, rest) is None:
            return Avoidance(candidates[count:], candidates[:count])
    # It has to wait for more nodes either way.
    return Avoidance(candidates)


def _open_to(role: RolePlan, tolerations: Sequence[Obj], nodes: Sequence[NodeState]) -> list[NodeState]:
    suited = [
        node
        for node in nodes
        if not (node.not_ready_since or node.cordoned) and node.suits(role) and room(role, Pool.of([node]))
    ]
    # Admission often adds the toleration for a taint that is named after a requested resource.
    tolerations = [*tolerations, *({"key": resource, "operator": "Exists"} for resource in role.requests)]
    tolerated = [node for node in suited if all(taint.is_tolerated(tolerations) for taint in node.taints)]
    # The job has run before. If no node seems to take it, admission adds other tolerations too.
    return tolerated or suited
