"""`airflow-volcano usage` on a scripted week, in a database of Airflow's own."""

import csv
import json
import logging
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime, timezone

import pytest
from airflow.models.dagrun import DagRun
from airflow.models.log import Log
from airflow.models.variable import Variable
from sqlalchemy import select

from airflow_volcano import compat
from airflow_volcano.cli import main
from airflow_volcano.compat import tables
from airflow_volcano.errors import KilledError, VolcanoError
from airflow_volcano.lifecycle.history import Restart
from airflow_volcano.lifecycle.records import JobRef, Rules
from airflow_volcano.store import pending, records
from airflow_volcano.store.listener import RunListener
from airflow_volcano.store.place import TaskAddress
from airflow_volcano.store.usage import read_usage
from airflow_volcano.task.reporter import Reporter
from tests.rig.objects import vcjob
from tests.rig.tasks import TaskInstance
from tests.ui.week import DAY, HOUR, ODD_QUEUE, RUN_ID, fault, job, put, write_week

NOW = int(time.time())


@pytest.fixture
def week(script):
    write_week(script, NOW)


@pytest.fixture
def usage(capsys):
    def run(*words):
        capsys.readouterr()
        assert main(["usage", *words]) == 0
        printed = capsys.readouterr().out
        return json.loads(printed) if "--json" in words else printed

    return run


def record_all():
    with tables.transaction() as database:
        records.record(database, pending.all_drafts(database))


def rows(table):
    with tables.snapshot() as database:
        return database.execute(select(table).order_by(table.c.id)).all()


def drafts():
    with tables.snapshot() as database:
        return [row.draft for row in pending.all_drafts(database)]


def worker_of(task_id):
    """As on Airflow 2, where the worker writes to the database itself."""
    ti = TaskInstance(task_id, "llm", RUN_ID)
    ti.refresh_from_db = None
    return Reporter(ti, logging.getLogger())


def hours(answer):
    return {row["name"]: row["gpu_hours"] for row in answer["rows"]}


def test_a_week_adds_up_to_the_sums_worked_out_apart(week, usage):
    train, evaluate, sweep, tune = 8 * (2 + 3 + 5), 2 * (1 + 2 + 1), 1 + 2 + 2.5, 4 * 4
    total, failed = train + evaluate + sweep + tune, 8 * 2 + 2 * 2 + 4 * 4
    answer = usage("--json")
    assert answer["total"] == {
        "name": "Total",
        "tries": 10,
        "failed_tries": 4,
        "gpu_hours": total,
        "cpu_hours": 4 * total,
        "failed_gpu_share": round(failed / total, 4),
        "failed_cpu_share": round(failed / total, 4),
        # Of 10, 20, 30, 40, 60, 60, 60, 120 and 600 + 300.
        "median_wait_seconds": 60,
        "worst_wait_seconds": 900,
        "recoveries": 1,
        "down_seconds": 1800 + 2 * 900,
        # The first 2 h of 8 GPUs were measured, and a quarter of that was idle.
        "measured_gpu_hours": 16,
        "idle_gpu_hours": 4,
    }
    assert [note.split(":")[1].split()[:2] for note in answer["notes"]] == [["1", "job"]]
    assert [row["median_wait_seconds"] for row in answer["rows"]] == [60, (20 + 30) / 2]
    assert [row["idle_gpu_hours"] for row in answer["rows"]] == [4, None]
    assert hours(usage("--json", "--by", "owner")) == {
        "team of llm": train + evaluate,
        "(unknown)": sweep + tune,
    }
    tagged = dict.fromkeys(("llm", "nightly"), train + evaluate)
    assert hours(usage("--json", "--by", "tag")) == {**tagged, "(unknown)": sweep + tune}
    assert hours(answer) == {"llm": train + evaluate, "vision": sweep + tune}
    assert hours(usage("--json", "--by", "queue")) == {"research": total - sweep, ODD_QUEUE: sweep}
    assert list(hours(usage("--json", "--by", "task")).items()) == [
        ("llm/train", train),
        ("vision/tune", tune),
        ("llm/evaluate", evaluate),
        ("vision/sweep", sweep),
    ]
    assert usage("--json", "--since", "30d")["total"]["gpu_hours"] == total + 100
    assert (
        " ".join(usage().splitlines()[2].split())
        == "llm 5 88.0 23% 4.0 of 16.0 352.0 23% 60 s 15 min 1 30 min"
    )


