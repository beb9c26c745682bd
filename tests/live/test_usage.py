"""Each way in which a try can end leaves a usage record, on a live Airflow."""

import json
import re
import subprocess
import sys
import time
from pathlib import Path

import pytest

from airflow_volcano import compat
from airflow_volcano.spec.names import digest
from airflow_volcano.store.drafts import DRAFT_KEY, key_of_try
from airflow_volcano.store.place import TaskAddress
from tests.live.rig import FINAL
from tests.live.scene import TASK, both_modes, eventually

pytestmark = [pytest.mark.live, pytest.mark.timeout(1500)]

CORES = {"container_resources": {"cpu": "10m"}}
_printed = {}


def run_the_command(stage):
    command = [Path(sys.executable).with_name("airflow-volcano"), "usage", "--json"]
    answer = json.loads(subprocess.check_output(command, env=stage.airflow.env))
    _printed.update({row["name"]: row for row in answer["rows"]})


def tries_and_jobs(scene):
    """Whether each try failed, and its jobs, after its run is deleted. The command runs once, for all."""
    eventually(lambda: scene.run.state in FINAL)
    scene.rest.call("DELETE", f"/dags/{scene.dag_id}/dagRuns/run")
    scene.together(run_the_command)
    query = "SELECT id, event, extra FROM log WHERE owner = 'volcano' AND dag_id = :dag ORDER BY try_number"
    rows = [(row.id, row.event, json.loads(row.extra)) for row in scene.rest.rows(query, dag=scene.dag_id)]
    withdrawn = [extra["row_id"] for _, event, extra in rows if event == "volcano_usage_withdrawn"]
    records = [extra for row_id, event, extra in rows if event == "volcano_usage" and row_id not in withdrawn]
    assert _printed[scene.dag_id]["tries"] == len(records)
    return [(record.get("failed", False), record["jobs"]) for record in records]


def recorded_as_running(scene, attempt=1):
    scene.followed(attempt)
    path = f"/dags/{scene.dag_id}/dagRuns/run/taskInstances/{TASK}/xcomEntries/{DRAFT_KEY}"
    if not compat.XCOMS_OUTLIVE_TRIES:
        task = TaskAddress(scene.dag_id, TASK, "run", -1)
        path = f"/variables/{key_of_try(task, attempt)}{digest(scene.jobs[-1].uid)}"
    scene.until(lambda: re.search(r"started_at\W+\d", str(scene.rest.call("GET", path))))


@both_modes
def test_a_try_that_is_cleared_while_it_runs_still_counts(scene, deferrable):
    scene.start(deferrable=deferrable, **CORES)
    recorded_as_running(scene)
    scene.run.clear(TASK)
    second = scene.followed(attempt=2)
    # The cluster's times are whole seconds, so a shorter job may count for nothing.
    eventually(lambda: time.time() > second.created_at + 6)
    scene.release()
    scene.ends("success", attempt=2)
    (failed, (killed,)), (failed_again, (whole,)) = tries_and_jobs(scene)
    assert (failed, failed_again) == (True, False)
    # The two pods may get their nodes, or end, in different seconds.
    assert all(0.01 < job["cpus"] <= 0.02 for job in (killed, whole))
    assert killed["start"] < killed["end"] <= whole["end"]
    assert "cut_short" not in whole


def test_a_job_counts_once_when_its_worker_dies_and_the_retry_adopts_it(scene):
    scene.start(deferrable=False, retries=1, **CORES)
    recorded_as_running(scene)
    scene.signal_worker()
    scene.followed(attempt=2)
    scene.release()
    scene.ends("success", attempt=2)
    assert [(failed, len(jobs)) for failed, jobs in tries_and_jobs(scene)] == [(True, 0), (False, 1)]


def test_a_run_that_is_marked_failed_and_deleted_at_once_keeps_its_hours(scene):
    scene.start(deferrable=True, **CORES)
    recorded_as_running(scene)
    scene.run.mark_run("failed")
    if compat.AIRFLOW < (3, 0):  # Only the trigger can tell when it ended.
        scene.until(lambda: not scene.jobs)
    ((failed, (job,)),) = tries_and_jobs(scene)
    assert failed
    assert job["start"] < job["end"]


def test_mapped_tasks_and_their_retries_each_count(scene):
    script = "exit $(( {{ ti.try_number }} == 1 ? 7 : 0 ))"
    arguments = {"cmds": ["sh", "-c", script], "retries": 1, **CORES}
    scene.start(deferrable=True, expand={"name": ["one", "two"]}, **arguments)
    found = [(failed, len(job.get("faults", ()))) for failed, (job,) in tries_and_jobs(scene)]
    assert found == [(True, 1), (True, 1), (False, 0), (False, 0)]
