"""What holds for every kind of job: kills, retries, and quota that is always given back."""

from datetime import timedelta
from functools import partial

import pytest

from tests.rig import kinds
from tests.rig.cluster import wait_until
from tests.rig.jobs import FOREVER
from tests.rig.kinds import ROOM

pytestmark = pytest.mark.rights("ray", "trainer", "shards", *(("spark", "kubeflow") if kinds.REAL else ()))

FIRST = {"try_number": 1, "max_tries": 2}
RETRY = {"try_number": 2, "max_tries": 2}
CLEARED = {"try_number": 2, "max_tries": 3}
#: The sandbox has no controller for Kubernetes' own Job.
SHARDS = pytest.param("shards", marks=pytest.mark.tiers("apiserver", "kubeconfig"))
KINDS = ["vcjob", "rayjob", "trainjob", SHARDS, *kinds.REAL]
also_old_kuberay = pytest.mark.parametrize("kind", [*KINDS, "rayjob-1.5"], indirect=True)


@pytest.fixture(params=[True, pytest.param(False, marks=pytest.mark.slow)], ids=["deferred", "blocking"])
def deferrable(request):
    return request.param


@pytest.fixture(params=KINDS)
def kind(request, cluster, namespace, connection):
    with kinds.running(request.param, cluster, namespace) as kind:
        yield kind


@pytest.fixture
def small_queue(queue):
    return queue(capability=ROOM)


@pytest.fixture
def start(kind, deferrable, small_queue):
    return partial(kind.start, deferrable=deferrable, queue_name=small_queue)


@pytest.fixture
def orphan(start):
    """A first try that submitted its job and was never heard of again."""

    def orphan(script, **arguments):
        first = start(script, FIRST, deferrable=True, **arguments)
        first.stop_triggerer()
        return first

    return orphan


@pytest.fixture
def uids(kind, cluster, namespace):
    return lambda: [job["metadata"]["uid"] for job in cluster.list(kind.plural, namespace)]


@pytest.fixture
def left(uids, cluster, namespace):
    return lambda: [*uids(), *cluster.leftovers(namespace)]


@pytest.fixture
def check_it_holds_nothing(cluster, namespace, small_queue, start_deferred):
    def check():
        assert {pod["status"]["phase"] for pod in cluster.list("pods", namespace)} <= {"Succeeded", "Failed"}
        # This takes the whole queue, and gives a controller the time to bring a PodGroup back.
        start_deferred("true", task_id="next", queue_name=small_queue, container_resources=ROOM).result()
        assert not [
            group for group in cluster.list("podgroups", namespace) if group["spec"].get("minResources")
        ]

    return check


@also_old_kuberay
def test_a_job_runs_in_its_queue_with_its_log_and_leaves_nothing(start, small_queue, left):
    task = start("echo answer=$((6 * 7))")
    task.result()
    assert "] answer=42" in task.log
    assert task.xcom["job_summary"]["queue"] == small_queue
    assert task.warnings == []
    assert left() == []


@pytest.mark.parametrize("kind", ["rayjob", "trainjob"], indirect=True)
def test_pods_that_request_nothing_are_given_a_request(kind, cluster, namespace):
    task = kind.start(FOREVER, deferrable=True, container_resources=None)
    task.wait_for("] up")
    pods = cluster.list("pods", namespace)
    task.kill()
    assert all(pod["spec"]["containers"][0]["resources"]["requests"] for pod in pods)


def test_a_failure_is_reported_and_leaves_nothing(start, left):
    error = start("exit 3").failure()
    assert "code 3" in str(error)
    assert left() == []


@pytest.mark.slow
def test_an_exit_code_can_skip_the_task(start):
    assert type(start("exit 3", skip_on_exit_code=3).failure()).__name__ == "AirflowSkipException"


