"""A real kubelet evicts a pod for its own memory or disk.

TIGHT_NODE names a node whose `evictionHard` thresholds, for memory.available and nodefs.available, are less
than 3 GiB away. Give it a short `evictionPressureTransitionPeriod`, since each test waits that out.
"""

import os

import pytest

from tests.rig.cluster import wait_until

pytestmark = [pytest.mark.slow, pytest.mark.tiers("kubeconfig"), pytest.mark.timeout(900)]

GROW = """
import sys, time

held = []
for step in range(60):
    block = b"x" * (50 << 20)
    if sys.argv[1] == "memory":
        held.append(block)
    else:
        with open(f"{sys.argv[1]}/{step}", "wb") as file:
            file.write(block)
    time.sleep(0.3)
time.sleep(600)
"""


@pytest.fixture
def evicted(start, cluster, namespace):
    def evicted(where, scratch, **arguments):
        mount = {"name": "base", "volumeMounts": [{"name": "scratch", "mountPath": "/scratch"}]}
        task = start(
            f'exec python -c "$PROGRAM" {where}',
            image="python:3.11-slim",
            env_vars={"PROGRAM": GROW},
            pod_template={"containers": [mount], "volumes": [{"name": "scratch", "emptyDir": scratch}]},
            container_resources={"requests": {"cpu": "100m", "memory": "200Mi"}},
            max_recoveries=20,
            deferrable=True,
            **arguments,
        )
        wait_until(lambda: task.done or "Recovery 1 of" in task.log, 600)
        if not task.done:
            task.kill()
        print(task.log, task.error, sep="\n")
        (job,) = task.xcom["job_summary"]["submissions"]
        assert (job["code"], job["fault"]["fault_class"], job["fault"]["bad_nodes"]) == ("evicted", "job", [])
        wait_until(lambda: cluster.leftovers(namespace) == [])
        return str(task.failure())

    return evicted


@pytest.mark.skipif("TIGHT_NODE" not in os.environ, reason="NOT TESTED: $TIGHT_NODE is not set")
@pytest.mark.parametrize(
    ("where", "resource"),
    [("memory", "memory"), ("/tmp", "ephemeral-storage"), ("/scratch", "ephemeral-storage")],
    ids=["memory", "container-disk", "scratch-volume"],
)
def test_a_pod_that_fills_its_node_is_not_recovered_and_blames_no_node(evicted, cluster, where, resource):
    node = os.environ["TIGHT_NODE"]
    wait_until(lambda: not cluster.get("nodes", node)["spec"].get("taints"), 400)
    report = evicted(where, {}, node_selector={"kubernetes.io/hostname": node})
    assert f"for using more {resource} than it requested" in report.partition("\n")[0]


def test_nor_is_one_that_passes_its_volumes_limit(evicted):
    assert "for using more disk than its limit" in evicted("/scratch", {"sizeLimit": "100Mi"})
