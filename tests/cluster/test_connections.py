"""Every kind of connection. One deferred task tries it both on the worker and in the trigger."""

import base64
import http.client
import json
import re
import select
import socket
import sys
import threading
from contextlib import ExitStack
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from types import ModuleType

import airflow
import pytest
import yaml

from airflow_volcano import VolcanoHook, compat
from airflow_volcano.sandbox import Sandbox
from tests.rig.jobs import FOREVER
from tests.rig.proxy import Proxy
from tests.rig.tasks import starter

start = starter(deferrable=True)


@pytest.fixture
def secure(cluster):
    with Proxy(cluster.user_kubeconfig, tls=True) as proxy:
        yield proxy


@pytest.fixture
def use(monkeypatch, namespace, tmp_path):
    """Makes a connection from extras, or from a kubeconfig that it writes to a file."""

    def use(config=None, conn_id="volcano_default", conn_type="volcano", **extra):
        if config:
            extra["kube_config_path"] = str(path := tmp_path / f"{conn_id}.kubeconfig")
            path.write_text(json.dumps(config))
        connection = {"conn_type": conn_type, "extra": {"namespace": namespace, **extra}}
        monkeypatch.setenv(f"AIRFLOW_CONN_{conn_id.upper()}", json.dumps(connection))

    return use


def config_of(proxy, *, cluster=(), user=None):
    config = json.loads(proxy.kubeconfig.read_text())
    config["clusters"][0]["cluster"].update(cluster)
    config["users"][0]["user"] = user or config["users"][0]["user"]
    return config


def untrusting(proxy):
    config = config_of(proxy)
    config["clusters"][0]["cluster"] = {"server": proxy.url}
    return config


def assert_runs_through(proxy, **arguments):
    task = start("echo hello", **arguments)
    task.result()
    assert proxy.seen("POST", "/jobs$")
    assert proxy.seen("GET", "/log$")
    assert re.search(r"Submitted job .* to cluster https?://(127\.0\.0\.1|cluster\.invalid)", task.log)
    assert not proxy.token or proxy.token not in json.dumps([task.trigger, task.event, task.xcom, task.log])


@pytest.mark.parametrize(
    ("field", "form"),
    [("secret_kube_config", json.dumps), ("kube_config", yaml.safe_dump), ("kube_config", dict)],
)
def test_an_inline_kubeconfig(use, secure, field, form):
    use(**{field: form(config_of(secure))}, in_cluster="false")
    assert_runs_through(secure)


def test_a_context_of_a_path_wins_over_the_environment(use, secure, monkeypatch, proxy):
    monkeypatch.setenv("KUBECONFIG", str(proxy.kubeconfig))
    config = config_of(secure)
    use({**config, "current-context": "elsewhere"}, cluster_context=config["current-context"])
    assert_runs_through(secure)
    assert proxy.requests == []


def test_kubernetes_default_serves_if_there_is_no_volcano_default(use, secure):
    use(
        conn_id="kubernetes_default",
        conn_type="kubernetes",
        extra__kubernetes__kube_config_path=str(secure.kubeconfig),
    )
    assert_runs_through(secure)


def test_the_kubeconfig_serves_if_there_is_no_connection(secure, monkeypatch, namespace):
    monkeypatch.setenv("KUBECONFIG", str(secure.kubeconfig))
    assert_runs_through(secure, namespace=namespace)


def test_kubernetes_default_may_be_named_and_absent_as_for_the_pod_operator(
    use, secure, proxy, monkeypatch, namespace
):
    use(config_of(proxy))
    monkeypatch.setenv("KUBECONFIG", str(secure.kubeconfig))
    assert_runs_through(secure, namespace=namespace, kubernetes_conn_id="kubernetes_default")
    assert proxy.requests == []


def test_a_hook_that_is_still_open_does_not_pin_the_environments_cluster(
    secure, proxy, monkeypatch, namespace
):
    monkeypatch.setenv("KUBECONFIG", str(proxy.kubeconfig))
    with VolcanoHook() as earlier:
        assert earlier.get_job("none", namespace) is None
        monkeypatch.setenv("KUBECONFIG", str(secure.kubeconfig))
        assert_runs_through(secure, namespace=namespace)


def test_a_named_connection_that_is_missing_has_no_fallback(use, secure):
    use(config_of(secure))
    assert "no connection 'prod'" in str(start("true", volcano_conn_id="prod").failure())
    assert secure.requests == []


