"""Checks, when the DAG is parsed, the arguments that say how a job is followed."""

from __future__ import annotations

from collections.abc import Container, Iterator
from typing import Any

from airflow_volcano.errors import SpecError
from airflow_volcano.spec.quoting import quoted

CHOICES = {
    "on_finish_action": ("delete_job", "delete_succeeded_job", "keep_job"),
    "on_kill_action": ("delete_job", "keep_job"),
    "on_abort": ("fail", "wait"),
}
#: KubernetesPodOperator's words, so that one `default_args` serves both. A kept job holds no live pod.
_POD_ACTIONS = {
    "delete_pod": "delete_job",
    "delete_succeeded_pod": "delete_succeeded_job",
    "keep_pod": "keep_job",
    "delete_active_pod": "keep_job",
}


def finish_action(given: Any) -> Any:
    given = getattr(given, "value", given)
    return _POD_ACTIONS.get(given, given) if isinstance(given, str) else given


def exit_codes(given: int | Container[int] | None) -> tuple[int, ...]:
    codes = [given] if isinstance(given, int) else given or ()
    return tuple(code for code in range(256) if code in codes)


def check_options(operator: Any) -> None:
    if problems := list(_problems(operator)):
        raise SpecError(*problems)


def _problems(operator: Any) -> Iterator[str]:
    for name, choices in CHOICES.items():
        if finish_action(value := getattr(operator, name)) not in choices:
            yield f"{name} is {quoted(value)}, but must be one of {', '.join(choices)}."
    for name in (
        "poll_interval",
        "schedule_timeout_seconds",
        "startup_timeout_seconds",
        "stall_timeout_seconds",
    ):
        value = getattr(operator, name)
        if not (isinstance(value, int | float) and value > 0) and (
            value is not None or name == "poll_interval"
        ):
            yield f"{name} is {quoted(value)}, but must be a positive number of seconds."
    pods = operator.log_pods
    if pods not in ("auto", "all") and not (
        isinstance(pods, list | tuple) and all(isinstance(p, str) for p in pods)
    ):
        yield "log_pods must be 'auto', 'all' or a list of role names."
    for name in ("skip_on_exit_code", "recover_on_exit_code"):
        codes = getattr(operator, name)
        if isinstance(codes, str | bool) or not isinstance(codes, int | Container | None):
            yield f"{name} is {quoted(codes)}, but must be an exit code or a list of them."
        elif name == "recover_on_exit_code" and codes is not None:
            listed = (
                [codes] if isinstance(codes, int) else codes if isinstance(codes, list | tuple | set) else []
            )
            if wrong := [code for code in listed if code not in range(1, 256)]:
                yield f"{name} holds {quoted(wrong[0])}, but the exit code of a failure is from 1 to 255."
    count, text = operator.max_recoveries, operator.progress_text
    if count is not None and (type(count) is not int or count < 0):
        yield f"max_recoveries is {quoted(count)}, but must be a whole number, 0 or more."
    if text is not None and not (isinstance(text, str) and text and "\n" not in text):
        yield f"progress_text is {quoted(text)}, but must be text from one line of the job's output."
    if text is not None and operator.stall_timeout_seconds is None:
        yield "progress_text has no effect without stall_timeout_seconds. Set both, or neither."
