"""The cluster that the tests run on, and a private Airflow home. Nothing here imports Airflow."""

import json
import logging
import os
import shutil
import tempfile
from contextlib import ExitStack
from pathlib import Path

import pytest

from airflow_volcano.sandbox import Sandbox
from tests.rig.cluster import Cluster
from tests.rig.proxy import Proxy

pytest_plugins = ["tests.skips"]
TIERS = ("sandbox", "apiserver", "kubeconfig")


def pytest_addoption(parser):
    parser.addoption(
        "--cluster",
        choices=TIERS,
        default="sandbox",
        help="the embedded cluster, a real API server with stand-ins, or the cluster of $KUBECONFIG",
    )


def pytest_configure(config):
    config.addinivalue_line("markers", "tiers(*names): runs only with one of these values of --cluster")
    config.addinivalue_line("markers", "on_cluster: given to each test that uses the cluster fixture")
    config.addinivalue_line("markers", "rights(*features): needs these roles of deploy/rbac-features.yaml")
    # xdist's workers inherit this environment, so the user's choice is kept under another name.
    chosen = os.environ.get("KUBECONFIG", "").split(os.pathsep)[0] or "~/.kube/config"
    os.environ.setdefault("TEST_KUBECONFIG", str(Path(chosen).expanduser().absolute()))
    home = Path(tempfile.mkdtemp(prefix="airflow-home-"))
    config.add_cleanup(lambda: shutil.rmtree(home, ignore_errors=True))
    for name in list(os.environ):
        if name.startswith(("AIRFLOW_", "KUBERNETES_SERVICE_")):
            del os.environ[name]
    os.environ.update(
        AIRFLOW_HOME=str(home),
        AIRFLOW__CORE__FERNET_KEY="A" * 43 + "=",
        AIRFLOW__CORE__LOAD_EXAMPLES="False",
        KUBECONFIG=str(home / "no-kubeconfig"),
    )


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    for item in items:
        if "cluster" in item.fixturenames:
            item.add_marker("on_cluster")
        if (marker := item.get_closest_marker("tiers")) and config.getoption("cluster") not in marker.args:
            item.add_marker(pytest.mark.skip(reason=f"needs --cluster={' or '.join(marker.args)}"))


@pytest.fixture(autouse=True)
def _own_log_level():
    """The command line turns logging down, and some tests run it in this process."""
    yield
    logging.getLogger("airflow_volcano").setLevel(logging.NOTSET)
    os.environ.pop("AIRFLOW__LOGGING__LOGGING_LEVEL", None)


@pytest.fixture(autouse=True)
def _no_options_for_inner_pytests(monkeypatch):
    """Some tests run a pytest of their own, which doesn't know the options that CI sets."""
    monkeypatch.delenv("PYTEST_ADDOPTS", raising=False)


@pytest.fixture(scope="session")
def cluster(pytestconfig, tmp_path_factory):
    with ExitStack() as stack:
        match tier := pytestconfig.getoption("cluster"):
            case "sandbox":
                cluster = Cluster(tier, stack.enter_context(Sandbox()).kubeconfig)
                stack.callback(cluster.close)
            case "apiserver":
                from tests.rig.apiserver import ApiServer

                cluster = stack.enter_context(ApiServer()).cluster
            case _:
                cluster = Cluster(tier, os.environ["TEST_KUBECONFIG"])
                stack.callback(cluster.close)
                cluster.restrict_to_service_account(tmp_path_factory.mktemp("cluster"))
        yield cluster


@pytest.fixture
def namespace(cluster, request):
    name = cluster.make_namespace(
        *{name for each in request.node.iter_markers("rights") for name in each.args}
    )
    yield name
    cluster.drop_namespace(name)


@pytest.fixture
def queue(cluster):
    """`queue(**spec)` makes an open queue, and returns its name."""
    return cluster.make_queue


@pytest.fixture
def proxy(cluster, namespace):
    """The fault proxy. On a real API server, it has only the rights of deploy/rbac.yaml in `namespace`."""
    with Proxy(cluster.user_kubeconfig) as proxy:
        yield proxy


@pytest.fixture
def connection(proxy, namespace, monkeypatch):
    """Points `volcano_default` at the proxy and the namespace, and gives the connection's extra."""
    extra = {"kube_config_path": str(proxy.kubeconfig), "namespace": namespace}
    monkeypatch.setenv("AIRFLOW_CONN_VOLCANO_DEFAULT", json.dumps({"conn_type": "volcano", "extra": extra}))
    return extra


@pytest.fixture(params=[False, True], ids=["blocking", "deferred"])
def deferrable(request):
    return request.param


@pytest.fixture
def start(connection, deferrable):
    """Starts a VolcanoJobOperator in each mode. `script` is short for a busybox that runs it."""
    from tests.rig.tasks import starter

    return starter(deferrable)


@pytest.fixture
def start_deferred(connection):
    """The same in one mode, for behaviour that the mode can't bear on."""
    from tests.rig.tasks import starter

    return starter(True)


@pytest.fixture
def gate(cluster, namespace):
    from tests.rig.jobs import Gate

    return Gate(cluster, namespace)
