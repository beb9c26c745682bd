"""A container's log: stamped lines in a file that rotates, and the kubelet's ways of reading it."""

from __future__ import annotations

import asyncio
import os
import re
import time
from collections.abc import AsyncGenerator
from pathlib import Path
from typing import BinaryIO

#: The kubelet looks every ten seconds, and then starts a new file if the log has reached 10 MiB.
_ROTATION_BYTES = 10 * 2**20
_ROTATION_SECONDS = 10
_LONGEST_LINE = 16 * 2**20
#: A line that is redrawn and never ends is written in pieces of this size. Each ends with a mark in the file.
_PIECE, _GOES_ON = 16 * 1024, b"\x00\x1e\x00"
_CHUNK = 2**18
_STAMP = re.compile(rb"^.{31}", re.MULTILINE)
_CONTINUATION = re.compile(rb"^.{29}Z\+", re.MULTILINE)


def stamp(seconds: float) -> bytes:
    """A whole second, in a form that sorts before every line written in it or later."""
    return time.strftime("%Y-%m-%dT%H:%M:%S.", time.gmtime(seconds)).encode()


def unstamped(lines: bytes) -> bytes:
    return _STAMP.sub(b"", lines).replace(_GOES_ON + b"\n", b"")


def stamped(lines: bytes) -> bytes:
    """As the kubelet serves them: only the first piece of a line has a stamp."""
    return (
        _CONTINUATION.sub(b"", lines).replace(_GOES_ON + b"\n", b"")
        if b"Z+" in lines or _GOES_ON in lines
        else lines
    )


class Log:
    """The output of one run of a container."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._file = path.open("wb")
        self._loop = asyncio.get_running_loop()
        self._opened = self._loop.time()
        self._rotation: asyncio.TimerHandle | None = None
        self._clock, self._in_a_line = 0, False
        self._changed = asyncio.Event()
        self._unfinished: dict[int, bytearray] = {}
        self._open_pipes: set[int] = set()
        self.drained = asyncio.Event()

    def pipe(self) -> int:
        """A descriptor for one of the process's output streams, which the caller closes."""
        reading, writing = os.pipe()
        os.set_blocking(reading, False)
        self._unfinished[reading] = bytearray()
        self._open_pipes.add(reading)
        self._loop.add_reader(reading, self._take, reading)
        return writing

    def close(self) -> None:
        for pipe in sorted(self._open_pipes):
            self._take(pipe)
            self._release(pipe)
        self._write([bytes(rest) for rest in self._unfinished.values() if rest], end=b"")
        self._file.close()
        if self._rotation:
            self._rotation.cancel()
        self._announce()

    def tail(self, lines: int) -> bytes:
        with self._path.open("rb") as file:
            file.seek(_start_of_tail(file, lines))
            return file.read()

    async def read(self, *, follow: bool, since: bytes, tail: int | None) -> AsyncGenerator[bytes, None]:
        """Stamped lines, in chunks. A follower that falls a whole file behind loses lines without a sign."""
        source, file = self._file, self._path.open("rb")
        try:
            if tail is not None:
                file.seek(_start_of_tail(file, tail))
            end = source.tell() if not follow and not source.closed else None
            while True:
                changed = self._changed
                if chunk := file.read(_CHUNK) + file.readline():
                    if chunk < since:
                        chunk = b"".join(line for line in re.findall(rb".+\n?", chunk) if line >= since)
                    if chunk:
                        yield chunk
                    if end is not None and file.tell() >= end:
                        return
                elif not follow or self._file.closed:
                    return
                elif source is not self._file:
                    file.close()
                    source, file = self._file, self._path.open("rb")
                else:
                    await changed.wait()
        finally:
            file.close()

    def _take(self, pipe: int) -> None:
        try:
            data = os.read(pipe, _CHUNK)
        except BlockingIOError:
            return
        if not data:
            self._release(pipe)
            return
        rest = self._unfinished[pipe]
        rest += data
        if b"\n" in data:
            *lines, rest[:] = bytes(rest).replace(b"\r\n", b"\n").split(b"\n")
            self._write(lines)
        if len(rest) >= (_PIECE if b"\r" in data else _LONGEST_LINE):
            self._write([bytes(rest)], end=_GOES_ON + b"\n")
            rest.clear()

    def _release(self, pipe: int) -> None:
        if pipe in self._open_pipes:
            self._open_pipes.remove(pipe)
            self._loop.remove_reader(pipe)
            os.close(pipe)
        if not self._open_pipes:
            self.drained.set()

    def _write(self, lines: list[bytes], end: bytes = b"\n") -> None:
        if not lines:
            return
        # Lines that came in one read are a nanosecond apart, as no two share a stamp in a real log.
        second, first = divmod(max(time.time_ns(), self._clock), 10**9)
        if first + len(lines) > 10**9:
            second, first = second + 1, 0
        self._clock = second * 10**9 + first + len(lines)
        form = stamp(second) + b"%09dZ %b"
        text = b"\n".join([form % numbered for numbered in enumerate(lines, first)]) + end
        self._file.write(text.replace(b"Z ", b"Z+", 1) if self._in_a_line else text)
        self._in_a_line = end.startswith(_GOES_ON)
        self._file.flush()
        self._announce()
        if self._file.tell() >= _ROTATION_BYTES and not self._rotation:
            wait = -(self._loop.time() - self._opened) % _ROTATION_SECONDS
            self._rotation = self._loop.call_later(wait, self._rotate)

    def _rotate(self) -> None:
        self._file.close()
        self._path.unlink()
        self._file, self._rotation = self._path.open("wb"), None
        self._announce()

    def _announce(self) -> None:
        self._changed.set()
        self._changed = asyncio.Event()


def _start_of_tail(file: BinaryIO, lines: int) -> int:
    position = file.seek(0, os.SEEK_END)
    if not lines:
        return position
    position -= 1  # The last newline ends a line, and starts none.
    while position > 0:
        start = file.seek(max(0, position - _CHUNK))
        before, *after = file.read(position - start).rsplit(b"\n", lines)
        if len(after) == lines:
            return start + len(before) + 1
        position, lines = start, lines - len(after)
    return 0
