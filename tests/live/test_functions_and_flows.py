"""The examples of a function and a flow, through a real scheduler, worker and triggerer."""

import pytest

from airflow_volcano.cli.examples import EXAMPLE_DAGS
from tests.live.scene import eventually

pytestmark = [pytest.mark.live, pytest.mark.timeout(1500)]


def run_example(scene, name):
    extra = {"namespace": scene.namespace, "kube_config_path": str(scene.proxy.kubeconfig)}
    scene.rest.add_connection(scene.dag_id, extra)
    own = f"{scene.dag_id!r}, default_args={{'volcano_conn_id': {scene.dag_id!r}, 'deferrable': True}}"
    source = (EXAMPLE_DAGS / f"{name}.py").read_text().replace(f'"{name}"', own)
    scene.rest.add_dag(scene.dag_id, source.replace('"jobs/', f'"{EXAMPLE_DAGS}/jobs/'))
    eventually(lambda: scene.rest.has_dag(scene.dag_id))
    run = scene.rest.trigger(scene.dag_id)
    eventually(lambda: run.state in ("success", "failed"), 1200)
    assert run.state == "success"
    assert scene.cluster.leftovers(scene.namespace) == []
    return run


def test_a_mapped_function_hands_on_a_large_result(scene):
    run = run_example(scene, "python_function")

    assert run.xcom("add_up", "sums") == [120, 20_820_835_000]
    eventually(lambda: "rank 1 of 2 squared 2500" in run.log("squares", map_index=1))
    assert "##airflow-volcano##" not in run.log("squares", map_index=1)


def test_a_flow_retries_branches_loops_and_handles_a_failure(scene):
    run = run_example(scene, "job_flow")

    assert run.status("nightly.survey").try_number == 2
    assert run.status("nightly.sharded", 1).state == "success"
    states = [run.status(f"nightly.{step}").state for step in ("whole", "upload", "keep-locally")]
    assert states == ["skipped", "failed", "success"]
