"""When a view is written, and when none is."""

import asyncio
import logging
import secrets
import threading

import pytest
from asgiref.sync import sync_to_async

from airflow_volcano import compat
from airflow_volcano.diagnosis.cause import Cause
from airflow_volcano.lifecycle import blocking
from airflow_volcano.lifecycle.records import JobUpdate
from airflow_volcano.store.publisher import ViewPublisher
from airflow_volcano.task import reporter
from tests.diagnosis.scene import Scene, running
from tests.rig.tasks import TaskInstance


async def at_rest():
    """Until nothing else is left on the loop. A publisher that kept a task would never get here."""
    while others := asyncio.all_tasks() - {asyncio.current_task()}:
        _, pending = await asyncio.wait(others, timeout=120)
        assert not pending


def test_a_burst_of_changes_is_one_write_and_leaves_nothing_running():
    written, scene = [], Scene(50)

    async def burst():
        publisher = ViewPublisher(written.append, print)
        for index in range(50):
            scene.pod(index, running())
            publisher.offer(JobUpdate(scene.at(index), None))
        await at_rest()

    asyncio.run(burst())
    assert [view.fates for view in written] == [{"running": 50}]


def test_the_mere_passing_of_time_is_not_written():
    written, scene = [], Scene()

    async def follow():
        publisher = ViewPublisher(written.append, print)
        for progress in (
            JobUpdate(scene.at(1), None),
            JobUpdate(scene.at(9), None),
            JobUpdate(scene.at(9), None, True),
        ):
            publisher.offer(progress)
            await publisher.flush()

    asyncio.run(follow())
    assert [view.succeeded for view in written] == [None, False]


def test_a_slow_store_holds_up_neither_the_loop_nor_the_order():
    written, scene, entered, release = [], Scene(), threading.Event(), threading.Event()

    def store(view):
        entered.set()
        assert release.wait(120)
        written.append(view.succeeded)

    async def follow():
        publisher = ViewPublisher(store, print)
        publisher.offer(JobUpdate(scene.at(1), None))
        await asyncio.to_thread(entered.wait, 120)
        publisher.offer(JobUpdate(scene.at(2), None, final=True, succeeded=True))
        asyncio.get_running_loop().call_soon(release.set)
        await publisher.flush()

    asyncio.run(follow())
    assert written == [None, True]


def test_a_store_that_fails_is_mentioned_once_and_tried_again():
    said, written, faults = [], [], [OSError("refused"), OSError("refused")]

    def store(view):
        if faults:
            raise faults.pop()
        written.append(view)

    async def follow():
        publisher = ViewPublisher(store, said.append)
        for _ in range(3):
            publisher.offer(JobUpdate(Scene().at(1), None))
            await publisher.flush()

    asyncio.run(follow())
    assert len(written) == 1
    assert ["refused" in note.text for note in said] == [True]


def test_what_airflow_masks_is_masked():
    written, secret = [], secrets.token_hex(8)
    masker = compat.redact.__globals__["_secrets_masker"]()
    masker.add_mask(secret)

    async def follow():
        publisher = ViewPublisher(written.append, print)
        publisher.offer(
            JobUpdate(Scene().at(1), Cause("dead-rank", secret, (f"it is {secret}",), key=secret))
        )
        await publisher.flush()

    asyncio.run(follow())
    assert written[0].cause.details == ("it is ***",)
    assert secret not in repr(written[0])


@pytest.mark.skipif(not compat.THREADS_MAY_ASK, reason="This Airflow can't be asked while a write hangs.")
def test_a_worker_does_not_wait_for_a_last_write_that_hangs(monkeypatch):
    monkeypatch.setattr(reporter, "HAND_OVER_SECONDS", 0.1)
    monkeypatch.setattr(compat, "is_supervised", lambda: True)
    answered = threading.Event()
    # All writes share this thread.
    earlier_write = blocking.start(sync_to_async(answered.wait)(60))
    try:
        reporter.Reporter(TaskInstance("job"), logging.getLogger(__name__)).close(error=None)
        assert not earlier_write.done()
    finally:
        answered.set()
