"""What counts as an accelerator, and what a pod that requests nothing is given."""

import pytest

from airflow_volcano.spec.accelerators import Accelerators
from airflow_volcano.spec.pods.least_resources import NamespacePolicy

DEVICES = """nvidia.com/gpu amd.com/gpu nvidia.com/mig-1g.10gb volcano.sh/vgpu-number huawei.com/Ascend910
huawei.com/Ascend310P huawei.com/Ascend910-4c google.com/tpu aws.amazon.com/neuron habana.ai/gaudi"""
OTHERS = """cpu memory rdma/hca volcano.sh/vgpu-memory volcano.sh/vgpu-cores nvidia.com/gpumem
huawei.com/Ascend910-memory vpc.amazonaws.com/efa compute-domain-default-channel.nvidia.com"""


def test_devices_count_and_their_memory_and_cores_do_not():
    amounts = dict.fromkeys([*DEVICES.split(), *OTHERS.split()], 2)
    assert list(Accelerators().among(amounts)) == DEVICES.split()


def test_a_template_s_devices_are_each_pod_s_and_a_claim_s_are_shared():
    gpus = {"name": "gpus", "deviceClassName": "gpu.nvidia.com", "count": 8}
    nic = {"name": "nic", "exactly": {"deviceClassName": "rdma.example.com"}}
    template, claim = ("ResourceClaimTemplate", "t"), ("ResourceClaim", "c")
    accelerators = Accelerators(
        claims={
            template: {"spec": {"spec": {"devices": {"requests": [{"name": "a", "exactly": gpus}, nic]}}}},
            claim: {"spec": {"devices": {"requests": [gpus]}}},
        }
    )
    named = [{"name": "own", "resourceClaimTemplateName": "t"}, {"name": "all", "resourceClaimName": "c"}]
    pod = {"resourceClaims": named}
    assert accelerators.of_claims(pod, {template: 4, claim: 4}) == {"gpu.nvidia.com": 10}
    wanted = ([], [{"name": "own"}], [{"name": "own", "request": "nic"}])
    assert [accelerators.of_container(pod, {"resources": {"claims": each}}) for each in wanted] == [0, 8, 0]


def limit_range(**item):
    return {"spec": {"limits": [{"type": "Container", **item}]}}


def quota(*hard, **spec):
    return {"spec": {"hard": dict.fromkeys(hard, "100"), **spec}}


@pytest.mark.parametrize(
    ("ranges", "quotas", "own", "expected"),
    [
        ([], [], {}, {"requests": {"memory": "1Mi"}}),
        ([limit_range(default={"cpu": "2"})], [], {}, {}),
        (
            [limit_range(default={"cpu": "2"})],
            [],
            {"requests": {"cpu": "0"}},
            {"requests": {"memory": "1Mi"}},
        ),
        (None, [], {}, {"requests": {"ephemeral-storage": "1Mi"}}),
        ([], [quota("limits.cpu", scopes=["NotBestEffort"])], {}, {"requests": {"ephemeral-storage": "1Mi"}}),
        ([], [quota("cpu", "requests.memory")], {}, {"requests": {"cpu": "1", "memory": "2Gi"}}),
        ([limit_range(min={"cpu": "2"})], [quota("cpu", "limits.cpu")], {}, {"limits": {"cpu": "2"}}),
    ],
)
def test_a_pod_gets_the_least_that_its_namespace_accepts(ranges, quotas, own, expected):
    pod = {"containers": [{"resources": own}]}
    worker = {"containers": [{"resources": {"limits": {"cpu": "32", "memory": "64Gi"}}}]}
    assert NamespacePolicy(ranges, quotas).least_resources(pod, [pod, worker]) == expected
