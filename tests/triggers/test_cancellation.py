"""What a cancelled trigger leaves alone. tests/live/test_triggerer_loss.py has two real triggerers."""

from contextlib import closing

import msgspec
import pytest

from airflow_volcano import VolcanoHook
from airflow_volcano.lifecycle import blocking
from airflow_volcano.lifecycle.records import JobRef, Rules
from airflow_volcano.task.rules import rules_for_pod_group
from airflow_volcano.triggers.cancellation import is_to_stay
from tests.rig.cluster import wait_until
from tests.rig.jobs import FOREVER, phase_of

STATES = [None, "scheduled", "running", "up_for_retry", "success", "failed"]
GOING_ON = ["scheduled", "running", "up_for_retry"]


def stays_in(ref, rules):
    with closing(VolcanoHook()) as hook:
        return [state for state in STATES if blocking.run(is_to_stay(hook.client, ref, rules, state))]


def arguments(task):
    return msgspec.convert(task.trigger["job"], JobRef), msgspec.convert(task.trigger["rules"], Rules)


@pytest.mark.parametrize(
    ("action", "code", "states"),
    [
        ("delete_job", 0, GOING_ON),
        ("delete_succeeded_job", 0, GOING_ON),
        ("delete_succeeded_job", 3, STATES),
        ("keep_job", 0, STATES),
    ],
)
def test_an_ended_job_stays_for_its_worker_or_on_purpose(
    start_deferred, gate, cluster, namespace, action, code, states
):
    task = start_deferred(f"exit {code}", on_finish_action=action, env_vars=gate.env)
    task.stop_triggerer()
    gate.open()
    wait_until(lambda: phase_of(cluster, namespace, task.job_name()) in ("Completed", "Failed", "Terminated"))
    assert stays_in(*arguments(task)) == states


@pytest.mark.parametrize("action", ["delete_job", "keep_job"])
def test_a_running_job_stays_if_a_worker_is_to_come(start_deferred, action):
    """As when another copy of the trigger has handed over with an error."""
    task = start_deferred(FOREVER, on_finish_action=action)
    task.wait_for("] up")
    task.stop_triggerer()
    assert stays_in(*arguments(task)) == GOING_ON


def test_a_job_that_may_be_kept_and_can_not_be_read_stays_and_the_log_says_why(start_deferred, proxy):
    task = start_deferred(FOREVER, on_finish_action="keep_job")
    task.wait_for("] up")
    proxy.answer(403, method="GET", path="/jobs/[^/]+$", times=None)
    task.kill()
    task.wait_for("is left as it is")
    assert proxy.seen("DELETE") == []


@pytest.mark.rights("pod-groups")
@pytest.mark.parametrize(("cpu", "states"), [("10m", [*GOING_ON, "success"]), ("9000", GOING_ON)])
def test_a_pod_group_stays_for_its_members_once_it_is_let_in(connection, cluster, namespace, cpu, states):
    group = {
        "apiVersion": "scheduling.volcano.sh/v1beta1",
        "kind": "PodGroup",
        "metadata": {"name": "gang", "namespace": namespace},
        "spec": {"minMember": 1, "queue": "default", "minResources": {"cpu": cpu}},
    }
    with closing(VolcanoHook()) as hook:
        ref = JobRef.of(blocking.run(hook.client.create(group)))
    wanted = "Inqueue" if "success" in states else "Pending"
    wait_until(lambda: cluster.list("podgroups", namespace)[0].get("status", {}).get("phase") == wanted)
    assert stays_in(ref, rules_for_pod_group(None, 1, None)) == states
