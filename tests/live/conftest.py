"""Tests on a live Airflow. A module's tests that take `scene` all run at once, and are reported one by one.

Such a test can be parametrized, but takes no other fixture. Don't run them under xdist.
"""

import logging

import pytest

from tests.live.rig import live_airflow
from tests.live.stage import Stage


@pytest.fixture(scope="session")
def stage(cluster, tmp_path_factory):
    # So many threads share the cluster's client that it would keep saying so.
    logging.getLogger("urllib3.connectionpool").setLevel(logging.ERROR)
    with live_airflow(tmp_path_factory.mktemp("live")) as rest:
        yield Stage(rest, cluster)


@pytest.fixture(scope="module")
def second_airflow(tmp_path_factory):
    """The REST client of another installation, which shares nothing with the stage's."""
    with live_airflow(tmp_path_factory.mktemp("second"), triggerers=1) as rest:
        yield rest


@pytest.fixture(scope="module")
def played(stage, request):
    tests = [
        test
        for test in request.session.items
        if test.parent is request.node
        and "scene" in test.fixturenames
        and not test.get_closest_marker("skip")
    ]
    return dict(zip(tests, stage.play(tests), strict=True))


@pytest.fixture
def scene(played, request):
    """Stands for the test's result. The test itself got a `Scene`."""
    return played[request.node]


def pytest_pyfunc_call(pyfuncitem):
    if "scene" not in pyfuncitem.funcargs:
        return None
    pyfuncitem.funcargs["scene"].result()
    return True
