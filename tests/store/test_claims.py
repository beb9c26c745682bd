"""Which salt a try finds, in Airflow's own table of Variables. tests/live has real retries and clears."""

import time
from dataclasses import replace
from datetime import datetime, timezone
from types import SimpleNamespace

import pytest
from airflow.models.dagrun import DagRun
from airflow.models.taskinstance import TaskInstance
from sqlalchemy import select

from airflow_volcano import compat
from airflow_volcano.compat import tables
from airflow_volcano.spec.identity import Identity
from airflow_volcano.store.claims import KEY, ROLLOUT_SECONDS, Installation, stake
from airflow_volcano.store.listener import RunListener

FIRST = Identity("default", "etl", "train", "run", -1, 1, 1, "one")
RETRY = replace(FIRST, try_number=2, try_id="two")
CLEARED = replace(FIRST, try_number=3, max_tries=3, try_id="three")
BACKFILL, AROUND_THE_UPGRADE, LATER = -2 * ROLLOUT_SECONDS, 0, 2 * ROLLOUT_SECONDS


class Store:
    def __init__(self):
        self.values = {}
        self.get = self.values.get

    def set(self, key, value, **_):
        self.values[key] = value


@pytest.fixture(params=["3.2", "3.3", "3.4"])
def salt_of(request, script, monkeypatch):
    """Each version keeps its claims in another place."""
    store = None if request.param == "3.2" else Store()
    monkeypatch.setattr(compat, "BaseXCom", SimpleNamespace(set=lambda *_, **__: None))
    monkeypatch.setitem(vars(compat), "NEVER_EXPIRE", None)
    monkeypatch.setattr(compat, "CLEARS_EMPTY_THE_STORE", False)
    Installation.here()
    monkeypatch.setattr(compat, "CLEARS_EMPTY_THE_STORE", request.param == "3.4")

    def salt_of(identity, due):
        if identity is CLEARED and request.param == "3.4":
            store.values.clear()
        run = SimpleNamespace(run_after=datetime.fromtimestamp(time.time() + due, timezone.utc))
        context = {"dag_run": run, "task": SimpleNamespace(retries=1), "task_state_store": store}
        return stake(context, identity, is_first_job=True).salt

    return salt_of


@pytest.mark.parametrize("due", [BACKFILL, AROUND_THE_UPGRADE, LATER])
def test_the_salt_outlives_a_retry_and_a_clear(salt_of, due):
    assert salt_of(FIRST, due) == salt_of(RETRY, due) == salt_of(CLEARED, due) != ""


@pytest.mark.parametrize("due", [BACKFILL, AROUND_THE_UPGRADE, LATER])
def test_after_a_first_try_with_no_record_there_is_a_salt_unless_the_old_release_may_have_run_it(
    salt_of, due
):
    salt = salt_of(RETRY, due)
    assert bool(salt) == (due == LATER)
    assert salt_of(CLEARED, due) == salt


def test_each_team_has_its_own_variable(script, monkeypatch):
    """A task that can't see another team's Variable would write over it."""
    monkeypatch.setattr(compat, "CLEARS_EMPTY_THE_STORE", False)
    assert Installation.here("vision") == Installation.here("vision") != Installation.here("speech")


@pytest.mark.skipif(not compat.XCOMS_OUTLIVE_TRIES, reason="Only Airflow 3.4 makes a try before it runs.")
@pytest.mark.parametrize(("ends", "expected"), [("task", {0: 2, 2: 3}), ("run", {0: 2, 1: 1, 2: 3})])
def test_a_try_that_ends_before_it_begins_gets_the_last_claim_of_its_own_task_instance(
    script, ends, expected
):
    for index, claiming_tries in enumerate([(1, 2), (1,), (1, 3), ()]):
        script.task("etl", "train", [("failed", None, [])] * 3, map_index=index)
        for number in claiming_tries:
            script.xcom("etl", "train", KEY, {"try_number": number}, index, number)

    if ends == "task":
        marked = script.session.scalars(select(TaskInstance).filter_by(map_index=0, try_number=3)).one()
        RunListener().on_task_instance_failed(marked)
    else:
        RunListener().on_dag_run_failed(script.session.get(DagRun, script.run("etl")))

    xcoms = tables.xcoms()
    rows = script.session.execute(select(xcoms).filter_by(key=KEY, try_number=3))
    assert {row.map_index: row.value["try_number"] for row in rows} == expected
