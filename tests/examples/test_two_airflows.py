"""Two Airflows with the same settings run the same DAG and run id in one namespace."""

import json
import os
import shutil
import subprocess
import sys
from datetime import datetime, timezone

import pytest

from airflow_volcano.compat import AIRFLOW

DAG = """
import datetime, sys
from airflow_volcano import VolcanoJobOperator, VolcanoSweepOperator, compat

with compat.DAG("nightly", schedule=None) as dag:
    VolcanoJobOperator(task_id="train", image="busybox:1.36", cmds=["true"], on_finish_action="keep_job")
    if "sweep" in sys.argv:
        everything = {"older_than": "0", "include_unowned": True, "delete": True}
        dag.get_task("train") >> VolcanoSweepOperator(task_id="sweep", **everything)

if __name__ == "__main__":
    due = datetime.datetime.fromisoformat(sys.argv[1])
    sys.exit(dag.test(run_after=due, logical_date=due).state != "success")
"""


@pytest.mark.slow
@pytest.mark.skipif(AIRFLOW < (3, 0), reason="dag.test() of Airflow 2 is no scheduled task, and gets no salt")
def test_a_copy_of_an_airflow_has_other_keys_and_leaves_the_originals_job_alone(
    connection, proxy, cluster, namespace, tmp_path
):
    production, staging, due = tmp_path / "production", tmp_path / "staging", datetime.now(timezone.utc)
    (production / "dags").mkdir(parents=True)
    (production / "dags/nightly.py").write_text(DAG)

    def python(home, *arguments):
        env = {**os.environ, "AIRFLOW_HOME": str(home), "AIRFLOW__CORE__FERNET_KEY": ""}
        subprocess.run([sys.executable, *arguments], env=env, cwd=home, check=True)

    python(production, "-c", "from airflow.utils import db; db.initdb()")
    shutil.copytree(production, staging, ignore=shutil.ignore_patterns("airflow.cfg"))
    python(production, "dags/nightly.py", due.isoformat())
    (kept,) = cluster.list("jobs", namespace)
    python(staging, "dags/nightly.py", due.isoformat(), "sweep")

    assert [job["metadata"]["uid"] for job in cluster.list("jobs", namespace)] == [kept["metadata"]["uid"]]
    first, second = (json.loads(request.body) for request in proxy.seen("POST", "/jobs$"))
    assert first["metadata"]["labels"]["run_id"] == second["metadata"]["labels"]["run_id"]
    assert key_of(first) != key_of(second)


def key_of(job):
    variables = job["spec"]["tasks"][0]["template"]["spec"]["containers"][0]["env"]
    return next(each["value"] for each in variables if each["name"] == "AIRFLOW_VOLCANO_TASK_KEY")
