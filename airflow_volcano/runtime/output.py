"""Passes the command's output on unchanged, except that a line which is redrawn is ended every few seconds.

A container runtime holds back a line until it ends. So without this, nobody would see a progress bar.
"""

from __future__ import annotations

import fcntl
import os
import select
import stat
import sys
import termios
import time
from contextlib import suppress

#: A redrawn line is ended this often. The first time is sooner, but late enough to leave binary data alone.
REDRAW_SECONDS, FIRST_REDRAW_SECONDS = 3, 1
_CHUNK, _MOST_HELD = 1 << 16, 1 << 18
#: tqdm's first drawing of a bar. With the one after it, that tells from which step a program resumed.
_NEW_BAR = b"[00:00<?"
_NEVER = float("inf")


class Stream:
    """One of the container's outputs, `target`. The command writes to `inlet`, which leads to `source`."""

    def __init__(self, target: int) -> None:
        self.target = target
        self.source, self.inlet = os.pipe()
        self.is_open = True
        #: When `end_redrawn_line` is to be called.
        self.due = _NEVER
        self.in_a_line = False
        self._held = b""
        self._ended_at = -_NEVER
        self._owes_newline = self._after_new_bar = False

    def copy(self, most: int = _CHUNK) -> int:
        """Call when there is something to read. Gives the number of bytes."""
        data = os.read(self.source, most)
        if not data:
            self._close()
        elif self._owes_newline and data.startswith(b"\n"):
            self._pass_on(data[1:])
        else:
            self._pass_on(data)
        return len(data)

    def end_redrawn_line(self) -> None:
        drawings = [each for each in self._held.split(b"\r") if each.strip()]
        self._held, self.due, self._ended_at = b"", _NEVER, time.monotonic()
        if drawings:
            self._write(b"\r" + b"\r".join(self._worth_keeping(drawings)) + b"\n")
            self._owes_newline = True

    def add_lines(self, lines: bytes) -> None:
        """The runner's own."""
        self._write(b"\n" * self.in_a_line + lines)

    def finish(self) -> None:
        """Pass on what is there now. An orphan may hold the pipe open, and write for ever."""
        left = _unread(self.source) if self.is_open else 0
        while left > 0 and self.is_open:
            left -= self.copy(left)
        self._close()

    def _pass_on(self, data: bytes) -> None:
        data, self._owes_newline = self._held + data, False
        cut = data.find(b"\r", data.rfind(b"\n") + 1)
        whole, self._held = (data, b"") if cut < 0 else (data[:cut], data[cut:])
        if not self._held:
            self.due = _NEVER
        elif whole or self.due == _NEVER:
            self.due = max(time.monotonic() + FIRST_REDRAW_SECONDS, self._ended_at + REDRAW_SECONDS)
        self._write(whole)
        if len(self._held) > _MOST_HELD:
            self._held = b"\r" + b"\r".join(self._worth_keeping(self._held.split(b"\r")[-200:]))
        if len(self._held) > _MOST_HELD:
            self._release()

    def _worth_keeping(self, drawings: list[bytes]) -> list[bytes]:
        kept = []
        for drawing in drawings:
            if self._after_new_bar or _NEW_BAR in drawing:
                kept.append(drawing)
            self._after_new_bar = _NEW_BAR in drawing
        return kept[-4:] if kept[-1:] == drawings[-1:] else kept[-4:] + drawings[-1:]

    def _release(self) -> None:
        held, self._held, self.due = self._held, b"", _NEVER
        self._write(held)

    def _close(self) -> None:
        if self.is_open:
            self.is_open = False
            os.close(self.source)
            self._release()

    def _write(self, data: bytes) -> None:
        rest = memoryview(data)
        while rest:
            try:
                rest = rest[os.write(self.target, rest) :]
                self.in_a_line = not data.endswith(b"\n")
            except BlockingIOError:
                select.select([], [self.target], [])
            except OSError:
                # The command is to find its own pipe closed too.
                self._close()
                return


def streams_by_descriptor() -> dict[int, Stream]:
    """For standard output and error. They share one if they share a file, which keeps their order."""
    streams: dict[int, Stream] = {}
    for descriptor in (1, 2):
        with suppress(OSError):
            if 1 in streams and os.path.sameopenfile(1, descriptor):
                streams[descriptor] = streams[1]
            elif not stat.S_ISCHR(os.fstat(descriptor).st_mode):
                streams[descriptor] = Stream(descriptor)
    return streams


def drain(descriptors: tuple[int, ...], seconds: float) -> None:
    """Wait until the runtime has taken what was printed. It drops a backlog when the container ends."""
    with suppress(OSError):
        pipes = [each for each in descriptors if stat.S_ISFIFO(os.fstat(each).st_mode)]
        until = time.monotonic() + seconds
        while time.monotonic() < until and any(map(_unread, pipes)):
            time.sleep(0.002)


def _unread(pipe: int) -> int:
    return int.from_bytes(fcntl.ioctl(pipe, termios.FIONREAD, bytes(4)), sys.byteorder)
