"""Airflow as people deploy it: Celery, two triggerers, no shared disk, logs in S3 and a secrets backend."""

import json
import os
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from ipaddress import ip_address
from pathlib import Path

import psutil
import sqlalchemy

from airflow_volcano.cli.local_airflow import LocalAirflow
from tests.live.backends import Backends
from tests.live.services import FAKE_AWS

SITE = Path(__file__).with_name("site")
TODAYS_CODE = Path(__file__).parents[2]
SETTINGS = {
    "CELERY__WORKER_CONCURRENCY": "32",
    "CELERY__OPERATION_TIMEOUT": "60",
    "CELERY__SYNC_PARALLELISM": "1",
    "CORE__EXECUTOR": "CeleryExecutor",
    "CORE__HOSTNAME_CALLABLE": "live_site.hostname",
    "CORE__XCOM_BACKEND": "live_xcom.FolderXCom",
    "CORE__PARALLELISM": "32",
    "CORE__TEST_CONNECTION": "Enabled",
    "CORE__SIMPLE_AUTH_MANAGER_USERS": "admin:admin,nobody:",
    "CORE__MAX_ACTIVE_TASKS_PER_DAG": "64",
    "CORE__MAX_ACTIVE_RUNS_PER_DAG": "64",
    "CORE__DEFAULT_TASK_RETRY_DELAY": "1",
    "DAG_PROCESSOR__REFRESH_INTERVAL": "2",
    # Airflow 3.1 queues a new file again on every pass for as long as it waits for a parser.
    "DAG_PROCESSOR__PARSING_PROCESSES": "24",
    "DATABASE__SQL_ALCHEMY_MAX_OVERFLOW": "-1",
    "LOGGING__REMOTE_LOGGING": "True",
    "LOGGING__REMOTE_LOG_CONN_ID": "logs",
    "SCHEDULER__MAX_DAGRUNS_PER_LOOP_TO_SCHEDULE": "64",
    "SCHEDULER__SCHEDULE_AFTER_TASK_EXECUTION": "False",
    # How soon the tasks of a killed worker count as dead, by Airflow 3's name and by Airflow 2's.
    "SCHEDULER__TASK_INSTANCE_HEARTBEAT_TIMEOUT": "90",
    "SCHEDULER__SCHEDULER_ZOMBIE_TASK_THRESHOLD": "90",
    # The same for a task that the worker had taken and not yet begun.
    "SCHEDULER__TASK_QUEUED_TIMEOUT": "120",
    "SCHEDULER__TASK_QUEUED_TIMEOUT_CHECK_INTERVAL": "15",
    "SECRETS__BACKEND": "live_secrets.FolderSecrets",
}


