"""Which steps run, given how the ones before have ended."""

from types import SimpleNamespace

import pytest

from airflow_volcano.errors import SpecError
from airflow_volcano.flow import decisions
from airflow_volcano.flow.plan import FlowPlan, objects_in
from tests.flow.manifests import flow


def plan_of(**steps):
    entries = [
        {"name": name, "dependsOn": {"targets": list(targets)}, **fields}
        for name, (targets, fields) in steps.items()
    ]
    return FlowPlan.of(objects_in(flow(*entries), "flow"))


def progress(params=(), results=(), **states):
    return SimpleNamespace(params=dict(params), state=states.__getitem__, result=dict(results).get)


def runs(plan, name, **given):
    return decisions.why_skip(plan, name, progress(**given)) is None


SWITCH = plan_of(
    s=("", {"switch": {"value": "params.v", "cases": {1: ["x"], "go": ["j"]}, "default": ["y"]}}),
    x=("", {}),
    y=("", {}),
    j=("x", {}),
)


@pytest.mark.parametrize(("value", "chosen"), [("go", "j"), ("other", "y"), (None, "y")])
def test_a_switch_chooses_one_case_or_the_default(value, chosen):
    assert [n for n in "xyj" if runs(SWITCH, n, params={"v": value}, s="success")] == [chosen]


@pytest.mark.parametrize(("case", "value"), [(1, 1), (1, "1"), ("1", 1), (True, True), ("False", False)])
def test_a_case_matches_a_value_that_is_spelt_the_same_and_runs_on_to_the_join(case, value):
    switch = {"value": "params.v", "cases": {case: ["x"], "go": ["j"]}}
    plan = plan_of(s=("", {"switch": switch}), x=("", {}), j=("x", {}))

    assert all(runs(plan, name, params={"v": value}, s="success") for name in "xj")


def test_a_switch_that_was_skipped_chooses_nothing():
    assert not runs(SWITCH, "y", params={"v": "other"}, s="skipped")


def test_a_case_that_lists_part_of_another_runs_only_that_part():
    switch = {"value": "params.v", "cases": {"staging": ["b"], "prod": ["b", "d"]}}
    plan = plan_of(s=("", {"switch": switch}), b=("", {}), d=("b", {}))

    assert not runs(plan, "d", params={"v": "staging"}, s="success", b="success")
    assert runs(plan, "d", params={"v": "prod"}, s="success", b="success")


@pytest.mark.parametrize("targets", ["", "st"])
def test_nested_switches_may_share_a_fallback(targets):
    def switch(value, step):
        return {"switch": {"value": value, "cases": {"go": [step]}, "default": ["f"]}}

    plan = plan_of(s=("", switch("'go'", "t")), t=("", switch("params.v", "x")), x=("", {}), f=(targets, {}))

    assert not runs(plan, "f", params={"v": "go"}, s="success", t="success")
    assert runs(plan, "f", params={"v": "stop"}, s="success", t="success")


def test_reading_a_step_elsewhere_does_not_revive_a_branch_that_was_not_taken():
    plan = plan_of(c=("", {}), t=("", {}), d=("t", {"if": "steps.c.result"}))

    assert runs(plan, "d", results={"c": True}, c="success", t="success")
    assert not runs(plan, "d", results={"c": True}, c="success", t="skipped")


def test_a_fallback_may_have_a_fallback():
    plan = plan_of(
        a=("", {}), b=("", {"if": "steps.a.state == 'failed'"}), c=("", {"if": "steps.b.state == 'failed'"})
    )

    assert runs(plan, "c", a="failed", b="failed")
    assert not decisions.unhandled(plan, plan.steps, progress(a="failed", b="failed", c="success"))


def test_a_step_that_a_task_outside_the_flow_has_blocked_fails_the_flow():
    plan = plan_of(a=("", {}), b=("a", {}))

    assert decisions.unhandled(plan, plan.steps, progress(a="success", b="blocked"))


RESCUE = plan_of(
    a=("", {}), b=("", {}), c=("a", {}), h=("bc", {"if": "steps.a.state != 'success'"}), j=("ch", {})
)


@pytest.mark.parametrize(
    ("name", "states", "expected"),
    [
        ("h", "failed success blocked", True),
        ("h", "skipped skipped skipped", True),
        ("h", "success success success", False),
        ("h", "failed failed blocked", False),
        ("h", "blocked blocked blocked", False),
        ("j", "failed success blocked success", True),
        ("j", "failed success blocked failed", False),
        ("j", "success success success skipped", True),
        ("j", "success success failed skipped", False),
        ("j", "success success skipped skipped", False),
    ],
)
def test_a_step_runs_after_only_those_failures_that_are_handled(name, states, expected):
    assert runs(RESCUE, name, **dict(zip("abch", states.split(), strict=False))) is expected


def test_a_true_condition_does_not_revive_a_branch_that_was_not_taken():
    plan = plan_of(a=("", {}), b=("a", {}), c=("b", {"if": "steps.a.state == 'success'"}))

    assert runs(plan, "c", a="success", b="success")
    assert not runs(plan, "c", a="success", b="skipped")


@pytest.mark.parametrize(("handler", "blamed"), [("success", ""), ("skipped", "a"), ("failed", "ah")])
def test_only_a_step_that_succeeds_handles_a_failure(handler, blamed):
    states = progress(a="failed", b="success", c="blocked", h=handler, j="skipped")

    assert [text.split()[1] for text in decisions.unhandled(RESCUE, RESCUE.steps, states)] == list(blamed)


def value_of(text, **given):
    expression = plan_of(a=("", {}), b=("a", {"for": text})).steps["b"].loop
    return decisions.evaluate(expression, progress(a="success", **given))


def test_keys_come_before_methods_and_lazy_values_become_lists():
    assert value_of("steps.a.result.items | map('upper')", results={"a": {"items": ["x"]}}) == ["X"]
    assert value_of("range(params.n)", params={"n": 2}) == [0, 1]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("[params.missing]", "has no attribute 'missing'"),
        ("params.clear()", "unsafe"),
        ("params | attr('__class__')", "unsafe"),
        ("params.values", "no key values"),
        ("1 / 0", "division by zero"),
    ],
)
def test_an_expression_that_fails_names_its_step(text, cause):
    with pytest.raises(SpecError, match=f"step b: for: .*{cause}"):
        value_of(text)
