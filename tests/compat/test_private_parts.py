"""What we use of Airflow. A test that fails here names the private interface that has moved."""

import importlib
import inspect
import re
from operator import attrgetter
from pathlib import Path

import pytest
from packaging.requirements import Requirement

from airflow_volcano import compat
from airflow_volcano.compat.mapped import INTERNALS, is_mapped
from airflow_volcano.compat.tries import TRIGGER_FAILED, is_deferral_timeout
from airflow_volcano.errors import SpecError

airflow_3 = pytest.mark.skipif(compat.AIRFLOW < (3, 0), reason="Airflow 2 has no supervisor")


@pytest.fixture
def runner(caplog):
    caplog.set_level("WARNING", "airflow_volcano")
    compat.warn_once.cache_clear()
    return importlib.import_module("airflow.sdk.execution_time.task_runner")


def test_our_names_are_those_that_airflows_own_compat_package_gives():
    sdk = pytest.importorskip("airflow.providers.common.compat.sdk")
    shared = [name for name in compat._MODULES if name in sdk.__all__]
    assert len(shared) > 10
    assert [name for name in shared if getattr(compat, name) is not getattr(sdk, name)] == []


def test_each_name_is_still_in_one_of_the_modules_that_we_try():
    added_in = {"TaskDeferralTimeout": (3, 0), "NEVER_EXPIRE": (3, 3)}
    wanted = [name for name in compat._MODULES if added_in.get(name, ()) <= compat.AIRFLOW]
    assert [name for name in wanted if not hasattr(compat, name)] == []


def test_the_module_that_serves_the_connections_test_button_is_still_there():
    folder = Path(importlib.import_module("airflow").__file__).parent
    assert any(folder.joinpath(*name.split(".")).with_suffix(".py").exists() for name in compat.TEST_ROUTES)


@airflow_3
def test_get_dr_count_still_takes_a_dag_id(runner):
    assert "dag_id" in inspect.signature(runner.RuntimeTaskInstance.get_dr_count).parameters


@airflow_3
def test_get_task_states_takes_a_map_index_and_the_release_without_it_is_excluded(runner):
    assert "map_index" in inspect.signature(runner.RuntimeTaskInstance.get_task_states).parameters
    project = (Path(__file__).parents[2] / "pyproject.toml").read_text()
    allowed = Requirement(re.search(r'"(apache-airflow>.*)"', project)[1]).specifier
    assert list(allowed.filter(["2.11.0", "3.0.0", "3.0.1"])) == ["2.11.0", "3.0.1"]


@airflow_3
def test_airflow_still_declares_supervisor_comms(runner):
    assert "SUPERVISOR_COMMS" in runner.__annotations__


@airflow_3
def test_without_supervisor_comms_one_warning_says_what_is_lost(runner, monkeypatch, caplog):
    monkeypatch.delattr(runner, "SUPERVISOR_COMMS", raising=False)
    assert (compat.is_supervised(), caplog.messages) == (False, [])
    monkeypatch.delitem(runner.__annotations__, "SUPERVISOR_COMMS")
    assert (compat.is_supervised(), compat.is_supervised()) == (False, False)
    (warning,) = caplog.messages
    assert "SUPERVISOR_COMMS" in warning
    assert "tab is not updated" in warning


@pytest.fixture
def mapped():
    with compat.DAG("mapped", schedule=None):
        return compat.task(task_id="rank")(lambda n: n).expand(n=[1, 2]).operator


@pytest.mark.parametrize("name", [*INTERNALS, "op_kwargs_expand_input.value"])
def test_a_mapped_task_still_has(mapped, name):
    assert is_mapped(mapped)
    assert attrgetter(name)(mapped) is not None


def test_a_mapped_task_that_has_changed_is_refused_rather_than_counted_as_one_pod(mapped):
    del mapped.partial_kwargs
    with pytest.raises(SpecError, match=r"changed how tasks are mapped .*partial_kwargs"):
        is_mapped(mapped)


def test_an_operator_still_has_prepare_for_execution():
    operator = compat.BaseOperator(task_id="one")
    assert operator.prepare_for_execution() is not operator


@pytest.mark.parametrize("reason", ["Trigger failure", "Trigger timeout"])
def test_resume_execution_still_raises_for_the_method_fail(reason):
    with pytest.raises(Exception, match=reason) as raised:
        compat.BaseOperator(task_id="one").resume_execution(TRIGGER_FAILED, {"error": reason}, {})
    assert is_deferral_timeout(raised.value) == (compat.AIRFLOW >= (3, 0) and "timeout" in reason)


def test_a_task_instance_still_has_what_tells_that_it_is_scheduled_or_resumed():
    if compat.AIRFLOW >= (3, 0):
        from airflow.sdk.execution_time.task_runner import RuntimeTaskInstance

        assert {"id", "task", "max_tries"} <= RuntimeTaskInstance.model_fields.keys()
        assert "_ti_context_from_server" in RuntimeTaskInstance.__private_attributes__
    else:
        from airflow.models.taskinstance import TaskInstance

        assert {"job_id", "next_method", "max_tries"} <= set(dir(TaskInstance))


def test_the_secrets_masker_still_has_redact():
    assert compat.redact({"password": "hunter2"}) == {"password": "***"}


def test_requires_access_dag_and_the_auth_manager_still_guard_routes():
    if compat.HAS_TABS:
        access = importlib.import_module("airflow_volcano.compat.access")
        assert list(inspect.signature(access.MAY_READ_LOGS.dependency).parameters) == ["request", "user"]
    else:
        assert importlib.util.find_spec("airflow.api_fastapi") is None


def test_only_compat_imports_what_airflow_does_not_offer_to_providers():
    offered = ("airflow.triggers.base", "airflow.listeners", "airflow.providers.", "airflow import settings")
    package = Path(compat.__file__).parents[1]
    imports = [
        (path.name, found)
        for path in package.rglob("*.py")
        if path.parent.name != "compat"
        for found in re.findall(r"^ *(?:from|import) (airflow[. ].*)", path.read_text(), re.MULTILINE)
    ]
    assert imports
    assert [each for each in imports if not each[1].startswith(offered)] == []


@airflow_3
def test_the_messages_that_read_and_write_a_variable():
    from airflow.sdk.exceptions import AirflowRuntimeError, ErrorType
    from airflow.sdk.execution_time import comms

    assert comms.GetVariable(key="a").key == comms.PutVariable(key="a", value="b", description="c").key
    assert comms.VariableResult(key="a", value="b").value == "b"
    absent = comms.ErrorResponse(error=ErrorType.VARIABLE_NOT_FOUND)
    assert AirflowRuntimeError(absent).error.error == ErrorType.VARIABLE_NOT_FOUND
