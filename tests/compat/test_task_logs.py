"""What we rely on in Airflow's handling of a task's log. A test that fails here names what has moved."""

import importlib
import logging
import subprocess
import sys
from datetime import datetime, timezone
from types import SimpleNamespace

import pytest

from airflow_volcano import compat
from airflow_volcano.compat import task_logs

pytestmark = pytest.mark.skipif(compat.AIRFLOW < (3, 0), reason="Airflow 2 has no supervisor")
TASK = SimpleNamespace(dag_id="d", task_id="t", run_id="r", map_index=3, try_number=2)
NOW = datetime(2026, 1, 31, tzinfo=timezone.utc)

UNREAD_LOG = """
import socket, structlog
from airflow.sdk.log import configure_logging
from airflow_volcano.compat.task_logs import backlog

ours, supervisors = socket.socketpair()
configure_logging(json_output=True, output=ours.makefile("wb", buffering=0), sending_to_supervisor=True)
before = backlog()
structlog.get_logger().critical("x" * 1000)
assert backlog() >= before + 1000
"""


@pytest.fixture
def worker_log(tmp_path, monkeypatch):
    monkeypatch.setenv("AIRFLOW__LOGGING__BASE_LOG_FOLDER", str(tmp_path))
    (path := task_logs.worker_log(TASK)).parent.mkdir(parents=True)
    return path


@pytest.mark.skipif(sys.platform != "linux", reason="Only Linux counts a socket's unread bytes")
def test_structlogs_file_still_shows_the_unread_log_of_a_supervised_process():
    done = subprocess.run([sys.executable, "-c", UNREAD_LOG], capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr


def test_without_structlogs_file_one_warning_says_what_is_lost(monkeypatch, caplog):
    import structlog

    caplog.set_level("WARNING", "airflow_volcano")
    compat.warn_once.cache_clear()
    runner = importlib.import_module("airflow.sdk.execution_time.task_runner")
    monkeypatch.setattr(runner, "SUPERVISOR_COMMS", object(), raising=False)
    before = structlog.get_config()["logger_factory"]
    structlog.configure(logger_factory=structlog.ReturnLoggerFactory())
    try:
        assert (task_logs.backlog(), task_logs.backlog()) == (0, 0)
    finally:
        structlog.configure(logger_factory=before)
    (warning,) = caplog.messages
    assert "`_file`" in warning
    assert "may lose lines" in warning


def test_airflow_still_reads_a_triggerers_file_and_our_parts_by_their_names(worker_log, tmp_path):
    from airflow.utils.log.file_task_handler import FileTaskHandler, _interleave_logs

    trigger_log = tmp_path / FileTaskHandler.add_triggerer_suffix(str(worker_log), job_id=7)
    for path, text in ((trigger_log, "own"), (task_logs.part_name(trigger_log, NOW), "part")):
        path.write_bytes(task_logs.encode([(NOW, logging.WARNING, text)]))
    assert list(task_logs.trigger_logs(worker_log)) == [trigger_log]
    _names, streams = FileTaskHandler(str(tmp_path))._read_from_local(worker_log)
    records = sorted((record.event, record.level, record.timestamp) for record in _interleave_logs(*streams))
    assert records == [("own", "warning", NOW), ("part", "warning", NOW)]


def test_load_remote_log_handler_is_still_there():
    assert task_logs.remote_logging() is task_logs.RemoteLogging.OFF


@pytest.mark.parametrize("is_stored", [True, False])
def test_the_s3_handler_still_shows_its_success_by_deleting_its_copy(
    worker_log, tmp_path, monkeypatch, is_stored
):
    from airflow.providers.amazon.aws.log.s3_task_handler import S3RemoteLogIO

    written, handler = (
        {},
        S3RemoteLogIO(remote_base="s3://logs", base_log_folder=tmp_path, delete_local_copy=True),
    )
    monkeypatch.setattr(S3RemoteLogIO, "write", lambda _, text, key: written.update({key: text}) or is_stored)
    monkeypatch.setattr("airflow.sdk.log.load_remote_log_handler", lambda: handler)
    monkeypatch.setattr(task_logs, "_thread", SimpleNamespace())
    worker_log.write_text("text")
    assert task_logs.remote_logging() is task_logs.RemoteLogging.FILES
    assert task_logs.upload(worker_log, worker_log.with_name("part"), TASK) is is_stored
    assert written == {"s3://logs/dag_id=d/run_id=r/task_id=t/map_index=3/part": "text"}
    assert (worker_log.read_text(), handler.base_log_folder) == ("text", tmp_path)
