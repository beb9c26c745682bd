"""Airflow's names and behaviours that differ from 2.11 to 3.4. No other package asks for the version."""

from __future__ import annotations

import importlib
import logging
import os
import re
import sys
from contextlib import suppress
from functools import cache
from typing import TYPE_CHECKING, Any

from airflow import __version__

AIRFLOW = tuple(int(part) for part in __version__.split(".")[:2])
#: Before 3.3 a trigger isn't told whether its task was killed, or its triggerer is only stopping.
TRIGGERS_HEAR_OF_KILLS = AIRFLOW >= (3, 3)
#: If a task is queued again before the scheduler sees the exit of the worker that deferred, it is failed.
EARLY_EVENTS_FAIL_TASKS = AIRFLOW < (3, 4)
#: Airflow 2 never uploads the log of a trigger whose `cleanup` ends by being cancelled.
CANCELLED_CLEANUP_LOSES_LOG = AIRFLOW < (3, 0)
#: Before 3.2, two threads that talk to a task's supervisor at once get each other's answers.
THREADS_MAY_ASK = AIRFLOW >= (3, 2)
#: A task's messages to its supervisor can't hold a larger number.
XCOM_HAS_64_BITS = AIRFLOW >= (3, 0)
#: Plugins can add a tab to a task instance.
HAS_TABS = AIRFLOW >= (3, 1)
#: An XCom belongs to one try. Before 3.4 the next try wipes it.
XCOMS_OUTLIVE_TRIES = AIRFLOW >= (3, 4)
#: Clearing a task discards what it has in the task state store, unless the user says otherwise.
CLEARS_EMPTY_THE_STORE = AIRFLOW >= (3, 4)
#: The modules that serve a connection's Test button, in Airflow 3 and in Airflow 2.
TEST_ROUTES = (
    "api_fastapi.core_api.routes.public.connections",
    "api_connexion.endpoints.connection_endpoint",
)

#: Each name's modules, the newest first. They load on first use, since DAG files are parsed all day.
#: `airflow.providers.common.compat.sdk` has most of them, but is newer than our oldest Airflows.
_EXCEPTIONS = ("airflow.sdk.exceptions", "airflow.exceptions")
_MODULES = {
    "AirflowException": _EXCEPTIONS,
    "AirflowFailException": _EXCEPTIONS,
    "AirflowNotFoundException": _EXCEPTIONS,
    "AirflowSensorTimeout": _EXCEPTIONS,
    "AirflowSkipException": _EXCEPTIONS,
    "AirflowTaskTimeout": _EXCEPTIONS,
    "TaskDeferralTimeout": _EXCEPTIONS,
    "TaskDeferred": _EXCEPTIONS,
    "AirflowPlugin": ("airflow.sdk.plugins_manager", "airflow.plugins_manager"),
    "BaseHook": ("airflow.sdk", "airflow.hooks.base"),
    "BaseOperator": ("airflow.sdk", "airflow.models.baseoperator"),
    "BaseOperatorLink": ("airflow.sdk", "airflow.models.baseoperatorlink"),
    "BaseSensorOperator": ("airflow.sdk", "airflow.sensors.base"),
    "BaseXCom": ("airflow.sdk.bases.xcom", "airflow.models.xcom"),
    "Context": ("airflow.sdk", "airflow.utils.context"),
    "DAG": ("airflow.sdk", "airflow.models.dag"),
    "DecoratedOperator": ("airflow.sdk.bases.decorator", "airflow.decorators.base"),
    "NEVER_EXPIRE": ("airflow.sdk",),
    "Stats": ("airflow.sdk.observability.stats", "airflow.stats"),
    "TaskGroup": ("airflow.sdk", "airflow.utils.task_group"),
    "XCom": ("airflow.sdk.execution_time.xcom", "airflow.models.xcom"),
    "XComArg": ("airflow.sdk", "airflow.models.xcom_arg"),
    "conf": ("airflow.sdk.configuration", "airflow.configuration"),
    "get_current_context": ("airflow.sdk", "airflow.operators.python"),
    "mask_secret": (
        "airflow.sdk.log",
        "airflow.sdk.execution_time.secrets_masker",
        "airflow.utils.log.secrets_masker",
    ),
    "redact": (
        "airflow.sdk._shared.secrets_masker",
        "airflow.sdk.execution_time.secrets_masker",
        "airflow.utils.log.secrets_masker",
    ),
    "task": ("airflow.sdk", "airflow.decorators"),
    "task_decorator_factory": ("airflow.sdk.bases.decorator", "airflow.decorators.base"),
}

if TYPE_CHECKING:
    from airflow.sdk import DAG as DAG
    from airflow.sdk import BaseHook as BaseHook
    from airflow.sdk import BaseOperator as BaseOperator
    from airflow.sdk import BaseOperatorLink as BaseOperatorLink
    from airflow.sdk import BaseSensorOperator as BaseSensorOperator
    from airflow.sdk import Context as Context
    from airflow.sdk import TaskGroup as TaskGroup
    from airflow.sdk import XComArg as XComArg
    from airflow.sdk.bases.decorator import DecoratedOperator as DecoratedOperator
    from airflow.sdk.exceptions import AirflowException as AirflowException
    from airflow.sdk.plugins_manager import AirflowPlugin as AirflowPlugin


