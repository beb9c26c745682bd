"""An API server having a bad day."""

import asyncio
import time

import pytest

from airflow_volcano import VolcanoJobTrigger, compat
from tests.rig.cluster import wait_until
from tests.rig.jobs import FOREVER, phase_of


def test_a_create_rides_out_every_passing_fault_and_makes_one_job(start, proxy, cluster, namespace):
    create = {"method": "POST", "path": "/jobs$"}
    proxy.answer(429, retry_after=1, **create)
    proxy.answer(503, **create)
    proxy.reset(**create)
    proxy.lose_reply(**create)

    task = start("true", on_finish_action="keep_job")
    task.result()
    attempts = proxy.seen(**create)
    assert attempts[1].at - attempts[0].at >= 1, "Retry-After is honoured"
    assert attempts[-1].status == 409
    assert [job["metadata"]["uid"] for job in cluster.list("jobs", namespace)] == [task.xcom["job_uid"]]


@pytest.mark.parametrize("status", [400, 403, 422])
def test_other_refusals_are_not_repeated(start_deferred, proxy, cluster, namespace, status):
    proxy.answer(status, method="POST", times=None)
    error = start_deferred("true").failure()
    assert f"{status}" in str(error)
    assert isinstance(error, compat.AirflowFailException) == (status != 403)
    assert len(proxy.seen("POST")) == 1
    assert cluster.leftovers(namespace) == []


@pytest.mark.parametrize("fault", ["cut_streams", "close_streams", "expire_streams", "silence_streams"])
def test_a_job_that_ends_behind_a_broken_watch_gets_its_true_verdict(start, proxy, gate, monkeypatch, fault):
    monkeypatch.setenv("AIRFLOW__VOLCANO__API_SILENCE_SECONDS", "4")
    task = start("exit 3", env_vars=gate.env)
    task.wait_for("config-missing")
    wait_until(lambda: getattr(proxy, fault)(watch=True))
    gate.open()
    assert task.failure().code == "job-terminated"


def test_a_job_deleted_during_a_410_is_gone(start_deferred, proxy, cluster, namespace):
    task = start_deferred(FOREVER)
    task.wait_for("] up")
    relist = proxy.hold(method="GET", path="/jobs$", watch=False)
    wait_until(lambda: proxy.expire_streams(path="/jobs$"))
    wait_until(lambda: relist.held)
    cluster.delete("jobs", task.job_name(), namespace)
    relist.remove()
    assert task.failure().code == "job-gone"


@pytest.mark.parametrize("seconds", [0, pytest.param(120, marks=pytest.mark.slow)])
def test_an_outage_is_ridden_out(start, proxy, gate, cluster, namespace, seconds):
    task = start("echo worked", env_vars=gate.env)
    task.wait_for("config-missing")
    proxy.down()
    back = time.monotonic() + seconds
    task.wait_for("The API server does not answer about job")
    gate.open()
    wait_until(lambda: phase_of(cluster, namespace, task.job_name()) == "Completed")
    wait_until(lambda: time.monotonic() > back, seconds + 1)
    proxy.up()

    task.result()
    assert task.log.count("] worked") == 1
    assert cluster.leftovers(namespace) == []


def test_a_cleanup_is_tried_again(start_deferred, proxy, cluster, namespace):
    proxy.answer(500, method="DELETE")
    proxy.lose_reply(method="DELETE")
    start_deferred("true").result()
    assert cluster.leftovers(namespace) == []


def test_a_cleanup_that_fails_is_logged_and_changes_no_verdict(start, proxy):
    proxy.answer(403, method="DELETE", times=None)
    task = start("true")
    task.result()
    assert any("may still hold resources" in text for text in task.warnings)


def test_credentials_that_are_refused_for_a_while_end_no_job(start, proxy, gate):
    task = start("true", env_vars=gate.env)
    task.wait_for("config-missing")
    refusals = proxy.answer(401, path="/jobs$", watch=True, times=4)
    wait_until(lambda: proxy.cut_streams(path="/jobs$"))
    wait_until(lambda: refusals.hits == 4)
    gate.open()
    task.result()


def test_a_create_that_got_through_is_undone_when_its_repeat_is_refused(
    start_deferred, proxy, cluster, namespace
):
    proxy.lose_reply(method="POST")
    proxy.answer(403, method="POST")
    start_deferred(FOREVER).failure()
    wait_until(lambda: cluster.leftovers(namespace) == [])


def test_a_job_that_ended_in_time_is_no_timeout_to_a_late_and_slow_trigger(
    start_deferred, proxy, gate, cluster, namespace
):
    task = start_deferred("true", env_vars=gate.env)
    task.stop_triggerer()
    gate.open()
    wait_until(lambda: phase_of(cluster, namespace, task.job_name()) == "Completed")
    task.trigger["rules"]["deadline"] = time.time() - 1
    proxy.delay(3.5, path="/jobs$", watch=False)
    task.start_triggerer()
    task.result()


@pytest.mark.slow
def test_a_trigger_stops_at_whichever_moment_it_is_cancelled(start_deferred, gate):
    task = start_deferred("true", env_vars=gate.env)
    task.stop_triggerer()

    async def stops_after(turns):
        following = asyncio.ensure_future(anext(VolcanoJobTrigger(**task.trigger).run()))
        for _ in range(turns):
            time.sleep(0.005)  # noqa: ASYNC251 (on a busy loop, answers and cancels come in the same turn)
            await asyncio.sleep(0)
        following.cancel()
        await asyncio.wait([following], timeout=20)
        return following.cancelled()

    assert [turns for turns in range(50) if not asyncio.run(stops_after(turns))] == []
