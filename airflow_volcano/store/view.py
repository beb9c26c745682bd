"""What the tab shows of a job.

Views lie in Airflow's database. A field may be added, with a default. Any other change needs a new
`packing.FORMAT`.
"""

from __future__ import annotations

from collections import Counter
from itertools import chain

from msgspec import Struct, field

from airflow_volcano.diagnosis.blame import exit_code_of, first_failure
from airflow_volcano.diagnosis.capacity import without_holders
from airflow_volcano.diagnosis.cause import Cause
from airflow_volcano.diagnosis.evidence import Snapshot
from airflow_volcano.diagnosis.wording import amount, verbatim
from airflow_volcano.kinds.roster import ENDED, Fate, Member
from airflow_volcano.kinds.shards import Shards
from airflow_volcano.lifecycle.records import JobUpdate
from airflow_volcano.store.history import HistoryRow, Totals, rows_of, totals_of
from airflow_volcano.store.place import PlaceInLine, place_of
from airflow_volcano.store.telemetry import PodUseView, TelemetryView, telemetry_of, use_of

MOST_PODS = 1000


class PodRun(Struct, omit_defaults=True):
    """One pod, from its creation to its end. Times are whole seconds since the epoch."""

    fate: Fate
    node: str = ""
    created: int | None = None
    scheduled: int | None = None
    started: int | None = None
    ended: int | None = None
    #: Of its containers. Kubernetes keeps the time of the last one only.
    restarts: int = 0
    restarted: int | None = None
    exit_code: int | None = None
    reason: str = ""
    failed_first: bool = False


class PodHistory(Struct, omit_defaults=True):
    """A pod's name, and the pods that bore it one after the other."""

    name: str
    role: str
    index: int
    runs: list[PodRun] = field(name="lives")
    #: None where the job's kind can't tell.
    rank: int | None = None
    use: PodUseView | None = None


class Share(Struct):
    """One resource of the queue. `fraction` is None where the queue has no limit."""

    resource: str
    used: str
    capability: str
    asked: str
    fraction: float | None


class View(Struct):
    """A try's latest job, and what came before it. `field(name=...)` gives the name that is stored."""

    kind: str
    namespace: str
    name: str
    phase: str
    created: int | None
    size: int
    min_available: int
    restarts: int
    queue: str
    #: Empty if the queue can't be read.
    queue_state: str
    shares: list[Share]
    cause: Cause | None
    #: None until this job has a verdict. The try may go on with another job after a failure.
    succeeded: bool | None
    #: Counts every pod, even where `pods` had to leave some out.
    fates: dict[str, int]
    #: The troubled ones first.
    pods: list[PodHistory] = field(name="seats")
    seen: int
    #: None in a view that was stored without the try's history.
    totals: Totals | None = None
    history: list[HistoryRow] = []
    #: Only while it waits for its turn.
    place: PlaceInLine | None = None
    #: None until the program has reported, or a runner has measured.
    telemetry: TelemetryView | None = None
    #: With these, `pods` has only the live ones and the last to end, and `fates` counts shards.
    shards: Shards | None = None


def view_of(update: JobUpdate) -> View:
    snapshot, job, roster = update.snapshot, update.snapshot.job, update.snapshot.roster
    cause, place = update.cause, snapshot.place
    shards, fates = job.known_shards(roster), Counter[str](member.fate for member in roster.members.values())
    if shards:
        fates = +Counter({**fates, "succeeded": len(shards.done), "failed": len(shards.failed), "killed": 0})
    return View(
        kind=job.kind_name(),
        namespace=job.namespace,
        name=job.name,
        phase=job.phase,
        created=_whole(job.created_at),
        size=job.size,
        min_available=job.min_available,
        restarts=job.restarts,
        queue=job.queue,
        queue_state=snapshot.queue.state if snapshot.queue else "",
        shares=_shares(snapshot),
        cause=without_holders(cause) if cause and place and not place.only_namespace else cause,
        succeeded=update.succeeded if update.final else None,
        fates=dict(fates),
        pods=_pods(update, None if shards else _first_to_fail(update)),
        seen=int(snapshot.now),
        totals=totals_of(update.history),
        history=rows_of(update.history),
        place=place_of(snapshot),
        telemetry=telemetry_of(update),
        shards=shards,
    )


