"""The rule for orphans. tests/live has workers and triggerers go by it."""

from dataclasses import replace

import pytest

from airflow_volcano.hooks.volcano import VolcanoHook
from airflow_volcano.kinds.registry import DEFAULT
from airflow_volcano.lifecycle import blocking
from airflow_volcano.lifecycle.sweep.orphans import DELETED, Disposition, TaskStatus, judge
from airflow_volcano.lifecycle.sweep.sweeper import delete_orphan, unfollowed
from airflow_volcano.spec.identity import Identity, address_of
from airflow_volcano.spec.names import suffixed
from tests.rig.jobs import FOREVER

ORPHAN, KEPT, FOREIGN = Disposition.ORPHAN, Disposition.KEPT, Disposition.FOREIGN


def after(earlier, try_id):
    following = replace(earlier, try_number=earlier.try_number + 1, try_id=try_id)
    return replace(following, tries=f"{earlier.tries} {following.mark}".strip())


UNSALTED = Identity("default", "etl", "train", "run", -1, 1, 0, "old")
FIRST = after(replace(UNSALTED, try_number=0, salt="pepper"), "one")
SECOND = after(FIRST, "two")


def job(phase="Running", by=FIRST, name="a", **notes):
    notes = {"address": address_of("ml", "a"), "spec_hash": "h", "on_finish": "delete_job", **notes}
    own = {f"airflow-volcano/{key.replace('_', '-')}": text for key, text in notes.items() if text}
    meta = {"name": name, "namespace": "ml", "uid": "uid", "annotations": by.annotations | own}
    return DEFAULT.of({"metadata": meta, "status": {"state": {"phase": phase}}})


@pytest.mark.parametrize(
    ("notes", "phase", "state", "expected"),
    [
        ({}, "Running", "failed", ORPHAN),
        ({}, "Completed", "failed", ORPHAN),
        ({}, "Completed", "up_for_retry", Disposition.IN_USE),
        ({"on_finish": "keep_job"}, "Pending", "failed", ORPHAN),
        ({"on_finish": "keep_job"}, "Completed", "success", KEPT),
        ({"on_finish": "keep_job"}, "Aborting", "failed", KEPT),
        ({"on_finish": "delete_succeeded_job"}, "Completed", "success", ORPHAN),
        ({"on_finish": "delete_succeeded_job"}, "Completed", "failed", KEPT),
        ({"on_finish": "delete_succeeded_job"}, "Failed", "success", KEPT),
        ({"outlives_task": "true"}, "Running", "failed", Disposition.LEFT),
        ({"outlives_task": "true"}, "Completed", "failed", KEPT),
        ({"on_finish": None}, "Completed", "success", KEPT),
    ],
)
def test_a_job_goes_with_its_task_unless_it_is_kept_on_purpose(notes, phase, state, expected):
    assert judge(job(phase, **notes), TaskStatus(state, FIRST)).disposition is expected


@pytest.mark.parametrize(
    ("by", "told", "expected"),
    [
        pytest.param(FIRST, {"claim": FIRST}, ORPHAN, id="job_uid was never pushed"),
        pytest.param(FIRST, {"claim": SECOND}, ORPHAN, id="an earlier try's"),
        pytest.param(FIRST, {"claim": FIRST, "name": "b", "uid": "old"}, ORPHAN, id="a recovery's"),
        pytest.param(FIRST, {"claim": replace(FIRST, salt="other")}, FOREIGN, id="another Airflow's"),
        pytest.param(SECOND, {"claim": FIRST}, FOREIGN, id="tried again since this copy was restored"),
        pytest.param(SECOND, {"claim": after(FIRST, "2")}, FOREIGN, id="tried again in both copies"),
        pytest.param(FIRST, {"claim": FIRST, "name": "a", "uid": "old"}, FOREIGN, id="made again by hand"),
        pytest.param(FIRST, {}, Disposition.UNPROVEN, id="the task never ran here"),
        pytest.param(FIRST, {"state": DELETED}, Disposition.UNPROVEN, id="the task is not here"),
        pytest.param(UNSALTED, {"name": "a", "uid": "uid"}, ORPHAN, id="an earlier release's"),
        pytest.param(UNSALTED, {"claim": after(UNSALTED, "2")}, Disposition.UNPROVEN, id="the same key"),
    ],
)
def test_only_a_job_that_this_airflow_is_known_to_have_made_is_an_orphan(by, told, expected):
    assert judge(job(by=by), TaskStatus(**{"state": "failed", **told})).disposition is expected


def test_a_job_that_a_retry_has_adopted_in_a_copy_of_this_airflow_is_not_ours():
    adopted = job(adopted_by_try="2")
    assert judge(adopted, TaskStatus("failed", FIRST)).disposition is FOREIGN
    assert judge(adopted, TaskStatus("failed", SECOND)).disposition is ORPHAN


def test_a_renamed_copy_is_nobodys():
    ended = TaskStatus("failed", FIRST)
    assert judge(job(name="a-debug"), ended).disposition is FOREIGN
    # Before there were addresses.
    name = suffixed("train", FIRST.name_seed(2), 40)
    assert judge(job(name=name, address=None), ended).disposition is ORPHAN
    assert judge(job(name=f"{name}-debug", address=None), ended).disposition is FOREIGN


def test_a_clear_leaves_an_exported_copy_alone_and_does_not_wait_for_it(start_deferred, cluster, namespace):
    first = start_deferred(FOREVER)
    first.stop_triggerer()
    exported = cluster.get("jobs", first.job_name(), namespace)
    metadata = {key: exported["metadata"][key] for key in ("labels", "annotations")} | {"name": "debug"}
    cluster.create(
        {**{key: exported[key] for key in ("apiVersion", "kind", "spec")}, "metadata": metadata}, namespace
    )

    cleared = start_deferred("true", {"try_number": 2, "max_tries": 1})
    cleared.result()
    assert [each["metadata"]["name"] for each in cluster.list("jobs", namespace)] == ["debug"]
    assert f"Job {namespace}/debug has this task's key" in cleared.log
    assert "does not end" not in cleared.log


def test_a_job_is_looked_at_again_before_it_is_deleted(start_deferred, cluster, namespace):
    task = start_deferred(FOREVER)
    task.wait_for("] up")

    def keep(value):
        notes = {"airflow-volcano/outlives-task": value}
        cluster.patch("jobs", task.job_name(), namespace, {"metadata": {"annotations": notes}})

    with VolcanoHook() as hook:
        client = hook.client
        assert blocking.run(unfollowed(client, "Job", namespace, "another installation")) == []
        (seen,) = blocking.run(unfollowed(client, "Job", namespace, "default"))
        ended = TaskStatus("failed", name=seen.name, uid=seen.uid)
        keep("true")
        assert not blocking.run(delete_orphan(client, seen, ended))
        assert cluster.list("jobs", namespace)
        keep(None)
        assert blocking.run(delete_orphan(client, seen, ended))
    assert "deleted" in str(task.failure())


def test_a_retry_that_adopts_a_job_says_anew_what_becomes_of_it(start_deferred, cluster, namespace):
    start_deferred(
        "true", ti={"max_tries": 1}, on_finish_action="keep_job", on_kill_action="keep_job"
    ).result()
    start_deferred("true", ti={"max_tries": 1, "try_number": 2}, on_finish_action="keep_job").result()
    (job,) = cluster.list("jobs", namespace)
    assert job["metadata"]["labels"]["try_number"] == "1"
    assert "airflow-volcano/outlives-task" not in job["metadata"]["annotations"]
