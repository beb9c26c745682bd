"""Three ways to say what runs: roles, a manifest with overrides, and one job for each item of a list."""

try:
    from airflow.sdk import DAG
except ImportError:  # Airflow 2
    from airflow import DAG

from airflow_volcano import Role, VolcanoJobOperator

with DAG("roles_and_manifests", schedule=None, params={"dataset": "sales"}, tags=["volcano"]) as dag:
    roles = VolcanoJobOperator(
        task_id="roles",
        image="busybox:1.36",
        cmds=["sh", "-c"],
        roles=[
            Role("leader", arguments=["echo leading $VC_WORKER_NUM workers"]),
            Role("worker", replicas=2, arguments=["echo working on {{ params.dataset }}"]),
        ],
    )
    manifest = VolcanoJobOperator(
        task_id="manifest",
        manifest="jobs/tally.yaml",
        overrides={"spec": {"tasks": [{"name": "worker", "replicas": 2}]}},
    )
    mapped = VolcanoJobOperator.partial(
        task_id="mapped", image="busybox:1.36", cmds=["sh", "-c", "echo rate $RATE"], deferrable=True
    ).expand(env_vars=[{"RATE": "0.1"}, {"RATE": "0.01"}])

    roles >> manifest >> mapped