@pytest.mark.parametrize("explicit", [True, False])
def test_in_cluster(use, secure, monkeypatch, tmp_path, namespace, explicit):
    from kubernetes.config import incluster_config

    (tmp_path / "token").write_text(secure.token)
    (tmp_path / "namespace").write_text(namespace)
    monkeypatch.setattr(incluster_config, "SERVICE_TOKEN_FILENAME", str(tmp_path / "token"))
    monkeypatch.setattr(incluster_config, "SERVICE_CERT_FILENAME", str(secure.ca_file))
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
    monkeypatch.setenv("KUBERNETES_SERVICE_PORT", secure.url.rpartition(":")[2])
    if explicit:
        use(in_cluster=True)
    assert_runs_through(secure)


def test_an_inline_client_certificate_leaves_no_key_on_disk(use, cluster, monkeypatch, tmp_path):
    with Proxy(cluster.user_kubeconfig, client_certificate=True) as proxy:
        files = {"client-certificate-data": proxy.client_certificate, "client-key-data": proxy.client_key}
        user = {name: base64.b64encode(Path(file).read_bytes()).decode() for name, file in files.items()}
        use(kube_config=config_of(proxy, user=user))
        monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
        assert_runs_through(proxy)
    assert list(tmp_path.iterdir()) == []


def test_an_unknown_certificate_is_refused_unless_verification_is_off(use, secure):
    use(untrusting(secure))
    assert "can't be verified" in str(start("true").failure())
    use(untrusting(secure), disable_verify_ssl=True)
    assert_runs_through(secure)


@pytest.mark.parametrize("source", ["proxy-url", "HTTPS_PROXY"])
def test_a_proxy(use, secure, monkeypatch, source):
    tunnels = []

    class Tunnel(BaseHTTPRequestHandler):
        def do_CONNECT(self):
            tunnels.append(self.path)
            with socket.create_connection(("127.0.0.1", int(secure.url.rpartition(":")[2]))) as server:
                self.send_response_only(http.client.OK)
                self.end_headers()
                other = {server: self.connection, self.connection: server}
                while data := (end := select.select(list(other), [], [])[0][0]).recv(65536):
                    other[end].sendall(data)

    with ThreadingHTTPServer(("127.0.0.1", 0), Tunnel) as relay:
        threading.Thread(target=relay.serve_forever, daemon=True).start()
        # Only the relay knows where this name leads.
        cluster = {"server": "https://cluster.invalid", "tls-server-name": "127.0.0.1"}
        url = f"http://127.0.0.1:{relay.server_port}"
        monkeypatch.setenv("https_proxy", url if source == "HTTPS_PROXY" else "socks5://127.0.0.1:1")
        use(config_of(secure, cluster=cluster | ({"proxy-url": url} if source == "proxy-url" else {})))
        assert_runs_through(secure)
        relay.shutdown()
    assert set(tunnels) == {"cluster.invalid:443"}


PLUGIN = """
import json, pathlib, sys
token = pathlib.Path(sys.argv[1])
with open(sys.argv[2], "a") as calls:
    calls.write("called\\n")
status = {"token": token.read_text(), "expirationTimestamp": "2099-01-01T00:00:00Z"}
header = {"apiVersion": "client.authentication.k8s.io/v1", "kind": "ExecCredential"}
print(json.dumps({**header, "status": status}))
"""


def plugin(*command):
    return {
        "exec": {"apiVersion": "client.authentication.k8s.io/v1", "command": command[0], "args": command[1:]}
    }


@pytest.mark.parametrize("source", ["exec plugin", "token file"])
def test_a_token_that_expires_mid_run_and_before_cleanup_is_renewed(
    use, secure, tmp_path, gate, cluster, namespace, source, deferrable
):
    token, calls = tmp_path / "token", tmp_path / "calls"

    def rotate():
        token.with_suffix(".new").write_text(renewed := f"{secure.token}x")
        token.with_suffix(".new").replace(token)
        secure.token = renewed

    rotate()
    user = plugin(sys.executable, "-c", PLUGIN, str(token), str(calls))
    use(config_of(secure, user=user if source == "exec plugin" else {"tokenFile": str(token)}))
    task = starter(deferrable)("true", env_vars=gate.env)
    task.wait_for("config-missing")
    rotate()
    secure.cut_streams()
    expiry = secure.answer(401, method="DELETE", when=lambda request: rotate() or True)
    gate.open()

    task.result()
    assert expiry.hits == 1
    assert cluster.leftovers(namespace) == []
    if source == "exec plugin":
        assert 3 <= len(calls.read_text().split()) <= 6 < len(secure.requests) / 2


