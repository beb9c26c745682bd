"""Real PyTorch on a real cluster of three nodes, with counted GPUs, preemption and shared folders.

NODE_POWER is a command that takes `cut NODE` and `boot NODE`. The image python:3.11-slim must hold PyTorch.
"""

import os
import random
import shlex
import subprocess
import time
from contextlib import suppress

import pytest

from tests.rig.cluster import Refused, wait_until
from tests.rig.jobs import role, vcjob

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
for step in range(start, 200):
    if rank == 1 and pathlib.Path(f"/shared/hang-{recovery}").exists():
        time.sleep(3600)
    x = torch.randn(32, 8, generator=torch.Generator().manual_seed(step * 10 + rank))
    loss = (parallel(x).squeeze() - x.sin().sum(1)).square().mean()
    optimizer.zero_grad(), loss.backward(), optimizer.step()
    if rank == 0 and step % 5 == 4:
        torch.save((step + 1, model.state_dict(), optimizer.state_dict()), folder / f"{recovery}.pt")
        (folder / f"{recovery}.pt").replace(folder / "last.pt")
        print(f"run {recovery} step {step + 1} loss={loss.item():.4f}", flush=True)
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
        script = 'printf %s "$PROGRAM" > /tmp/train.py && exec torchrun /tmp/train.py'
        env = {"PROGRAM": program, "USER": "x", "OMP_NUM_THREADS": "1", **env}
        return start(script, image="python:3.11-slim", framework="pytorch", env_vars=env, **arguments)

    return torchrun


def power(*words):
    subprocess.run([*shlex.split(os.environ["NODE_POWER"]), *words], check=True)


def test_four_faults_in_one_try_leave_the_same_weights(torchrun, cluster, namespace, tmp_path):
    spare = [node["metadata"]["name"] for node in cluster.list("nodes")][1:]
    volume = {"name": "shared", "hostPath": {"path": str(tmp_path)}}
    container = {"name": "base", "volumeMounts": [{"name": "shared", "mountPath": "/shared"}]}
    term = {"matchExpressions": [{"key": "kubernetes.io/hostname", "operator": "In", "values": spare}]}
    only_spare = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}}
    arguments = {
        "replicas": 2,
        "container_resources": {"requests": {"cpu": "900m"}, "limits": {"nvidia.com/gpu": 1}},
        "pod_template": {
            "volumes": [volume],
            "containers": [container],
            "affinity": {"nodeAffinity": only_spare},
        },
        "do_xcom_push": True,
        "deferrable": True,
    }
    undisturbed = torchrun(TRAIN, {"PAUSE": "0"}, task_id="undisturbed", **arguments)
    wait_until(lambda: undisturbed.done, 600)
    expected = undisturbed.result()
    recovery = {"max_recoveries": 4, "stall_timeout_seconds": 130, "progress_text": "loss="}
    task = torchrun(TRAIN, {"PAUSE": "0.5"}, **arguments, **recovery)
    struck = []

    def worker(run):
        wait_until(lambda: task.done or f"] run {run} step" in task.log, 600)
        assert not task.done, f"{task.error}\n{task.log}"
        pod = cluster.get("pods", f"{task.xcom['job_name']}-worker-0", namespace)
        struck.append(time.time())
        return pod["metadata"]["name"], pod["spec"]["nodeName"]

    pod, node = worker(0)
    cluster.patch("nodes", node, None, {"spec": {"unschedulable": True}})
    eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pod}}
    cluster.request("POST", cluster.path("pods", namespace, pod, "eviction"), eviction)

    try:
        _, crowded = worker(1)
    finally:
        cluster.patch("nodes", node, None, {"spec": {"unschedulable": None}})
    with suppress(Refused):
        header = {"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass"}
        cluster.create({**header, "metadata": {"name": "urgent"}, "value": 1000})
    pinned = {"priorityClassName": "urgent", "nodeSelector": {"kubernetes.io/hostname": crowded}}
    urgent = role("urgent", "sleep 5", pod=pinned)
    urgent["template"]["spec"]["containers"][0]["resources"] = {
        "limits": {"nvidia.com/gpu": "8", "cpu": "50m"}
    }
    cluster.create(vcjob(urgent, priorityClassName="urgent", ttlSecondsAfterFinished=0), namespace)

    _, node = worker(2)
    power("cut", node)
    try:
        worker(3)
    finally:
        power("boot", node)
    (tmp_path / "hang-3").touch()
    wait_until(lambda: task.done, 900)

    assert task.result() == expected
    jobs = task.xcom["job_summary"]["submissions"]
    print(
        task.log,
        *(
            f"{job['code']}: {later['running_at'] - at:.0f} s"
            for job, later, at in zip(jobs, jobs[1:], struck, strict=False)
        ),
        sep="\n",
    )
    assert [job["code"] for job in jobs] == ["evicted", "preempted", "node-lost", "stalled", "completed"]
    wait_until(lambda: cluster.leftovers(namespace) == [])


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
