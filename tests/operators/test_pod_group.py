"""VolcanoPodGroup, with each task in a thread. tests/live/test_pod_groups.py has it under a scheduler."""

import json
import subprocess
import sys
from types import SimpleNamespace

import pytest
from airflow.providers.cncf.kubernetes.operators.job import KubernetesJobOperator
from airflow.providers.cncf.kubernetes.operators.pod import KubernetesPodOperator
from kubernetes import client as k8s

from airflow_volcano import VolcanoPodGroup, compat
from airflow_volcano.errors import SpecError
from tests.rig.cluster import fresh_name, wait_until
from tests.rig.objects import GROUP, await_phase, pod, pod_group
from tests.rig.tasks import Try

pytestmark = pytest.mark.rights("pod-groups")
STOCK = {"kubernetes_conn_id": "volcano_default", "image": "busybox:1.36"}


def asks(**requests):
    return k8s.V1ResourceRequirements(requests=requests)


def member(task_id="a", operator=KubernetesPodOperator, **arguments):
    defaults = {"cmds": ["echo", "at work"], "container_resources": asks(cpu="10m")}
    return operator(task_id=task_id, **STOCK | defaults | arguments)


@pytest.fixture
def dag():
    with compat.DAG("tests", schedule=None) as dag:
        yield dag


class Gang:
    """Runs the tasks of the group `gang`, and hands on the setup's XCom as Airflow would."""

    def __init__(self, dag, cluster, namespace):
        self.dag, self.cluster, self.namespace = dag, cluster, namespace

    def start(self, task_id, arguments=(), **instance):
        operator = self.dag.get_task(f"gang.{task_id}").prepare_for_execution()
        vars(operator).update(arguments)
        context = {"dag": self.dag, "run_id": "manual__1", "params": {"cpu": "30m"}}
        # Each start is another try, which Airflow 2 tells by the DAG run and Airflow 3 by the task instance.
        context["dag_run"] = SimpleNamespace(id=fresh_name("run"))
        return Try(operator, context, **instance)

    def create(self, **instance):
        (setup := self.start("create", **instance)).result()
        self.name = setup.xcom["pod_group_name"]
        assert setup.xcom["pod_group_namespace"] == self.namespace
        return self.cluster.get("podgroups", self.name, self.namespace)

    def work(self, task_id):
        return self.start(task_id, {"annotations": {GROUP: self.name}, "startup_check_interval_seconds": 0.2})

    def delete(self):
        return self.start("delete", {"namespace": self.namespace})


@pytest.fixture
def gang(dag, cluster, namespace, connection):
    return Gang(dag, cluster, namespace)


def test_stock_pod_operators_start_all_together_or_not_at_all(gang, cluster, namespace):
    with VolcanoPodGroup("gang"):
        for name in "abc":
            member(name)
    gang.create()
    early = [gang.work("a"), gang.work("b")]
    wait_until(lambda: len(cluster.list("pods", namespace)) == 2)
    # The scheduler has placed a later pod, so it has seen these two and passed them over.
    cluster.create(pod_group("single", cpu="10m", members=1), namespace)
    cluster.create(pod("witness", "single", cpu="10m"), namespace)
    await_phase(cluster, "pods", "witness", namespace, "Succeeded")
    placed = [
        each["metadata"]["name"] for each in cluster.list("pods", namespace) if "nodeName" in each["spec"]
    ]
    assert placed == ["witness"]

    for task in (*early, gang.work("c")):
        task.result()
    gang.delete().result()
    assert cluster.leftovers(namespace) == ["pods/witness", "podgroups/single"]


