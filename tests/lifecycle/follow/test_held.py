"""Each pod counts for the time that it had its node, whoever follows the job."""

from airflow_volcano.lifecycle.admin.usage_record import _job_usage
from airflow_volcano.lifecycle.follow.held import HeldCounter
from airflow_volcano.lifecycle.history import Submission
from tests.diagnosis.scene import START, Scene, exited, running

NPU = "huawei.com/Ascend910"
NEW = Submission("train", "job", started_at=START + 1)


def count(counter, scene, now, *, ends=False):
    return counter.count(scene.job, scene.roster, START + now, ended_at=START + now if ends else None)


def test_a_pod_without_a_node_or_that_has_ended_holds_nothing():
    scene = Scene(3, {NPU: 8}, minAvailable=1)
    scene.pod(0, exited(0, 11)), scene.pod(1, running(), created=11), scene.pod(2)
    held = count(HeldCounter(NEW), scene, 20)
    assert held == count(HeldCounter(NEW), scene, 30), "time alone must not cause a write"
    killed = Submission("train", "job", started_at=START + 1, ended_at=START + 41, held=held)
    usage = _job_usage(killed, None, "", cut_short=True)
    assert (usage.accelerator_seconds, usage.gpus) == ({NPU: 8 * (10 + 30)}, 8)


def test_replaced_pods_still_count_for_the_next_follower():
    scene, first = Scene(1, {NPU: 8}), HeldCounter(NEW)
    scene.pod(0, running())
    count(first, scene, 5)
    scene.pod(0, exited(1, 11)), scene.pod(0, running(), created=21)
    stored = Submission("train", "job", held=count(first, scene, 25))
    later = Scene(1, {NPU: 8})
    later.pod(0, exited(0, 51), created=21)
    assert count(HeldCounter(stored), later, 51, ends=True).seconds == {NPU: 8 * (10 + 30)}


def test_a_restart_and_a_deletion_that_nobody_saw_lose_no_time():
    scene = Scene(2, {NPU: 8})
    scene.pod(0, running()), scene.pod(1, running())
    stored = Submission("train", "job", held=count(HeldCounter(NEW), scene, 5))
    later = Scene(2, {NPU: 8}, retries=1)
    later.pod(0, exited(1, 101), created=61)
    assert count(HeldCounter(stored), later, 101, ends=True).seconds == {NPU: 16 * 100}


def test_a_job_of_an_earlier_release_counts_by_its_totals():
    old = Submission("a", "a", started_at=1, ended_at=101, restart_seconds=10, requests={"amd.com/gpu": 4})
    assert old.gpu_seconds == 360
