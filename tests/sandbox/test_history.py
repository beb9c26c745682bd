"""What a client is told when it falls behind, on a server with a short memory."""

import asyncio
import json

import pytest

from airflow_volcano.sandbox import kubeconfig
from airflow_volcano.sandbox.api.server import listen
from airflow_volcano.sandbox.api.store import Store
from airflow_volcano.sandbox.certificates import self_signed
from tests.rig.cluster import Cluster, Refused


def on_forgetful_server(folder, scenario):
    async def run():
        certificate, key = self_signed(folder)
        async with listen(Store(history=3), "token", certificate, key) as server:
            kubeconfig.write(folder / "kubeconfig", kubeconfig.text(server, "token", certificate))
            await asyncio.to_thread(scenario, Cluster("sandbox", folder / "kubeconfig"))

    asyncio.run(run())


def fill(cluster, names):
    for name in names:
        made = cluster.create(
            {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}}, "default"
        )
    return made["metadata"]["resourceVersion"]


def events(cluster, plural, version):
    query = {"watch": 1, "resourceVersion": version, "timeoutSeconds": 1, "allowWatchBookmarks": "true"}
    return [json.loads(line) for line in cluster.send("GET", cluster.path(plural), **query).data.splitlines()]


def test_an_old_watch_and_an_old_page_expire(tmp_path):
    def scenario(cluster):
        version = fill(cluster, "ab")
        more = cluster.request("GET", cluster.path("configmaps"), limit=1)["metadata"]["continue"]
        fill(cluster, "cdef")
        [event] = events(cluster, "configmaps", version)
        assert (event["type"], event["object"]["code"]) == ("ERROR", 410)
        with pytest.raises(Refused, match="410"):
            cluster.request("GET", cluster.path("configmaps"), **{"continue": more})

    on_forgetful_server(tmp_path, scenario)


def test_a_bookmark_moves_a_quiet_watch_forward(tmp_path):
    def scenario(cluster):
        earlier, latest = fill(cluster, "a"), fill(cluster, "bcd")
        [event] = events(cluster, "pods", earlier)
        assert (event["type"], event["object"]["metadata"]) == ("BOOKMARK", {"resourceVersion": latest})

    on_forgetful_server(tmp_path, scenario)
