"""The docs against the product."""

import inspect
import re
from pathlib import Path

import pytest

import airflow_volcano
from airflow_volcano import VolcanoHook, VolcanoJobOperator, compat
from airflow_volcano.cli import COMMANDS
from airflow_volcano.kinds.batch.build import ARGUMENTS as SHARDING
from airflow_volcano.operators.base import VolcanoBaseOperator
from airflow_volcano.operators.job_arguments import JobArgumentsOperator
from airflow_volcano.provider import CONNECTION_FIELDS, SETTINGS
from airflow_volcano.spec.request import POD_ARGUMENTS
from tests.docs.test_interface import parameters_of, public_classes

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").glob("*.md"))]
REFERENCE = (ROOT / "docs/reference.md").read_text()
#: from-kubernetes-pod-operator.md and shards.md have these.
POD_OPERATORS = parameters_of(JobArgumentsOperator).keys() - {
    *SHARDING,
    *parameters_of(VolcanoBaseOperator),
    *POD_ARGUMENTS,
}
# tests/sandbox/ runs the examples of testing.md, which are whole files.
EXAMPLES = {
    f"{page.stem}-{number}": code
    for page in PAGES
    for number, code in enumerate(re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL), 1)
    if page.name != "testing.md"
}


@pytest.mark.parametrize("code", EXAMPLES.values(), ids=EXAMPLES)
def test_an_example_defines_tasks_that_build_their_jobs(code, tmp_path):
    import runpy

    from airflow.sdk.definitions._internal.contextmanager import DagContext

    (file := tmp_path / "example.py").write_text(code)
    DagContext.autoregistered_dags.clear()
    DagContext.current_autoregister_module_name = __name__
    try:
        with compat.DAG("example", schedule=None, template_searchpath=str(ROOT / "example_dags")):
            runpy.run_path(str(file))
    finally:
        DagContext.current_autoregister_module_name = None
    tasks = [task for dag, _ in DagContext.autoregistered_dags for task in dag.tasks]
    assert tasks
    for task in tasks:
        self_contained = (
            not task.upstream_task_ids and getattr(task, "volcano_conn_id", "") == "volcano_default"
        )
        if type(task) is VolcanoJobOperator and task.image and self_contained:
            task.dry_run()


def test_the_operators_table_has_each_argument_with_its_default():
    section = REFERENCE.partition("## VolcanoJobOperator")[2].partition("### XCom")[0]
    rows = re.findall(r"^\| `(\w+)`( \*)? \| `(.*?)` \|", section, re.MULTILINE)
    assert {name: (bool(star), default) for name, star, default in rows} == {
        name: (name in VolcanoJobOperator.template_fields, repr(parameter.default).replace("'", '"'))
        for name, parameter in parameters_of(VolcanoJobOperator).items()
        if name not in POD_OPERATORS
    }


@pytest.mark.parametrize("name", public_classes())
def test_each_argument_is_on_the_page_that_the_reference_names(name):
    row = next(line for line in REFERENCE.splitlines() if line.startswith("|") and f"`{name}`" in line)
    page = re.search(r"\((\S+\.md)\)", row)
    text = (ROOT / "docs" / page[1]).read_text() if page else REFERENCE
    own, shared = (
        parameters_of(public_classes()[name]),
        parameters_of(VolcanoJobOperator) if page else POD_OPERATORS,
    )
    assert [
        word for word in own.keys() - {"group_id", *shared} if not re.search(rf"`[^`]*\b{word}\b[^`]*`", text)
    ] == []


def test_the_hooks_methods_are_shown_with_their_arguments():
    shown = re.findall(r"^\| `(\w+)\((.*)\)` \|", REFERENCE, re.MULTILINE)
    assert len(shown) == 11
    for name, arguments in shown:
        assert ", ".join(list(inspect.signature(getattr(VolcanoHook, name)).parameters)[1:]) == arguments


def test_the_reference_has_every_setting_field_and_command():
    for name, (_, default, _) in SETTINGS.items():
        assert f"| `{name}` | `{default}` |" in REFERENCE
    assert [name for name in (*CONNECTION_FIELDS, *COMMANDS) if f"`{name}" not in REFERENCE] == []
    assert [name for name in airflow_volcano.__all__ if name[0] != "_" and f"`{name}`" not in REFERENCE] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere_and_the_readme_leads_here(page):
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []
    assert page.name == "README.md" or f"{page.name})" in (ROOT / "README.md").read_text()
