"""A gang in which every pod that failed is a victim: a rank hung, or the network broke."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from airflow_volcano.diagnosis.blame import AFTERMATH_SECONDS, end_of, ending_of, harmed
from airflow_volcano.diagnosis.findings import UNKNOWN, Findings, LogFinding
from airflow_volcano.diagnosis.signatures import Meaning
from airflow_volcano.diagnosis.wording import some
from airflow_volcano.kinds.job import Job
from airflow_volcano.kinds.roster import Member, Roster

#: The most telling first: once a rank has given up, its peers lose their connection to it.
_WAITING = (Meaning.TIMEOUT, Meaning.NEVER_MET, Meaning.PEER_LOST)
#: SIGILL, SIGABRT, SIGBUS, SIGFPE and SIGSEGV.
_CRASHES = (132, 134, 135, 136, 139)
#: What being told to stop gives, unless the program has a handler that chooses otherwise.
_STOPS = (130, 137, 143)


@dataclass(frozen=True, slots=True)
class Hang:
    """Pods gave up on a peer, and none shows an error of its own."""

    code: str
    #: The first pod to say what it waited for, and what it said.
    witness: Member
    finding: LogFinding
    #: The pods that did not say so, the quietest first.
    silent: tuple[Member, ...]
    #: The ranks that did not, in pods whose other ranks did.
    silent_ranks: tuple[tuple[int, Member], ...]
    unread: tuple[Member, ...]

    @property
    def suspects(self) -> str:
        ranks = [f"rank {rank} (pod {member.pod.name})" for rank, member in self.silent_ranks]
        return some([*ranks, *(f"pod {member.pod.name}" for member in self.silent)])

    @property
    def only_suspect(self) -> Member | None:
        pods = {m.pod.uid: m for m in (*self.silent, *(member for _, member in self.silent_ranks))}
        return next(iter(pods.values())) if len(pods) == 1 and not self.unread else None

    @property
    def since(self) -> float:
        """When the gang stopped doing useful work."""
        return max(end_of(self.witness)[0] - self.finding.waited_seconds, self.witness.pod.started_at or 0)


def find_hang(roster: Roster, job: Job, findings: Findings) -> Hang | None:
    gang = [m for m in roster.members.values() if m.fate != "succeeded" and not m.pod.expendable]

    def said(member: Member) -> LogFinding:
        return findings.get(member.pod.uid, UNKNOWN)

    failed = [member for member in gang if harmed(member)]
    if not failed or any(said(m).meaning not in _WAITING or ending_of(m).code for m in failed):
        return None
    if any(said(member).role == "cause" for member in gang) or left_early(roster):
        return None
    meanings = {said(member).meaning for member in gang}
    meaning = next(each for each in _WAITING if each in meanings)
    waiting = [member for member in gang if said(member).meaning is meaning]
    unread = [member for member in gang if member.pod.uid not in findings]
    silent = [m for m in gang if m.pod.uid in findings and said(m).meaning is not meaning]
    # A peer that had crashed would have failed long before a timeout. A lost connection proves no such thing.
    if meaning is not Meaning.TIMEOUT and (unread or len(roster.members) < job.min_available):
        return None
    # A wrong address or size keeps a gang apart too, and then no pod stays out while most have come.
    stayed_out = any(said(member).meaning is Meaning.UNKNOWN for member in silent)
    if meaning is Meaning.NEVER_MET and not (stayed_out and 2 * len(waiting) > len(gang)):
        return None
    witness = min(waiting, key=lambda member: (not harmed(member), end_of(member)))
    return Hang(
        "peer-lost" if meaning is Meaning.PEER_LOST else "stalled",
        witness,
        said(witness),
        tuple(sorted(silent, key=lambda m: (said(m).meaning in _WAITING, m.pod.role, m.pod.index))),
        tuple(_silent_ranks(waiting, findings)),
        tuple(unread),
    )


def left_early(roster: Roster) -> Member | None:
    """A pod that finished while its peers still waited for it. That is the program's doing."""
    if not (failed := roster.failed):
        return None
    at = end_of(failed[0])[0]
    since = max(at - AFTERMATH_SECONDS, failed[0].pod.started_at or 0)
    done = (m for m in roster.members.values() if m.fate == "succeeded" and not m.pod.expendable)
    return next((member for member in done if end_of(member)[0] >= since), None)


def wordless_ends(roster: Roster, findings: Findings) -> Findings:
    """The pods that were deleted with the job and say nothing, but whose exit is not the signal's work."""
    # A peer that had chosen to exit would have done so long before a timeout.
    timed_out = any(finding.meaning is Meaning.TIMEOUT for finding in findings.values())
    return {
        pod.uid: LogFinding(Meaning.OWN, "an exit of its own")
        for pod in (member.pod for member in roster.members.values() if member.fate == "killed")
        if findings.get(pod.uid) == UNKNOWN and pod.culprit and (end := pod.culprit.exit)
        if end.reason == "OOMKilled" or (end.code in _CRASHES if timed_out else end.code not in _STOPS)
    }


def _silent_ranks(waiting: list[Member], findings: Findings) -> Iterator[tuple[int, Member]]:
    """torchrun gives each pod a block of ranks. The pod in which most of them timed out shows its size."""
    ranks = [(member, findings[member.pod.uid].waiting_ranks) for member in waiting]
    size = max(len(each) for _, each in ranks)
    for member, each in ranks:
        if each and min(each) // size == max(each) // size:
            first = min(each) // size * size
            yield from ((rank, member) for rank in range(first, first + size) if rank not in each)
