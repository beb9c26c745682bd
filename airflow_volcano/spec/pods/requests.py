"""What a pod asks of the scheduler, by Kubernetes' own arithmetic."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from decimal import Decimal
from typing import Any

from airflow_volcano.spec.quantities import parse_quantity

Amounts = dict[str, Decimal]
_DEFAULTS = {"requests": ("min", "max", "default", "defaultRequest"), "limits": ("max", "default")}


def pod_requests(
    pod_spec: Mapping[str, Any],
    *,
    limit_ranges: Iterable[Mapping[str, Any]] = (),
    overhead: Mapping[str, Any] | None = None,
) -> Amounts:
    """The requests of a pod once it is admitted.

    `limit_ranges` are the namespace's LimitRange objects, and `overhead` is the `overhead.podFixed` of
    the pod's RuntimeClass.
    """
    defaults = container_defaults(limit_ranges, "requests")

    def requests_of(container: Mapping[str, Any]) -> Amounts:
        resources = container.get("resources") or {}
        return defaults | _amounts(resources.get("limits")) | _amounts(resources.get("requests"))

    # Init containers run one at a time, each beside the native sidecars that started before it.
    sidecars: Amounts = {}
    peak: Amounts = {}
    for container in pod_spec.get("initContainers") or ():
        during = _sum(sidecars, requests_of(container))
        peak = _max(peak, during)
        if container.get("restartPolicy") == "Always":
            sidecars = during
    total = _max(peak, _sum(sidecars, *map(requests_of, pod_spec.get("containers") or ())))

    whole_pod = pod_spec.get("resources") or {}
    total = _amounts(whole_pod.get("limits")) | total | _amounts(whole_pod.get("requests"))
    total = _sum(total, _amounts(pod_spec.get("overhead") or overhead))
    return {resource: amount for resource, amount in total.items() if amount}


def container_defaults(limit_ranges: Iterable[Mapping[str, Any]], side: str) -> Amounts:
    """The `requests` or `limits` that LimitRanges give a container that states none."""
    defaults: Amounts = {}
    for limit_range in limit_ranges:
        own: Amounts = {}
        for item in (limit_range.get("spec") or {}).get("limits") or ():
            if item.get("type") == "Container":
                for weakest_first in _DEFAULTS[side]:
                    own |= _amounts(item.get(weakest_first))
        defaults = own | defaults
    return defaults


def _amounts(quantities: Mapping[str, Any] | None) -> Amounts:
    return {resource: parse_quantity(value) for resource, value in (quantities or {}).items()}


def _sum(*parts: Amounts) -> Amounts:
    total: Amounts = {}
    for part in parts:
        for resource, amount in part.items():
            total[resource] = total.get(resource, Decimal(0)) + amount
    return total


def _max(first: Amounts, second: Amounts) -> Amounts:
    return first | {resource: max(amount, first.get(resource, amount)) for resource, amount in second.items()}
