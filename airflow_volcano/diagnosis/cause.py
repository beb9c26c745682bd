"""A diagnosis, as data."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

#: `waiting` never fails a task, a `fault` fails it unless it passes soon, and `fatal` can never start.
Severity = Literal["waiting", "fault", "fatal"]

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
)
CODES = WAITING_CODES + POD_CODES + VERDICT_CODES


@dataclass(frozen=True, slots=True)
class Cause:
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
