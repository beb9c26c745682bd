"""An error of ours or of Airflow's ends no job. tests/live/ has real evictions and real outages."""

from datetime import timedelta

import pytest

from airflow_volcano import VolcanoJobOperator, VolcanoJobSensor, compat
from tests.rig.cluster import wait_until
from tests.rig.jobs import FOREVER, phase_of, role, vcjob
from tests.rig.tasks import TaskInstance, Try, starter

FIRST, RETRY = {"max_tries": 1}, {"max_tries": 1, "try_number": 2}
#: Too large for a termination message, so it is read from the log.
LARGE = """printf '"%080000d"' 7 > /airflow/xcom/return.json"""


@pytest.fixture(autouse=True)
def impatient(monkeypatch):
    monkeypatch.setenv("AIRFLOW__VOLCANO__API_RETRY_SECONDS", "1")


@pytest.fixture
def refused_keys(monkeypatch):
    """The XCom backend refuses these."""
    keys, push = set(), TaskInstance.xcom_push

    def xcom_push(ti, key, value):
        if key in keys:
            raise OSError("The XCom backend is away.")
        push(ti, key, value)

    monkeypatch.setattr(TaskInstance, "xcom_push", xcom_push)
    return keys


def test_a_task_that_is_stopped_just_after_it_submits_deletes_its_job_before_it_pushes_more(
    start, proxy, monkeypatch, cluster, namespace
):
    held, push = proxy.hold(method="POST", path="/jobs$"), TaskInstance.xcom_push
    task = start(FOREVER)
    task.wait_for(lambda: held.held)
    monkeypatch.setattr(TaskInstance, "xcom_push", lambda *a, **k: (push(*a, **k), task._worker.on_kill()))
    held.remove()
    assert task.failure().code == "killed"
    assert len(task.xcom) == 1
    assert cluster.leftovers(namespace) == []


def test_following_goes_on_after_nobody_could_look_up_the_connection(
    start_deferred, gate, monkeypatch, proxy
):
    task = start_deferred("true", env_vars=gate.env)
    task.stop_triggerer()
    with monkeypatch.context() as outage:
        outage.delenv("AIRFLOW_CONN_VOLCANO_DEFAULT")
        task.start_triggerer()
        task.wait_for(lambda: task.log.count("This worker can't reach it either") == 2)
    assert proxy.seen("DELETE") == []
    gate.open()
    task.result()
    assert len(proxy.seen("POST", "/jobs$")) == 1


def test_a_worker_follows_what_the_triggerer_can_not_and_then_defers_again(start_deferred, gate, proxy):
    task = start_deferred("true", env_vars=gate.env)
    task.stop_triggerer()
    task.trigger["rules"]["stand_in_seconds"] = 1
    task.trigger["version"] += 1
    task.start_triggerer()
    task.wait_for("This worker follows it for 1 s")
    task.wait_for(lambda: task.trigger["rules"]["stand_in_seconds"] == 2)
    gate.open()
    task.result()
    assert "is older than the worker's" in task.log


def test_a_worker_follows_a_sensors_job_if_the_triggerer_can_not(connection, gate, cluster, namespace):
    cluster.create(vcjob(role("worker", FOREVER), name="theirs"), namespace)
    sensor = Try(VolcanoJobSensor(task_id="s", name="theirs", deferrable=True))
    sensor.stop_triggerer()
    sensor.trigger["version"] += 1
    sensor.start_triggerer()
    sensor.wait_for(lambda: "is Running" in sensor.log.partition("so this worker does")[2])
    cluster.delete("jobs", "theirs", namespace)
    assert sensor.failure().code == "job-gone"


def test_a_job_that_can_not_be_read_for_a_while_runs_on(start, proxy, gate):
    refusal = proxy.answer(403, method="GET", path="/pods$", when=lambda _: proxy.seen("POST"), times=None)
    task = start("true", env_vars=gate.env)
    task.wait_for(lambda: refusal.hits >= 4)
    refusal.remove()
    gate.open()
    task.result()


def test_the_time_limit_holds_while_nobody_can_follow(start_deferred, monkeypatch):
    task = start_deferred(FOREVER, execution_timeout=timedelta(hours=1))
    task.stop_triggerer()
    task.trigger["rules"]["deadline"] = 1
    monkeypatch.delenv("AIRFLOW_CONN_VOLCANO_DEFAULT")
    task.start_triggerer()
    assert isinstance(task.failure(), compat.AirflowTaskTimeout)


@pytest.mark.parametrize("error", ["Trigger failure", "Trigger timeout"])
def test_a_job_that_succeeded_counts_although_its_trigger_sent_no_event(
    start_deferred, gate, cluster, namespace, error
):
    task = start_deferred("echo 42 > /airflow/xcom/return.json", env_vars=gate.env, do_xcom_push=True)
    task.stop_triggerer()
    gate.open()
    wait_until(lambda: phase_of(cluster, namespace, task.job_name()) == "Completed")
    assert task._fresh_operator().resume_execution("__fail__", {"error": error}, task._context) == 42
    assert cluster.leftovers(namespace) == []


