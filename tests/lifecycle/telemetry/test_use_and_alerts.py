"""What the pods use, and the events that `on_event_callback` gets while the job goes on."""

import os
import threading

import pytest

from airflow_volcano import compat
from airflow_volcano.task import callbacks
from tests.rig.jobs import FOREVER

#: It holds 100 MiB, and is busy for a second and a half.
WORKS = """import time
held, until = b"x" * (100 << 20), time.process_time() + 1.5
while time.process_time() < until: pass
time.sleep(1.5)"""
WAITS = "import os, sys, time\nwhile not os.path.exists(sys.argv[1]): time.sleep(0.1)"
RECOVERS = '[ "$AIRFLOW_VOLCANO_RECOVERY" = 2 ] || exit 75'
local = pytest.mark.tiers("sandbox", "apiserver")


@pytest.fixture
def events():
    return []


@pytest.fixture
def note(events):
    return lambda context: events.append(context["volcano_event"])


@pytest.fixture
def on_gpus(tmp_path):
    """`on_gpus(script)` gives the arguments of a job with such an nvidia-smi. It ends when `end` exists."""

    def on_gpus(script, gpus=1):
        (tmp_path / "nvidia-smi").write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / "nvidia-smi").chmod(0o755)
        return {
            "image": "python:3.11-slim",
            "cmds": ["python3", "-c", WAITS, str(tmp_path / "end")],
            "env_vars": {"PATH": f"{tmp_path}:{os.environ['PATH']}"},
            "container_resources": {"nvidia.com/gpu": gpus} if gpus else None,
        }

    return on_gpus


@pytest.mark.parametrize("get_logs", [True, False])
def test_cpu_and_memory_are_measured_and_a_missing_gpu_is_unknown(start_deferred, get_logs):
    task = start_deferred(
        image="python:3.11-slim", cmds=["python3", "-c", WORKS], replicas=2, get_logs=get_logs
    )
    task.result()
    summary = task.xcom["job_summary"]
    assert 100 << 20 < summary["measured"]["peak_memory_bytes"] < 160 << 20
    assert 2.6 < summary["submissions"][0]["use"]["cpu_seconds"] < 4
    assert 0 < summary["measured"]["cpu_cores"] < 0.7
    assert summary["measured"]["gpu_utilization"] is None


def test_a_pod_near_its_memory_limit_is_named(start_deferred):
    program = "import time; held = b'x' * (940 << 20); time.sleep(600)"
    resources = {"requests": {"memory": "10Mi"}, "limits": {"memory": "1Gi"}}
    task = start_deferred(
        image="python:3.11-slim", cmds=["python3", "-c", program], container_resources=resources
    )
    task.wait_for("Memory is nearly full: rank 0")
    task.kill()


@local
def test_an_idle_rank_is_an_event_once_and_ends_no_job(start, on_gpus, note, events, tmp_path):
    tool = '[ "$VC_TASK_INDEX" = 1 ] && echo 0, 1, 80 || echo 90, 70, 80'
    task = start(**on_gpus(tool), replicas=2, on_event_callback=note, alert_after_seconds=3)
    task.wait_for(lambda: [event for event in events if event.kind == "idle"])
    (tmp_path / "end").touch()
    task.result()
    (event,) = [event for event in events if event.kind != "waiting"]
    assert (event["kind"], event["code"], event["job"]) == ("idle", "idle-gpu", task.job_name())
    assert "GPU 0 of rank 1" in event.message
    assert "rank 0" not in event.message
    summary = task.xcom["job_summary"]
    assert summary["measured"]["gpu_utilization"] == pytest.approx(45, abs=10)
    assert summary["submissions"][0]["use"]["idle_gpu_seconds"] >= 6, "it had twice as long, for loading"


@local
def test_gpus_that_a_pod_sees_but_has_not_asked_for_are_unknown(start_deferred, on_gpus, tmp_path):
    task = start_deferred(**on_gpus(f"echo 0, 1, 80; (sleep 1; touch {tmp_path}/end) >/dev/null &", gpus=0))
    task.result()
    measured = task.xcom["job_summary"]["measured"]
    assert (measured["gpu_utilization"], measured["cpu_cores"] is None) == (None, False)


def test_a_long_wait_is_an_event_once_and_the_job_then_runs(start, gate, note, events):
    task = start("echo ran", env_vars=gate.env, on_event_callback=[note], alert_after_seconds=2)
    task.wait_for(lambda: events)
    gate.open()
    task.result()
    (event,) = events
    assert (event.kind, event.job) == ("waiting", task.job_name())
    assert "has waited" in event.message
    assert task.log.count("] ran") == 1


def test_without_a_callback_an_alert_is_only_logged_and_wakes_no_worker(start_deferred, gate):
    task = start_deferred(FOREVER, env_vars=gate.env, alert_after_seconds=1)
    task.wait_for("has waited")
    gate.open()
    task.wait_for("] up")
    assert task.event is None
    task.kill()


def test_each_recovery_is_an_event_and_a_metric_while_the_task_goes_on(start, note, events, monkeypatch):
    counted = []
    monkeypatch.setattr(compat.Stats, "incr", lambda name, *_, **__: counted.append(name), raising=False)
    task = start(f"{RECOVERS}; {FOREVER}", max_recoveries=2, recover_on_exit_code=75, on_event_callback=note)
    task.wait_for(lambda: len(events) == 2 and "] up" in task.log)
    assert [(event.kind, event.message[:15]) for event in events] == [
        ("recovered", f"Recovery {n} of 2") for n in (1, 2)
    ]
    assert counted == [f"volcano.recoveries.{event.code}" for event in events]
    assert events[-1].job == task.job_name()
    task.kill()


def test_a_notifier_gets_each_events_own_text(start_deferred):
    sdk = pytest.importorskip("airflow.sdk", reason="Airflow 2 has it elsewhere")
    sent = []

    class Chat(sdk.BaseNotifier):
        template_fields = ("text",)
        text = "{{ volcano_event.message }}"

        def notify(self, context):
            sent.append(self.text[:10])

    start_deferred(RECOVERS, max_recoveries=2, recover_on_exit_code=75, on_event_callback=Chat()).result()
    assert sent == ["Recovery 1", "Recovery 2"]


def test_a_callback_that_fails_or_hangs_changes_nothing(start, note, events, monkeypatch):
    monkeypatch.setattr(callbacks, "CALLBACK_SECONDS", 1)
    never = threading.Event()
    unruly = [lambda _: 1 / 0, lambda _: never.wait(), lambda _: exit(3), note]
    task = start(RECOVERS, max_recoveries=2, recover_on_exit_code=75, on_event_callback=unruly)
    task.result()
    never.set()
    assert len(events) == 2
    assert "ZeroDivisionError" in task.log
    assert "has not returned" in task.log