def test_a_proxys_password_is_in_no_error(use, secure, monkeypatch):
    monkeypatch.setenv("AIRFLOW__VOLCANO__API_RETRY_SECONDS", "0")
    with ThreadingHTTPServer(("127.0.0.1", 0), BaseHTTPRequestHandler) as refusing:
        threading.Thread(target=refusing.serve_forever, daemon=True).start()
        use(config_of(secure, cluster={"proxy-url": f"http://bob:hunter2@127.0.0.1:{refusing.server_port}"}))
        error = str(start("true").failure())
        refusing.shutdown()
    assert "501" in error
    assert "hunter2" not in error


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ("down", "Connection refused."),
        ("no TLS", "SSL"),
        ("unknown certificate", "can't be verified"),
        ("bad token", "refused the credentials"),
        ("no file", "does not exist"),
        ("two sources", "Keep one"),
    ],
)
def test_a_failed_test_names_its_own_connection_and_no_object(use, secure, proxy, tmp_path, fault, cause):
    arguments = {
        "no TLS": {"config": config_of(secure, cluster={"server": proxy.url.replace("http:", "https:")})},
        "unknown certificate": {"config": untrusting(secure)},
        "bad token": {"config": config_of(secure, user={"token": "wrong"})},
        "no file": {"kube_config_path": str(tmp_path / "absent")},
        "two sources": {"config": config_of(secure), "in_cluster": True},
    }
    use(conn_id="prod", **arguments.get(fault, {"config": config_of(secure)}))
    if fault == "down":
        secure.down()
    passed, said = VolcanoHook("prod").test_connection()
    assert (passed, said.startswith("Connection 'prod'"), cause in said) == (False, True, True), said
    assert "volcano_default" not in said
    assert "object at 0x" not in said


def test_the_test_buttons_random_id_is_not_shown(use, monkeypatch, tmp_path):
    if compat.AIRFLOW >= (3, 0):
        routes = "airflow.api_fastapi.core_api.routes.public.connections"
    else:
        routes = "airflow.api_connexion.endpoints.connection_endpoint"
    # Importing the real module takes seconds, so it is only checked to be there and to invent an id.
    source = Path(airflow.__file__).parents[1].joinpath(*routes.split(".")).with_suffix(".py")
    assert "get_random_string()" in source.read_text()
    use(conn_id="aB3xK9Qz", kube_config_path=str(tmp_path / "absent"))
    monkeypatch.setitem(sys.modules, routes, sys.modules.get(routes, ModuleType(routes)))
    assert VolcanoHook("aB3xK9Qz").test_connection()[1].startswith("The kubeconfig")


def test_a_switch_of_context_does_not_move_a_running_task(use, secure, proxy, gate, tmp_path):
    config, other = config_of(secure), config_of(proxy)["clusters"][0]["cluster"]
    config["clusters"].append({"name": "other", "cluster": other})
    config["contexts"].append({"name": "other", "context": {"cluster": "other"}})
    use(config)
    task = starter(False)("true", env_vars=gate.env)
    task.wait_for("config-missing")
    use({**config, "current-context": "other"})
    secure.answer(401)
    gate.open()
    task.result()
    assert proxy.requests == []


def test_an_exec_plugin_that_is_missing_is_named(use, secure):
    use(config_of(secure, user=plugin("no-such-auth-plugin")))
    assert "`no-such-auth-plugin` gave no credentials" in str(start("true").failure())


def test_a_broken_kubeconfig_is_not_quoted(use):
    use(kube_config="users:\n- user: {token: s3cr3t-value\n")
    error = str(start("true").failure())
    assert "not valid YAML" in error
    assert "s3cr3t" not in error


def test_a_kubeconfig_that_the_triggerer_lacks_is_named(
    use, secure, cluster, namespace, tmp_path, monkeypatch
):
    use(config_of(secure))
    use(conn_id="on_the_triggerer", kube_config_path=str(tmp_path / "absent"))
    task = start(FOREVER)
    task.stop_triggerer()
    monkeypatch.setenv("AIRFLOW__VOLCANO__API_RETRY_SECONDS", "0.5")
    task.trigger["volcano_conn_id"] = "on_the_triggerer"
    task.start_triggerer()
    task.wait_for("absent does not exist on")
    task.stop_triggerer()
    assert len(cluster.list("jobs", namespace)) == 1


@pytest.mark.tiers("sandbox")
def test_two_clusters_in_one_triggerer_do_not_mix(use):
    with ExitStack() as stack:
        for name in ("east", "west"):
            use(
                conn_id=name,
                kube_config_path=str(stack.enter_context(Sandbox()).kubeconfig),
                namespace="default",
            )
        east = start(f"echo east; {FOREVER}", {"id": "same"}, volcano_conn_id="east")
        east.wait_for("] east")
        west = start("echo west; exit 3", {"id": "same"}, volcano_conn_id="west")

        assert west.failure().code == "job-terminated"
        assert west.job_name() == east.job_name()
        assert not east.done
        assert "west" not in east.log
        east.kill()
