"""What a kubeconfig and the environment ask for: which context, as whom, and through which proxy."""

import asyncio
import base64
import json
import os
import sys
import time

import pytest
import yaml
from aiohttp import web
from aiohttp.test_utils import RawTestServer

from airflow_volcano.cli import main
from airflow_volcano.cluster.credentials import Access, load
from airflow_volcano.cluster.resources import PODS
from airflow_volcano.cluster.shared import connect
from airflow_volcano.errors import CredentialsError
from airflow_volcano.sandbox.certificates import self_signed


def config(name="east", server=None, user=None, **cluster):
    return {
        "current-context": name,
        "contexts": [{"name": name, "context": {"cluster": name, "user": name}}],
        "clusters": [{"name": name, "cluster": {"server": server or f"https://{name}.invalid", **cluster}}],
        "users": [{"name": name, "user": user or {"token": name}}],
    }


def loaded(**arguments):
    return load(Access(kubeconfig_text=json.dumps(config(**arguments))))


@pytest.fixture(autouse=True)
def no_proxies(monkeypatch):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)


@pytest.fixture
def caplog(caplog):
    """A command that ran in this process may have silenced our loggers."""
    caplog.set_level("WARNING", "airflow_volcano")
    return caplog


@pytest.fixture
def files(tmp_path, monkeypatch):
    """Lists a file for each config or text in KUBECONFIG, each in a folder of its own."""

    def files(*contents):
        paths = [tmp_path / str(number) / "config" for number in range(len(contents))]
        for path, content in zip(paths, contents, strict=True):
            path.parent.mkdir()
            path.write_text(content if isinstance(content, str) else yaml.safe_dump(content))
        monkeypatch.setenv("KUBECONFIG", os.pathsep.join(map(str, [*paths, "", tmp_path / "absent"])))
        return paths

    return files


def test_a_task_refuses_files_with_different_current_contexts_until_one_is_chosen(files):
    files(config("east"), config("west"), config("east"))
    with pytest.raises(
        CredentialsError, match=r"contexts, 'east' and 'west'\. Choose one with cluster_context"
    ):
        load(Access())
    assert load(Access(context="west")).server == "https://west.invalid"
    assert load(Access(like_kubectl=True)).server == "https://east.invalid"


@pytest.mark.parametrize("like_kubectl", [True, False])
@pytest.mark.parametrize("empty", ["", "# nothing yet\n", "current-context: ''\nclusters: null\n"])
def test_an_empty_file_is_no_error(files, caplog, empty, like_kubectl):
    files(empty, config("east"), empty)
    assert load(Access(like_kubectl=like_kubectl)).authorization == "Bearer east"
    assert caplog.messages == []


def test_the_first_entry_of_a_name_counts_and_its_paths_are_relative_to_its_file(files):
    only_user = {"users": [{"name": "east", "user": {"tokenFile": "token"}}]}
    first, _ = files(only_user, config("east"))
    first.with_name("token").write_text("beside-the-first\n")
    assert load(Access()).authorization == "Bearer beside-the-first"


def test_in_a_pod_only_the_command_line_prefers_a_kubeconfig(files, monkeypatch, tmp_path):
    from kubernetes.config import incluster_config

    (tmp_path / "token").write_text("of-the-pod")
    monkeypatch.setattr(incluster_config, "SERVICE_TOKEN_FILENAME", str(tmp_path / "token"))
    monkeypatch.setattr(incluster_config, "SERVICE_CERT_FILENAME", str(self_signed(tmp_path)[0]))
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
    monkeypatch.setenv("KUBERNETES_SERVICE_PORT", "1")
    (path,) = files(config("east"))
    assert load(Access()).authorization == "Bearer of-the-pod"
    assert load(Access(like_kubectl=True)).authorization == "Bearer east"
    path.unlink()
    assert load(Access(like_kubectl=True)).authorization == "Bearer of-the-pod"


def test_the_sweep_command_follows_kubectl_and_names_its_cluster(
    files, proxy, namespace, capsys, caplog, monkeypatch
):
    # The command would set this for the rest of the process.
    monkeypatch.setenv("AIRFLOW__LOGGING__LOGGING_LEVEL", "CRITICAL")
    files("", proxy.kubeconfig.read_text(), config("other", server="http://127.0.0.1:1"))
    assert main(["sweep", "--delete", "--namespace", namespace]) == 0
    assert f"Looking in namespace {namespace} of cluster {proxy.url} (context " in capsys.readouterr().err
    assert proxy.seen("GET", "/podgroups$")


