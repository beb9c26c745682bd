"""The report of a job that failed."""

from __future__ import annotations

import math
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from airflow_volcano.diagnosis import exits, shards
from airflow_volcano.diagnosis.blame import (
    AFTERMATH_SECONDS,
    by_infrastructure,
    end_of,
    ending_of,
    exit_code_of,
    fatal_exit,
    first_failure,
    first_killed,
    harmed,
)
from airflow_volcano.diagnosis.cause import Cause, Fault, class_of
from airflow_volcano.diagnosis.evidence import NODE_REASONS, SETUP_REASONS, ClusterState, Snapshot
from airflow_volcano.diagnosis.findings import UNKNOWN, Findings, LogFinding, read_last_lines
from airflow_volcano.diagnosis.hang import Hang, find_hang, left_early, wordless_ends
from airflow_volcano.diagnosis.hardware import weigh
from airflow_volcano.diagnosis.signatures import Meaning
from airflow_volcano.diagnosis.starting import refused_pods, refused_setup
from airflow_volcano.diagnosis.wording import counted, duration, lines, quote, some, verbatim
from airflow_volcano.kinds.job import Job, Verdict
from airflow_volcano.kinds.pods import Pod
from airflow_volcano.kinds.roster import Member, Roster
from airflow_volcano.kinds.shards import FAILED_SHARDS, UNFINISHED

MOST_LINES = 15
MOST_SILENT_PODS = 8

#: These verdicts have their own cause, whatever the pods went through before.
_NOT_THE_PODS_DOING = {
    "job-gone": (
        "Unless the task was cleared, find out who deleted it. If ttlSecondsAfterFinished did, raise that."
    ),
    "superseded": "",
    "not-restarted": "",
    "withdrawn": "",
    "stalled": "Look for the rank that the others wait for. If it is only slow, raise stall_timeout_seconds.",
    "execution-timeout": "Raise execution_timeout, which includes the time spent in the queue.",
    "schedule-timeout": "To wait longer, raise schedule_timeout_seconds.",
    "startup-timeout": "If images or init containers need longer, raise startup_timeout_seconds.",
}


#: Those that a controller gives when all it knows is that the work ended badly.
_UNEXPLAINED = ("job-failed", "submission-failed")
#: Each pod's last lines, by its UID. A pod whose log could not be read is left out.
Logs = Mapping[str, Sequence[str]]


@dataclass(frozen=True, slots=True)
class Failure:
    """A job's failure: the report for people, the same as fields, and the pod that is to blame."""

    cause: Cause
    fault: Fault
    culprit: Member | None = None


