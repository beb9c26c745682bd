"""`airflow-volcano playground`, as a new user meets it."""

import os
import re
import signal
import subprocess
import sys
from itertools import takewhile
from pathlib import Path

import httpx
import psutil
import pytest

from airflow_volcano import compat
from airflow_volcano.cli import main
from tests.live.scene import eventually

COMMAND = Path(sys.executable).with_name("airflow-volcano")


@pytest.mark.live
@pytest.mark.timeout(1500)
@pytest.mark.skipif(not compat.HAS_TABS, reason="Plugins can add a tab from Airflow 3.1 on.")
def test_the_failing_example_shows_its_rank_and_ctrl_c_leaves_nothing(tmp_path):
    command, env = [COMMAND, "playground", "--port", "0"], {**os.environ, "TMPDIR": str(tmp_path)}
    with subprocess.Popen(command, env=env, stdout=subprocess.PIPE, text=True) as playground:
        try:
            printed = "".join(takewhile(lambda line: "Ctrl-C" not in line, playground.stdout))
            url, user, password = re.search(
                r"at (\S+)\nLog in as (\w+), with password (\w+)", printed
            ).groups()
            view = run_the_failing_example(url, {"username": user, "password": password})
            started = psutil.Process(playground.pid).children(recursive=True)
        finally:
            playground.send_signal(signal.SIGINT)
        assert "Stopped" in playground.communicate()[0]
    assert url.startswith("http://127.0.0.1:")
    assert playground.returncode == 0
    eventually(lambda: not any(map(is_alive, started)))
    assert list(tmp_path.glob("*volcano*")) == []

    (first,) = [pod for pod in view["seats"] if pod["lives"][-1].get("failed_first")]
    assert (first["name"][-8:], first["rank"]) == ("worker-1", 2)
    assert first["name"] in view["cause"]["summary"]
    assert any("the loss is NaN" in line for line in view["cause"]["details"])


def run_the_failing_example(url, login):
    with httpx.Client(base_url=url, trust_env=False, timeout=180, headers={"Connection": "close"}) as client:
        client.headers["Authorization"] = (
            f"Bearer {client.post('/auth/token', json=login).json()['access_token']}"
        )
        run = {"dag_run_id": "first", "logical_date": None}
        eventually(lambda: client.post("/api/v2/dags/failing_rank/dagRuns", json=run).is_success)
        assert client.get("/api/v2/importErrors").json()["import_errors"] == []
        # As the Test button asks it.
        tested = {"connection_id": "volcano_default"}
        if compat.AIRFLOW < (3, 4):
            extra = client.get("/api/v2/connections/volcano_default").json()["extra"]
            tested |= {"conn_type": "volcano", "port": 0, "extra": extra}
        assert client.post("/api/v2/connections/test", json=tested).json()["status"]
        tab = lambda: client.get("/volcano/view/failing_rank/train/-1/first").json()  # noqa: E731
        eventually(lambda: tab().get("state") == "failed")
        by_dag = client.get("/volcano-overview/history?days=30").json()["by"]["dag"]
        assert {row["name"] for row in by_dag if row["gpu_hours"]} > {"failing_rank"}
        return tab()["view"]


def is_alive(process):
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def test_a_missing_dag_folder_is_named(tmp_path, capsys):
    assert main(["playground", "--dags", str(tmp_path / "absent")]) == 1
    assert "There is no folder" in capsys.readouterr().err
