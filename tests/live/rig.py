"""A live Airflow for tests, and a client for its REST API that is the same on 2.11 and 3."""

import ast
import json
from collections import namedtuple
from contextlib import closing, contextmanager, suppress
from urllib.parse import quote

import httpx
import psutil
from packaging.version import Version

from airflow_volcano.cli.local_airflow import airflow_version
from tests.live.deployment import Deployment
from tests.live.services import bucket, database, redis

AIRFLOW = Version(airflow_version()).release
FINAL = ("success", "failed", "skipped", "upstream_failed")
Status = namedtuple("Status", "state try_number pid")


@contextmanager
def live_airflow(folder, env=None, **options):
    """A running `Deployment`, with its home and an empty DAG folder under `folder`."""
    (dags := folder / "dags").mkdir(parents=True, exist_ok=True)
    with (
        database() as url,
        redis() as broker,
        bucket() as logs,
        Deployment(folder / "home", dags, url, broker, logs, env, **options) as airflow,
        closing(Rest(airflow, dags)) as rest,
    ):
        yield rest


class Rest:
    def __init__(self, airflow, dags):
        self.airflow, self.dags = airflow, dags
        self.v3 = airflow.major >= 3
        self._http = httpx.Client(
            base_url=f"{airflow.url}/api/{'v2' if self.v3 else 'v1'}",
            timeout=180,
            trust_env=False,
            # A kept connection may be closed by the server just as we send on it.
            limits=httpx.Limits(max_keepalive_connections=0),
        )
        if self.v3:
            login = {"username": airflow.username, "password": airflow.password}
            token = self.call("POST", f"{airflow.url}/auth/token", json=login)["access_token"]
            self.authorization = self._http.headers["Authorization"] = f"Bearer {token}"
        else:
            # A session, since checking the password costs a third of a second on every request.
            form = self._http.get(f"{airflow.url}/login/").text
            token = form.partition('name="csrf_token"')[2].partition('value="')[2].partition('"')[0]
            login = {"username": airflow.username, "password": airflow.password, "csrf_token": token}
            self._http.post(f"{airflow.url}/login/", data=login)

    def close(self):
        self._http.close()

    def rows(self, query, **values):
        """For polling. Dozens of tests that did so over REST would take both cores."""
        return self.airflow.rows(query, **values)

    def call(self, method, path, **options):
        """The answer's JSON, or None for a GET of something that isn't there yet."""
        answer = self._http.request(method, path, headers={"Accept": "application/json"}, **options)
        if method == "GET" and answer.status_code == 404:
            return None
        if answer.is_error:
            raise httpx.HTTPStatusError(
                f"{method} {path}: {answer.status_code} {answer.text}",
                request=answer.request,
                response=answer,
            )
        return answer.json() if answer.content else None

    def add_dag(self, dag_id, source):
        draft = self.dags / f"{dag_id}.draft"
        draft.write_text(source)
        draft.rename(draft.with_suffix(".py"))

    def has_dag(self, dag_id):
        for filename, trace in self.rows("SELECT filename, stacktrace FROM import_error"):
            assert not filename.endswith(f"{dag_id}.py"), trace
        return bool(
            self.rows("SELECT 1 FROM serialized_dag JOIN dag USING (dag_id) WHERE dag_id = :id", id=dag_id)
        )

    def add_connection(self, conn_id, extra, conn_type="volcano"):
        body = {"connection_id": conn_id, "conn_type": conn_type, "extra": json.dumps(extra)}
        self.call("POST", "/connections", json=body)

    def add_variable(self, key, value):
        self.call("POST", "/variables", json={"key": key, "value": value})

    def trigger(self, dag_id, run_id="run", conf=None):
        body = {"dag_run_id": run_id, "conf": conf or {}, **({"logical_date": None} if self.v3 else {})}
        self.call("POST", f"/dags/{dag_id}/dagRuns", json=body)
        return Run(self, dag_id, run_id)


