"""Which bad nodes a recovery keeps off, and for how long."""

from dataclasses import replace

import pytest

from airflow_volcano.diagnosis.avoidance import Avoidance, choose
from airflow_volcano.diagnosis.cause import Cause
from airflow_volcano.diagnosis.evidence import ClusterState
from airflow_volcano.diagnosis.waiting import why_waiting
from airflow_volcano.lifecycle.follow.deadlines import AVOID_SECONDS, Deadlines
from airflow_volcano.lifecycle.records import Rules
from airflow_volcano.spec.pods.node_rules import Taint
from tests.diagnosis.scene import START, Scene, nodes

GPUS = {"nvidia.com/gpu": 8}
TERM = {"matchExpressions": [{"key": "product", "operator": "In", "values": ["H100"]}]}
H100 = {
    "affinity": {
        "nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [TERM]}}
    }
}
RESERVED = {"taints": (Taint("team", "a", "NoSchedule"),)}


def pool(**changes):
    """Four nodes, n0 to n3."""
    return [replace(node, **changes.get(node.name, {})) for node in nodes(4, GPUS, {"product": "H100"})]


@pytest.mark.parametrize(
    ("replicas", "pod", "present", "expected"),
    [
        pytest.param(3, H100, pool(), Avoidance(("n0",)), id="a spare"),
        pytest.param(3, H100, pool(n3={"labels": {}}), Avoidance((), ("n0",)), id="spare of another product"),
        pytest.param(3, {}, pool(n3=RESERVED), Avoidance((), ("n0",)), id="tainted spare"),
        pytest.param(
            3, {"tolerations": [{"key": "team", "value": "a"}]}, pool(n3=RESERVED), Avoidance(("n0",))
        ),
        pytest.param(3, {}, pool(n3={"cordoned": True}), Avoidance((), ("n0",)), id="cordoned spare"),
        pytest.param(4, {}, pool()[1:], Avoidance(()), id="deleted"),
        pytest.param(4, {}, pool(n0={"not_ready_since": 1}), Avoidance(()), id="not ready"),
        pytest.param(4, {}, pool(n0=RESERVED), Avoidance(()), id="tainted for repair"),
        pytest.param(
            3, {}, [replace(n, **RESERVED) for n in pool()], Avoidance(("n0",)), id="added toleration"
        ),
        pytest.param(4, {}, None, Avoidance(("n0",)), id="no right"),
    ],
)
def test_a_node_is_avoided_if_it_could_be_chosen_and_the_gang_can_do_without(
    replicas, pod, present, expected
):
    assert choose(["n0"], Scene(replicas, GPUS).job, [pod], present) == expected


@pytest.mark.parametrize("code", ["cluster-full", "volume-unavailable", "topology-unsatisfied", "queue-full"])
def test_only_a_wait_for_nodes_ends_the_avoiding(code):
    scene, deadlines = Scene(), Deadlines(Rules(avoided=("n0",)))
    scene.pod(0, created=50)
    deadlines.note(Cause(code, ""), START + 60)
    limit = deadlines.next_limit(scene.job, scene.roster)
    expected = None if code == "queue-full" else (START + 50 + AVOID_SECONDS, "no-matching-node")
    assert (limit and (limit[0], limit[1].code)) == expected


def test_a_wait_is_explained_by_affinity_and_taints_and_says_whether_an_autoscaler_sees_it():
    scene, others = Scene(4, GPUS, pod=H100), ClusterState(pool(n3={"labels": {}}))
    scene.set_group("Pending")
    cause = why_waiting(scene.at(20), others)
    assert (cause.code, "An autoscaler won't help" in cause.remedy) == ("exceeds-cluster", True)
    scene.set_group("Inqueue")
    for index in range(4):
        words = "1 node(s) had untolerated taint {team: a}, 3 Insufficient nvidia.com/gpu."
        scene.pod(index, unschedulable=words)
    assert why_waiting(scene.at(20), others).remedy.endswith("if an autoscaler adds such nodes.")
    assert why_waiting(scene.at(20), ClusterState(pool(n3=RESERVED))).code == "untolerated-taint"
