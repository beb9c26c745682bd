"""What a release stores, the next must read. A golden file is never edited: a new format gets a new one."""

import json
from datetime import timedelta
from pathlib import Path

import msgspec
import pytest

from airflow_volcano import VolcanoJobOperator
from airflow_volcano.lifecycle.history import JobRecord
from airflow_volcano.lifecycle.logs.position import LogPosition
from airflow_volcano.lifecycle.records import JobRef, OnFinish, Outcome, Rules, plain
from airflow_volcano.task.deferral import FORMAT
from tests.rig.cluster import wait_until
from tests.rig.jobs import phase_of
from tests.rig.tasks import TaskInstance, Try

GOLDEN = sorted(Path(__file__).with_name("golden").glob("format-*.json"))
TASK = {
    "dag_id": "nightly",
    "run_id": "scheduled__2026-01-31T00:00:00+00:00",
    "map_index": 2,
    "max_tries": 1,
    "id": "one",
}


@pytest.fixture(params=GOLDEN, ids=lambda path: path.stem)
def golden(request):
    return json.loads(request.param.read_text())


def operator():
    return VolcanoJobOperator(
        task_id="train",
        image="busybox:1.36",
        cmds=["sh", "-c", "echo hello; echo 42 > /airflow/xcom/return.json"],
        do_xcom_push=True,
        deferrable=True,
        on_finish_action="keep_job",
        execution_timeout=timedelta(hours=1),
    )


def shape(value):
    return {key: shape(inner) for key, inner in value.items()} if isinstance(value, dict) else None


def test_stored_records_open_whole(golden):
    def within(stored, read):
        if isinstance(stored, list):
            return len(stored) == len(read) and all(map(within, stored, read))
        return all(within(stored[k], read[k]) for k in stored) if isinstance(stored, dict) else stored == read

    event = golden["event"]
    for stored, record in (
        (event["job"], JobRef),
        (event["outcome"], Outcome),
        (golden["log_position"], LogPosition),
        (golden.get("job_record", {}), JobRecord),
    ):
        assert within(stored, plain(msgspec.convert(stored, record)))
    for rules in (event["rules"], golden.get("rules_after_a_recovery", {})):
        assert within(rules, plain(Rules.read(rules)))


def test_the_two_modes_that_earlier_formats_left_unnamed_are_told_apart():
    assert Rules.read({"on_finish": None, "delete_on_kill": False}).on_finish is OnFinish.WATCH_ONLY
    assert Rules.read({"on_finish": None, "delete_on_kill": True}).on_finish is OnFinish.KEEP_UNTIL_TEARDOWN


def test_todays_formats_are_the_newest_golden_files(connection, cluster, namespace):
    golden = json.loads(GOLDEN[-1].read_text())
    task = Try(operator(), **TASK)
    task.result()
    job = cluster.get("jobs", task.job_name(), namespace)["metadata"]

    assert golden["trigger"]["version"] == FORMAT
    assert (shape(task.trigger), shape(task.event)) == (shape(golden["trigger"]), shape(golden["event"]))
    assert (job["name"], job["labels"]) == (
        golden["job"]["metadata"]["name"],
        golden["job"]["metadata"]["labels"],
    )
    assert golden["job"]["metadata"]["annotations"].keys() <= job["annotations"].keys()
    assert shape(task.xcom) == shape(golden["xcom"])
    assert len(json.dumps(task.event)) < 2500


def test_a_stored_event_resumes_the_task(golden, connection, namespace):
    event = {**golden["event"], "job": {**golden["event"]["job"], "namespace": namespace}}
    assert operator().execute_complete({"ti": TaskInstance("train", **TASK)}, event) == 42


def test_a_stored_trigger_follows_a_stored_job(golden, connection, cluster, namespace):
    import asyncio

    from airflow_volcano import VolcanoJobTrigger
    from tests.rig.tasks import triggerer_loop

    job = cluster.create(golden["job"], namespace)
    arguments = {**golden["trigger"], "job": plain(JobRef.of(job))}
    arguments["rules"]["deadline"] = None
    event = asyncio.run_coroutine_threadsafe(
        _first(VolcanoJobTrigger(**arguments)), triggerer_loop()
    ).result()
    assert event["outcome"]["result"] == golden["event"]["outcome"]["result"]


async def _first(trigger):
    return [event.payload async for event in trigger.run()].pop()


def test_a_retry_adopts_a_stored_job(golden, connection, cluster, namespace):
    job = cluster.create(golden["job"], namespace)
    wait_until(lambda: phase_of(cluster, namespace, job["metadata"]["name"]) == "Completed")
    retry = Try(operator(), **TASK, try_number=2)
    assert retry.result() == 42
    assert retry.xcom["job_uid"] == job["metadata"]["uid"]