def test_by_node_lists_only_the_machines_that_were_to_blame(week, usage):
    assert [(row["name"], row["causes"]) for row in usage("--json", "--by", "node")["rows"]] == [
        ("gpu-7", {"node-lost": 1, "hardware-fault": 1}),
        ("gpu-3", {"evicted": 1}),
    ]
    assert usage("--by", "node").splitlines()[2].split()[:2] == ["gpu-7", "2"]


def test_a_cell_that_a_spreadsheet_would_run_stays_text(week, usage):
    rows = csv.DictReader(usage("--csv", "--by", "queue").splitlines())
    assert {row["queue"]: row["gpu_hours"] for row in rows} == {"research": "104.0", f"'{ODD_QUEUE}": "5.5"}


def test_reading_changes_nothing_and_servers_that_record_at_once_change_no_sum(script, week):
    Variable.set("volcano_usage_of_my_own", "kept")
    before = read_usage(30 * DAY).by("task")
    assert (len(drafts()), rows(tables.audit_log)) == (11, [])
    with ThreadPoolExecutor(3) as pool:
        for each in [pool.submit(record_all) for _ in range(3)]:
            each.result()
    assert read_usage(30 * DAY).by("task") == before
    assert [row.event for row in rows(tables.audit_log)] == [records.USAGE] * 11
    assert (drafts(), [row.key for row in rows(tables.variables)]) == ([], ["volcano_usage_of_my_own"])


def test_a_job_that_is_adopted_after_it_was_recorded_counts_once_and_no_row_changes(script):
    first_try = job("a", NOW - 4 * HOUR, None, 2)
    script.task("llm", "train", [("failed", NOW - 3 * HOUR, [first_try]), ("success", NOW, ())])
    record_all()
    recorded, task = rows(tables.audit_log), TaskAddress("llm", "train", RUN_ID, -1)
    assert read_usage(DAY).total.gpu_hours == 2
    # The second is the first try's worker, which heard of its end late.
    for number, seen in ((2, job("a", NOW - 4 * HOUR, 4, 2)), (1, first_try)):
        script.draft(task, number, "research", [seen])
        for _ in ("as a draft", "as a record"):
            total = read_usage(DAY).total
            assert (total.tries, total.failed_tries, total.gpu_hours, total.failed_gpu_share) == (2, 1, 8, 0)
            record_all()
    assert rows(tables.audit_log)[:1] == recorded


def test_a_try_that_still_runs_counts_so_far_with_its_faults(script):
    restart = Restart(NOW - HOUR, fault("hardware-fault", "gpu-7", NOW - HOUR))
    running = job("a", NOW - 2 * HOUR, None, 8, restarts=(restart,), restart_count=1)
    script.task("llm", "train", [("deferred", None, [running])])
    record_all()
    sums = read_usage(DAY)
    assert (sums.total.tries, sums.total.failed_tries) == (1, 0)
    assert sums.total.gpu_hours == pytest.approx(8 * (sums.now - running.started_at) / HOUR, abs=1e-3)
    assert ([node.name for node in sums.nodes], sums.notes) == (
        ["gpu-7"],
        ["Counted so far: 1 task still running."],
    )
    assert rows(tables.audit_log) == []


def test_a_try_that_another_has_replaced_is_over_whatever_state_it_was_left_in(script):
    # Airflow 3.4 can retire a try that waits for a worker to resume it, and leaves its state as it is.
    script.task("llm", "train", [("scheduled", None, [job("a", NOW - 3 * HOUR, 1, 2)]), ("success", NOW, ())])
    sums = read_usage(DAY)
    assert (sums.running, sums.total.failed_tries, sums.total.gpu_hours) == (0, 1, 2)


@pytest.mark.parametrize(
    ("error", "state", "failed"),
    [
        (None, None, 0),
        (None, "failed", 0),
        (compat.AirflowSkipException(), None, 0),
        (VolcanoError("It failed."), "success", 1),
        (KilledError(), None, 1),
        (KilledError(), "success", 0),
    ],
)
def test_a_try_that_saw_its_end_counts_the_same_whatever_becomes_of_its_task(script, error, state, failed):
    worker = worker_of("job")
    worker.submitted(
        JobRef("default", "b", "b"), vcjob("b"), Rules(history=(job("a", NOW - 3 * HOUR, 2, 8),))
    )
    worker.close(error=error)
    if state:
        script.task("llm", "job", [(state, time.time(), ())])
    total = read_usage(DAY).total
    assert (total.tries, total.failed_tries, total.gpu_hours) == (1, failed, 16)


