"""Samples what the command uses, and sends it as `use` frames.

A frame has the latest values, and the sums since the command began. So the reader may skip any number of
them. What was not measured is null. `telemetry/use.py` is the other end.
"""

from __future__ import annotations

import _thread
import json
import time
from collections.abc import Callable
from contextlib import suppress

from .frames import USE
from .gauges import Cgroup, GpuReading, GpuTool, ProcessTree

#: A GPU is idle below this utilization, in percent.
IDLE_PERCENT = 5
#: Frames come a tenth of the command's age apart, within the first two. A slow GPU tool may stretch that.
SHORTEST_PAUSE, USUAL_PAUSE, LONGEST_PAUSE = 3, 15, 60
#: More would not fit in a frame.
_MOST_GPUS = 32
_UNKNOWN = GpuReading(None, None, None)


class _Gpu:
    """One GPU's sums. A reading stands for the time since the one before."""

    def __init__(self) -> None:
        self.reading = _UNKNOWN
        self._seconds = self._busy_seconds = self._idle_seconds = 0.0
        self._idle_since: float | None = None
        self._has_worked = False

    def add(self, reading: GpuReading, since: float, now: float) -> None:
        self.reading, percent = reading, reading.utilization
        if percent is not None:
            self._seconds += now - since
            self._busy_seconds += (now - since) * percent / 100
            self._has_worked |= percent >= IDLE_PERCENT
        if percent is None or percent >= IDLE_PERCENT:
            self._idle_since = None
            return
        self._idle_seconds += now - since
        if self._idle_since is None:
            # One idle moment between two busy ones is not yet a spell.
            self._idle_since = now if since else 0

    def row(self, now: float) -> list[object]:
        spell = 0 if self._idle_since is None else now - self._idle_since
        times = (round(each, 2) for each in (self._seconds, self._busy_seconds, self._idle_seconds, spell))
        return [*self.reading, *times, self._has_worked]


class Sampler:
    """`send` takes a frame's tag and its payload."""

    def __init__(self, send: Callable[[str, str], None]) -> None:
        self._send, self._start = send, time.monotonic()
        self._lock, self._finished = _thread.allocate_lock(), False
        self._container = Cgroup.find() or ProcessTree()
        self._tool = GpuTool.find()
        self._gpus: list[_Gpu] = []
        self._memory: int | None = None
        self._peak_memory: int | None = None
        self._sent_at, self._cpu_seconds = 0.0, self._container.cpu_seconds()
        self._cpu_at_start = self._cpu_seconds

    def run(self) -> None:
        due = 1.0
        while not self._finished:
            # More often than the rest, to catch its peaks.
            spent = time.thread_time()
            self._note_memory()
            spent = time.thread_time() - spent
            if self._age >= due:
                asked_at = self._age
                self._report(self._tool.read(self._note_memory) if self._tool else [])
                longest = min(max(100 * (self._age - asked_at), USUAL_PAUSE), LONGEST_PAUSE)
                due = asked_at + min(max(self._age / 10, SHORTEST_PAUSE), longest)
            time.sleep(max(min(max(self._age / 10, 0.25), 1), min(300 * spent, USUAL_PAUSE)))

    def finish(self) -> None:
        """Once the command has ended. It doesn't wait for a GPU tool, and doesn't raise."""
        with suppress(Exception):
            if self._tool:
                self._tool.stop()
            self._report([gpu.reading for gpu in self._gpus], last=True)

    @property
    def _age(self) -> float:
        return round(time.monotonic() - self._start, 2)

    def _note_memory(self) -> None:
        try:
            self._memory = self._container.memory_bytes()
            self._peak_memory = max(self._memory, self._peak_memory or 0)
        except (OSError, ValueError):
            self._memory = None

    def _report(self, readings: list[GpuReading], *, last: bool = False) -> None:
        with self._lock:
            if self._finished:
                return
            self._finished, since, now = last, self._sent_at, self._age
            # A tree loses the time of a process that leaves it.
            cpu_seconds = max(self._container.cpu_seconds(), self._cpu_seconds)
            readings = readings if len(readings) <= _MOST_GPUS else []
            self._gpus += (_Gpu() for _ in readings[len(self._gpus) :])
            for index, gpu in enumerate(self._gpus):
                # With one missing, there is no telling which is which.
                gpu.add(readings[index] if len(readings) == len(self._gpus) else _UNKNOWN, since, now)
            frame = {
                "seconds": now,
                "cpu_seconds": round(cpu_seconds - self._cpu_at_start, 2),
                "cpu_cores": round((cpu_seconds - self._cpu_seconds) / max(now - since, 0.1), 3),
                "memory": self._memory,
                "peak_memory": self._peak_memory,
                "gpus": [gpu.row(now) for gpu in self._gpus],
                "last": last,
            }
            self._sent_at, self._cpu_seconds = now, cpu_seconds
            self._send(USE, json.dumps(frame, separators=(",", ":")))
