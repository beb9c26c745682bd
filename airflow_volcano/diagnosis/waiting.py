"""Why a job isn't running yet, or not any more."""

from __future__ import annotations

from dataclasses import replace
from itertools import chain

from airflow_volcano.diagnosis.cause import Cause
from airflow_volcano.diagnosis.evidence import SETTLE_SECONDS, ClusterState, Snapshot
from airflow_volcano.diagnosis.exits import disruption
from airflow_volcano.diagnosis.scheduling import (
    incomplete_gang,
    why_not_admitted,
    why_not_placed,
    why_role_missing,
)
from airflow_volcano.diagnosis.starting import why_not_created, why_not_started, why_restarting
from airflow_volcano.diagnosis.wording import duration, lines, some

#: Far longer than any usual grace period.
STUCK_TERMINATING_SECONDS = 300


def why_waiting(snapshot: Snapshot, cluster: ClusterState | None = None) -> Cause | None:
    """None while all is well. `cluster` adds numbers to a cause, and may name it better."""
    job, cluster = snapshot.job, cluster or ClusterState()
    if job.suspended:
        return Cause("suspended", "The job is suspended", remedy=job.resume_advice)
    if job.at_rest or job.deleting or job.destination():
        return None
    return (
        why_not_started(snapshot)
        or why_not_created(snapshot, cluster)
        or (_why_no_turn if job.pods_stand_alone else _why_no_nodes)(snapshot, cluster)
        or why_restarting(snapshot)
        or why_role_missing(snapshot)
    )


def _why_no_turn(snapshot: Snapshot, cluster: ClusterState) -> Cause | None:
    """Pods that stand alone wait for their turn as a matter of course, until none of them has a node."""
    roster = snapshot.roster
    last_end = max((member.pod.finished_at or 0 for member in roster.members.values()), default=0)
    if roster.count("starting", "running") or snapshot.now - last_end < SETTLE_SECONDS:
        return None
    cause = _why_no_nodes(snapshot, cluster)
    return None if cause and cause.code == "unschedulable" and snapshot.job.has_run else cause


def _why_no_nodes(snapshot: Snapshot, cluster: ClusterState) -> Cause | None:
    job, roster, group = snapshot.job, snapshot.roster, snapshot.group
    if roster.live and not roster.count("queued", "killed"):
        return None
    if leaving := [m.pod for m in roster.members.values() if m.live and m.pod.deleted_at]:
        waited = snapshot.now - min(pod.deleted_at or 0 for pod in leaving)
        if waited < STUCK_TERMINATING_SECONDS:
            return None
        return Cause(
            "pods-terminating",
            f"Pods that were deleted {duration(waited)} ago are still there, so they can't be replaced",
            (some([f"{pod.name} on node {pod.node}" for pod in leaving]),),
            "Have those nodes checked: the pods of an unreachable node stay until the node is removed.",
        )
    if job.restarting:
        return None
    queued = [member.pod for member in roster.members.values() if member.fate == "queued"]
    if roster.live and not queued:
        return None
    if group and not group.admitted:
        cause = why_not_admitted(snapshot, cluster)
    elif queued:
        cause = incomplete_gang(snapshot) or why_not_placed(snapshot, cluster, queued)
    elif roster.members or job.phase == "Running":
        return None
    else:
        cause = incomplete_gang(snapshot) if group else _why_no_group(snapshot, cluster)
    return _waiting_again(cause, snapshot) if cause and roster.members else cause


def _why_no_group(snapshot: Snapshot, cluster: ClusterState) -> Cause | None:
    """Either there is none, or RBAC hides it; the queue and the nodes may tell all the same."""
    job = snapshot.job
    cause = None if job.restarts else why_not_admitted(snapshot, cluster)
    if cause is None or not (job.unattended or cause.code == "not-admitted"):
        return cause
    return Cause(
        "volcano-silent",
        "The job has no pods, and no PodGroup is to be seen",
        remedy=f"Check that the controller of {job.product} runs, and watches namespace {job.namespace}. "
        "`airflow-volcano check` shows whether a missing right hides the PodGroup.",
    )


def _waiting_again(cause: Cause, snapshot: Snapshot) -> Cause:
    """Volcano calls a job Running while some pods wait, and may go on doing so once it has lost them all."""
    job, roster = snapshot.job, snapshot.roster
    state = None
    if roster.count("running", "starting"):
        state = f"The job runs, but {roster.count('queued'):,} of its {job.size:,} pods have no node."
        if not (roster.replaced or any(role.requests for role in job.roles)):
            state += " Volcano starts pods that request no resources one by one, and not as a gang."
    elif job.phase == "Running":
        state = "The job's phase is still Running, but none of its pods runs."
    latest_first = chain(roster.members.values(), reversed(roster.replaced))
    lost = next(((m.pod, how) for m in latest_first if (how := disruption(m.pod))), None)
    return replace(
        cause,
        details=lines(
            state,
            lost and f"Earlier, pod {lost[0].name} {lost[1].story}.",
            cause.details,
        ),
    )
