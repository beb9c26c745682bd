import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from airflow_volcano.errors import SpecError
from airflow_volcano.kinds.vcjob.manifest import from_template, pass_on_priority
from airflow_volcano.spec.identity import CONTAINERS
from airflow_volcano.spec.parse.load import parse
from tests.spec.samples import (
    MANIFESTS,
    PLAIN,
    built,
    from_manifest,
    in_container,
    in_pod,
    in_task,
    load,
    refusal,
    stamped,
    tasks,
)


def in_spec(**fields):
    return {"spec": fields}


def policies(*entries):
    return in_spec(policies=[{"action": "AbortJob", **entry} for entry in entries])


@pytest.mark.parametrize(
    ("overrides", "problem"),
    [
        (in_spec(queue=""), "spec.queue: is empty"),
        (in_spec(queue="root"), "spec.queue: the root queue"),
        (in_spec(queue="My Queue"), "spec.queue: 'My Queue' is not a valid name"),
        (in_spec(minSuccess=3), "spec.minSuccess: 3 is more than the job's 2 pods"),
        (in_spec(maxRetry=-1), "spec.maxRetry: must be at least 0"),
        (in_spec(plugins=["svc"]), "spec.plugins: must be a mapping, not a list"),
        (in_spec(plugins={"pytorh": []}), "did you mean pytorch?"),
        (in_spec(plugins={"pytorch": ["--mastr=a"]}), "did you mean --master?"),
        (in_spec(plugins={"mpi": []}), "the mpi plugin needs a task named master"),
        (in_spec(networkTopology={"highestTierAllowed": 1, "highestTierName": "a"}), "not both"),
        (in_spec(volumes=[{"mountPath": "/a"}]), "spec.volumes[0]: needs either volumeClaim"),
        (policies({}), "spec.policies[0]: needs either events or an exitCode"),
        (policies({"event": "PodFailed", "exitCode": 3}), "needs either events or an exitCode"),
        (policies({"exitCode": 0}), "0 is not a failure"),
        (policies({"exitCode": 3}, {"exitCode": 3}), "spec.policies[1].exitCode: 3 is used twice"),
        (policies({"event": "PodFailed"}, {"events": ["PodFailed"]}), "duplicate event PodFailed"),
        (policies({"events": ["*", "PodFailed"]}), "can't stand beside other events"),
        (policies({"event": "OutOfSync"}), "'OutOfSync' is not allowed"),
        (policies({"event": "PodPending", "timeout": 30}), "timeout: must be a duration"),
        ({"tasks": []}, "tasks: belongs under spec"),
        ({"kind": "Pod"}, "can't change apiVersion or kind"),
        ({"metadata": {"labels": {"team": "a b"}}}, "metadata.labels.team: 'a b' is not a valid label value"),
        (in_spec(tasks=[{"name": "wroker", "replicas": 4}]), "the task 'wroker' has no pod template"),
        (in_task(replicas=0), "would never end"),
        (in_task(replicas="two"), "spec.tasks[0].replicas: must be a whole number, not 'two'"),
        (in_task(minAvailable=3), "spec.tasks[0].minAvailable: is more than the task's 2 replicas"),
        (in_task(dependsOn={"name": ["other"]}), "there is no task 'other'"),
        (in_task(dependsOn={"name": ["worker"]}), "a cycle: worker -> worker"),
        (in_task(topologyPolicy="restricted"), "whole CPUs"),
        (in_task(partitionPolicy={"totalPartitions": 2, "partitionSize": 2}), "which is 4"),
        (in_task(template={"nodeSelector": {}}), "belongs under spec.tasks[0].template.spec"),
        (in_pod(restartPolicy="never"), "did you mean Never?"),
        (in_pod(node_selector={}), "did you mean nodeSelector?"),
        (in_pod(containers=[{"name": "mian"}]), "containers[1].image: the container 'mian' has no image"),
        (in_container(image="busybox // small"), "is not an image name"),
        (in_container(command="echo hi"), "command: must be a list"),
        (in_container(args=[{"echo a": "b"}]), "quote it"),
        (in_container(volumeMounts=[{"name": "data", "mountPath": "/a"}]), "the pod has no volume 'data'"),
        (in_container(resources={"cpu": 1}), "belongs under"),
        (in_container(resources={"limits": {"memory": "4GB"}}), "limits.memory: '4GB' is not a quantity"),
        (in_container(resources={"limits": {"memory": "512m"}}), "did you mean 512Mi?"),
        (in_container(resources={"limits": {"memory": 512}}), "512 means bytes"),
        (in_container(resources={"requests": {"cpu": "500Mi"}}), "500Mi has a unit of memory"),
        (in_container(resources={"limits": {"gpu": 1}}), "limits.gpu: unknown resource"),
        (in_container(resources={"limits": {"nvidia.com/gpu": 0.5}}), "must be a whole number"),
        (in_container(resources={"requests": {"nvidia.com/gpu": 1}}), "must be set and equal the request"),
        (in_container(resources={"requests": {"cpu": 2}, "limits": {"cpu": 1}}), "is over its limit of 1"),
    ],
)
def test_one_fault_gives_one_problem(overrides, problem):
    [found] = refusal(from_manifest, overrides=overrides).problems
    assert problem in found


