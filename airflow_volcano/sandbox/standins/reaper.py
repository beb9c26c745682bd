"""Kills the pods' processes once the sandbox is gone, however it went.

This file runs as a process of its own. Its input names process groups as they start (+ID) and end (-ID),
and the kernel closes that input even if the sandbox is killed outright.
"""

from __future__ import annotations

import os
import signal
import sys
from contextlib import suppress

import psutil

#: In each container's environment, to find the processes that left its group, as torchrun's workers do.
MARK = "VOLCANO_SANDBOX_CONTAINER"


def signal_group(group: int, number: int = signal.SIGKILL) -> None:
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(group, number)


def kill_marked(prefix: str) -> None:
    for pid in psutil.pids():
        with suppress(psutil.Error, OSError):
            process = psutil.Process(pid)
            if process.environ().get(MARK, "").startswith(prefix):
                process.kill()


def main(sandbox_id: str) -> None:
    groups: set[int] = set()
    for line in sys.stdin:
        (groups.add if line[0] == "+" else groups.discard)(int(line[1:]))
    for group in groups:
        signal_group(group)
    kill_marked(sandbox_id)


if __name__ == "__main__":
    main(sys.argv[1])