def __getattr__(name: str) -> Any:
    for module_name in _MODULES.get(name, ()):
        with suppress(ImportError, AttributeError):
            globals()[name] = getattr(importlib.import_module(module_name), name)
            return globals()[name]
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


async def get_connection(conn_id: str) -> Any:
    from asgiref.sync import sync_to_async

    hook = __getattr__("BaseHook")
    if AIRFLOW >= (3, 1):
        return await hook.aget_connection(conn_id)
    return await sync_to_async(hook.get_connection)(conn_id)


def task_state(dag_id: str, task_id: str, run_id: str, map_index: int = -1) -> str | None:
    """A task instance's state. LookupError if there is no such instance. Blocks."""
    if AIRFLOW < (3, 0):
        return task_state_in_database(dag_id, task_id, run_id, map_index)

    from airflow.sdk.execution_time.task_runner import RuntimeTaskInstance

    states = RuntimeTaskInstance.get_task_states(
        dag_id=dag_id, task_ids=[task_id], run_ids=[run_id], map_index=map_index
    )[run_id]
    mapped = f"{task_id}_{map_index}"
    return states[mapped if map_index >= 0 and mapped in states else task_id]  # type: ignore[no-any-return]


def task_state_in_database(dag_id: str, task_id: str, run_id: str, map_index: int = -1) -> str | None:
    """`task_state` for a task of Airflow 2, and for the command line."""
    from airflow.models.taskinstance import TaskInstance
    from airflow.utils.session import create_session

    ids = {"dag_id": dag_id, "task_id": task_id, "run_id": run_id, "map_index": map_index}
    with create_session() as session:
        return session.query(TaskInstance.state).filter_by(**ids).all()[0][0]


def has_runs(dag_id: str) -> bool:
    if is_supervised():
        from airflow.sdk.execution_time.task_runner import RuntimeTaskInstance

        return RuntimeTaskInstance.get_dr_count(dag_id) > 0

    from airflow.models.dagrun import DagRun
    from airflow.utils.session import create_session

    with create_session() as session:
        return session.query(DagRun.id).filter_by(dag_id=dag_id).first() is not None


def is_temporary_connection(conn_id: str) -> bool:
    """The Test button copies a connection into the web server's environment, under a random id."""
    looks_random = re.fullmatch("[A-Za-z0-9]{8}", conn_id) and f"AIRFLOW_CONN_{conn_id.upper()}" in os.environ
    return bool(looks_random) and any(f"airflow.{name}" in sys.modules for name in TEST_ROUTES)


def states_in_this_run(context: Any, task_id: str) -> list[str]:
    """One for each instance of the task."""
    if AIRFLOW < (3, 0):
        return [each.state for each in context["dag_run"].get_task_instances() if each.task_id == task_id]
    ti = context["ti"]
    found = ti.get_task_states(dag_id=ti.dag_id, task_ids=[task_id], run_ids=[ti.run_id])
    return list(found.get(ti.run_id, {}).values())


def context_of_a_resumed_task() -> Any:
    """On 2.11, a deferred task's `execution_timeout` ends in `on_kill` of an operator that never ran."""
    if AIRFLOW < (3, 0):
        with suppress(__getattr__("AirflowException")):
            context = __getattr__("get_current_context")()
            return context if context["ti"].next_method else None
    return None


def try_id(context: Any) -> str:
    """Differs between two DAG runs that had the same run id one after the other."""
    holder = context["ti"] if AIRFLOW >= (3, 0) else context.get("dag_run")
    return str(getattr(holder, "id", ""))


def is_scheduled(ti: Any) -> bool:
    """Whether Airflow runs this task, and can be asked about others. A test may just call `execute`."""
    return is_supervised() if AIRFLOW >= (3, 0) else bool(getattr(ti, "job_id", None))


def has_database(ti: Any) -> bool:
    """On Airflow 2, a task instance is a row of the database."""
    return hasattr(ti, "refresh_from_db")


def can_write_view() -> bool:
    return HAS_TABS and is_supervised()


def is_supervised() -> bool:
    """Whether this process is a worker or a triggerer of Airflow 3, which can reach its API."""
    runner = sys.modules.get("airflow.sdk.execution_time.task_runner")
    # Airflow always declares the name, and assigns it only under a supervisor.
    if runner and "SUPERVISOR_COMMS" not in {*vars(runner), *getattr(runner, "__annotations__", ())}:
        warn_once("SUPERVISOR_COMMS", "The Volcano tab is not updated, and the sweep can't read task states.")
    return getattr(runner, "SUPERVISOR_COMMS", None) is not None


@cache
def warn_once(missing: str, loss: str) -> None:
    text = "The Volcano provider can't find %s in Airflow %s. %s Upgrade the provider."
    logging.getLogger(__name__).warning(text, missing, __version__, loss)


def state_store(context: Any) -> Any:
    """What outlives a try, from 3.3 on. Else None."""
    return context.get("task_state_store")
