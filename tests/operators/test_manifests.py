"""Manifests, from the file to the running pod. tests/spec/ has all that can be judged offline."""

import json
from pathlib import Path

import pytest
import yaml

from airflow_volcano import Role, VolcanoJobOperator, compat
from tests.rig.cluster import fresh_name, wait_until
from tests.rig.jobs import role, vcjob

FOLDER = Path(__file__).parents[1] / "manifests"


@pytest.mark.parametrize(
    ("file", "line"), [("powershell", "] tally"), ("omissions", "] tally"), ("shell-length", "] 5 letters")]
)
def test_a_file_as_users_save_it_runs(start_deferred, file, line):
    task = start_deferred(manifest=FOLDER / f"{file}.yaml")
    task.result()
    assert line in task.log


@pytest.mark.parametrize(
    ("metadata", "stem"), [({"name": "given"}, "given-"), ({"generateName": "made-"}, "made-"), ({}, "job-")]
)
def test_the_real_name_is_reported_however_it_was_given(start_deferred, cluster, namespace, metadata, stem):
    manifest = {**vcjob(role("worker", "true")), "metadata": metadata}
    task = start_deferred(manifest=manifest, on_finish_action="keep_job")
    task.result()
    assert [job["metadata"]["name"] for job in cluster.list("jobs", namespace)] == [task.xcom["job_name"]]
    assert task.xcom["job_name"].startswith(stem)


def test_a_bad_file_spends_no_retry(start_deferred, proxy):
    error = start_deferred(manifest=str(FOLDER / "misspelt.yaml")).failure()
    assert isinstance(error, compat.AirflowFailException)
    assert "minAvailable" in str(error)
    assert "there is no file nowhere.yaml" in str(start_deferred(manifest="nowhere.yaml").failure())
    assert proxy.requests == []


def submitted(capsys, context=(), **arguments):
    operator = VolcanoJobOperator(task_id="job", namespace="ml", **arguments)
    from tests.rig.tasks import TaskInstance

    ti = TaskInstance("job")
    ti.id = "the-same"
    operator.render_template_fields({"ti": ti, "ds": "2026-01-31", **dict(context)})
    capsys.readouterr()
    operator.dry_run()
    printed = capsys.readouterr().out
    return yaml.safe_load(printed[printed.index("apiVersion") :])


def container_of(job):
    return job["spec"]["tasks"][0]["template"]["spec"]["containers"][0]


def variables_of(job):
    """The user's own."""
    entries = container_of(job)["env"]
    return {
        entry["name"]: entry["value"]
        for entry in entries
        if not entry["name"].startswith(("AIRFLOW_", "PYTHONUNB"))
    }


def test_file_text_and_dict_give_the_same_job(capsys, tmp_path):
    manifest = vcjob(role("worker", "echo {{ ds }} ${#word}"))
    (path := tmp_path / "job.yaml").write_text(yaml.safe_dump(manifest))

    jobs = [submitted(capsys, manifest=form) for form in (str(path), path, path.read_text(), manifest)]
    assert all(job == jobs[0] for job in jobs)
    assert container_of(jobs[0])["command"][2] == "echo 2026-01-31 ${#word}"
    assert manifest == vcjob(role("worker", "echo {{ ds }} ${#word}"))


def test_values_stay_text_and_are_rendered_once(capsys):
    env = {"TWICE": "{{ text }}", "YAML": "{a: 1}", "LINE": "{{ ds }}\n"}
    job = submitted(
        capsys, {"text": "{{ ds }}"}, image="busybox:1.36", cmds=["cat", "config.yaml"], env_vars=env
    )
    assert container_of(job)["command"] == ["cat", "config.yaml"]
    assert variables_of(job) == {"TWICE": "{{ ds }}", "YAML": "{a: 1}", "LINE": "2026-01-31\n"}


def test_a_role_that_tasks_share_is_rendered_for_each(capsys):
    shared = Role("worker", cmds=["echo", "{{ ds }}"])
    for day in ("monday", "tuesday"):
        job = submitted(capsys, {"ds": day}, image="busybox:1.36", roles=[shared])
        assert container_of(job)["command"] == ["echo", day]


