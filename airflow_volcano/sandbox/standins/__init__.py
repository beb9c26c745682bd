"""Stand-ins for Volcano and the kubelet: ordinary API clients, so any API server will do."""

from __future__ import annotations

import asyncio
from collections.abc import Sequence
from pathlib import Path

from . import groups, log_server, volumes
from .client import connect
from .jobs import JobController
from .kubelet import Kubelet
from .machine import open_machine
from .nodes import DEFAULT_NODES, Node, gpu_node, register
from .queues import QueueController
from .scheduler import Scheduler

__all__ = ["DEFAULT_NODES", "Node", "gpu_node", "run"]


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
    async with open_machine(workdir) as machine, connect(server, token, ca_file) as api:
        kubelets = {node.name: Kubelet(api, machine, node.name) for node in nodes}
        async with log_server.listen(api, kubelets, machine.directory, ca_file) as port:
            for node in nodes:
                await register(api, node, port)
            JobController(api)
            groups.group_pods(api)
            Scheduler(api)
            volumes.bind_claims(api)
            queues = QueueController(api)
            await api.start_watching()
            await queues.ensure_default()
            ready.set()
            await asyncio.Event().wait()
