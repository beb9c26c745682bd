"""Progress, from what a job prints to `job_summary`, the log and the job's annotation."""

import json
import sys
from pathlib import Path

import pytest

from airflow_volcano import VolcanoJobOperator, compat
from airflow_volcano.errors import SpecError
from tests.rig.cluster import wait_until
from tests.rig.tasks import Try

PROGRAMS = Path(__file__).parents[2] / "telemetry/programs"
#: The first job gets to step 57. The second goes on from step 40.
RESUMES = """if [ "$AIRFLOW_VOLCANO_RECOVERY" = 0 ]; then steps=$(seq 1 57); else steps=$(seq 41 100); fi
for step in $steps; do echo "::volcano::progress step=$step total=100 loss=0.$step"; sleep 0.03; done
[ "$AIRFLOW_VOLCANO_RECOVERY" = 1 ] || exit 75"""
MEGATRON = " [2026-01-31 10:00:00] iteration       20/      60 | lm loss: 5.119438E+00 | grad norm: nan |"


def python(program, **arguments):
    return {"image": "python:3.11-slim", "cmds": ["python3", "-c", program], **arguments}


@pytest.mark.parametrize("get_logs", [True, False])
def test_a_job_without_the_runner_reports_its_steps_through_a_recovery(start, get_logs):
    task = start(RESUMES, max_recoveries=1, recover_on_exit_code=75, get_logs=get_logs)
    task.result()
    summary = task.xcom["job_summary"]
    assert summary["progress"] == {"step": 100, "total": 100, "metrics": {"loss": 0.1}}
    assert summary["lost_steps"] == 17
    assert 0 < summary["goodput"] < 1
    assert summary["measured"] == {"peak_memory_bytes": None, "cpu_cores": None, "gpu_utilization": None}


def test_a_job_that_reports_nothing_has_no_figures_but_its_key(start_deferred):
    task = start_deferred('echo "key=$AIRFLOW_VOLCANO_TASK_KEY."')
    task.result()
    summary = task.xcom["job_summary"]
    assert (summary["progress"], summary["lost_steps"], summary["goodput"]) == (None, None, 1)
    assert f"key={task.xcom['task_key']}." in task.log


@pytest.mark.tiers("sandbox", "apiserver")
def test_real_tqdm_is_no_stall_and_only_the_trainings_bar_counts(start_deferred, tmp_path):
    command = [sys.executable, str(PROGRAMS / "with_tqdm.py"), str(tmp_path), "120", "0.1"]
    task = start_deferred(image="python:3.11-slim", cmds=command, stall_timeout_seconds=8)
    task.result()
    progress = task.xcom["job_summary"]["progress"]
    assert progress == {"step": 120, "total": 120, "metrics": {"loss": pytest.approx(1 / 120, 0.01)}}
    assert "Progress: step " in task.log
    assert "##airflow-volcano##" not in task.log


@pytest.mark.tiers("sandbox", "apiserver")
def test_without_the_runner_tqdm_and_print_are_no_stall_either(start_deferred):
    program = """import time, tqdm
for _ in tqdm.trange(7): time.sleep(1)
for _ in range(7): print("working"), time.sleep(1)"""
    start_deferred(
        image="python:3.11-slim", cmds=[sys.executable, "-c", program], runner=False, stall_timeout_seconds=4
    ).result()


def test_without_the_runner_a_line_that_grows_is_no_stall_until_it_stops(start_deferred):
    script = (
        """for n in $(seq 40); do printf '\\r%08000d' $n; sleep 0.2; done; echo "bar ended" >&2; sleep 600"""
    )
    task = start_deferred(script, stall_timeout_seconds=3)
    assert task.failure().code == "stalled"
    assert "bar ended" in task.log


@pytest.mark.parametrize("get_logs", [True, False])
def test_a_step_that_changes_is_progress_and_one_that_repeats_is_not(start_deferred, get_logs):
    script = """for n in 1 2 3 1 2 3 1 2 3 4; do echo "::volcano::progress step=$n"; sleep 1; done
    while :; do echo "::volcano::progress step=4"; sleep 0.5; done"""
    task = start_deferred(script, stall_timeout_seconds=4, progress_text="never printed", get_logs=get_logs)
    assert task.failure().code == "stalled"
    assert task.xcom["job_summary"]["progress"]["step"] == 4


def test_steps_that_no_triggerer_has_read_yet_are_progress(start_deferred, cluster, namespace):
    script = 'for n in $(seq 24); do echo "::volcano::progress step=$n"; sleep 0.5; done'
    task = start_deferred(script, stall_timeout_seconds=4, progress_text="never printed")
    task.wait_for("step=2")
    task.stop_triggerer()
    wait_until(lambda: "step=18" in cluster.logs(f"{task.job_name()}-worker-0", namespace))
    task.start_triggerer()
    task.result()


def test_an_init_containers_progress_is_not_the_jobs(start_deferred):
    first = {
        "name": "fetch",
        "image": "busybox:1.36",
        "command": ["echo", "::volcano::progress step=7 total=7"],
    }
    task = start_deferred(
        "echo ::volcano::progress step=4", pod_template={"spec": {"initContainers": [first]}}
    )
    task.result()
    assert task.xcom["job_summary"]["progress"] == {"step": 4, "total": None, "metrics": {}}


def test_a_pattern_that_takes_too_long_is_switched_off_and_the_job_goes_on(start_deferred):
    task = start_deferred(
        "yes $(printf 'a%.0s' $(seq 19)) | head -n 3000", progress_pattern="(?P<step>(a+)+)b"
    )
    task.result()
    assert "progress_pattern takes too long" in task.log


