"""Whether a pod's complaint about a device is its node's fault, by what the rest of the gang says."""

from __future__ import annotations

from dataclasses import replace

from airflow_volcano.diagnosis.blame import SAME_TIME_SECONDS, end_of
from airflow_volcano.diagnosis.cause import Fault
from airflow_volcano.diagnosis.findings import Findings, LogFinding
from airflow_volcano.diagnosis.signatures import Meaning
from airflow_volcano.kinds.job import Job
from airflow_volcano.kinds.pods import Pod
from airflow_volcano.kinds.roster import Member, Roster

#: A device's error that comes back this soon on another node has followed the program there.
RECURRENCE_SECONDS = 3600
_OF_DEVICES = (Meaning.HARDWARE, Meaning.DRIVER, Meaning.DEVICE)


def weigh(findings: Findings, roster: Roster, job: Job, previous: Fault | None = None) -> Findings:
    """The findings, with `hardware` only where a node is at fault. `previous` ended the try's last job."""
    gang = [
        (member, replace(findings[member.pod.uid], relayed=_has_no_device(member.pod, job)))
        for member in roster.members.values()
        if member.pod.uid in findings
    ]
    weighed = {
        member.pod.uid: _weigh(member, finding, gang, previous) if finding.meaning in _OF_DEVICES else finding
        for member, finding in gang
    }
    if any(finding.hardware for finding in weighed.values()):
        weighed |= {uid: _excused(each) for uid, each in weighed.items() if each.meaning is Meaning.SYMPTOM}
    return {**findings, **weighed}


def _weigh(
    member: Member, finding: LogFinding, gang: list[tuple[Member, LogFinding]], previous: Fault | None
) -> LogFinding:
    alike = [other for other, said in gang if said.name == finding.name]
    if len(alike) > 1 and all(said.name == finding.name or said.relayed for _, said in gang):
        return _the_jobs(finding, "Every pod has this error, so no single node is at fault.")
    if finding.meaning is Meaning.HARDWARE:
        return finding
    if any(_failed_by_itself(other, said, end_of(member)[0]) for other, said in gang):
        return _excused(finding)
    if finding.meaning is Meaning.DRIVER:
        return finding
    if _recurs(member, previous):
        return _the_jobs(finding, "The job before this one failed on another node, so suspect the program.")
    if finding.relayed or 2 * len(alike) > len(gang) or len({other.pod.node for other in alike}) > 1:
        return _the_jobs(finding, "A node is blamed for this only if it is one of many.")
    return replace(finding, meaning=Meaning.HARDWARE)


def _failed_by_itself(member: Member, finding: LogFinding, by: float) -> bool:
    unexplained = finding.meaning is Meaning.UNKNOWN and member.fate == "failed"
    return finding.meaning is Meaning.OWN or (unexplained and end_of(member)[0] <= by + SAME_TIME_SECONDS)


def _recurs(member: Member, previous: Fault | None) -> bool:
    if previous is None or previous.code != "hardware-fault" or previous.node == member.pod.node:
        return False
    return end_of(member)[0] - (member.pod.scheduled_at or 0) < RECURRENCE_SECONDS


def _the_jobs(finding: LogFinding, why: str) -> LogFinding:
    remedy = f"{why} Check the program, its image, and that the pods ask for their devices."
    return replace(finding, meaning=Meaning.OWN, remedy=remedy)


def _excused(finding: LogFinding) -> LogFinding:
    return replace(finding, meaning=Meaning.BYSTANDER, name="met an error after another pod's", remedy="")


def _has_no_device(pod: Pod, job: Job) -> bool:
    """Other roles have the GPUs, so it is a launcher or a driver. Those print their workers' errors."""
    with_devices = {role for role, accelerators in job.accelerators.items() if accelerators}
    return bool(with_devices) and pod.role not in with_devices
