"""200 shards on real Volcano, on several nodes that share this machine's files."""

import re
import threading
from collections import Counter
from contextlib import suppress

import pytest

from tests.rig.cluster import Refused, wait_until

pytestmark = [pytest.mark.tiers("kubeconfig"), pytest.mark.rights("shards"), pytest.mark.timeout(1200)]
SCRIPT = """i=$JOB_COMPLETION_INDEX; trap 'exit 143' TERM; echo $i >> /shared/started
[ $i != 17 ] || [ -e /shared/once ] || { touch /shared/once; echo "OSError: try again"; exit 1; }
[ $i.$AIRFLOW_CTX_TRY_NUMBER != 101.1 ] || { echo "ValueError: bad input"; exit 1; }
[ -e /shared/go ] || [ $i -lt 40 ] || until [ -e /shared/go ]; do sleep 0.2; done
echo $i >> /shared/finished"""


def test_one_bad_shard_costs_one_shard(start_deferred, cluster, namespace, queue, tmp_path):
    pod = {
        "volumes": [{"name": "shared", "hostPath": {"path": str(tmp_path)}}],
        "containers": [{"name": "base", "volumeMounts": [{"name": "shared", "mountPath": "/shared"}]}],
    }
    arguments = {
        "pod_template": {"spec": pod},
        "container_resources": {"cpu": "10m", "nvidia.com/gpu": 1},
        "queue_name": queue(capability={"nvidia.com/gpu": "12"}),
        "completions": 200,
        "parallelism": 16,
        "backoff_limit_per_index": 1,
    }
    placed, over = [], threading.Event()

    def on_nodes():
        live = cluster.list("pods", namespace, fields="status.phase!=Succeeded,status.phase!=Failed")
        return [pod for pod in live if pod["spec"].get("nodeName")]

    def watch():
        while not over.wait(0.5):
            # Volcano gives a pod's quota away as soon as that pod is told to stop.
            placed.append(sum("deletionTimestamp" not in pod["metadata"] for pod in on_nodes()))

    def lines(name):
        return Counter(map(int, (tmp_path / name).read_text().split())) if (tmp_path / name).exists() else {}

    threading.Thread(target=watch, daemon=True).start()
    first = start_deferred(SCRIPT, {"try_number": 1, "max_tries": 1}, **arguments)
    wait_until(lambda: sum(index >= 40 for index in lines("started")) == 12, 300)
    node = on_nodes()[0]["spec"]["nodeName"]
    drained = [pod for pod in on_nodes() if pod["spec"]["nodeName"] == node]
    cluster.patch("nodes", node, None, {"spec": {"unschedulable": True}})
    try:
        # As kubectl does, also the pods that have ended.
        for name in (
            p["metadata"]["name"] for p in cluster.list("pods", namespace, fields=f"spec.nodeName={node}")
        ):
            eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name}}
            with suppress(Refused):
                cluster.request("POST", cluster.path("pods", namespace, name, "eviction"), eviction)
        wait_until(lambda: all(pod["spec"]["nodeName"] != node for pod in on_nodes()))
        (tmp_path / "go").touch()
        wait_until(lambda: first.done, 900)
    finally:
        cluster.patch("nodes", node, None, {"spec": {"unschedulable": None}})
    assert "Shard 101 exited with code 1: ValueError: bad input" in str(first.failure())
    retry = start_deferred(SCRIPT, {"try_number": 2, "max_tries": 1}, **arguments)
    retry.result()
    over.set()
    print(first.log, first.error, retry.log, sep="\n")
    print(f"{lines('started').total()} runs, {len(drained)} drained, at most {max(placed)} pods on nodes")

    assert lines("finished") == Counter(range(200))
    assert lines("started").total() == 200 + 1 + 2 + len(drained)
    assert max(placed) == 12
    assert not re.search(r"\[unschedulable\]", first.log + retry.log)
    assert cluster.leftovers(namespace) == []
