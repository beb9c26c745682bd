"""What is said and handed on about a job: its status line and its result."""

from __future__ import annotations

from typing import get_args

from airflow_volcano.diagnosis.evidence import Snapshot
from airflow_volcano.kinds.job import Job
from airflow_volcano.kinds.roster import Fate, Roster
from airflow_volcano.lifecycle.records import Result
from airflow_volcano.spec.limits import message_limit

#: Where one was added to send the result, its termination message stands for the first container's.
RESULT_SIDECAR = "airflow-volcano-result"


def status_of(job: Job, roster: Roster) -> tuple[str, str]:
    """A key that changes only with what is worth a line in the log, and that line."""
    if shards := job.known_shards(roster):
        return job.phase, f"{job.title} is {job.phase} in queue {job.queue}, with {shards}."
    counts = ", ".join(f"{count} {fate}" for fate in get_args(Fate) if (count := roster.count(fate)))
    waiting_again = job.phase == "Running" and roster.count("queued") > 0 and not roster.count("running")
    text = f"{job.title} is {job.phase}"
    text += ", but none of its pods runs" if waiting_again else ""
    text += f", on attempt {job.restarts + 1}" if job.restarts and not job.at_rest else ""
    return text, f"{text} (pods: {counts})." if counts else f"{text} in queue {job.queue}."


def result_of(snapshot: Snapshot) -> Result | None:
    """None unless rank 0 succeeded: a failed container's message is the end of its log."""
    for member in snapshot.roster.members.values():
        pod = member.pod
        if member.fate == "succeeded" and snapshot.job.is_leader(pod) and pod.work:
            first = next((c for c in pod.containers if c.name == RESULT_SIDECAR), pod.work[0])
            limit = message_limit(len(pod.containers))
            return Result(pod.name, first.name, first.exit.message if first.exit else "", limit)
    return None
