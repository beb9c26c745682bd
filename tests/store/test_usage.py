"""`airflow-volcano usage` on a scripted week, in a database of Airflow's own."""

import csv
import json
import logging
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime, timezone

import pytest
from airflow.models.log import Log
from airflow.models.variable import Variable
from sqlalchemy import select

from airflow_volcano.cli import main
from airflow_volcano.lifecycle.records import JobRef
from airflow_volcano.store import usage as ledger
from airflow_volcano.task.reporter import Reporter
from tests.rig.objects import vcjob
from tests.rig.tasks import TaskInstance
from tests.ui.week import DAY, HOUR, ODD_QUEUE, RUN_ID, job, put, write_week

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
    }
    assert [note.split(":")[1].split()[:2] for note in answer["notes"]] == [["1", "task"], ["1", "job"]]
    assert [row["median_wait_seconds"] for row in answer["rows"]] == [60, (20 + 30) / 2]
    assert hours(answer) == {"llm": train + evaluate, "vision": sweep + tune}
    assert hours(usage("--json", "--by", "queue")) == {"research": total - sweep, ODD_QUEUE: sweep}
    assert list(hours(usage("--json", "--by", "task")).items()) == [
        ("llm/train", train),
        ("vision/tune", tune),
        ("llm/evaluate", evaluate),
        ("vision/sweep", sweep),
    ]
    assert usage("--json", "--since", "30d")["total"]["gpu_hours"] == total + 100
    assert " ".join(usage().splitlines()[2].split()) == "llm 5 88.0 23% 352.0 23% 60 s 15 min 1 30 min"


def test_by_node_lists_only_the_machines_that_were_to_blame(week, usage):
    assert [(row["name"], row["causes"]) for row in usage("--json", "--by", "node")["rows"]] == [
        ("gpu-7", {"node-lost": 1, "hardware-fault": 1}),
        ("gpu-3", {"evicted": 1}),
    ]
    assert usage("--by", "node").splitlines()[2].split()[:2] == ["gpu-7", "2"]


def test_a_cell_that_a_spreadsheet_would_run_stays_text(week, usage):
    rows = csv.DictReader(usage("--csv", "--by", "queue").splitlines())
    assert {row["queue"]: row["gpu_hours"] for row in rows} == {"research": "104.0", f"'{ODD_QUEUE}": "5.5"}


def test_servers_that_file_at_once_leave_one_record_for_each_try(script, week):
    Variable.set("volcano_usage_of_my_own", "kept")
    with ThreadPoolExecutor(3) as pool:
        for filing in [pool.submit(ledger.file_drafts) for _ in range(3)]:
            assert [draft.task_id for draft in filing.result()] == ["live"]
    assert len(script.session.scalars(select(Log.id).filter_by(event=ledger.EVENT)).all()) == 11
    assert len(script.session.scalars(select(Variable.key)).all()) == 2


def test_hours_go_to_the_day_on_which_they_were_held_and_not_before_the_period(script):
    midnight = NOW // DAY * DAY - DAY
    script.task("llm", "train", [("failed", midnight + 5 * HOUR, [job("a", midnight - 3 * HOUR, 8, 2)])])
    assert [
        (day.gpu_hours, day.failed_gpu_hours) for day in ledger.read_usage(7 * DAY).days if day.gpu_hours
    ] == [
        (6, 6),
        (10, 10),
    ]
    part = ledger.read_usage(NOW - midnight)
    assert part.total.gpu_hours == pytest.approx(2 * (midnight + 5 * HOUR - part.since) / HOUR, abs=1e-3)


def test_a_record_that_cannot_be_read_is_owned_up_to(script, usage):
    put(script.session, Log, event=ledger.EVENT, dttm=datetime.now(timezone.utc), extra="{}")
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
    assert [(row.name, row.failed_tries) for row in ledger.read_usage(DAY).by("task")] == [("llm/job", 1)]
    assert task.warnings == []


def test_an_adopted_job_that_vanished_before_it_was_read_still_leaves_a_record(script):
    ti = TaskInstance("job", "llm", RUN_ID)
    ti.refresh_from_db = None
    Reporter(ti, logging.getLogger()).submitted(JobRef("default", "gone", "a"), vcjob("gone"), ())
    script.task("llm", "job", [("failed", time.time(), ())])
    assert ledger.read_usage(DAY).total.failed_tries == 1


def test_recording_can_be_turned_off(script, monkeypatch):
    monkeypatch.setenv("AIRFLOW__VOLCANO__RECORD_USAGE", "False")
    script.task("llm", "train", [("success", NOW, [job("a", NOW - HOUR, 1, 2)])])
    assert ledger.read_usage(DAY).total.tries == 0


@pytest.mark.parametrize(
    ("words", "said"), [(["--since", "a week"], "'a week' is not an age"), ([], "`airflow db check`")]
)
def test_a_bad_age_or_a_missing_database_is_named(engine, capsys, words, said):
    assert main(["usage", *words]) == 1
    assert said in capsys.readouterr().err
