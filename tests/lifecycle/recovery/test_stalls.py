"""A gang runs on and makes no progress."""

import re
from pathlib import Path

import pytest

from tests.diagnosis.corpus.wordings import watchdog
from tests.lifecycle.recovery.gang import ALWAYS, GANG
from tests.rig.cluster import wait_until
from tests.rig.jobs import phase_of

pytestmark = pytest.mark.tiers("sandbox")

README = Path(__file__).parents[3] / "README.md"


@pytest.mark.parametrize("get_logs", [True, False])
def test_a_gang_that_prints_but_makes_no_progress_has_stalled(start, get_logs):
    script = """[ "$AIRFLOW_VOLCANO_RECOVERY" = 0 ] || exit 0; trap 'exit 143' TERM
    [ "$VC_TASK_INDEX" = 0 ] || for step in 1 2 3 4 5 6; do echo "loss=$step"; sleep 1; done
    while :; do echo "waiting in rank $VC_TASK_INDEX"; sleep 0.5; done"""
    task = start(
        script, max_recoveries=1, stall_timeout_seconds=4, progress_text="loss=", get_logs=get_logs, **GANG
    )
    task.result()
    first = task.xcom["job_summary"]["submissions"][0]
    assert first["code"] == "stalled"
    assert first["fault"]["at"] >= first["started_at"] + 5, "a line from any pod is progress"
    assert "s ago: waiting in rank 1" in task.log


def test_logs_that_can_not_be_read_are_no_stall(start_deferred, proxy):
    broken = proxy.answer(500, path="/log$", times=10_000)
    task = start_deferred(ALWAYS, stall_timeout_seconds=1, get_logs=False)
    task.wait_for(lambda: broken.hits >= 3)
    assert not task.done
    broken.remove()
    assert task.failure().code == "stalled"


@pytest.mark.parametrize("is_behind", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_a_gang_that_finishes_while_its_stall_is_confirmed_has_succeeded(
    start_deferred, proxy, cluster, namespace, tmp_path, is_behind
):
    task = start_deferred(f"echo up; until [ -e {tmp_path}/go ]; do sleep 0.1; done", stall_timeout_seconds=3)
    name = task.job_name()
    task.wait_for("] up")
    slow = proxy.hold(forwarded=True, method="GET", path=f"/jobs/{name}$")
    wait_until(lambda: slow.held)
    if is_behind:
        proxy.silence_streams(path="/jobs$")
    (tmp_path / "go").touch()
    wait_until(lambda: phase_of(cluster, namespace, name) == "Completed")
    lists = len(proxy.seen("GET", "/pods$"))
    slow.remove()
    task.wait_for(lambda: task.done or len(proxy.seen("GET", "/pods$")) > lists)
    proxy.cut_streams()
    task.result()


def test_a_line_that_comes_while_the_logs_are_read_is_progress(start_deferred, proxy, tmp_path):
    script = (
        f"until [ -e {tmp_path}/go ]; do sleep 0.1; done; for n in 1 2 3 4; do echo step $n; sleep 1; done"
    )
    slow = proxy.hold(path="/log$", when=lambda request: request.query.get("tailLines") == "1")
    task = start_deferred(script, stall_timeout_seconds=3)
    wait_until(lambda: slow.held)
    (tmp_path / "go").touch()
    task.wait_for("] step 1")
    slow.remove()
    task.result()


def test_a_stalled_function_names_the_rank_that_stands_elsewhere(connection):
    from airflow_volcano import compat
    from tests.rig.tasks import Try

    def train():
        import os
        import time

        def load_data():
            time.sleep(600)

        def all_reduce():
            time.sleep(600)

        print("ready")
        load_data() if os.environ["VC_TASK_INDEX"] == "2" else all_reduce()

    arguments = {"image": "python:3.11-slim", "replicas": 3, "stall_timeout_seconds": 5, "get_logs": False}
    report = str(Try(compat.task.volcano(train, **arguments)().operator).failure())
    assert [line for line in report.splitlines() if "worker-2" in line and "load_data" in line], report


def test_the_readmes_example_recovers_a_hang_that_nccl_s_watchdog_ends(connection, tmp_path):
    from tests.rig.tasks import Try

    (tmp_path / "timeout").write_text("\n".join(watchdog(0)) + "\n")
    script = f"""[ "$AIRFLOW_VOLCANO_RECOVERY" = 0 ] || exit 0; echo "step 1" > {tmp_path}/up-$RANK
    [ "$RANK" != 2 ] || exec sleep 600
    until [ $(ls {tmp_path} | grep -c up-) = 4 ]; do sleep 0.1; done
    cat {tmp_path}/timeout; trap '' TERM; sleep 1; exit 1"""
    source, example = re.search(r"```python\n(.+?)```", README.read_text(), re.DOTALL)[1], {}
    exec(source.replace("):", ") as dag:", 1), example)
    (operator,) = example["dag"].tasks
    # The sandbox has no such image or queue, and its nodes have few GPUs.
    operator.cmds, operator.queue_name = ["sh", "-c", script], "default"
    operator.container_resources = {"nvidia.com/gpu": 1}
    task = Try(operator)
    task.result()
    hung, last = task.xcom["job_summary"]["submissions"]
    assert (hung["code"], last["code"], last["avoided"]) == ("stalled", "completed", [])
    assert f"its ranks timed out waiting for pod {hung['name']}-worker-1 [stalled]" in task.log
    assert "not at fault" not in task.log
