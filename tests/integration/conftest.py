import pytest


@pytest.fixture(params=[False, True], ids=["blocking", "deferred"])
def deferrable(request):
    return request.param


@pytest.fixture
def start(connection, deferrable):
    """Starts a VolcanoJobOperator in each mode. `script` is short for a busybox that runs it."""
    return starter(deferrable)


@pytest.fixture
def start_deferred(connection):
    """The same in one mode, for behaviour that the mode can't bear on."""
    return starter(True)


def starter(deferrable):
    from airflow_volcano import VolcanoJobOperator
    from tests.rig.tasks import Try

    def start(script=None, ti=(), **arguments):
        if script:
            quick = {"spec": {"terminationGracePeriodSeconds": 2}}
            arguments = {
                "image": "busybox:1.36",
                "cmds": ["sh", "-c", script],
                "pod_template": quick,
                **arguments,
            }
        return Try(
            VolcanoJobOperator(**{"task_id": "job", "deferrable": deferrable, **arguments}), **dict(ti)
        )

    return start


@pytest.fixture
def gate(cluster, namespace):
    from tests.rig.jobs import Gate

    return Gate(cluster, namespace)
