"""The triggerer is stopped in an orderly way, things happen while it is away, and another starts."""

import re
import time
from datetime import timedelta

import pytest

from tests.live.rig import AIRFLOW, FINAL
from tests.live.scene import PRELUDE, TASK, both_modes, eventually
from tests.live.stage import Stage

pytestmark = [pytest.mark.live, pytest.mark.timeout(1500)]
LIMIT = 60
#: These versions let SIGINT end the triggers' process on the spot, so a stop is a kill.
STOP_KILLS = (3, 0) <= AIRFLOW < (3, 1, 6)
#: A trigger can't upload there, so the next one starts at the oldest line.
LOG_STARTS_AGAIN = AIRFLOW < (3, 0)


def test_the_job_is_untouched_and_the_log_goes_on(scene):
    """S2."""
    scene.start(deferrable=True)
    job = scene.followed()
    scene.together(Stage.stop_triggerers)
    scene.together(Stage.start_triggerers)
    scene.followed()
    assert not scene.proxy.seen("DELETE")
    scene.release()
    scene.ends("success")
    assert scene.jobs == [job]
    log = scene.logged("] all done")
    assert log.count("] all done") == 2
    if STOP_KILLS:
        assert "may repeat" in log
    else:
        assert log.count("] at work") in ((2, 4) if LOG_STARTS_AGAIN else (2,))


@pytest.mark.parametrize(("code", "state"), [(0, "success"), (1, "failed")])
def test_a_job_that_ends_meanwhile_gets_its_verdict(scene, code, state):
    scene.start(deferrable=True)
    job = scene.followed()
    scene.together(Stage.stop_triggerers)
    scene.release(code)
    eventually(lambda: job.stopped_at)
    scene.together(Stage.start_triggerers)
    scene.ends(state)


def test_marking_meanwhile_removes_the_job_afterwards(scene):
    if AIRFLOW < (3, 3):
        pytest.skip("older Airflow drops the trigger unseen: see docs/guarantees.md")
    scene.start(deferrable=True)
    scene.followed()
    scene.together(Stage.stop_triggerers)
    scene.run.mark(TASK, "failed")
    scene.together(Stage.start_triggerers)
    scene.ends("failed")


def test_a_job_that_no_trigger_ever_followed_goes_once_the_namespace_has_another(scene):
    scene.together(Stage.stop_triggerers)
    scene.start(deferrable=True)
    scene.until(lambda: scene.status.state == "deferred")
    scene.run.mark(TASK, "failed")
    # As Airflow does before 3.3.
    forget = "UPDATE task_instance SET trigger_id = NULL WHERE dag_id = :dag RETURNING 1"
    assert scene.rest.rows(forget, dag=scene.dag_id)
    scene.together(Stage.start_triggerers)
    scene.run = scene.rest.trigger(scene.dag_id, "another")
    eventually(lambda: len(scene.jobs) == 2 and scene.jobs[0].stopped_at)
    scene.release()
    scene.ends("success")
    assert [job.succeeded for job in scene.jobs] == [False, True]


def test_clearing_meanwhile_gives_exactly_one_fresh_job(scene):
    scene.start(deferrable=True)
    first = scene.followed()
    scene.together(Stage.stop_triggerers)
    scene.run.clear(TASK)
    scene.until(lambda: len(scene.jobs) == 2)
    scene.together(Stage.start_triggerers)
    second = scene.followed(attempt=2)
    scene.release()
    scene.ends("success", attempt=2)
    assert scene.jobs == [first, second]
    assert not first.succeeded


def times_out_across_the_restart(scene, deferrable, code):
    job = scene.until(
        lambda: scene.jobs and (scene.proxy.streams() or scene.jobs[0].stopped_at) and scene.jobs[0]
    )
    scene.together(Stage.stop_triggerers)
    eventually(lambda: time.time() > job.created_at + LIMIT * 2 / 3)
    scene.together(Stage.start_triggerers)
    back = time.time() if deferrable else 0
    # A new triggerer takes its time over the first connection that it looks up.
    if deferrable and not job.stopped_at:
        asked = len(scene.proxy.requests)
        eventually(lambda: scene.proxy.streams() or len(scene.proxy.requests) > asked or job.stopped_at)
        back = time.time()
    eventually(lambda: scene.status.state in FINAL and job.stopped_at)
    assert scene.status.state == "failed"
    # Airflow times the trigger out itself: version 2 at the limit, and 3 a minute after it.
    by_airflow = "Trigger(/execution)? timeout" if AIRFLOW >= (3, 0) else "AirflowTaskTimeout"
    eventually(lambda: re.search(rf"\[{code}\]|{by_airflow}", scene.log()))
    late = job.stopped_at - max(job.created_at + LIMIT, back)
    scene.story.append(f"{code}: stopped {late:+.1f} s from the limit")
    # A clock that began again with the triggerer would be late by two thirds of the limit or more.
    assert late < LIMIT * 0.6
    return job


