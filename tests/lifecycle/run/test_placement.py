"""Where and whether a gang starts. Real Volcano is the judge of these: it needs two nodes with 8 GPUs."""

import json

import pytest

from tests.rig.cluster import wait_until
from tests.rig.jobs import role, vcjob

ECC_ONCE = """[ "$AIRFLOW_VOLCANO_RECOVERY" = 0 ] || exit 0
[ "$VC_TASK_INDEX" = 1 ] || { sleep 600 & wait; }
echo 'Traceback (most recent call last):'; echo '  File "train.py", line 9, in <module>'
echo 'RuntimeError: CUDA error: uncorrectable ECC error encountered'; exit 1"""


def sent(proxy):
    return json.loads(proxy.seen(method="POST", path="/jobs$")[-1].body)


def resources_sent(proxy):
    return [
        task["template"]["spec"]["containers"][0].get("resources") for task in sent(proxy)["spec"]["tasks"]
    ]


def policy(kind, **spec):
    return {"apiVersion": "v1", "kind": kind, "metadata": {"name": "site"}, "spec": spec}


@pytest.fixture
def gpu_hosts(cluster):
    nodes = [
        node for node in cluster.list("nodes") if node["status"]["allocatable"].get("nvidia.com/gpu") == "8"
    ]
    return [node["metadata"]["name"] for node in nodes[:2]]


def on_hosts(hosts):
    term = {"matchExpressions": [{"key": "kubernetes.io/hostname", "operator": "In", "values": hosts}]}
    required = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}}
    return {"affinity": {"nodeAffinity": required}, "terminationGracePeriodSeconds": 1}


def limit_range(**limits):
    return policy("LimitRange", limits=[{"type": "Container", **limits}])


def real(*policies, id):
    """A case that only Kubernetes' own admission and Volcano's own scheduler can judge."""
    return pytest.param(policies, True, id=id, marks=pytest.mark.tiers("kubeconfig"))


DEFAULTS = limit_range(defaultRequest={"cpu": "10m"})
ZEROS = limit_range(defaultRequest={"cpu": "0", "memory": "0"})
ONLY_BEST_EFFORT = policy("ResourceQuota", hard={"pods": "0"}, scopes=["NotBestEffort"])


@pytest.mark.parametrize(
    ("policies", "may_read_limits"),
    [
        pytest.param((), True, id="no-policy"),
        pytest.param((), False, id="unreadable"),
        real(limit_range(min={"memory": "32Mi"}), id="minimum"),
        real(DEFAULTS, id="defaults"),
        real(ZEROS, id="defaults-of-zero"),
        real(policy("ResourceQuota", hard={"pods": "4"}), id="quota-of-pods"),
        real(policy("ResourceQuota", hard={"requests.cpu": "1"}), DEFAULTS, id="quota-and-defaults"),
        real(ONLY_BEST_EFFORT, id="quota-by-qos"),
    ],
)
def test_pods_that_request_nothing_do_not_start_without_their_peer(
    start_deferred, cluster, namespace, proxy, policies, may_read_limits
):
    for each in policies:
        cluster.create(each, namespace)
    wait_until(lambda: all(quota["status"] for quota in cluster.list("resourcequotas", namespace)))
    if not may_read_limits:
        proxy.answer(403, path="/limitranges$", times=None)
    manifest = vcjob(role("free", "true", 3), role("bound", "true", pod={"nodeSelector": {"pool": "none"}}))
    task = start_deferred(manifest=manifest)
    task.wait_for("[no-matching-node]")
    pods = cluster.list("pods", namespace)
    assert [pod["spec"].get("nodeName") for pod in pods] == [None] * 4
    assert all(pod["metadata"]["annotations"]["karpenter.sh/do-not-disrupt"] == "true" for pod in pods)
    task.kill()


@pytest.mark.tiers("kubeconfig")
def test_a_built_gang_that_requests_nothing_and_needs_one_node_more_does_not_start(
    start_deferred, cluster, namespace
):
    apart = {"labelSelector": {}, "topologyKey": "kubernetes.io/hostname"}
    pod = {"affinity": {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [apart]}}}
    replicas = len(cluster.list("nodes")) + 1
    task = start_deferred("true", replicas=replicas, pod_template=pod)
    task.wait_for(lambda: "anti-affinity" in task.log.lower())
    assert [pod["spec"].get("nodeName") for pod in cluster.list("pods", namespace)] == [None] * replicas
    task.kill()


def test_a_limit_range_s_defaults_are_left_to_apply(start_deferred, cluster, namespace, proxy):
    cluster.create(limit_range(min={"memory": "32Mi"}), namespace)
    start_deferred("true", replicas=2).result()
    assert resources_sent(proxy) == [None]


