"""One task succeeds in its second try, one gets no job, and no triggerer reports on the third's."""

from datetime import timedelta

from airflow_volcano import VolcanoJobOperator
from airflow_volcano.compat import DAG

script = "echo QUOTED$((1 + 1)); sleep 1; exit $(( {{ ti.try_number }} == 1 ? 7 : 0 ))"
with DAG("llm", schedule=None, default_args={"retry_delay": timedelta(0)}) as dag:
    VolcanoJobOperator(
        task_id="train",
        image="busybox:1.36",
        cmds=["sh", "-c", script],
        container_resources={"cpu": "1"},
        retries=1,
    )
    VolcanoJobOperator(task_id="refused", image="busybox:1.36", queue_name="not-there")
    # `dag.test()` gives a trigger no task instance, so it stores nothing.
    VolcanoJobOperator(task_id="unseen", image="busybox:1.36", cmds=["true"], deferrable=True)
