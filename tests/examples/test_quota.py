"""Pod groups, queues and the sweep, through real Airflow. It runs one task at a time here."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from airflow_volcano.spec.identity import Identity
from tests.rig.cluster import fresh_name
from tests.rig.objects import await_phase, pod_group, vcjob

pytestmark = pytest.mark.rights("pod-groups", "queues")

HEADER = """
from airflow.providers.cncf.kubernetes.operators.pod import KubernetesPodOperator
from airflow_volcano import *
from airflow_volcano import compat

STOCK = dict(kubernetes_conn_id="volcano_default", image="busybox:1.36", startup_check_interval_seconds=1)
"""


@pytest.fixture
def run_source(run_dag, tmp_path):
    def run_source(dag_id, body):
        opening = f"with compat.DAG({dag_id!r}, schedule=None) as dag:"
        (file := tmp_path / f"{dag_id}.py").write_text(HEADER + opening + body)
        return run_dag(file)

    return run_source


@pytest.mark.slow
def test_room_for_one(run_dag, cluster, namespace):
    try:
        run = run_dag("room_for_one", conf={"seconds": 0})
    finally:
        cluster.delete("queues", "room-for-one")
    assert run.states == dict.fromkeys(["queue", "red", "blue"], "success")
    assert run.xcom["blue"]["job_summary"]["queue"] == "room-for-one"
    assert cluster.leftovers(namespace) == []


def test_pod_group(run_dag, cluster, namespace):
    run = run_dag("pod_group", conf={"ranks": 1})
    assert run.states == dict.fromkeys(["plan", "gang.create", "gang.rank[0]", "gang.delete"], "success")
    assert "for 1 pod with cpu 50m, memory 32Mi" in run.log
    assert cluster.leftovers(namespace) == []


@pytest.mark.slow
def test_a_teardown_that_works_does_not_hide_a_failed_member(run_source, cluster, namespace):
    body = """
    with VolcanoPodGroup("gang"):
        KubernetesPodOperator(task_id="bad", cmds=["false"], **STOCK)
"""
    run = run_source("red_gang", body)
    assert run.states == {"gang.create": "success", "gang.bad": "failed", "gang.delete": "success"}
    assert run.state == "failed"
    assert cluster.leftovers(namespace) == []


@pytest.mark.slow
def test_members_that_request_nothing_are_given_a_request(run_source, cluster, namespace):
    body = """
    with VolcanoPodGroup("gang"):
        rows = KubernetesPodOperator.partial(task_id="row", on_finish_action="keep_pod", **STOCK)
        rows.expand(cmds=[["true"]])
    with VolcanoPodGroup("other"):
        KubernetesPodOperator(task_id="plain", cmds=["true"], on_finish_action="keep_pod", **STOCK)
"""
    assert run_source("bare", body).state == "success"
    pods = cluster.list("pods", namespace)
    given = {"requests": {"ephemeral-storage": "1Mi"}}
    assert [pod["spec"]["containers"][0]["resources"] for pod in pods] == [given, given]
    assert all(pod["metadata"]["annotations"]["karpenter.sh/do-not-disrupt"] == "true" for pod in pods)


@pytest.mark.slow
def test_a_gang_is_sized_from_results_which_stay_text(run_source, cluster, namespace):
    body = """
    @compat.task
    def commands(count):
        return [["echo", "{{ no.jinja }}"]] * count

    with VolcanoPodGroup("one"):
        KubernetesPodOperator.partial(task_id="row", **STOCK).expand(cmds=commands(1))
        KubernetesPodOperator.partial(task_id="never", **STOCK).expand_kwargs(commands(0))
    with VolcanoPodGroup("none"):
        KubernetesPodOperator.partial(task_id="row", **STOCK).expand(cmds=commands(0))
"""
    run = run_source("sized", body)
    assert (run.state, run.states["one.row[0]"], run.states["none.create"]) == (
        "success",
        "success",
        "skipped",
    )
    assert "for 1 pod with no requests" in run.log
    assert cluster.leftovers(namespace) == []


@pytest.mark.slow
def test_each_instance_of_a_mapped_task_group_has_its_own_gang(run_source, cluster, namespace):
    body = """
    @compat.task
    def words(word):
        return ["echo", word]

    try:
        from airflow.sdk import task_group
    except ImportError:
        from airflow.decorators import task_group

    @task_group
    def each(word):
        with VolcanoPodGroup("gang"):
            KubernetesPodOperator(task_id="say", cmds=words(word), **STOCK)

    each.expand(word=["left", "right"])
"""
    run = run_source("two_gangs", body)
    assert set(run.states.values()) == {"success"}
    assert len({run.xcom[f"each.gang.create[{index}]"]["pod_group_name"] for index in (0, 1)}) == 2
    assert cluster.leftovers(namespace) == []


@pytest.mark.slow
def test_the_sweep_takes_airflows_word_in_a_task_and_on_the_command_line(
    run_source, runner, cluster, namespace
):
    dag_id = fresh_name("swept").replace("-", "_")

    def plant(make, name, *arguments, dag_id=dag_id):
        identity = Identity("default", dag_id, "train", "run that was deleted", -1, 1, 0)
        cluster.create(
            make(name, *arguments, labels=identity.labels, annotations=identity.annotations), namespace
        )

    plant(vcjob, "stranger", "sleep 600", dag_id="of_another_airflow")
    plant(vcjob, "forgotten", "true")
    plant(pod_group, "idle", "default", "10m")
    await_phase(cluster, "jobs", "forgotten", namespace, "Completed")
    await_phase(cluster, "podgroups", "idle", namespace, "Inqueue")
    body = """
    def kept(task_id):
        job = {"image": "busybox:1.36", "cmds": ["true"], "on_finish_action": "keep_job"}
        return VolcanoJobOperator(task_id=task_id, **job)

    (
        kept("early")
        >> VolcanoSweepOperator(task_id="patient", delete=True)
        >> VolcanoSweepOperator(task_id="eager", older_than="0", delete=True)
        >> kept("late")
    )
"""
    run = run_source(dag_id, body)
    early, late = (run.xcom[task]["job_name"] for task in ("early", "late"))
    patient, eager = (
        {finding["name"]: finding["action"] for finding in run.xcom[task]["return_value"]}
        for task in ("patient", "eager")
    )
    assert patient == dict.fromkeys([early, "forgotten", "idle", "stranger"], "left")
    assert eager == {early: "deleted", **dict.fromkeys(["forgotten", "idle", "stranger"], "left")}

    command = [Path(sys.executable).with_name("airflow-volcano"), "sweep", "--older-than", "0", "--delete"]
    command.append("--include-unowned")
    env = {**os.environ, "AIRFLOW_HOME": str(runner.dags.parent)}
    said = subprocess.check_output(command, env=env, text=True)
    assert f"deleted: Job {namespace}/{late}, holding nothing" in said
    assert f"deleted: PodGroup {namespace}/idle" in said
    assert "this Airflow has no run of that DAG" in said
    assert [job["metadata"]["name"] for job in cluster.list("jobs", namespace)] == ["stranger"]
