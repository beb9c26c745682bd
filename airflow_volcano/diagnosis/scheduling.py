"""Why Volcano doesn't admit a gang to its queue, or finds no nodes for its pods."""

from __future__ import annotations

import re
from collections.abc import Sequence

from airflow_volcano.diagnosis import capacity
from airflow_volcano.diagnosis.cause import Cause
from airflow_volcano.diagnosis.evidence import ClusterState, Snapshot
from airflow_volcano.diagnosis.wording import amounts, counted, lines, quote, some
from airflow_volcano.kinds.pods import Pod
from airflow_volcano.kinds.roster import FATES

_NAMED_RESOURCE = re.compile(r"(?:[:,] (?:insufficient|overused)|\d Insufficient) ([\w./-]*\w)")
#: Volcano 1.8 and 1.9 put "plugin NAME predicates failed" between a count of nodes and their reason.
_TAINTED = re.compile(r"(\d+) (?:node\(s\) had (?:untolerated )?taint|plugin TaintToleration predicates)")
#: Each node reports the first check that it fails. Of several, the earliest here is taken as the obstacle.
_OBSTACLES = (
    ("volume-unavailable", re.compile(r"persistent ?volume|volume (node affinity|zone|count)", re.I)),
    ("topology-unsatisfied", re.compile(r"pods? (anti-)?affinity|topology spread|free ports")),
    ("cluster-full", re.compile(r"Insufficient|resource fit failed|pod number exceeded|Too many pods")),
    ("untolerated-taint", _TAINTED),
    ("no-matching-node", re.compile(r"node affinity|node selector|were unschedulable")),
)


def why_not_admitted(snapshot: Snapshot, cluster: ClusterState) -> Cause | None:
    """Until its PodGroup is admitted a job may have no pods, and only a Normal event says why."""
    group, queue = snapshot.group, snapshot.queue
    refusal = snapshot.latest(group.uid, "Unschedulable") if group else None
    # A gang that has had pods is enqueued again within a cycle, whatever its group was once told.
    if not (snapshot.settled or (refusal and not snapshot.roster.members)):
        return None
    if cause := (
        capacity.closed_queue(snapshot)
        or capacity.beyond_queue(snapshot)
        or capacity.beyond_cluster(snapshot, cluster)
    ):
        return cause
    said = refusal.message if refusal else ""
    named = _NAMED_RESOURCE.findall(said)
    if said.startswith("resource quota"):
        return capacity.full_quota(snapshot, cluster, f"Volcano says: {quote(said)}")
    if capacity.short_in_queue(snapshot, cluster, snapshot.asked):
        return capacity.full_queue(snapshot, cluster, snapshot.asked)
    if said.startswith("queue resource quota"):
        # A queue without a capability of its own is as large as the cluster, and Volcano still blames it.
        if queue is None or queue.parent or queue.capability.keys() & (named or snapshot.asked):
            return capacity.full_queue(snapshot, cluster, snapshot.asked, named)
        return capacity.full_cluster(snapshot, cluster, named)
    if "overused" in said:
        return capacity.full_cluster(snapshot, cluster, named)
    if group and not group.phase:
        return _silent_scheduler(f"Volcano's scheduler has not looked at PodGroup {group.name}")
    return Cause(
        "not-admitted",
        f"Volcano has not admitted the gang to queue {snapshot.job.queue}",
        lines(capacity.asks(snapshot), f"Volcano says: {quote(said)}" if said else "It gives no reason."),
        "Check that the queue is open and that Volcano's scheduler runs. "
        "`airflow-volcano check` shows whether a missing right hides the reason.",
    )


def why_not_placed(snapshot: Snapshot, cluster: ClusterState, queued: Sequence[Pod]) -> Cause | None:
    job = snapshot.job
    messages = {pod.unschedulable: pod for pod in reversed(queued) if pod.unschedulable}
    code, pod = next(
        ((code, pod) for code, words in _OBSTACLES for text, pod in messages.items() if words.search(text)),
        ("", queued[0]),
    )
    # A claim takes a moment to be provisioned, and a restarted gang to get its own nodes back.
    if (code in ("", "volume-unavailable") or snapshot.roster.replaced) and not snapshot.settled:
        return None
    # Volcano admits a gang of any size whose GPUs stand only under `limits`.
    if cause := capacity.beyond_queue(snapshot) or capacity.beyond_cluster(snapshot, cluster):
        return cause
    said = _scheduler_says(pod)
    pods = f"{len(queued):,} of the job's {job.size:,} pods" if len(queued) < job.size else "the job's pods"
    role = next((role for role in job.roles if role.name == pod.role), None)
    pool = cluster.pool(role)
    # Room is checked before taints, so a GPU job without a toleration also hears that CPU nodes lack GPUs.
    tainted = sum(map(int, _TAINTED.findall(pod.unschedulable)))
    if code == "cluster-full" and role and pool and tainted:
        needed = role.replicas if job.min_available >= job.size else 1
        if pool.large_enough(role.requests) and capacity.room(role, pool, without=tainted) < needed:
            code = "untolerated-taint"
    match code:
        case "cluster-full" if "In hyperNode" in pod.unschedulable:
            return _no_hypernode(snapshot, said)
        case "cluster-full":
            return capacity.full_cluster(
                snapshot, cluster, _NAMED_RESOURCE.findall(pod.unschedulable)[:1], said
            )
        case "volume-unavailable":
            remedy = "Create the PersistentVolumeClaim, or see why it isn't bound: its class, size and zone."
            return Cause(code, f"A volume is not available for {pods}", (said,), remedy)
        case "topology-unsatisfied":
            remedy = "Relax the pods' affinity, spread constraints or host ports, or lower replicas."
            return Cause(code, f"Affinity, spread or port rules leave no node for {pods}", (said,), remedy)
        case "untolerated-taint":
            taints = [f"{t} on {counted(n, 'node')}" for t, n in pool.taints.most_common()] if pool else []
            return Cause(
                code,
                f"Taints keep {pods} off the nodes",
                lines(said, f"Taints: {some(taints)}" if taints else None),
                "Add a toleration to the pod template, if the job is meant to run on those nodes.",
            )
        case "no-matching-node":
            selector = some([f"{k}={v}" for k, v in role.node_selector.items()], 5) if role else ""
            return Cause(
                code,
                f"No schedulable node matches the selector or node affinity of {pods}",
                lines(selector and f"nodeSelector: {selector}", said),
                "Correct the nodeSelector or the affinity, or check whether the nodes are cordoned.",
            )
    if not messages:
        return _silent_scheduler(f'Scheduler "{pod.scheduler or "volcano"}" has not looked at {pods}')
    return _unexplained(snapshot, cluster, pod, pods)


