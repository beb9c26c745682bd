"""The one rule for whether a job has outlived its task. The sweep and the cleanup both go by it."""

from __future__ import annotations

from dataclasses import dataclass
from enum import Enum, auto

from airflow_volcano.kinds.job import Job, Tolerance
from airflow_volcano.kinds.podgroup.job import BareGroup
from airflow_volcano.kinds.roster import Roster
from airflow_volcano.lifecycle.jobs import ADOPTED_BY
from airflow_volcano.spec.identity import Identity

FINAL_STATES = frozenset({"success", "failed", "skipped", "upstream_failed", "removed"})
#: The state of a task instance that Airflow doesn't have.
DELETED = "deleted"
#: The annotation of a job with `on_kill_action="keep_job"`.
OUTLIVES_TASK = "outlives-task"
#: The annotation that holds `on_finish_action`.
ON_FINISH = "on-finish"


@dataclass(frozen=True, slots=True)
class Unknown:
    """In place of an answer that couldn't be had."""

    why: str


@dataclass(frozen=True, slots=True)
class TaskStatus:
    """What this Airflow says of the task instance that a job names."""

    #: None if it has yet to be scheduled.
    state: str | None
    #: Its latest try, as that announced itself before it created anything.
    claim: Identity | None = None
    #: The job or group that it says it had.
    name: str | None = None
    uid: str | None = None

    @property
    def is_over(self) -> bool:
        return self.state in FINAL_STATES or self.state == DELETED


class Disposition(Enum):
    """What is to become of a job."""

    #: Its task may still want it.
    IN_USE = auto()
    #: A copy, or the work of another Airflow.
    FOREIGN = auto()
    #: It has to stay, for a reason that is worth telling.
    LEFT = auto()
    #: No task of this Airflow wants it, and nothing shows that one made it.
    UNPROVEN = auto()
    #: It has ended, and its task kept it on purpose.
    KEPT = auto()
    #: It should have gone with its task.
    ORPHAN = auto()


@dataclass(frozen=True, slots=True)
class Ruling:
    """A job's disposition, and the reason as a sentence."""

    disposition: Disposition
    why: str = ""


def submitter_of(job: Job) -> Identity | None:
    return Identity.of(job.namespace, job.name, job.annotations)


def same_task_instance(job: Job, ours: Identity) -> bool:
    """Whether some try of this task instance, in this Airflow, submitted the job."""
    theirs = submitter_of(job)
    return theirs is not None and (ours.descends_from(theirs) or ours.mark in theirs.tries.split())


def is_ours(job: Job, task: TaskStatus) -> bool | None:
    """None if nothing tells. Another Airflow may have a task instance with the very same ids."""
    if (submitter := submitter_of(job)) is None:
        return False
    if task.name == job.name and (task.uid or isinstance(job, BareGroup)):
        # A group's name is never used twice, so its task doesn't tell the UID.
        return task.uid == job.uid or isinstance(job, BareGroup)
    if task.claim is None:
        return False if task.uid else None
    if not task.claim.descends_from(submitter):
        return False
    if (adopter := job.annotations.get(ADOPTED_BY, "")).isdigit() and int(adopter) > task.claim.try_number:
        # A try claims before it adopts, so that one ran in a copy of this Airflow.
        return False
    # Without a salt, the other Airflow has the same key too.
    return bool(submitter.salt or submitter.mark in task.claim.tries.split()) or None


def judge(job: Job, task: TaskStatus | Unknown) -> Ruling:
    if (submitter := submitter_of(job)) is None:
        return Ruling(Disposition.FOREIGN)
    index = f"[{submitter.map_index}]" if submitter.map_index >= 0 else ""
    name = f"{submitter.task_id}{index} of DAG {submitter.dag_id}, run {submitter.run_id},"
    if isinstance(task, Unknown):
        return Ruling(Disposition.LEFT, f"Nothing proves that task {name} is over: {task.why}.")
    if not task.is_over or job.deleting:
        return Ruling(Disposition.IN_USE)
    why = f"Task {name} " + (
        "is not in this Airflow." if task.state == DELETED else f"ended as {task.state}."
    )
    if not (ours := is_ours(job, task)):
        return Ruling(Disposition.UNPROVEN if ours is None else Disposition.FOREIGN, why)
    if isinstance(job, BareGroup):
        return Ruling(Disposition.ORPHAN, why)
    if not (job.at_rest or job.destination()):
        if OUTLIVES_TASK in job.annotations:
            return Ruling(Disposition.LEFT, f'{why} With on_kill_action="keep_job", it may run to its end.')
        return Ruling(Disposition.ORPHAN, why)
    verdict = job.judge_status(Roster(), Tolerance()) if task.state == "success" else None
    deleted_by = ("delete_job", "delete_succeeded_job") if verdict and verdict.succeeded else ("delete_job",)
    if job.annotations.get(ON_FINISH) in deleted_by and OUTLIVES_TASK not in job.annotations:
        return Ruling(Disposition.ORPHAN, why)
    return Ruling(Disposition.KEPT, f"{why} It was kept.")
