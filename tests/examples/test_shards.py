"""Shards through real Airflow, whose retry finds the job that the first try left."""

import pytest

pytestmark = [pytest.mark.tiers("apiserver", "kubeconfig"), pytest.mark.rights("shards")]


def test_shards(run_dag, cluster, namespace):
    run = run_dag("shards")
    assert run.states == {"embed": "success"}
    assert "Shard 7 exited with code 1: OSError: part-00007.parquet is not there yet" in run.log
    assert "Of its 12 shards, it runs the 1 that" in run.log
    assert "] embedded rows 7000 to 7999" in run.log
    assert cluster.leftovers(namespace) == []
