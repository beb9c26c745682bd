"""What a try leaves behind for `usage`: a draft while it runs, and a record once it is over.

Both are stored. A field may be added, with a default. None may be renamed or change its meaning.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from msgspec import Struct, field, structs

from airflow_volcano.lifecycle.history import Submission, downtimes
from airflow_volcano.telemetry.use import UseTotals


class JobFault(Struct, omit_defaults=True, gc=False):
    """What ended a job or made it restart."""

    code: str
    at: int
    node: str | None = None
    #: The nodes that were to blame. A program's own error, or a preemption, blames none.
    bad_nodes: tuple[str, ...] = ()


class JobUsage(Struct, omit_defaults=True, gc=False):
    """One job of a try. On average it held `gpus` and `cpus` from `start` to `end`, restarts aside."""

    uid: str
    wait_seconds: float
    start: float
    end: float
    gpus: float = 0
    cpus: float = 0
    restart_seconds: float = 0
    #: The provider replaced it after a fault, and the gang ran again this much later.
    recovered: bool = False
    recovery_seconds: float = 0
    faults: tuple[JobFault, ...] = ()
    #: The try ended before this job was seen to end.
    cut_short: bool = False
    #: The seconds behind `gpus`, by the accelerator's name. Empty in the records of earlier releases.
    accelerator_seconds: dict[str, float] = field(default_factory=dict)
    #: The shares of those seconds in which the GPUs were measured, and in which they were measured as idle.
    measured_share: float = 0
    idle_share: float = 0
    #: Which of the task's fallbacks it ran, or 0. Its queue, if that is not the record's.
    fallback: int = 0
    queue: str = ""


class UsageRecord(Struct, omit_defaults=True, gc=False):
    """The jobs of one try."""

    dag_id: str
    task_id: str
    queue: str
    jobs: tuple[JobUsage, ...]
    failed: bool = False
    #: The task's owner and its DAG's tags. Empty in the records of earlier releases.
    owner: str = ""
    tags: tuple[str, ...] = ()


class Draft(Struct):
    """A try so far. It is written in advance, since a killed worker or triggerer writes nothing."""

    dag_id: str
    task_id: str
    run_id: str
    map_index: int
    try_number: int
    queue: str
    history: tuple[Submission, ...]
    #: None until the try sees its own end. If it was marked or cleared, only Airflow knows whether it failed.
    ended_at: float | None = None
    failed: bool | None = None
    owner: str = ""
    tags: tuple[str, ...] = ()

    @property
    def last_seen(self) -> float:
        moments = (at for job in self.history[-1:] for at in (job.submitted_at, job.started_at, job.ended_at))
        return max(filter(None, moments), default=0)

    def so_far(self, now: float) -> UsageRecord:
        """Of a try that goes on."""
        history = tuple(replace(each, ended_at=each.ended_at or now) for each in self.history)
        return structs.replace(self, history=history).record(now, failed=False)

    def record(self, ended_at: float, *, failed: bool) -> UsageRecord:
        """A job that was not seen to end counts until the try's end."""
        history = [replace(each, ended_at=each.ended_at or ended_at) for each in self.history]
        jobs = (
            _job_usage(each, down, self.queue, cut_short=not seen.ended_at)
            for seen, each, down in zip(self.history, history, (*downtimes(history), None), strict=False)
        )
        return UsageRecord(self.dag_id, self.task_id, self.queue, tuple(jobs), failed, self.owner, self.tags)


def essentials(history: Sequence[Submission]) -> tuple[Submission, ...]:
    """Without what no record needs, and what changes while the gang is placed or runs."""
    return tuple(
        replace(job, nodes=(), failed_pods=(), avoided=job.avoided[:1], use=_of_gpus(job.use))
        for job in history
    )


def _of_gpus(use: UseTotals | None) -> UseTotals | None:
    return (
        UseTotals(gpu_seconds=use.gpu_seconds, idle_gpu_seconds=use.idle_gpu_seconds)
        if use and use.gpu_seconds
        else None
    )


def _job_usage(job: Submission, down: float | None, queue: str, *, cut_short: bool) -> JobUsage:
    """`down` is None for the try's last job."""
    end, up = job.ended_at or 0, job.run_seconds - job.restart_seconds
    use = job.use or UseTotals()
    held = max(job.gpu_seconds, use.gpu_seconds, 1)
    faults = filter(
        None, (*(restart.fault for restart in job.restarts), None if job.was_withdrawn else job.fault)
    )
    return JobUsage(
        uid=f"{job.uid}/{job.round}" if job.round else job.uid,
        wait_seconds=round(job.wait_seconds, 1),
        start=round(end - job.run_seconds, 1),
        end=round(end, 1),
        gpus=round(job.gpu_seconds / up, 4) if up > 0 else 0,
        cpus=round(job.held_seconds.get("cpu", 0) / up, 4) if up > 0 else 0,
        restart_seconds=round(job.restart_seconds, 1),
        recovered=down is not None and not job.was_withdrawn,
        recovery_seconds=round(down or 0, 1),
        faults=tuple(JobFault(each.code, int(each.at or end), each.node, each.bad_nodes) for each in faults),
        cut_short=cut_short,
        accelerator_seconds={name: round(seconds, 1) for name, seconds in job.accelerator_seconds.items()},
        measured_share=round(use.gpu_seconds / held, 6),
        idle_share=round(use.idle_gpu_seconds / held, 6),
        fallback=job.alternative,
        queue="" if job.queue == queue else job.queue,
    )
