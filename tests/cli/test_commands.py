"""`airflow-volcano check` and `explain`."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from airflow_volcano.cli import main
from tests.rig.cluster import wait_until
from tests.rig.jobs import FOREVER, role, vcjob


@pytest.fixture
def command(proxy, namespace, capsys):
    def command(*words):
        code = main([*map(str, words), "--kubeconfig", str(proxy.kubeconfig), "--namespace", namespace])
        printed = capsys.readouterr()
        return code, printed.out + printed.err

    return command


def test_check_passes_a_good_manifest_and_creates_nothing(command, tmp_path, cluster, namespace):
    (path := tmp_path / "job.json").write_text(json.dumps(vcjob(role("worker", "true"))))
    code, said = command("check", path)
    assert (code, "warning" in said) == (0, False), said
    assert "Queue default is Open" in said
    assert "accepts the manifest" in said
    assert cluster.leftovers(namespace) == []


def test_check_fails_on_what_the_server_refuses(command, tmp_path):
    (path := tmp_path / "job.json").write_text(json.dumps(vcjob(role("worker", "true"), queue="absent")))
    code, said = command("check", path)
    assert code == 1
    assert "There is no queue absent" in said
    assert "Admission" in said


def test_explain_says_why_anybodys_job_waits(command, cluster, namespace, queue):
    task = role("worker", "true")
    task["template"]["spec"]["containers"][0]["resources"] = {"requests": {"cpu": "50m"}}
    cluster.create(vcjob(task, name="big", queue=queue(capability={"cpu": "10m"})), namespace)
    wait_until(lambda: "[exceeds-queue]" in command("explain", "big")[1])


def test_explain_says_why_anybodys_job_failed(command, cluster, namespace):
    cluster.create(
        vcjob(role("dies", "echo the cause; exit 3"), role("blocks", FOREVER), name="bad"), namespace
    )
    wait_until(lambda: "| the cause" in command("explain", "bad")[1])
    assert command("explain", "other") == (1, f"airflow-volcano: There is no job {namespace}/other.\n")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("database", "said", "asks"),
    [(b"", "There is no job", True), (b"damaged" * 100, "could not look up connection", False)],
    ids=["empty", "damaged"],
)
def test_only_an_empty_database_means_the_local_kubeconfig(proxy, namespace, tmp_path, database, said, asks):
    (tmp_path / "airflow.db").write_bytes(database)
    env = {**os.environ, "AIRFLOW_HOME": str(tmp_path), "KUBECONFIG": str(proxy.kubeconfig)}
    command = [Path(sys.executable).with_name("airflow-volcano"), "explain", "absent", "-n", namespace]
    assert said in subprocess.run(command, env=env, capture_output=True, text=True, check=False).stderr
    assert bool(proxy.requests) == asks


def test_explain_repeats_why_the_provider_stopped_a_job_that_it_kept(command, start_deferred):
    task = start_deferred(FOREVER, stall_timeout_seconds=1, on_finish_action="keep_job")
    headline = str(task.failure()).partition("\n")[0]
    assert headline.endswith("[stalled]")
    assert headline in command("explain", task.job_name())[1]


def test_a_reader_that_has_gone_away_causes_no_traceback():
    manifest = Path(__file__).parents[1] / "manifests/plain.yaml"
    program = "import sys; from airflow_volcano.cli import main; sys.exit(main())"
    reading, writing = os.pipe()
    os.close(reading)
    with os.fdopen(writing) as pipe:
        command = [sys.executable, "-c", program, "render", manifest]
        done = subprocess.run(command, stdout=pipe, stderr=subprocess.PIPE, text=True)
    assert (done.returncode, done.stderr) == (141, "")