def why_failed(
    snapshot: Snapshot, verdict: Verdict, logs: Logs | None = None, previous: Fault | None = None
) -> Failure:
    """`previous` is what ended the try's last job, if this one replaced it."""
    job, roster, logs = snapshot.job, snapshot.roster, logs or {}
    summary = f"{job.title} {verdict.summary}"
    findings = weigh({uid: read_last_lines(words) for uid, words in logs.items()}, roster, job, previous)
    findings = {**findings, **wordless_ends(roster, findings)}
    first = first_failure(roster, findings)

    def unblamed(details: Iterable[str], remedy: str, code: str = verdict.code) -> Failure:
        fault = Fault(
            code,
            class_of(code),
            exit_code=verdict.exit_code,
            at=verdict.since or snapshot.now,
            suspect=verdict.suspect,
        )
        return Failure(Cause(code, summary, tuple(details), remedy), fault)

    if verdict.code in (FAILED_SHARDS, UNFINISHED):
        return _of_shards(snapshot, verdict, logs, findings)
    first = None if job.shards else first
    if verdict.code in _NOT_THE_PODS_DOING:
        details = lines(
            verdict.account, _progress(snapshot), _account(first, snapshot, logs) if first else None
        )
        return unblamed(details, verdict.remedy or _NOT_THE_PODS_DOING[verdict.code])
    by_a_pod = verdict.code in _UNEXPLAINED or not verdict.account
    victim = first and findings.get(first.pod.uid, UNKNOWN).role == "victim" and not ending_of(first).code
    if by_a_pod and victim and not verdict.from_outside and (hang := find_hang(roster, job, findings)):
        return _hung(hang, snapshot)
    if verdict.account:
        first = first if first and _may_explain(first, snapshot) else None
        said = tuple(map(verbatim, verdict.account))
        if (
            first
            and verdict.code in _UNEXPLAINED
            and ending_of(first, findings.get(first.pod.uid, UNKNOWN)).code
        ):
            return _blame(first, snapshot, verdict, logs, findings, said)
        return unblamed(lines(said, _account(first, snapshot, logs) if first else None), verdict.remedy)
    if refusal := _what_volcano_gave_up_on(snapshot):
        summary = f"{summary}: Volcano gave up on it"
        return unblamed((f"{refusal.summary}.", *refusal.details), refusal.remedy, refusal.code)
    stopped = verdict.code in ("job-terminated", "job-aborted")
    command = _last_action(snapshot, "CommandIssued") if stopped else None
    if (command or verdict.from_outside) and (
        first is None or first.fate != "failed" or by_infrastructure(first)
    ):
        how = (
            f"it was sent the command {command}, as vcctl does" if command else "it was stopped from outside"
        )
        return unblamed([f"No pod had failed: {how}."], verdict.remedy or exits.ASK_THE_AUDIT_LOG)
    action = _last_action(snapshot, "ExecuteAction")
    unfinished = (member for member in roster.cut_short.values() if not member.pod.expendable)
    cut_short = None if stopped else next(unfinished, None)
    is_our_verdict = job.rounds and not (job.at_rest or job.failing)
    if is_our_verdict or (job.fails_with_deleted_pod and verdict.code == "job-failed"):
        first = first or first_killed(roster)
    if first := first or cut_short or (_trigger_of_policy(job, roster) if action else None):
        return _blame(first, snapshot, verdict, logs, findings)
    if action and job.ended_by_a_deletion(roster) and roster.count("succeeded") >= job.size:
        # Not a success: within one second, an exit can't always be told from an answer to SIGTERM.
        late = "All its pods exited with code 0, but one was deleted before the job counted as complete."
        return unblamed([late], exits.ASK_THE_AUDIT_LOG, "pod-deleted")
    why = f"One of its policies asked for {action}." if action else "It may have been deleted since."
    complaints = [event for event in snapshot.events if event.reason in (*NODE_REASONS, "Failed")]
    if complaints and not any(member.pod.has_run for member in roster.members.values()):
        said = (f"Its pods never started. {why}", f"The node said: {quote(complaints[-1].message)}")
        return unblamed(said, "Mend what the node reports.")
    return unblamed([f"No failed pod was seen. {why}"], verdict.remedy)


def fault_of(member: Member, roster: Roster, default_code: str, findings: Findings | None = None) -> Fault:
    findings = findings or {}
    finding = findings.get(member.pod.uid, UNKNOWN)
    pod, ending = member.pod, ending_of(member, finding)
    code = ending.code or default_code
    others = [m for m in roster.members.values() if harmed(m) and m is not member]
    bad = [pod.node] * ending.bad_node + [m.pod.node for m in others if ending_of(m).bad_node]
    if code == "hardware-fault":
        bad += [m.pod.node for m in others if ending_of(m, findings.get(m.pod.uid, UNKNOWN)).bad_node]
    fatal = fatal_exit(member) if code == "out-of-memory" else None
    lacks_memory = bool(fatal and pod.work and fatal[0].name == pod.work[0].name)
    return Fault(
        code=code,
        fault_class="job" if ending.own_fault else class_of(code),
        pod=pod.name,
        node=None if finding.relayed and code == "hardware-fault" else pod.node or None,
        exit_code=exit_code_of(member),
        at=min(end_of(member)[0], pod.disrupted_at or math.inf),
        bad_nodes=tuple(dict.fromkeys(filter(None, bad))),
        lost_nodes=tuple(dict.fromkeys(m.pod.node for m in roster.members.values() if m.lost)),
        role=pod.role if lacks_memory else None,
        memory_limit=pod.memory_limit_bytes if lacks_memory else None,
    )


