"""The tab's account of a try is the one that `job_summary` gives."""

import json
from pathlib import Path

import pytest

from airflow_volcano.diagnosis.cause import Fault
from airflow_volcano.lifecycle.history import Restart, Submission, Summary
from airflow_volcano.lifecycle.records import JobUpdate
from airflow_volcano.store.packing import LARGEST_PACKED, pack, unpack
from airflow_volcano.store.view import view_of
from tests.diagnosis.scene import START, Scene, exited

LOST = Fault("node-lost", "infrastructure", "a-worker-1", "gpu-1", at=START + 100)
FIRST = Submission("a", "a", START, START + 10, START + 12, START + 160, code="node-lost", fault=LOST)


def shown(*history, scene=None):
    return unpack(pack(view_of(JobUpdate((scene or Scene()).at(20_000), None, history=history)), "llm"))


def test_three_attempts_of_64_pods_count_in_full_although_only_the_last_pods_are_known():
    scene = Scene(64, retries=2)
    for index in range(64):
        scene.pod(index, exited(0, 10_810), created=7_210)
    crash = Fault("job-failed", "job", "train-worker-7", "gpu-7", 3)
    restarts = Restart(START + 3_610, crash, 4), Restart()
    job = Submission(
        "train", "job", START, START + 10, START + 12, START + 10_810, restarts=restarts, restart_count=2
    )
    view = shown(job, scene=scene)
    assert (view.totals.queue_wait_seconds, view.totals.run_seconds, view.totals.restarts) == (10, 10_800, 2)
    assert [(r.restart, r.code, r.pod, r.node, r.exit_code, r.down_seconds) for r in view.history[:2]] == [
        (1, "job-failed", "train-worker-7", "gpu-7", 3, 4),
        (2, "", None, None, None, None),
    ]


def test_a_replaced_job_shows_its_fault_and_the_time_until_the_gang_ran_again():
    second = Submission("b", "b", START + 165, START + 170, START + 175, START + 300, code="completed")
    view, summary = shown(FIRST, second), Summary.of((FIRST, second), "", "")
    assert [(r.job, r.code, r.pod, r.node, r.run_seconds, r.down_seconds) for r in view.history] == [
        (1, "node-lost", "a-worker-1", "gpu-1", 150, 75),
        (2, "completed", None, None, 130, None),
    ]
    assert (view.totals.down_seconds, view.totals.recoveries) == (summary.down_seconds, 1)


@pytest.mark.parametrize(
    ("started", "running", "going_on"),
    [
        (None, None, (START + 165, None, True)),
        (START + 170, None, (None, START + 170, True)),
        (START + 170, START + 175, (None, START + 170, False)),
    ],
)
def test_what_still_goes_on_is_given_by_its_start(started, running, going_on):
    view = shown(FIRST, Submission("b", "b", START + 165, started, running))
    assert (view.totals.waiting_since, view.totals.running_since, view.history[0].still_down) == going_on


def test_a_try_of_thousands_of_restarts_fits_the_store_and_keeps_its_totals():
    restarts = tuple(Restart(START + n, LOST, n) for n in range(50))
    jobs = [Submission(f"job-{n}", str(n), restarts=restarts, restart_count=70) for n in range(300)]
    stored = pack(view_of(JobUpdate(Scene().at(1), None, history=tuple(jobs))), "llm")
    view = unpack(stored)
    assert len(stored["packed"]) <= LARGEST_PACKED
    assert (view.totals.restarts, view.history[-2].job, view.history[-2].restart) == (21_000, 300, 70)


def test_a_view_that_the_first_release_stored_opens_whole():
    view = unpack(json.loads(Path(__file__).with_name("released_view.json").read_text()))
    (first,) = [pod for pod in view.pods if pod.runs[-1].failed_first]
    assert first.name in view.cause.summary
    assert (len(view.pods), view.totals, view.history) == (view.size, None, [])
