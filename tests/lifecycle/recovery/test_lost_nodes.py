"""A gang loses a node, or only seems to."""

import json
import time

import pytest

from tests.lifecycle.recovery.gang import COMPLETES, GANG, ONCE, VICTIM, faults
from tests.rig.cluster import wait_until
from tests.rig.jobs import role, vcjob

pytestmark = pytest.mark.tiers("sandbox")


@pytest.mark.parametrize("may_read_nodes", [True, False])
def test_a_lost_node_is_left_and_its_pod_is_not_waited_for(
    start, sandbox, second_pod, cluster, namespace, proxy, may_read_nodes
):
    if not may_read_nodes:
        proxy.answer(403, path="/nodes$", times=1000)
    term = {"matchExpressions": [{"key": "kubernetes.io/hostname", "operator": "Exists"}]}
    own = {
        "nodeAffinity": {
            "requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term, term]}
        }
    }
    task = start(ONCE, max_recoveries=1, pod_template={"affinity": own}, **GANG)
    pod, node = second_pod(task)
    sandbox.disconnect_node(node)
    task.result()

    assert faults(task) == [("node-lost", node), ("completed", None)]
    sent = json.loads(proxy.seen(method="POST", path="/jobs$")[-1].body)["spec"]["tasks"][0]["template"][
        "spec"
    ]
    kept_off = {**term, "matchFields": [{"key": "metadata.name", "operator": "NotIn", "values": [node]}]}
    # A node that is seen not to be ready needs no rule, and Karpenter would add no node for a pod with one.
    expected = [term if may_read_nodes else kept_off] * 2
    assert next(iter(sent["affinity"]["nodeAffinity"].values()))["nodeSelectorTerms"] == expected
    assert cluster.leftovers(namespace) == [f"pods/{pod}"]
    assert "they may still run" in task.log


@pytest.mark.parametrize("mode", ["ReadWriteOnce", "ReadWriteMany"])
def test_a_lost_pod_goes_by_force_if_it_keeps_a_volume_from_the_next_job(
    start_deferred, sandbox, second_pod, cluster, namespace, mode
):
    spec = {"accessModes": [mode], "resources": {"requests": {"storage": "1Gi"}}}
    claim = {"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": "data"}, "spec": spec}
    cluster.create(claim, namespace)
    volumes = [{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]
    task = start_deferred(ONCE, max_recoveries=1, volumes=volumes, **GANG)
    pod, node = second_pod(task)
    sandbox.disconnect_node(node)
    task.result()
    assert cluster.leftovers(namespace) == ([f"pods/{pod}"] if mode == "ReadWriteMany" else [])


def test_a_peer_that_dies_first_is_not_blamed_for_a_lost_node(
    start, sandbox, second_pod, cluster, namespace, tmp_path
):
    task = start(VICTIM.format(flag=tmp_path / "go"), max_recoveries=1, unique_name=False, **GANG)
    pod, node = second_pod(task)
    sandbox.lose_node(node, noticed=False)
    (tmp_path / "go").touch()
    wait_until(lambda: "deletionTimestamp" in cluster.get("pods", pod, namespace)["metadata"])
    sandbox.lose_node(node)
    task.result()
    assert faults(task) == [("node-lost", node), ("completed", None)]
    assert cluster.leftovers(namespace) == [], "the name is fixed, so the lost pod goes by force"


@pytest.mark.parametrize(
    "policies", [[], [{"event": "PodFailed", "action": "RestartJob"}]], ids=["no-policy", "restart"]
)
def test_a_lost_node_is_found_whatever_the_manifest_does_about_its_victim(
    start_deferred, sandbox, second_pod, tmp_path, proxy, policies
):
    manifest = vcjob(
        role("worker", VICTIM.format(flag=tmp_path / "go"), 2), policies=policies, plugins={"env": []}
    )
    task = start_deferred(manifest=manifest, max_recoveries=1)
    _, node = second_pod(task)
    sandbox.lose_node(node, noticed=False)
    (tmp_path / "go").touch()
    task.wait_for(lambda: "is Restarting" in task.log or proxy.seen(method="POST", path="/commands$"))
    sandbox.lose_node(node)
    task.result()
    assert faults(task) == [("node-lost", node), ("completed", None)]


@pytest.mark.parametrize("code", [0, 3])
def test_a_node_that_dies_between_an_exit_and_the_pods_phase_is_not_waited_for(
    start_deferred, sandbox, second_pod, cluster, namespace, tmp_path, code
):
    task = start_deferred(f"echo run 0; until [ -e {tmp_path}/go ]; do sleep 0.1; done", **GANG)
    name, node = second_pod(task)
    sandbox.lose_node(node, noticed=False)
    # The kubelet's last report.
    pod = cluster.get("pods", name, namespace)
    ago = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(time.time() - 60))
    pod["status"]["containerStatuses"][0]["state"] = {"terminated": {"exitCode": code, "finishedAt": ago}}
    cluster.request("PUT", cluster.path("pods", namespace, name, "status"), pod)
    (tmp_path / "go").touch()
    sandbox.lose_node(node)
    if code:
        assert task.failure().exit_code == code
    else:
        task.result()