def _blame(
    first: Member,
    snapshot: Snapshot,
    verdict: Verdict,
    logs: Logs,
    findings: Findings,
    said: Sequence[str] = (),
) -> Failure:
    roster, finding = snapshot.roster, findings.get(first.pod.uid, UNKNOWN)
    ending, summary = ending_of(first, finding), f"{snapshot.job.title} {verdict.summary}"
    # The first line is the one that gets read, and "was terminated" alone points away from the pod.
    if finding.role == "cause" and finding.headline and ending.code in ("", "hardware-fault"):
        summary = f"{snapshot.job.title} failed in pod {first.pod.name}: {verbatim(finding.headline)}"
    elif verdict.code.startswith("job-"):
        summary = f"{summary} after pod {first.pod.name} {ending.story.partition(' (')[0]}"
    remedy = ending.remedy or f"Start with the output of {first.pod.name}, in the task's log."
    doubt = None
    if finding.role == "victim" and not ending.code:
        doubt, remedy = _doubt(first, finding, roster, findings)
    # The advice on waiting for a suspended job is of no use when a pod's failure aborted it.
    if verdict.remedy and verdict.code != "job-aborted" and not (said or by_infrastructure(first)):
        remedy = f"{remedy} {verdict.remedy}"
    details = lines(
        doubt,
        _account(first, snapshot, logs, finding),
        _aftermath(first, roster, cleared=not doubt),
        _history(first, snapshot),
        said,
    )
    fault = fault_of(first, roster, verdict.code, findings)
    return Failure(Cause(fault.code, summary, details, remedy), fault, first)


def _of_shards(snapshot: Snapshot, verdict: Verdict, logs: Logs, findings: Findings) -> Failure:
    """If all failed alike, one of them stands for the job: its exit code may skip the task, or recover it."""
    job, roster = snapshot.job, snapshot.roster
    known = job.known_shards(roster)
    groups = shards.groups_of(snapshot, known.failed) if known else []
    example = next((m for m in reversed(roster.failed) if groups and m.pod.index in groups[0][0]), None)
    fault, remedy, story = Fault(verdict.code, class_of(verdict.code), at=snapshot.now), "", None
    if example:
        finding = findings.get(example.pod.uid, UNKNOWN)
        story = _account(example, snapshot, logs, finding, label=f"Shard {example.pod.index}")
        remedy = f"{ending_of(example, finding).remedy} A retry runs only the shards that have not succeeded."
        fault = fault_of(example, roster, verdict.code, findings) if len(groups) == 1 else fault
    details = lines(map(verbatim, verdict.account), shards.account(snapshot, groups), story)
    return Failure(
        Cause(fault.code, f"{job.title} {verdict.summary}", details, remedy.strip()), fault, example
    )


def _doubt(victim: Member, finding: LogFinding, roster: Roster, findings: Findings) -> tuple[str, str]:
    """Why no pod is to blame although that is no hang, and what to try."""
    only = f"{victim.pod.name} only {finding.name}"
    if done := left_early(roster):
        remedy = "Check that every rank does the same number of steps."
        return f"Pod {done.pod.name} had exited with code 0 while its peers still needed it: {only}.", remedy
    doubt = f"It can't be told which pod caused this: {only}."
    if finding.meaning is Meaning.NEVER_MET:
        settings = "the master's address and port, the number of ranks, NCCL_SOCKET_IFNAME"
        return doubt, f"Check {settings}, and the network's policies."
    members = (member for member in roster.members.values() if member.fate != "succeeded")
    if unread := sorted(member.pod.name for member in members if member.pod.uid not in findings):
        doubt += f" The log of {some(unread)} could not be read."
    return doubt, "Look for a rank that ended without a word, and for what may have stopped it."


