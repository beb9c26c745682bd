"""Real PyTorch on a real cluster of three nodes, with counted GPUs, preemption and shared folders.

NODE_POWER is a command that takes `cut NODE` and `boot NODE`. tests/rig/pytorch.py finds PyTorch.
"""

import os
import random
import re
import shlex
import subprocess
import time
from contextlib import suppress

import pytest

from airflow_volcano.kinds.pods import seconds
from tests.rig.cluster import Refused, wait_until
from tests.rig.jobs import role, vcjob
from tests.rig.pytorch import installed_pytorch

pytestmark = [
    pytest.mark.slow,
    pytest.mark.tiers("kubeconfig"),
    pytest.mark.timeout(3600),
    pytest.mark.skipif("NODE_POWER" not in os.environ, reason="NOT TESTED: $NODE_POWER is not set"),
]

TRAIN = """
import hashlib, json, os, pathlib, time, torch, torch.distributed as dist

dist.init_process_group("gloo")
rank, recovery = dist.get_rank(), int(os.environ["AIRFLOW_VOLCANO_RECOVERY"])
folder = pathlib.Path("/shared", os.environ["AIRFLOW_VOLCANO_TASK_KEY"])
folder.mkdir(exist_ok=True)
torch.manual_seed(0)
model = torch.nn.Sequential(torch.nn.Linear(8, 16), torch.nn.Tanh(), torch.nn.Linear(16, 1))
optimizer, start = torch.optim.SGD(model.parameters(), lr=0.05, momentum=0.9), 0
if (folder / "last.pt").exists():
    start, weights, momentum = torch.load(folder / "last.pt")
    model.load_state_dict(weights), optimizer.load_state_dict(momentum)
parallel = torch.nn.parallel.DistributedDataParallel(model)
for step in range(start, 400):
    if rank == 1 and pathlib.Path(f"/shared/hang-{recovery}").exists():
        time.sleep(3600)
    x = torch.randn(32, 8, generator=torch.Generator().manual_seed(step * 10 + rank))
    loss = (parallel(x).squeeze() - x.sin().sum(1)).square().mean()
    optimizer.zero_grad(), loss.backward(), optimizer.step()
    if rank == 0 and step % 5 == 4:
        torch.save((step + 1, model.state_dict(), optimizer.state_dict()), folder / f"{recovery}.pt")
        (folder / f"{recovery}.pt").replace(folder / "last.pt")
        print(f"run {recovery} step {step + 1} loss={loss.item():.4f}", flush=True)
    if rank == 0:
        print(f"::volcano::progress step={step + 1} total=400", flush=True)
    time.sleep(float(os.environ["PAUSE"]) * (recovery < 4))
if rank == 0:
    data = b"".join(each.detach().numpy().tobytes() for each in model.parameters())
    pathlib.Path("/airflow/xcom/return.json").write_text(json.dumps(hashlib.sha256(data).hexdigest()))
dist.destroy_process_group()
"""
STUMBLE = """
import os, socket, torch, torch.distributed as dist

dist.init_process_group("gloo")
for step in range(1000):
    if step == int(os.environ["STEP"]) and socket.gethostname().endswith(os.environ["CULPRIT"]):
        raise ValueError(f"bad batch {step}")
    dist.all_reduce(torch.ones(1))
"""
HANG = """
import datetime, os, socket, time, torch, torch.distributed as dist

dist.init_process_group("gloo")
group = dist.new_group(timeout=datetime.timedelta(seconds=20))
hangs = os.environ["AIRFLOW_VOLCANO_RECOVERY"] == "0" and socket.gethostname().endswith("-worker-1")
for step in range(10):
    time.sleep(3600 * (hangs and step == 5))
    dist.all_reduce(torch.ones(1), group=group)
dist.destroy_process_group()
"""


@pytest.fixture
def torchrun(start):
    def torchrun(program, env, **arguments):
        python, pod = installed_pytorch()
        pod["spec"]["terminationGracePeriodSeconds"] = 30
        now = "`python3 -Sc 'import time; print(time.time())'`"
        script = f"""echo "run $AIRFLOW_VOLCANO_RECOVERY begins at {now}"
        printf %s "$PROGRAM" > /tmp/train.py && exec {python} -m torch.distributed.run /tmp/train.py"""
        env = {"PROGRAM": program, "PET_NPROC_PER_NODE": "1", **env}
        return start(
            script, image="python:3.11-slim", framework="pytorch", env_vars=env, pod_template=pod, **arguments
        )

    return torchrun