@both_modes
def test_execution_timeout_is_not_reset(scene, deferrable):
    """S3."""
    began = time.time()
    scene.start(deferrable=deferrable, execution_timeout=timedelta(seconds=LIMIT))
    assert times_out_across_the_restart(scene, deferrable, "execution-timeout").stopped_at > began + LIMIT
    scene.nothing_is_left()


@both_modes
def test_startup_timeout_is_not_reset(scene, deferrable):
    stuck = {"name": "stuck", "image": "busybox:1.36", "command": ["sh", "-c", f"{PRELUDE}await never"]}
    began = time.time()
    gang = scene.arguments(initContainers=[stuck])
    scene.start(**gang, deferrable=deferrable, startup_timeout_seconds=LIMIT)
    assert times_out_across_the_restart(scene, deferrable, "startup-timeout").stopped_at > began + LIMIT
    scene.nothing_is_left()


@both_modes
def test_a_kept_job_that_timed_out_in_its_queue_never_starts(scene, deferrable):
    """S4."""
    cluster, queue = scene.cluster, scene.cluster.make_queue(capability={"cpu": "10m"})
    began = time.time()
    scene.start(
        deferrable=deferrable,
        queue_name=queue,
        container_resources={"cpu": "10m"},
        schedule_timeout_seconds=LIMIT,
        on_finish_action="keep_job",
    )
    job = times_out_across_the_restart(scene, deferrable, "schedule-timeout")
    assert job.stopped_at > began + LIMIT

    # The same job, submitted later, runs once there is room. Ours would have come first.
    cluster.patch("queues", queue, None, {"spec": {"capability": {"cpu": "100m"}}})
    kept = cluster.get("jobs", job.name, scene.namespace)
    for role in kept["spec"]["tasks"]:
        del role["template"]["metadata"]
    scene.release()
    header = {"apiVersion": kept["apiVersion"], "kind": "Job", "metadata": {"name": "later"}}
    cluster.create({**header, "spec": kept["spec"]}, scene.namespace)
    eventually(lambda: any(later.succeeded for later in scene.witness.jobs()))
    assert not job.pods


def test_a_late_trigger_reports_no_timeout_for_a_job_that_started_in_time(scene):
    """S5."""
    scene.together(Stage.stop_triggerers)
    scene.start(deferrable=True, schedule_timeout_seconds=1, startup_timeout_seconds=1)

    def running():
        return [pod["status"].get("phase") for pod in scene.cluster.list("pods", scene.namespace)].count(
            "Running"
        )

    scene.until(lambda: running() == 2 and time.time() > scene.jobs[0].created_at + 5)
    scene.together(Stage.start_triggerers)
    scene.followed()
    scene.release()
    scene.ends("success")


def test_no_line_is_lost_or_repeated_over_cut_connections_and_the_restart(scene):
    # The pods print slowly from line 6,001 on, so that the triggerer stops and starts amid their output.
    # They linger at the end: a busy containerd drops what is still in the pipe when a container exits.
    script = """say() { seq "$1" "$2" | sed 's/^/line /'; }
    say 1 3000; await second; say 3001 6000
    at=6001
    until [ -e "$GATE/end" ] || [ "$at" -gt 14000 ]; do
        say "$at" "$((at + 49))"; at=$((at + 50)); sleep 1
    done
    await end; say "$at" 20000; sleep 3
    """
    proxy = scene.proxy
    cuts = proxy.cut(50_000, path="/log$", times=8)
    scene.start(**{**scene.arguments(script), "replicas": 8}, deferrable=True)
    scene.until(lambda: cuts.hits == 8 and len(proxy.streams(path="/log$")) == 8)
    scene.release(gate="second")
    scene.until(lambda: proxy.cut_streams(path="/log$"))
    scene.until(lambda: len(proxy.streams(path="/log$")) == 8)
    scene.together(Stage.stop_triggerers)
    scene.together(Stage.start_triggerers)
    scene.until(lambda: len(proxy.streams(path="/log$")) == 8)
    proxy.cut(70_000, path="/log$", times=4)
    proxy.cut(70_000, path="/log$", times=4, cleanly=True, when=lambda sent: "follow" in sent.query)
    proxy.close_streams(path="/log$")
    scene.release()
    scene.ends("success")

    printed = {}
    for pod, number in re.findall(r"\[(\S+)\] line (\d+)$", scene.logged("] line 20000"), re.MULTILINE):
        printed.setdefault(pod, []).append(int(number))
    assert len(printed) == 8
    for pod, logged in printed.items():
        numbers = list(dict.fromkeys(logged)) if STOP_KILLS or LOG_STARTS_AGAIN else logged
        wrong = next((f"{n} in place of {i}" for i, n in enumerate(numbers, 1) if n != i), None)
        assert (pod, wrong, len(numbers)) == (pod, None, 20_000)
