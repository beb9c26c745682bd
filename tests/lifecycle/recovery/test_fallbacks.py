"""A gang that can't start takes the first alternative that has room."""

import json
from contextlib import closing

import pytest

from airflow_volcano import VolcanoJobOperator
from airflow_volcano.errors import SpecError
from airflow_volcano.lifecycle.follow import fallbacks
from airflow_volcano.sandbox import Sandbox
from tests.lifecycle.recovery.gang import GANG, ONCE, faults
from tests.rig.cluster import Cluster, wait_until
from tests.rig.jobs import FOREVER, role, running_pods, vcjob

pytestmark = pytest.mark.tiers("sandbox")
SAY = 'echo "key $AIRFLOW_VOLCANO_TASK_KEY, recovery $AIRFLOW_VOLCANO_RECOVERY"'


@pytest.fixture(autouse=True)
def _look_often(monkeypatch):
    monkeypatch.setattr(fallbacks, "LOOK_EVERY", 0.2)
    monkeypatch.setattr(fallbacks, "FRESH_SECONDS", 0.1)


@pytest.fixture
def occupy(cluster, namespace):
    def occupy(queue, gpus, name="holder", **pod):
        task = role("holder", FOREVER, pod=pod)
        task["template"]["spec"]["containers"][0]["resources"] = {"limits": {"nvidia.com/gpu": str(gpus)}}
        before = len(cluster.list("pods", namespace))
        cluster.create(vcjob(task, name=name, queue=queue), namespace)
        running_pods(cluster, namespace, before + 1)
        return queue

    return occupy


@pytest.fixture
def elsewhere(monkeypatch):
    """A second cluster, under the connection `elsewhere`."""
    with Sandbox() as sandbox, closing(Cluster("sandbox", sandbox.kubeconfig)) as cluster:
        extra = {"kube_config_path": str(sandbox.kubeconfig), "namespace": "default"}
        monkeypatch.setenv("AIRFLOW_CONN_ELSEWHERE", json.dumps({"conn_type": "volcano", "extra": extra}))
        yield cluster


def gpus(count):
    return {"capability": {"nvidia.com/gpu": str(count)}}


def choices(task):
    return [(each["alternative"], each["code"]) for each in task.xcom["job_summary"]["submissions"]]


def test_the_first_fallback_with_room_runs_under_the_same_key(start, queue, occupy, sandbox):
    events, full, spot = [], occupy(queue(**gpus(4)), 1), queue(**gpus(4))
    hostname = {"kubernetes.io/hostname": sandbox.nodes[2]}
    occupy("default", 6, "crowd", nodeSelector=hostname)
    options = [
        {"replicas": 3},
        {"queue_name": "absent"},
        {"queue_name": spot, "node_selector": hostname},
        {"queue_name": spot},
    ]
    task = start(
        SAY,
        **GANG,
        queue_name=full,
        fallbacks=options,
        fallback_after_seconds=1,
        on_event_callback=lambda c: events.append(c["volcano_event"]),
    )
    task.result()
    summary = task.xcom["job_summary"]
    assert choices(task) == [(0, "withdrawn"), (4, "completed")]
    assert (summary["queue"], summary["recoveries"], summary["down_seconds"]) == (spot, 0, 0)
    assert task.log.count(f"key {task.xcom['task_key']}, recovery 0") == 2
    assert [(event.kind, f"fallback 4 (queue {spot})" in event.message) for event in events] == [
        ("fallback", True)
    ]
    assert "There is no queue absent" in task.log


def test_a_job_keeps_its_place_until_a_fallback_has_room(start_deferred, queue, occupy, cluster, namespace):
    full, spot = occupy(queue(**gpus(4)), 1), occupy(queue(**gpus(4)), 1, "other")
    task = start_deferred(
        SAY, **GANG, queue_name=full, fallbacks=[{"queue_name": spot}], fallback_after_seconds=0.1
    )
    task.wait_for("No fallback has room")
    assert cluster.get("jobs", task.job_name(), namespace)["status"]["state"]["phase"] == "Pending"
    cluster.delete("jobs", "other", namespace)
    task.result()
    assert choices(task) == [(0, "withdrawn"), (1, "completed")]


def test_a_job_that_has_its_nodes_is_never_withdrawn_and_a_bug_tries_no_fallback(start_deferred, queue):
    task = start_deferred(
        "sleep 3; exit 3", **GANG, fallbacks=[{"queue_name": queue()}], fallback_after_seconds=1.5
    )
    assert task.failure().exit_code == 3
    assert choices(task) == [(0, "job-terminated")]


