"""The examples of `@task.volcano`, through real Airflow."""

import pytest

from airflow_volcano.cli.examples import EXAMPLE_DAGS
from tests.rig.pytorch import installed_pytorch


def test_a_function_is_mapped_deferred_and_fed_by_other_tasks(run_dag, cluster, namespace):
    run = run_dag("python_function")

    assert run.states == dict.fromkeys(["limits", "squares[0]", "squares[1]", "add_up", "report"], "success")
    assert run.xcom["squares[1]"]["return_value"] == [number**2 for number in range(0, 5000, 2)]
    assert run.xcom["add_up"]["sums"] == [120, 20_820_835_000]
    assert cluster.leftovers(namespace) == []


@pytest.mark.slow
def test_what_a_task_returns_is_never_taken_for_a_template(run_dag, tmp_path):
    (file := tmp_path / "braces.py").write_text("""
from airflow_volcano import compat

with compat.DAG("braces", schedule=None, params={"n": 3}) as dag:
    @compat.task
    def texts():
        return ["{{ 1 + 1 }} $(HOME)"]

    @compat.task.volcano(image="python:3.11-slim", deferrable=True)
    def echo(value, params=None):
        return [value, params["n"]]

    given = texts()
    echo(given)
    echo.override(task_id="mapped").expand(value=given)
""")
    run = run_dag(file)

    assert run.xcom["echo"]["return_value"] == [["{{ 1 + 1 }} $(HOME)"], 3]
    assert run.xcom["mapped[0]"]["return_value"] == ["{{ 1 + 1 }} $(HOME)", 3]


@pytest.mark.slow
def test_ddp_learns_what_no_rank_could_alone(run_dag, tmp_path, cluster, namespace):
    python, pod_template = installed_pytorch()
    (file := tmp_path / "with_pytorch.py").write_text(
        (EXAMPLE_DAGS / "pytorch_ddp.py").read_text()
        + f"dag.get_task('train').python_command = [{python!r}]\n"
        + f"dag.get_task('train').pod_template = {pod_template!r}\n"
    )
    run = run_dag(file)

    assert run.states == {"train": "success", "accept": "success"}
    assert run.xcom["train"]["return_value"]["weights"] == pytest.approx([1, 2], abs=0.01)
    assert run.xcom["accept"]["return_value"] == run.xcom["train"]["return_value"]["loss"] < 1e-4
    assert cluster.leftovers(namespace) == []
