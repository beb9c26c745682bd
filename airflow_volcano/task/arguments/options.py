"""Checks, when the DAG is parsed, the arguments that say how a job is followed."""

from __future__ import annotations

import inspect
import math
import re
import sys
from collections.abc import Container, Iterator, Mapping
from contextlib import suppress
from decimal import Decimal
from typing import Any

from airflow_volcano.errors import SpecError
from airflow_volcano.spec.quantities import parse_quantity
from airflow_volcano.spec.quoting import quoted

CHOICES = {
    "on_finish_action": ("delete_job", "delete_succeeded_job", "keep_job"),
    "on_kill_action": ("delete_job", "keep_job"),
    "on_abort": ("fail", "wait"),
}
_INTERVALS = ("poll_interval", "alert_after_seconds", "fallback_after_seconds")
#: These may be None.
_TIMEOUTS = ("schedule_timeout_seconds", "startup_timeout_seconds", "stall_timeout_seconds")
LONGEST_HOLD = 7 * 24 * 3600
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


def callbacks(given: Any) -> list[Any]:
    return [] if given is None else list(given) if isinstance(given, list | tuple) else [given]


def own_runner(given: Any, default_args: Mapping[str, Any]) -> Any:
    """Apache Beam's operators take a `runner` too, as text, and often from `default_args`."""
    return None if isinstance(given, str) and given == default_args.get("runner") else given


def check_options(operator: Any) -> None:
    if problems := list(_problems(operator)):
        raise SpecError(*problems)


def _problems(operator: Any) -> Iterator[str]:
    for name, choices in CHOICES.items():
        if finish_action(value := getattr(operator, name)) not in choices:
            yield f"{name} is {quoted(value)}, but must be one of {', '.join(choices)}."
    for name in (*_INTERVALS, *_TIMEOUTS):
        value = getattr(operator, name)
        longest = math.inf if name in _TIMEOUTS else sys.float_info.max
        is_valid = isinstance(value, int | float) and 0 < value <= longest
        if not (is_valid or (value is None and name in _TIMEOUTS)):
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
    if not isinstance(allowed := operator.allow_failed_pods or 0, int) or allowed < 0:
        yield f"allow_failed_pods is {quoted(allowed)}, but must be True, False or a number of pods."
    if not isinstance(operator.runner, bool | None):
        yield f"runner is {quoted(operator.runner)}, but must be True, False or None."
    yield from _recovery_problems(operator)
    yield from _callback_problems(operator.on_event_callback)
    if operator.progress_pattern is not None:
        yield from _pattern_problems(operator.progress_pattern)


def _recovery_problems(operator: Any) -> Iterator[str]:
    if (hold := operator.hold_on_failure_seconds) is not None:
        if type(hold) not in (int, float) or not 0 < hold <= LONGEST_HOLD:
            yield f"hold_on_failure_seconds is {quoted(hold)}, but must be above 0, and at most a week."
        if operator.runner is False:
            yield "hold_on_failure_seconds needs the runner, which keeps the pods alive. Remove runner=False."
    if (memory := operator.max_memory) is not None:
        with suppress(SpecError):
            memory = parse_quantity(memory)
        if not (isinstance(memory, Decimal) and memory >= 2**20):
            yield f'max_memory is {quoted(operator.max_memory)}, but must be a quantity such as "64Gi".'
        if operator.max_recoveries == 0:
            yield "max_memory has no effect with max_recoveries=0, since more memory spends a recovery."


def _pattern_problems(pattern: Any) -> Iterator[str]:
    if not isinstance(pattern, str):
        yield f"progress_pattern is {quoted(pattern)}, but must be a regular expression, as text."
        return
    try:
        if "step" not in re.compile(pattern).groupindex:
            yield r"progress_pattern has no group named step. An example: step (?P<step>\d+)/(?P<total>\d+)"
    except re.error as error:
        yield f"progress_pattern is not a regular expression: {error}."


def _callback_problems(given: Any) -> Iterator[str]:
    for callback in callbacks(given):
        if isinstance(callback, type):
            yield f"on_event_callback holds the class {callback.__name__}, but needs an instance of it."
        elif not callable(callback):
            yield f"on_event_callback holds {quoted(callback)}, but takes a function, a notifier or a list."
        elif inspect.iscoroutinefunction(callback):
            yield "on_event_callback holds an async function, but a worker calls it without an event loop."
