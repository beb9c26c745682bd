"""Which pod's end the others' followed from."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import chain, pairwise
from typing import Any

from airflow_volcano.diagnosis import exits
from airflow_volcano.diagnosis.cause import RECOVERABLE
from airflow_volcano.diagnosis.findings import UNKNOWN, Findings, LogFinding
from airflow_volcano.kinds.pods import (
    BY_KUBELET,
    BY_SCHEDULER,
    KUBELET_LAG_SECONDS,
    NODE_NOTICE_SECONDS,
    Container,
    Exit,
    Pod,
    seconds,
)
from airflow_volcano.kinds.roster import Member, Roster

#: How long a rank may block on a lost peer before it gives up. PyTorch's longest default is 30 minutes.
AFTERMATH_SECONDS = 35 * 60
#: Events this close may have come in either order: timestamps are whole seconds, from several clocks.
SAME_TIME_SECONDS = 2


def first_failure(roster: Roster, findings: Findings | None = None) -> Member | None:
    findings = findings or {}
    current, earlier = _generations(roster)
    killed = first_killed(roster)
    # Telling a lone deletion from Volcano's sweep takes a look at every peer, so only the first is tried.
    suspects = [m for m in current if harmed(m) or (m is killed and _deleted_alone(m, roster))]
    if not suspects and (looping := [m for m in current if crash_loops(m, roster)]):
        return max(looping, key=lambda m: (m.pod.restarts, -m.order))
    alone = {m.pod.uid for m in _first_of_each_sweep(earlier) if _deleted_alone(m, roster)}
    earlier = [m for m in earlier if harmed(m) or crash_loops(m, roster) or m.pod.uid in alone]
    own = [m for m in suspects if m.fate == "failed" and not by_infrastructure(m)]
    anchor = min(own or suspects, key=_onset) if suspects else max(earlier, key=end_of, default=None)
    if anchor is None:
        return None
    # An earlier fault may be what this pod died of, if the two ran side by side and it came not long before.
    own_error = own and (ending_of(anchor).code or findings.get(anchor.pod.uid, UNKNOWN).role == "cause")
    recent = end_of(anchor)[0] - (NODE_NOTICE_SECONDS if own_error else AFTERMATH_SECONDS)
    since = max(anchor.pod.created_at or 0, recent)
    suspects = [m for m in suspects or [anchor] if m is anchor or m.lost or end_of(m)[0] >= recent]
    suspects = sorted(
        [*suspects, *(m for m in earlier if end_of(m)[0] > since and m is not anchor)], key=_onset
    )
    if suspects[0].fate == "killed" or by_infrastructure(suspects[0]):
        return suspects[0]
    return _by_last_lines(suspects, current, findings)


def witnesses(roster: Roster, *, everyone: bool = False) -> list[Member]:
    """The pods whose last lines may explain a failure, the first to fail first."""
    first = first_failure(roster)
    if everyone or (first and first.fate == "failed" and not by_infrastructure(first)):
        others = [member for member in roster.members.values() if member.fate != "succeeded"]
    else:
        others = roster.failed[:1]
    return [*filter(None, [first]), *(member for member in others if member is not first)]


def _by_last_lines(suspects: list[Member], current: list[Member], findings: Findings) -> Member:
    """The peers of a process that dies often exit sooner than it does."""

    def role(member: Member) -> str:
        return findings.get(member.pod.uid, UNKNOWN).role

    innocent = (m for m in suspects if role(m) == "victim" and not ending_of(m).code)
    victims = {member.pod.uid for member in innocent}
    others = [m for m in suspects if m.pod.uid not in victims and harmed(m)]
    # The culprit may still be on its way out, or the controller may have deleted it there.
    slow = [m for m in current if m.fate in ("killed", "running") and role(m) == "cause"]
    if not any(m.pod.uid in findings or ending_of(m).code for m in others) and slow:
        return min(slow, key=lambda member: findings[member.pod.uid].hardware)
    if not others:
        return suspects[0]
    if role(others[0]) == "cause" or ending_of(others[0]).code:
        return others[0]
    soon = end_of(others[0])[0] + SAME_TIME_SECONDS
    return next((m for m in others if role(m) == "cause" and end_of(m)[0] <= soon), others[0])


def _generations(roster: Roster) -> tuple[list[Member], list[Member]]:
    """The latest pod of each rank, and those before it. Some controllers give each a new name."""
    newest: dict[tuple[str, int], float] = {}
    for pod in (member.pod for member in roster.members.values()):
        newest[pod.role, pod.index] = max(newest.get((pod.role, pod.index), 0), pod.created_at or 0)
    current, earlier = list[Member](), list(roster.replaced)
    for member in (member for member in roster.members.values() if not member.pod.expendable):
        pod = member.pod
        replaced = not member.live and newest[pod.role, pod.index] > max(
            pod.created_at or 0, end_of(member)[0] - 1
        )
        (earlier if replaced else current).append(member)
    return current, earlier


def _first_of_each_sweep(members: list[Member]) -> list[Member]:
    killed = sorted((m for m in members if m.fate == "killed"), key=end_of)
    later = (b for a, b in pairwise(killed) if end_of(b)[0] - end_of(a)[0] >= SAME_TIME_SECONDS)
    return [*killed[:1], *later]


def first_killed(roster: Roster) -> Member | None:
    killed = (m for m in roster.members.values() if m.fate == "killed" and not m.pod.expendable)
    return min(killed, key=end_of, default=None)


def harmed(member: Member) -> bool:
    """It failed, or the cluster disrupted it."""
    return member.fate == "failed" or (member.fate == "killed" and member.pod.interrupted)


def by_infrastructure(member: Member) -> bool:
    ending = ending_of(member)
    return ending.code in RECOVERABLE and not ending.own_fault


def crash_loops(member: Member, roster: Roster) -> bool:
    return member.fate != "succeeded" and roster.restarts_since_all_started(member.pod) > 0


def _deleted_alone(member: Member, roster: Roster) -> bool:
    """Volcano kills a whole gang at once. A pod that its peers outlived was deleted by someone else."""
    pod = member.pod
    if member.fate != "killed" or not pod.has_run or pod.deleted_at is None or pod.restarts:
        return False
    peers = [
        other
        for other in chain(roster.members.values(), roster.replaced)
        if other.pod.name != pod.name
        and (other.pod.created_at or 0) <= pod.deleted_at
        and (other.live or end_of(other) > end_of(member))
    ]
    if any(other.fate == "failed" or (member.gone and other.fate != "killed") for other in peers):
        return True
    if not (killed := [other for other in peers if other.fate == "killed"]):
        return False
    stopped_first = member.order < (member.stopped or 0) < min(other.order for other in killed)
    return stopped_first or min(map(end_of, killed))[0] - pod.deleted_at >= SAME_TIME_SECONDS


def end_of(member: Member) -> tuple[float, int]:
    pod = member.pod
    if member.fate == "killed" and pod.deleted_at:
        return pod.deleted_at, member.order
    return pod.finished_at or pod.disrupted_at or pod.scheduled_at or pod.created_at or 0, member.order


def _onset(member: Member) -> tuple[float, int]:
    """The earliest that its trouble may have begun. The cluster's faults show later than their victims."""
    at, order = end_of(member)
    pod = member.pod
    if not (harmed(member) and ending_of(member).code in RECOVERABLE):
        return at, order
    at = min(at, pod.disrupted_at or at)
    if member.lost:
        return at - NODE_NOTICE_SECONDS, 0
    told_late = pod.disruption is None or pod.disruption[0] in (BY_KUBELET, "DeletionByPodGC")
    return at - (KUBELET_LAG_SECONDS if told_late else SAME_TIME_SECONDS), order