def power(*words):
    subprocess.run([*shlex.split(os.environ["NODE_POWER"]), *words], check=True)


def evict(cluster, namespace, pod):
    eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pod}}
    cluster.request("POST", cluster.path("pods", namespace, pod, "eviction"), eviction)


def is_schedulable(node):
    return not (node["spec"].get("taints") or node["spec"].get("unschedulable"))


@pytest.mark.parametrize("runner", [None, False], ids=["in-place", "new-jobs"])
def test_four_faults_on_a_full_queue_leave_the_same_weights(
    torchrun, cluster, namespace, queue, tmp_path, runner
):
    """Each pod has a node to itself, and one node is spare. A rival that gets the queue runs for a minute."""
    full, whole_node = queue(capability={"nvidia.com/gpu": "16"}), {"limits": {"nvidia.com/gpu": "8"}}
    arguments = {
        "replicas": 2,
        "container_resources": whole_node,
        "volumes": [{"name": "shared", "hostPath": {"path": str(tmp_path)}}],
        "volume_mounts": [{"name": "shared", "mountPath": "/shared"}],
        "queue_name": full,
        "runner": runner,
        "do_xcom_push": True,
        "deferrable": True,
    }
    undisturbed = torchrun(TRAIN, {"PAUSE": "0"}, task_id="undisturbed", **arguments)
    wait_until(lambda: undisturbed.done, 600)
    expected = undisturbed.result()
    recovery = {"max_recoveries": 4, "stall_timeout_seconds": 130, "progress_text": "loss="}
    task, struck, rivals = torchrun(TRAIN, {"PAUSE": "0.5"}, **arguments, **recovery), [], []

    def rivals_that_ran():
        return [
            name
            for name in rivals
            if cluster.list("pods", namespace, {"volcano.sh/job-name": name}, "spec.nodeName!=")
        ]

    def training(run):
        """The gang's pods, the master first. By then all nodes are back, and a rival waits."""
        wait_until(lambda: task.done or task.log.count(f"] run {run} step") > 1, 600)
        assert not task.done, f"{task.error}\n{task.log}"
        wait_until(lambda: all(map(is_schedulable, cluster.list("nodes"))))
        if rivals == rivals_that_ran():
            rival = role("rival", "sleep 60", 2)
            rival["template"]["spec"]["containers"][0]["resources"] = whole_node
            rivals.append(
                cluster.create(vcjob(rival, name=f"rival{run}", queue=full), namespace)["metadata"]["name"]
            )
        struck.append(time.time())
        return [
            cluster.get("pods", f"{task.xcom['job_name']}-{name}-0", namespace)
            for name in ("master", "worker")
        ]

    def begun(run):
        wait_until(lambda: task.done or task.log.count(f"] run {run} begins") == 2, 600)
        assert not task.done, f"{task.error}\n{task.log}"

    def started_at(name):
        pod = cluster.get("pods", f"{task.xcom['job_name']}-{name}-0", namespace)
        return seconds(pod["status"]["containerStatuses"][0]["state"]["running"]["startedAt"])

    training(0)
    (tmp_path / "hang-0").touch()
    pods, ready = training(1), [None]
    for run, name in ((2, "worker"), (3, "master")):
        pod = pods[name == "worker"]
        cluster.patch("nodes", pod["spec"]["nodeName"], None, {"spec": {"unschedulable": True}})
        try:
            evict(cluster, namespace, pod["metadata"]["name"])
            begun(run)
        finally:
            cluster.patch("nodes", pod["spec"]["nodeName"], None, {"spec": {"unschedulable": None}})
        ready.append(started_at(name))
        pods = training(run)
    # The first node has the control plane.
    pod = max(pods, key=lambda pod: pod["spec"]["nodeName"])
    power("cut", pod["spec"]["nodeName"])
    try:
        begun(4)
        ready.append(started_at(pod["metadata"]["labels"]["volcano.sh/task-spec"]))
    finally:
        power("boot", pod["spec"]["nodeName"])
    ran_meanwhile = rivals_that_ran()
    wait_until(lambda: task.done, 900)

    print(task.log)
    assert task.result() == expected
    summary = task.xcom["job_summary"]
    for run, (job, at, ready_at) in enumerate(zip(summary["submissions"], struck, ready, strict=False), 1):
        began = max(map(float, re.findall(rf"\] run {run} begins at (\S+)", task.log)))
        since = began - (ready_at or job["ended_at"])
        print(f"{job['code']}: running {began - at:.1f} s after the fault, {since:.1f} s after it could")
    print(f"goodput {summary['goodput']}, down {summary['down_seconds']} s, rivals that ran: {ran_meanwhile}")
    assert [job["code"] for job in summary["submissions"]] == [
        "stalled",
        "evicted",
        "evicted",
        "node-lost",
        "completed",
    ]
    assert len({job["uid"] for job in summary["submissions"]}) == (5 if runner is False else 1)
    assert bool(ran_meanwhile) == (runner is False)
    for name in rivals:
        cluster.delete("jobs", name, namespace)
    wait_until(lambda: cluster.leftovers(namespace) == [])


