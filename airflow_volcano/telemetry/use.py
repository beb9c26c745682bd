"""What a job's pods really use, as the runner in each has measured it."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from statistics import fmean
from typing import Annotated

import msgspec
from msgspec import Meta, Struct

#: From this share of its memory limit on, a pod is worth a warning.
NEAR_MEMORY_LIMIT = 0.9
_MOST_SETTLED = 256
_Amount = Annotated[float, Meta(ge=0, le=1e15)]
_Bytes = Annotated[int, Meta(ge=0, le=2**53)]


class GpuSample(Struct, array_like=True, gc=False):
    """One GPU in a `use` frame."""

    #: In percent.
    utilization: _Amount | None
    memory: _Bytes | None
    memory_total: _Bytes | None
    #: Since the command began: for how long it was measured, that weighted by utilization, and the idle part.
    seconds: _Amount
    busy_seconds: _Amount
    idle_seconds: _Amount
    #: For how long it has been idle without a break.
    idle_for: _Amount
    has_worked: bool


class Sample(Struct, gc=False):
    """A `use` frame. `runtime/measure.py` is the other end."""

    seconds: _Amount
    cpu_seconds: _Amount
    cpu_cores: _Amount
    memory: _Bytes | None
    peak_memory: _Bytes | None
    gpus: tuple[GpuSample, ...]
    #: The command has ended.
    last: bool

    @property
    def gpu_utilization(self) -> float | None:
        return mean(gpu.utilization for gpu in self.gpus)

    @property
    def idle_for(self) -> float:
        """Of the GPU that has been idle for longest."""
        return max((gpu.idle_for for gpu in self.gpus), default=0)


decode_sample = msgspec.json.Decoder(Sample).decode


@dataclass(frozen=True, slots=True)
class UseTotals:
    """Sums over pods and time. They can be added, over a job's pods and over a try's jobs."""

    #: For how long the pods were measured, and the CPU time that they took.
    pod_seconds: float = 0
    cpu_seconds: float = 0
    #: The most that any one pod has used.
    peak_memory_bytes: int | None = None
    #: As in `GpuSample`.
    gpu_seconds: float = 0
    busy_gpu_seconds: float = 0
    idle_gpu_seconds: float = 0

    @classmethod
    def of(cls, sample: Sample) -> UseTotals:
        return cls(
            sample.seconds,
            sample.cpu_seconds,
            sample.peak_memory,
            sum(gpu.seconds for gpu in sample.gpus),
            sum(gpu.busy_seconds for gpu in sample.gpus),
            sum(gpu.idle_seconds for gpu in sample.gpus),
        )

    def __add__(self, other: UseTotals) -> UseTotals:
        return UseTotals(
            round(self.pod_seconds + other.pod_seconds, 2),
            round(self.cpu_seconds + other.cpu_seconds, 2),
            max(self.peak_memory_bytes or 0, other.peak_memory_bytes or 0) or None,
            round(self.gpu_seconds + other.gpu_seconds, 2),
            round(self.busy_gpu_seconds + other.busy_gpu_seconds, 2),
            round(self.idle_gpu_seconds + other.idle_gpu_seconds, 2),
        )


@dataclass(frozen=True, slots=True)
class UseSummary:
    """`job_summary["measured"]`."""

    #: The most that any one pod has used.
    peak_memory_bytes: int | None = None
    #: What one pod used on average.
    cpu_cores: float | None = None
    #: The average of all GPUs, in percent.
    gpu_utilization: float | None = None

    @classmethod
    def of(cls, jobs: Iterable[UseTotals | None]) -> UseSummary:
        total = sum(filter(None, jobs), UseTotals())
        return cls(
            total.peak_memory_bytes,
            round(total.cpu_seconds / total.pod_seconds, 3) if total.pod_seconds else None,
            round(100 * total.busy_gpu_seconds / total.gpu_seconds, 1) if total.gpu_seconds else None,
        )


class PodUse(Struct, gc=False):
    """A pod's latest sample."""

    #: Tells one run of its container from the next.
    run: str
    at: float
    sample: Sample


class UseLog(Struct):
    """What the next follower of a job needs. It reads each pod's sums anew."""

    totals: UseTotals | None = None
    #: The part of them that is of runs which others have replaced, and the latest of those runs.
    settled: UseTotals = UseTotals()
    settled_runs: list[str] = []

    def replace_run(self, old: PodUse) -> None:
        self.settled += UseTotals.of(old.sample)
        self.settled_runs = [*self.settled_runs, old.run][-_MOST_SETTLED:]

    def add_up(self, pods: Iterable[PodUse]) -> UseTotals | None:
        """The stored sums stand until the pods that have been read again say more."""
        totals, stored = sum((UseTotals.of(pod.sample) for pod in pods), self.settled), self.totals
        if totals.pod_seconds > (stored.pod_seconds if stored else 0):
            self.totals = totals + UseTotals(peak_memory_bytes=stored.peak_memory_bytes if stored else None)
        return self.totals


def mean(values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return round(fmean(known), 3) if known else None