def test_a_try_that_was_marked_a_success_stays_one_if_its_worker_writes_late_and_its_run_is_deleted(script):
    worker = worker_of("job")
    worker.submitted(
        JobRef("default", "b", "b"), vcjob("b"), Rules(history=(job("a", NOW - 3 * HOUR, 2, 8),))
    )
    script.task("llm", "job", [("success", time.time(), ())])
    record_all()
    worker.close(error=KilledError())
    script.session.execute(DagRun.metadata.tables["task_instance"].delete())
    script.session.commit()
    for left in (1, 0):
        total = read_usage(DAY).total
        assert (len(drafts()), total.tries, total.failed_tries, total.gpu_hours) == (left, 1, 0, 16)
        record_all()


def test_the_end_of_a_run_records_its_tries_in_airflows_own_transaction(script):
    script.task("llm", "train", [("success", NOW, [job("a", NOW - HOUR, 1, 2)])])
    run = script.session.get(DagRun, script.run("llm"))
    run.state = "success"
    RunListener().on_dag_run_success(run)
    script.session.rollback()
    assert (len(drafts()), rows(tables.audit_log)) == (1, [])
    RunListener().on_dag_run_failed(run)
    script.session.commit()
    assert (drafts(), len(rows(tables.audit_log))) == ([], 1)


def test_an_error_in_recording_loses_neither_the_draft_nor_the_end_of_the_run(script, caplog):
    script.task("llm", "train", [("success", NOW, [job("a", NOW - HOUR, 1, 2)])])
    refuse = "CREATE TRIGGER refuse BEFORE INSERT ON log BEGIN SELECT RAISE(ABORT, 'disk full'); END"
    script.session.connection().exec_driver_sql(refuse)
    run = script.session.get(DagRun, script.run("llm"))
    run.state = "success"
    RunListener().on_dag_run_success(run)
    script.session.commit()
    assert "disk full" in caplog.text
    assert [row.state for row in rows(DagRun.__table__)] == ["success"]
    assert read_usage(DAY).total.gpu_hours == 2


def test_hours_go_to_the_day_on_which_they_were_held_and_not_before_the_period(script):
    midnight = NOW // DAY * DAY - DAY
    script.task("llm", "train", [("failed", midnight + 5 * HOUR, [job("a", midnight - 3 * HOUR, 8, 2)])])
    assert [(day.gpu_hours, day.failed_gpu_hours) for day in read_usage(7 * DAY).days if day.gpu_hours] == [
        (6, 6),
        (10, 10),
    ]
    part = read_usage(NOW - midnight)
    assert part.total.gpu_hours == pytest.approx(2 * (midnight + 5 * HOUR - part.since) / HOUR, abs=1e-3)


def test_a_record_that_cannot_be_read_is_owned_up_to(script, usage):
    put(script.session, Log, event=records.USAGE, dttm=datetime.now(timezone.utc), extra="{}")
    script.session.commit()
    printed = usage()
    assert "No try has left a record since" in printed
    assert "Not counted: 1 record" in printed


def test_a_deferred_try_counts_though_no_triggerer_wrote_a_word(script, start_deferred, monkeypatch):
    # As on Airflow 2, where the worker writes to the database itself. This trigger has no task instance.
    monkeypatch.setattr(TaskInstance, "refresh_from_db", None, raising=False)
    task = start_deferred("sleep 600", ti={"dag_id": "llm", "run_id": RUN_ID})
    task.kill()
    script.task("llm", "job", [("failed", time.time(), ())])
    assert [(row.name, row.failed_tries) for row in read_usage(DAY).by("task")] == [("llm/job", 1)]
    assert task.warnings == []


def test_an_adopted_job_that_vanished_before_it_was_read_still_leaves_a_record(script):
    worker_of("job").submitted(JobRef("default", "gone", "a"), vcjob("gone"), Rules())
    script.task("llm", "job", [("failed", time.time(), ())])
    assert read_usage(DAY).total.failed_tries == 1


def test_recording_can_be_turned_off(script, monkeypatch):
    monkeypatch.setenv("AIRFLOW__VOLCANO__RECORD_USAGE", "False")
    worker = worker_of("job")
    worker.submitted(JobRef("default", "a", "a"), vcjob("a"), Rules())
    worker.close(error=None)
    assert drafts() == []
    assert read_usage(DAY).total.tries == 0


@pytest.mark.parametrize(
    ("words", "said"), [(["--since", "a week"], "'a week' is not an age"), ([], "`airflow db check`")]
)
def test_a_bad_age_or_a_missing_database_is_named(engine, capsys, words, said):
    assert main(["usage", *words]) == 1
    assert said in capsys.readouterr().err
