"""Airflow's database, in one shape for all versions. Its tables are private, and 3.4 has rebuilt three.

These are tables and not ORM classes, since from 3.4 on the ORM hides all but a task's latest try.
Import this module only where the database is at hand.
"""

from __future__ import annotations

import json
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from airflow import settings
from airflow.models import dag, log, taskinstance, xcom
from airflow.models.crypto import get_fernet
from airflow.models.variable import Variable
from sqlalchemy import and_, literal, or_, select, union_all
from sqlalchemy.engine import Connection
from sqlalchemy.orm import Session, object_session

from airflow_volcano.compat import AIRFLOW, conf

ADDRESS = ("dag_id", "task_id", "run_id", "map_index")

audit_log: Any = log.Log.__table__
dags: Any = dag.DagModel.__table__
variables: Any = Variable.__table__
_instances: Any = taskinstance.TaskInstance.__table__


@contextmanager
def transaction() -> Iterator[Connection]:
    """Of its own, so that its commit never takes along what Airflow has pending in this thread."""
    engine: Any = settings.engine
    with engine.begin() as connection:
        yield connection


@contextmanager
def transaction_of(row: Any) -> Iterator[Connection]:
    """A savepoint in this ORM object's transaction, so that an error of ours leaves that intact."""
    if (session := object_session(row)) is None:
        with transaction() as connection:
            yield connection
        return
    session.flush()
    # Not the session's own savepoint: the scheduler takes its release for a forbidden commit.
    with session.connection().begin_nested():
        yield session.connection()


@contextmanager
def snapshot() -> Iterator[Connection]:
    """For reading. All its queries see the same moment, except on SQLite. It is never committed."""
    engine: Any = settings.engine
    if engine.dialect.name != "sqlite":
        engine = engine.execution_options(isolation_level="REPEATABLE READ")
    with engine.connect() as connection, connection.begin() as reading:
        yield connection
        reading.rollback()


def tries() -> Any:
    """Every try: its address, `try_number`, `state`, `operator`, `start_date` and `end_date`.

    Before 3.4, a task that is cleared or up for retry has its last try twice: trust `is_past`.
    """

    def rows(table: Any, is_past: Any) -> Any:
        times = table.c.start_date, table.c.end_date
        return select(*_describe(table), *times, is_past.label("is_past"))

    if AIRFLOW >= (3, 4):
        # The row of the next try is made in advance.
        has_begun = or_(_instances.c.state != "up_for_retry", _instances.c.try_number == 0)
        is_past = _instances.c.working_set.is_(None)
        return rows(_instances, is_past).where(is_past | has_begun).subquery()

    from airflow.models.taskinstancehistory import TaskInstanceHistory

    past = rows(TaskInstanceHistory.__table__, literal(True))
    return union_all(rows(_instances, literal(False)), past).subquery()


def xcoms() -> Any:
    """Every XCom's `key`, `value` and `timestamp`, with the try that has it, as in `tries`."""
    models: Any = xcom
    if AIRFLOW < (3, 4):
        table = models.XComModel.__table__
        return _xcoms_of(table, table.join(_instances, _same_address(table, _instances))).subquery()
    new, old = attempt_xcoms(), models.XComModelV1.__table__
    # Those from before the upgrade to 3.4 stay in their table, and a second one names their try.
    owners = old.metadata.tables["legacy_task_data_owner"]
    owned = old.join(owners, _same_address(old, owners))
    return union_all(
        _xcoms_of(new, new.join(_instances, new.c.task_instance_id == _instances.c.id)),
        _xcoms_of(old, owned.join(_instances, owners.c.task_instance_id == _instances.c.id)),
    ).subquery()


def attempt_xcoms() -> Any:
    """From 3.4 on: the table of XComs, each of which belongs to one try and has an `id`."""
    models: Any = xcom
    return models.XComModelV2.__table__


def attempt_ids(dag_id: str, run_id: str) -> Any:
    """From 3.4 on: a query for the `task_instance_id` of each try in a run."""
    return select(_instances.c.id).filter_by(dag_id=dag_id, run_id=run_id)