def test_all_problems_come_at_once():
    overrides = in_container(imagePullPolicy="always", comand=["a"])
    overrides["spec"] |= {"minAvailable": 9, "maxRetry": "x"}
    error = refusal(from_manifest, overrides=overrides, queue_name="")
    assert sorted(problem.split(":")[0].split(".")[-1] for problem in error.problems) == sorted(
        ["imagePullPolicy", "comand", "minAvailable", "maxRetry", "queue_name"]
    )


def test_a_queue_that_rendered_to_nothing_does_not_become_the_default():
    assert "spec.queue: is empty" in str(refusal(from_manifest, PLAIN + "  queue:\n"))


def test_a_field_of_a_newer_volcano_is_left_to_the_server():
    bundle = from_manifest(overrides=in_spec(maxAvailable=3))
    assert bundle.job["spec"]["maxAvailable"] == 3
    assert "spec.maxAvailable" in bundle.notes[0]


def test_a_vendors_plugin_and_its_flags_are_left_to_the_server():
    bundle = from_manifest(overrides=in_spec(plugins={"ranktable": ["--port=auto"]}))
    assert bundle.job["spec"]["plugins"] == {"ranktable": ["--port=auto"]}
    assert "spec.plugins.ranktable" in bundle.notes[0]


def test_the_empty_priority_class_that_a_chart_prints_is_accepted():
    assert from_manifest(PLAIN + '  priorityClassName: ""\n').job["spec"]["priorityClassName"] == ""


@pytest.mark.parametrize("where", [in_spec, in_pod])
def test_a_job_that_bypasses_volcanos_scheduler_is_logged(where):
    [note] = from_manifest(overrides=where(schedulerName="default-scheduler")).notes
    assert "no gangs and no queues" in note


def test_the_min_available_that_the_message_gives_is_accepted():
    documents = load("waits-on-itself.yaml")
    assert str(refusal(from_manifest, documents)).endswith("set minAvailable: 2")
    assert from_manifest(documents, min_available=2).job["spec"]["minAvailable"] == 2


def test_omissions_are_filled_and_logged():
    bundle = from_manifest(load("omissions.yaml"))
    task = tasks(bundle)["worker"]
    assert (task["replicas"], task["template"]["spec"]["restartPolicy"]) == (1, "Never")
    assert [note.split("using ")[1] for note in bundle.notes] == ["replicas: 1.", "restartPolicy: Never."]


def test_scaling_past_a_written_min_available_is_logged():
    bundle = from_manifest(PLAIN + "  minAvailable: 2\n", overrides=in_task(replicas=8))
    assert bundle.notes == ("minAvailable is 2, so the 8 pods may start apart.",)


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        (f"{PLAIN}---\n{PLAIN}", "holds 2 jobs"),
        (PLAIN.replace("batch.volcano.sh/v1alpha1", "batch/v1"), "must be batch.volcano.sh/v1alpha1"),
        (PLAIN.replace("kind: Job\n", ""), "has no kind"),
        (f"{PLAIN}---\n{{apiVersion: apps/v1, kind: Deployment}}", "'Deployment' can't be submitted"),
        (f"{PLAIN}---\n{{apiVersion: v1, kind: Secret}}", "a Secret has no metadata.name"),
        ("{apiVersion: v1, kind: Secret, metadata: {name: a}}", "holds no Job"),
    ],
)
def test_a_manifest_holds_one_job_and_its_companions(text, problem):
    assert problem in str(refusal(from_manifest, text))


