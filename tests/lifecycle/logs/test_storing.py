"""What a follower logged is lost with it, unless it was stored. The next one reads those lines again."""

import asyncio
import re
from contextlib import contextmanager

import pytest

from airflow_volcano import VolcanoHook
from airflow_volcano.lifecycle import blocking
from airflow_volcano.lifecycle.follow.follower import Follower
from airflow_volcano.lifecycle.logs import checkpoint, job_logs
from airflow_volcano.lifecycle.logs.position import UnreadLogs
from airflow_volcano.lifecycle.logs.task_log import Storage, TaskLog
from airflow_volcano.lifecycle.logs.unread import log_unread
from airflow_volcano.lifecycle.records import OnFinish, Rules
from tests.rig.cluster import wait_until
from tests.rig.objects import vcjob

pytestmark = pytest.mark.tiers("sandbox", "apiserver")
RULES = Rules(on_finish=OnFinish.KEEP)
ROTATE = "seq 100000000001 100001000000; await rotated"


class Log(TaskLog):
    def __init__(self, storage, *, is_down=False):
        super().__init__(storage)
        self.text = self.stored = ""
        self.unread, self.is_down = None, is_down

    def emit(self, event):
        self.text += getattr(event, "text", "") + "\n"
        self.unread = event.position if isinstance(event, UnreadLogs) else self.unread

    async def store(self):
        if self.storage is not Storage.IN_PARTS or self.is_down:
            return False
        self.stored = self.text
        return True


def numbers(text):
    return [int(number) for number in re.findall(r"^\[job-worker-0\] (\d{1,3})$", text, re.M)]


class Job:
    """Its script can `await` a gate."""

    def __init__(self, cluster, namespace, gates):
        self.cluster, self.namespace, self.gates, self.hook = cluster, namespace, gates, VolcanoHook()

    def start(self, script):
        prelude = f'await() {{ until [ -e "{self.gates}/$1" ]; do sleep 0.1; done; }}'
        self.cluster.create(vcjob("job", f"{prelude}; {script}; sleep 0.5"), self.namespace)
        self.ref = self.hook.job_ref("job", self.namespace)

    def open(self, gate):
        (self.gates / gate).touch()

    @contextmanager
    def followed(self, log):
        """The follower is stopped in good order when the block ends."""

        async def begin():
            return asyncio.create_task(Follower(self.hook.client, self.ref, RULES, log.emit, log=log).run())

        async def stop():
            following.cancel()
            await asyncio.wait([following])

        following = blocking.run(begin())
        try:
            yield following
        finally:
            blocking.run(stop())

    def follow_to_its_end(self, log):
        with self.followed(log) as following:
            wait_until(following.done)
        assert following.result().succeeded
        return log

    def workers_log(self, triggers_log):
        log = Log(Storage.AT_END)
        blocking.run(log_unread(self.hook.client, self.ref, RULES, triggers_log.unread, log.emit, log))
        return log.text


@pytest.fixture
def job(connection, cluster, namespace, tmp_path):
    job = Job(cluster, namespace, tmp_path)
    yield job
    job.hook.close()


@pytest.mark.parametrize("limit", ["PART_SECONDS", "PART_BYTES"])
def test_the_next_follower_logs_all_that_was_not_stored_and_nothing_else(job, monkeypatch, limit):
    monkeypatch.setattr(checkpoint, "SAVE_EVERY", 0.1)
    monkeypatch.setattr(checkpoint, limit, 0)
    job.start("seq 1 60; await more; seq 61 90; await end; seq 91 180")
    with job.followed(first := Log(Storage.IN_PARTS)):
        wait_until(lambda: 60 in numbers(first.stored))
        first.is_down = True
        job.open("more")
        wait_until(lambda: 90 in numbers(first.text))
    job.open("end")
    monkeypatch.setattr(checkpoint, limit, 1 << 30)
    second = job.follow_to_its_end(Log(Storage.IN_PARTS))
    assert numbers(first.stored + second.stored) == list(range(1, 181))
    assert "may repeat here" in second.stored
    assert "may be missing" not in second.text
    assert second.unread is None


def test_a_log_that_only_airflow_can_upload_starts_over(job):
    job.start("seq 1 90; await end; seq 91 180")
    with job.followed(first := Log(Storage.AT_END)):
        wait_until(lambda: 90 in numbers(first.text))
    job.open("end")
    second = job.follow_to_its_end(Log(Storage.AT_END))
    assert (numbers(second.text), second.unread) == (list(range(1, 181)), None)
    assert "may be missing" not in second.text


def test_a_follower_that_starts_again_on_the_same_log_repeats_nothing(job):
    job.start("seq 1 90; await end; seq 91 180")
    with job.followed(log := Log(Storage.IN_PARTS)):
        wait_until(lambda: 90 in numbers(log.text))
    job.open("end")
    assert numbers(job.follow_to_its_end(log).stored) == list(range(1, 181))


@pytest.mark.parametrize("refusals", [1, 3])
def test_lines_and_saves_go_on_after_a_403(job, proxy, monkeypatch, refusals):
    monkeypatch.setattr(checkpoint, "SAVE_EVERY", 0.1)
    monkeypatch.setattr(job_logs, "ASK_AGAIN_SECONDS", 0.1)
    job.start("seq 1 90; await end")
    proxy.answer(403, path="/log$", times=refusals)
    proxy.answer(
        403, method="PATCH", when=(saves := lambda sent: b"log-position" in sent.body), times=refusals
    )
    with job.followed(log := Log(Storage.AT_END)):
        wait_until(lambda: 200 in [request.status for request in proxy.seen("PATCH", when=saves)])
        wait_until(lambda: numbers(log.text) == list(range(1, 91)))
    assert ("can't be read" in log.text) == (refusals == 3)


@pytest.mark.parametrize("storage", [Storage.NEVER, Storage.IN_PARTS])
def test_the_worker_logs_what_the_trigger_could_not_store_or_says_that_it_is_gone(job, storage):
    job.start("seq 1 180")
    trigger = job.follow_to_its_end(Log(storage, is_down=True))
    assert numbers(job.workers_log(trigger)) == list(range(1, 181))
    job.cluster.delete("jobs", "job", job.namespace)
    wait_until(lambda: not job.cluster.list("jobs", job.namespace))
    assert "Lines of job-worker-0/main may be missing here" in job.workers_log(trigger)


def test_a_job_that_went_with_lines_that_were_not_stored_is_announced(job):
    job.start("seq 1 90; await end")
    with job.followed(first := Log(Storage.IN_PARTS)):
        wait_until(lambda: 90 in numbers(first.text))
    job.cluster.delete("jobs", "job", job.namespace)
    wait_until(lambda: not job.cluster.list("jobs", job.namespace))
    with job.followed(second := Log(Storage.IN_PARTS)) as following:
        wait_until(following.done)
    assert "may be missing here" in second.text


@pytest.mark.slow
def test_a_start_that_was_neither_stored_nor_kept_by_the_node_is_announced(job):
    job.start(f"seq 1 90; await flood; {ROTATE}; seq 91 180")
    with job.followed(first := Log(Storage.IN_PARTS)):
        wait_until(lambda: 90 in numbers(first.text))
    job.open("flood")
    wait_until(lambda: not job.cluster.logs("job-worker-0", job.namespace, limitBytes=2).startswith("1\n"))
    job.open("rotated")
    second = job.follow_to_its_end(Log(Storage.IN_PARTS))
    assert "Lines of job-worker-0 may be missing here: the node no longer has the start" in second.stored
    assert numbers(second.stored) == list(range(91, 181))
