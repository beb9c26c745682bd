"""What Airflow says of the try that runs in this process, and how it tells us of its end."""

from __future__ import annotations

import logging
from collections.abc import Callable
from enum import Enum, auto
from typing import Any

from airflow_volcano import compat

#: The method that a task resumes with when its trigger has crashed or timed out. It raises.
TRIGGER_FAILED = "__fail__"
#: This try or a later one has the task, or is about to. After a clear, that one removes the old job itself.
GOING_ON = frozenset({"scheduled", "queued", "running", "deferred", "up_for_retry"})
_log = logging.getLogger(__name__)


class Standing(Enum):
    #: It runs, or Airflow has given up on this process, as after missed heartbeats, and tries again.
    GOING_ON = auto()
    #: Marked or cleared, or its DAG run was deleted.
    STOPPED = auto()
    #: Airflow did not answer.
    UNKNOWN = auto()
    #: No scheduler runs it, as in a test, so there is nobody to ask.
    UNSCHEDULED = auto()


def standing_of(ti: Any) -> Standing:
    if not compat.is_scheduled(ti):
        return Standing.UNSCHEDULED
    try:
        return Standing.GOING_ON if _state(ti) in GOING_ON else Standing.STOPPED
    except LookupError:
        return Standing.STOPPED
    except Exception as error:
        _log.warning("Could not ask Airflow for this task's state. %r", error)
        return Standing.UNKNOWN


def after_success(ti: Any, operator: Any, action: Callable[[], None]) -> bool:
    """Run `action` once Airflow has stored the task's result. False unless `operator` is the task."""
    if not compat.is_scheduled(ti) or getattr(ti, "task", None) is not operator:
        return False

    def clean_up_volcano_job(_context: Any) -> None:
        # Airflow 2 writes the state after the callbacks. Airflow 3 runs them even if it could not write it.
        if compat.AIRFLOW < (3, 0) or _state(ti) in ("success", "skipped"):
            action()

    for name in ("on_success_callback", "on_skipped_callback"):
        theirs = getattr(operator, name) or []
        setattr(operator, name, [clean_up_volcano_job, *(theirs if isinstance(theirs, list) else [theirs])])
    return True


def is_resumed(ti: Any) -> bool:
    """Whether this try has deferred before. Only its templates need to know, since they come first."""
    return bool(getattr(getattr(ti, "_ti_context_from_server", ti), "next_method", None))


def is_deferral_timeout(error: BaseException) -> bool:
    """Airflow 2 has no such error: it ends the task before it resumes."""
    return compat.AIRFLOW >= (3, 0) and isinstance(error, compat.TaskDeferralTimeout)


def _state(ti: Any) -> str | None:
    return compat.task_state(ti.dag_id, ti.task_id, ti.run_id, -1 if ti.map_index is None else ti.map_index)
