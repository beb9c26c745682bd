"""Which shards of a job have ended, and how."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

#: The code of a job that has ended with shards that must run again, and with none that has failed.
UNFINISHED = "unfinished-shards"
FAILED_SHARDS = "failed-shards"


@dataclass(frozen=True, slots=True)
class Indexes:
    """A set of indexes, at one bit each. Its text is that of a Job's status, such as `0-3,7`."""

    bits: int = 0

    @classmethod
    def parse(cls, text: str) -> Indexes:
        bits = 0
        for first, last in re.findall(r"(\d+)(?:-(\d+))?", text):
            bits |= (2 << int(last or first)) - (1 << int(first))
        return cls(bits)

    @classmethod
    def of(cls, indexes: Iterable[int]) -> Indexes:
        return cls(sum(1 << index for index in set(indexes)))

    @property
    def ranges(self) -> list[range]:
        return [range(*run.span()) for run in re.finditer("1+", f"{self.bits:b}"[::-1])]

    @property
    def first_absent(self) -> int:
        return (~self.bits & (self.bits + 1)).bit_length() - 1

    def __str__(self) -> str:
        return ",".join(f"{run[0]}-{run[-1]}" if len(run) > 1 else f"{run[0]}" for run in self.ranges)

    def __iter__(self) -> Iterator[int]:
        return (index for run in self.ranges for index in run)

    def __len__(self) -> int:
        return self.bits.bit_count()

    def __contains__(self, index: int) -> bool:
        return bool(self.bits >> index & 1)

    def __or__(self, other: Indexes) -> Indexes:
        return Indexes(self.bits | other.bits)

    def __and__(self, other: Indexes) -> Indexes:
        return Indexes(self.bits & other.bits)

    def __sub__(self, other: Indexes) -> Indexes:
        return Indexes(self.bits & ~other.bits)


@dataclass(frozen=True, slots=True)
class Shards:
    """It is stored, so the sets are text."""

    total: int
    #: Those that need not run again, including those of the task's earlier jobs.
    done_indexes: str = ""
    #: Those that have no attempt left in this job.
    failed_indexes: str = ""

    @property
    def done(self) -> Indexes:
        return Indexes.parse(self.done_indexes)

    @property
    def failed(self) -> Indexes:
        return Indexes.parse(self.failed_indexes)

    def __str__(self) -> str:
        failed = f", {len(self.failed):,} failed" if self.failed_indexes else ""
        return f"{len(self.done):,} of {self.total:,} shards done{failed}"
