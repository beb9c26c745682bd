"""Gangs of stock operators, queues and the sweep, where a scheduler runs tasks side by side."""

import signal
from contextlib import contextmanager

import pytest

from airflow_volcano.cli.examples import EXAMPLE_DAGS
from tests.live.rig import FINAL
from tests.live.scene import TASK, eventually
from tests.rig.cluster import fresh_name

pytestmark = [pytest.mark.live, pytest.mark.timeout(1500)]

GANG = """
from airflow.providers.cncf.kubernetes.operators.job import KubernetesJobOperator
from airflow.providers.cncf.kubernetes.operators.pod import KubernetesPodOperator
from airflow_volcano import VolcanoPodGroup, compat

STOCK = dict(kubernetes_conn_id="volcano_default", image="busybox:1.36", startup_timeout_seconds=900)

with compat.DAG("gang_dag", schedule=None), VolcanoPodGroup("gang"):
"""
SLEEP = ["sh", "-c", "trap 'exit 143' TERM; sleep 900 & wait"]
TWO = f"""
    KubernetesPodOperator(task_id="a", cmds={SLEEP}, **STOCK)
    KubernetesPodOperator(task_id="b", cmds={SLEEP}, **STOCK)
"""


@contextmanager
def running(scene, source, dag_id="gang_dag", conf=None):
    """Runs a DAG under the scene's own name, in a namespace that has the features' rights."""
    namespace = scene.cluster.make_namespace("pod-groups", "queues")
    try:
        extra = {"kube_config_path": str(scene.proxy.kubeconfig), "namespace": namespace}
        scene.rest.add_connection(scene.dag_id, extra)
        source = source.replace('"volcano_default"', repr(scene.dag_id))
        defaults = {"volcano_conn_id": scene.dag_id}
        source = source.replace(f'DAG("{dag_id}",', f"DAG({scene.dag_id!r}, default_args={defaults},")
        scene.rest.add_dag(scene.dag_id, source)
        eventually(lambda: scene.rest.has_dag(scene.dag_id))
        yield scene.rest.trigger(scene.dag_id, conf=conf), namespace
        assert scene.cluster.leftovers(namespace) == []
    except AssertionError:
        for path, log in scene.rest.airflow.task_logs(scene.dag_id).items():
            scene.story.append(f"{path}:\n{log[-2500:]}")
        raise
    finally:
        scene.cluster.drop_namespace(namespace)


def ended(run, task_id):
    return eventually(lambda: (state := run.status(task_id).state) in FINAL and state, 600)


def run_ended(run):
    return eventually(lambda: (state := run.state) in FINAL and state, 600)


def during(run, condition):
    eventually(lambda: run.state in FINAL or condition(), 600)
    assert run.state not in FINAL, "The run ended too soon."


def phases(scene, namespace):
    return [pod["status"]["phase"] for pod in scene.cluster.list("pods", namespace)]


def test_mapped_pods_start_all_together_or_not_at_all(scene):
    pool = fresh_name("pool")
    settings = {"name": pool, "include_deferred": False}
    scene.rest.call("POST", "/pools", json={**settings, "slots": 2})
    source = (EXAMPLE_DAGS / "pod_group.py").read_text()
    source = source.replace('task_id="rank",', f'task_id="rank", pool={pool!r}, startup_timeout_seconds=900,')
    with running(scene, source, "pod_group") as (run, namespace):

        def passed_over():
            pods = scene.cluster.list("pods", namespace)
            assert not any("nodeName" in pod["spec"] for pod in pods)
            return len(pods) == 2 and all(pod["status"].get("conditions") for pod in pods)

        during(run, passed_over)
        assert [group["spec"]["minMember"] for group in scene.cluster.list("podgroups", namespace)] == [3]
        scene.rest.call("PATCH", f"/pools/{pool}", json={**settings, "slots": 3})
        assert (run_ended(run), ended(run, "gang.delete")) == ("success", "success")
        eventually(lambda: "at work: rank 2 of 3" in run.log("gang.rank", map_index=2), 60)


def test_a_killed_worker_and_a_marked_task_leave_nothing_and_a_red_run(scene):
    with running(scene, GANG + TWO) as (run, namespace):
        during(run, lambda: phases(scene, namespace) == ["Running"] * 2)
        assert run.signal_worker("gang.a", signal.SIGKILL)
        run.mark("gang.b", "failed")
        assert (ended(run, "gang.delete"), run_ended(run)) == ("success", "failed")
        eventually(lambda: "still runs although its task has ended" in run.log("gang.delete"), 60)

        run.clear("gang.create")
        run.clear("gang.a")
        eventually(lambda: run.status("gang.create")[:2] == ("failed", 2))
        eventually(lambda: "Clear the whole VolcanoPodGroup" in run.log("gang.create", 2), 60)


