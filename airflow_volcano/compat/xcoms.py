"""Another task's XCom, from a worker, a triggerer or the command line."""

from __future__ import annotations

from typing import Any

from airflow_volcano import compat


def read_xcom(key: str, ids: dict[str, Any], *, through_backend: bool = True) -> Any:
    """`ids` holds `dag_id`, `task_id`, `run_id` and `map_index`. None if there is no value. Blocks."""
    if compat.is_supervised() or compat.AIRFLOW < (3, 0):
        return (compat.XCom if through_backend else compat.BaseXCom).get_one(key=key, **ids)

    from sqlalchemy import select

    from airflow_volcano.compat import tables

    rows = tables.xcoms()
    query = select(rows.c.value).filter_by(key=key, **ids).order_by(rows.c.try_number.desc()).limit(1)
    with tables.snapshot() as connection:
        stored = connection.execute(query).scalar()
    try:
        return tables.xcom_value(stored)
    except ValueError:
        return stored  # This version stores a text as it is.
