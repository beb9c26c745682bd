"""A trigger's log, beside a supervisor and a remote store. tests/live has it in a real triggerer."""

import asyncio
import json
import secrets
import shutil
from dataclasses import dataclass, field
from pathlib import Path
from types import SimpleNamespace

import pytest
import structlog

from airflow_volcano import compat
from airflow_volcano.compat import task_logs
from airflow_volcano.lifecycle.logs.task_log import Storage
from airflow_volcano.task import log_parts
from airflow_volcano.triggers.log import FULL_BACKLOG, TriggerLog
from airflow_volcano.triggers.log_file import MOST_UNWRITTEN

pytestmark = pytest.mark.skipif(compat.AIRFLOW < (3, 0), reason="This Airflow has no supervisor.")
TASK = SimpleNamespace(dag_id="d", task_id="t", run_id="r[0]", map_index=-1, try_number=1)


@pytest.fixture
def path(tmp_path, monkeypatch):
    monkeypatch.setenv("AIRFLOW__LOGGING__BASE_LOG_FOLDER", str(tmp_path))
    (folder := tmp_path / "dag_id=d/run_id=r[0]/task_id=t").mkdir(parents=True)
    (folder / "attempt=1.log.trigger.1.log").write_text('{"event": "another triggerer\'s"}\n')
    return folder / "attempt=1.log.trigger.2.log"


@pytest.fixture
def supervisor(path):
    """Writes as Airflow's does."""
    with path.open("w") as file:
        yield structlog.wrap_logger(
            structlog.WriteLogger(file),
            [structlog.processors.JSONRenderer()],
            structlog.make_filtering_bound_logger(0),
        )


@dataclass
class Bucket:
    """Behaves as the handlers for S3, GCS and Azure do: it appends, and keeps its errors to itself."""

    base_log_folder: Path
    remote_base: str = "bucket://logs"
    delete_local_copy: bool = True
    files: dict = field(default_factory=dict)
    outages: list = field(default_factory=list)

    def upload(self, path, ti):
        if not self.outages:
            local = self.base_log_folder / path
            self.files[path] = self.files.get(path, "") + local.read_text()
            if self.delete_local_copy:
                shutil.rmtree(local.parent)


@pytest.fixture
def bucket(tmp_path, monkeypatch):
    bucket = Bucket(tmp_path)
    monkeypatch.setattr("airflow.sdk.log.load_remote_log_handler", lambda: bucket)
    monkeypatch.setattr(task_logs, "_thread", type(task_logs._thread)())
    return bucket


def events(*texts):
    """Without the lines that a file is found by."""
    records = (json.loads(line)["event"] for text in texts for line in text.splitlines())
    return [line for event in records if not event.endswith(")") for line in event.split("\n")]


async def direct(supervisor):
    log = TriggerLog(TASK, supervisor)
    log.go_direct()
    assert await log.room()
    return log


def test_the_file_that_airflow_serves_and_uploads_has_every_record_masked(path, supervisor):
    compat.redact.__globals__["_secrets_masker"]().add_mask(secret := secrets.token_hex(8))

    async def main():
        log = TriggerLog(TASK, supervisor)
        log.info("before")
        log.go_direct()
        await asyncio.sleep(0)
        log.info("meanwhile")
        assert await log.room()
        log.info("%s", f"after {secret}")
        await asyncio.to_thread(log.warning, "100% from a thread")
        supervisor.info("Airflow's own")
        await log.close(may_return=False)

    asyncio.run(main())
    assert events(path.read_text()) == [
        "before",
        "meanwhile",
        "after ***",
        "100% from a thread",
        "Airflow's own",
    ]
    assert len(list(path.parent.iterdir())) == 2


def test_waiting_for_the_disk_ends_whichever_turn_of_the_loop_it_begins_in(path, supervisor):
    async def main():
        log = await direct(supervisor)
        log.info("%s", "x" * (MOST_UNWRITTEN + 1))
        waiters = [asyncio.create_task(log.room())]
        while not waiters[0].done():
            waiters.append(asyncio.create_task(log.room()))
            await asyncio.sleep(0)
        assert all(await asyncio.gather(*waiters))

    asyncio.run(main())
    assert len(events(path.read_text())[-1]) == MOST_UNWRITTEN + 1


def test_if_the_file_cannot_be_replaced_the_supervisor_goes_on(path, supervisor):
    path.with_name(f".new.{path.name}").mkdir()

    async def main():
        log = TriggerLog(TASK, supervisor)
        log.go_direct()
        assert not await log.room()
        log.info("after")
        await log.close(may_return=False)

    asyncio.run(main())
    warning, after = events(path.read_text())
    assert "may come late" in warning
    assert after == "after"


def test_lines_that_the_disk_refused_are_announced(path, supervisor):
    async def main():
        log = await direct(supervisor)
        path.unlink()
        path.mkdir()
        log.info("lost")
        await log.flush()
        path.rmdir()
        log.info("after")
        await log.close(may_return=False)

    asyncio.run(main())
    warning, after = events(path.read_text())
    assert "may be missing here" in warning
    assert after == "after"


