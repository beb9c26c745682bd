"""Three ranks count the primes below a million, and add their shares up over sockets."""

try:
    from airflow.sdk import DAG, task
except ImportError:  # Airflow 2
    from airflow import DAG
    from airflow.decorators import task

from airflow_volcano import VolcanoJobOperator

PROGRAM = """
import json, os, socket, time

rank, ranks = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
master = os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"])
limit = int(os.environ["LIMIT"])

low, high = max(limit * rank // ranks, 2), limit * (rank + 1) // ranks
is_prime = bytearray([1]) * (high - low)
for factor in range(2, int(high**0.5) + 1):
    first = max(factor * factor, -(-low // factor) * factor) - low
    is_prime[first::factor] = bytes(len(is_prime[first::factor]))
primes = sum(is_prime)
print(f"rank {rank} of {ranks}: {primes} primes from {low} to {high}", flush=True)


def patiently(action):
    # The master's name resolves only once its pod is up.
    for _ in range(240):
        try:
            return action(master)
        except OSError:
            time.sleep(0.5)
    raise SystemExit(f"{master} never answered")


if rank == 0:
    server = patiently(socket.create_server)
    for _ in range(ranks - 1):
        sender, share = json.load(server.accept()[0].makefile())
        print(f"got {share} from rank {sender}", flush=True)
        primes += share
    with open("/airflow/xcom/return.json", "w") as result:
        json.dump({"primes": primes, "ranks": ranks}, result)
else:
    with patiently(socket.create_connection) as connection:
        connection.sendall(json.dumps([rank, primes]).encode())
"""

with DAG("count_primes", schedule=None, tags=["volcano"], doc_md=__doc__) as dag:
    count = VolcanoJobOperator(
        task_id="count",
        image="python:3.11-slim",
        cmds=["python", "-c", PROGRAM],
        env_vars={"LIMIT": 1_000_000},
        replicas=3,
        framework="pytorch",  # For RANK, WORLD_SIZE and MASTER_ADDR. PyTorch itself isn't needed.
        container_resources={"cpu": "100m", "memory": "128Mi"},
        do_xcom_push=True,
    )

    @task
    def check(result):
        if result != {"primes": 78_498, "ranks": 3}:
            raise ValueError(f"There are 78498 primes below a million, but the gang says {result}.")
        print(f"Correct: {result['ranks']} ranks found {result['primes']} primes below a million.")

    check(count.output)
