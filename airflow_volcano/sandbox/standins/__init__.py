"""Stand-ins for Volcano and the kubelet: ordinary API clients, so any API server will do."""

from __future__ import annotations

import asyncio
from collections.abc import Sequence
from pathlib import Path

from .client import connect
from .jobs import JobController
from .kubelet import serve
from .nodes import DEFAULT_NODES, Node
from .queues import QueueController
from .scheduler import Scheduler

__all__ = ["DEFAULT_NODES", "Node", "run"]


async def run(
    server: str,
    token: str,
    *,
    ca_file: Path | None,
    workdir: Path,
    nodes: Sequence[Node] = DEFAULT_NODES,
    ready: asyncio.Event,
) -> None:
    """Play Volcano and the kubelet of `nodes` until cancelled, then kill the pods' processes.

    With a `ca_file`, logs are served only to a client whose certificate it vouches for.
    """
    async with connect(server, token, ca_file) as api, serve(api, nodes, workdir, ca_file):
        JobController(api)
        Scheduler(api)
        queues = QueueController(api)
        await api.start_watching()
        await queues.ensure_default()
        ready.set()
        await asyncio.Event().wait()