def test_the_runners_samples_are_no_sign_of_life_and_a_plain_script_gives_its_stacks(start_deferred):
    program = """import os, time
def load_data(): time.sleep(600)
def all_reduce(): time.sleep(600)
print("ready")
load_data() if os.environ["VC_TASK_INDEX"] == "2" else all_reduce()"""
    report = str(start_deferred(**python(program, replicas=3, stall_timeout_seconds=6)).failure())
    assert [line for line in report.splitlines() if "worker-2" in line and "load_data" in line], report
    assert "s ago: ready" in report
    assert "##" not in report


def test_a_pattern_replaces_the_built_in_formats(start_deferred):
    script = (
        "echo 'batch 1,200 of 5000, acc 0.9'; echo '::volcano::progress step=7'; echo 'batch 1,300 of 5000'"
    )
    pattern = r"^batch (?P<step>[\d,]+) of (?P<total>\d+)(, acc (?P<accuracy>\S+))?$"
    task = start_deferred(script, progress_pattern=pattern)
    task.result()
    assert task.xcom["job_summary"]["progress"] == {"step": 1300, "total": 5000, "metrics": {"accuracy": 0.9}}


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        ({"progress_pattern": "("}, "not a regular expression"),
        ({"progress_pattern": r"(\d+)"}, "no group named step"),
        ({"runner": "yes"}, "must be True, False or None"),
        ({"alert_after_seconds": 0}, "positive number"),
        ({"on_event_callback": "slack"}, "takes a function"),
    ],
)
def test_a_wrong_argument_is_refused_when_the_dag_is_parsed(arguments, said):
    with pytest.raises(SpecError, match=said):
        VolcanoJobOperator(task_id="job", image="a", **arguments)


def test_nan_and_any_name_are_stored_and_a_secret_is_not(start_deferred):
    compat.mask_secret(secret := "hunter2-hunter2")
    line = (
        "::volcano::progress step=3 total=nan loss=nan <b>x</b>=1 __classname__=2 big=1e999 $KEY=4 note=text"
    )
    task = start_deferred(f'echo "{line}"', env_vars={"KEY": secret})
    task.result()
    metrics = {"loss": None, "<b>x</b>": 1, "classname__": 2, "big": None, "***": 4}
    assert task.xcom["job_summary"]["progress"] == {"step": 3, "total": None, "metrics": metrics}


def test_the_last_rank_of_a_large_gang_is_found_and_one_pod_is_read_at_a_time(
    start_deferred, proxy, cluster, namespace
):
    script = f"""[ "$VC_TASK_INDEX" = 19 ] && echo '{MEGATRON}'; trap 'exit 143' TERM; sleep 600 & wait"""
    task = start_deferred(script, replicas=20)
    stored = wait_until(lambda: telemetry_on(cluster, namespace, task))
    assert (stored["steps"]["run"]["step"], stored["steps"]["run"]["total"]) == (20, 60)
    assert stored["steps"]["metrics"] == {"lm loss": 5.119438, "grad norm": None}
    assert len(proxy.seen(path="/log$")) < 10
    task.kill()


def telemetry_on(cluster, namespace, task):
    annotations = cluster.get("jobs", task.job_name(), namespace)["metadata"]["annotations"]
    return json.loads(annotations.get("airflow-volcano/telemetry", "null"))


def test_a_new_triggerer_goes_on_from_the_history_so_far(start_deferred, cluster, namespace):
    script = """for n in $(seq 60); do [ $n -le 3 ] && name=early || name=late
    echo "::volcano::progress step=$n total=60 $name=1"; sleep 0.1; done"""
    task = start_deferred(script, on_finish_action="keep_job")
    task.wait_for("step=10 ")
    task.stop_triggerer()
    start = telemetry_on(cluster, namespace, task)["chart"]["start"]
    task.start_triggerer()
    task.result()
    summary = task.xcom["job_summary"]
    assert summary["progress"] == {"step": 60, "total": 60, "metrics": {"early": 1, "late": 1}}
    assert summary["lost_steps"] == 0
    assert telemetry_on(cluster, namespace, task)["chart"]["start"] == start


@pytest.mark.tiers("sandbox", "apiserver")
def test_a_restart_by_volcano_loses_steps_too(start_deferred, tmp_path):
    script = f"""[ -e {tmp_path}/ran ] && first=6 || first=1
    for n in $(seq $first 9); do echo "::volcano::progress step=$n"; done
    [ $first = 6 ] || {{ touch {tmp_path}/ran; sleep 2; exit 1; }}"""
    policies = {"spec": {"policies": [{"event": "PodFailed", "action": "RestartJob"}]}}
    task = start_deferred(script, overrides=policies)
    task.result()
    assert task.xcom["job_summary"]["lost_steps"] == 4


def test_an_asset_gets_the_result_and_the_progress(connection):
    sdk = pytest.importorskip("airflow.sdk", reason="Airflow 2 has datasets")
    from airflow.sdk.execution_time.context import OutletEventAccessors

    asset, events = sdk.Asset("s3://models/llm"), OutletEventAccessors()
    script = (
        """echo ::volcano::progress step=5 total=5; echo '{"path": "s3://m/1"}' > /airflow/xcom/return.json"""
    )
    arguments = {"image": "busybox:1.36", "cmds": ["sh", "-c", script], "do_xcom_push": True}
    Try(VolcanoJobOperator(task_id="job", outlets=[asset], **arguments), {"outlet_events": events}).result()
    assert events[asset].extra == {
        "result": {"path": "s3://m/1"},
        "progress": {"step": 5, "total": 5, "metrics": {}},
    }
