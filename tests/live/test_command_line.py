"""The commands, next to an Airflow whose database holds the connection."""

import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = [pytest.mark.live, pytest.mark.timeout(1500)]


def check(env, *words):
    command = [Path(sys.executable).with_name("airflow-volcano"), "check", *words]
    done = subprocess.run(command, env=env, capture_output=True, text=True, check=False)
    return done.returncode, done.stdout + done.stderr


def test_a_connection_is_found_in_the_database(stage, proxy, namespace):
    stage.rest.add_connection(namespace, {"kube_config_path": str(proxy.kubeconfig), "namespace": namespace})
    code, said = check(stage.rest.airflow.env, "--conn-id", namespace)
    assert (code, "Queue default is Open" in said) == (0, True), said


def test_a_database_that_is_away_does_not_mean_the_local_kubeconfig(stage, proxy, tmp_path):
    away = f"postgresql+psycopg2://nobody@/airflow?host={tmp_path}"
    env = {"AIRFLOW__DATABASE__SQL_ALCHEMY_CONN": away, "KUBECONFIG": str(proxy.kubeconfig)}
    code, said = check({**stage.rest.airflow.env, **env})
    assert (code, "could not look up connection 'volcano_default'" in said) == (1, True), said
    assert proxy.requests == []
