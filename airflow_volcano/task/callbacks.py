"""Calls `on_event_callback` on a worker, in such a way that one which fails or hangs changes nothing."""

from __future__ import annotations

import contextvars
import copy
import threading
import time
import traceback
from collections.abc import Callable, Sequence
from typing import Any

from airflow_volcano import compat
from airflow_volcano.lifecycle.records import Alert

#: How long a task waits for its callbacks, before it defers or ends.
CALLBACK_SECONDS = 30


class VolcanoEvent(dict[str, str]):
    """`context["volcano_event"]`. Its keys are attributes too."""

    def __getattr__(self, name: str) -> str:
        if name not in self:
            raise AttributeError(name)
        return self[name]


class EventCallbacks:
    """Each call has a thread of its own."""

    def __init__(self, callbacks: Sequence[Callable[[Any], object]], context: Any, log: Any) -> None:
        self._callbacks, self._context, self._log = callbacks, context, log
        self._calls: list[tuple[threading.Thread, float]] = []

    def call(self, alert: Alert) -> None:
        for callback in self._callbacks:
            context = copy.copy(self._context)
            context["volcano_event"] = VolcanoEvent(
                kind=alert.kind, message=alert.message, job=alert.job, code=alert.code
            )
            # A notifier renders its templates in place, and would send the first event's text every time.
            fresh = copy.copy(callback) if hasattr(callback, "template_fields") else callback
            arguments = self._call, fresh, context
            thread = threading.Thread(target=contextvars.copy_context().run, args=arguments, daemon=True)
            self._calls.append((thread, time.monotonic() + CALLBACK_SECONDS))
            thread.start()
            if not compat.THREADS_MAY_ASK:
                self.wait()

    def wait(self) -> None:
        while self._calls:
            thread, give_up_at = self._calls.pop()
            thread.join(max(give_up_at - time.monotonic(), 0))
            if thread.is_alive():
                text = "on_event_callback has not returned after %s s. The task goes on without it."
                self._log.warning(text, CALLBACK_SECONDS)

    def _call(self, callback: Callable[[Any], object], context: Any) -> None:
        try:
            callback(context)
        except BaseException:
            self._log.warning(
                "on_event_callback failed. The job is not affected.\n%s", traceback.format_exc()
            )
