"""Starting and ending a sandbox: the command, the context manager and the pytest fixture."""

import json
import os
import select
import signal
import ssl
import subprocess
import sys
from contextlib import ExitStack, suppress

import pytest
import urllib3

from airflow_volcano.cli import main
from airflow_volcano.sandbox import Node, Sandbox, kubeconfig
from tests.rig.cluster import Cluster, load_credentials, wait_until

pytestmark = pytest.mark.tiers("sandbox")

COMMAND = [sys.executable, "-c", "import sys, airflow_volcano.cli as cli; sys.exit(cli.main())", "sandbox"]


@pytest.fixture
def start():
    """Starts a command in a process group of its own, which ends with the test."""

    def end(process):
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(process.pid, signal.SIGTERM)

    def start(*command):
        process = subprocess.Popen(command, stdout=subprocess.PIPE, text=True, start_new_session=True)
        stack.enter_context(process)
        stack.callback(end, process)
        return process

    with ExitStack() as stack:
        yield start


@pytest.fixture
def long_pod(tmp_path):
    """Starts a pod whose processes hold a pipe open. Gives a condition: that the last of them has ended."""
    os.mkfifo(pipe := tmp_path / "pipe")
    reader = os.open(pipe, os.O_RDONLY | os.O_NONBLOCK)

    def read():
        return os.read(reader, 100) if select.select([reader], [], [], 0)[0] else None

    def start(path):
        script = 'trap "" TERM; exec 3>"$0"; sleep 600 & echo up >&3; wait'
        main = {"name": "main", "image": "busybox:1.36", "command": ["sh", "-c", script, str(pipe)]}
        spec = {"schedulerName": "volcano", "restartPolicy": "Never", "containers": [main]}
        pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "long"}, "spec": spec}
        Cluster("sandbox", path).create(pod, "default")
        wait_until(read)
        assert read() is None
        return lambda: read() == b""

    yield start
    os.close(reader)


def test_the_command_runs_until_signalled_and_leaves_nothing(start, long_pod, tmp_path):
    path = tmp_path / "kubeconfig"
    path.write_text(stale := kubeconfig.text("https://127.0.0.1:1", "stale", None))
    process = start(*COMMAND, "--kubeconfig", path)
    wait_until(lambda: path.read_text() != stale)
    assert path.stat().st_mode & 0o777 == 0o600
    pod_has_ended = long_pod(path)
    process.terminate()
    assert "no isolation" in process.communicate()[0]
    assert process.returncode == 0
    assert not path.exists()
    wait_until(pod_has_ended)


def test_the_command_can_follow_its_parent(start, tmp_path):
    path = tmp_path / "new folder" / "kubeconfig"
    parent = start("sh", "-c", '"$@" & wait', "sh", *COMMAND, "--kubeconfig", path, "--follow-parent")
    wait_until(path.exists)
    parent.kill()
    parent.communicate(timeout=120)
    assert not path.exists()


@pytest.mark.parametrize(
    "content", ["notes", "{", '{"clusters": [{"name": "prod"}], "users": [], "contexts": []}']
)
def test_the_command_keeps_a_file_that_is_not_its_own(tmp_path, capsys, content):
    (path := tmp_path / "config").write_text(content)
    assert main(["sandbox", "--kubeconfig", str(path)]) == 1
    assert "is not a sandbox's kubeconfig" in capsys.readouterr().err
    assert path.read_text() == content


def test_a_sandbox_ends_with_the_process_that_made_it(start, long_pod):
    script = (
        "import time; from airflow_volcano.sandbox import Sandbox\n"
        "with Sandbox() as sandbox: print(sandbox.kubeconfig, flush=True); time.sleep(600)"
    )
    parent = start(sys.executable, "-c", script)
    pod_has_ended = long_pod(parent.stdout.readline().strip())
    parent.kill()
    wait_until(pod_has_ended)
    parent.communicate(timeout=120)


def test_a_sandbox_has_the_nodes_it_is_given_and_none_of_the_users_modules(tmp_path, monkeypatch):
    (tmp_path / "secrets.py").write_text("PASSWORD = 1")
    monkeypatch.chdir(tmp_path)
    with Sandbox([Node("big", {"pool": "a100"}, {"cpu": "64", "nvidia.com/gpu": "8"})]) as sandbox:
        [node] = Cluster("sandbox", sandbox.kubeconfig).list("nodes")
    assert node["metadata"]["labels"]["pool"] == "a100"
    assert node["status"]["allocatable"]["nvidia.com/gpu"] == "8"
    assert not sandbox.kubeconfig.exists()


@pytest.mark.parametrize("headers", [{}, {"Authorization": "Bearer wrong"}, {"Authorization": "Bearer é"}])
def test_nothing_is_served_without_the_token(cluster, headers):
    credentials = load_credentials(cluster.kubeconfig)
    assert credentials.server.startswith("https://127.0.0.1:")
    assert credentials.tls.verify_mode == ssl.CERT_REQUIRED
    with urllib3.PoolManager(ssl_context=credentials.tls) as pool:
        for path in "/version", "/api/v1/pods":
            assert pool.request("GET", credentials.server + path, headers=headers).status == 401


def test_the_fixture_gives_a_users_test_a_connection_and_loads_nothing_until_then(tmp_path):
    (tmp_path / "test_dag.py").write_text(
        "import json, os, pathlib, sys\n"
        "def test_unused():\n"
        "    assert not {'aiohttp', 'airflow', 'airflow_volcano.sandbox.launcher'} & set(sys.modules)\n"
        "def test_used(volcano_sandbox):\n"
        "    extra = json.loads(os.environ['AIRFLOW_CONN_VOLCANO_DEFAULT'])['extra']\n"
        "    pathlib.Path('seen').write_text(pathlib.Path(extra['kube_config_path']).read_text())\n"
    )
    # The plugin is found by its entry point's name, and the other installed plugins stay out of it.
    environment = {**os.environ, "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    command = [sys.executable, "-m", "pytest", "-p", "volcano_sandbox"]
    result = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert "2 passed" in result.stdout, result.stdout + result.stderr
    assert json.loads((tmp_path / "seen").read_text())["current-context"] == kubeconfig.NAME
