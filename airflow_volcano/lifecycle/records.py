"""What goes into the engine and what comes out.

`JobRef`, `Rules` and `Outcome` are stored in Airflow's database while a task is deferred. A field may
be added, with a default. None may be renamed or change its meaning.
"""

from __future__ import annotations

import contextvars
import logging
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from enum import Enum
from typing import Any, TypeVar

import msgspec

from airflow_volcano.cluster.resources import Resource
from airflow_volcano.diagnosis.cause import Cause, Fault, class_of
from airflow_volcano.diagnosis.evidence import Snapshot
from airflow_volcano.diagnosis.room import Demand
from airflow_volcano.errors import JobFailedError
from airflow_volcano.kinds.job import Job, Tolerance, annotations_of
from airflow_volcano.kinds.registry import DEFAULT, kind_named, kind_of
from airflow_volcano.lifecycle.history import Submission, Summary, recoveries_after
from airflow_volcano.telemetry.record import Telemetry
from airflow_volcano.telemetry.use import PodUse

E = TypeVar("E", bound=JobFailedError)
#: An object, the keys that lead to a string in it, and where in that string a secret lies.
SecretPlace = tuple[list[str | int], int, int]
#: `Rules.trigger_patience` for as long as a worker can reach the job.
FIRST_PATIENCE = 45


@dataclass(frozen=True, slots=True)
class JobRef:
    """Names one job, and no later one of the same name."""

    namespace: str
    name: str
    uid: str
    kind: str = DEFAULT.kind
    created: str | None = None
    #: Another job may come to bear the same name.
    fixed_name: bool = False

    @classmethod
    def of(cls, raw: Mapping[str, Any]) -> JobRef:
        meta, annotations = raw["metadata"], annotations_of(raw)
        fixed = "fixed-name" in annotations or "spec-hash" not in annotations
        kind = (kind_of(raw) or kind_named(raw["kind"])).kind_name()
        return cls(meta["namespace"], meta["name"], meta["uid"], kind, meta.get("creationTimestamp"), fixed)

    @property
    def workload(self) -> type[Job]:
        return kind_named(self.kind)

    @property
    def resource(self) -> Resource:
        return Resource(self.workload.api_version, self.workload.kind)

    @property
    def pod_selector(self) -> str:
        return self.workload.pod_label and f"{self.workload.pod_label}={self.name}"

    def outline(self) -> Job:
        """All that is known of a job that is gone: enough to tell its pods and its PodGroup."""
        meta = {"namespace": self.namespace, "name": self.name, "uid": self.uid}
        return self.workload.of({"metadata": {**meta, "creationTimestamp": self.created}})

    @property
    def title(self) -> str:
        """As in the middle of a sentence."""
        return f"{self.workload.noun.replace('Job', 'job')} {self}"

    def __str__(self) -> str:
        return f"{self.namespace}/{self.name}"


class OnFinish(str, Enum):
    """What becomes of a job once it has its verdict."""

    DELETE = "delete_job"
    DELETE_SUCCEEDED = "delete_succeeded_job"
    KEEP = "keep_job"
    #: Somebody else's job. Nothing about it is ever changed.
    WATCH_ONLY = "watch_only"
    #: A bare PodGroup. Once its queue has let it in, it stays for its members. Otherwise it is deleted.
    KEEP_UNTIL_TEARDOWN = "keep_until_teardown"


@dataclass(frozen=True, slots=True)
class Alternative:
    """One way to run a task: with its own arguments, which is number 0, or with one of its `fallbacks`."""

    number: int
    #: The connection, with no fallback, and the extras that win over its own.
    conn_id: str | None
    connection: dict[str, Any]
    demand: Demand

    @property
    def title(self) -> str:
        name = f"fallback {self.number}" if self.number else "the task's first choice"
        return f"{name} (queue {self.demand.queue})"


@dataclass(frozen=True, slots=True)
class Rules:
    """How a job is followed."""

    tolerance: Tolerance = field(default_factory=Tolerance)
    #: "auto", "all", a list of roles, or None for no logs.
    log_pods: str | list[str] | None = "auto"
    log_limit_bytes: int = 1 << 30
    secrets: list[SecretPlace] = field(default_factory=list)
    poll_interval: float = 10
    schedule_timeout: float | None = None
    startup_timeout: float | None = 1800
    fault_grace: float = 90
    #: When `execution_timeout` runs out, in seconds since the epoch, so that no restart moves it.
    deadline: float | None = None
    on_finish: OnFinish = OnFinish.WATCH_ONLY
    delete_on_kill: bool = False
    wants_result: bool = False
    try_number: int = 0
    #: Extras that win over the connection's.
    connection: dict[str, Any] = field(default_factory=dict)
    max_recoveries: int = 0
    recover_on_exit_codes: tuple[int, ...] = ()
    node_grace: float = 60
    stall_timeout: float | None = None
    progress_text: str | None = None
    #: The try's earlier jobs, and the nodes that this one is kept off.
    history: tuple[Submission, ...] = ()
    avoided: tuple[str, ...] = ()
    #: How long a trigger tries after an error before it hands the job to a worker, and how long that follows.
    trigger_patience: float = FIRST_PATIENCE
    stand_in_seconds: float = 60
    #: What Airflow has refused so far.
    pending_xcom: dict[str, Any] = field(default_factory=dict)
    progress_pattern: str | None = None
    #: That of the try's earlier jobs.
    telemetry: Telemetry | None = None
    alert_after: float = 1800
    #: An alert is wanted on a worker. Those that have got there are listed by their keys.
    has_callback: bool = False
    alerts_given: tuple[str, ...] = ()
    #: The task's owner and its DAG's tags, for the usage record.
    owner: str = ""
    tags: tuple[str, ...] = ()
    #: How long a gang waits for a pod that is made again, and how long a runner waits for an answer.
    replace_pod_seconds: float = 600
    runner_patience: float = 120
    hold_seconds: float | None = None
    skip_on_exit_codes: tuple[int, ...] = ()
    #: In bytes: the most that a role may get, and what those roles have that got more.
    max_memory: int | None = None
    memory: dict[str, int] = field(default_factory=dict)
    #: All of them if the task has fallbacks, and the number of the one that this job runs.
    alternatives: tuple[Alternative, ...] = ()
    alternative: int = 0
    fallback_after: float = 600
    #: If the job fails, it stays for the retry, which leaves out the shards that are done.
    keeps_for_retry: bool = False

    @classmethod
    def read(cls, stored: Mapping[str, Any]) -> Rules:
        """Formats 1 and 2 have no name for the last two modes. Only a PodGroup was deleted on a kill."""
        unnamed = OnFinish.KEEP_UNTIL_TEARDOWN if stored.get("delete_on_kill") else OnFinish.WATCH_ONLY
        return msgspec.convert({**stored, "on_finish": stored.get("on_finish") or unnamed}, cls)

    @property
    def owns_job(self) -> bool:
        """Whether the follower may write to the job, stop it and replace it."""
        return self.on_finish in (OnFinish.DELETE, OnFinish.DELETE_SUCCEEDED, OnFinish.KEEP)

    @property
    def may_recover(self) -> bool:
        return recoveries_after(self.history) < self.max_recoveries

    def deletes(self, *, succeeded: bool) -> bool:
        also = OnFinish.DELETE_SUCCEEDED if succeeded else OnFinish.KEEP_UNTIL_TEARDOWN
        return self.on_finish in (OnFinish.DELETE, also) and (succeeded or not self.keeps_for_retry)


