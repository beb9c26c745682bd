"""One job for each task instance, through retries and clears. tests/live/ does the same with real kills."""

import pytest

from airflow_volcano.spec.identity import SPEC_HASH, SPEC_HASH_FORMAT
from tests.rig.cluster import wait_until
from tests.rig.jobs import FOREVER, phase_of, role, running_pods, vcjob

FIRST = {"try_number": 1, "max_tries": 2}
RETRY = {"try_number": 2, "max_tries": 2}
CLEARED = {"try_number": 2, "max_tries": 3}


@pytest.fixture
def orphan(start_deferred):
    """A first try that submitted its job and was never heard of again."""

    def orphan(*args, **arguments):
        first = start_deferred(*args, ti=FIRST, **arguments)
        first.stop_triggerer()
        return first

    return orphan


def test_a_retry_adopts_the_live_job(orphan, start, gate, proxy):
    first = orphan("echo once", env_vars=gate.env)
    retry = start("echo once", RETRY, env_vars=gate.env)
    retry.wait_for("Adopted")
    gate.open()

    retry.result()
    assert retry.xcom["job_uid"] == first.xcom["job_uid"]
    assert len(proxy.seen("POST", "/jobs$")) == 1


def test_a_retry_adopts_a_job_whose_hash_has_an_older_format_and_says_so(
    orphan, start, gate, cluster, namespace
):
    first = orphan("echo once", env_vars=gate.env)
    released = {SPEC_HASH: "rsx3k5x73nr36aeq4z3nkobw2ja3zfpl", SPEC_HASH_FORMAT: None}
    cluster.patch("jobs", first.job_name(), namespace, {"metadata": {"annotations": released}})
    retry = start("echo once", RETRY, env_vars=gate.env)
    retry.wait_for("the format of another release")
    gate.open()

    retry.result()
    assert retry.xcom["job_uid"] == first.xcom["job_uid"]


def test_a_retry_adopts_the_job_though_a_template_now_gives_other_text(orphan, start, gate, proxy):
    script = "echo try {{ ti.try_number }}"
    orphan(script, env_vars=gate.env)
    retry = start(script, RETRY, env_vars=gate.env)
    retry.wait_for("arguments have changed")
    gate.open()

    retry.result()
    assert "] try 1" in retry.log
    assert proxy.seen("POST", "/jobs$")[1:] == []


def test_a_retry_uses_the_result_of_a_job_that_succeeded(orphan, start_deferred, gate, cluster, namespace):
    arguments = {"script": "echo 42 > /airflow/xcom/return.json", "env_vars": gate.env, "do_xcom_push": True}
    first = orphan(**arguments)
    gate.open()
    wait_until(lambda: phase_of(cluster, namespace, first.job_name()) == "Completed")

    retry = start_deferred(ti=RETRY, **arguments)
    assert retry.result() == 42
    assert retry.xcom["job_uid"] == first.xcom["job_uid"]


def test_a_clear_that_crosses_the_deferral_gives_one_fresh_job(
    orphan, start_deferred, gate, cluster, namespace
):
    """Airflow then starts the new try as if it resumed the old one."""
    first = orphan("echo once", env_vars=gate.env)
    second = start_deferred("echo once", {**CLEARED, "next_kwargs": {}}, env_vars=gate.env)
    assert second.job_name() != first.job_name()
    gate.open()
    second.result()
    wait_until(lambda: cluster.leftovers(namespace) == [])


def test_a_clear_that_crosses_the_event_does_not_inherit_the_verdict(start_deferred):
    first = start_deferred("true", FIRST)
    first.result()
    second = start_deferred("exit 3", {**CLEARED, "next_kwargs": first.resumed_with})
    assert "code 3" in str(second.failure())


def test_a_retry_replaces_a_failed_job(start_deferred, cluster, namespace):
    first = start_deferred("false", FIRST, on_finish_action="keep_job")
    first.failure()
    retry = start_deferred("false", RETRY, on_finish_action="keep_job")
    retry.failure()
    assert [job["metadata"]["uid"] for job in cluster.list("jobs", namespace)] == [retry.xcom["job_uid"]]
    assert retry.xcom["job_uid"] != first.xcom["job_uid"]


@pytest.mark.parametrize(
    ("ti", "why"), [(CLEARED, "was cleared"), (FIRST, "same id")], ids=["clear", "DAG run made again"]
)
def test_the_old_job_and_its_pods_go_before_the_new_one_comes(
    orphan, start_deferred, cluster, namespace, ti, why
):
    first = orphan(FOREVER)
    old_pod = running_pods(cluster, namespace, 1)[0]["metadata"]["uid"]
    second = start_deferred(FOREVER, ti)
    second.job_name()

    assert why in second.log
    assert [job["metadata"]["uid"] for job in cluster.list("jobs", namespace)] == [second.xcom["job_uid"]]
    assert second.xcom["job_uid"] != first.xcom["job_uid"]
    assert old_pod not in [pod["metadata"]["uid"] for pod in cluster.list("pods", namespace)]
    second.kill()


def test_an_old_try_that_wakes_up_leaves_a_namesake_alone(orphan, start_deferred, cluster, namespace):
    fixed = {"name": "fixed", "unique_name": False}
    first = orphan(FOREVER, **fixed)
    second = start_deferred(FOREVER, CLEARED, **fixed)
    second.wait_for("] up")

    first.start_triggerer()
    assert first.failure().code == "job-gone"
    assert cluster.get("jobs", "fixed", namespace)["metadata"]["uid"] == second.xcom["job_uid"]
    assert len(cluster.list("podgroups", namespace)) == 1
    second.kill()


def test_an_old_try_lets_go_of_a_job_that_a_retry_adopted(start, proxy):
    first = start(FOREVER, FIRST)
    first.wait_for("] up")
    retry = start(FOREVER, RETRY)
    assert first.failure().code == "superseded"
    assert proxy.seen("DELETE") == []
    retry.wait_for("is Running")
    retry.kill()


def test_a_name_that_another_task_holds_is_an_error(start_deferred, cluster, namespace):
    theirs = cluster.create(vcjob(role("worker", FOREVER), name="shared"), namespace)
    error = start_deferred("true", name="shared", unique_name=False).failure()
    assert "is not this task's" in str(error)
    assert cluster.get("jobs", "shared", namespace)["metadata"]["uid"] == theirs["metadata"]["uid"]


def test_two_installations_share_a_namespace_in_peace(start_deferred, monkeypatch, cluster, namespace):
    staging = start_deferred(FOREVER, FIRST)
    staging.wait_for("] up")
    monkeypatch.setenv("AIRFLOW__VOLCANO__INSTANCE_NAME", "production")
    start_deferred("true", CLEARED).result()

    assert [job["metadata"]["uid"] for job in cluster.list("jobs", namespace)] == [staging.xcom["job_uid"]]
    staging.kill()


def test_a_triggerers_restart_deletes_nothing(start_deferred, gate, proxy):
    task = start_deferred("true", env_vars=gate.env)
    task.wait_for("config-missing")
    task.stop_triggerer()
    assert proxy.seen("DELETE") == []
    gate.open()
    task.start_triggerer()
    task.result()
