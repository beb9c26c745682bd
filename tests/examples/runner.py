"""Runs DAGs through real Airflow with `dag.test()`, one for each line of JSON on standard input.

It is a process of its own, since Airflow is configured once in a process, and slow to warm up.
"""

import json
import os
import runpy
import sys
from contextlib import suppress
from pathlib import Path


def run(file, dag_id, env, conf):
    os.environ.update(env)
    dags = [value for value in runpy.run_path(file).values() if type(value).__name__ == "DAG"]
    dag = next(dag for dag in dags if dag_id in (None, dag.dag_id))
    dag_run = dag.test(run_conf=conf)
    states, xcom = {}, {}
    for ti in dag_run.get_task_instances():
        states[label(ti)] = ti.state
    for row in stored_xcom(dag_run):
        value = row.value
        with suppress(TypeError, ValueError):
            value = json.loads(value) if AIRFLOW >= (3, 0) and isinstance(value, str) else value
        xcom.setdefault(label(row), {})[row.key] = value
    return {"state": dag_run.state, "states": states, "xcom": xcom}


def label(row):
    return row.task_id if row.map_index < 0 else f"{row.task_id}[{row.map_index}]"


def stored_xcom(dag_run):
    from airflow.models import xcom
    from airflow.utils.session import create_session

    with create_session() as session:
        if AIRFLOW < (3, 0):
            query = session.query(xcom.BaseXCom)
        else:
            from airflow_volcano.compat.tables import xcoms

            query = session.query(rows := xcoms()).order_by(rows.c.try_number)
        rows = query.all()
    return [row for row in rows if (row.dag_id, row.run_id) == (dag_run.dag_id, dag_run.run_id)]


if __name__ == "__main__":
    from airflow.utils import db

    from airflow_volcano.compat import AIRFLOW

    db.initdb()
    for line in sys.stdin:
        request = json.loads(line)
        answer = Path(request.pop("answer"))
        try:
            result = run(**request)
        except Exception as error:
            result = {"state": f"not run: {error!r}", "states": {}, "xcom": {}}
        sys.stdout.flush()
        answer.with_suffix(".part").write_text(json.dumps(result, default=str))
        answer.with_suffix(".part").replace(answer)
