"""Notices that a node of the gang has died. Kubernetes would take five minutes, and then not end its pods."""

from __future__ import annotations

import math
import time
from collections.abc import Mapping
from contextlib import ExitStack
from typing import Any

from airflow_volcano.cluster.resources import NODES
from airflow_volcano.cluster.shared import SharedClient
from airflow_volcano.cluster.watch import Topic, Watch
from airflow_volcano.diagnosis.evidence import NodeState
from airflow_volcano.diagnosis.wording import duration, some
from airflow_volcano.kinds.pods import NODE_NOTICE_SECONDS, Pod
from airflow_volcano.lifecycle.follow.cluster_state import FRESH_SECONDS, read_cluster_state
from airflow_volcano.lifecycle.follow.job_watch import JobWatch
from airflow_volcano.lifecycle.records import Emit, Note, Rules, warning

#: Most pods get ready sooner, and no node is declared not ready sooner.
UNREADY_SECONDS = 30
#: A node that failed longer than this before ours did has nothing to do with it.
AT_ONCE_SECONDS = 600


def _name(raw: Mapping[str, Any]) -> str:
    return str(raw["metadata"]["name"])


_TOPIC = Topic(NODES, None, NodeState.of, _name)


class NodeWatch(ExitStack):
    """The nodes of those pods that are not ready. A healthy gang costs no request.

    Kubernetes marks the ready pods of a silent node, so this also works without the right to read nodes.
    """

    def __init__(self, client: SharedClient, watch: JobWatch, rules: Rules, emit: Emit) -> None:
        super().__init__()
        self.poll_interval = rules.poll_interval
        self._client, self._watch, self._grace, self._emit = client, watch, rules.node_grace, emit
        self._listening: dict[str, ExitStack] = {}
        #: None for a node that was deleted.
        self._nodes: dict[str, NodeState | None] = {}
        #: Since when each suspect node has been not ready.
        self._since: dict[str, float] = {}
        self._control_plane_suspected, self._trusted_at = False, 0.0
        self.callback(self._listen_to, set())

    def changed(self, record: NodeState, gone: bool) -> None:
        self._nodes[record.name] = None if gone else record
        self._watch.wake()

    def status_changed(self, watch: Watch[Any]) -> None:
        """Without nodes, the pods tell enough."""

    async def check(self, *, grace: float | None = None) -> float:
        """Give up on the pods of nodes whose grace is over. Returns when to check again."""
        roster, now = self._watch.roster, time.time()
        ending, grace = grace is not None, self._grace if grace is None else grace
        pods = [member.pod for member in roster.unready.values()]
        due = {pod.uid: _worth_watching_at(pod) for pod in pods}
        self._listen_to({pod.node for pod in pods if due[pod.uid] <= now})
        self._note({pod.node: since for pod in pods if (since := self._silent_since(pod, now))})
        ends = {
            node: now if self._is_deleted(node) else max(since, self._trusted_at) + grace
            for node, since in self._since.items()
        }
        if lost := {node for node, end in ends.items() if end <= now}:
            # Kubernetes stops evicting when it suspects itself. A job that is ending has nothing to lose.
            evicted = any(pod.node in lost and pod.deleted_at and pod.disruption for pod in pods)
            if not (ending or evicted) and await self._most_look_lost():
                return now + FRESH_SECONDS
            self._emit(warning(f"Lost: node {some(sorted(lost))}. Its pods are given up."))
            for member in [member for member in roster.unready.values() if member.pod.node in lost]:
                since = self._since[member.pod.node]
                why = (
                    "it was removed"
                    if self._is_deleted(member.pod.node)
                    else f"not ready for {duration(now - since)}"
                )
                roster.lose(member, why, since)
            self._since = {node: since for node, since in self._since.items() if node not in lost}
            self._watch.wake()
        overdue = (pod.delete_by + NODE_NOTICE_SECONDS + 1 for pod in pods if pod.delete_by)
        return min((at for at in (*due.values(), *ends.values(), *overdue) if at > now), default=math.inf)

    def _is_deleted(self, node: str) -> bool:
        return node in self._nodes and self._nodes[node] is None

    def _silent_since(self, pod: Pod, now: float) -> float | None:
        if node := self._nodes.get(pod.node):
            return node.not_ready_since
        if pod.node in self._nodes:
            return now
        return pod.node_silent_since or (pod.delete_by if pod.stranded(now) else None)

    def _note(self, silent: Mapping[str, float]) -> None:
        """A node that is coming back changes its condition twice, so the earliest time stands."""
        if new := sorted(silent.keys() - self._since.keys()):
            self._emit(
                warning(
                    f"Not ready: node {some(new)}. Its pods count as lost if that lasts {self._grace:g} s."
                )
            )
        used = (
            {member.pod.node for member in self._watch.roster.members.values() if member.live}
            if self._since
            else set()
        )
        if back := sorted((self._since.keys() - silent.keys()) & used):
            self._emit(Note(f"Ready again: node {some(back)}."))
        self._since = {node: min(since, self._since.get(node, since)) for node, since in silent.items()}

    async def _most_look_lost(self) -> bool:
        if nodes := (await read_cluster_state(self._client, self._watch.job.namespace)).nodes:
            recent = min(self._since.values()) - AT_ONCE_SECONDS
            nodes = [node for node in nodes if (node.not_ready_since or recent) >= recent]
            silent = {node.name for node in nodes if node.not_ready_since} | self._since.keys()
            total = len(nodes)
        else:
            silent = set(self._since)
            total = len(
                {member.pod.node for member in self._watch.roster.members.values() if member.pod.node}
            )
        suspected = len(silent) > max(total / 2, 1)
        if suspected and not self._control_plane_suspected:
            text = f"{len(silent):,} of {total:,} nodes look lost at once, which points to the control plane."
            self._emit(warning(f"{text} The job is left as it is."))
        if self._control_plane_suspected and not suspected:
            # Nodes report back one by one, so each gets its grace anew.
            self._control_plane_suspected, self._trusted_at = False, time.time()
            return True
        self._control_plane_suspected = suspected
        return suspected

    def _listen_to(self, nodes: set[str]) -> None:
        for name in nodes - self._listening.keys():
            self._listening[name] = ExitStack()
            self._listening[name].enter_context(self._client.listen(_TOPIC, name, self))
        for name in self._listening.keys() - nodes:
            self._listening.pop(name).close()
            self._nodes.pop(name, None)


def _worth_watching_at(pod: Pod) -> float:
    if pod.node_silent_since:
        return 0
    exited_at = pod.finished_at if pod.winding_up else None
    changed_at = pod.deleted_at or exited_at or pod.started_at or pod.scheduled_at or pod.created_at
    return (changed_at or 0) + UNREADY_SECONDS
