"""The one place where arguments and settings become the rules by which a job is followed."""

from __future__ import annotations

import time
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from airflow_volcano.errors import SpecError
from airflow_volcano.kinds.job import Tolerance
from airflow_volcano.lifecycle.records import OnFinish, Rules
from airflow_volcano.spec.quantities import parse_quantity
from airflow_volcano.spec.quoting import quoted
from airflow_volcano.task.arguments.options import exit_codes, finish_action
from airflow_volcano.task.connection import setting

if TYPE_CHECKING:
    from airflow_volcano.operators.base import VolcanoBaseOperator


def rules_to_watch(
    *,
    time_limit: float | None,
    try_number: int = 0,
    get_logs: bool = True,
    log_pods: str | Sequence[str] = "auto",
    allow_failed_pods: bool | int = False,
    fail_fast: bool = True,
    on_abort: str = "fail",
) -> Rules:
    """For a job that is left as it is. All other rules start from these, so each has every setting."""
    pods = log_pods if isinstance(log_pods, str) else list(log_pods)
    return Rules(
        tolerance=Tolerance(allow_failed_pods, fail_fast, on_abort == "wait"),
        log_pods=pods if get_logs else None,
        log_limit_bytes=int(float(setting("log_limit_mib")) * 2**20),
        fault_grace=float(setting("fault_grace_seconds")),
        node_grace=float(setting("node_grace_seconds")),
        deadline=None if time_limit is None else time.time() + time_limit,
        try_number=try_number,
    )


def rules_for_job(operator: VolcanoBaseOperator, try_number: int) -> Rules:
    recoveries = operator.max_recoveries
    return replace(
        rules_to_watch(
            time_limit=operator.time_limit,
            try_number=try_number,
            get_logs=operator.get_logs,
            log_pods=operator.log_pods,
            allow_failed_pods=operator.allow_failed_pods,
            fail_fast=operator.fail_fast,
            on_abort=operator.on_abort,
        ),
        poll_interval=operator.poll_interval,
        schedule_timeout=operator.schedule_timeout_seconds,
        startup_timeout=operator.startup_timeout_seconds,
        on_finish=OnFinish(finish_action(operator.on_finish_action)),
        delete_on_kill=finish_action(operator.on_kill_action) == "delete_job",
        wants_result=operator.do_xcom_push,
        connection={key: value for key, value in operator.connection()[1].items() if value is not None},
        max_recoveries=_default_recoveries() if recoveries is None else recoveries,
        recover_on_exit_codes=exit_codes(operator.recover_on_exit_code),
        stall_timeout=operator.stall_timeout_seconds,
        progress_text=operator.progress_text,
        progress_pattern=operator.progress_pattern,
        alert_after=operator.alert_after_seconds,
        has_callback=bool(operator.event_callbacks),
        owner=str(operator.owner),
        tags=tuple(sorted(getattr(operator.get_dag(), "tags", None) or ())),
        replace_pod_seconds=float(setting("replace_pod_seconds")),
        runner_patience=float(setting("runner_wait_seconds")),
        hold_seconds=operator.hold_on_failure_seconds,
        skip_on_exit_codes=exit_codes(operator.skip_on_exit_code),
        max_memory=None if operator.max_memory is None else int(parse_quantity(operator.max_memory)),
        fallback_after=operator.fallback_after_seconds,
    )


def rules_for_pod_group(time_limit: float | None, try_number: int, schedule_timeout: float | None) -> Rules:
    return replace(
        rules_to_watch(time_limit=time_limit, try_number=try_number, get_logs=False),
        schedule_timeout=schedule_timeout,
        on_finish=OnFinish.KEEP_UNTIL_TEARDOWN,
        delete_on_kill=True,
    )


def rules_for_sensor(watching: Rules, time_limit: float, poke_interval: float) -> Rules:
    """How long its pods may take to start is for the job's owner to say."""
    return replace(
        watching, poll_interval=max(poke_interval, 1), startup_timeout=None, fault_grace=time_limit + 60
    )


def _default_recoveries() -> int:
    if not (text := setting("max_recoveries").strip()).isdecimal():
        raise SpecError(f"[volcano] max_recoveries is {quoted(text)}, but must be a whole number, 0 or more.")
    return int(text)
