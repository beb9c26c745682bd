"""A scripted week of known tries, left in Airflow's database as workers and Airflow would leave them."""

import uuid
from dataclasses import replace
from datetime import datetime, timezone

from airflow.models import import_all_models
from airflow.models.dagrun import DagRun
from airflow.models.taskinstance import TaskInstance
from sqlalchemy import insert, null

from airflow_volcano import compat
from airflow_volcano.compat import tables
from airflow_volcano.diagnosis.cause import Fault
from airflow_volcano.lifecycle.history import Restart, Submission
from airflow_volcano.lifecycle.records import plain
from airflow_volcano.store.drafts import DRAFT_KEY, StoredDraft, TryWriter
from airflow_volcano.store.place import TaskAddress
from airflow_volcano.telemetry.use import UseTotals

HOUR, DAY = 3600, 86400
RUN_ID = "manual__2026-01-31T00:00:00+00:00"
#: Neither a spreadsheet nor a browser may run it.
ODD_QUEUE = "=1+1 <img src=x>"


def put(session, table, **values):
    """A row with those of the values that this Airflow has columns for."""
    table = getattr(table, "__table__", table)
    session.execute(insert(table).values({k: v for k, v in values.items() if k in table.columns}))


class Script:
    def __init__(self, session):
        import_all_models()
        self.session, self._runs, self._ids = session, {}, {}

    def run(self, dag_id):
        if dag_id not in self._runs:
            self._runs[dag_id] = number = len(self._runs) + 1
            when = datetime.now(timezone.utc)
            dates = dict.fromkeys(("execution_date", "logical_date", "run_after"), when)
            put(self.session, DagRun, id=number, dag_id=dag_id, run_id=RUN_ID, run_type="manual", **dates)
        return self._runs[dag_id]

    def task(self, dag_id, task_id, tries, queue="research", map_index=-1):
        """Each try is its state, its end, and its jobs."""
        self.run(dag_id)
        address = {"dag_id": dag_id, "task_id": task_id, "run_id": RUN_ID, "map_index": map_index}
        for number, (state, end, _) in reversed(list(enumerate(tries, 1))):
            row = {**address, "try_number": number, "state": state, "pool": "default_pool", "pool_slots": 1}
            row["end_date"] = end and datetime.fromtimestamp(end, timezone.utc)
            row |= {"region_index": map_index, "operator": "VolcanoJobOperator"}
            if compat.AIRFLOW >= (3, 4):
                row["id"] = self._ids[dag_id, task_id, map_index, number] = uuid.uuid4()
                put(self.session, TaskInstance, **row, working_set=number == len(tries) or null())
            elif number == len(tries):
                put(self.session, TaskInstance, **row)
            else:
                history = TaskInstance.metadata.tables["task_instance_history"]
                put(self.session, history, **row, task_instance_id=uuid.uuid4())
        self.session.commit()
        for number, (_, _, history) in enumerate(tries, 1):
            if history:
                self.draft(TaskAddress(**address), number, queue, history)

    def draft(self, task, number, queue, history):
        whose = ("team of llm", ("llm", "nightly")) if task.dag_id == "llm" else ("", ())
        if compat.XCOMS_OUTLIVE_TRIES:
            draft = StoredDraft(task.dag_id, task.task_id, RUN_ID, task.map_index, number, queue, history)
            draft.owner, draft.tags = whose
            self.xcom(task.dag_id, task.task_id, DRAFT_KEY, plain(draft), task.map_index, number)
        else:
            writer = TryWriter(task, number)
            writer.owner, writer.tags = whose
            writer.update(queue, history)
            writer.write_draft()

    def xcom(self, dag_id, task_id, key, value, map_index=-1, try_number=1):
        row = {"key": key, "value": value, "dag_run_id": self.run(dag_id), "run_id": RUN_ID}
        row |= {"dag_id": dag_id, "task_id": task_id, "map_index": map_index}
        if compat.AIRFLOW >= (3, 4):
            owner = self._ids[dag_id, task_id, map_index, try_number]
            put(self.session, tables.attempt_xcoms(), **row, task_instance_id=owner)
        else:
            put(self.session, TaskInstance.metadata.tables["xcom"], **row)
        self.session.commit()


def job(uid, start, hours, gpus, wait=60, **more):
    """Four cores for each GPU. Without hours, nobody saw it end."""
    requests = {"cpu": 4 * gpus, "nvidia.com/gpu": gpus, "memory": 2**30}
    return Submission(
        uid, uid, start - wait, start, start, hours and start + hours * HOUR, requests=requests, **more
    )


def fault(code, node, at):
    if code == "job-failed":
        return Fault(code, "job", "pod", node, 1, at)
    return Fault(code, "infrastructure", "pod", node, None, at, () if code == "preempted" else (node,))


def write_week(script, now):
    def ago(days, hours=0):
        return now - days * DAY + hours * HOUR

    # 8 GPUs fail after 2 h by their own error. The retry loses a node after 3 h, and ends 5 h after recovery.
    crashed = job("a", ago(6), 2, 8, wait=120, fault=fault("job-failed", "gpu-1", ago(6, 2)))
    crashed = replace(crashed, use=UseTotals(gpu_seconds=16 * HOUR, idle_gpu_seconds=4 * HOUR))
    lost = job("b", ago(6, 3), 3, 8, wait=600, fault=fault("node-lost", "gpu-7", ago(6, 6)))
    again = job("c", ago(6, 6.5), 5, 8, wait=300)
    script.task("llm", "train", [("failed", ago(6, 2), [crashed]), ("success", ago(6, 12), [lost, again])])

    # A success of 1 h is cleared. The next try is cleared after 2 h, unheard. The third takes 1 h.
    tries = [
        ("success", ago(5, 1), [job("d", ago(5), 1, 2)]),
        ("failed", ago(4, 2), [job("e", ago(4), None, 2)]),
        ("success", ago(4, 4), [job("f", ago(4, 3), 1, 2)]),
    ]
    script.task("llm", "evaluate", tries)

    # Three mapped tasks of 1 GPU, for 1, 2 and 3 h. Volcano restarts the last twice, for 15 min each.
    restarts = tuple(
        Restart(ago(3, hour), fault(code, node, ago(3, hour)), 900)
        for hour, code, node in ((1, "hardware-fault", "gpu-7"), (2, "preempted", "gpu-2"))
    )
    for index in range(3):
        more = {"restarts": restarts, "restart_count": 2, "restart_seconds": 1800} if index == 2 else {}
        swept = job(f"g{index}", ago(3), index + 1, 1, wait=10 * (index + 1), **more)
        script.task("vision", "sweep", [("success", ago(3, index + 1), [swept])], ODD_QUEUE, index)

    # A worker dies after 1 h. The retry adopts its job of 4 GPUs, which an eviction ends after 4 h.
    adopted = job("h", ago(2), 4, 4, wait=40, fault=fault("evicted", "gpu-3", ago(2, 4)))
    tries = [("failed", ago(2, 1), [job("h", ago(2), None, 4, wait=40)]), ("failed", ago(2, 4), [adopted])]
    script.task("vision", "tune", tries)

    script.task("vision", "old", [("success", ago(9, 1), [job("i", ago(9), 1, 100)])])