def test_the_size_counts_every_instance_as_admission_will(gang, cluster, namespace, queue):
    limit = {"type": "Container", "defaultRequest": {"cpu": "5m", "memory": "8Mi"}}
    cluster.create(
        {"apiVersion": "v1", "kind": "LimitRange", "metadata": {"name": "l"}, "spec": {"limits": [limit]}},
        namespace,
    )
    runtime = {"apiVersion": "node.k8s.io/v1", "kind": "RuntimeClass", "metadata": {"name": fresh_name("vm")}}
    cluster.create({**runtime, "handler": "runc", "overhead": {"podFixed": {"cpu": "7m"}}})
    heavy = k8s.V1Container(
        name="init", image="x", resources=k8s.V1ResourceRequirements(limits={"cpu": "40m"})
    )
    with VolcanoPodGroup("gang", queue_name=(name := queue()), network_topology={"mode": "soft"}):
        member("init", init_containers=[heavy])
        member("templated", container_resources=asks(cpu="{{ params.cpu }}"))
        member(
            "vm",
            container_resources=None,
            pod_template_dict={
                "spec": {"runtimeClassName": runtime["metadata"]["name"], "containers": [{"name": "base"}]}
            },
        )
        member("job", KubernetesJobOperator, parallelism=5, completions=2)
        KubernetesPodOperator.partial(task_id="grid", **STOCK).expand(
            container_resources=[asks(cpu="1m"), asks(cpu="2m")], arguments=[["x"], ["y"]]
        )
        KubernetesPodOperator.partial(task_id="rows", **STOCK).expand_kwargs(
            [{"container_resources": asks(cpu="3m")}]
        )
    try:
        spec = gang.create()["spec"]
    finally:
        cluster.delete("runtimeclasses", runtime["metadata"]["name"])
    assert (spec["minMember"], spec["queue"], spec["networkTopology"]["mode"]) == (10, name, "soft")
    assert spec["minResources"] == {"cpu": f"{40 + 30 + 12 + 20 + 6 + 3}m", "memory": "80Mi"}
    gang.delete().result()


def test_members_that_could_not_read_a_pasted_kubeconfig_are_refused(gang, proxy, monkeypatch):
    extra = {"secret_kube_config": proxy.kubeconfig.read_text()}
    monkeypatch.setenv("AIRFLOW_CONN_VOLCANO_DEFAULT", json.dumps({"conn_type": "volcano", "extra": extra}))
    with VolcanoPodGroup("gang"):
        member()
    assert "gang.a can't read the kubeconfig" in str(gang.start("create").failure())
    assert not proxy.seen("POST", "/podgroups$")


def test_decorated_functions_are_members_too(gang):
    with VolcanoPodGroup("gang"):

        @compat.task.kubernetes(container_resources=asks(cpu="10m"), **STOCK)
        def score(shard):
            return shard

        score(0)
        score.override(task_id="mapped").expand(shard=[1, 2])
    spec = gang.create()["spec"]
    assert (spec["minMember"], spec["minResources"]) == (3, {"cpu": "30m"})
    gang.delete().result()


@pytest.fixture
def full_queue(cluster, namespace, queue):
    name = queue(capability={"cpu": "20m"})
    cluster.create(pod_group("hog", name, cpu="20m"), namespace)
    await_phase(cluster, "podgroups", "hog", namespace, "Inqueue")
    return name


def test_the_setup_waits_for_the_queue_and_says_who_holds_it(
    gang, cluster, namespace, full_queue, deferrable
):
    with VolcanoPodGroup("gang", queue_name=full_queue, deferrable=deferrable):
        member()
    setup = gang.start("create")
    setup.wait_for(f"held by PodGroup {namespace}/hog: cpu 20m")
    assert not setup.done
    assert (setup.trigger is not None) == deferrable
    cluster.delete("podgroups", "hog", namespace)
    setup.result()
    gang.delete().result()
    assert cluster.leftovers(namespace) == []


def test_a_setup_that_times_out_leaves_no_group(gang, cluster, namespace, full_queue, deferrable):
    with VolcanoPodGroup("gang", deferrable=deferrable, queue_name=full_queue, schedule_timeout_seconds=0.5):
        member()
    assert gang.start("create").failure().code == "schedule-timeout"
    assert cluster.leftovers(namespace) == ["podgroups/hog"]


