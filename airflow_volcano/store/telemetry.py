"""A try's progress and use as the tab shows them. These records are part of a stored view."""

from __future__ import annotations

from collections.abc import Mapping

import msgspec
from msgspec import Struct

from airflow_volcano.kinds.job import Job
from airflow_volcano.kinds.roster import Member
from airflow_volcano.lifecycle.history import Summary
from airflow_volcano.lifecycle.records import JobUpdate
from airflow_volcano.telemetry.chart import Chart
from airflow_volcano.telemetry.reports import Metrics
from airflow_volcano.telemetry.use import NEAR_MEMORY_LIMIT, PodUse, UseSummary

#: A GPU also rests between two steps, and while a checkpoint is saved.
IDLE_SECONDS = 30


class ProgressView(Struct):
    """The latest step, and what follows from it."""

    step: int | None
    total: int | None
    metrics: Metrics
    #: When this job's program reached that step. None while the figures are an earlier job's.
    at: float | None
    steps_per_second: float | None
    seconds_left: float | None
    lost_steps: int | None
    #: The steps are shards that are done.
    of_shards: bool = False


class PodUseView(Struct, omit_defaults=True):
    """A running pod's latest sample, and what the pod asked for."""

    at: int
    cpu: float
    cpu_request: float | None = None
    memory: int | None = None
    memory_request: int | None = None
    memory_limit: int | None = None
    is_nearly_full: bool = False
    gpu_request: float = 0
    #: In percent.
    gpu: float | None = None
    idle_gpus: int = 0
    idle_for: int = 0


class TelemetryView(Struct):
    """Of the whole try."""

    progress: ProgressView | None
    measured: UseSummary
    goodput: float | None
    chart: Chart


def telemetry_of(update: JobUpdate) -> TelemetryView | None:
    if not (record := update.telemetry) or record.chart.is_empty:
        return None
    steps, job = record.steps, update.snapshot.job
    summary = Summary.of(update.history, job.phase, job.queue, record, now=update.snapshot.now)
    progress = None
    if last := summary.progress:
        pace = steps.run.moved_at or None, steps.run.rate, steps.seconds_left
        progress = ProgressView(
            last.step, last.total, last.metrics, *pace, summary.lost_steps, bool(job.shards)
        )
    # A copy, since the view is stored by another thread.
    chart = msgspec.msgpack.decode(msgspec.msgpack.encode(record.chart), type=Chart)
    return TelemetryView(progress, summary.measured, summary.goodput, chart)


def use_of(member: Member, job: Job, uses: Mapping[str, PodUse]) -> PodUseView | None:
    pod, use = member.pod, uses.get(member.pod.name)
    if use is None or use.sample.last or member.fate != "running" or not use.run.startswith(pod.uid[:8]):
        return None
    sample, limit = use.sample, pod.memory_limit_bytes
    requests = next((role.requests for role in job.roles if role.name == pod.role), {})
    return PodUseView(
        at=int(use.at),
        cpu=sample.cpu_cores,
        cpu_request=requests.get("cpu"),
        memory=sample.memory,
        memory_request=int(requests.get("memory", 0)) or None,
        memory_limit=limit,
        is_nearly_full=bool(limit and (sample.memory or 0) >= NEAR_MEMORY_LIMIT * limit),
        gpu_request=sum(job.accelerators.get(pod.role, {}).values()),
        gpu=sample.gpu_utilization,
        idle_gpus=sum(gpu.idle_for >= IDLE_SECONDS for gpu in sample.gpus),
        idle_for=int(sample.idle_for),
    )
