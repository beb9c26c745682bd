"""A diagnosis, as data."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Literal

#: `waiting` never fails a task, a `fault` fails it unless it passes soon, and `fatal` can never start.
Severity = Literal["waiting", "fault", "fatal"]
#: Whose fault it is: the cluster's, that of the job's own code, or that of its arguments and manifest.
FaultClass = Literal["infrastructure", "job", "configuration"]

WAITING_CODES = (
    "queue-closed",
    "queue-full",
    "exceeds-queue",
    "cluster-full",
    "exceeds-cluster",
    "quota-exceeded",
    "not-admitted",
    "gang-incomplete",
    "no-matching-node",
    "untolerated-taint",
    "topology-unsatisfied",
    "volume-unavailable",
    "unschedulable",
    "volcano-silent",
    "setup-refused",
    "pod-refused",
    "image-invalid",
    "image-pull",
    "config-missing",
    "container-error",
    "container-restarting",
    "container-running",
    "pods-terminating",
    "suspended",
)
#: What a pod's end may say better than the verdict does.
POD_CODES = (
    "out-of-memory",
    "command-not-runnable",
    "evicted",
    "preempted",
    "node-lost",
    "pod-deleted",
    "pod-rejected",
    "pod-deadline",
    "hardware-fault",
    "peer-lost",
    "install-failed",
)
VERDICT_CODES = (
    "job-failed",
    "job-terminated",
    "job-aborted",
    "job-gone",
    "failed-pods",
    "dead-rank",
    "crash-loop",
    "execution-timeout",
    "schedule-timeout",
    "startup-timeout",
    "superseded",
    "job-invalid",
    "job-deadline",
    "no-gang-scheduling",
    "submission-failed",
    "stalled",
    "not-restarted",
    "withdrawn",
    "failed-shards",
    "unfinished-shards",
)
CODES = WAITING_CODES + POD_CODES + VERDICT_CODES
#: The faults of the infrastructure that a new job may not meet again.
RECOVERABLE = frozenset(
    {
        "evicted",
        "preempted",
        "pod-deleted",
        "node-lost",
        "pod-rejected",
        "hardware-fault",
        "peer-lost",
        "stalled",
    }
)
_INFRASTRUCTURE = RECOVERABLE | {
    "queue-full",
    "cluster-full",
    "not-admitted",
    "unschedulable",
    "volcano-silent",
    "pods-terminating",
    "not-restarted",
    "withdrawn",
    "unfinished-shards",
}
_CONFIGURATION = {
    *WAITING_CODES,
    "command-not-runnable",
    "schedule-timeout",
    "startup-timeout",
    "install-failed",
    "job-invalid",
    "no-gang-scheduling",
} - {"container-restarting"}


def class_of(code: str) -> FaultClass:
    if code in _INFRASTRUCTURE:
        return "infrastructure"
    return "configuration" if code in _CONFIGURATION else "job"


@dataclass(frozen=True, slots=True)
class Fault:
    """What ended a job or made it restart, as fields. It is stored, so fields may only be added."""

    code: str
    fault_class: FaultClass
    pod: str | None = None
    node: str | None = None
    exit_code: int | None = None
    #: When the gang stopped doing useful work.
    at: float | None = None
    #: The nodes that a new job should keep off, and those of them whose pods will never be seen to end.
    bad_nodes: tuple[str, ...] = ()
    lost_nodes: tuple[str, ...] = ()
    #: Only if a pod's main container was killed for want of memory: its role, and its limit in bytes.
    role: str | None = None
    memory_limit: int | None = None
    #: Where no pod can be blamed: the one to look at first.
    suspect: str | None = None

    @property
    def recoverable(self) -> bool:
        return self.fault_class == "infrastructure" and self.code in RECOVERABLE

    def after_waiting_for(self, code: str) -> Fault:
        """A timeout is the cluster's fault if what the job waited for is."""
        return replace(self, fault_class="infrastructure") if code in _INFRASTRUCTURE else self


@dataclass(frozen=True, slots=True)
class Cause:
    """Why a job waits or failed, in words, with what to try."""

    code: str
    summary: str
    details: tuple[str, ...] = ()
    remedy: str = ""
    severity: Severity = "waiting"
    #: Stays the same while counts, back-off states and times change. The code, unless given.
    key: str = ""

    def __post_init__(self) -> None:
        if not self.key:
            object.__setattr__(self, "key", self.code)

    def __str__(self) -> str:
        advice = [f"What to try: {self.remedy}"] if self.remedy else []
        return "\n  ".join([f"{self.summary} [{self.code}]", *self.details, *advice])
