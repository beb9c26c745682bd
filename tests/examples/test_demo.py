"""`airflow-volcano demo`, as a newcomer runs it."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

COMMAND = Path(sys.executable).with_name("airflow-volcano")


def demo(tmp_path, *words):
    env = {**os.environ, "HOME": str(tmp_path), "AIRFLOW_HOME": str(tmp_path / "airflow")}
    done = subprocess.run([COMMAND, "demo", *words], cwd=tmp_path, env=env, capture_output=True, text=True)
    assert list(tmp_path.iterdir()) == [], "the user's home is left alone"
    return done.returncode, done.stdout + done.stderr


@pytest.mark.slow
def test_the_demo_checks_its_result_and_says_little_else(tmp_path):
    code, said = demo(tmp_path)
    assert code == 0, said
    assert "Correct: 3 ranks found 78498 primes" in said
    assert "-worker-1] rank 2 of 3" in said
    assert len(said.splitlines()) < 25


@pytest.mark.slow
def test_the_demo_names_what_a_cluster_lacks(tmp_path, proxy, namespace):
    proxy.answer(404, body="404 page not found", path="volcano.sh", times=None)
    code, said = demo(tmp_path, "--kubeconfig", proxy.kubeconfig, "--namespace", namespace)
    assert code == 1
    assert "Volcano is not installed" in said
    assert len(said.splitlines()) < 10
