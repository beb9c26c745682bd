"""The task instance that runs here, as its jobs are labelled."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING, Any

from airflow_volcano import compat
from airflow_volcano.spec.identity import Identity
from airflow_volcano.store.claims import ids_of, read_claim, stake
from airflow_volcano.task.connection import setting

if TYPE_CHECKING:
    from airflow_volcano.compat import Context


def identity_of(context: Context) -> Identity:
    """Without its salt, so its key finds no job. For that, take `claimed`."""
    ti: Any = context["ti"]
    return Identity(
        instance=setting("instance_name"),
        dag_id=ti.dag_id,
        task_id=ti.task_id,
        run_id=ti.run_id,
        map_index=-1 if ti.map_index is None else ti.map_index,
        try_number=ti.try_number,
        max_tries=ti.max_tries,
        try_id=compat.try_id(context),
    )


def claimed(context: Context, *, is_first_job: bool) -> Identity:
    """With its salt, and on record in Airflow. `is_first_job` if this try has submitted nothing yet."""
    identity = identity_of(context)
    return (
        stake(context, identity, is_first_job=is_first_job)
        if compat.is_scheduled(context["ti"])
        else identity
    )


def identity_of_group(context: Context) -> Identity:
    """For a VolcanoPodGroup's teardown: its setup's claim, under the teardown's own id."""
    own = identity_of(context)
    setup = {**ids_of(own), "task_id": setup_of(own.task_id)}
    claim = read_claim(setup) if compat.is_scheduled(context["ti"]) else None
    return replace(claim, task_id=own.task_id) if claim else own


def setup_of(teardown_id: str) -> str:
    return teardown_id.removesuffix("delete") + "create"
