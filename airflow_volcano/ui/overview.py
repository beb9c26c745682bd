"""On the API server: this Airflow's live gangs by queue, from the views that their tasks keep for the tab."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection
from typing import Literal, get_args

from msgspec import Struct
from msgspec.structs import asdict
from sqlalchemy.engine import Connection

from airflow_volcano.spec.accelerators import Accelerators
from airflow_volcano.store.place import TaskAddress
from airflow_volcano.store.tries import live_views
from airflow_volcano.store.view import Share, View

#: In the order in which they are listed.
Status = Literal["trouble", "blocked", "recovering", "waiting", "submitted", "starting", "running", "ending"]
#: A gang that waits for one of these reasons won't start when other jobs end. Something has to be changed.
_BLOCKING = ("queue-closed", "exceeds-queue", "exceeds-cluster", "no-matching-node", "untolerated-taint")


class LiveTry(Struct):
    """One live try."""

    dag_id: str
    task_id: str
    run_id: str
    map_index: int
    status: Status
    pods: int
    running_pods: int
    #: What the whole gang asks for, by resource. The page shows the first.
    asks: dict[str, str]
    created: int | None
    #: Its estimated place in the queue's line, from 1.
    place: int | None
    code: str
    reason: str
    recoveries: int
    #: The code of the fault that ended the job before this one, and its node.
    last_fault: str
    step: int | None
    total: int | None
    seconds_left: float | None
    idle_gpus: int


class QueueNow(Struct):
    """A queue as last seen by one of its jobs, at the time `seen`."""

    name: str
    state: str
    shares: list[Share]
    seen: int
    gangs: list[LiveTry]


def queues_now(database: Connection, dag_ids: Collection[str]) -> list[QueueNow]:
    """Those with trouble first."""
    by_queue = defaultdict(list)
    for address, view in live_views(database, dag_ids):
        by_queue[view.queue].append((view, _gang(address, view)))
    queues = []
    for name, members in by_queue.items():
        latest = max((view for view, _ in members), key=lambda view: (bool(view.queue_state), view.seen))
        gangs = sorted((gang for _, gang in members), key=_order)
        queues.append(QueueNow(name, latest.queue_state, _shares(latest), latest.seen, gangs))
    return sorted(queues, key=lambda queue: (_order(queue.gangs[0])[0], queue.name))


def _gang(address: TaskAddress, view: View) -> LiveTry:
    status, cause = _status(view), view.cause
    reason = cause.summary if cause else ""
    if view.succeeded is False:
        # A failure's report may quote the pod's log, which takes a further right.
        reason = "Its job has failed. The task will recover, or fail."
    elif status == "trouble" and not cause:
        reason = "Some of its pods have failed."
    elif status == "submitted":
        reason = "Its task has not reported on it yet. If this lasts, check that a triggerer is running."
    progress = view.telemetry and view.telemetry.progress
    return LiveTry(
        **asdict(address),
        status=status,
        pods=view.size,
        running_pods=view.fates.get("running", 0),
        asks={share.resource: share.asked for share in _shares(view) if share.asked},
        created=view.created,
        place=view.place.ahead + 1 if view.place and status in ("waiting", "recovering") else None,
        code=cause.code if cause else "",
        reason=reason,
        recoveries=view.totals.recoveries if view.totals else 0,
        last_fault=_last_fault(view),
        step=progress.step if progress else None,
        total=progress.total if progress else None,
        seconds_left=progress.seconds_left if progress and status == "running" else None,
        idle_gpus=sum(pod.use.idle_gpus for pod in view.pods if pod.use),
    )


def _shares(view: View) -> list[Share]:
    """Accelerators first, then other devices, which may be a site's own accelerators."""
    known = Accelerators().among({share.resource: 1 for share in view.shares})
    return sorted(view.shares, key=lambda share: (share.resource not in known, "/" not in share.resource))


def _last_fault(view: View) -> str:
    replaced = [row for row in view.history[:-1] if not row.restart]
    return " on ".join(filter(None, (replaced[-1].code, replaced[-1].node))) if replaced else ""


def _status(view: View) -> Status:
    if view.succeeded:
        return "ending"
    if (
        view.succeeded is False
        or view.fates.get("failed")
        or (view.cause and view.cause.severity != "waiting")
    ):
        return "trouble"
    if view.cause and view.cause.code in _BLOCKING:
        return "blocked"
    if any(row.still_down for row in view.history):
        return "recovering"
    if not (view.queue_state or view.fates or view.cause or view.place):
        return "submitted"
    if view.fates.get("starting"):
        return "starting"
    return "running" if view.fates.get("running") or view.fates.get("succeeded") else "waiting"


def _order(gang: LiveTry) -> tuple[int, float, int]:
    return get_args(Status).index(gang.status), gang.place or float("inf"), gang.created or 0
