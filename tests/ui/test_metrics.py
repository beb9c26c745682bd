"""What is handed to Airflow's Stats."""

from datetime import timedelta

import pytest

from airflow_volcano import VolcanoJobOperator, compat
from tests.rig.jobs import role, vcjob
from tests.rig.tasks import Try


@pytest.fixture
def sent(monkeypatch):
    sent = []

    def note(name, value=1, *, tags):
        sent.append((name, value, tags))

    monkeypatch.setattr(compat.Stats, "incr", note, raising=False)
    monkeypatch.setattr(compat.Stats, "timing", note, raising=False)
    return sent


def start(manifest, **arguments):
    return Try(VolcanoJobOperator(task_id="job", manifest=manifest, **arguments))


@pytest.mark.parametrize("deferrable", [False, True], ids=["blocking", "deferred"])
def test_a_failed_job_is_counted_once_with_its_cause_times_and_restarts(connection, sent, deferrable):
    policies = [{"event": "PodFailed", "action": "RestartJob"}]
    task = start(vcjob(role("main", "exit 3"), maxRetry=1, policies=policies), deferrable=deferrable)
    code, summary = task.failure().code, task.xcom["job_summary"]
    tags = {"dag_id": "tests", "task_id": "job", "queue": "default"}
    assert sent == [
        ("volcano.queue_wait", timedelta(seconds=summary["queue_wait_seconds"]), tags),
        ("volcano.run_time", timedelta(seconds=summary["run_seconds"]), tags),
        ("volcano.restarts", 1, tags),
        (f"volcano.failures.{code}", 1, tags),
    ]


def test_a_cleanup_that_fails_is_counted(connection, proxy, sent):
    proxy.answer(403, method="DELETE", times=None)
    start(vcjob(role("main", "true"))).result()
    assert [name for name, _, _ in sent[2:]] == ["volcano.successes", "volcano.failed_cleanups"]


def test_a_broken_metrics_backend_fails_no_task(connection, monkeypatch):
    monkeypatch.setattr(compat.Stats, "timing", None, raising=False)
    task = start(vcjob(role("main", "true")))
    task.result()
    assert any("Could not send the job's metrics" in text for text in task.warnings)
