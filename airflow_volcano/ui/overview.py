"""On the API server: this Airflow's live gangs by queue, from the views that their tasks keep for the tab."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection
from typing import Literal, get_args

from msgspec import Struct
from msgspec.structs import asdict
from sqlalchemy.engine import Connection

from airflow_volcano.store.place import TaskAddress
from airflow_volcano.store.tries import live_views
from airflow_volcano.store.view import Share, View

#: In the order in which they are listed.
Status = Literal["trouble", "waiting", "starting", "running", "ending"]


class Gang(Struct):
    """One live try."""

    dag_id: str
    task_id: str
    run_id: str
    map_index: int
    status: Status
    pods: int
    running_pods: int
    #: What the whole gang asks for, by resource.
    asks: dict[str, str]
    created: int | None
    #: Its estimated place in the queue's line, from 1.
    place: int | None
    code: str
    reason: str


class QueueNow(Struct):
    """A queue as the gang that changed last saw it, at `seen`."""

    name: str
    state: str
    shares: list[Share]
    seen: int
    gangs: list[Gang]


def queues_now(database: Connection, dag_ids: Collection[str]) -> list[QueueNow]:
    """Those with trouble first."""
    by_queue = defaultdict(list)
    for address, view in live_views(database, dag_ids):
        by_queue[view.queue].append((view, _gang(address, view)))
    queues = []
    for name, members in by_queue.items():
        latest = max((view for view, _ in members), key=lambda view: (bool(view.queue_state), view.seen))
        gangs = sorted((gang for _, gang in members), key=_order)
        queues.append(QueueNow(name, latest.queue_state, latest.shares, latest.seen, gangs))
    return sorted(queues, key=lambda queue: (_order(queue.gangs[0])[0], queue.name))


def _gang(address: TaskAddress, view: View) -> Gang:
    status, cause = _status(view), view.cause
    reason = cause.summary if cause else ""
    if view.succeeded is False:
        # A failure's report may quote the pod's log, which takes a further right.
        reason = "Its job has failed. The task will replace it, or fail."
    elif status == "trouble" and not cause:
        reason = "Some of its pods have failed."
    return Gang(
        **asdict(address),
        status=status,
        pods=view.size,
        running_pods=view.fates.get("running", 0),
        asks={share.resource: share.asked for share in view.shares if share.asked},
        created=view.created,
        place=view.place.ahead + 1 if view.place and status == "waiting" else None,
        code=cause.code if cause else "",
        reason=reason,
    )


def _status(view: View) -> Status:
    if view.succeeded:
        return "ending"
    if (
        view.succeeded is False
        or view.fates.get("failed")
        or (view.cause and view.cause.severity != "waiting")
    ):
        return "trouble"
    if view.fates.get("starting"):
        return "starting"
    return "running" if view.fates.get("running") or view.fates.get("succeeded") else "waiting"


def _order(gang: Gang) -> tuple[int, float, int]:
    return get_args(Status).index(gang.status), gang.place or float("inf"), gang.created or 0
