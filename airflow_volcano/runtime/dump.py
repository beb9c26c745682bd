"""Gets the stacks of the command's Python processes, whether they are busy or hang in C code.

`hooked/airflow_volcano_stacks.py` is the other end.
"""

from __future__ import annotations

import os
import select
import signal
import socket
import time
from contextlib import suppress

#: How long the processes have for each of the two ways to answer.
_SECONDS = 1


class _Linked:
    """A process that offers its stacks."""

    def __init__(self, link: socket.socket) -> None:
        self.link, self.dump = link, b""
        self.pid = self.parent = 0
        self.rank = self.local_rank = ""

    def read_greeting(self) -> bool:
        with suppress(OSError, ValueError):
            pid, parent, self.rank, self.local_rank = self.link.recv(256).decode().split(",")
            self.pid, self.parent = int(pid), int(parent)
        return self.pid > 0

    def signal(self, number: int) -> None:
        with suppress(OSError):
            os.kill(self.pid, number)


class StackDump:
    """Each process connects as it starts, and stays connected until it ends."""

    def __init__(self) -> None:
        self.address = f"airflow-volcano-{os.urandom(8).hex()}"
        self._socket = socket.socket(socket.AF_UNIX)
        self._socket.bind(f"\0{self.address}")
        self._socket.listen(1024)
        self._links: list[socket.socket] = []

    def fileno(self) -> int:
        return self._socket.fileno()

    def close(self) -> None:
        self._socket.close()

    def accept(self) -> None:
        self._drop_ended()
        self._links.append(self._socket.accept()[0])
        self._links[-1].setblocking(False)

    @property
    def are_offered(self) -> bool:
        self._drop_ended()
        return bool(self._links)

    def take(self) -> bytes:
        """Once: the lines for the log."""
        from .stacks import lines_of

        ranks = _ranks([process for process in map(_Linked, self._links) if process.read_greeting()])
        for process in ranks:
            process.signal(signal.SIGCONT)
            with suppress(OSError):
                process.link.send(b"?")
        _read(ranks)
        # C code holds the GIL. Only then is a signal safe: it can crash Python code that is running.
        silent = [process for process in ranks if not process.dump]
        for process in silent:
            process.signal(signal.SIGURG)
        _read(silent)
        lines = (line for each in ranks for line in lines_of(each.dump.decode(errors="replace"), each.rank))
        return "".join(f"{line}\n" for line in lines).encode()

    def _drop_ended(self) -> None:
        poll = select.poll()
        for link in self._links:
            poll.register(link, select.POLLHUP)
        ended = dict(poll.poll(0))
        self._links = [link for link in self._links if link.fileno() not in ended]


def _ranks(processes: list[_Linked]) -> list[_Linked]:
    """Without a rank's own helpers, such as its data loaders, and without the launcher of the ranks."""
    local_rank_of = {process.pid: process.local_rank for process in processes}
    ranks = [process for process in processes if local_rank_of.get(process.parent) != process.local_rank]
    if "0" in local_rank_of.values():
        ranks = [process for process in ranks if process.local_rank]
    if len({process.rank for process in ranks}) < len({process.local_rank for process in ranks}):
        # RANK is the pod's, as when Lightning starts the other ranks by itself.
        for process in ranks:
            with suppress(ValueError):
                process.rank = str(int(process.rank or 0) * len(ranks) + int(process.local_rank or 0))
    return ranks


def _read(processes: list[_Linked]) -> None:
    """A thread ends its answer with a zero byte. A signal handler can't, so that takes the whole time."""
    waiting, poll, until = {each.link.fileno(): each for each in processes}, select.poll(), time.monotonic()
    for descriptor in waiting:
        poll.register(descriptor, select.POLLIN)
    until += _SECONDS
    while waiting and time.monotonic() < until:
        for descriptor, _ in poll.poll(50):
            part = b""
            with suppress(OSError):
                part = waiting[descriptor].link.recv(1 << 16)
            waiting[descriptor].dump += part
            if part[-1:] in (b"", b"\0"):
                poll.unregister(descriptor)
                del waiting[descriptor]
