from decimal import Decimal

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from kubernetes.utils import parse_quantity as reference

from airflow_volcano.spec.pods.requests import pod_requests
from airflow_volcano.spec.quantities import format_quantity, parse_quantity
from tests.spec.samples import refusal

UNITS = ["", "n", "u", "m", "k", "M", "G", "T", "Ki", "Mi", "Gi", "Ti", "e3", "E-2"]


@settings(derandomize=True, database=None, deadline=None)
@given(
    st.decimals(0, 10**6, places=3), st.sampled_from(UNITS), st.sampled_from(["cpu", "memory", "a.io/gpu"])
)
def test_quantities_agree_with_the_kubernetes_client_and_survive_formatting(number, unit, resource):
    amount = parse_quantity(f"{number}{unit}")
    assert amount == reference(f"{number}{unit}")
    assert parse_quantity(format_quantity(resource, amount)) == amount


@pytest.mark.parametrize(
    ("resource", "text"),
    [
        ("cpu", "500m"),
        ("cpu", "2.5"),
        ("cpu", "100"),
        ("memory", "1536Mi"),
        ("memory", "10G"),
        ("memory", "0"),
    ],
)
def test_amounts_are_written_as_people_write_them(resource, text):
    assert format_quantity(resource, parse_quantity(text)) == text


@pytest.mark.parametrize("text", ["", "4GB", "4 Gi", "4K", "1,5", "nan", "1e999", None, True])
def test_what_is_no_quantity_is_refused(text):
    assert "is not a quantity" in str(refusal(parse_quantity, text))


def cpu(amount, side="requests", **fields):
    return {"resources": {side: {"cpu": amount}}, **fields}


SIDECAR = cpu(2, restartPolicy="Always")


@pytest.mark.parametrize(
    ("pod", "expected"),
    [
        ({"containers": [cpu("500m"), cpu(1, "limits")]}, "1.5"),
        ({"containers": [{"resources": {"requests": {"cpu": 1}, "limits": {"cpu": 4}}}]}, 1),
        ({"initContainers": [cpu(4), cpu(3)], "containers": [cpu(1)]}, 4),
        ({"initContainers": [SIDECAR], "containers": [cpu(1)]}, 3),
        ({"initContainers": [SIDECAR, cpu(4)], "containers": [cpu(1)]}, 6),
        ({"initContainers": [cpu(4), SIDECAR], "containers": [cpu(1)]}, 4),
        (cpu(8, containers=[cpu(1)]), 8),
        (cpu(8, "limits", containers=[cpu(1)]), 1),
        (cpu(8, "limits", containers=[{}]), 8),
    ],
)
def test_a_pod_requests_what_kubernetes_counts(pod, expected):
    assert pod_requests(pod) == {"cpu": Decimal(expected)}


def test_limit_ranges_fill_gaps_and_overhead_comes_on_top():
    item = {"type": "Container", "default": {"cpu": "2", "memory": "1Ki"}, "defaultRequest": {"cpu": "1"}}
    ranges = [{"spec": {"limits": [item, {"type": "Pod", "max": {"cpu": "99"}}]}}]
    pod = {"containers": [{}, cpu(4, "limits")]}
    assert pod_requests(pod, limit_ranges=ranges, overhead={"cpu": "250m"}) == {"cpu": 5.25, "memory": 2048}