def test_a_setup_that_is_killed_leaves_no_group(gang, cluster, namespace, full_queue, deferrable):
    with VolcanoPodGroup("gang", deferrable=deferrable, queue_name=full_queue):
        member()
    setup = gang.start("create")
    setup.wait_for("is Pending")
    setup.kill()
    assert cluster.leftovers(namespace) == ["podgroups/hog"]
    assert deferrable or setup.failure().code == "killed"


def test_a_later_try_replaces_the_group_even_if_a_reply_is_lost(gang, cluster, namespace, proxy):
    with VolcanoPodGroup("gang"):
        member()
    first = gang.create()["metadata"]["name"]
    lost = proxy.lose_reply(method="POST", path="/podgroups$")
    gang.create()
    assert (lost.hits, cluster.leftovers(namespace)) == (1, [f"podgroups/{gang.name}"])
    assert gang.name != first


def test_the_group_goes_only_after_a_pod_that_outlived_its_task(gang, cluster, namespace, proxy):
    with VolcanoPodGroup("gang"):
        member()
    gang.create()
    stray = pod("stray", gang.name, "sleep 600", cpu="10m")
    stray["metadata"]["finalizers"] = ["example.com/slow"]
    stray["spec"]["nodeSelector"] = {"example.com/absent": "true"}
    cluster.create(stray, namespace)
    cluster.create(pod_group("theirs", cpu="10m"), namespace)
    teardown = gang.delete()
    teardown.wait_for(lambda: proxy.seen(method="DELETE", path="/stray$"))
    looks = len(proxy.seen(path="/pods$"))
    try:
        teardown.wait_for(lambda: len(proxy.seen(path="/pods$")) > looks + 1)
        assert cluster.get("podgroups", gang.name, namespace)
    finally:
        cluster.patch("pods", "stray", namespace, {"metadata": {"finalizers": None}})
    teardown.result()
    assert cluster.leftovers(namespace) == ["podgroups/theirs"]


def test_a_kubernetes_job_that_outlived_its_task_goes_with_its_pods(gang, cluster, namespace):
    with VolcanoPodGroup("gang"):
        member(operator=KubernetesJobOperator)
    gang.create()
    stray = pod("stray", gang.name, "sleep 600", cpu="10m")
    template = {"metadata": {"annotations": {GROUP: gang.name}}, "spec": stray["spec"]}
    header = {"apiVersion": "batch/v1", "kind": "Job"}
    job = cluster.create({**header, "metadata": {"name": "j"}, "spec": {"template": template}}, namespace)
    if cluster.tier != "kubeconfig":  # No controller makes its pod.
        stray["metadata"]["ownerReferences"] = [{**header, "name": "j", "uid": job["metadata"]["uid"]}]
        cluster.create(stray, namespace)
    wait_until(lambda: cluster.list("pods", namespace))
    gang.delete().result()
    assert cluster.list("batchjobs", namespace) == cluster.list("podgroups", namespace) == []


def test_pods_that_were_to_be_kept_on_a_kill_are_waited_for(gang, cluster, namespace, proxy):
    with VolcanoPodGroup("gang"):
        member().on_kill_action = "keep_pod"
    gang.create()
    cluster.create(pod("kept", gang.name, "sleep 600", cpu="10m"), namespace)
    teardown = gang.delete()
    teardown.wait_for(lambda: len(proxy.seen(path="/pods$")) > 2)
    assert not proxy.seen(method="DELETE")
    cluster.delete("pods", "kept", namespace)
    teardown.result()
    assert cluster.leftovers(namespace) == []


def test_a_dependency_of_one_member_alone_is_refused(gang):
    with VolcanoPodGroup("gang"):
        first = member()
    compat.task(task_id="prepare")(lambda: None)() >> first
    assert "gang.a waits for prepare, but the rest of its gang doesn't" in str(gang.start("create").failure())


def two_namespaces():
    member("a"), member("b", namespace="elsewhere")


def too_many_tasks():
    KubernetesPodOperator.partial(task_id="a", **STOCK).expand(arguments=[["x"]] * 17)


