"""The first examples, through real Airflow."""

import re
from pathlib import Path

import pytest

from airflow_volcano.cli.examples import EXAMPLE_DAGS


def test_count_primes(run_dag, cluster, namespace):
    run = run_dag("count_primes")
    assert run.states == {"count": "success", "check": "success"}
    assert run.xcom["count"]["return_value"] == {"primes": 78_498, "ranks": 3}
    assert {"job_name", "job_namespace", "job_uid", "job_summary"} <= run.xcom["count"].keys()
    assert cluster.leftovers(namespace) == []


def test_failing_rank(run_dag, cluster, namespace):
    run = run_dag("failing_rank")
    assert run.states == {"train": "failed"}
    assert f"First to fail: pod {run.xcom['train']['job_name']}-worker-1" in run.log
    assert "| FloatingPointError: the loss is NaN" in run.log
    assert cluster.leftovers(namespace) == []


@pytest.mark.tiers("sandbox")
def test_watch_it_train(run_dag):
    run = run_dag("watch_it_train", conf={"steps": 120})
    summary = run.xcom["train"]["job_summary"]
    assert (summary["progress"]["step"], summary["lost_steps"], summary["recoveries"]) == (120, 10, 1)
    assert 60 < summary["measured"]["gpu_utilization"] < 80
    assert "Event recovered: Recovery 1 of 1" in run.log


def test_roles_and_manifests(run_dag, cluster, namespace):
    run = run_dag("roles_and_manifests", conf={"dataset": "stock"})
    assert run.states == dict.fromkeys(["roles", "manifest", "mapped[0]", "mapped[1]"], "success")
    for line in ("leading 2 workers", "working on stock", "worker 1 tallies stock", "rate 0.1", "rate 0.01"):
        assert f"] {line}" in run.log
    assert cluster.leftovers(namespace) == []


def test_the_hook_works_in_a_plain_task(run_dag, tmp_path, cluster, namespace):
    manifest = Path(__file__).parents[1] / "manifests/plain.yaml"
    (file := tmp_path / "by_hand.py").write_text(f"""
from airflow_volcano import VolcanoHook, compat

with compat.DAG("by_hand", schedule=None) as dag:
    @compat.task
    def run():
        hook = VolcanoHook()
        name = hook.submit_job({str(manifest)!r})["metadata"]["name"]
        phase = hook.wait_for_job(name)["phase"]
        return {{"phase": phase, "deleted": hook.delete_job(name)}}

    run()
""")
    assert run_dag(file).xcom["run"]["return_value"] == {"phase": "Completed", "deleted": True}
    assert cluster.leftovers(namespace) == []


def test_every_example_is_run_by_a_test():
    tests = "".join(file.read_text() for file in Path(__file__).parents[1].rglob("test_*.py"))
    assert [
        file.stem for file in EXAMPLE_DAGS.glob("*.py") if not re.search(rf'"{file.stem}(\.py)?"', tests)
    ] == []
