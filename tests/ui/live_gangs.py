"""Made-up live gangs beside the scripted week. `python -m tests.ui.live_gangs` writes them."""

import time

from airflow import settings
from airflow.models.dag import DagModel
from airflow.models.dagbundle import DagBundleModel
from msgspec.structs import replace
from sqlalchemy.orm import Session

from airflow_volcano.compat import tables
from airflow_volcano.diagnosis.cause import Cause
from airflow_volcano.lifecycle.history import Submission
from airflow_volcano.lifecycle.records import JobUpdate
from airflow_volcano.store import pending, records
from airflow_volcano.store.packing import pack, view_key
from airflow_volcano.store.place import PlaceInLine
from airflow_volcano.store.view import view_of
from airflow_volcano.telemetry.record import Telemetry
from airflow_volcano.telemetry.reports import Source, StepReport
from tests.diagnosis.scene import Scene, queue, running
from tests.ui.week import DAY, HOUR, ODD_QUEUE, RUN_ID, Script, fault, job, put, write_week

GPU = "nvidia.com/gpu"
MARKUP = "<img src=x onerror=document.title=1><b>bold</b>"
LONG_NAME = "fine_tune_" * 20


def view(pods, state=None, cause=None, age=600, history=(), device=GPU, steps=(), **more):
    gang = Scene(pods, {device: 8, "cpu": 48})
    gang.queue = queue({device: 128, "cpu": 1024}, {device: 120, "cpu": 720})
    for index in range(pods if state else 0):
        gang.pod(index, state)
    now, telemetry = int(time.time()), Telemetry()
    for at, step in enumerate(steps, now):
        telemetry.steps.add(StepReport(Source.OWN_LINE, step, 20_000), at)
        telemetry.chart.add_measures(at, {"step": step})
    return replace(
        view_of(JobUpdate(gang.at(10), cause, history=history, telemetry=telemetry)),
        created=now - age,
        seen=now,
        **more,
    )


def add_dags(script, dag_ids):
    put(script.session, DagBundleModel, name="dags")
    for dag_id in dag_ids:
        put(script.session, DagModel, dag_id=dag_id, bundle_name="dags", timetable_type="", **LIMITS)


LIMITS = {
    "max_active_tasks": 16,
    "max_consecutive_failed_dag_runs": 0,
    "has_task_concurrency_limits": False,
}


def add_gang(script, dag_id, task_id, shown, map_index=-1, state="deferred"):
    script.task(dag_id, task_id, [(state, None, ())], map_index=map_index)
    script.xcom(dag_id, task_id, view_key(1), pack(shown, dag_id), map_index)


def write_gangs(script):
    full = Cause("queue-full", "Queue research has no room for this gang now.")
    add_gang(script, "llm", "pretrain", view(15, running(), steps=(4_999, 5_000), age=7200))
    add_gang(script, "llm", "second", view(4, cause=full, age=900, place=PlaceInLine(1, "", [], 0)))
    add_gang(script, "llm", "first", view(2, cause=full, place=PlaceInLine(0, "", [], 0)), map_index=3)
    add_gang(script, "llm", "stopped", view(2, running()), state="failed")
    add_gang(script, "vision", "broken", view(1, cause=Cause("image-pull", MARKUP, severity="fault")))
    add_gang(script, "vision", "apart", view(1, running(), device="huawei.com/Ascend910", queue=ODD_QUEUE))
    never = Cause("exceeds-queue", "The gang can never fit queue research.")
    add_gang(script, "vision", LONG_NAME, view(32, cause=never, place=PlaceInLine(2, "", [], 0)))
    now = time.time()
    lost = job("lost", now - 2 * HOUR, 1, 16, code="node-lost", fault=fault("node-lost", "gpu-5", now - HOUR))
    down, up = Submission("next", "next", now - HOUR), job("next", now - 600, None, 16)
    add_gang(script, "vision", "down", view(2, cause=full, history=(lost, down)))
    add_gang(script, "vision", "up", view(2, running(), history=(lost, up)))


def write_two_months_ago(script, now):
    """One power cut ends two jobs, after 4 h 58 min in the queue. A third job's DAG was deleted since."""
    start = now - 60 * DAY
    for task_id, noticed in ((f"{LONG_NAME}again", HOUR), ("beside", HOUR + 40)):
        cut = job(task_id, start, 1, 8, wait=17_880, fault=fault("node-lost", "gpu-9", start + noticed))
        script.task("vision", task_id, [("failed", start + noticed, [cut])])
    script.task("deleted", "train", [("success", start + HOUR, [job("deleted", start, 1, 8)])])
    with tables.transaction() as database:
        records.record(database, pending.drafts_of_run(database, "deleted", RUN_ID))


if __name__ == "__main__":
    with Session(settings.engine) as session:
        script = Script(session)
        add_dags(script, ("llm", "vision"))
        write_week(script, int(time.time()))
        write_gangs(script)
        write_two_months_ago(script, int(time.time()))
