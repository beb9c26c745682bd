"""On the API server: this Airflow's live gangs by queue, from the views that their tasks keep for the tab."""

from __future__ import annotations

import json
from collections import defaultdict
from collections.abc import Collection, Iterator
from contextlib import suppress
from typing import Any, Literal, get_args

from airflow.models.taskinstance import TaskInstance
from airflow.models.xcom import XComModel
from msgspec import Struct
from sqlalchemy import String, cast, literal, select
from sqlalchemy.orm import Session

from airflow_volcano.store.view import Share, View, unpack, view_key

#: A deferred task is scheduled and queued again each time that it resumes.
_LIVE = ("running", "deferred", "scheduled", "queued")
_ADDRESS = ("dag_id", "task_id", "run_id", "map_index")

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


def queues_now(session: Session, dag_ids: Collection[str]) -> list[QueueNow]:
    """Those with trouble first."""
    by_queue = defaultdict(list)
    for address, view in _live_views(session, dag_ids):
        by_queue[view.queue].append((view, _gang(address, view)))
    queues = []
    for name, members in by_queue.items():
        latest = max((view for view, _ in members), key=lambda view: (bool(view.queue_state), view.seen))
        gangs = sorted((gang for _, gang in members), key=_order)
        queues.append(QueueNow(name, latest.queue_state, latest.shares, latest.seen, gangs))
    return sorted(queues, key=lambda queue: (_order(queue.gangs[0])[0], queue.name))


def _live_views(session: Session, dag_ids: Collection[str]) -> Iterator[tuple[Any, View]]:
    key = literal(view_key(0).removesuffix("0")) + cast(TaskInstance.try_number, String)
    address = [getattr(TaskInstance, name) for name in _ADDRESS]
    query = select(XComModel.value, *address).where(
        *(getattr(XComModel, name) == getattr(TaskInstance, name) for name in _ADDRESS),
        XComModel.key == key,
        TaskInstance.state.in_(_LIVE),
        # A sensor's view is of a job that is not its own.
        TaskInstance.operator != "VolcanoJobSensor",
    )
    for row in session.execute(query):
        if row.dag_id in dag_ids:
            # The task's own tab says what is wrong with its view.
            with suppress(ValueError):
                yield row, unpack(json.loads(row.value) if isinstance(row.value, str) else row.value)


def _gang(address: Any, view: View) -> Gang:
    status, cause = _status(view), view.cause
    reason = cause.summary if cause else ""
    if view.succeeded is False:
        # A failure's report may quote the pod's log, which takes a further right.
        reason = "Its job has failed. The task will replace it, or fail."
    elif status == "trouble" and not cause:
        reason = "Some of its pods have failed."
    return Gang(
        **{name: getattr(address, name) for name in _ADDRESS},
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