def _hung(hang: Hang, snapshot: Snapshot) -> Failure:
    suspect, witness = hang.only_suspect, hang.witness
    if hang.code == "stalled":
        story = f"has stalled: its ranks timed out waiting for {hang.suspects or 'each other'}"
        remedy = (
            "Look for the rank that the others wait for. If it is only slow, raise the collectives' timeout."
        )
    else:
        story = f"broke apart: its ranks lost their connection to {hang.suspects or 'each other'}"
        remedy = "Look for a network fault between the nodes, and for a rank that died without a word."
    details = [
        f"No pod shows an error of its own. Pod {witness.pod.name} on node {witness.pod.node} says:",
        f"  | {verbatim(hang.finding.headline)}",
    ]
    if silent := [f"{member.pod.name} on node {member.pod.node}" for member in hang.silent]:
        details.append(f"Silent: {some(silent, MOST_SILENT_PODS)}.")
    if hang.unread:
        details.append(f"The log of {some(sorted(m.pod.name for m in hang.unread))} could not be read.")
    fault = Fault(
        hang.code,
        class_of(hang.code),
        pod=suspect.pod.name if suspect else None,
        node=suspect.pod.node if suspect else None,
        exit_code=exit_code_of(witness),
        at=hang.since,
    )
    return Failure(Cause(hang.code, f"{snapshot.job.title} {story}", tuple(details), remedy), fault, suspect)


def _may_explain(member: Member, snapshot: Snapshot) -> bool:
    """Other controllers delete pods as a matter of course, and replace those that were lost long ago."""
    if member.fate == "killed" and not member.pod.interrupted:
        return snapshot.job.is_leader(member.pod) and member.pod.has_run and not member.pod.exited_0
    latest = max(end_of(other)[0] for other in snapshot.roster.members.values())
    return member.lost or latest - end_of(member)[0] < AFTERMATH_SECONDS


def _trigger_of_policy(job: Job, roster: Roster) -> Member | None:
    """A policy that fires while every pod runs was fired by a deletion, however soon the sweep followed."""
    # One that is known only from its events has no containers, and was stopped while it worked.
    if (first := first_killed(roster)) is None or (first.pod.containers and not first.pod.has_run):
        return None
    return first if job.ended_by_a_deletion(roster) or not roster.count("succeeded") else None


def _account(
    first: Member, snapshot: Snapshot, logs: Logs, finding: LogFinding = UNKNOWN, label: str = ""
) -> Iterator[str]:
    pod, story, last_lines = first.pod, ending_of(first, finding).story, logs.get(first.pod.uid, ())
    fatal = None if exits.disruption(pod) else fatal_exit(first)
    if fatal:
        container, end = fatal
        story = f"{exits.title(container)} {story}"
        if end.started_at and end.finished_at and end.finished_at > end.started_at:
            story += f" after {duration(end.finished_at - end.started_at)}"
        if container.restarts:
            story += f", and has been restarted {counted(container.restarts, 'time')}"
    where = f"{pod.name} on node {pod.node}" if pod.node else pod.name
    label = label or (
        "First to fail" if max(snapshot.job.size, len(snapshot.roster.members)) > 1 else "Failed"
    )
    yield f"{label}: pod {where}{', whose' if fatal else ', which'} {story}."
    if pod.exited_0:
        yield "It exited with code 0, but only after it was told to stop. So its work may be unfinished."
    if fatal and exits.never_ran(fatal[1]):
        yield f"The node says: {quote(re.sub(r'^.*container (init|process): ', '', fatal[1].message))}"
        return
    message = fatal[1].message.splitlines() if fatal else []
    words = [line for line in last_lines or message if line.strip()][-MOST_LINES:]
    # A launcher such as torchrun has the last word, and buries the error under its own summary.
    if finding.excerpt and not pod.interrupted and finding.excerpt[-1] not in words[-3:]:
        yield "Its error:"
        yield from (f"  | {verbatim(line)}" for line in finding.excerpt)
    elif words:
        yield "Its last lines:" if last_lines else "Its termination message:"
        yield from (f"  | {verbatim(line)}" for line in words)
    # A message of its own, as opposed to the copy of the log that FallbackToLogsOnError makes.
    if last_lines and len(message) == 1 and not any(message[0] in line for line in last_lines):
        yield f"Its termination message: {quote(message[0])}"


