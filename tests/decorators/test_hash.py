"""A retry warns if the adopted job's spec hash differs, so within a format a call keeps its hash."""

import datetime

import pytest

from airflow_volcano import Role, compat
from airflow_volcano.spec.identity import HASH_FORMAT, SPEC_HASH
from airflow_volcano.task import program
from airflow_volcano.task.prepare import prepare
from tests.rig.tasks import TaskInstance

SOURCE = "def train(data, ds=None, rate=1, **context):\n    return f'${data}'\n"


@pytest.fixture
def spec_hash(tmp_path, monkeypatch):
    monkeypatch.setenv(
        "AIRFLOW_CONN_VOLCANO_DEFAULT", '{"conn_type": "volcano", "extra": {"namespace": "n"}}'
    )
    (path := tmp_path / "dag.py").write_text(SOURCE)
    exec(compile(SOURCE, path, "exec"), scope := {})

    def spec_hash(data, try_number=1, **arguments):
        task = compat.task.volcano(scope["train"], image="trainer:1", **arguments)(data, rate=0.5).operator
        ti = TaskInstance("train", try_number=try_number)
        context = {"ti": ti, "ds": "2026-01-31", "run_id": ti.run_id, "try_number": try_number}
        with task.new_hook() as hook:
            return prepare(task, hook, context).job["metadata"]["annotations"][SPEC_HASH]

    return spec_hash


@pytest.mark.parametrize(
    ("data", "arguments", "pinned"),
    [
        (1, {}, "3k4ah6mdxteohd7cjcjzmtbe76ybaqz5"),
        (
            {"é$": (1, [2.5, None]), 3: range(2), None: "\ud800"},
            {"do_xcom_push": False},
            "vmlnbduvfrmjc54c7y4pay3pz6bggyrl",
        ),
        ("x" * 250_000, {"framework": "pytorch", "replicas": 3}, "slgik43u75c6ryqbjny6s3iagsk6kkii"),
        (True, {"roles": [Role("main"), Role("aide", cmds=["true"])]}, "jp6pxbfqrrfo2tqwtmyyd4fofmtajqps"),
    ],
    ids=["plain", "awkward", "large", "roles"],
)
def test_a_call_has_the_hash_of_this_format(spec_hash, data, arguments, pinned):
    assert (HASH_FORMAT, spec_hash(data, **arguments)) == ("2", pinned), "raise HASH_FORMAT, and pin again"


def test_the_program_is_not_hashed(spec_hash, monkeypatch):
    before = spec_hash(1)
    monkeypatch.setattr(program, "FUNCTION_LOADER", "pass")
    monkeypatch.setattr(program, "packed", lambda **_: "")
    assert spec_hash(1) == before


def test_the_hash_is_the_same_in_every_try_and_for_any_order_of_a_set(spec_hash):
    day = datetime.date(2026, 1, 31)

    assert list({0, 8}) != list({8, 0})
    assert spec_hash([day, {0, 8}]) == spec_hash([day, {8, 0}], try_number=2)


def test_other_files_or_requirements_are_other_work(spec_hash, tmp_path):
    (helper := tmp_path / "helper.py").write_text("A = 1")
    first = spec_hash(1, include=["helper"])
    helper.touch()
    assert spec_hash(1, include=["helper"]) == first

    helper.write_text("A = 2")
    others = [spec_hash(1, include=["helper"]), spec_hash(1, requirements=["a"]), spec_hash(1)]
    assert len({first, *others}) == 4