def test_a_launcher_gets_what_the_quota_makes_every_pod_state(start_deferred, cluster, namespace, proxy):
    cluster.create(policy("ResourceQuota", hard={"requests.cpu": "4", "limits.memory": "9Gi"}), namespace)
    workers = {"requests": {"cpu": "10m", "memory": "16Mi"}, "limits": {"memory": "4Gi"}}
    roles = [{"name": "master", "container_resources": {}}, {"name": "worker"}]
    start_deferred("true", roles=roles, container_resources=workers).result()
    assert resources_sent(proxy) == [{"requests": {"cpu": "10m"}, "limits": {"memory": "2Gi"}}, workers]


def test_a_gang_chosen_by_affinity_gets_its_bad_node_back_if_it_has_no_other(start_deferred, gpu_hosts):
    gang = {"replicas": 2, "container_resources": {"limits": {"nvidia.com/gpu": 8}}}
    task = start_deferred(ECC_ONCE, max_recoveries=1, pod_template=on_hosts(gpu_hosts), **gang)
    task.result()
    first, second = task.xcom["job_summary"]["submissions"]
    assert (first["code"], second["avoided"]) == ("hardware-fault", [])
    assert f"fits nowhere without node {first['fault']['node']}" in task.log


def test_a_gang_whose_only_spare_node_is_avoided_gets_the_one_that_failed_first(start_deferred, gpu_hosts):
    twice = ECC_ONCE.replace("= 0 ]", "-lt 2 ]")
    gang = {"replicas": 2, "container_resources": {"limits": {"nvidia.com/gpu": 4}}}
    task = start_deferred(twice, max_recoveries=2, pod_template=on_hosts(gpu_hosts), **gang)
    task.result()
    first, second, third = task.xcom["job_summary"]["submissions"]
    older, newer = first["fault"]["node"], second["fault"]["node"]
    assert (second["avoided"], third["avoided"]) == ([older], [newer])
    assert ({*second["nodes"]}, {*third["nodes"]}) == ({newer}, {older})
    assert f"fits nowhere without node {older}" in task.log


def test_gpus_under_limits_count_against_the_queue(start_deferred, queue, cluster, namespace):
    small = queue(capability={"nvidia.com/gpu": "4"})

    def start(task_id, gpus):
        resources = {"limits": {"nvidia.com/gpu": gpus}}
        return start_deferred("sleep 600", task_id=task_id, queue_name=small, container_resources=resources)

    holder = start("holder", 3)
    wait_until(
        lambda: cluster.get("queues", small)["status"].get("allocated", {}).get("nvidia.com/gpu") == "3"
    )
    too_large, waiting = start("too_large", 5), start("waiting", 2)
    too_large.wait_for("[exceeds-queue]")
    waiting.wait_for("[queue-full]")
    assert "nvidia.com/gpu 3 (Running" in waiting.log
    for task in (too_large, waiting, holder):
        task.kill()


def test_gpu_seconds_leave_out_the_pods_that_wait_for_a_node(start_deferred, gpu_hosts):
    shards = {"replicas": 3, "min_available": 1, "container_resources": {"limits": {"nvidia.com/gpu": 8}}}
    task = start_deferred("sleep 1", pod_template=on_hosts(gpu_hosts[:1]), **shards)
    task.result()
    summary = task.xcom["job_summary"]
    assert 3 * 8 <= summary["gpu_seconds"] <= 8 * summary["run_seconds"]


def test_a_site_s_own_accelerator_counts(start_deferred, proxy, monkeypatch):
    monkeypatch.setenv("AIRFLOW__VOLCANO__ACCELERATORS", "other.io/chip, example.com/*")
    task = start_deferred("true", framework="pytorch", container_resources={"example.com/chip": 4})
    task.job_name()
    job = sent(proxy)
    task.kill()
    env = job["spec"]["tasks"][0]["template"]["spec"]["containers"][0]["env"]
    assert {"name": "PET_NPROC_PER_NODE", "value": "4"} in env
    noted = job["metadata"]["annotations"]["airflow-volcano/accelerators"]
    assert json.loads(noted) == {"master": {"example.com/chip": 4}}


@pytest.mark.tiers("apiserver", "kubeconfig")
def test_the_devices_of_a_dra_claim_count(start_deferred, proxy, cluster, namespace):
    request = {"name": "gpus", "exactly": {"deviceClassName": "gpu.nvidia.com", "count": 2}}
    template = policy("ResourceClaimTemplate", spec={"devices": {"requests": [request]}})
    cluster.create({**template, "apiVersion": "resource.k8s.io/v1"}, namespace)
    task = start_deferred(
        "true",
        framework="pytorch",
        replicas=2,
        container_resources={"claims": [{"name": "own"}]},
        pod_template={"resourceClaims": [{"name": "own", "resourceClaimTemplateName": "site"}]},
    )
    task.job_name()
    container = sent(proxy)["spec"]["tasks"][1]["template"]["spec"]["containers"][0]
    task.kill()
    assert {"name": "PET_NPROC_PER_NODE", "value": "2"} in container["env"]
    assert container["resources"] == {"claims": [{"name": "own"}], "requests": {"memory": "1Mi"}}
