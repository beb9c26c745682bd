"""A real Airflow on loopback, in a home of its own, whose components can be stopped one by one."""

from __future__ import annotations

import base64
import json
import os
import secrets
import socket
import subprocess
import sys
import time
import urllib.request
from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import datetime
from importlib import metadata
from pathlib import Path
from typing import IO, Any

import psutil

from airflow_volcano.errors import VolcanoError

COMPONENTS = ("api-server", "scheduler", "dag-processor", "triggerer")
PATIENCE_SECONDS = 480

#: Runs a command, and kills its process group once stdin closes: that is, even if we die by SIGKILL.
_TETHER = 'exec 3<&0 </dev/null; (read -r _ <&3; kill -KILL 0) & exec "$@" 3<&-'

_SETTINGS = {
    "CORE__EXECUTOR": "LocalExecutor",
    "CORE__PARALLELISM": "8",
    "CORE__LOAD_EXAMPLES": "False",
    "CORE__DAGS_ARE_PAUSED_AT_CREATION": "False",
    "CORE__DAGBAG_IMPORT_TIMEOUT": "300",
    "CORE__HOSTNAME_CALLABLE": f"{__name__}.hostname",
    "LOGGING__COLORED_CONSOLE_LOG": "False",
}
_SETTINGS_3 = {
    "API__HOST": "127.0.0.1",
    "API__WORKERS": "1",
    "CORE__SIMPLE_AUTH_MANAGER_USERS": "admin:admin",
    "DAG_PROCESSOR__REFRESH_INTERVAL": "5",
    "DAG_PROCESSOR__BUNDLE_REFRESH_CHECK_INTERVAL": "2",
    # A changed file is parsed at once whatever this says. Parsing the others is most of the idle load.
    "DAG_PROCESSOR__MIN_FILE_PROCESS_INTERVAL": "3600",
    "DAG_PROCESSOR__DAG_FILE_PROCESSOR_TIMEOUT": "300",
    "WORKERS__EXECUTION_API_TIMEOUT": "60",
}
_SETTINGS_2 = {
    "API__AUTH_BACKENDS": "airflow.api.auth.backend.basic_auth,airflow.api.auth.backend.session",
    "CORE__DAG_FILE_PROCESSOR_TIMEOUT": "300",
    "DATABASE__LOAD_DEFAULT_CONNECTIONS": "False",
    "SCHEDULER__STANDALONE_DAG_PROCESSOR": "True",
    "SCHEDULER__DAG_DIR_LIST_INTERVAL": "5",
    "SCHEDULER__MIN_FILE_PROCESS_INTERVAL": "3600",
    "SCHEDULER__DAG_STALE_NOT_SEEN_DURATION": "86400",
    "WEBSERVER__WEB_SERVER_HOST": "127.0.0.1",
    "WEBSERVER__WORKERS": "1",
    "WEBSERVER__WORKER_REFRESH_BATCH_SIZE": "0",
    "WEBSERVER__WEB_SERVER_MASTER_TIMEOUT": str(PATIENCE_SECONDS),
    "WEBSERVER__WEB_SERVER_WORKER_TIMEOUT": str(PATIENCE_SECONDS),
}