def one_at_a_time():
    KubernetesPodOperator.partial(task_id="a", max_active_tis_per_dag=1, **STOCK).expand(name=["x", "y"])


def replaced_annotations():
    KubernetesPodOperator.partial(task_id="a", **STOCK).expand_kwargs([{"annotations": {}}], strict=False)


@pytest.mark.parametrize(
    ("members", "arguments", "cause"),
    [
        (two_namespaces, {}, "A gang lives in one namespace"),
        (too_many_tasks, {}, "needs 17 tasks to run at once, but the DAG's max_active_tasks is 16"),
        (one_at_a_time, {}, "max_active_tis_per_dag of gang.a is 1"),
        (replaced_annotations, {}, "would start outside the gang"),
        (member, {"queue_name": "absent"}, "the cluster has no queue 'absent'"),
        (member, {"priority_class_name": "absent"}, "the cluster has no PriorityClass 'absent'"),
    ],
)
def test_a_gang_that_could_never_start_is_refused(gang, cluster, namespace, members, arguments, cause):
    with VolcanoPodGroup("gang", **arguments):
        members()
    error = gang.start("create").failure()
    assert isinstance(error, compat.AirflowFailException)
    assert cause in str(error)
    assert cluster.leftovers(namespace) == []


@pytest.mark.parametrize(
    ("members", "arguments", "cause"),
    [
        (lambda: None, {}, "holds no KubernetesPodOperator task"),
        (lambda: member("a") >> member("b"), {}, "gang.b waits for gang.a"),
        (lambda: member(schedulername="default-scheduler"), {}, "has schedulername 'default-scheduler'"),
        (lambda: member(annotations={GROUP: "other"}), {}, "is in another PodGroup already"),
        (
            lambda: KubernetesPodOperator.partial(task_id="a").expand(annotations=[{}]),
            {},
            "mapped over annot",
        ),
        (member, {"network_topology": {"mode": "firm"}}, "network_topology.mode"),
        (member, {"queue_name": "Big Queue"}, "queue_name"),
    ],
)
def test_a_mistake_is_named_when_the_dag_is_parsed(dag, members, arguments, cause):
    with pytest.raises(SpecError, match=cause), VolcanoPodGroup("gang", **arguments):
        members()


def test_the_tasks_are_wired_as_setup_and_teardown(dag):
    before, after = (compat.task(task_id=name)(lambda: [["x"]])() for name in ("before", "after"))
    shared = {"team": "ml"}
    with VolcanoPodGroup("gang") as group:
        plain = member(annotations=shared)
        KubernetesJobOperator.partial(task_id="b", **STOCK).expand(arguments=before)
    group >> after
    create, delete = dag.get_task("gang.create"), dag.get_task("gang.delete")
    assert (create.is_setup, delete.is_teardown, delete.on_failure_fail_dagrun) == (True, True, False)
    assert create.upstream_task_ids == {"before"}
    assert delete.upstream_task_ids == {"gang.create", "gang.a", "gang.b"}
    assert after.operator.upstream_task_ids == {"gang.a", "gang.b"}, "the teardown hides no failure"
    assert (plain.annotations.keys(), shared) == ({"team", GROUP}, {"team": "ml"})
    assert dag.get_task("gang.b").partial_kwargs["wait_until_job_complete"]


@pytest.mark.slow
def test_importing_these_operators_loads_no_client():
    program = """
import sys
from airflow_volcano import compat
compat.BaseOperator, compat.BaseSensorOperator, compat.TaskGroup
before = set(sys.modules)
from airflow_volcano import VolcanoJobSensor, VolcanoPodGroup, VolcanoQueueOperator, VolcanoSweepOperator
heavy = ("kubernetes", "aiohttp", "airflow_volcano.lifecycle", "airflow_volcano.cluster")
print([name for name in set(sys.modules) - before if name.startswith(heavy)])
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True).splitlines()[-1] == "[]"