def _shares(snapshot: Snapshot) -> list[Share]:
    if (queue := snapshot.queue) is None:
        return []
    shares = []
    for name in sorted({*queue.capability, *queue.allocated, *snapshot.asked} - {"pods"}):
        used, limit, asked = (
            queue.allocated.get(name, 0),
            queue.capability.get(name),
            snapshot.asked.get(name),
        )
        if used or asked or limit is not None:
            shares.append(
                Share(
                    resource=name,
                    used=amount(name, used),
                    capability="" if limit is None else amount(name, limit),
                    asked=amount(name, asked) if asked else "",
                    fraction=None if limit is None else round(used / limit, 3) if limit else 1,
                )
            )
    return shares


def _first_to_fail(update: JobUpdate) -> Member | None:
    """The report has read the pods' logs too, so it may blame another pod than the one that exited first."""
    roster, fault = update.snapshot.roster, update.history[-1].fault if update.history else None
    first = first_failure(roster)
    if fault and fault.pod and not (first and first.pod.name == fault.pod):
        return roster.members.get(fault.pod, first)
    return first


def _pods(update: JobUpdate, first: Member | None) -> list[PodHistory]:
    job, roster = update.snapshot.job, update.snapshot.roster
    uses = {
        name: use_of(roster.members[name], job, update.uses) for name in update.uses if name in roster.members
    }
    wasteful = (name for name, use in uses.items() if use and (use.idle_gpus or use.is_nearly_full))
    troubled = chain([first.pod.name] if first else [], roster.troubled, wasteful, roster.members)
    pods = {}
    for name in list(dict.fromkeys(troubled))[:MOST_PODS]:
        pod = roster.members[name].pod
        pods[name] = PodHistory(name, pod.role, pod.index, [], job.rank_of(pod), uses.get(name))
    for member in chain(roster.replaced, roster.members.values()):
        if listed := pods.get(member.pod.name):
            listed.runs.append(_run(member, failed_first=member is first))
    return list(pods.values())


def _run(member: Member, *, failed_first: bool) -> PodRun:
    pod, over = member.pod, member.fate in ENDED
    ran = [container for container in pod.work if container.started]
    exits = [container.exit for container in ([pod.culprit] if pod.culprit else ran) if container.exit]
    crashes = [container.previous_exit for container in ran if container.previous_exit]
    starts = [
        *(c.running_since for c in ran),
        *(e.started_at for c in ran for e in (c.exit, c.previous_exit) if e),
    ]
    reasons = chain(
        pod.disruption[:1] if pod.disruption else (),
        [pod.reason],
        (container.waiting_reason for container in pod.containers if container.stuck),
        (end.reason for end in (*exits, *crashes) if end.reason not in ("Completed", "Error")),
    )
    ended = max((end.finished_at or 0 for end in exits), default=0) or pod.deleted_at
    return PodRun(
        fate=member.fate,
        node=pod.node,
        created=_whole(pod.created_at),
        scheduled=_whole(pod.scheduled_at),
        started=_whole(min(filter(None, starts), default=None)),
        ended=_whole(ended) if over else None,
        restarts=pod.restarts,
        restarted=_whole(max((end.finished_at or 0 for end in crashes), default=None)),
        exit_code=0 if member.fate == "succeeded" else exit_code_of(member),
        reason=verbatim(next(filter(None, reasons), ""), 60),
        failed_first=failed_first,
    )


def _whole(seconds: float | None) -> int | None:
    return int(seconds) if seconds else None
