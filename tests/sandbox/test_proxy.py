"""The fault proxy does to a client what it says. Other tests prove nothing unless it does."""

import json
import ssl
from http.client import HTTPConnection, HTTPSConnection, IncompleteRead

import pytest

from tests.rig.cluster import Cluster, wait_until
from tests.rig.proxy import Proxy

pytestmark = pytest.mark.rights("companions")

WATCH = "pods?watch=true&resourceVersion=0"
MAP = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "a"}}


@pytest.fixture
def send(proxy, namespace):
    """One request with no retries. Gives the connection, to read the response from."""
    connections = []

    def send(method="GET", tail="pods", body=None, token=None):
        connections.append(connection := HTTPConnection(proxy.url.removeprefix("http://"), timeout=120))
        headers = {"Authorization": f"Bearer {token or proxy.token}", "Content-Type": "application/json"}
        connection.request(
            method, f"/api/v1/namespaces/{namespace}/{tail}", body and json.dumps(body), headers
        )
        return connection

    yield send
    for connection in connections:
        connection.close()


def test_a_rule_applies_to_what_it_matches_so_many_times(proxy, send):
    rule = proxy.answer(429, method="GET", path="/pods$", watch=False, times=2, retry_after=3)
    answers = [send(tail=tail).getresponse() for tail in ("events", WATCH, "pods", "pods", "pods")]
    assert [each.status for each in answers] == [200, 200, 429, 429, 200]
    assert (answers[2].headers["Retry-After"], json.load(answers[2])["code"], rule.hits) == ("3", 429, 2)
    assert [each.status for each in proxy.seen("GET", "/pods$", watch=False)] == [429, 429, 200]


@pytest.mark.parametrize(("fault", "made"), [("reset", False), ("lose_reply", True)])
def test_a_reset_comes_before_or_after_the_write(cluster, namespace, proxy, send, fault, made):
    getattr(proxy, fault)(method="POST")
    with pytest.raises(ConnectionResetError):
        send("POST", "configmaps", MAP).getresponse()
    assert bool(cluster.get("configmaps", "a", namespace)) == made


@pytest.mark.parametrize("forwarded", [False, True])
def test_a_held_request_goes_on_when_let_go(cluster, namespace, proxy, send, forwarded):
    rule = proxy.hold(forwarded=forwarded, method="POST")
    connection = send("POST", "configmaps", MAP)
    wait_until(lambda: rule.held)
    assert bool(cluster.get("configmaps", "a", namespace)) == forwarded
    rule.remove()
    assert connection.getresponse().status == 201


def test_a_delayed_write_arrives_after_its_client_has_left(cluster, namespace, proxy, send):
    rule = proxy.delay(0.3, method="POST")
    connection = send("POST", "configmaps", MAP)
    wait_until(lambda: rule.hits)
    connection.close()
    wait_until(lambda: cluster.get("configmaps", "a", namespace))


def test_a_silent_socket_stays_open(proxy, send):
    proxy.silence()
    (connection := send()).sock.settimeout(0.2)
    with pytest.raises(TimeoutError):
        connection.getresponse()


def test_a_reply_is_cut_after_so_many_bytes(proxy, send):
    proxy.cut(10)
    proxy.cut(10, cleanly=True)
    with pytest.raises(IncompleteRead) as broken:
        send().getresponse().read()
    assert broken.value.partial == send().getresponse().read() == send().getresponse().read()[:10]


def test_open_streams_are_closed_expired_or_cut(proxy, send):
    def watch_until(fault):
        response = send(tail=WATCH).getresponse()
        assert fault() == 1
        return response.read()

    assert watch_until(proxy.close_streams) == b""
    assert json.loads(watch_until(proxy.expire_streams))["object"]["code"] == 410
    with pytest.raises(IncompleteRead):
        watch_until(proxy.cut_streams)
    proxy.expire()
    assert json.load(send(tail=WATCH).getresponse())["type"] == "ERROR"


def test_the_server_goes_down_and_comes_back(proxy, send):
    stream = send(tail=WATCH).getresponse()
    proxy.down()
    with pytest.raises((IncompleteRead, ConnectionResetError)):
        stream.read()
    with pytest.raises(ConnectionRefusedError):
        send()
    proxy.up()
    assert send().getresponse().status == 200


def test_the_token_can_be_changed(proxy, send):
    old, proxy.token = proxy.token, "new"
    assert [send(token=token).getresponse().status for token in (old, "new")] == [401, 200]
    assert [request.token for request in proxy.requests] == [old, "new"]


def test_it_demands_a_client_certificate_and_can_present_one(cluster, namespace):
    with Proxy(cluster.user_kubeconfig, client_certificate=True) as inner, Proxy(inner.kubeconfig) as outer:
        assert Cluster(cluster.tier, outer.kubeconfig).list("pods", namespace) == []
        context = ssl.create_default_context(cafile=inner.ca_file)
        stranger = HTTPSConnection(inner.url.removeprefix("https://"), context=context, timeout=120)
        with pytest.raises((ssl.SSLError, ConnectionError)):
            stranger.request("GET", "/version") or stranger.getresponse()
        assert len(inner.requests) == 1
