import copy
import re
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from airflow_volcano.kinds.vcjob.manifest import pod_templates
from airflow_volcano.spec.identity import (
    ADDRESS,
    FIXED_NAME,
    PREFIX,
    SPEC_HASH,
    SPEC_HASH_FORMAT,
    TASK_INSTANCE,
    Identity,
)
from airflow_volcano.spec.names import label_value
from airflow_volcano.spec.parse.load import parse
from airflow_volcano.spec.roles import Role
from tests.spec.samples import (
    IDENTITY,
    PLAIN,
    built,
    from_manifest,
    in_container,
    in_pod,
    load,
    refusal,
    stamped,
)

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=60)
ids = st.text() | st.text("aB7-_.", max_size=100)
identities = st.builds(
    Identity, ids, ids, ids, ids, st.integers(-1, 9999), st.integers(1, 99), st.integers(0, 99)
)


def name_of(*arguments, **keywords):
    return stamped(*arguments, **keywords).job["metadata"]["name"]


@seeded
@given(identities, st.integers(1, 48), st.integers(1, 5000))
def test_any_identity_gives_a_valid_name_that_differs_by_try(identity, role_length, replicas):
    bundle = built(roles=[Role("r" * role_length, replicas=replicas)])
    name = name_of(bundle, identity)
    assert re.fullmatch(r"[a-z][-a-z0-9]*[a-z0-9]", name)
    assert len(f"{name}-{'r' * role_length}-{replicas - 1}") <= 63
    assert name == name_of(bundle, identity)
    assert name != name_of(bundle, replace(identity, try_number=identity.try_number + 1))


@seeded
@given(identities)
def test_any_identity_gives_valid_labels_and_comes_back_from_its_annotations(identity):
    for value in identity.labels.values():
        assert re.fullmatch(r"([A-Za-z0-9]([-_.A-Za-z0-9]{0,61}[A-Za-z0-9])?)?", value)
    marks = {key.removeprefix(PREFIX): value for key, value in identity.annotations.items()}
    assert Identity.from_annotations(marks) == identity


@seeded
@given(ids)
def test_similar_ids_get_different_labels(text):
    similar = {text, f"{text}:", f"{text}+", f" {text}", label_value(text), text * 70 + "a", text * 70 + "b"}
    assert len(set(map(label_value, similar))) == len(similar)


def test_a_job_without_our_annotations_has_no_identity():
    assert Identity.from_annotations({"dag-id": "a"}) is None


def test_the_selector_finds_every_try_of_one_task_instance_only():
    assert replace(IDENTITY, try_number=5, max_tries=9, try_id="x").selector == IDENTITY.selector
    assert IDENTITY.selector == f"{TASK_INSTANCE}={IDENTITY.labels[TASK_INSTANCE]}"
    others = [replace(IDENTITY, **{field: "x"}) for field in ("instance", "dag_id", "task_id", "run_id")]
    assert len({i.selector for i in (IDENTITY, replace(IDENTITY, map_index=0), *others)}) == 6


def test_long_ids_and_many_replicas_keep_the_suffix_that_tells_jobs_apart():
    bundle = built(roles=[Role("parameter-server-with-a-long-name", replicas=120)])
    names = {name_of(bundle, replace(IDENTITY, task_id="t" * 100, map_index=index)) for index in range(200)}
    assert len(names) == 200
    assert {len(f"{name}-parameter-server-with-a-long-name-119") for name in names} == {63}


@pytest.mark.parametrize(
    ("line", "name", "stem"),
    [
        ("name: tally", None, "tally"),
        ("generateName: tally-", None, "tally"),
        ("labels: {}", None, "train"),
        ("name: tally", "My Run_7", "my-run-7"),
        ("generateName: tally-", "given", "given"),
    ],
)
def test_name_generate_name_and_neither_all_give_a_name(line, name, stem):
    metadata = stamped(from_manifest(PLAIN.replace("name: tally", line)), name=name).job["metadata"]
    assert re.fullmatch(rf"{stem}-[a-z2-7]{{10}}", metadata["name"])
    assert "generateName" not in metadata


def running(word):
    return in_container(args=[word])


def with_variable(value, word):
    return in_container(env=[{"name": "JOB", "value": value}], args=[word])


def beside(kind, **fields):
    return [*parse(PLAIN), {"apiVersion": "v1", "kind": kind, "metadata": {"name": "beside"}, **fields}]