def test_nothing_is_sent_to_a_supervisor_whose_socket_is_full(path, supervisor, monkeypatch):
    backlog = [FULL_BACKLOG + 1]
    monkeypatch.setattr(task_logs, "backlog", lambda: backlog[0])

    async def main():
        log = TriggerLog(TASK, supervisor)
        log.info("first")
        await asyncio.sleep(0.05)
        assert path.read_text() == ""
        backlog[0] = 0
        log.info("second")
        await log.hand_over(defers_again=False)

    asyncio.run(main())
    assert events(path.read_text()) == ["first", "second"]


def test_a_logger_that_fails_raises_nothing(caplog):
    def broken(*_):
        raise BrokenPipeError

    async def main():
        TriggerLog(None, SimpleNamespace(log=broken)).info("Deleting the job.")

    asyncio.run(main())
    assert "BrokenPipeError" in caplog.text


@pytest.mark.parametrize(
    ("handler", "worker_file", "template", "storage", "is_direct"),
    [
        (None, "attempt=1.log", None, Storage.AT_ONCE, True),
        (None, "pass=2/attempt=1.log", None, Storage.AT_ONCE, True),
        (None, None, None, Storage.NEVER, True),
        (None, None, "{{ ti.dag_id }}/{{ ts }}.log", Storage.AT_ONCE, False),
        (Bucket(Path()), "attempt=1.log", None, Storage.IN_PARTS, True),
        (Bucket(Path()), None, "{dag_id}/{try_number}.log", Storage.AT_END, False),
        (SimpleNamespace(processors=()), None, None, Storage.AT_END, True),
        (SimpleNamespace(processors=[print]), None, None, Storage.AT_ONCE, False),
    ],
)
def test_the_sites_logging_says_when_a_line_is_stored(
    path, supervisor, monkeypatch, handler, worker_file, template, storage, is_direct
):
    monkeypatch.setattr("airflow.sdk.log.load_remote_log_handler", lambda: handler)
    if template:
        monkeypatch.setenv("AIRFLOW__LOGGING__LOG_FILENAME_TEMPLATE", template)
    if worker_file:
        (path.parent / worker_file).parent.mkdir(exist_ok=True)
        (path.parent / worker_file).touch()

    async def main():
        log = TriggerLog(TASK, supervisor)
        log.go_direct()
        return log.storage, await log.room()

    assert asyncio.run(main()) == (storage, is_direct)


@pytest.mark.parametrize(("largest", "files"), [(1 << 20, 1), (0, 2)])
def test_each_line_is_either_uploaded_or_left_for_airflow_to_upload(
    path, supervisor, bucket, monkeypatch, largest, files
):
    monkeypatch.setattr(log_parts, "LARGEST_REMOTE_FILE", largest)

    async def main():
        log = TriggerLog(TASK, supervisor)
        log.info("one")
        assert await log.store()
        log.info("two")
        bucket.outages.append("now")
        assert not await log.store()
        bucket.outages.clear()
        supervisor.info("Airflow's own")
        assert await log.store()
        log.info("three")
        await log.close(may_return=True)

    asyncio.run(main())
    one, two, warning, airflows = events(*(text for _, text in sorted(bucket.files.items())))
    assert (one, two, airflows, events(path.read_text())) == ("one", "two", "Airflow's own", ["three"])
    assert "could not be uploaded" in warning
    assert [name.rsplit(".", 3)[0] for name in bucket.files] == [
        "dag_id=d/run_id=r[0]/task_id=t/attempt=1.log.part"
    ] * files
    assert not list(bucket.base_log_folder.glob("**/.*"))


def test_uploads_at_the_same_time_lose_no_line_that_comes_meanwhile(path, supervisor, bucket):
    async def main():
        log, stores = await direct(supervisor), []
        for number in range(20):
            log.info("%d", number)
            stores.append(asyncio.create_task(log.store()))
            await asyncio.sleep(0.002)
        assert all(await asyncio.gather(*stores))

    asyncio.run(main())
    assert events(*bucket.files.values()) == [str(number) for number in range(20)]


@pytest.mark.parametrize("is_direct", [False, True])
@pytest.mark.parametrize("fires", [False, True])
def test_a_shared_folder_keeps_the_log_when_the_triggerer_gets_the_task_again(
    path, supervisor, is_direct, fires
):
    path.with_name("attempt=1.log").touch()

    async def main():
        log = await direct(supervisor) if is_direct else TriggerLog(TASK, supervisor)
        log.info("first job")
        if fires:
            await log.hand_over(defers_again=True)
        await log.close(may_return=not fires)

    asyncio.run(main())
    assert not path.exists()
    shown = sorted(path.parent.glob("attempt=1.log*"))
    assert events(*(file.read_text() for file in shown)) == ["first job", "another triggerer's"]
