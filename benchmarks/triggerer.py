"""A real `airflow triggerer`. Deferred tasks are written to its database, with no scheduler and no worker."""

import json
import shutil
import sqlite3
import subprocess
import sys
import time
import uuid
from contextlib import closing, contextmanager, suppress

import psutil
from airflow.sdk.serde import serialize

from airflow_volcano import compat
from airflow_volcano.cli.local_airflow import LocalAirflow

INDEX, XCOMS = ("region_index", "xcom_v2") if compat.AIRFLOW >= (3, 4) else ("map_index", "xcom")
DAG = """
from airflow.sdk import DAG, BaseOperator

with DAG("bench", schedule=None):
    BaseOperator(task_id="task")
"""


class Installation:
    """An Airflow home on SQLite, with one task instance to make copies of."""

    def __init__(self, home, kubeconfig):
        (dags := home / "dags").mkdir(parents=True)
        (dags / "bench.py").write_text(DAG)
        connection = {"conn_type": "kubernetes", "extra": {"kube_config_path": str(kubeconfig)}}
        # The stock trigger needs one for each pod.
        env = {"AIRFLOW_CONN_BENCH": json.dumps(connection), "AIRFLOW__TRIGGERER__CAPACITY": "100000"}
        with closing(LocalAirflow(home, dags, env)) as airflow:
            airflow.env.pop("KUBECONFIG", None)
            for words in ("db migrate", "dags reserialize", "dags trigger bench"):
                airflow.run(*words.split())
        self.home, self._env = home, airflow.env
        with self.database() as database:
            self.template = dict(database.execute("SELECT * FROM task_instance").fetchone())

    @contextmanager
    def database(self):
        with closing(sqlite3.connect(self.home / "airflow.db", timeout=60)) as database, database:
            database.row_factory = sqlite3.Row
            yield database

    @contextmanager
    def triggerer(self):
        command = [sys.executable, "-m", "airflow", "triggerer", "--skip-serve-logs"]
        with (self.home / "triggerer.log").open("wb") as log:
            process = psutil.Popen(
                command, env=self._env, cwd=self.home, stdout=log, stderr=subprocess.STDOUT
            )
        try:
            yield Triggerer(self, process)
        finally:
            with suppress(psutil.NoSuchProcess):
                for each in (*process.children(recursive=True), process):
                    each.kill()
            process.wait()
            shutil.rmtree(self.home / "logs/dag_id=bench", ignore_errors=True)
            with self.database() as database:
                for table in ("task_instance", "trigger", "job", XCOMS):
                    database.execute(f'DELETE FROM "{table}"')


class Triggerer:
    def __init__(self, installation, process):
        self._installation, self._process, self._deferred = installation, process, 0
        self.logs = installation.home / "logs/dag_id=bench"

    def defer(self, classpath, arguments):
        """One task for each set of arguments. They are numbered from 0 on."""
        with self._installation.database() as database:
            for each in arguments:
                trigger = database.execute(
                    'INSERT INTO "trigger" (classpath, kwargs, created_date) VALUES (?, ?, datetime())',
                    (classpath, json.dumps(serialize(each))),
                )
                row = {**self._installation.template, "id": uuid.uuid4().hex, INDEX: self._deferred}
                row |= {"state": "deferred", "try_number": 1, "trigger_id": trigger.lastrowid}
                columns, values = ", ".join(f'"{name}"' for name in row), ", ".join("?" * len(row))
                database.execute(f"INSERT INTO task_instance ({columns}) VALUES ({values})", [*row.values()])
                # The worker's log. Where it is at hand, the trigger knows that the log folder is shared.
                folder = self.logs / f"run_id={row['run_id']}/task_id=task/map_index={self._deferred}"
                folder.mkdir(parents=True)
                (folder / "attempt=1.log").touch()
                self._deferred += 1

    def resumed(self):
        """How many tasks have got their event."""
        return self._count("task_instance WHERE state = 'scheduled'")

    def views(self):
        """How many jobs have written what the tab shows."""
        return self._count(XCOMS)

    def _count(self, rows):
        with self._installation.database() as database:
            return database.execute(f"SELECT count(*) FROM {rows}").fetchone()[0]

    def gauges(self):
        if self._process.poll() is not None:
            raise RuntimeError(f"The triggerer has ended:\n{self._output()[-3000:]}")
        both = [self._process, *self._process.children()]
        cpu = [sum(each.cpu_times()[:2]) for each in both]
        rss = sum(each.memory_info().rss for each in both) / 2**20
        return {"at": time.time(), "cpu": sum(cpu), "supervisor_cpu": cpu[0], "rss": rss}

    def stalls(self):
        """Those that Airflow has reported: from 0.2 s on, of which its own check sleeps 0.1 s."""
        reports = self._output().split("async thread was blocked for ")[1:]
        return [round(float(report.split()[0]) - 0.1, 2) for report in reports]

    def _output(self):
        return (self._installation.home / "triggerer.log").read_text(errors="replace")
