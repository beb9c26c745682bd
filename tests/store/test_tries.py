"""What the tab and the page read, in a database of Airflow's own."""

import time

import pytest

from airflow_volcano import compat
from airflow_volcano.compat import tables
from airflow_volcano.store.packing import pack, unpack, view_key
from airflow_volcano.store.place import TaskAddress
from airflow_volcano.store.tries import live_views, stored_view, tries_of
from tests.ui.week import RUN_ID

pytestmark = pytest.mark.skipif(not compat.HAS_TABS, reason="Only the tab and the page read views.")


def test_each_try_is_listed_with_its_view_and_only_the_last_is_live(script):
    from tests.ui.live_gangs import view

    script.task("llm", "train", [("failed", time.time(), ()), ("deferred", None, ())], map_index=3)
    for number in (1, 2):
        script.xcom("llm", "train", view_key(number), pack(view(number), "llm"), 3, number)
    task = TaskAddress("llm", "train", RUN_ID, 3)
    with tables.snapshot() as database:
        tries = tries_of(database, task).values()
        shown = [(each.state, unpack(stored_view(database, task, each)).size) for each in tries]
        assert shown == [("failed", 1), ("deferred", 2)]
        assert [(address, live.size) for address, live in live_views(database, {"llm"})] == [(task, 2)]
        assert not list(live_views(database, {"vision"}))
