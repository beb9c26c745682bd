"""Checks, when the DAG is parsed, the arguments that say how a job is followed."""

from __future__ import annotations

from collections.abc import Container, Iterator
from typing import Any

from airflow_volcano.errors import SpecError

CHOICES = {
    "on_finish_action": ("delete_job", "delete_succeeded_job", "keep_job"),
    "on_kill_action": ("delete_job", "keep_job"),
    "on_abort": ("fail", "wait"),
}


def check_options(operator: Any) -> None:
    if problems := list(_problems(operator)):
        raise SpecError(*problems)


def _problems(operator: Any) -> Iterator[str]:
    for name, choices in CHOICES.items():
        if (value := getattr(operator, name)) not in choices:
            yield f"{name} is {value!r}, but must be one of {', '.join(choices)}."
    for name in ("poll_interval", "schedule_timeout_seconds", "startup_timeout_seconds"):
        value = getattr(operator, name)
        if not (isinstance(value, int | float) and value > 0) and (
            value is not None or name == "poll_interval"
        ):
            yield f"{name} is {value!r}, but must be a positive number of seconds."
    pods = operator.log_pods
    if pods not in ("auto", "all") and not (
        isinstance(pods, list | tuple) and all(isinstance(p, str) for p in pods)
    ):
        yield f"log_pods is {pods!r}, but must be 'auto', 'all' or a list of role names."
    codes = operator.skip_on_exit_code
    if isinstance(codes, str) or not isinstance(codes, int | Container | None):
        yield f"skip_on_exit_code is {codes!r}, but must be an exit code or a list of them."