class Deployment(LocalAirflow):
    """A worker or a triggerer is like a pod. It has a new name, such as "worker:3", a loopback address of
    its own, and a log folder that nothing reads once it has ended."""

    def __init__(self, home, dags, database_url, broker_url, bucket, env=None, triggerers=2):
        self.backends, self.bucket = Backends(home / "backends"), bucket
        self._wanted, self._pods, self._log_servers = {"worker": 1, "triggerer": triggerers}, [], {}
        #: A folder with the provider's code, for the workers and triggerers that start from now on.
        self.code = TODAYS_CODE
        self._database = sqlalchemy.create_engine(database_url)
        settings = {
            **SETTINGS,
            "CELERY__BROKER_URL": broker_url,
            "LOGGING__REMOTE_BASE_LOG_FOLDER": f"s3://{bucket.name}",
        }
        site = {
            **{f"AIRFLOW__{name}": value for name, value in settings.items()},
            **FAKE_AWS,
            "AIRFLOW_CONN_LOGS": json.dumps({"conn_type": "aws", "extra": {"endpoint_url": bucket.endpoint}}),
            "AWS_ENDPOINT_URL": bucket.endpoint,
            "C_FORCE_ROOT": "1",
            "LIVE_BACKENDS": str(self.backends.folder),
            "PYTHONDONTWRITEBYTECODE": "",
            "PYTHONPATH": f"{SITE}{os.pathsep}{TODAYS_CODE}",
            "no_proxy": "*",
        }
        super().__init__(home, dags, {**site, **(env or {})}, database_url=database_url)
        self._components.remove("triggerer")
        self._components += map(self._new_pod, self._missing())

    def close(self):
        super().close()
        self._database.dispose()

    def rows(self, query, **values):
        with self._database.begin() as connection:
            return connection.execute(sqlalchemy.text(query), values).all()

    def running(self, kind):
        """The names of the live workers or triggerers, oldest first."""
        return [name for name in list(self._running) if _kind(name) == kind]

    def component_at(self, host):
        return next((name for name in self._pods if self._host(name) == host), None)

    def add(self, *kinds):
        """Start a further "worker" or "triggerer" for each argument. Returns their names."""
        self.start(*(names := [self._new_pod(kind) for kind in kinds]))
        return names

    def replenish(self):
        self.add(*self._missing())

    def stop_all(self, *names, grace=120):
        with ThreadPoolExecutor() as pool:
            list(pool.map(lambda name: self.stop(name, grace), names))

    def evict(self, name, grace=30):
        """Stop a worker as Airflow's image does when its pod is evicted: each process gets SIGTERM."""
        for process in self.processes(name):
            with suppress(psutil.NoSuchProcess):
                process.terminate()
        self.stop(name, grace)

    def roll(self, kind, grace=30):
        """A rolling restart. A worker waits for its tasks, and is killed with them after `grace`."""
        for name in self.running(kind):
            self.add(kind)
            self.stop(name, grace)

    def deploy(self, code):
        """Replace all workers and triggerers with ones that run this code."""
        self.code, old = code, [*self.running("worker"), *self.running("triggerer")]
        self.add(*map(_kind, old))
        self.stop_all(*old, grace=5)

    def kill(self, name):
        super().kill(name)
        if server := self._log_servers.pop(name, None):
            server.shutdown()
            server.server_close()

    def task_logs(self, dag_id):
        """The text of each of the DAG's log files, by its path: in S3, and on any disk, even a lost one."""
        files = self.home.glob(f"logs/*/dag_id={dag_id}/**/attempt*")
        on_disks = {str(file.relative_to(self.home)): file.read_text() for file in files}
        return {**on_disks, **self.bucket.read(f"dag_id={dag_id}/")}

    def _missing(self):
        return [kind for kind, count in self._wanted.items() for _ in range(count - len(self.running(kind)))]

    def _new_pod(self, kind):
        self._pods.append(name := f"{kind}:{len(self._pods) + 1}")
        (self.home / kind).mkdir(exist_ok=True)
        address = self._host(name), int(self.env["AIRFLOW__LOGGING__WORKER_LOG_SERVER_PORT"])
        self._log_servers[name] = _serve_logs(address, self._log_folder(name))
        return name

    def _host(self, name):
        return str(ip_address("127.0.0.2") + self._pods.index(name)) if name in self._pods else "127.0.0.1"

    def _log_folder(self, name):
        return self.home / "logs" / name.replace(":", "-")

    def _environment(self, name):
        return {
            **self.env,
            "AIRFLOW__LOGGING__BASE_LOG_FOLDER": str(self._log_folder(name)),
            "HOME": str(self.home / _kind(name)),
            "LIVE_COMPONENT": name,
            "LIVE_HOST": self._host(name),
            "PYTHONPATH": f"{SITE}{os.pathsep}{self.code}",
        }

    def _command(self, name):
        if _kind(name) != "worker":
            return super()._command(name)
        alone = ["--skip-serve-logs", "--without-mingle", "--without-gossip"]
        pid = str(self.log_file(name).with_suffix(".pid"))
        return [sys.executable, "-m", "airflow", "celery", "worker", *alone, "--pid", pid]

    def _healthy(self, name, since):
        if _kind(name) == "worker":
            return " ready." in self.log_file(name).read_text(errors="replace")
        if _kind(name) == "triggerer":
            query = "SELECT 1 FROM job WHERE hostname = :host AND latest_heartbeat > start_date"
            return bool(self.rows(query, host=self._host(name)))
        return super()._healthy(name, since)


def _kind(name):
    return name.partition(":")[0]


def _serve_logs(address, folder):
    """Stands in for Airflow's log server, which can only listen on every address."""

    class Handler(SimpleHTTPRequestHandler):
        def translate_path(self, path):
            self.directory = str(folder)
            return super().translate_path(path.removeprefix("/log"))

        def log_message(self, *_):
            pass

    server = ThreadingHTTPServer(address, Handler)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    return server