def test_a_jinja_error_names_the_file_and_line(capsys, tmp_path):
    (path := tmp_path / "job.yaml").write_text("kind: Job\nspec: {{ .Values.spec }}\n")
    with pytest.raises(compat.AirflowFailException, match=r"job\.yaml, line 2"):
        submitted(capsys, manifest=path)


@pytest.fixture
def with_companions(cluster):
    name = fresh_name("counting")
    yield (FOLDER / "companions.yaml").read_text().replace("counting", name), name
    wait_until(lambda: cluster.get("queues", name))
    cluster.delete("queues", name)


@pytest.mark.rights("companions", "queues")
def test_a_config_map_dies_with_the_job_and_the_queue_stays(
    start_deferred, with_companions, cluster, namespace
):
    task = start_deferred(manifest=with_companions[0])
    task.result()
    assert "] hello" in task.log
    wait_until(lambda: cluster.get("configmaps", "settings-tally", namespace) is None)
    assert cluster.get("queues", with_companions[1])


@pytest.mark.rights("companions", "queues")
def test_a_config_map_that_was_there_is_not_taken_over(start_deferred, with_companions, cluster, namespace):
    theirs = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "settings-tally"}}
    before = cluster.create({**theirs, "data": {"GREETING": "theirs"}}, namespace)
    task = start_deferred(manifest=with_companions[0])
    task.result()
    assert any("exists already" in text for text in task.warnings)
    assert cluster.get("configmaps", "settings-tally", namespace) == before


def test_a_job_whose_companion_is_refused_is_removed(start_deferred, proxy, cluster, namespace):
    proxy.answer(403, method="POST", path="/configmaps$")
    settings = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "settings"}}
    assert "configmaps" in str(start_deferred(manifest=[settings, vcjob(role("worker", "true"))]).failure())
    wait_until(lambda: cluster.leftovers(namespace) == [])


def test_a_job_template_in_the_cluster_runs(start_deferred, cluster, namespace):
    template = {
        "apiVersion": "flow.volcano.sh/v1alpha1",
        "kind": "JobTemplate",
        "metadata": {"name": "nightly"},
    }
    cluster.create({**template, "spec": vcjob(role("worker", "echo templated"))["spec"]}, namespace)
    task = start_deferred(job_template="nightly")
    task.result()
    assert "] templated" in task.log
    assert "no JobTemplate" in str(start_deferred(job_template="weekly").failure())


def test_jinja_works_in_the_clients_model_objects(capsys):
    from kubernetes.client import V1EnvVar

    job = submitted(capsys, image="busybox:1.36", env_vars=[V1EnvVar(name="DAY", value="{{ ds }}")])
    assert variables_of(job) == {"DAY": "2026-01-31"}


def test_a_dry_run_masks_a_secret_of_many_lines(capsys):
    compat.redact.__globals__["_secrets_masker"]().add_mask(key := "BEGIN KEY\nc2VjcmV0")
    assert variables_of(submitted(capsys, image="busybox:1.36", env_vars={"KEY": key})) == {"KEY": "***"}


def test_a_built_job_ends_with_base_while_another_container_runs(start_deferred):
    shipper = {"name": "shipper", "image": "busybox:1.36", "command": ["sh", "-c", "echo up; sleep 300"]}
    pod = {"terminationGracePeriodSeconds": 1, "containers": [{"name": "base"}, shipper]}
    task = start_deferred(image="busybox:1.36", cmds=["sh", "-c", "sleep 1; echo finished"], pod_template=pod)
    task.result()
    assert "] finished" in task.log
    assert "/shipper] up" in task.log


PARAMS = {"version": "1.10", "json": '{"lr": 1e-3}', "words": ["a", "1.10"], "count": 2, "nothing": None}


def natively(capsys, **arguments):
    dag = compat.DAG("native", schedule=None, render_template_as_native_obj=True)
    return submitted(capsys, {"params": PARAMS}, dag=dag, **arguments)


