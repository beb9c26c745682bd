"""Fails on purpose: one rank of four dies, and the task names it and frees the others."""

try:
    from airflow.sdk import DAG
except ImportError:  # Airflow 2
    from airflow import DAG

from airflow_volcano import VolcanoJobOperator

PROGRAM = """
import os, time

for step in range(600):
    print(f"step {step}: loss {1 / (step + 1):.3f}", flush=True)
    if step == 8 and os.environ["RANK"] == "2":
        raise FloatingPointError("the loss is NaN")
    time.sleep(0.25)
"""

with DAG("failing_rank", schedule=None, tags=["volcano"], doc_md=__doc__) as dag:
    VolcanoJobOperator(
        task_id="train",
        image="python:3.11-slim",
        cmds=["python", "-c", PROGRAM],
        replicas=4,
        framework="pytorch",
        pod_template={"spec": {"terminationGracePeriodSeconds": 2}},
    )