@dataclass(frozen=True, slots=True)
class Result:
    """What rank 0 left in its termination message."""

    pod: str
    container: str
    text: str
    #: The most that the kubelet keeps. A text of this size may have lost its beginning.
    limit: int


@dataclass(frozen=True, slots=True)
class Outcome:
    """How a job ended, and the try so far."""

    succeeded: bool
    code: str
    #: The failure's report, or the warning that comes with a success.
    report: str = ""
    #: That of the pod that failed first.
    exit_code: int | None = None
    summary: Summary = field(default_factory=Summary)
    result: Result | None = None
    #: Of a job that failed. The next job of the try goes on from it.
    telemetry: Telemetry | None = None

    @property
    def fault(self) -> Fault:
        """That of a job that did not succeed. An outcome of format 1 tells only the two codes."""
        recorded = self.summary.submissions[-1].fault if self.summary.submissions else None
        return recorded or Fault(self.code, class_of(self.code), exit_code=self.exit_code)

    def error(self, kind: type[E]) -> E:
        fault = self.fault
        return kind(
            self.report,
            self.code,
            fault_class=fault.fault_class,
            pod=fault.pod,
            node=fault.node,
            exit_code=self.exit_code,
        )


@dataclass(frozen=True, slots=True)
class Alert:
    """An event for `on_event_callback`."""

    kind: str
    message: str
    job: str
    code: str
    #: For a recovery in place, with the round's number.
    job_uid: str

    @property
    def key(self) -> str:
        return f"{self.kind}/{self.job_uid}"


class AlertDue(Exception):
    """Following pauses, so that a worker can give this alert to the task's callbacks."""

    def __init__(self, alert: Alert) -> None:
        super().__init__(alert.message)
        self.alert = alert


@dataclass(frozen=True, slots=True)
class Note:
    """Something that we have to say."""

    text: str
    level: int = logging.INFO


@dataclass(frozen=True, slots=True)
class FailedCleanup(Note):
    """A job may still hold resources."""

    level: int = logging.WARNING


@dataclass(frozen=True, slots=True)
class RunsAgain(Note):
    """The whole gang of a recovery's job has started."""

    down_seconds: float = 0


@dataclass(frozen=True, slots=True)
class Recovered(Note):
    """A gang has been started again in place, after a fault with this code."""

    code: str = ""
    queue: str = ""


@dataclass(frozen=True, slots=True)
class Lines:
    """A batch of what pods printed, tagged and safe to log."""

    text: str


@dataclass(frozen=True, slots=True)
class JobUpdate:
    """The job has changed. `cause` is why it waits or, in the last one, why it failed."""

    snapshot: Snapshot
    cause: Cause | None
    final: bool = False
    succeeded: bool = False
    #: The try's jobs, this one last.
    history: tuple[Submission, ...] = ()
    #: These two go on changing. The second is by the pod's name.
    telemetry: Telemetry | None = None
    uses: Mapping[str, PodUse] = field(default_factory=dict)


Event = Note | Lines | JobUpdate
#: Called on the event loop. A log position moves only with a call, so nothing is lost in between.
Emit = Callable[[Event], None]


def warning(text: str) -> Note:
    return Note(text, logging.WARNING)


def log_to(log: Any) -> Emit:
    """Renders events to a logger: Airflow's, or the standard library's."""

    # A triggerer routes lines to a task's log by context, and events may come from a shared watch's.
    context = contextvars.copy_context()

    def emit(event: Event) -> None:
        if isinstance(event, Note):
            context.copy().run(log.log, event.level, "%s", event.text)
        elif isinstance(event, Lines):
            context.copy().run(log.info, "%s", event.text)

    return emit


def plain(record: Any) -> Any:
    """A record as JSON's own types, which every version of Airflow stores alike."""
    return msgspec.json.decode(msgspec.json.encode(record))