def test_a_kill_removes_a_running_job(kind, start, left, cluster, namespace, small_queue):
    task = start(FOREVER)
    task.wait_for("] up")
    [group] = cluster.list("podgroups", namespace)
    # Spark's driver starts alone, and then creates the executors. Shards are no gang.
    gang = 1 if kind.plural in ("sparkapplications", "batchjobs") else 2
    assert (group["spec"]["queue"], group["spec"]["minMember"]) == (small_queue, gang)
    assert {pod["metadata"]["labels"]["task_id"] for pod in cluster.list("pods", namespace)} == {"job"}

    task.kill()
    wait_until(lambda: left() == [])


@pytest.mark.slow
def test_a_job_too_large_for_its_queue_says_so_and_a_kill_removes_it(start, queue, left):
    task = start(FOREVER, queue_name=queue(capability={"cpu": "40m"}))
    task.wait_for("[exceeds-queue]")
    task.kill()
    wait_until(lambda: left() == [])


@pytest.mark.slow
def test_a_kill_can_leave_the_job_running(start, uids, cluster, namespace):
    task = start(FOREVER, on_kill_action="keep_job")
    task.wait_for("] up")
    task.kill()
    assert uids() == [task.xcom["job_uid"]]
    assert {pod["status"]["phase"] for pod in cluster.list("pods", namespace)} <= {"Pending", "Running"}


def test_a_retry_adopts_the_live_job(orphan, start, gate, left):
    first = orphan("echo once", env_vars=gate.env)
    retry = start("echo once", RETRY, env_vars=gate.env)
    retry.wait_for("Adopted")
    gate.open()

    retry.result()
    assert retry.xcom["job_uid"] == first.xcom["job_uid"]
    assert left() == []


def test_a_retry_replaces_a_failed_job(start, uids):
    first = start("false", FIRST, on_finish_action="keep_job")
    first.failure()
    retry = start("false", RETRY, on_finish_action="keep_job")
    retry.failure()
    assert uids() == [retry.xcom["job_uid"]] != [first.xcom["job_uid"]]


def test_a_clear_replaces_the_live_job_even_under_a_fixed_name(orphan, start, uids, cluster, namespace):
    first = orphan(FOREVER, unique_name=False)
    wait_until(lambda: cluster.list("pods", namespace))
    cleared = start(FOREVER, CLEARED, unique_name=False)
    cleared.wait_for("] up")

    assert uids() == [cleared.xcom["job_uid"]] != [first.xcom["job_uid"]]
    assert {pod["metadata"]["labels"]["try_number"] for pod in cluster.list("pods", namespace)} == {"2"}
    cleared.kill()


@also_old_kuberay
@pytest.mark.parametrize("script", [pytest.param("true", marks=pytest.mark.slow), "false"])
def test_a_kept_job_holds_no_quota(start, script, uids, check_it_holds_nothing):
    task = start(script, on_finish_action="keep_job")
    task.result() if script == "true" else task.failure()
    assert uids() == [task.xcom["job_uid"]], task.log
    check_it_holds_nothing()


@pytest.mark.slow
@also_old_kuberay
def test_a_job_that_ran_out_of_time_is_stopped_and_kept(start, uids, check_it_holds_nothing):
    task = start(FOREVER, on_finish_action="keep_job", execution_timeout=timedelta(seconds=5))
    assert "ran out of time" in str(task.failure())
    assert uids() == [task.xcom["job_uid"]], task.log
    check_it_holds_nothing()


@pytest.mark.slow
def test_pods_that_kubernetes_refuses_fail_the_task_and_free_the_queue(kind, left, monkeypatch):
    monkeypatch.setenv("AIRFLOW__VOLCANO__FAULT_GRACE_SECONDS", "1")
    error = kind.start("true", pod_template={"serviceAccountName": "absent"}).failure()
    assert error.code == ("submission-failed" if kind.plural == "sparkapplications" else "pod-refused")
    assert "absent" in str(error)
    assert left() == []


def test_a_queue_that_is_missing_is_refused_at_once(kind, left):
    error = kind.start("true", queue_name="nowhere").failure()
    assert type(error).__name__ == "AirflowFailException"
    assert "nowhere" in str(error)
    assert left() == []