def _aftermath(first: Member, roster: Roster, *, cleared: bool) -> Iterator[str]:
    others = [m for m in roster.members.values() if m.pod.name != first.pod.name and not m.pod.expendable]
    if failed := sorted((member for member in others if harmed(member)), key=end_of):
        yield f"Failed after it: {_by_story(failed)}."
    for fates, label in (
        (("killed",), "Killed with the job, and not at fault" if cleared else "Killed with the job"),
        (("running", "starting"), "Still running at that point"),
    ):
        if names := [m.pod.name for m in others if m.fate in fates and not harmed(m)]:
            yield f"{label}: {some(sorted(names))}."


def _history(first: Member, snapshot: Snapshot) -> str:
    earlier = [m for m in snapshot.roster.replaced if harmed(m) and m.pod.uid != first.pod.uid]
    retries = f"The job's retry count reached {snapshot.job.restarts}." if snapshot.job.restarts else ""
    attempts = f"In earlier attempts: {_by_story(earlier)}." if earlier else ""
    return f"{retries} {attempts}".strip()


def _by_story(members: Iterable[Member]) -> str:
    stories: dict[str, Counter[str]] = {}
    for member in members:
        ending = ending_of(member)
        story = ending.story.partition(" (")[0] if ending.code else ending.story
        stories.setdefault(story, Counter())[member.pod.name] += 1
    told = [
        some([name if n == 1 else f"{name} ({n} times)" for name, n in names.items()]) + f" {story}"
        for story, names in stories.items()
    ]
    return "; ".join(told[:3]) + ("; others ended in other ways" if len(told) > 3 else "")


def _what_volcano_gave_up_on(snapshot: Snapshot) -> Cause | None:
    """The controller terminates a job whose sync keeps failing, and says so only in an event."""
    action = snapshot.latest(snapshot.job.uid, "ExecuteAction")
    error = snapshot.latest(snapshot.job.uid, "FailedCreate", *SETUP_REASONS)
    if not (action and error and "retry limit reached" in action.message):
        return None
    if error.reason == "FailedCreate":
        return refused_pods(error, snapshot, ClusterState())
    return refused_setup(error)


def _last_action(snapshot: Snapshot, reason: str) -> str | None:
    event = snapshot.latest(snapshot.job.uid, reason)
    action = re.search(r"(?:command|action) (\w+)", event.message) if event else None
    return action[1] if action and action[1] != "ResumeJob" else None


def _progress(snapshot: Snapshot) -> Iterator[str]:
    roster = snapshot.roster
    labels = {"queued": "without a node", "killed": "deleted"}
    fates = Counter(labels.get(member.fate, member.fate) for member in roster.members.values())
    if known := snapshot.job.known_shards(roster):
        yield f"It has {known}."
    elif fates:
        yield f"Its pods: {', '.join(f'{count:,} {fate}' for fate, count in fates.items())}."
    starting = (m.pod for m in roster.members.values() if m.fate == "starting")
    if (pod := next(starting, None)) and (step := _step(pod, snapshot)):
        yield f"Pod {pod.name} on node {pod.node} is still {step}."


def _step(pod: Pod, snapshot: Snapshot) -> str | None:
    if running := next((c for c in pod.containers if c.init and not c.sidecar and c.running_since), None):
        return f"running {exits.title(running)}"
    pull = snapshot.latest(pod.uid, "Pulling")
    return quote(pull.message).replace("Pulling", "pulling", 1) if pull else None