def test_a_node_that_comes_back_in_time_costs_nothing(
    start_deferred, sandbox, second_pod, tmp_path, monkeypatch
):
    monkeypatch.setenv("AIRFLOW__VOLCANO__NODE_GRACE_SECONDS", "600")
    task = start_deferred(
        f"echo run 0; until [ -e {tmp_path}/go ]; do sleep 0.1; done", max_recoveries=1, **GANG
    )
    _, node = second_pod(task)
    sandbox.disconnect_node(node)
    task.wait_for(f"Not ready: node {node}")
    sandbox.restore_node(node)
    task.wait_for(f"Ready again: node {node}")
    (tmp_path / "go").touch()
    task.result()
    assert faults(task) == [("completed", None)]


def test_nothing_is_replaced_while_most_nodes_look_lost(
    start_deferred, sandbox, second_pod, tmp_path, monkeypatch
):
    monkeypatch.setenv("AIRFLOW__VOLCANO__NODE_GRACE_SECONDS", "5")
    task = start_deferred(
        f"echo run 0; until [ -e {tmp_path}/go ]; do sleep 0.1; done", max_recoveries=1, **GANG
    )
    second_pod(task)
    for node in reversed(sandbox.nodes):
        sandbox.disconnect_node(node)
    task.wait_for("nodes look lost at once")
    for node in sandbox.nodes:
        sandbox.restore_node(node)
    (tmp_path / "go").touch()
    task.result()
    assert faults(task) == [("completed", None)]


@pytest.mark.parametrize("may_read_nodes", [True, False])
def test_a_rebooted_node_is_used_again_if_the_gang_fits_nowhere_else(
    start_deferred, sandbox, second_pod, proxy, may_read_nodes
):
    if not may_read_nodes:
        proxy.answer(403, path="/nodes$", times=1000)
    pinned = {"nodeSelector": {"kubernetes.io/hostname": "node-2"}}
    task = start_deferred(ONCE, max_recoveries=1, pod_template=pinned, **GANG)
    second_pod(task)
    sandbox.lose_node("node-2", noticed=False)
    sandbox.restore_node("node-2")
    task.result()
    assert (faults(task)[0], task.xcom["job_summary"]["recoveries"]) == (("node-lost", "node-2"), 1)
    assert "fits nowhere without node node-2" in task.log


def test_a_lost_worker_is_found_although_only_the_chief_completes_the_job(
    start_deferred, sandbox, second_pod
):
    task = start_deferred(manifest=vcjob(role("chief", ONCE, policies=COMPLETES), role("worker", ONCE)))
    _, node = second_pod(task)
    sandbox.lose_node(node)
    assert (task.failure().code, task.error.node) == ("node-lost", node)


def test_without_the_right_to_read_nodes_a_gang_that_needs_them_all_gets_them_all(
    start_deferred, sandbox, proxy, monkeypatch
):
    monkeypatch.setenv("AIRFLOW__VOLCANO__FAULT_GRACE_SECONDS", "3")
    proxy.answer(403, path="/nodes$", times=1000)
    task = start_deferred(ONCE, max_recoveries=1, replicas=3, container_resources={"nvidia.com/gpu": 8})
    task.wait_for(lambda: task.log.count("] run 0") == 3)
    sandbox.lose_node("node-2", noticed=False)
    sandbox.restore_node("node-2")
    task.result()
    assert task.xcom["job_summary"]["recoveries"] == 1
