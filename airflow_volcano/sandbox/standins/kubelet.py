"""The kubelet of every sandbox node: it runs the pods that are bound to them, and serves their logs."""

from __future__ import annotations

import re
import socket
import ssl
import time
from collections.abc import AsyncIterator, Sequence
from contextlib import aclosing, asynccontextmanager, suppress
from datetime import datetime
from pathlib import Path

from aiohttp import web

from airflow_volcano.sandbox.certificates import self_signed

from .client import Api, Json, Key, dig, key
from .logs import Log, stamp, unstamped
from .machine import Machine, occupy
from .nodes import Node, register
from .pods import RunningPod

_WAITING_WORDS = {
    "ErrImagePull": "image can't be pulled",
    "ImagePullBackOff": "trying and failing to pull image",
}


@asynccontextmanager
async def serve(api: Api, nodes: Sequence[Node], workdir: Path, ca_file: Path | None) -> AsyncIterator[None]:
    async with occupy(workdir) as machine:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(*self_signed(machine.directory))
        if ca_file:
            context.verify_mode = ssl.CERT_REQUIRED
            context.load_verify_locations(ca_file)
        app = web.Application()
        app.router.add_get("/containerLogs/{namespace}/{pod}/{container}", _Kubelet(api, machine, nodes).logs)
        runner = web.AppRunner(app, access_log=None, handler_cancellation=True, shutdown_timeout=0.1)
        await runner.setup()
        try:
            listener = socket.create_server(("127.0.0.1", 0))
            await web.SockSite(runner, listener, ssl_context=context).start()
            for node in nodes:
                await register(api, node, listener.getsockname()[1])
            yield
        finally:
            await api.stop()
            await runner.cleanup()


class _Kubelet:
    def __init__(self, api: Api, machine: Machine, nodes: Sequence[Node]) -> None:
        self._api = api
        self._machine = machine
        self._nodes = {node.name for node in nodes}
        self._pods: dict[Key, RunningPod] = {}
        api.pods.handlers.append(self._pod_changed)

    def _pod_changed(self, old: Json | None, new: Json | None) -> None:
        if not new:
            if old and key(old) in self._pods:
                self._pods.pop(key(old)).update(None)
        elif new["spec"].get("nodeName") in self._nodes:
            if key(new) not in self._pods:
                self._pods[key(new)] = RunningPod(self._api, self._machine, new)
            self._pods[key(new)].update(new)

    async def logs(self, request: web.Request) -> web.StreamResponse:
        query = request.query
        follow, timestamps, previous = (
            query.get(flag, "").lower() in ("true", "1") for flag in ("follow", "timestamps", "previous")
        )
        try:
            tail, room, seconds = (
                int(query[name]) if name in query else None
                for name in ("tailLines", "limitBytes", "sinceSeconds")
            )
            since = stamp(time.time() - seconds) if seconds else b""
            if moment := query.get("sinceTime"):
                whole = re.sub(r"\.\d+", "", moment).replace("Z", "+00:00")
                since = stamp(datetime.fromisoformat(whole).timestamp())
        except ValueError as error:
            raise web.HTTPBadRequest(text=f"Unable to decode query: {error}") from None
        log = self._log(previous, **request.match_info)
        response = web.StreamResponse(headers={"Content-Type": "text/plain"})
        with suppress(ConnectionError):
            await response.prepare(request)
            async with aclosing(log.read(follow=follow, since=since, tail=tail)) as chunks:
                async for chunk in chunks:
                    chunk = (chunk if timestamps else unstamped(chunk))[:room]
                    await response.write(chunk)
                    if room is not None and (room := room - len(chunk)) <= 0:
                        break
        return response

    def _log(self, previous: bool, namespace: str, pod: str, container: str) -> Log:
        if not (running := self._pods.get((namespace, pod))):
            raise web.HTTPNotFound(text=f'pod "{pod}" does not exist')
        if not (found := running.containers.get(container)):
            raise web.HTTPNotFound(text=f'container "{container}" not found in pod "{pod}"')
        which, reason = f'container "{container}" in pod "{pod}"', dig(found.state, "waiting", "reason")
        # While a container waits to be restarted, its latest run is also its previous one.
        logs = found.logs[:-1] if previous and not reason else found.logs
        if logs:
            return logs[-1]
        if previous:
            raise web.HTTPBadRequest(text=f"previous terminated {which} not found")
        if not reason:
            raise web.HTTPBadRequest(text=f"{which} is terminated")
        raise web.HTTPBadRequest(text=f"{which} is waiting to start: {_WAITING_WORDS.get(reason, reason)}")
