import copy

from hypothesis import given, settings
from hypothesis import strategies as st

from airflow_volcano.kinds.rayjob.shape import SPEC as RAY
from airflow_volcano.kinds.vcjob.shape import JOB_SPEC
from airflow_volcano.spec.parse.merge import merge
from airflow_volcano.spec.schema.core import CONTAINER
from tests.spec.samples import refusal

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=60)
variables = st.dictionaries(st.sampled_from("ABCDE"), st.text(max_size=5))
trees = st.recursive(
    st.text(max_size=3), lambda tree: st.dictionaries(st.sampled_from("abc"), tree), max_leaves=6
)
objects = st.dictionaries(st.sampled_from("abc"), trees)


def as_env(pairs):
    return {"env": [{"name": name, "value": value} for name, value in pairs.items()]}


@seeded
@given(variables, variables)
def test_named_lists_merge_as_dicts_do(base, changes):
    assert merge(as_env(base), as_env(changes)) == as_env(base | changes)


@seeded
@given(objects, objects)
def test_merging_is_idempotent_and_changes_neither_side(base, changes):
    before = copy.deepcopy((base, changes))
    merged = merge(base, changes)
    assert merge(merged, changes) == merged
    assert merge({}, changes) == changes
    assert merge(base, dict.fromkeys(base)) == {}
    assert (base, changes) == before


def test_each_list_merges_by_its_own_key_and_others_are_replaced():
    base = {
        "workerGroupSpecs": [{"groupName": "a", "replicas": 1}, {"groupName": "b", "replicas": 1}],
        "volumeMounts": [{"name": "data", "mountPath": "/a"}],
        "args": ["a", "b"],
    }
    changes = {
        "workerGroupSpecs": [{"groupName": "b", "replicas": "4"}],
        "volumeMounts": [{"name": "data", "mountPath": "/b"}],
        "args": [7],
    }
    assert merge(base, changes, shape=RAY["rayClusterSpec"] | CONTAINER) == {
        "workerGroupSpecs": [{"groupName": "a", "replicas": 1}, {"groupName": "b", "replicas": 4}],
        "volumeMounts": [{"name": "data", "mountPath": "/a"}, {"name": "data", "mountPath": "/b"}],
        "args": ["7"],
    }


def test_a_list_that_only_shares_its_name_with_a_keyed_one_is_replaced():
    changes = {"vendor": {"containers": [{"size": 2}]}}
    assert merge({"vendor": {"containers": [{"name": "a"}]}}, changes) == changes


def test_a_new_source_replaces_the_old_one():
    changes = {"env": [{"name": "A", "value": "1"}], "volumes": [{"name": "v", "emptyDir": {}}]}
    base = {"env": [{"name": "A", "valueFrom": {}}], "volumes": [{"name": "v", "hostPath": {"path": "/"}}]}
    assert merge(base, changes) == changes


def test_an_entry_can_be_deleted_or_replaced():
    base = {"tasks": [{"name": "a"}, {"name": "b", "replicas": 2}]}
    changes = {"tasks": [{"name": "a", "$patch": "delete"}, {"name": "b", "$patch": "replace"}]}
    assert merge(base, changes, shape=JOB_SPEC) == {"tasks": [{"name": "b"}]}


def test_an_entry_without_its_name_is_refused():
    error = refusal(merge, {"tasks": [{"name": "a"}]}, {"tasks": [{"replicas": 2}]}, shape=JOB_SPEC)
    assert str(error).startswith("overrides.tasks[0]: needs a name")
    assert "must be a dict" in str(refusal(merge, {}, "spec: {}"))