@pytest.mark.skipif(compat.AIRFLOW < (3, 0), reason="Airflow 2 times a task out before it resumes")
def test_a_job_that_still_runs_when_airflow_times_its_trigger_out_is_deleted(
    start_deferred, cluster, namespace
):
    task = start_deferred(FOREVER)
    task.stop_triggerer()
    with pytest.raises(compat.AirflowTaskTimeout):
        task._fresh_operator().resume_execution("__fail__", {"error": "Trigger timeout"}, task._context)
    wait_until(lambda: cluster.leftovers(namespace) == [])


def test_xcom_that_is_refused_at_the_submission_is_pushed_at_the_end(start, gate, refused_keys):
    refused_keys.add("job_name")
    task = start("true", env_vars=gate.env)
    task.wait_for("config-missing")
    refused_keys.clear()
    gate.open()
    task.result()
    assert {"job_name", "job_namespace", "job_uid", "job_summary"} <= task.xcom.keys()


@pytest.mark.parametrize("fault", ["push", "read"])
def test_work_runs_once_if_its_result_can_not_be_read_or_stored(
    start, proxy, refused_keys, cluster, namespace, fault
):
    refusal = proxy.answer(503, path="/log$", times=None if fault == "read" else 0)
    refused_keys.update(["job_summary"] if fault == "push" else [])
    first = start(LARGE, FIRST, do_xcom_push=True, get_logs=False)
    first.failure()
    assert "as it is for the next try" in first.log

    refusal.remove()
    refused_keys.clear()
    assert len(start(LARGE, RETRY, do_xcom_push=True, get_logs=False).result()) == 80_000
    assert len(proxy.seen("POST", "/jobs$")) == 1
    assert cluster.leftovers(namespace) == []


def test_a_timeout_after_the_job_has_succeeded_leaves_it_to_the_retry(start, proxy, monkeypatch):
    push = TaskInstance.xcom_push

    def slow_push(ti, key, value):
        if (key, ti.try_number) == ("job_summary", 1):
            raise compat.AirflowTaskTimeout("Airflow's alarm has rung.")
        push(ti, key, value)

    monkeypatch.setattr(TaskInstance, "xcom_push", slow_push)
    assert isinstance(start("true", FIRST).failure(), compat.AirflowTaskTimeout)
    start("true", RETRY).result()
    assert len(proxy.seen("POST", "/jobs$")) == 1


@pytest.mark.parametrize(
    ("state", "deletes"),
    [("running", 0), ("up_for_retry", 0), ("queued", 0), ("restarting", 1), ("failed", 1)],
)
def test_a_signal_deletes_the_job_only_after_a_mark_or_a_clear(
    connection, proxy, monkeypatch, state, deletes
):
    """After missed heartbeats, Airflow schedules the retry first and signals the worker then."""
    task = starter(deferrable=False)(FOREVER, FIRST)
    task.wait_for("] up")
    monkeypatch.setattr(compat, "is_scheduled", lambda ti: True)
    monkeypatch.setattr(compat, "task_state", lambda *ids: state)
    task.kill()
    assert bool(proxy.seen("DELETE", "/jobs/")) == deletes


def test_with_no_try_left_an_error_leaves_no_job(start_deferred, refused_keys, cluster, namespace):
    refused_keys.add("job_summary")
    assert "XCom backend" in str(start_deferred("true").failure())
    assert cluster.leftovers(namespace) == []


def test_a_retry_that_fails_while_it_adopts_leaves_the_job(start_deferred, gate, proxy):
    start_deferred("true", {"max_tries": 2}, env_vars=gate.env).stop_triggerer()
    proxy.answer(403, method="GET", path="/jobs/", times=None)
    retry = start_deferred("true", {"max_tries": 2, "try_number": 2}, env_vars=gate.env)
    retry.failure()
    assert "Adopted" in retry.log
    assert proxy.seen("DELETE") == []


def test_a_success_that_the_first_release_saved_is_not_run_again(connection, proxy, namespace):
    saved = {
        "retries": 1,
        "max_tries": 1,
        "try_number": 1,
        "job": {"namespace": namespace, "name": "job-abc", "uid": "gone", "kind": "Job"},
        "summary": {"phase": "Completed", "queue": "default"},
        "value": 42,
        "types": {},
    }

    class Store(dict):
        def set(self, key, value, **_):
            self[key] = value

    context = {"task_state_store": Store(volcano_receipt=saved)}
    operator = VolcanoJobOperator(task_id="job", image="busybox:1.36", cmds=["true"], retries=1)
    assert Try(operator, context, **RETRY).result() == 42
    assert proxy.seen("POST", "/jobs$") == []
    Try(operator, context, try_number=2, max_tries=2).result()
    assert len(proxy.seen("POST", "/jobs$")) == 1


def test_a_task_that_resumes_waits_until_its_templates_can_be_rendered(start_deferred):
    errors = []

    def variable():
        if errors:
            raise errors.pop()
        return "true"

    operator = VolcanoJobOperator(task_id="job", image="busybox:1.36", cmds=["{{ var() }}"], deferrable=True)
    task = Try(operator, {"var": variable})
    task.stop_triggerer()
    task.ti.next_method = "execute_complete"
    errors.append(OSError("The secrets backend is away."))
    task.start_triggerer()
    task.result()
    assert "Could not render a template" in task.log
