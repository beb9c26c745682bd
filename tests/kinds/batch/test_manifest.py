"""What a job of shards is built as, and what is refused."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from airflow_volcano import VolcanoJobOperator, compat
from airflow_volcano.errors import SpecError
from airflow_volcano.kinds.shards import Indexes
from tests.rig.rendering import Rendered

pytestmark = pytest.mark.usefixtures("connection")
QUEUE = "scheduling.volcano.sh/queue-name"
SPARES_EVICTIONS = {"action": "Ignore", "onPodConditions": [{"type": "DisruptionTarget", "status": "True"}]}


def task(**arguments):
    return VolcanoJobOperator(task_id="embed", **{"image": "embed:1", **arguments})


def manifest(pod=(), metadata=(), **spec):
    template = {"spec": {"containers": [{"name": "main", "image": "embed:1"}], **dict(pod)}}
    spec = {"completionMode": "Indexed", "completions": 8, "template": template, **spec}
    return {
        "apiVersion": "batch/v1",
        "kind": "Job",
        "metadata": {"name": "a", **dict(metadata)},
        "spec": spec,
    }


def test_the_arguments_build_an_indexed_job_in_a_queue():
    pod = {"containers": [{"name": "base"}, {"name": "proxy", "image": "proxy:1"}]}
    limits = {"backoff_limit_per_index": 2, "max_failed_indexes": 5}
    built = Rendered(task(completions="{{ 2 * 100 }}", queue_name="batch", pod_template=pod, **limits))
    spec = built.job["spec"]
    assert (built.job["apiVersion"], spec["completionMode"], spec["completions"]) == (
        "batch/v1",
        "Indexed",
        200,
    )
    assert (spec["parallelism"], spec["backoffLimitPerIndex"], spec["maxFailedIndexes"]) == (64, 2, 5)
    assert spec["podFailurePolicy"] == {"rules": [SPARES_EVICTIONS]}
    assert (built.pod["schedulerName"], spec["template"]["metadata"]["annotations"][QUEUE]) == (
        "volcano",
        "batch",
    )
    assert [(each["name"], each["restartPolicy"]) for each in built.pod["initContainers"]] == [
        ("proxy", "Always")
    ]


def test_an_exported_job_loses_what_the_server_gave_it_and_keeps_its_own_rules():
    given_by_server = {"batch.kubernetes.io/controller-uid": "0a1b"}
    own = {"action": "FailJob", "onExitCodes": {"operator": "NotIn", "values": [0]}}
    exported = manifest(
        metadata={"labels": given_by_server},
        selector={"matchLabels": given_by_server},
        podFailurePolicy={"rules": [own]},
        ttlSecondsAfterFinished=0,
    )
    job = Rendered(task(image=None, manifest=exported)).job
    assert "0a1b" not in json.dumps(job)
    assert job["spec"]["podFailurePolicy"]["rules"] == [SPARES_EVICTIONS, own]
    assert job["spec"]["ttlSecondsAfterFinished"] == 7 * 24 * 3600


def test_a_function_runs_in_each_shard():
    def embed():
        return None

    built = Rendered(compat.task.volcano(embed, image="python:3.11-slim", completions=4)().operator)
    assert (built.job["spec"]["completions"], built.container["command"]) == (4, ["python3"])


@pytest.mark.parametrize(
    ("arguments", "problem"),
    [
        ({"parallelism": 4}, "give completions too"),
        ({"completions": 0}, "completions: must be a whole number, at least 1"),
        ({"completions": 10**6}, "at most 50,000"),
        ({"completions": 4, "replicas": 2}, "replicas: does not apply"),
        ({"completions": 4, "backoff_limit_per_index": -1}, "backoff_limit_per_index: must be"),
        ({"completions": 4, "max_failed_indexes": 5}, "more than completions"),
        ({"completions": 4, "do_xcom_push": True}, "shards have no one result"),
        ({"completions": 4, "image": None, "manifest": "job.yaml"}, "use overrides"),
        ({"job_template_file": "job.yaml"}, "Pass it as manifest"),
        ({"application_file": "spark.yaml"}, "Pass it as manifest"),
        ({"wait_until_job_complete": False}, "VolcanoHook.submit_job"),
        ({"allow_failed_pods": -1}, "a number of pods"),
    ],
)
def test_wrong_arguments_are_refused_when_the_dag_is_parsed(arguments, problem):
    with pytest.raises(SpecError, match=problem):
        task(**arguments)


@pytest.mark.parametrize(
    ("job", "problem"),
    [
        (manifest({"schedulerName": "other"}), "knows no Volcano queue"),
        (manifest({"restartPolicy": "Always"}), "would never end"),
        (manifest(suspend=True), "would never start"),
        (
            manifest(metadata={"annotations": {"scheduling.volcano.sh/group-min-member": "8"}}),
            "can't be a gang",
        ),
        (manifest(paralelism=2), "did you mean parallelism"),
    ],
)
def test_a_manifest_that_can_not_work_is_refused(job, problem):
    with pytest.raises(SpecError, match=problem):
        Rendered(task(image=None, manifest=job))


def test_every_argument_of_the_job_operator_is_known():
    import inspect

    from airflow.providers.cncf.kubernetes.operators.job import KubernetesJobOperator

    known = {
        name for base in VolcanoJobOperator.__mro__ for name in inspect.signature(base.__init__).parameters
    }
    assert inspect.signature(KubernetesJobOperator.__init__).parameters.keys() - known == set()


def test_default_args_for_other_operators_leave_a_gang_alone():
    defaults = {"completions": 3, "parallelism": 2, "backoff_limit": 1, "application_file": "spark.yaml"}
    with compat.DAG("mixed", schedule=None, default_args=defaults):
        gang, shards = task(), VolcanoJobOperator(task_id="shards", image="embed:1", completions=9)
    assert Rendered(gang).job["apiVersion"] == "batch.volcano.sh/v1alpha1"
    assert Rendered(shards).job["spec"]["parallelism"] == 2


@given(st.sets(st.integers(0, 70)), st.sets(st.integers(0, 70)))
def test_indexes_are_sets_that_survive_as_text(one, other):
    ours, theirs = Indexes.parse(str(Indexes.of(one))), Indexes.of(other)
    assert (list(ours - theirs), len(ours | theirs)) == (sorted(one - other), len(one | other))
    assert ours.first_absent == min(set(range(72)) - one)
