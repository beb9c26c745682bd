"""Today's code takes over from the released code itself, which comes from the repository's history."""

import json
from runpy import run_path

import pytest

from tests.rig.releases import RELEASES, Release
from tests.rig.tasks import Try

pytestmark = pytest.mark.slow

TASK = {"max_tries": 1, "id": "one"}
OPERATORS = """
from airflow_volcano import VolcanoJobOperator, compat

GATE = [{"name": "GATE", "valueFrom": {"configMapKeyRef": {"name": "gate", "key": "state"}}}]
SHARED = {"deferrable": True, "do_xcom_push": True, "env_vars": GATE, "replicas": 2, "framework": "pytorch"}


def script():
    cmds = ["sh", "-c", "echo at work; echo 42 > /airflow/xcom/return.json"]
    return VolcanoJobOperator(task_id="script", image="busybox:1.36", cmds=cmds, **SHARED)


def function():
    @compat.task.volcano(image="python:3.11-slim", **SHARED)
    def double(number):
        print("at work")
        return 2 * number

    return double(21).operator
"""
DEFER = f"""
import json, os, sys
import operators
from tests.rig.tasks import Try

deferred = {{}}
for run_id in ("deferred", "adopted", "mixed"):
    for name in ("script", "function")[: 1 if run_id == "mixed" else 2]:
        task = Try(getattr(operators, name)(), run_id=run_id, **{TASK!r})
        task.stop_triggerer()
        deferred[f"{{run_id}} {{name}}"] = task.trigger
json.dump(deferred, open("deferred.json", "w"))
os._exit(0)
"""
FOLLOW = """
import asyncio, json, sys
from airflow_volcano import VolcanoJobTrigger

async def main():
    return [event.payload async for event in VolcanoJobTrigger(**json.loads(sys.argv[1])).run()][0]

json.dump(asyncio.run(main()), open("event.json", "w"))
"""
RESUME = f"""
import json, os, sys
import operators
from tests.rig.tasks import TaskInstance

context = {{"ti": TaskInstance("script", run_id="mixed", **{TASK!r})}}
assert operators.script().execute_complete(context, json.loads(sys.argv[1])) == 42
os._exit(0)
"""


@pytest.fixture
def released(commit, tmp_path):
    """Runs a program with the released code."""
    (tmp_path / "operators.py").write_text(OPERATORS)
    return Release.unpack(commit, tmp_path).run


def follow(arguments):
    import asyncio

    from airflow_volcano import VolcanoJobTrigger
    from tests.rig.tasks import triggerer_loop

    async def event():
        return [each.payload async for each in VolcanoJobTrigger(**arguments).run()].pop()

    return asyncio.run_coroutine_threadsafe(event(), triggerer_loop()).result()


@pytest.mark.parametrize("commit", RELEASES.values())
def test_what_a_release_deferred_is_finished_and_what_it_submitted_is_adopted(
    released, connection, gate, cluster, namespace, tmp_path
):
    released(DEFER)
    deferred, operators = (
        json.loads((tmp_path / "deferred.json").read_text()),
        run_path(str(tmp_path / "operators.py")),
    )
    retries = {
        name: Try(operators[name](), run_id="adopted", try_number=2, **TASK)
        for name in ("script", "function")
    }
    for retry in retries.values():
        retry.wait_for("Adopted")
    gate.open()

    for name, retry in retries.items():
        assert retry.result() == 42
        assert retry.xcom["job_uid"] == deferred[f"adopted {name}"]["job"]["uid"]
        event = follow(deferred[f"deferred {name}"])
        resumed = Try(operators[name](), run_id="deferred", next_kwargs={"event": event}, **TASK)
        assert resumed.result() == 42
    # Triggerers are upgraded first, so a worker of the release gets today's event.
    released(RESUME, json.dumps(follow(deferred["mixed script"])))
    assert cluster.leftovers(namespace) == []


@pytest.mark.parametrize("commit", RELEASES.values())
def test_a_worker_follows_the_job_that_a_triggerer_of_a_release_refuses(released, connection, gate, tmp_path):
    script = run_path(str(tmp_path / "operators.py"))["script"]
    deferred = Try(script(), **TASK)
    deferred.stop_triggerer()
    released(FOLLOW, json.dumps(deferred.trigger))
    resumed = Try(script(), next_kwargs={"event": json.loads((tmp_path / "event.json").read_text())}, **TASK)
    resumed.wait_for("This worker follows it")
    gate.open()
    assert resumed.result() == 42
    assert resumed.xcom["job_summary"]["submissions"][0]["uid"] == deferred.xcom["job_uid"]
    assert "The triggerer could not follow" in resumed.log
    assert "older than the worker's" in resumed.log