def incomplete_gang(snapshot: Snapshot) -> Cause | None:
    job, roster = snapshot.job, snapshot.roster
    needed = snapshot.group.min_member if snapshot.group else job.min_available
    present = [member.pod.role for member in roster.members.values() if not member.gone]
    if len(present) >= needed or not snapshot.settled:
        return None
    missing = [role.name for role in job.roles if present.count(role.name) < role.replicas]
    return Cause(
        "gang-incomplete",
        f"The gang needs {counted(needed, 'pod')} to start, and its controller has created {len(present):,}",
        lines(missing and f"Pods are missing from: {some(missing, 5)}"),
        job.missing_pods_advice,
    )


def why_role_missing(snapshot: Snapshot) -> Cause | None:
    """A controller may create one role's pods only once those of another are ready."""
    job, roster = snapshot.job, snapshot.roster
    missing = [role.name for role in job.roles if role.replicas and not roster.count(*FATES, role=role.name)]
    unready = [name for name, member in roster.unready.items() if member.fate == "running"] if missing else []
    if not (unready and snapshot.settled):
        return None
    return Cause(
        "gang-incomplete",
        f"There are no pods yet for: {some(missing, 5)}",
        (f"Running, but not ready: {some(sorted(unready))}",),
        "The missing pods may be created only once these are ready. Check their readinessProbe.",
        key="role-missing",
    )


def _unexplained(snapshot: Snapshot, cluster: ClusterState, pod: Pod, pods: str) -> Cause:
    """Volcano names no node when the queue or the network topology is what holds a pod back."""
    job = snapshot.job
    requests = next((role.requests for role in job.roles if role.name == pod.role), {})
    wanted = requests if snapshot.roster.count("starting", "running") else snapshot.asked
    if cause := capacity.closed_queue(snapshot):
        return cause
    if capacity.short_in_queue(snapshot, cluster, wanted):
        return capacity.full_queue(snapshot, cluster, wanted)
    if job.network_topology and job.network_topology.get("mode", "hard") == "hard":
        return _no_hypernode(snapshot)
    remedy = (
        f"Check that some node offers each resource, and that queue {job.queue} has not used up its "
        "fair share of a busy cluster."
    )
    # With the preempt action on, Volcano says this even of a pod that its own peers keep off every node.
    if "can possibly be assigned" in pod.unschedulable:
        remedy += " Anti-affinity or a host port may also leave too few nodes for the whole gang."
    if "predicates failed in allocate" in pod.unschedulable:
        remedy = (
            "Volcano 1.8.0 doesn't say which check a node failed. Compare the nodes' taints and labels "
            "with the pod's tolerations, nodeSelector and affinity."
        )
    return Cause(
        "unschedulable",
        f"Volcano admitted the gang, but finds no place for {pods}",
        lines(
            f"Each {pod.role} pod asks for {amounts(requests)}." if requests else None, _scheduler_says(pod)
        ),
        remedy,
    )


def _no_hypernode(snapshot: Snapshot, said: str = "") -> Cause:
    settings = ", ".join(f"{key}={value}" for key, value in (snapshot.job.network_topology or {}).items())
    return Cause(
        "topology-unsatisfied",
        "No HyperNode within the allowed tier has room for the whole gang",
        lines(settings and f"networkTopology: {quote(settings)}", capacity.asks(snapshot), said),
        "Wait for other jobs to end, or allow a higher tier or mode soft in network_topology.",
    )


def _scheduler_says(pod: Pod) -> str:
    # What comes before the original reason only counts pods.
    words = re.sub(r"^.*Origin reason is:? (\S+: )?", "", pod.unschedulable)
    return f"The scheduler says: {quote(words)}" if words else ""


def _silent_scheduler(summary: str) -> Cause:
    remedy = "Check that volcano-scheduler is running, and that the job's schedulerName is its name."
    return Cause("volcano-silent", summary, remedy=remedy, key="volcano-silent scheduler")
