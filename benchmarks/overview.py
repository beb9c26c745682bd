"""`python -m benchmarks.overview`: how fast the Volcano page answers. Exits 1 if a goal is missed.

It needs a PostgreSQL in $LIVE_DATABASE_URL, in which it makes a database of its own.
"""

import argparse
import os
import statistics
import sys
import tempfile
import time
from pathlib import Path

import httpx

from tests.live.api_server import api_server

LIVE_TASKS, RECORDS, ROUNDS = 1000, 100_000, 5


def add_live_tasks():
    """Gangs of 8 pods in 20 DAGs. Each has its view and its draft."""
    from airflow import settings
    from sqlalchemy.orm import Session

    from airflow_volcano.cli.sample_usage import TASKS
    from airflow_volcano.store.place import TaskAddress
    from tests.diagnosis.scene import running
    from tests.ui.live_gangs import add_dags, add_gang, view
    from tests.ui.week import RUN_ID, Script, job

    with Session(settings.engine) as session:
        script, dag_ids = Script(session), [f"live_{number}" for number in range(20)]
        add_dags(script, [*dag_ids, *(task[0] for task in TASKS)])
        for number in range(LIVE_TASKS):
            dag_id = dag_ids[number % len(dag_ids)]
            add_gang(script, dag_id, "train", view(8, running()), number)
            task = TaskAddress(dag_id, "train", RUN_ID, number)
            script.draft(task, 1, "research", [job(str(number), time.time(), None, 64)])


def add_records(count):
    """All within the period that is asked for. The database copies them from 10,000 different ones."""
    from airflow import settings
    from airflow.models.log import Log
    from sqlalchemy import insert, text
    from sqlalchemy.orm import Session

    from airflow_volcano.cli.sample_usage import rows

    made_up = list(rows(10_000, days=29))
    columns = ", ".join(made_up[0])
    latest = f"SELECT * FROM log ORDER BY id DESC LIMIT {len(made_up)}"
    copies = f"generate_series(2, {count // len(made_up)})"
    with Session(settings.engine) as session:
        session.connection().execute(insert(Log), made_up)
        session.execute(text(f"INSERT INTO log ({columns}) SELECT {columns} FROM ({latest}) l, {copies}"))
        session.execute(text("ANALYZE"))
        session.commit()


def measure(airflow, records):
    with httpx.Client(base_url=airflow.url, timeout=300, trust_env=False) as http:
        login = {"username": airflow.username, "password": airflow.password}
        token = http.post("/auth/token", json=login).json()["access_token"]
        http.headers["Authorization"] = f"Bearer {token}"
        now, now_seconds = timed(airflow, http, records, "now")
        history, history_seconds = timed(airflow, http, records, "history?days=30")
    assert sum(len(queue["gangs"]) for queue in now["queues"]) == LIVE_TASKS
    assert history["total"]["tries"] == records + LIVE_TASKS
    return now_seconds, history_seconds


def timed(airflow, http, records, path):
    """The answer and its median time. On a busy machine, the server's CPU time says more."""
    processes, walls, cpus = airflow.processes("api-server"), [], []
    for _ in range(ROUNDS):
        before = cpu_seconds(processes)
        answer = http.get(f"/volcano-overview/{path}")
        walls.append(answer.elapsed.total_seconds())
        cpus.append(cpu_seconds(processes) - before)
    wall, cpu, load = statistics.median(walls), statistics.median(cpus), os.getloadavg()[0]
    print(f"{records:>9,} records, {path:<15} {wall:5.2f} s, {cpu:5.2f} s of CPU, load {load:.1f}")
    return answer.json(), wall


def cpu_seconds(processes):
    return sum(sum(process.cpu_times()[:2]) for process in processes)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--live-tasks", action="store_true", help=argparse.SUPPRESS)
    parser.add_argument("--records", type=int, help=argparse.SUPPRESS)
    options = parser.parse_args()
    # These two run in a child, which has the server's settings.
    if options.live_tasks:
        add_live_tasks()
    if options.records:
        return add_records(options.records)
    if not os.environ.get("LIVE_DATABASE_URL"):
        parser.error("Set LIVE_DATABASE_URL to a PostgreSQL.")
    filling = ("benchmarks.overview", "--live-tasks", f"--records={RECORDS}")
    with tempfile.TemporaryDirectory() as home, api_server(Path(home), *filling) as airflow:
        usual = measure(airflow, RECORDS)
        airflow.run_module("benchmarks.overview", f"--records={9 * RECORDS}")
        tenfold = measure(airflow, 10 * RECORDS)
    return int(max(usual) > 1 or any(more > 10 * less for less, more in zip(usual, tenfold, strict=True)))


if __name__ == "__main__":
    sys.exit(main())
