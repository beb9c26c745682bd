"""The task instance that runs here, as its jobs are labelled."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from airflow_volcano import compat
from airflow_volcano.spec.identity import Identity
from airflow_volcano.task.connection import setting

if TYPE_CHECKING:
    from airflow_volcano.compat import Context


def identity_of(context: Context) -> Identity:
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