def test_a_job_template_becomes_a_job():
    [job] = parse(PLAIN)
    assert from_template({"metadata": {"name": "tally", "uid": "1"}, "spec": job["spec"]}) == [job]


ADMISSION = [
    json.loads(line) for line in (MANIFESTS.parent / "traces/admission.jsonl").read_text().splitlines()
]


@pytest.mark.parametrize("record", ADMISSION, ids=lambda record: record["case"])
def test_offline_checks_match_recorded_admission(record):
    def submit():
        return stamped(from_manifest(record["manifest"]), unique_name=False)

    needs_a_cluster = {"queue-missing", "priority-class-missing", "unknown-plugin"}
    if record["case"] in {"accepted-with-defaults", "env-value-number", *needs_a_cluster}:
        assert submit().job["metadata"]["name"] == "j"
    else:
        assert refusal(submit).problems


def _places(value, path=()):
    yield path
    if isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _places(item, (*path, key))


RICH = [
    *load("companions.yaml")[:2],
    from_manifest(
        load("waits-on-itself.yaml"),
        overrides=in_container(env=[{"name": "A", "value": "1"}], resources={"limits": {"cpu": 1}}),
        framework="tensorflow",
        min_available=2,
        labels={"a": "b"},
    ).job,
]


@settings(derandomize=True, database=None, deadline=None, max_examples=400)
@given(
    st.sampled_from([path for path in _places(RICH) if path]),
    st.sampled_from([None, "", "x", -1, 1.5, True, [], [[]], ["x"], [{}], {}, {"x": []}]),
    st.sampled_from([None, "tensorflow", "pytorch"]),
)
def test_any_value_in_any_place_is_accepted_or_refused_but_never_crashes(path, value, framework):
    documents = holder = json.loads(json.dumps(RICH))
    for step in path[:-1]:
        holder = holder[step]
    holder[path[-1]] = value
    try:
        bundle = from_manifest(documents, framework=framework, labels={"c": "d"}, result_file=True)
        outcome = stamped(bundle).job["metadata"]["name"]
    except SpecError as error:
        outcome = str(error)
    assert outcome


@pytest.mark.parametrize(
    ("overrides", "cause"),
    [
        (in_task(replicas=1_000_000), "1,000,000 pods, and the limit is 50,000"),
        (in_container(args=["x" * 3_000_000]), "args[0]: has 3,000,000 bytes"),
        (in_container(command=["é" * 65_536]), "command[0]: has 131,072 bytes"),
        (in_container(env=[{"name": "A", "value": "x" * 131_070}]), "env[0]: has 131,072 bytes"),
    ],
)
def test_a_job_past_a_limit_is_refused_in_a_few_words(overrides, cause):
    message = str(refusal(from_manifest, overrides=overrides))
    assert cause in message
    assert len(message) < 300


def test_the_longest_argument_that_linux_takes_is_accepted():
    assert tasks(from_manifest(overrides=in_container(args=["x" * 131_071])))


def test_a_task_may_restart_without_limit():
    assert tasks(from_manifest(overrides=in_task(maxRetry=-1)))["worker"]["maxRetry"] == -1
    assert "at least -1" in str(refusal(from_manifest, overrides=in_task(maxRetry=-2)))


def test_pods_get_the_jobs_priority_class_unless_they_have_one():
    roles = [{"name": "plain"}, {"name": "own", "pod_template": {"priorityClassName": "low"}}]
    bundle = built(roles=roles, priority_class_name="high")
    pass_on_priority(bundle.job)
    assert [task["template"]["spec"]["priorityClassName"] for task in tasks(bundle).values()] == [
        "high",
        "low",
    ]


def test_a_built_job_ends_with_base_and_a_manifest_with_all_its_containers():
    def work(bundle):
        return bundle.job["spec"]["tasks"][0]["template"]["metadata"]["annotations"][CONTAINERS]

    written = stamped(from_manifest(load("own-sidecar-hangs.yaml")))
    from_arguments = stamped(built(pod_template={"spec": tasks(written)["work"]["template"]["spec"]}))
    assert (work(written), work(from_arguments)) == ("base,shipper", "base")
    assert "ends with base, whatever becomes of shipper" in from_arguments.notes[0]
    pod = {"containers": [{"name": "train"}, {"name": "base", "image": "shipper:1"}]}
    assert work(stamped(built(base_container_name="train", pod_template=pod))) == "train"
