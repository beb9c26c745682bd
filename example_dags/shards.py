"""Batch inference in 12 shards, of which one fails in the first try. The retry runs only that one.

It needs a real cluster, since the sandbox has no controller for Kubernetes' own Job.
"""

from datetime import timedelta

try:
    from airflow.sdk import DAG
except ImportError:  # Airflow 2
    from airflow import DAG

from airflow_volcano import VolcanoJobOperator

PROGRAM = """
import os

shard = int(os.environ["JOB_COMPLETION_INDEX"])
if shard == 7 and os.environ["AIRFLOW_CTX_TRY_NUMBER"] == "1":
    raise OSError(f"part-{shard:05}.parquet is not there yet")
print(f"embedded rows {1000 * shard} to {1000 * shard + 999}")
"""

with DAG("shards", schedule=None, tags=["volcano"], doc_md=__doc__) as dag:
    VolcanoJobOperator(
        task_id="embed",
        image="python:3.11-slim",
        cmds=["python", "-c", PROGRAM],
        completions=12,
        parallelism=4,
        retries=1,
        retry_delay=timedelta(seconds=1),
    )
