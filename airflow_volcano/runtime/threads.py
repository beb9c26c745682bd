"""Work that the runner does on the side, and that must never affect the command."""

from __future__ import annotations

import _thread
import signal
from collections.abc import Callable
from contextlib import suppress


def start_thread(work: Callable[[], None]) -> None:
    """The thread takes no signals, doesn't hold up the exit, and fails in silence."""

    def run() -> None:
        with suppress(Exception):
            work()

    earlier = signal.pthread_sigmask(signal.SIG_BLOCK, signal.Signals)
    with suppress(RuntimeError):  # The pod may have no process ids left.
        _thread.start_new_thread(run, ())
    signal.pthread_sigmask(signal.SIG_SETMASK, earlier)
