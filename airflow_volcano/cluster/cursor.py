"""A place in a container's log that survives reconnects.

The kubelet resumes only from a whole second, and its timestamps can step back between stdout and
stderr. But a second read gives the same lines in the same order. So we ask for a little too much, and
skip up to the last line that we delivered: the anchor.
"""

from __future__ import annotations

from dataclasses import dataclass
from datetime import datetime, timezone
from functools import lru_cache

LONGEST_LINE = 256 * 1024
_SECOND = 10**9


class AnchorLostError(Exception):
    """The last delivered line is no longer in the log: it was rotated, or belongs to another run."""


@dataclass(slots=True)
class Cursor:
    """The timestamp of the last delivered line, and how many lines in a row had it."""

    stamp: str = ""
    repeats: int = 0

    @property
    def since(self) -> str | None:
        if not self.stamp:
            return None
        second = nanoseconds(self.stamp.encode()) // _SECOND - 1
        return datetime.fromtimestamp(second, timezone.utc).strftime("%Y-%m-%dT%H:%M:%SZ")

    def drop_anchor(self) -> None:
        """Expect the anchor no longer, and go on with whatever is later than it."""
        self.repeats = 0

    def advance(self, lines: bytes) -> None:
        end, stamp, run = len(lines), b"", 0
        while end:
            start = lines.rfind(b"\n", 0, end - 1) + 1
            own = stamp_of(lines[start : start + 40])
            if own and stamp and own != stamp:
                break
            stamp, run, end = stamp or own, run + bool(own), start
        if stamp:
            carried = self.repeats if not end and stamp.decode() == self.stamp else 0
            self.stamp, self.repeats = stamp.decode(), carried + run


class SkippedTime:
    """The time that reading passes over when it goes on without an anchor, up to the next line it gets."""

    def __init__(self, cursor: Cursor) -> None:
        self.start, self._end = Cursor(cursor.stamp), b""

    def note_end(self, lines: bytes) -> None:
        self._end = self._end or stamp_of(lines)

    def contains(self, line: bytes) -> bool:
        start = nanoseconds(self.start.stamp.encode()) if self.start.stamp else 0
        stamp = stamp_of(line)
        return bool(stamp and self._end) and start < nanoseconds(stamp) < nanoseconds(self._end)


class Reading:
    """One response, cut into whole lines that have not been delivered before."""

    def __init__(self, cursor: Cursor) -> None:
        self._cursor = cursor
        self._anchor = nanoseconds(cursor.stamp.encode()) if cursor.stamp else None
        self._left = cursor.repeats
        self._rest = b""
        self._dropped = 0

    def feed(self, chunk: bytes) -> bytes:
        if self._rest and b"\n" in chunk:
            first, _, chunk = chunk.partition(b"\n")
            self._hold(first)
            chunk = self._release() + chunk
        lines, newline, rest = chunk.rpartition(b"\n")
        self._hold(rest)
        return self._new(lines + newline)

    @property
    def unfinished(self) -> bool:
        return bool(self._rest)

    def last_line(self) -> bytes:
        """What followed the last newline. Ask only once the container has ended."""
        return self._new(self._release()) if self._rest else b""

    def check_anchor(self) -> None:
        """Call at the end of a complete response."""
        if self._anchor is not None and self._left:
            raise AnchorLostError

    def _hold(self, part: bytes) -> None:
        self._rest += part
        if len(self._rest) <= LONGEST_LINE:
            return
        # A progress bar that never ends its line: only its latest state would be shown anyway.
        if (redrawn := self._rest.rfind(b"\r", 0, -1)) > 0:
            self._rest, self._dropped = stamp_of(self._rest) + b" " + self._rest[redrawn + 1 :], 0
        self._dropped += max(len(self._rest) - LONGEST_LINE, 0)
        self._rest = self._rest[:LONGEST_LINE]

    def _release(self) -> bytes:
        note = b" [%d more bytes of this line left out]" % self._dropped if self._dropped else b""
        line, self._rest, self._dropped = self._rest + note + b"\n", b"", 0
        return line

    def _new(self, lines: bytes) -> bytes:
        start = 0
        while self._anchor is not None and start < len(lines):
            end = lines.index(b"\n", start) + 1
            stamp = stamp_of(lines[start : start + 40])
            later_by = nanoseconds(stamp) - self._anchor if stamp else -1
            if not self._left and later_by > 0:
                self._anchor = None
                break
            if self._left and later_by > _SECOND:
                raise AnchorLostError
            if self._left and later_by == 0:
                self._left -= 1
                self._anchor = self._anchor if self._left else None
            start = end
        self._cursor.advance(lines := lines[start:])
        return lines


def nanoseconds(stamp: bytes) -> int:
    """An RFC 3339 timestamp. Its zone is the node's."""
    zone = b"+00:00" if stamp.endswith(b"Z") else stamp[-6:]
    fraction = stamp[20 : -1 if stamp.endswith(b"Z") else -6]
    return _whole_seconds(stamp[:19] + zone) * _SECOND + int(fraction.ljust(9, b"0")[:9])


def time_of(line: bytes) -> float:
    """Of a line's timestamp, in seconds since the epoch. 0 if it has none."""
    try:
        return nanoseconds(stamp_of(line)) / _SECOND
    except ValueError:
        return 0


@lru_cache(maxsize=256)
def _whole_seconds(stamp: bytes) -> int:
    return int(datetime.fromisoformat(stamp.decode()).timestamp())


def stamp_of(line: bytes) -> bytes:
    """The kubelet's own complaints come in the stream with no timestamp."""
    word = line[:40].partition(b" ")[0].rstrip(b"\n")
    return word if word[:4].isdigit() and word[10:11] == b"T" else b""
