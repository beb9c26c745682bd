"""Why gangs matter: two jobs of three pods, and a queue with room for four pods.

A scheduler that places pods one by one may give each job two. Both would then hold hardware and wait for
ever for their third. Volcano starts one job whole. The other has no pods, its log says who holds the
queue, and it starts when the first has ended.
"""

try:
    from airflow.sdk import DAG
except ImportError:  # Airflow 2
    from airflow import DAG

from airflow_volcano import VolcanoJobOperator, VolcanoQueueOperator

with DAG("room_for_one", schedule=None, params={"seconds": 20}, tags=["volcano"], doc_md=__doc__) as dag:
    queue = VolcanoQueueOperator(task_id="queue", queue_name="room-for-one", capability={"cpu": "200m"})

    for team in ("red", "blue"):
        VolcanoJobOperator(
            task_id=team,
            image="busybox:1.36",
            cmds=["sh", "-c", 'echo "team $TEAM is at work"; sleep "$DURATION"'],
            env_vars={"TEAM": team, "DURATION": "{{ params.seconds }}"},
            replicas=3,
            container_resources={"cpu": "50m", "memory": "32Mi"},
            queue_name=queue.output,
            deferrable=True,
        )
