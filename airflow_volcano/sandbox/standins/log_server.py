"""The kubelets' HTTPS side, one for all nodes: it serves containers' logs to the API server."""

from __future__ import annotations

import re
import ssl
import time
from collections.abc import AsyncIterator, Mapping
from contextlib import aclosing, asynccontextmanager, suppress
from datetime import datetime
from functools import partial
from pathlib import Path

from aiohttp import web

from airflow_volcano.sandbox.certificates import self_signed

from .client import Api, dig, uid
from .kubelet import Kubelet
from .logs import Log, stamp, stamped, unstamped
from .pods import RunningPod

_WAITING_WORDS = {
    "ErrImagePull": "image can't be pulled",
    "ImagePullBackOff": "trying and failing to pull image",
}


@asynccontextmanager
async def listen(
    api: Api, kubelets: Mapping[str, Kubelet], directory: Path, ca_file: Path | None
) -> AsyncIterator[int]:
    """Serve on a free loopback port, and yield it."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(*self_signed(directory))
    if ca_file:
        context.verify_mode = ssl.CERT_REQUIRED
        context.load_verify_locations(ca_file)
    app = web.Application()
    app.router.add_get("/containerLogs/{namespace}/{pod}/{container}", partial(_answer, api, kubelets))
    runner = web.AppRunner(app, access_log=None, handler_cancellation=True, shutdown_timeout=0.1)
    await runner.setup()
    try:
        await web.TCPSite(runner, "127.0.0.1", 0, ssl_context=context).start()
        yield runner.addresses[0][1]
    finally:
        await runner.cleanup()


async def _answer(api: Api, kubelets: Mapping[str, Kubelet], request: web.Request) -> web.StreamResponse:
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
    name = request.match_info["pod"]
    pod = api.pods.objects.get((request.match_info["namespace"], name))
    kubelet = kubelets.get(dig(pod, "spec", "nodeName"))
    if kubelet and not kubelet.reachable.is_set():
        # The words of an API server that can't reach the kubelet.
        refused = f"dial tcp {request.host}: connect: connection refused"
        fault = "net/http: TLS handshake timeout" if kubelet.powered else refused
        raise web.HTTPInternalServerError(text=f'Get "{request.url}": {fault}')
    if not (pod and kubelet and (running := kubelet.pods.get(uid(pod)))):
        raise web.HTTPNotFound(text=f'pod "{name}" does not exist')
    log = _log(running, name, request.match_info["container"], previous)
    response = web.StreamResponse(headers={"Content-Type": "text/plain"})
    with suppress(ConnectionError):
        await response.prepare(request)
        async with aclosing(log.read(follow=follow, since=since, tail=tail)) as chunks:
            async for chunk in chunks:
                chunk = (stamped if timestamps else unstamped)(chunk)[:room]
                await _connected(kubelet)
                await response.write(chunk)
                if room is not None and (room := room - len(chunk)) <= 0:
                    break
        await _connected(kubelet)
    return response


async def _connected(kubelet: Kubelet) -> None:
    """An open stream falls silent while its node is disconnected. It ends when the node is lost."""
    if kubelet.powered:
        await kubelet.reachable.wait()


def _log(running: RunningPod, pod: str, container: str, previous: bool) -> Log:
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
