"""Reads the tasks' log files as they grow, and notes when each of the pods' lines got there."""

import asyncio
import re
import time
from collections import Counter, defaultdict
from contextlib import asynccontextmanager

LOOK_EVERY = 0.25
_LINE = re.compile(rb"printed by (\S+) at (\d+\.\d+)")


class TaskLogs:
    def __init__(self, folder, tasks):
        #: When a line was printed and when it was seen, by pod.
        self.lines = defaultdict(list)
        self.flood_lines = 0
        self._folder, self._tasks, self._read = folder, tasks, {}

    @asynccontextmanager
    async def reading(self):
        async def keep_reading():
            while True:
                await asyncio.gather(asyncio.to_thread(self._look), asyncio.sleep(LOOK_EVERY))

        task = asyncio.create_task(keep_reading())
        try:
            yield self
        finally:
            task.cancel()

    def delays(self, first, last):
        """Of the lines that were seen in this time."""
        lines = (line for each in list(self.lines.values()) for line in each)
        return [seen - printed for printed, seen in lines if first <= seen < last]

    def wrong(self, pods, first, last):
        """How many lines of these whole seconds are not there, or are there once too often."""
        seconds = range(int(first), int(last))
        counts = (Counter(int(printed) for printed, _ in self.lines.get(pod, ())) for pod in pods)
        return sum(abs(count[second] - 1) for count in counts for second in seconds)

    def _look(self):
        if len(self._read) < self._tasks:
            self._read = dict.fromkeys(self._folder.glob("*/*/*/attempt=*.trigger.*"), 0) | self._read
        for path, offset in self._read.items():
            if path.stat().st_size > offset:
                with path.open("rb") as file:
                    file.seek(offset)
                    records, now = file.read(1 << 25), time.time()
                records = records[: records.rfind(b"\n") + 1]
                self._read[path] += len(records)
                if flood := records.count(b"step loss"):
                    self.flood_lines += flood
                    continue
                for pod, printed in _LINE.findall(records):
                    self.lines[pod.decode()].append((float(printed), now))
