"""Serves Kubeflow's status protocol on the loopback, and passes each post on as a `status` frame.

Transformers posts its step and metrics there by itself, and waits for the answer. This is a small part of
HTTP, since importing `http.server` would take longer than all the rest of the runner's start.
"""

from __future__ import annotations

import os
import socket
import time
from collections.abc import Callable, Mapping
from contextlib import suppress

from .frames import LARGEST_PAYLOAD, STATUS
from .threads import start_thread

URL, TOKEN = "KUBEFLOW_TRAINER_SERVER_URL", "KUBEFLOW_TRAINER_SERVER_TOKEN"
#: Clients need a token file that is not empty, and the disk may be read-only. The URL is the real secret.
_TOKEN_FILE = "/proc/sys/kernel/ostype"
_HOST = "127.0.0.1"
_LARGEST_HEAD, _LARGEST_BODY = 1 << 14, 1 << 16
_REQUEST_SECONDS = 2
#: If not all metrics fit in a frame, these do.
_FIRST = ("current_step", "total_steps", "initial_step", "loss")


class _RefusedError(Exception):
    """Its argument is the answer's status."""


class Server:
    """With hostNetwork, the node shares the loopback. So the port is any free one, and the path random."""

    def __init__(self) -> None:
        self._socket, self._path = socket.socket(), f"/{os.urandom(16).hex()}"
        # As bytes, the name needs no codec, which is slow to import.
        self._socket.bind((_HOST.encode(), 0))
        self._socket.listen()
        #: For the command's environment.
        self.variables = {
            URL: f"http://{_HOST}:{self._socket.getsockname()[1]}{self._path}",
            TOKEN: _TOKEN_FILE,
        }

    def start(self, send: Callable[[str, str], None]) -> None:
        start_thread(lambda: self._serve(send))

    def close(self) -> None:
        self._socket.close()

    def _serve(self, send: Callable[[str, str], None]) -> None:
        # Should this fail, a client is refused at once and doesn't wait.
        with self._socket:
            while True:
                with self._socket.accept()[0] as client, suppress(OSError):
                    try:
                        # Before the answer, so that the last post is sent even if its sender exits at once.
                        send(STATUS, _payload(self._body(client)))
                        answer = "200 OK"
                    except _RefusedError as refusal:
                        answer = str(refusal)
                    except (
                        ArithmeticError,
                        AttributeError,
                        LookupError,
                        RecursionError,
                        TypeError,
                        ValueError,
                    ):
                        answer = "400 Bad Request"
                    head = f"HTTP/1.1 {answer}\r\nContent-Length: 0\r\nConnection: close\r\n\r\n"
                    client.sendall(head.encode())

    def _body(self, client: socket.socket) -> bytes:
        give_up_at = time.monotonic() + _REQUEST_SECONDS

        def more() -> bytes:
            client.settimeout(max(give_up_at - time.monotonic(), 0))
            data = client.recv(_LARGEST_BODY)
            if not data:
                raise ConnectionError
            return data

        data = b""
        while b"\r\n\r\n" not in data and len(data) < _LARGEST_HEAD:
            data += more()
        head, body = data.split(b"\r\n\r\n", 1)
        request, *lines = head.decode("latin-1").lower().split("\r\n")
        length = int(dict(line.split(":", 1) for line in lines)["content-length"])
        if length > _LARGEST_BODY:
            raise _RefusedError("413 Content Too Large")
        while len(body) < length:
            body += more()
        if request.split()[:2] != ["post", self._path]:
            raise _RefusedError("404 Not Found")
        return body


def listen(environment: Mapping[str, str]) -> Server | None:
    """None if the posts would go elsewhere: to a real Trainer, or to a proxy that may keep them waiting."""
    proxy, exempt = (environment.get(n, environment.get(n.upper(), "")) for n in ("http_proxy", "no_proxy"))
    if URL in environment or (proxy and exempt != "*" and _HOST not in exempt.replace(" ", "").split(",")):
        return None
    try:
        return Server()
    except OSError:
        return None


def _payload(body: bytes) -> str:
    import json

    status = json.loads(body)["trainerStatus"]
    metrics: dict[str, str] = {}
    room = LARGEST_PAYLOAD - 100
    for metric in sorted(status.get("metrics") or (), key=lambda metric: metric["name"] not in _FIRST):
        name, value = str(metric["name"]), str(metric["value"])
        # Whole or not at all: the rest of a secret would not be masked.
        size = len(json.dumps({name: value}))
        if size <= room:
            metrics[name], room = value, room - size
    percent = status.get("progressPercentage")
    percent = None if percent is None else min(max(int(percent), 0), 100)
    return json.dumps({"percent": percent, "metrics": metrics}, separators=(",", ":"))
