"""A JobFlow with a patch, a retry, a switch, loops, and a step that makes up for another's failure."""

try:
    from airflow.sdk import DAG, task
except ImportError:  # Airflow 2
    from airflow import DAG
    from airflow.decorators import task

from airflow_volcano import VolcanoFlowTaskGroup

with DAG("job_flow", schedule=None, tags=["volcano"], doc_md=__doc__, params={"publish": True}) as dag:
    flow = VolcanoFlowTaskGroup("nightly", manifest="jobs/nightly.yaml")

    @task
    def announce():
        print("The flow is through.")

    flow >> announce()