def fatal_exit(member: Member) -> tuple[Container, Exit] | None:
    """The exit to blame. That of a killed container is only the signal's work."""
    pod = member.pod
    if member.fate == "failed":
        return (pod.culprit, pod.culprit.exit) if pod.culprit and pod.culprit.exit else None
    restarted = max((c for c in pod.containers if not c.sidecar), key=lambda c: c.restarts, default=None)
    if restarted is None or not restarted.restarts:
        return None
    end = restarted.previous_exit if member.fate == "killed" else restarted.last_exit
    return (restarted, end) if end else None


def ending_of(member: Member, finding: LogFinding = UNKNOWN) -> exits.Ending:
    if disrupted := exits.disruption(member.pod):
        return disrupted
    fatal = fatal_exit(member)
    ending = exits.exit_of(*fatal) if fatal else exits.Ending("", "failed")
    if not fatal and finding.role == "cause":
        ending = exits.Ending("", "showed an error, and had not yet exited when its peers did")
        if not finding.headline and (container := member.pod.culprit) and container.exit:
            ending = exits.exit_of(container, container.exit)
    if finding.hardware and finding.relayed and not ending.code:
        remedy = "This pod has no GPU. Find the rank or the host in its output, and have that node checked."
        return exits.Ending("hardware-fault", f"reported another pod's fault ({finding.name})", remedy)
    if finding.hardware and not ending.code:
        remedy = finding.remedy or "Have the node checked."
        return exits.Ending("hardware-fault", f"met a hardware fault ({finding.name})", remedy, bad_node=True)
    if not fatal and member.fate == "killed" and not member.pod.restarts and finding.role != "cause":
        return exits.DELETED
    return ending if ending.code else ending._replace(remedy=finding.remedy or ending.remedy)


def exit_code_of(member: Member | None) -> int | None:
    """The code that its program chose. One that was told to stop chose none."""
    if member is None or member.fate == "killed" or member.pod.interrupted:
        return None
    containers = [member.pod.culprit] if member.pod.culprit else member.pod.work
    return next((c.last_exit.code for c in containers if c.last_exit and c.last_exit.code), None)


def stopped_pod(
    pod: Pod, events: Sequence[Mapping[str, Any]], since: float, *, or_later: bool = False
) -> Member | None:
    """From the events that bear its name: the last pod of that name, if it was stopped while it worked.

    With `or_later`, also if it was deleted once its process had exited, which leaves no event.
    """

    def time(event: Mapping[str, Any]) -> float:
        return seconds(event.get("lastTimestamp") or event["metadata"].get("creationTimestamp")) or 0

    ours = sorted(
        (e for e in events if time(e) >= since), key=lambda e: (time(e), e.get("reason") == "Started")
    )
    uid = ours[-1]["involvedObject"].get("uid", "") if ours else ""
    latest = {
        event.get("reason"): event
        for event in ours
        # Sidecars are stopped when the work is done.
        if event["involvedObject"].get("uid", "") == uid
        and "initContainers" not in event["involvedObject"].get("fieldPath", "")
    }
    stop = latest.get("Evict") or latest.get("Killing") or (latest.get("Started") if or_later else None)
    if not stop or "will be restarted" in stop.get("message", ""):
        return None
    preempted = (BY_SCHEDULER, stop.get("message", "")) if "Evict" in latest else None
    node = (latest.get("Killing", stop if or_later else {}).get("source") or {}).get("host", "")
    return Member(
        replace(pod, uid=uid, node=node, phase="Succeeded", deleted_at=time(stop), disruption=preempted),
        "killed",
        0,
    )
