"""A Python function on every rank of a gang, mapped over what an earlier task returns."""

try:
    from airflow.sdk import DAG, task
except ImportError:  # Airflow 2
    from airflow import DAG
    from airflow.decorators import task

with DAG("python_function", schedule=None, tags=["volcano"], doc_md=__doc__) as dag:

    @task
    def limits():
        return [10, 5000]

    @task.volcano(image="python:3.11-slim", replicas=2, deferrable=True)
    def squares(limit):
        import os

        rank, ranks = int(os.environ["VC_TASK_INDEX"]), int(os.environ["VC_WORKER_NUM"])
        share = [number**2 for number in range(rank, limit, ranks)]
        print(f"rank {rank} of {ranks} squared {len(share)} numbers below {limit}")
        return share  # Only rank 0's comes back.

    @task.volcano(image="python:3.11-slim", multiple_outputs=True)
    def add_up(shares):
        return {"sums": [sum(share) for share in shares], "count": sum(map(len, shares))}

    @task
    def report(sums):
        print(f"The even squares add up to {sums}.")

    report(add_up(squares.expand(limit=limits()))["sums"])