def carry_xcom_forward(connection: Connection, key: str, **where: Any) -> None:
    """From 3.4 on: a task instance whose present try lacks this XCom gets that of its last try with one.

    `where` selects the task instances, by the columns of their present tries.
    """
    table, past, present = attempt_xcoms(), _instances.alias(), _instances
    same = ("dag_id", "task_id", "run_id", "region_id", "region_index")
    rows = connection.execute(
        select(present.c.id, table.c.task_instance_id, table.c.value)
        .select_from(present)
        .join(past, and_(*(past.c[name] == present.c[name] for name in same)))
        .join(table, (table.c.task_instance_id == past.c.id) & (table.c.key == key))
        .where(present.c.working_set.is_not(None), *(present.c[name] == where[name] for name in where))
        .order_by(past.c.try_number)
    )
    for row in {row.id: row for row in rows}.values():
        if row.task_instance_id != row.id:
            connection.execute(table.insert().values(task_instance_id=row.id, key=key, value=row.value))


def xcom_value(stored: Any) -> Any:
    """Some versions encode a value twice. Raises ValueError."""
    return json.loads(stored) if isinstance(stored, str) else stored


def variable_text(row: Any) -> str:
    """Without the ORM, which decrypts twice and searches the text for secrets. Raises InvalidToken."""
    return str(
        get_fernet().decrypt(row.val.encode()).decode() if row.val and row.is_encrypted else row.val or ""
    )


def set_variable(key: str, text: str, description: str) -> None:
    """`Variable.set` would ask the secrets backends whether they have the key too."""
    fernet = get_fernet()
    row = {"val": fernet.encrypt(text.encode()).decode(), "is_encrypted": fernet.is_encrypted}
    with transaction() as connection:
        connection.execute(variables.delete().where(variables.c.key == key))
        connection.execute(variables.insert().values(key=key, description=description, **row))


def add_to_audit_log(connection: Connection, rows: list[dict[str, Any]]) -> None:
    if resolve_team_name := getattr(log, "resolve_team_name", None):
        with Session(connection) as session:
            teams = {dag: resolve_team_name(dag, session=session) for dag in {row["dag_id"] for row in rows}}
        rows = [{**row, "team_name": teams[row["dag_id"]]} for row in rows]
    if rows:
        connection.execute(audit_log.insert(), rows)


def saved_state(dag_id: str, task_id: str, run_id: str, map_index: int, key: str) -> Any:
    """A value of the task state store, or None. Raises LookupError if it lies in a backend that we lack."""
    if AIRFLOW < (3, 3):
        return None

    from airflow.state import TaskScope, get_state_backend

    value = json.loads(get_state_backend().get(TaskScope(dag_id, run_id, task_id, map_index), key) or "null")
    if not isinstance(value, dict):
        return value

    from airflow.sdk.execution_time.context import _unwrap_external_ref

    if (reference := _unwrap_external_ref(value)) is None:
        return value
    if (backend := conf.getimport("workers", "state_store_backend", fallback="")) is None:
        raise LookupError("[workers] state_store_backend is not set")
    return backend().deserialize_task_state_store_from_ref(reference)


def _describe(table: Any) -> tuple[Any, ...]:
    if AIRFLOW >= (3, 4):
        from airflow.models.task_coordinates import public_map_index_expression  # type: ignore[import-not-found]

        map_index = public_map_index_expression(table).label("map_index")
    else:
        map_index = table.c.map_index
    return *(
        table.c[name] for name in ("dag_id", "task_id", "run_id", "try_number", "state", "operator")
    ), map_index


def _xcoms_of(table: Any, joined: Any) -> Any:
    return select(*_describe(_instances), table.c.key, table.c.value, table.c.timestamp).select_from(joined)


def _same_address(one: Any, other: Any) -> Any:
    return and_(*(one.c[name] == other.c[name] for name in ADDRESS))
