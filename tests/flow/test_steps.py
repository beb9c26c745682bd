"""One step's job on a cluster: its template, its patch, and which of its endings are tried again."""

import pytest

from airflow_volcano import VolcanoFlowTaskGroup, compat
from tests.flow.manifests import flow, template
from tests.rig.cluster import wait_until
from tests.rig.tasks import Try


@pytest.fixture
def steps(connection):
    def steps(*manifest, **arguments):
        with compat.DAG("flows", schedule=None):
            return VolcanoFlowTaskGroup("g", manifest=manifest, **arguments).steps

    return steps


def with_env(*env, **spec):
    pod = {"containers": [{"name": "main", "env": list(env)}]}
    return {"tasks": [{"name": "main", "template": {"spec": pod}}], **spec}


def test_a_template_in_the_cluster_serves_many_steps_and_a_patch_only_its_own(steps, cluster, namespace):
    patch = with_env({"name": "WHO", "value": "patched on {{ ds }}"}, ttlSecondsAfterFinished=None)
    tasks = steps(
        flow({"name": "shared"}, {"name": "b_2", "template": "shared", "patch": {"jobSpec": patch}}),
        overrides={"spec": with_env({"name": "WHO", "value": "all"}, {"name": "TOO", "value": "too"})},
        on_finish_action="keep_job",
        name="etl-{{ ds }}",
    )
    shared = template("shared", 'echo "$WHO, $TOO"')
    shared["spec"]["ttlSecondsAfterFinished"] = 600
    cluster.create(shared, namespace)

    patched, plain = Try(tasks["b_2"]), Try(tasks["shared"])

    assert patched.result() is plain.result() is None
    assert "] patched on 2026-01-31, too" in patched.log
    assert "] all, too" in plain.log
    assert patched.job_name().startswith("etl-2026-01-31-b-2-")
    specs = [cluster.get("jobs", run.job_name(), namespace)["spec"] for run in (patched, plain)]
    assert [spec.get("ttlSecondsAfterFinished") for spec in specs] == [None, 600]


def test_a_template_that_spells_volcanos_name_for_its_job_gets_that_name(steps):
    run = Try(steps(flow({"name": "a"}), template("a", "echo etl-a-main-0.etl-a"))["a"])

    run.result()
    assert run.job_name() == "etl-a"


def test_a_missing_template_is_named(steps, namespace):
    assert f"no JobTemplate {namespace}/a" in str(Try(steps(flow({"name": "a"}))["a"]).failure())


@pytest.mark.parametrize("policy", ["OnFailure", "Always"])
@pytest.mark.parametrize("ending", ["exit", "job deleted", "pod deleted", "timeout"])
def test_only_always_tries_again_what_was_no_failure_of_the_job(steps, cluster, namespace, policy, ending):
    job = template("a", "exit 1" if ending == "exit" else "echo up; sleep 600")
    job["spec"]["policies"] = [{"event": "PodEvicted", "action": "TerminateJob"}]
    limits = {}
    if ending == "timeout":
        job["spec"]["tasks"][0]["template"]["spec"]["nodeSelector"] = {"no": "where"}
        limits = {"schedule_timeout_seconds": 0.5}
    run = Try(steps(flow({"name": "a", "maxRetries": 1, "retryPolicy": policy}), job, **limits)["a"])
    if "deleted" in ending:
        run.wait_for("] up")
        plural = ending.split()[0] + "s"
        cluster.delete(
            plural, wait_until(lambda: cluster.list(plural, namespace))[0]["metadata"]["name"], namespace
        )

    final = isinstance(run.failure(), compat.AirflowFailException)

    assert final is (policy == "OnFailure" and ending != "exit"), run.failure()
