"""`run_dag` runs a DAG through real Airflow, on the cluster that the tests use."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from airflow_volcano.cli.examples import EXAMPLE_DAGS
from tests.rig.cluster import wait_until


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if "run_dag" in item.fixturenames:
            item.add_marker(pytest.mark.xdist_group("airflow"))


@pytest.fixture(scope="session")
def runner(tmp_path_factory):
    home = tmp_path_factory.mktemp("airflow")
    (home / "dags").mkdir()
    env = {**os.environ, "AIRFLOW_HOME": str(home), "PYTHONUNBUFFERED": "1"}
    command = [sys.executable, str(Path(__file__).with_name("runner.py"))]
    with (
        (home / "output").open("w") as output,
        subprocess.Popen(
            command, env=env, stdin=subprocess.PIPE, stdout=output, stderr=output, text=True
        ) as process,
    ):
        yield SimpleNamespace(process=process, dags=home / "dags", output=home / "output")
        process.kill()


@pytest.fixture
def run_dag(runner, connection, tmp_path_factory):
    """Takes an example's name or any DAG file, with the folders beside it.

    Gives `state`, `log`, and by task id (`task[0]` if mapped) `states` and `xcom`.
    """

    def run_dag(file, dag_id=None, *, conf=None, env=()):
        source = file if isinstance(file, Path) else EXAMPLE_DAGS / f"{file}.py"
        shutil.rmtree(runner.dags)
        shutil.copytree(source.parent, runner.dags, ignore=shutil.ignore_patterns("*.py", "__pycache__"))
        copy, answer = shutil.copy(source, runner.dags), tmp_path_factory.mktemp("run") / "answer"
        env = {
            **{name: value for name, value in os.environ.items() if name.startswith("AIRFLOW_CONN_")},
            **dict(env),
        }
        start = runner.output.stat().st_size
        request = {"file": copy, "dag_id": dag_id, "env": env, "conf": conf, "answer": str(answer)}
        print(json.dumps(request), file=runner.process.stdin, flush=True)
        wait_until(lambda: answer.exists() or runner.process.poll() is not None, 500)
        log = runner.output.read_bytes()[start:].decode(errors="replace")
        print(log)
        return SimpleNamespace(**json.loads(answer.read_text()), log=log)

    return run_dag
