"""A triggerer stalls, so that its triggers move while it lives. Then its successor is killed."""

import re

import pytest

from tests.live.scene import TASK
from tests.live.stage import Stage

pytestmark = [pytest.mark.live, pytest.mark.timeout(1500)]


def hand_over(scene):
    scene.together(Stage.freeze_triggerers)
    scene.together(Stage.start_triggerers)
    # Both triggerers now hold a stream of each pod's log.
    scene.followed(streams=4)
    scene.together(Stage.thaw_triggerers)
    scene.until(lambda: len(scene.proxy.streams(path="/log$")) == 2)
    scene.together(Stage.stop_thawed_triggerers)


def crash(scene):
    scene.together(Stage.kill_triggerers)
    scene.until(lambda: not scene.proxy.streams())
    scene.together(Stage.start_triggerers)
    scene.followed()


def covers_the_namespace(request):
    return "=" not in request.query.get("labelSelector", "")


def test_the_job_is_untouched_and_the_task_succeeds(scene):
    scene.start(deferrable=True)
    job = scene.followed()
    hand_over(scene)
    assert not scene.proxy.seen("DELETE")
    crash(scene)
    assert not scene.proxy.seen("DELETE")
    scene.release()
    scene.ends("success")
    assert scene.jobs == [job]
    log = scene.logged("] all done")
    assert log.count("] all done") == 2
    assert log.count("] at work") == 2 or "may repeat" in log


def test_marking_the_task_afterwards_still_removes_the_job(scene):
    scene.start(deferrable=True)
    scene.followed()
    hand_over(scene)
    crash(scene)
    scene.run.mark(TASK, "failed")
    scene.ends("failed")


def test_a_stalled_triggerer_leaves_the_job_to_the_worker_that_its_successor_resumed(scene):
    scene.start(deferrable=True)
    scene.followed()
    scene.together(Stage.freeze_triggerers)
    scene.proxy.silence_streams()
    scene.together(Stage.start_triggerers)
    scene.followed()
    cleanup = scene.proxy.hold(method="DELETE", times=None)
    scene.release()
    scene.until(lambda: cleanup.held)
    # The first triggerer is to hear that its trigger is gone before it hears that the job has ended.
    news = scene.proxy.hold(method="GET", path="/(jobs|pods)$", when=covers_the_namespace, times=None)
    scene.together(Stage.thaw_triggerers)
    scene.until(lambda: re.search("is left as it is|Deleting job", scene.log()))
    assert "Deleting job" not in scene.log()
    news.remove()
    cleanup.remove()
    scene.ends("success")
