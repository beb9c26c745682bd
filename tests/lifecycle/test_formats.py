"""What a release stores, the next must read. A golden file is never edited: a new format gets a new one."""

import json
from dataclasses import replace
from datetime import timedelta
from pathlib import Path

import msgspec
import pytest

from airflow_volcano import VolcanoJobOperator
from airflow_volcano.diagnosis.evidence import PodGroup
from airflow_volcano.kinds.registry import DEFAULT
from airflow_volcano.lifecycle.admin.usage_record import UsageRecord
from airflow_volcano.lifecycle.history import JobRecord, Summary
from airflow_volcano.lifecycle.logs.position import LogPosition
from airflow_volcano.lifecycle.records import JobRef, OnFinish, Outcome, Rules, plain
from airflow_volcano.spec.identity import ADDRESS, PREFIX, Identity, address_of
from airflow_volcano.store.claims import Claim, Installation
from airflow_volcano.store.drafts import StoredDraft, key_of_try
from airflow_volcano.store.packing import unpack, unpack_refusal
from airflow_volcano.store.records import Withdrawal
from airflow_volcano.task.deferral import FORMAT
from airflow_volcano.telemetry.record import Telemetry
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
RECORDS = {
    "job": JobRef,
    "outcome": Outcome,
    "log_position": LogPosition,
    "job_record": JobRecord,
    "claim": Claim,
    "installation": Installation,
    "identity": Identity,
    "draft": StoredDraft,
    "usage_record": UsageRecord,
    "withdrawal": Withdrawal,
    "telemetry": Telemetry,
    "summary": Summary,
}
#: tests/store/test_in_airflow.py has the views and usage of the release before.
since_format_3 = pytest.mark.parametrize("golden", GOLDEN[2:], ids=lambda path: path.stem, indirect=True)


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


def within(stored, read):
    if isinstance(stored, list):
        return len(stored) == len(read) and all(map(within, stored, read))
    return all(within(stored[k], read[k]) for k in stored) if isinstance(stored, dict) else stored == read


def create_job(golden, cluster, namespace):
    """As if it had been submitted to this namespace."""
    meta = golden["job"]["metadata"]
    if ADDRESS in meta["annotations"]:
        assert meta["annotations"][ADDRESS] == address_of("ml", meta["name"])
        meta["annotations"][ADDRESS] = address_of(namespace, meta["name"])
    return cluster.create(golden["job"], namespace)


def test_stored_records_open_whole(golden):
    stored = golden | golden["event"]
    for name in RECORDS.keys() & stored.keys():
        assert within(stored[name], plain(msgspec.convert(stored[name], RECORDS[name]))), name
    for rules in (stored["rules"], golden.get("rules_after_a_recovery", {})):
        assert within(rules, plain(Rules.read(rules)))


@since_format_3
def test_a_stored_draft_is_found_and_gives_the_same_record_and_view(golden):
    """The report was sealed with the Fernet key of tests/conftest.py."""
    draft = msgspec.convert(golden["draft"], StoredDraft)
    assert key_of_try(draft.task, draft.try_number) == golden["draft_key"]
    assert within(golden["usage_record"], plain(draft.record(draft.ended_at, failed=draft.failed)))
    assert within(golden["view"], plain(unpack(draft.view, "nightly")))
    assert unpack_refusal(golden["refusal"], "nightly") == "Queue not-there does not exist."


@since_format_3
def test_a_stored_claim_gives_the_same_key_and_owns_the_same_tries(golden):
    first = msgspec.convert(golden["identity"], Identity)
    retry = replace(first, try_number=2, try_id="two", **golden["claim"])
    assert (retry.key, retry.descends_from(first)) == (golden["key"], True)


@since_format_3
def test_the_amounts_that_a_stored_job_notes_are_read(golden):
    job = golden["job"]
    job["metadata"] |= {"namespace": "ml", "uid": "a", "annotations": {}}
    job["metadata"]["annotations"] |= {PREFIX + name: text for name, text in golden["amounts"].items()}
    assert DEFAULT.of(job).accelerators == {"worker": {"gpu.nvidia.com": 2}}
    group = PodGroup.of({"metadata": job["metadata"], "spec": {"minResources": {"cpu": "20m"}}})
    assert group.min_resources == {"cpu": 0.02, "nvidia.com/gpu": 4}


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

    job = create_job(golden, cluster, namespace)
    arguments = {**golden["trigger"], "job": plain(JobRef.of(job))}
    arguments["rules"]["deadline"] = None
    event = asyncio.run_coroutine_threadsafe(
        _first(VolcanoJobTrigger(**arguments)), triggerer_loop()
    ).result()
    assert event["outcome"]["result"] == golden["event"]["outcome"]["result"]


async def _first(trigger):
    return [event.payload async for event in trigger.run()].pop()


def test_a_retry_adopts_a_stored_job(golden, connection, cluster, namespace):
    job = create_job(golden, cluster, namespace)
    wait_until(lambda: phase_of(cluster, namespace, job["metadata"]["name"]) == "Completed")
    retry = Try(operator(), **TASK, try_number=2)
    assert retry.result() == 42
    assert retry.xcom["job_uid"] == job["metadata"]["uid"]
