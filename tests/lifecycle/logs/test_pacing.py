"""A triggerer that logs slowly holds back no verdict, and loses no line without a word."""

import asyncio
import re
import time

import pytest

from airflow_volcano import VolcanoJobSensor, compat
from airflow_volcano.compat import task_logs
from airflow_volcano.lifecycle.logs import job_logs
from airflow_volcano.lifecycle.logs.pacing import MOST_BACKLOG, Pacer, flush
from airflow_volcano.lifecycle.logs.task_log import TaskLog
from tests.lifecycle.logs.output import printed, python
from tests.rig.objects import vcjob
from tests.rig.tasks import Try

LINES = 20_000
TALK = f"print(''.join(f'{{n}}\\n' for n in range({LINES})), end='')"


class Behind(TaskLog):
    def __init__(self, backlog):
        super().__init__()
        self.backlog = lambda: backlog[0]


@pytest.fixture
def slow_supervisor(monkeypatch):
    """Stands for Airflow's: its socket has room for a moment in each second."""
    free_at = 0

    def backlog():
        nonlocal free_at
        if time.monotonic() < free_at:
            return MOST_BACKLOG + 1
        free_at = time.monotonic() + 1
        return 0

    monkeypatch.setattr(task_logs, "backlog", backlog)


def test_a_job_with_many_containers_gets_no_more_turns_than_one_with_few():
    turns, backlog = [], [MOST_BACKLOG + 1]

    async def log(name, pacer):
        await pacer.room()
        turns.append(name)

    async def main():
        flood, quiet = Pacer(Behind(backlog)), Pacer(Behind(backlog))
        waiting = asyncio.gather(*(log("flood", flood) for _ in range(16)), log("quiet", quiet))
        await asyncio.sleep(0)
        backlog[0] = 1
        await waiting

    asyncio.run(main())
    assert turns.index("quiet") == 1


def test_a_flood_pauses_while_an_ended_job_flushes():
    order, backlog = [], [1]

    async def main():
        flushing = asyncio.create_task(flush(lambda: backlog[0]))
        flushing.add_done_callback(lambda _: order.append("flushed"))
        flood = asyncio.create_task(Pacer(Behind(backlog)).room())
        flood.add_done_callback(lambda _: order.append("flood"))
        await asyncio.sleep(0)
        backlog[0] = 0
        await asyncio.gather(flushing, flood)

    asyncio.run(main())
    assert order == ["flushed", "flood"]


@pytest.mark.slow
def test_the_worker_logs_what_the_trigger_left_with_secrets_masked(start_deferred, slow_supervisor):
    compat.redact.__globals__["_secrets_masker"]().add_mask("left-for-the-worker")
    program = f"{TALK}\nprint(os.environ['KEY'])"
    task = start_deferred(**python(program, replicas=2, env_vars={"KEY": "left-for-the-worker"}))
    task.result()
    assert "follows when the task resumes" in task.log
    assert printed(task) == printed(task, "worker-1") == [*map(str, range(LINES)), "***"]
    assert task.warnings == []


@pytest.mark.slow
def test_so_does_a_sensors_worker_and_the_report_has_the_true_last_lines(
    connection, cluster, namespace, slow_supervisor
):
    sensor = Try(VolcanoJobSensor(task_id="s", name="theirs", deferrable=True))
    sensor.wait_for("Waiting for it")
    cluster.create(vcjob("theirs", f"seq {LINES}; echo the end; sleep 1; exit 3"), namespace)
    assert "the end" in str(sensor.failure())
    assert "follows when the task resumes" in sensor.log
    assert re.findall(r"^\[theirs-worker-0\] (\d+)$", sensor.log, re.M) == [str(n + 1) for n in range(LINES)]


@pytest.mark.slow
def test_the_lines_of_a_deleted_pod_that_cannot_wait_are_counted(
    start_deferred, slow_supervisor, monkeypatch, cluster, namespace
):
    monkeypatch.setattr(job_logs, "SKIP_SECONDS", 0)
    task = start_deferred(**python(f"{TALK}\n{TALK}\n{TALK}\ntime.sleep(600)"))
    task.wait_for("] 100\n")
    cluster.delete("jobs", task.job_name(), namespace)
    task.failure()
    (count,) = re.findall(r"([\d,]+) lines of \S+ are left out here", task.log)
    assert len(printed(task)) + int(count.replace(",", "")) == 3 * LINES