def test_a_preempted_gang_gives_up_its_nodes_and_recovers(start_deferred, cluster, namespace):
    script = """echo "run $AIRFLOW_VOLCANO_RECOVERY"; [ $AIRFLOW_VOLCANO_RECOVERY = 1 ] || sleep 600"""
    resources = {"requests": {"cpu": "100m"}, "limits": {"nvidia.com/gpu": 8}}
    arguments = {"image": "python:3.11-slim", "runner": True, "replicas": 3, "container_resources": resources}
    task = start_deferred(script, **arguments, max_recoveries=1)
    task.wait_for(lambda: task.log.count("] run 0") == 3)
    with suppress(Refused):
        header = {"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass"}
        cluster.create({**header, "metadata": {"name": "urgent"}, "value": 1000})
    urgent = role("urgent", "sleep 5", pod={"priorityClassName": "urgent"})
    urgent["template"]["spec"]["containers"][0]["resources"] = {
        "limits": {"nvidia.com/gpu": "8", "cpu": "50m"}
    }
    cluster.create(vcjob(urgent, priorityClassName="urgent", ttlSecondsAfterFinished=0), namespace)
    task.result()
    first, second = task.xcom["job_summary"]["submissions"]
    assert (first["code"], second["round"]) == ("preempted", 0)


@pytest.mark.parametrize("seed", range(int(os.environ.get("CULPRIT_RUNS", 3))))
def test_the_report_names_the_pod_that_raised_and_shows_its_exception(torchrun, seed):
    dice = random.Random(seed)
    culprit, step = dice.choice(["-master-0", "-worker-0", "-worker-1", "-worker-2"]), dice.randrange(50)
    arguments = {"replicas": 4, "container_resources": {"requests": {"cpu": "900m"}}, "max_recoveries": 1}
    task = torchrun(STUMBLE, {"CULPRIT": culprit, "STEP": str(step)}, deferrable=seed % 2 == 0, **arguments)
    wait_until(lambda: task.done, 600)
    error = task.failure()
    assert error.pod.endswith(culprit), f"{error}\n{task.log}"
    assert f"ValueError: bad batch {step}" in str(error).partition("\n")[0], f"{error}\n{task.log}"
    assert task.xcom["job_summary"]["recoveries"] == 0


def test_a_hang_that_the_collectives_timeout_ends_is_recovered(torchrun):
    """As under NCCL, whose watchdog is quicker than `stall_timeout_seconds`."""
    arguments = {"replicas": 3, "container_resources": {"requests": {"cpu": "900m"}}, "deferrable": True}
    task = torchrun(HANG, {}, max_recoveries=1, stall_timeout_seconds=900, **arguments)
    wait_until(lambda: task.done, 600)
    task.result()
    hung, last = task.xcom["job_summary"]["submissions"]
    print(task.log)
    assert (hung["code"], last["code"], last["avoided"]) == ("stalled", "completed", [])
    assert f"timed out waiting for pod {hung['name']}-worker-1" in task.log
    assert "not at fault" not in task.log