class Run:
    """One DAG run."""

    def __init__(self, rest, dag_id, run_id):
        self._rest, self.dag_id, self.run_id = rest, dag_id, run_id
        self._path = f"/dags/{dag_id}/dagRuns/{quote(run_id)}"

    @property
    def state(self):
        query = "SELECT state FROM dag_run WHERE dag_id = :dag AND run_id = :run"
        return self._rest.rows(query, dag=self.dag_id, run=self.run_id)[0][0]

    def status(self, task_id, map_index=-1):
        return Status(*self._row("ti.state, ti.try_number, ti.pid", task_id, map_index) or (None, 0, None))

    def signal_worker(self, task_id, number, map_index=-1):
        """Signal the process that runs the task. False if there is none just now."""
        state, _, pid = self.status(task_id, map_index)
        if state == "running" and pid:
            with suppress(psutil.NoSuchProcess):
                process, airflow = psutil.Process(pid), self._rest.airflow
                if any(process in airflow.processes(name) for name in airflow.running("worker")):
                    process.send_signal(number)
                    return True
        return False

    def worker(self, task_id):
        """The name of the worker that runs the task, or ran it last."""
        return self._component(self._row("ti.hostname", task_id))

    def triggerer(self, task_id):
        """The name of the triggerer that has the task's trigger, if any has."""
        job = "JOIN trigger ON trigger.id = ti.trigger_id JOIN job ON job.id = trigger.triggerer_id"
        return self._component(self._row("job.hostname", task_id, joins=job))

    def _component(self, row):
        return row and self._rest.airflow.component_at(row.hostname)

    def _row(self, columns, task_id, map_index=-1, joins=""):
        # From 3.4 on, the table keeps the earlier tries too.
        index = "ti.working_set AND ti.region_index" if AIRFLOW >= (3, 4) else "ti.map_index"
        query = (
            f"SELECT {columns} FROM task_instance AS ti {joins} "
            f"WHERE ti.dag_id = :dag AND ti.run_id = :run AND ti.task_id = :task AND {index} = :index"
        )
        rows = self._rest.rows(query, dag=self.dag_id, run=self.run_id, task=task_id, index=map_index)
        return rows[0] if rows else None

    def mark(self, task_id, state, map_index=None):
        body = {"new_state": state, **({} if self._rest.v3 else {"dry_run": False})}
        index = "" if map_index is None else f"/{map_index}"
        self._rest.call("PATCH", f"{self._path}/taskInstances/{task_id}{index}", json=body)

    def mark_run(self, state):
        self._rest.call("PATCH", self._path, json={"state": state})

    def clear(self, task_id):
        if not self._rest.v3:
            # Its endpoint for one task forgets to save a running task's new state. So clear the whole run.
            self._rest.call("POST", f"{self._path}/clear", json={"dry_run": False})
            return
        body = {
            "dag_run_id": self.run_id,
            "task_ids": [task_id],
            "dry_run": False,
            "only_failed": False,
            "reset_dag_runs": True,
        }
        self._rest.call("POST", f"/dags/{self.dag_id}/clearTaskInstances", json=body)

    def xcom(self, task_id, key, map_index=-1):
        path = f"{self._path}/taskInstances/{task_id}/xcomEntries/{key}"
        entry = self._rest.call("GET", path, params={"map_index": map_index, "stringify": False})
        return entry and entry["value"]

    def log(self, task_id, attempt=1, map_index=-1):
        """The task's log as the UI gets it: the worker's and the triggerer's lines together."""
        path = f"{self._path}/taskInstances/{task_id}/logs/{attempt}"
        answer = self._rest.call("GET", path, params={"full_content": True, "map_index": map_index})
        if not answer:
            return ""
        if not self._rest.v3:
            return "\n".join(text for _host, text in ast.literal_eval(answer["content"]))
        return "\n".join(_text(record) for record in answer["content"])


def _text(record):
    errors = (f"{error['exc_type']}: {error['exc_value']}" for error in record.get("error_detail") or ())
    return "\n".join([record["event"], *errors])
