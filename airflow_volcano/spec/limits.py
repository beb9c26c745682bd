"""Bounds on a job. They lie far above what a cluster runs, or stores in one object: about 1.5 MB."""

from __future__ import annotations

from dataclasses import dataclass

from airflow_volcano.errors import SpecError
from airflow_volcano.runtime.sending import LONGEST_MESSAGE
from airflow_volcano.spec import Obj

MAX_SIZE = 4 * 1024 * 1024
MAX_VALUES = 100_000
MAX_DEPTH = 64
MAX_PODS = 50_000
#: Linux starts no program that has a longer argument or variable, in bytes.
MAX_WORD = 128 * 1024 - 1


def message_limit(containers: int) -> int:
    """A pod's containers share three times what one may have."""
    return min(LONGEST_MESSAGE, 3 * LONGEST_MESSAGE // containers)


def message_room(pod: Obj) -> int:
    """What a container of this pod spec can count on. A mesh may inject two more."""
    return message_limit(len(pod["containers"]) + len(pod.get("initContainers") or ()) + 2)


def too_large(origin: str) -> SpecError:
    return SpecError(f"{origin} is too large: the limit is {MAX_SIZE // 1024**2} MiB, with aliases expanded")


def too_deep(origin: str) -> SpecError:
    return SpecError(f"{origin} is nested too deeply, or contains itself: the limit is {MAX_DEPTH} levels")


@dataclass(slots=True)
class Budget:
    """Counts what has been read, and stops the reader at a limit."""

    origin: str
    values: int = 0
    size: int = 0

    def spend(self, depth: int, size: int = 0, values: int = 1) -> None:
        self.values += values
        self.size += size
        if depth > MAX_DEPTH:
            raise too_deep(self.origin)
        if self.size > MAX_SIZE:
            raise too_large(self.origin)
        if self.values > MAX_VALUES:
            raise SpecError(
                f"{self.origin} is too large: the limit is {MAX_VALUES:,} values, with aliases expanded"
            )
