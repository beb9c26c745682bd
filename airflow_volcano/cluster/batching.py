"""Lets lines collect in the kernel, since waking up for a stream costs far more than what it brings."""

from __future__ import annotations

import asyncio
import socket
import threading
import time
from contextlib import suppress

from aiohttp import ClientResponse

#: A stream that has this much waiting is read at once, so fast output is not slowed.
FULL_BYTES = 16 * 1024
#: How long nothing is held after `hurry`. A container's last lines may follow the news of its end.
HURRY_SECONDS = 10

_thread = threading.local()


class Batch:
    """Streams that are read at the same moments. A job's lines then go to its log in one write."""

    def __init__(self) -> None:
        self._held: set[socket.socket] = set()
        self._timer: asyncio.TimerHandle | None = None
        self._hurried_until = 0.0

    def join(self, response: ClientResponse) -> None:
        """Call this before `hold`: when the response ends, its socket goes on to serve other requests."""
        if response.connection:
            response.connection.add_callback(self._release)
            _share_buffer(response.connection.transport)

    def hold(self, response: ClientResponse, seconds: float) -> None:
        """Leave what comes next unread for that long at most."""
        transport = response.connection and response.connection.transport
        sock = transport and transport.get_extra_info("socket")
        if sock and sock not in self._held and time.monotonic() > self._hurried_until:
            _wake_at(sock, FULL_BYTES)
            self._held.add(sock)
            self._timer = self._timer or asyncio.get_running_loop().call_later(seconds, self._release)

    def hurry(self) -> None:
        """Read what has collected now, and what follows as it comes."""
        self._hurried_until = time.monotonic() + HURRY_SECONDS
        self._release()

    def _release(self) -> None:
        if self._timer:
            self._timer.cancel()
        self._timer = None
        while self._held:
            _wake_at(self._held.pop(), 1)


def _share_buffer(transport: asyncio.Transport | None) -> None:
    """From Python 3.11 on, asyncio gives each TLS connection 256 KiB, with no public way to say less.

    It empties the buffer as soon as it has filled it, so one is enough for all connections of a thread.
    """
    tls = getattr(transport, "_ssl_protocol", None)
    if tls and hasattr(tls, "_ssl_buffer_view"):
        tls._ssl_buffer = _thread.buffer = getattr(_thread, "buffer", None) or bytearray(2 * FULL_BYTES)
        tls.max_size = len(tls._ssl_buffer)
        tls._ssl_buffer_view = memoryview(tls._ssl_buffer)


def _wake_at(sock: socket.socket, waiting_bytes: int) -> None:
    """Pausing a TLS transport would not do: asyncio still reads its socket."""
    with suppress(OSError):  # It may be closed by now.
        sock.setsockopt(socket.SOL_SOCKET, socket.SO_RCVLOWAT, waiting_bytes)
