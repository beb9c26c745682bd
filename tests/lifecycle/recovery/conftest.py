"""A sandbox with three nodes, whose loss is noticed soon."""

from contextlib import closing

import pytest

from airflow_volcano.sandbox import Sandbox
from tests.lifecycle.recovery.gang import Steered
from tests.rig.cluster import Cluster


@pytest.fixture(scope="module")
def sandbox():
    with Sandbox(nodes=3) as sandbox:
        yield sandbox


@pytest.fixture
def cluster(sandbox, monkeypatch):
    monkeypatch.setenv("AIRFLOW__VOLCANO__NODE_GRACE_SECONDS", "2")
    with closing(Cluster("sandbox", sandbox.kubeconfig)) as cluster:
        yield cluster
        for node in sandbox.nodes:
            sandbox.restore_node(node)


@pytest.fixture
def second_pod(cluster, namespace):
    """The name and the node of rank 1, once the task follows both ranks."""

    def second_pod(task, run=0):
        task.wait_for(lambda: task.log.count(f"] run {run}") == 2)
        pods = (pod for pod in cluster.list("pods", namespace) if "deletionTimestamp" not in pod["metadata"])
        pod = max(pods, key=lambda pod: pod["metadata"]["name"])
        return pod["metadata"]["name"], pod["spec"]["nodeName"]

    return second_pod


@pytest.fixture
def gang(tmp_path, cluster, namespace):
    return Steered(tmp_path, cluster, namespace)