def test_a_gang_that_can_never_fit_does_not_wait_and_a_recovery_starts_from_the_first_choice(
    start_deferred, queue, sandbox, namespace, cluster
):
    small = queue(**gpus(2))
    task = start_deferred(ONCE, **GANG, queue_name=small, fallbacks=[{"replicas": 1}], max_recoveries=1)
    task.wait_for("] run 0")
    cluster.patch("queues", small, None, {"spec": gpus(4)})
    sandbox.preempt(f"{task.xcom['job_name']}-worker-0", namespace)
    task.result()
    assert choices(task) == [(0, "withdrawn"), (1, "preempted"), (0, "completed")]
    assert (task.xcom["job_summary"]["recoveries"], task.log.count("] run 1")) == (1, 2)
    assert faults(task)[-1] == ("completed", None)


@pytest.mark.parametrize("then", ["kill", "retry", "clear"])
def test_a_job_on_another_cluster_is_the_tasks_only_one(
    start, queue, elsewhere, cluster, namespace, tmp_path, then
):
    script = f"echo up; until [ -e {tmp_path}/end ]; do sleep 0.1; done"
    arguments = {
        **GANG,
        "queue_name": queue(**gpus(2)),
        "fallbacks": [{"volcano_conn_id": "elsewhere", "queue_name": "default"}],
    }
    first = start(script, ti={"max_tries": 1}, **arguments)
    first.wait_for(lambda: first.log.count("] up") == 2)
    assert (len(elsewhere.list("jobs", "default")), cluster.leftovers(namespace)) == (1, [])
    if then == "kill":
        first.kill()
    else:
        second = start(script, ti={"try_number": 2, "max_tries": 1 if then == "retry" else 3}, **arguments)
        second.wait_for("Adopted job default/" if then == "retry" else "Removing job default/")
        (tmp_path / "end").touch()
        second.result()
        assert choices(second) == [(0, "withdrawn")] * (then == "clear") + [(1, "completed")]
    wait_until(lambda: elsewhere.leftovers("default") + cluster.leftovers(namespace) == [])


@pytest.mark.parametrize(
    ("given", "problem"),
    [
        ({"queue_name": "spot"}, "must be a list of dicts"),
        (["spot"], r"fallbacks\[0\]: must be a dict"),
        (
            [{"queue_name": "spot"}, {"queue": "spot"}],
            r"fallbacks\[1\]: a fallback can't replace queue\. .* queue_name",
        ),
        ([{"replicas": 0}], r"fallbacks\[0\]: replicas: must be a whole number"),
        ([{"container_resources": {"memory": "4GB"}}], r"fallbacks\[0\]: .*4GB"),
        ([{"queue_name": "spot"}] * 17, "at most 16"),
    ],
)
def test_each_fallback_is_checked_when_the_dag_is_parsed(given, problem):
    with pytest.raises(SpecError, match=problem):
        VolcanoJobOperator(task_id="job", image="trainer:1", fallbacks=given)


def test_a_fallback_may_be_a_template(start_deferred, queue):
    spot = queue()
    task = start_deferred(
        SAY, **GANG, queue_name=queue(**gpus(2)), fallbacks=[{"queue_name": f"{{{{ '{spot}' }}}}"}]
    )
    task.result()
    assert task.xcom["job_summary"]["queue"] == spot


def test_a_first_choice_that_takes_no_job_is_passed_over(start_deferred, queue):
    task = start_deferred("true", queue_name="absent", fallbacks=[{"queue_name": (spare := queue())}])
    task.result()
    assert task.xcom["job_summary"]["queue"] == spare
    assert "The task's first choice can't take the job. Queue absent does not exist" in task.log


def test_a_gang_that_has_run_stays_with_its_claims(start_deferred, queue, elsewhere):
    claim = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Mi"}}}
    task = start_deferred(
        '[ "$AIRFLOW_VOLCANO_RECOVERY" = 1 ] || exit 75',
        **GANG,
        overrides={"spec": {"volumes": [{"mountPath": "/data", "volumeClaim": claim}]}},
        queue_name=queue(**gpus(1)),
        fallbacks=[{"volcano_conn_id": "elsewhere", "queue_name": "default"}],
        max_recoveries=1,
        recover_on_exit_code=75,
    )
    task.result()
    assert [each["alternative"] for each in task.xcom["job_summary"]["submissions"]] == [0, 1, 1]
