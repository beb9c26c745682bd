"""What a try keeps from one job to the next, and what a kill between them leaves."""

import time

import pytest

from tests.lifecycle.recovery.gang import ALWAYS, GANG, ONCE, faults
from tests.rig.cluster import wait_until
from tests.rig.jobs import role, running_pods, vcjob

pytestmark = pytest.mark.tiers("sandbox")


def test_the_budget_is_spent_one_fault_at_a_time(start_deferred, cluster, namespace, second_pod):
    task = start_deferred(ALWAYS, max_recoveries=1, **GANG)
    for run in range(2):
        cluster.delete("pods", second_pod(task, run)[0], namespace)
    error = task.failure()
    assert (error.code, task.xcom["job_summary"]["recoveries"]) == ("pod-deleted", 1)
    assert "used all of its max_recoveries=1" in str(error)
    assert cluster.leftovers(namespace) == []


def test_a_triggerer_that_restarts_during_a_recovery_carries_it_on(
    start_deferred, sandbox, second_pod, proxy
):
    task = start_deferred(ONCE, max_recoveries=1, **GANG)
    _, node = second_pod(task)
    paused = proxy.hold(method="GET", path="/podgroups$", when=lambda sent: "Recovery 1" in task.log)
    sandbox.drain_node(node)
    task.wait_for(lambda: paused.hits)
    task.stop_triggerer()
    paused.remove()
    stopped_at = time.time()
    task.start_triggerer()
    task.result()
    assert faults(task) == [("evicted", node), ("completed", None)]
    assert task.xcom["job_summary"]["submissions"][0]["ended_at"] < stopped_at


@pytest.fixture
def with_data():
    """A job with a claim of Volcano's making and a companion, which notes each run in the claim."""
    script = 'echo >> "$DATA/runs"; echo "runs=$(wc -l < "$DATA/runs") $GREETING"; ' + ONCE.replace(
        "= 0 ]", "-lt 2 ]"
    )
    job = vcjob(role("worker", script), policies=[{"event": "PodEvicted", "action": "TerminateJob"}])
    claim = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Mi"}}}
    job["spec"]["volumes"] = [{"mountPath": "/data", "volumeClaim": claim}]
    container = job["spec"]["tasks"][0]["template"]["spec"]["containers"][0]
    container |= {
        "env": [{"name": "DATA", "value": "/data"}],
        "envFrom": [{"configMapRef": {"name": "settings"}}],
    }
    settings = {
        "apiVersion": "v1",
        "kind": "ConfigMap",
        "metadata": {"name": "settings"},
        "data": {"GREETING": "hi"},
    }
    return [settings, job]


def data_in(cluster, namespace):
    claims, settings = (
        cluster.list("persistentvolumeclaims", namespace),
        cluster.get("configmaps", "settings", namespace),
    )
    return [obj["metadata"]["uid"] for obj in (*claims, settings) if obj]


def test_a_claim_and_a_companion_last_for_the_whole_try(start, with_data, sandbox, cluster, namespace):
    task = start(manifest=with_data, max_recoveries=2)
    seen = []
    for run in range(2):
        task.wait_for(f"] run {run}")
        seen.append(data_in(cluster, namespace))
        sandbox.preempt(f"{task.xcom['job_name']}-worker-0", namespace)
    task.result()
    assert "] runs=3 hi" in task.log
    assert seen[0] == seen[1]
    wait_until(lambda: data_in(cluster, namespace) == [])


@pytest.mark.parametrize(
    "moment",
    [
        {"method": "PATCH", "path": "/persistentvolumeclaims/"},
        {"method": "DELETE", "path": "/jobs/"},
        {"method": "POST", "path": "/jobs$"},
        {"method": "PATCH", "path": "/configmaps/", "when": lambda sent: b'"kind"' in sent.body},
    ],
    ids=["claim-is-released", "old-job-is-deleted", "new-job-is-created", "companion-is-handed-on"],
)
def test_a_kill_at_any_moment_of_a_recovery_leaves_nothing(
    start, with_data, sandbox, cluster, namespace, proxy, moment
):
    task = start(manifest=with_data, max_recoveries=1)
    task.wait_for("] run 0")
    held = proxy.hold(forwarded=True, times=1, **moment)
    sandbox.preempt(f"{task.job_name()}-worker-0", namespace)
    task.wait_for(lambda: held.hits)
    task._worker.on_kill()
    assert task.failure().code == "killed"
    wait_until(lambda: [*cluster.leftovers(namespace), *data_in(cluster, namespace)] == [])


def test_every_container_knows_its_task_and_what_the_user_set_stands(start_deferred, cluster, namespace):
    own = {"AIRFLOW_CTX_DAG_ID": "mine", "CHECKPOINTS": "ckpt/$(AIRFLOW_VOLCANO_TASK_KEY)"}
    script = 'echo "$AIRFLOW_CTX_DAG_ID $AIRFLOW_CTX_DAG_RUN_ID $CHECKPOINTS"; sleep 600 & wait'
    task = start_deferred(script, {"run_id": "a$(HOME)$$"}, env_vars=own, framework="pytorch")
    [pod] = running_pods(cluster, namespace, 1)
    task.wait_for(f"] mine a$(HOME)$$ ckpt/{pod['metadata']['labels']['airflow-volcano/task-instance']}")
    assert {"name": "airflow-volcano-shm", "emptyDir": {"medium": "Memory"}} in pod["spec"]["volumes"]
    task.kill()


def test_a_new_job_that_is_refused_keeps_the_claim_and_the_summary(
    start_deferred, with_data, sandbox, cluster, namespace, proxy
):
    task = start_deferred(manifest=with_data, max_recoveries=1, on_finish_action="keep_job")
    task.wait_for("] run 0")
    proxy.answer(403, method="POST", path="/jobs$")
    sandbox.preempt(f"{task.job_name()}-worker-0", namespace)
    task.failure()
    assert faults(task)[0][0] == "preempted"
    [claim] = cluster.list("persistentvolumeclaims", namespace)
    assert f"Claim {claim['metadata']['name']} is kept" in task.log


def test_a_claim_that_outlives_a_refused_job_is_named(
    start_deferred, with_data, sandbox, cluster, namespace, proxy
):
    task = start_deferred(manifest=with_data, max_recoveries=1, on_finish_action="delete_job")
    task.wait_for("] run 0")
    proxy.answer(403, method="POST", path="/jobs$")
    proxy.answer(403, method="DELETE", path="/persistentvolumeclaims/")
    sandbox.preempt(f"{task.job_name()}-worker-0", namespace)
    task.failure()
    [claim] = cluster.list("persistentvolumeclaims", namespace)
    assert f"{claim['metadata']['name']} is left with no job to own it" in task.log
    assert len(data_in(cluster, namespace)) == 1