def test_a_setup_that_runs_again_spares_members_that_still_run(scene):
    with running(scene, GANG + TWO) as (run, namespace):
        during(run, lambda: phases(scene, namespace) == ["Running"] * 2)
        run.clear("gang.create")
        eventually(lambda: run.status("gang.create")[:2] == ("failed", 2))
        eventually(lambda: "won't start again" in run.log("gang.create", 2), 60)
        # A stock operator that fails deletes its own pod, through the same proxy.
        ours = [request.method for request in scene.proxy.seen() if "airflow-volcano" in request.agent]
        assert "POST" in ours
        assert "DELETE" not in ours
        run.mark_run("failed")
        scene.cluster.delete("pods", None, namespace)
        scene.cluster.delete("podgroups", None, namespace)
        eventually(lambda: not scene.cluster.leftovers(namespace))


def test_a_run_that_is_marked_failed_is_torn_down(scene):
    with running(scene, GANG + TWO) as (run, namespace):
        during(run, lambda: phases(scene, namespace) == ["Running"] * 2)
        run.mark_run("failed")
        assert (ended(run, "gang.delete"), run_ended(run)) == ("success", "failed")


@pytest.mark.tiers("kubeconfig")
def test_a_kubernetes_job_and_a_deferred_pod_form_one_gang(scene):
    members = """
    KubernetesJobOperator(task_id="job", cmds=["true"], parallelism=2, discover_pods_retry_number=99, **STOCK)
    # The stock trigger can't take its kubeconfig from a connection while $KUBECONFIG is set.
    extra = "{{ conn[%r].extra_dejson.%s }}"
    KubernetesPodOperator(
        task_id="pod",
        cmds=["true"],
        deferrable=True,
        config_file=extra % ("volcano_default", "kube_config_path"),
        namespace=extra % ("volcano_default", "namespace"),
        **STOCK | {"kubernetes_conn_id": None},
    )
"""
    with running(scene, GANG + members) as (run, _):
        assert (run_ended(run), ended(run, "gang.delete")) == ("success", "success")
        eventually(lambda: "for 3 pods" in run.log("gang.create"), 60)


def test_the_second_job_waits_whole_says_why_and_starts_when_the_first_ends(scene):
    queue = fresh_name("room")
    source = (EXAMPLE_DAGS / "room_for_one.py").read_text().replace("room-for-one", queue)
    with running(scene, source, "room_for_one", conf={"seconds": 900}) as (run, namespace):

        def teams():
            return [pod["metadata"]["labels"]["task_id"] for pod in scene.cluster.list("pods", namespace)]

        during(run, lambda: phases(scene, namespace) == ["Running"] * 3)
        (first,) = set(teams())
        (second,) = {"red", "blue"} - {first}
        holder = f"held by PodGroup {namespace}/{first}-"
        eventually(lambda: f"Queue {queue} is full" in (log := run.log(second)) and holder in log)
        assert teams() == [first] * 3
        run.mark(first, "success")
        eventually(lambda: (teams(), phases(scene, namespace)) == ([second] * 3, ["Running"] * 3))
        run.mark(second, "success")
        eventually(lambda: not scene.cluster.leftovers(namespace))
    scene.cluster.delete("queues", queue)


def test_the_sweep_spares_a_running_task_and_removes_what_its_death_leaves(scene):
    scene.start(deferrable=False)
    scene.followed()
    arguments = {"task_id": "sweep", "volcano_conn_id": scene.dag_id, "older_than": "7d", "delete": True}
    scene.rest.add_dag(
        sweeper := f"{scene.dag_id}-sweep",
        "from airflow_volcano import VolcanoSweepOperator, compat\n"
        f"with compat.DAG({sweeper!r}, schedule=None):\n    VolcanoSweepOperator(**{arguments!r})\n",
    )
    eventually(lambda: scene.rest.has_dag(sweeper))
    early = scene.rest.trigger(sweeper, "early")
    assert ended(early, "sweep") == "success"
    eventually(lambda: "Nothing was left behind" in early.log("sweep"), 60)

    scene.signal_worker()
    assert ended(scene.run, TASK) == "failed"
    assert scene.cluster.leftovers(scene.namespace)
    late = scene.rest.trigger(sweeper, "late")
    assert ended(late, "sweep") == "success"
    eventually(
        lambda: f"2 live pods in queue default. Task {TASK} of DAG {scene.dag_id}" in late.log("sweep"), 60
    )
    scene.nothing_is_left()