def test_requests_act_as_whom_the_kubeconfig_says():
    extra = {"acme.com/project": ["a", "b"]}
    user = {"token": "t", "as": "ana", "as-uid": "7", "as-groups": ["ml", "ops"], "as-user-extra": extra}

    async def echo(request):
        return web.json_response({"seen": [f"{name}: {value}" for name, value in request.headers.items()]})

    async def ask():
        async with RawTestServer(echo) as server:
            text = json.dumps(config(server=str(server.make_url("")), user=user))
            async with connect(Access(kubeconfig_text=text)) as client:
                return (await client.get(PODS, "ml", "any"))["seen"]

    assert [line for line in asyncio.run(ask()) if line.startswith(("Impersonate", "Authorization"))] == [
        "Impersonate-User: ana",
        "Impersonate-Uid: 7",
        "Impersonate-Group: ml",
        "Impersonate-Group: ops",
        "Impersonate-Extra-acme.com%2Fproject: a",
        "Impersonate-Extra-acme.com%2Fproject: b",
        "Authorization: Bearer t",
    ]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"user": {"as-groups": ["ml"]}}, "need `as`"),
        ({"user": {"as": "ana", "as-groups": "ml"}}, "Expected `array`, got `str` - at `$.as-groups`"),
        ({"user": {"as": "ana\nbob"}}, "line breaks"),
        ({"user": {"auth-provider": {"name": "retired"}}}, "auth-provider 'retired' gave no token"),
        ({"server": "east.invalid:6443"}, "must start with https://"),
        ({"certificate-authority": "/absent/ca.pem"}, "/absent/ca.pem, does not exist"),
        ({"proxy-url": "socks5://bob:hunter2@127.0.0.1:1"}, "proxy-url is a socks5:// proxy, which is not"),
    ],
)
def test_what_cannot_be_honoured_is_refused_by_name(arguments, cause):
    with pytest.raises(CredentialsError) as refusal:
        loaded(**arguments)
    assert cause in str(refusal.value)
    assert "hunter2" not in str(refusal.value)


@pytest.mark.parametrize(
    ("server", "environment", "proxied"),
    [
        ("https://api.east.invalid", {"HTTPS_PROXY": "http://relay:3128"}, True),
        ("https://api.east.invalid", {"https_proxy": "relay:3128", "NO_PROXY": ".west.invalid"}, True),
        ("https://api.east.invalid", {"ALL_PROXY": "http://relay:3128"}, True),
        ("https://api.east.invalid", {"HTTP_PROXY": "http://relay:3128"}, False),
        (
            "https://api.east.invalid",
            {"HTTPS_PROXY": "socks5://relay", "no_proxy": "x, .east.invalid"},
            False,
        ),
        ("https://api.east.invalid", {"HTTPS_PROXY": "http://relay:3128", "NO_PROXY": "*"}, False),
        ("https://192.0.2.1:6443", {"HTTPS_PROXY": "http://relay:3128", "NO_PROXY": "192.0.2.0/24"}, False),
        ("http://127.0.0.1:8001", {"HTTP_PROXY": "http://relay:3128"}, False),
    ],
)
def test_the_environment_chooses_the_proxy(monkeypatch, server, environment, proxied):
    for name, value in environment.items():
        monkeypatch.setenv(name, value)
    assert loaded(server=server).proxy == ("http://relay:3128" if proxied else None)


def test_a_socks_proxy_in_the_environment_is_refused_by_name(monkeypatch):
    monkeypatch.setenv("HTTPS_PROXY", "socks5h://127.0.0.1:1")
    with pytest.raises(CredentialsError, match=r"HTTPS_PROXY is a socks5h://.* east\.invalid to NO_PROXY"):
        loaded()


def plugin(code):
    version = "client.authentication.k8s.io/v1"
    return {"exec": {"apiVersion": version, "command": sys.executable, "args": ["-c", code]}}


def answering(**status):
    answer = {"apiVersion": "client.authentication.k8s.io/v1", "kind": "ExecCredential", "status": status}
    return plugin(f"print({json.dumps(answer)!r})")


def test_a_plugins_certificate_is_used_each_time_and_leaves_no_key_on_disk(tmp_path, monkeypatch):
    certificate, key = (path.read_text() for path in self_signed(tmp_path))
    (scratch := tmp_path / "scratch").mkdir()
    monkeypatch.setattr("tempfile.tempdir", str(scratch))
    for _ in range(2):
        assert loaded(user=answering(clientCertificateData=certificate, clientKeyData=key)).tls
    with pytest.raises(CredentialsError, match="SSL"):
        loaded(user=answering(clientCertificateData=certificate, clientKeyData="not a key"))
    assert list(scratch.iterdir()) == []


def test_a_plugins_token_is_renewed_by_its_expiry():
    using = loaded(user=answering(token="t", expirationTimestamp="2001-01-01T00:00:00Z"))
    assert (using.authorization, using.refresh_at <= time.time() + 1) == ("Bearer t", True)


@pytest.mark.parametrize(
    ("user", "cause"), [(plugin("exit('Please log in')"), "Please log in"), (answering(), "has no token")]
)
def test_a_plugin_that_fails_says_why(user, cause):
    with pytest.raises(CredentialsError, match=cause):
        loaded(user=user)


def test_a_token_that_an_auth_provider_renews_is_saved_to_its_file(files):
    answer = {"credential": {"access_token": "new", "token_expiry": "2099-01-01T00:00:00Z"}}
    settings = {"cmd-path": "cat", "token-key": "{.credential.access_token}"}
    settings["expiry-key"] = "{.credential.token_expiry}"
    (path,) = files("")
    path.with_name("answer").write_text(json.dumps(answer))
    settings["cmd-args"] = str(path.with_name("answer"))
    path.write_text(json.dumps(config(user={"auth-provider": {"name": "gcp", "config": settings}})))
    assert load(Access()).authorization == "Bearer new"
    assert (
        yaml.safe_load(path.read_text())["users"][0]["user"]["auth-provider"]["config"]["access-token"]
        == "new"
    )


def test_a_password_is_sent_as_basic_authentication():
    authorization = loaded(user={"username": "ana", "password": "pw", "exec": None}).authorization
    assert authorization == f"Basic {base64.b64encode(b'ana:pw').decode()}"
