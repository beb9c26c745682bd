"""Airflow's own KubernetesPodOperator, mapped over a task's result. Its pods start together or not at all.

Airflow has to run all the ranks at once, so `airflow dags test` can run this only with `{"ranks": 1}`.
"""

try:
    from airflow.sdk import DAG, task
except ImportError:  # Airflow 2
    from airflow import DAG
    from airflow.decorators import task

from airflow.providers.cncf.kubernetes.operators.pod import KubernetesPodOperator
from kubernetes.client import V1ResourceRequirements

from airflow_volcano import VolcanoPodGroup

with DAG("pod_group", schedule=None, params={"ranks": 3}, tags=["volcano"], doc_md=__doc__) as dag:

    @task
    def plan(params=None):
        return [[f"rank {rank} of {params['ranks']}"] for rank in range(params["ranks"])]

    shares = plan()

    with VolcanoPodGroup("gang", queue_name="default"):
        KubernetesPodOperator.partial(
            task_id="rank",
            kubernetes_conn_id="volcano_default",  # It has the fields of a Kubernetes connection.
            image="busybox:1.36",
            cmds=["echo", "at work:"],
            container_resources=V1ResourceRequirements(requests={"cpu": "50m", "memory": "32Mi"}),
        ).expand(arguments=shares)
