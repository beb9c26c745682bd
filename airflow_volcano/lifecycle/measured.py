"""What a job's pods really use, as the runner in each has measured it. None means: not measured.

`Measured` and `Totals` are stored with a `Submission`. A field may be added, with a default. None may be
renamed or change its meaning. Times are seconds since the epoch, by the nodes' clocks.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field
from statistics import fmean

#: From this share of its memory limit on, a pod is worth a warning.
NEAR_MEMORY_LIMIT = 0.9


@dataclass(frozen=True, slots=True)
class GpuUse:
    """One GPU of a pod, in the latest sample."""

    #: Its place among the pod's GPUs, from 0.
    index: int
    #: In percent.
    utilization: float | None = None
    memory_bytes: int | None = None
    memory_total_bytes: int | None = None
    #: For how long it had been idle without a break, at the pod's `at`. 0 if it is busy or not measured.
    idle_seconds: float = 0
    #: It has been busy since the command began. If not, the program may still be loading.
    has_worked: bool = False


@dataclass(frozen=True, slots=True)
class PodUse:
    """The latest sample of one running pod, and what the pod asked for."""

    name: str
    role: str
    rank: int | None
    node: str
    #: When the sample was taken. In a large gang, that may be many minutes ago.
    at: float
    cpu_cores: float | None = None
    cpu_request: float | None = None
    memory_bytes: int | None = None
    peak_memory_bytes: int | None = None
    memory_request_bytes: int | None = None
    memory_limit_bytes: int | None = None
    gpu_request: float = 0
    #: Empty unless they are known to be the pod's own.
    gpus: tuple[GpuUse, ...] = ()

    @property
    def title(self) -> str:
        """As in the middle of a sentence."""
        return f"pod {self.name}" if self.rank is None else f"rank {self.rank} (pod {self.name})"

    @property
    def gpu_utilization(self) -> float | None:
        return _mean(gpu.utilization for gpu in self.gpus)

    @property
    def idle_seconds(self) -> float:
        """Of the GPU that has been idle for longest."""
        return max((gpu.idle_seconds for gpu in self.gpus), default=0)

    @property
    def idle_since(self) -> float | None:
        return self.at - self.idle_seconds if self.idle_seconds else None

    @property
    def memory_share(self) -> float | None:
        """Of its limit."""
        if self.memory_bytes is None or not self.memory_limit_bytes:
            return None
        return self.memory_bytes / self.memory_limit_bytes


@dataclass(frozen=True, slots=True)
class Totals:
    """Sums over pods and time. They can be added, over a job's pods and over a try's jobs."""

    #: For how long the pods' CPUs were measured, and what they used in that time.
    pod_seconds: float = 0
    cpu_seconds: float = 0
    #: The most that any one pod has used.
    peak_memory_bytes: int | None = None
    #: For how long GPUs were measured; that time weighted by their utilization; and the idle part of it.
    gpu_seconds: float = 0
    busy_gpu_seconds: float = 0
    idle_gpu_seconds: float = 0

    def __add__(self, other: Totals) -> Totals:
        return Totals(
            round(self.pod_seconds + other.pod_seconds, 3),
            round(self.cpu_seconds + other.cpu_seconds, 3),
            max(self.peak_memory_bytes or 0, other.peak_memory_bytes or 0) or None,
            round(self.gpu_seconds + other.gpu_seconds, 3),
            round(self.busy_gpu_seconds + other.busy_gpu_seconds, 3),
            round(self.idle_gpu_seconds + other.idle_gpu_seconds, 3),
        )


@dataclass(frozen=True, slots=True)
class Measured:
    """One job's totals, and what the next follower needs to go on from them."""

    totals: Totals = field(default_factory=Totals)
    #: The part of them that the cluster can't tell again, since those pods or containers are gone.
    settled: Totals = field(default_factory=Totals)
    #: The time of the latest sample in them.
    until: float = 0


@dataclass(frozen=True, slots=True)
class MeasuredSummary:
    """A whole try, as `job_summary["measured"]` has it."""

    #: The most that any one pod has used.
    peak_memory_bytes: int | None = None
    #: What one pod used on average.
    cpu_cores: float | None = None
    #: The average of all GPUs, in percent.
    gpu_utilization: float | None = None

    @classmethod
    def of(cls, jobs: Iterable[Measured | None]) -> MeasuredSummary:
        total = sum((job.totals for job in jobs if job), Totals())
        return cls(
            total.peak_memory_bytes,
            round(total.cpu_seconds / total.pod_seconds, 3) if total.pod_seconds else None,
            round(100 * total.busy_gpu_seconds / total.gpu_seconds, 1) if total.gpu_seconds else None,
        )


@dataclass(frozen=True, slots=True)
class JobUse:
    """A job's use now, and so far."""

    #: The running pods that have been measured, rank 0 first.
    pods: tuple[PodUse, ...] = ()
    measured: Measured = field(default_factory=Measured)

    @property
    def cpu_cores(self) -> float | None:
        """Of the average pod."""
        return _mean(pod.cpu_cores for pod in self.pods)

    @property
    def memory_bytes(self) -> int | None:
        """Of the pod that uses most."""
        return max((pod.memory_bytes for pod in self.pods if pod.memory_bytes is not None), default=None)

    @property
    def gpu_utilization(self) -> float | None:
        """Of the average GPU, in percent."""
        return _mean(gpu.utilization for pod in self.pods for gpu in pod.gpus)

    @property
    def idle(self) -> list[PodUse]:
        """The pods with an idle GPU, the longest idle first."""
        return sorted((pod for pod in self.pods if pod.idle_seconds), key=lambda pod: -pod.idle_seconds)

    @property
    def near_memory_limit(self) -> list[PodUse]:
        """The fullest first."""
        full = (pod for pod in self.pods if (pod.memory_share or 0) >= NEAR_MEMORY_LIMIT)
        return sorted(full, key=lambda pod: -(pod.memory_share or 0))


def _mean(values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return round(fmean(known), 3) if known else None
