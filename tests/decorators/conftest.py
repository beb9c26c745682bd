import pytest


@pytest.fixture
def call(connection):
    """`call(function, *args, **operator_arguments)` starts a try. `op_kwargs` holds keyword arguments."""
    from airflow_volcano import compat
    from tests.rig.tasks import Try

    def call(function, *args, op_kwargs=None, **arguments):
        defaults = {"image": "python:3.11-slim", "pod_template": {"terminationGracePeriodSeconds": 1}}
        if "manifest" in arguments:
            defaults = {}
        decorated = compat.task.volcano(function, **{**defaults, **arguments})
        return Try(decorated(*args, **op_kwargs or {}).operator)

    return call
