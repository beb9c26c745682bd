"""The runner's own processes, as Linux shows them."""

from __future__ import annotations

import os
import signal
from collections.abc import Callable
from contextlib import suppress

#: So that a script's `pkill python` or `pgrep python` doesn't find the runner.
NAME = "volcano-runner"
#: The runner's first process. A round's child inherits this value.
FIRST = os.getpid()
_PR_SET_CHILD_SUBREAPER = 36


def rename(name: str) -> str:
    """Gives the name that this process had."""
    with suppress(OSError), open("/proc/self/comm", "r+") as file:
        earlier = file.read().strip()
        file.write(name)
        return earlier
    return name


def adopt_orphans() -> None:
    """As process 1 does anyway. The runner is another process in a pod that shares its PID namespace."""
    if os.getpid() != 1:
        with suppress(Exception):
            import ctypes

            ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def kill_descendants() -> bool:
    """Tells whether any was still alive."""
    alive = [pid for pid in family()[1:] if not _has_ended(pid)]
    for pid in alive:
        with suppress(OSError):
            os.kill(pid, signal.SIGKILL)
    return bool(alive)


def _has_ended(pid: int) -> bool:
    """A process shows as a zombie once its first thread has ended, though the others may run on."""
    stat = fields_of(pid, "stat")
    return not stat or (stat[0] in "ZX" and int(stat[17]) <= 1)


def family() -> list[int]:
    """Parents come first."""
    found = [FIRST]
    children_of = _children if os.path.exists(f"/proc/{FIRST}/task/{FIRST}/children") else _by_parent()
    for pid in found:
        found += children_of(pid)
    return found


def _children(pid: int) -> list[int]:
    children: list[int] = []
    with suppress(OSError):
        for thread in os.listdir(f"/proc/{pid}/task"):
            children += map(int, fields_of(pid, f"task/{thread}/children"))
    return children


def _by_parent() -> Callable[[int], list[int]]:
    """For a kernel that lists no children. It costs a read for each process of the machine."""
    children: dict[int, list[int]] = {}
    for pid in map(int, filter(str.isdigit, os.listdir("/proc"))):
        for parent in fields_of(pid, "stat")[1:2]:
            children.setdefault(int(parent), []).append(pid)
    return lambda pid: children.pop(pid, [])


def fields_of(pid: int, name: str) -> list[str]:
    """Those after the program's name, if the file has one. Empty for a process that has gone."""
    try:
        return read_file(f"/proc/{pid}/{name}").rpartition(")")[2].split()
    except OSError:
        return []


def read_file(path: str) -> str:
    with open(path, "rb", buffering=0) as file:
        return file.read().decode(errors="replace")
