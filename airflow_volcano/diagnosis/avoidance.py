"""Which of a try's bad nodes its next job is kept off.

Karpenter adds no node for a pod that has a rule about a node's name, so no such rule is made without need.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from airflow_volcano.diagnosis.capacity import beyond_cluster, room
from airflow_volcano.diagnosis.evidence import ClusterState, NodeState, Pool, Snapshot
from airflow_volcano.diagnosis.room import Demand
from airflow_volcano.kinds.job import Job
from airflow_volcano.kinds.roster import Roster
from airflow_volcano.spec import Obj


@dataclass(frozen=True, slots=True)
class Avoidance:
    """The bad nodes that the scheduler could choose: those to keep off, and those that the gang needs."""

    avoided: tuple[str, ...]
    needed: tuple[str, ...] = ()


def choose(bad: Sequence[str], job: Job, pods: Sequence[Obj], nodes: Sequence[NodeState] | None) -> Avoidance:
    """`bad` has the oldest first, and `pods` the spec of each role. Without `nodes`, all are avoided."""
    if nodes is None:
        return Avoidance(tuple(bad))
    demand = Demand.of(job, pods)
    usable = {node.name: node for position in range(len(pods)) for node in _open_to(demand, position, nodes)}
    candidates = tuple(name for name in bad if name in usable)
    gang, cluster = Snapshot(replace(job, roles=demand.roles), Roster()), ClusterState(list(usable.values()))
    for count in range(len(candidates) + 1):
        rest = cluster.without(candidates[count:])
        if rest.nodes and beyond_cluster(gang, rest) is None:
            return Avoidance(candidates[count:], candidates[:count])
    # It has to wait for more nodes either way.
    return Avoidance(candidates)


def _open_to(demand: Demand, position: int, nodes: Sequence[NodeState]) -> list[NodeState]:
    large = [node for node in nodes if room(demand.roles[position], Pool.of([node]))]
    # The job has run before. If no node seems to take it, admission adds other tolerations too.
    return demand.nodes_for(position, large) or demand.nodes_for(position, large, tolerated=False)
