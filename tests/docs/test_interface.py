"""Pins what programs are written against. A line of interface.txt goes only if the changelog says why."""

import argparse
import importlib
import inspect
import json
import re
import subprocess
import sys
from collections import Counter
from pathlib import Path

import airflow_volcano
from airflow_volcano.cli import COMMANDS
from airflow_volcano.decorators.volcano import VolcanoFunctionOperator
from airflow_volcano.diagnosis.cause import CODES
from airflow_volcano.provider import CONNECTION_FIELDS, SETTINGS, get_provider_info

HOOK_METHODS = """submit_job get_job list_jobs wait_for_job get_logs suspend_job resume_job delete_job
    cleanup_pod_groups get_queue test_connection""".split()  # noqa: SIM905


def public_classes():
    names = [name for name in airflow_volcano.__all__ if not name.startswith("_")]
    return {
        **{name: getattr(airflow_volcano, name) for name in names},
        "@task.volcano": VolcanoFunctionOperator,
    }


def parameters_of(cls):
    """Those that are ours, from the class and its bases."""
    ours = [base for base in reversed(cls.__mro__) if base.__module__.startswith("airflow_volcano")]
    return {
        name: parameter
        for base in ours
        if "__init__" in vars(base) and inspect.unwrap(base.__init__).__module__.startswith("airflow_volcano")
        for name, parameter in inspect.signature(base.__init__).parameters.items()
        if name != "self" and parameter.kind is not parameter.VAR_KEYWORD
    }


def lines_of(owner, parameters):
    for position, parameter in enumerate(parameters):
        place = "" if parameter.kind is parameter.KEYWORD_ONLY else f"{position}:"
        default = "" if parameter.default is parameter.empty else f"={parameter.default!r}"
        yield f"{owner}({place}{parameter.name}{default})"


def interface():
    for name, cls in public_classes().items():
        yield f"{name} in {cls.__module__}"
        yield from lines_of(name, parameters_of(cls).values())
    for name in HOOK_METHODS:
        yield f"VolcanoHook.{name}"
        method = getattr(airflow_volcano.VolcanoHook, name)
        yield from lines_of(f"VolcanoHook.{name}", list(inspect.signature(method).parameters.values())[1:])
    for command in COMMANDS:
        importlib.import_module(f"airflow_volcano.cli.{command}").configure(
            parser := argparse.ArgumentParser()
        )
        for action in parser._actions[1:]:
            flags = " ".join(action.option_strings) or action.dest
            default = action.default.name if isinstance(action.default, Path) else action.default
            yield f"airflow-volcano {command} {flags}={default!r}"
    yield from (f"[volcano] {name}={default}" for name, (_, default, _) in SETTINGS.items())
    yield from (f"connection {name}" for name in CONNECTION_FIELDS)
    yield from (f"cause {code}" for code in CODES)
    # tests/lifecycle/test_formats.py holds a real task's XCom to this file.
    xcom = json.loads(
        max((Path(__file__).parents[1] / "lifecycle/golden").glob("format-*.json")).read_text()
    )["xcom"]
    yield from (f"xcom {key}" for key in (*xcom, *(f"job_summary.{key}" for key in xcom["job_summary"])))


def test_the_public_interface_is_as_pinned():
    assert sorted(interface()) == Path(__file__).with_name("interface.txt").read_text().splitlines()


def test_a_dag_file_loads_no_client_and_no_engine():
    program = """
import sys
from airflow_volcano import compat
compat.DAG, compat.BaseOperator, compat.BaseSensorOperator
before = set(sys.modules)
from airflow_volcano import (
    Role, VolcanoFlowTaskGroup, VolcanoJobOperator, VolcanoJobSensor, VolcanoPodGroup, VolcanoQueueOperator,
    VolcanoRayJobOperator, VolcanoSweepOperator, VolcanoTrainJobOperator,
)
VolcanoJobOperator(task_id="job", image="busybox:1.36")
heavy = ("kubernetes", "aiohttp", "airflow_volcano.cluster", "airflow_volcano.sandbox")
print("loaded", sorted(name for name in set(sys.modules) - before if name.startswith(heavy)))
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert done.stdout.splitlines()[-1:] == ["loaded []"], done.stderr


def test_airflow_discovers_the_connection_the_decorator_and_the_settings():
    from airflow.providers_manager import ProvidersManager

    manager = ProvidersManager()
    assert manager.hooks["volcano"].hook_class_name == "airflow_volcano.hooks.volcano.VolcanoHook"
    assert "volcano" in manager.taskflow_decorators
    assert "volcano" in dict(manager.provider_configs)["airflow-provider-volcano"]


def test_the_providers_info_names_every_public_module_and_the_changelog_its_version():
    info = get_provider_info()
    packages = ("operators", "sensors", "hooks", "triggers")
    listed = {module for package in packages for module in info[package][0]["python-modules"]}
    public = {cls.__module__ for cls in public_classes().values() if cls.__module__.split(".")[1] in packages}
    assert public <= listed
    assert all(map(importlib.util.find_spec, listed))
    assert f"\n## {info['versions'][0]}\n" in (Path(__file__).parents[2] / "CHANGELOG.md").read_text()


def test_one_name_means_one_class():
    texts = (path.read_text() for path in Path(airflow_volcano.__file__).parent.rglob("*.py"))
    names = Counter(name for text in texts for name in re.findall(r"^class (\w+)", text, re.MULTILINE))
    assert names["Driver"]
    assert [name for name, count in names.items() if count > 1] == []