def test_with_native_rendering_text_fields_stay_text(capsys):
    job = natively(
        capsys,
        image="busybox:1.36",
        arguments=[
            "{{ params.json }}",
            '{"n": {{ params.count }}}',
            "'{{ params.version }}'",
            "{{ params.count }}",
        ],
        env_vars={
            "V": "{{ params.version }}",
            "J": "{{ params.words | tojson }}",
            "N": "{{ params.nothing }}",
        },
        labels={"version": "{{ params.version }}"},
        replicas="{{ params.count }}",
    )
    env = {each["name"]: each.get("value") for each in container_of(job)["env"]}
    assert container_of(job)["args"] == ['{"lr": 1e-3}', '{"n": 2}', "'1.10'", "2"]
    assert (env["V"], env["J"], "N" in env) == ("1.10", '["a", "1.10"]', False)
    assert (job["metadata"]["labels"]["version"], job["spec"]["tasks"][0]["replicas"]) == ("1.10", 2)


@pytest.mark.parametrize("template", ["{{ params.words }}", "['a', '{{ params.version }}']"])
def test_with_native_rendering_a_template_for_a_whole_list_gives_one(capsys, template):
    overrides = {"spec": {"tasks": [{"name": "worker", "template": {"spec": {"containers": []}}}]}}
    overrides["spec"]["tasks"][0]["template"]["spec"]["containers"] = [{"name": "base", "args": template}]
    for given in (
        {"arguments": template},
        {"roles": [Role("w", arguments=template)]},
        {"overrides": overrides},
    ):
        assert container_of(natively(capsys, image="busybox:1.36", **given))["args"] == ["a", "1.10"]


def test_with_native_rendering_a_manifest_is_read_as_it_is_written(capsys, tmp_path):
    job = vcjob(role("worker", "true"))
    container_of(job)["args"] = ["@"]
    text = json.dumps(job).replace('"@"', "{{ params.version }}")
    (tmp_path / "job.json").write_text(text)
    for manifest in (text, tmp_path / "job.json"):
        assert container_of(natively(capsys, manifest=manifest))["args"] == ["1.10"]


def test_with_native_rendering_a_function_gets_pythons_values():
    from airflow_volcano.decorators.volcano import VolcanoFunctionOperator

    def train(rate, version):
        return rate, version

    operator = VolcanoFunctionOperator(
        task_id="train",
        dag=compat.DAG("native", schedule=None, render_template_as_native_obj=True),
        python_callable=train,
        op_args=["{{ params.json }}"],
        op_kwargs={"version": "{{ params.version }}"},
        image="python:3.11-slim",
    )
    operator.render_template_fields({"params": PARAMS})
    assert (list(operator.op_args), operator.op_kwargs) == ([{"lr": 0.001}], {"version": 1.1})


@pytest.mark.tiers("apiserver", "kubeconfig")
@pytest.mark.rights("companions")
def test_rights_and_device_claims_are_created_as_the_jobs_own(start_deferred, cluster, namespace):
    rbac, devices = "rbac.authorization.k8s.io", "resource.k8s.io/v1"
    claim = {"devices": {"requests": [{"name": "gpu", "exactly": {"deviceClassName": "gpu", "count": 2}}]}}
    binding = {
        "roleRef": {"apiGroup": rbac, "kind": "Role", "name": "extra"},
        "subjects": [{"kind": "ServiceAccount", "name": "default"}],
    }
    rules = [{"apiGroups": [""], "resources": ["pods"], "verbs": ["list"]}]
    companions = [
        {"apiVersion": f"{rbac}/v1", "kind": "Role", "rules": rules},
        {"apiVersion": f"{rbac}/v1", "kind": "RoleBinding", **binding},
        {"apiVersion": devices, "kind": "ResourceClaim", "spec": claim},
        {"apiVersion": devices, "kind": "ResourceClaimTemplate", "spec": {"spec": claim}},
    ]
    manifest = [vcjob(role("worker", "true")), *({**c, "metadata": {"name": "extra"}} for c in companions)]

    task = start_deferred(manifest=manifest, on_finish_action="keep_job")

    task.result()
    for each in companions:
        found = cluster.get(f"{each['kind'].lower()}s", "extra", namespace)
        assert [owner["uid"] for owner in found["metadata"]["ownerReferences"]] == [task.xcom["job_uid"]]
