"""Flows through real Airflow, whose trigger rules, retries and mapping they are made of."""

import pytest

from tests.flow.manifests import flow, template

SCRIPTS = {
    "ok": "true",
    "bad": "exit 1",
    "echo": 'printf \'"%s %s"\' "$FLOW_INDEX" "$FLOW_ITEM" > /airflow/xcom/return.json',
    "picky": 'test "$FLOW_ITEM" = good',
}


@pytest.fixture
def run_flow(run_dag, tmp_path):
    """Runs `before >> flow >> after`. Gives the states without the group's prefix."""

    def run_flow(*steps, before="pass", **arguments):
        manifest = [flow(*steps), *(template(name, script) for name, script in SCRIPTS.items())]
        (file := tmp_path / "flow.py").write_text(f"""
from airflow_volcano import VolcanoFlowTaskGroup, compat

with compat.DAG("flow", schedule=None, params={{"items": ["{{{{ ds }}}} $(HOME) $$"]}}) as dag:
    @compat.task
    def before():
        {before}

    @compat.task
    def after():
        pass

    before() >> VolcanoFlowTaskGroup("f", manifest={manifest!r}, **{arguments!r}) >> after()
""")
        run = run_dag(file)
        run.states = {name.removeprefix("f."): state for name, state in run.states.items()}
        return run

    return run_flow


def step(name, template="ok", after=(), **fields):
    fields = {name.rstrip("_"): value for name, value in fields.items()}
    return {"name": name, "template": template, "dependsOn": {"targets": list(after)}, **fields}


def test_the_example_uses_every_field(run_dag, cluster, namespace):
    run = run_dag("job_flow")

    succeeded = ["survey", "sharded_items", "sharded[0]", "sharded[1]", "score[0]", "score[1]"]
    assert {name.removeprefix("nightly."): state for name, state in run.states.items()} == {
        **dict.fromkeys([*succeeded, "keep-locally", "flow_verdict", "announce"], "success"),
        "whole": "skipped",
        "upload": "failed",
    }
    assert run.state == "success"
    for line in ("failing once", "working on item 1: south", "working on item 1: 1", "the store is down"):
        assert f"] {line}" in run.log
    assert cluster.leftovers(namespace) == []


@pytest.mark.slow
def test_a_failure_that_no_step_handles_fails_the_run(run_flow):
    run = run_flow(
        step("a", "bad"),
        step("on_success", after="a", if_="steps.a.state == 'success'"),
        step("flagged", after="a", if_="true"),
    )

    assert run.state == "failed"
    assert (run.states["on_success"], run.states["flagged"]) == ("skipped", "upstream_failed")
    assert (run.states["flow_verdict"], run.states["after"]) == ("failed", "upstream_failed")
    assert "Step a has failed, and no step has handled that" in run.log


@pytest.mark.slow
def test_branches_join_after_a_handled_failure_in_a_loop(run_flow):
    run = run_flow(
        step("a", "picky", for_=["good", "poor"]),
        step("next", after="a"),
        step("mend", if_="steps.a.state == 'failed'"),
        step("join", after=["next", "mend"]),
        deferrable=True,
    )

    assert [run.states[name] for name in ("a[0]", "a[1]", "next")] == ["success", "failed", "upstream_failed"]
    assert [run.states[name] for name in ("mend", "join", "after")] == ["success"] * 3
    assert run.state == "success"


@pytest.mark.slow
def test_items_stay_text_and_a_loops_results_are_a_list(run_flow):
    run = run_flow(
        step("one", "echo", for_="params.items"),
        step("two", "echo", for_="steps.one.result"),
        step("none", for_="[]"),
        step("never", for_=2, if_="false"),
        step("join", after=["two", "none", "never"], if_="steps.never.state == 'skipped'"),
        do_xcom_push=True,
    )

    assert run.xcom["f.two[0]"]["return_value"] == "0 0 {{ ds }} $(HOME) $$"
    assert [run.states[name] for name in ("none", "never", "join")] == ["skipped", "skipped", "success"]
    assert run.state == "success"


@pytest.mark.slow
def test_no_step_handles_a_failure_before_the_flow(run_flow):
    run = run_flow(step("a"), step("mend", if_="steps.a.state != 'success'"), before="raise ValueError")

    assert (run.states["mend"], run.states["flow_verdict"]) == ("skipped", "failed")
    assert run.state == "failed"
