"""`pods/log`, passed on to the kubelet of the pod's node."""

from __future__ import annotations

from contextlib import suppress

import aiohttp
from aiohttp import web
from yarl import URL

from airflow_volcano.sandbox.api import pods
from airflow_volcano.sandbox.api.kinds import NODE, Obj
from airflow_volcano.sandbox.api.reads import flag
from airflow_volcano.sandbox.api.refusals import Refusal, bad_request
from airflow_volcano.sandbox.api.registry import Registry

_REASONS = {400: "BadRequest", 404: "NotFound"}


async def relay(
    request: web.Request, pod: Obj, registry: Registry, kubelets: aiohttp.ClientSession
) -> web.StreamResponse:
    container = _container(pod, request.query.get("container"))
    if not (node := pod["spec"].get("nodeName")):
        return web.Response(status=204)
    metadata = pod["metadata"]
    url = _kubelet(registry.get(NODE, node)) / "containerLogs" / metadata["namespace"] / metadata["name"]
    query = {key: "true" for key in ("follow", "previous", "timestamps") if flag(request.query, key)}
    for key in request.query.keys() & {"sinceSeconds", "sinceTime", "tailLines", "limitBytes"}:
        query[key] = request.query[key]
    try:
        answer = await kubelets.get(url / container, params=query, allow_redirects=False)
    except aiohttp.ClientError as error:
        raise Refusal(500, "", f'Get "{url / container}": {error}') from None
    async with answer:
        if answer.status != 200:
            raise Refusal(answer.status, _REASONS.get(answer.status, ""), (await answer.text()).strip())
        response = web.StreamResponse(headers={"Content-Type": "text/plain"})
        with suppress(aiohttp.ClientError, ConnectionError):
            await response.prepare(request)
            async for chunk in answer.content.iter_any():
                await response.write(chunk)
        return response


def _container(pod: Obj, asked: str | None) -> str:
    name, main = pod["metadata"]["name"], [each["name"] for each in pod["spec"]["containers"]]
    if not asked and len(main) > 1:
        raise bad_request(
            f"a container name must be specified for pod {name}, choose one of: [{' '.join(main)}]"
        )
    if asked and asked not in (each["name"] for each in pods.containers(pod["spec"])):
        raise bad_request(f"container {asked} is not valid for pod {name}")
    return asked or str(main[0])


def _kubelet(node: Obj) -> URL:
    status = node["status"]
    port = status.get("daemonEndpoints", {}).get("kubeletEndpoint", {}).get("Port")
    if not port or all(each.get("address") != "127.0.0.1" for each in status.get("addresses", ())):
        raise Refusal(500, "", f"node {node['metadata']['name']} has no kubelet on 127.0.0.1")
    return URL.build(scheme="https", host="127.0.0.1", port=port, path="/")