@pytest.mark.parametrize(
    ("source", "overrides"),
    [
        (load("own-host-name.yaml"), None),
        (PLAIN, running("--master=tcp://tally-worker-0.tally:23456")),
        (PLAIN, running("ping tally-worker-1")),
        (PLAIN, running("ping ${LEADER:-tally-worker-0}")),
        (PLAIN, running("for i in 0 1; do ping tally-worker-$i; done")),
        (PLAIN, running("ping $(hostname).tally")),
        (PLAIN, running("curl tally.research.svc")),
        (PLAIN, running("nc tally:8080")),
        (PLAIN, running("kubectl get pods -l volcano.sh/job-name=tally")),
        (PLAIN, with_variable("tally", "--master=$(JOB)-worker-0.$(JOB)")),
        (PLAIN, with_variable("tally", "ping ${JOB}-worker-$i")),
        (PLAIN, with_variable("tally", "nc $JOB:8080")),
        (PLAIN, in_pod(subdomain="tally")),
        (PLAIN, in_pod(volumes=[{"name": "hosts", "configMap": {"name": "tally-svc"}}])),
        (beside("Service", spec={"selector": {"volcano.sh/job-name": "tally"}}), None),
        (beside("ConfigMap", data={"hosts": "a\ntally-worker-0.tally\n"}), None),
    ],
)
def test_a_name_that_the_manifest_spells_is_kept_and_logged(source, overrides):
    bundle = stamped(from_manifest(source, overrides=overrides))
    assert bundle.job["metadata"]["name"] == "tally"
    assert "keeps the name tally" in bundle.notes[-1]
    assert FIXED_NAME in bundle.job["metadata"]["annotations"]


@pytest.mark.parametrize(
    ("source", "overrides"),
    [
        (load("companions.yaml"), None),
        (PLAIN, running("tally")),
        (PLAIN, running("python -m lab.tally tally.py /data/tally-worker-0 s3://tally/in my-tally-worker-0")),
        (PLAIN, running("tally-workers.csv")),
        (PLAIN, running("tally-v2.tar")),
        (PLAIN, with_variable("tally", "--out=/runs/$JOB $JOBS-worker-0")),
        (PLAIN, with_variable("other", "ping $(JOB)-worker-0")),
        (PLAIN, in_container(image="tally:2026")),
        (PLAIN, in_pod(serviceAccountName="tally", nodeSelector={"app": "tally"})),
        (beside("ConfigMap", metadata={"name": "a", "labels": {"app": "tally"}}), None),
    ],
)
def test_a_mere_mention_does_not_keep_the_name(source, overrides):
    bundle = stamped(from_manifest(source, overrides=overrides))
    assert bundle.job["metadata"]["name"].startswith("tally-")
    assert FIXED_NAME not in bundle.job["metadata"]["annotations"]


def test_unique_name_decides_either_way():
    assert name_of(from_manifest(), unique_name=False) == "tally"
    forced = stamped(from_manifest(load("own-host-name.yaml")), unique_name=True)
    assert forced.job["metadata"]["name"] != "tally"
    assert "still spells tally" in forced.notes[-1]


def test_a_fixed_name_must_fit_the_highest_index():
    name = "n" * 54
    assert name_of(built(replicas=10), name=name, unique_name=False) == name
    assert "only 53 fit" in str(refusal(stamped, built(replicas=11), name=name, unique_name=False))
    assert "host name" in str(refusal(stamped, built(), name="v1.2", unique_name=False))
    assert "shorten the role's name" in str(refusal(stamped, built(roles=[Role("r" * 55)])))


def test_the_job_its_pods_and_its_namespaced_companions_are_stamped():
    bundle = from_manifest(load("companions.yaml"))
    before = copy.deepcopy(bundle)
    result = stamped(bundle)
    (queue, config_map), [template] = result.companions, pod_templates(result.job)
    for holder in (result.job, template, config_map):
        assert holder["metadata"]["labels"] == IDENTITY.labels
        assert holder["metadata"]["annotations"].items() >= IDENTITY.annotations.items()
    assert result.job["metadata"]["namespace"] == config_map["metadata"]["namespace"] == "research"
    assert queue["metadata"] == {"name": "counting"}
    assert template["metadata"]["annotations"][f"{PREFIX}containers"] == "main"
    assert bundle == before


def test_the_spec_hash_follows_the_job_and_its_companions_but_not_the_try():
    def spec_hash(source, identity=IDENTITY, **arguments):
        return stamped(from_manifest(source, **arguments), identity).job["metadata"]["annotations"][SPEC_HASH]

    source = beside("ConfigMap", data={"a": "1"})
    assert spec_hash(source) == spec_hash(source, replace(IDENTITY, try_number=2))
    assert spec_hash(source) != spec_hash(beside("ConfigMap", data={"a": "2"}))
    assert spec_hash(source) != spec_hash(source, overrides=running("a"))


def test_a_label_of_ours_is_refused_unless_we_or_helm_wrote_it():
    def labelled(labels):
        return from_manifest(overrides={"metadata": {"labels": labels}})

    assert "the label run_id on the job is reserved" in str(refusal(stamped, labelled({"run_id": "7"})))
    assert (
        stamped(labelled({"app.kubernetes.io/managed-by": "Helm"})).job["metadata"]["labels"]
        == IDENTITY.labels
    )

    exported = stamped(from_manifest(), replace(IDENTITY, task_id="old", map_index=3)).job
    exported["metadata"]["annotations"][f"{PREFIX}adopted-by-try"] = "4"
    metadata = stamped(from_manifest(exported)).job["metadata"]
    assert metadata["labels"] == IDENTITY.labels
    assert metadata["annotations"].keys() == {*IDENTITY.annotations, SPEC_HASH, SPEC_HASH_FORMAT, ADDRESS}


def test_a_companion_in_another_namespace_is_refused():
    bundle = from_manifest(beside("Secret", metadata={"name": "a", "namespace": "other"}))
    assert "Secret a is in the namespace other" in str(refusal(stamped, bundle))