class LocalAirflow:
    """Use it as a context manager. `env` is added last, so it can override any setting.

    A component is named as in COMPONENTS. A name such as "triggerer:2" runs a further one of its kind.
    """

    username = "admin"

    def __init__(
        self,
        home: Path,
        dags_folder: Path,
        env: Mapping[str, str] | None = None,
        database_url: str | None = None,
        port: int = 0,
    ) -> None:
        self.home = Path(home).resolve()
        self.password = secrets.token_hex(8)
        self._running: dict[str, subprocess.Popen[bytes]] = {}
        self.version = airflow_version()
        self.major = int(self.version.partition(".")[0])
        port = _free_port(port)
        self.url = f"http://127.0.0.1:{port}"
        # Logs are read from the home, but Airflow asks its log servers too. Their usual ports may be
        # someone else's, so it gets one that we hold and never listen on.
        self._deaf = socket.socket()
        self._deaf.bind(("127.0.0.1", 0))
        deaf_port = str(self._deaf.getsockname()[1])

        settings = {
            **_SETTINGS,
            "CORE__DAGS_FOLDER": str(Path(dags_folder).resolve()),
            "CORE__FERNET_KEY": base64.urlsafe_b64encode(secrets.token_bytes(32)).decode(),
            "DATABASE__SQL_ALCHEMY_CONN": database_url or f"sqlite:///{self.home}/airflow.db?timeout=60",
            "LOGGING__WORKER_LOG_SERVER_PORT": deaf_port,
            "LOGGING__TRIGGER_LOG_SERVER_PORT": deaf_port,
            # Airflow 2 asks for a trigger's log by this name.
            "LOGGING__TRIGGERER_LOG_SERVER_PORT": deaf_port,
        }
        if self.major >= 3:
            settings |= _SETTINGS_3 | {
                "API__PORT": str(port),
                "API__BASE_URL": self.url,
                "API__SECRET_KEY": secrets.token_hex(32),
                "API_AUTH__JWT_SECRET": secrets.token_hex(32),
                "CORE__EXECUTION_API_SERVER_URL": f"{self.url}/execution/",
                "CORE__SIMPLE_AUTH_MANAGER_PASSWORDS_FILE": str(self.home / "passwords.json"),
            }
        else:
            settings |= _SETTINGS_2 | {
                "WEBSERVER__WEB_SERVER_PORT": str(port),
                "WEBSERVER__BASE_URL": self.url,
                "WEBSERVER__SECRET_KEY": secrets.token_hex(32),
            }
            if not database_url:
                # With SQLite, Airflow 2 runs one task at a time and parses DAGs inside the scheduler.
                settings["CORE__EXECUTOR"] = "SequentialExecutor"
                settings["SCHEDULER__STANDALONE_DAG_PROCESSOR"] = "False"
        self._components = [c for c in COMPONENTS if c != "dag-processor" or self.major >= 3 or database_url]
        self.env = {
            **{name: value for name, value in os.environ.items() if not name.startswith("AIRFLOW")},
            "AIRFLOW_HOME": str(self.home),
            "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ.get('PATH', os.defpath)}",
            "no_proxy": ",".join(filter(None, ["127.0.0.1", os.environ.get("no_proxy")])),
            **{f"AIRFLOW__{name}": value for name, value in settings.items()},
            **(env or {}),
        }

    def __enter__(self) -> LocalAirflow:
        try:
            self._prepare_home()
            self.start(*self._components)
        except BaseException:
            self.close()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        for name in list(self._running):
            self.kill(name)
        self._deaf.close()

    def run(self, *words: str) -> str:
        """Run one `airflow` command to its end, and return what it printed."""
        return self.run_module("airflow", *words)

    def run_module(self, *words: str) -> str:
        """The same for any Python module, with Airflow's settings."""
        command = [sys.executable, "-m", *words]
        done = subprocess.run(command, env=self.env, cwd=self.home, capture_output=True, text=True)
        if done.returncode:
            raise VolcanoError(f"`{' '.join(words[:3])}` failed:\n{done.stderr[-2000:]}")
        return done.stdout

    def start(self, *names: str) -> None:
        """Start components. Returns once Airflow reports them healthy."""
        # A component that was killed goes on being reported healthy for a while.
        began = time.time()
        for name in names:
            if name in self._running:
                raise VolcanoError(f"Airflow's {name} is running already.")
            with self.log_file(name).open("ab") as log:
                command, env = self._command(name), self._environment(name)
                self._running[name] = tethered(command, log, env=env, cwd=self.home)
        while late := [name for name in names if not self._healthy(name, began)]:
            self.check()
            if time.time() > began + PATIENCE_SECONDS:
                raise self._fault(late[0], f"was not healthy after {PATIENCE_SECONDS} s")
            time.sleep(1)

    def check(self) -> None:
        """Raise if a component has ended by itself."""
        for name, process in list(self._running.items()):
            if (code := process.poll()) is not None:
                raise self._fault(name, f"ended with exit code {code}")

    def stop(self, name: str, grace: float = 120) -> None:
        """Ask a component to end, as a deployment would, and kill what is left of it after `grace`."""
        self._running[name].terminate()
        with suppress(subprocess.TimeoutExpired):
            self._running[name].wait(grace)
        self.kill(name)

    def kill(self, name: str) -> None:
        """SIGKILL a component and all that it started."""
        while processes := self.processes(name):
            for process in processes:
                with suppress(psutil.NoSuchProcess):
                    process.kill()
            time.sleep(0.05)
        self._running.pop(name).communicate()

    def processes(self, name: str) -> list[psutil.Process]:
        """A component's live processes: those of its session, and their children that left it."""
        session, found = self._running[name].pid, set()
        for pid in psutil.pids():
            with suppress(OSError, psutil.NoSuchProcess):
                if os.getsid(pid) == session:
                    found.add(process := psutil.Process(pid))
                    found.update(process.children(recursive=True) if pid == session else ())
        return [process for process in found if _is_alive(process)]

    def log_file(self, name: str) -> Path:
        return self.home / f"{name.replace(':', '-')}.log"

    def _prepare_home(self) -> None:
        self.home.mkdir(mode=0o700, parents=True, exist_ok=True)
        self.run("db", "migrate")
        if self.major >= 3:
            (passwords := self.home / "passwords.json").touch(mode=0o600)
            passwords.write_text(json.dumps({self.username: self.password}))
        else:
            person = ["-u", self.username, "-f", "Admin", "-l", "Admin", "-e", "admin@localhost"]
            self.run("users", "create", *person, "-r", "Admin", "-p", self.password)

    def _environment(self, name: str) -> dict[str, str]:
        return self.env

    def _command(self, name: str) -> list[str]:
        kind, airflow = name.partition(":")[0], [sys.executable, "-m", "airflow"]
        if kind not in COMPONENTS:
            raise VolcanoError(f"Airflow has no component {name!r}, only {', '.join(COMPONENTS)}.")
        if kind in ("scheduler", "triggerer"):
            # Their log servers would listen on every address.
            return [*airflow, kind, "--skip-serve-logs"]
        return [*airflow, "webserver" if kind == "api-server" and self.major < 3 else kind]

    def _healthy(self, name: str, since: float) -> bool:
        path = "/api/v2/monitor/health" if self.major >= 3 else "/health"
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        try:
            with direct.open(self.url + path, timeout=30) as answer:
                health = json.load(answer)
        except (OSError, ValueError):
            return False
        kind = name.partition(":")[0].replace("-", "_")
        if kind == "api_server":
            return True
        beat = health[kind][f"latest_{kind}_heartbeat"]
        return beat is not None and datetime.fromisoformat(beat).timestamp() > since

    def _fault(self, name: str, what: str) -> VolcanoError:
        tail = self.log_file(name).read_text(errors="replace").splitlines()[-20:]
        return VolcanoError("\n".join([f"Airflow's {name} {what}. The end of its log:", *tail]))


def hostname() -> str:
    """The address by which the components know each other."""
    return "127.0.0.1"


def tethered(command: Sequence[str], log: IO[bytes], **options: Any) -> subprocess.Popen[bytes]:
    """Start a command in a session of its own, which never outlives this process."""
    return subprocess.Popen(
        ["sh", "-c", _TETHER, "sh", *command],
        stdin=subprocess.PIPE,
        stdout=log,
        stderr=log,
        start_new_session=True,
        **options,
    )


def airflow_version() -> str:
    """From Airflow 3 on, `apache-airflow` has no code, and may be older than the core that is installed."""
    try:
        return metadata.version("apache-airflow-core")
    except metadata.PackageNotFoundError:
        return metadata.version("apache-airflow")


def _free_port(wanted: int) -> int:
    with socket.socket() as probe:
        probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            probe.bind(("127.0.0.1", wanted))
        except (OSError, OverflowError) as error:
            raise VolcanoError(f"Airflow can't listen on port {wanted}: {error}.") from None
        return int(probe.getsockname()[1])


def _is_alive(process: psutil.Process) -> bool:
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
