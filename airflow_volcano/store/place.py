"""A waiting job's place in line, and who holds its queue. These records are part of a stored view."""

from __future__ import annotations

from msgspec import Struct

from airflow_volcano.diagnosis.evidence import PodGroup, Snapshot
from airflow_volcano.diagnosis.wording import amounts


class TaskAddress(Struct):
    """A task instance of this Airflow."""

    dag_id: str
    task_id: str
    run_id: str
    map_index: int


class Holder(Struct):
    """A gang that the queue has admitted. `task` is None unless this Airflow submitted it."""

    name: str
    held: str
    phase: str
    created: float | None
    task: TaskAddress | None


class PlaceInLine(Struct):
    """An estimate. `text` says it in full, with what was counted."""

    ahead: int
    text: str
    holders: list[Holder]
    holder_count: int


def place_of(snapshot: Snapshot) -> PlaceInLine | None:
    if (place := snapshot.place) is None:
        return None
    holders = [_holder(group, snapshot.job.annotations.get("instance")) for group in place.holders]
    return PlaceInLine(place.ahead, str(place), holders, place.holder_count)


def _holder(group: PodGroup, instance: str | None) -> Holder:
    task, address = group.task, None
    if task and task.instance == instance:
        address = TaskAddress(task.dag_id, task.task_id, task.run_id, task.map_index)
    name = f"{group.namespace}/{group.owner_name or group.name}"
    return Holder(name, amounts(group.min_resources), group.phase, group.created_at, address)
