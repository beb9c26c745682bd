"""From what the engine saw to what the tab is told."""

import base64
import json
import secrets
import zlib

import pytest
from cryptography.fernet import Fernet
from msgspec.structs import replace

from airflow_volcano.diagnosis.cause import Cause, Fault
from airflow_volcano.lifecycle.history import Submission
from airflow_volcano.lifecycle.records import JobUpdate
from airflow_volcano.store.packing import pack, unpack
from airflow_volcano.store.view import view_of
from tests.diagnosis.replay import CURRENT, OLD, Replay, load
from tests.diagnosis.scene import START, Scene, exited, queue, running, stuck


def shown(snapshot, cause=None, **verdict):
    return unpack(json.loads(json.dumps(pack(view_of(JobUpdate(snapshot, cause, **verdict)), "llm"))), "llm")


def replayed(path):
    replay = Replay().play(load(path))
    return shown(replay.snapshot, replay.report, final=True, succeeded=replay.verdict.succeeded)


def test_a_pod_that_succeeded_has_its_times_in_order():
    view = replayed(OLD / "gang-succeeds.jsonl")
    assert (view.succeeded, view.cause, view.fates) == (True, None, {"succeeded": view.size})
    for (run,) in (pod.runs for pod in view.pods):
        assert view.created <= run.created <= run.scheduled <= run.started <= run.ended
        assert (run.exit_code, run.failed_first) == (0, False)


def test_the_pod_that_the_report_blames_is_the_one_marked():
    view = replayed(OLD / "pod-failed-terminates.jsonl")
    (first,) = [pod for pod in view.pods if pod.runs[-1].failed_first]
    assert first.name in view.cause.summary
    assert f"code {first.runs[-1].exit_code}" in view.cause.summary


def test_a_pod_that_is_blamed_for_its_log_is_marked_although_a_peer_exited_before_it():
    scene = Scene(2)
    scene.pod(0, exited(1, 5))
    scene.pod(1, exited(1, 9))
    first, blamed = (pod.name for pod in shown(scene.at(10)).pods)
    history = (Submission("train", "uid", fault=Fault("job-failed", "job", blamed)),)
    view = shown(scene.at(10), history=history, final=True, succeeded=False)
    assert {pod.name: pod.runs[0].failed_first for pod in view.pods} == {first: False, blamed: True}


def test_a_restarted_job_keeps_the_earlier_pods_of_each_name():
    view = replayed(CURRENT / "restart-then-succeeds.jsonl")
    assert view.restarts == 1
    assert [[run.fate for run in pod.runs] for pod in view.pods] == [["killed", "succeeded"]] * 2


@pytest.mark.parametrize(
    ("state", "status", "reason"),
    [
        (exited(137, 9, "OOMKilled"), {}, "OOMKilled"),
        (exited(1, 9), {}, ""),
        (stuck("ImagePullBackOff"), {}, "ImagePullBackOff"),
        (exited(143, 9), {"disruption": ("PreemptionByScheduler", "")}, "PreemptionByScheduler"),
    ],
)
def test_a_pod_shows_a_reason_only_if_it_says_more_than_the_exit_code(state, status, reason):
    scene = Scene(1)
    scene.pod(0, state, **status)
    assert shown(scene.at(10)).pods[0].runs[0].reason == reason


def test_a_container_that_restarted_shows_when():
    scene = Scene(1, pod={"restartPolicy": "OnFailure"})
    scene.pod(0, running(20), container={"restartCount": 3, "lastState": exited(1, 15)})
    (run,) = shown(scene.at(30)).pods[0].runs
    assert (run.restarts, run.restarted, run.ended) == (3, START + 15, None)


def test_the_queue_shows_its_use_against_its_capability():
    scene = Scene(2, {"cpu": 2, "nvidia.com/gpu": 4})
    scene.queue = queue({"nvidia.com/gpu": 16}, {"nvidia.com/gpu": 12, "cpu": "500m", "pods": 3})
    shares = [(s.resource, s.used, s.capability, s.asked, s.fraction) for s in shown(scene.at(5)).shares]
    assert shares == [("cpu", "500m", "", "4", None), ("nvidia.com/gpu", "12", "16", "8", 0.75)]


def test_a_huge_gang_fits_the_store_with_its_counts_and_its_failure():
    scene = Scene(3000)
    for index in range(3000):
        scene.pod(index, exited(9, 8) if index == 2999 else running())
    view = view_of(JobUpdate(scene.at(10), None))
    for pod in view.pods:
        pod.runs[0].node = secrets.token_hex(60)
    stored = pack(view, "llm")
    assert len(json.dumps(stored)) < 60_000
    kept = unpack(stored)
    assert kept.fates == {"running": 2999, "failed": 1}
    assert kept.pods[0].name == "train-worker-2999"
    assert 100 < len(kept.pods) < len(view.pods)
    assert replace(kept, pods=view.pods) == view


def test_a_report_opens_only_for_its_dag_and_with_airflows_key(monkeypatch):
    key, other_key = Fernet.generate_key().decode(), Fernet.generate_key().decode()
    cause = Cause("job-failed", "It said QUOTED", ("| QUOTED",), "Mend QUOTED")
    view = view_of(JobUpdate(Scene().at(1), cause, final=True))

    def stored_with(key):
        monkeypatch.setenv("AIRFLOW__CORE__FERNET_KEY", key)
        return pack(view, "llm")

    def read(stored, dag_id, key):
        monkeypatch.setenv("AIRFLOW__CORE__FERNET_KEY", key)
        return unpack(stored, dag_id).cause

    stored = stored_with(key)
    assert b"QUOTED" not in zlib.decompress(base64.b64decode(stored["packed"])) + json.dumps(stored).encode()
    assert read(stored, "llm", key) == read(stored, "llm", f"{other_key},{key}") == cause
    closed = Cause("job-failed", "The job has ended. Its report is in the task's log.")
    assert read(stored, None, key) == read(stored, "vision", key) == read(stored, "llm", other_key) == closed
    for no_key in ("", "{FERNET_KEY}"):
        assert stored_with(no_key)["report"] == ""
        assert read(stored_with(no_key), "llm", no_key) == closed


@pytest.mark.parametrize(
    "stored",
    [
        "text",
        {},
        {"format": 1, "packed": "bm90IHpsaWI="},
        {"format": 1, "packed": base64.b64encode(zlib.compress(b'{"name": 1}')).decode()},
    ],
)
def test_an_edited_record_is_called_damaged(stored):
    with pytest.raises(ValueError, match="damaged"):
        unpack(stored)


def test_a_record_from_a_later_release_says_what_to_upgrade():
    with pytest.raises(ValueError, match=r"API server's .* is older"):
        unpack({"format": 2})
