"""The resources to give a pod that requests none.

Volcano counts such a pod as placed even while it has no node, so its peers would start without it. A DRA
claim is no request.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from decimal import Decimal

from airflow_volcano.spec import Obj
from airflow_volcano.spec.pods.requests import container_defaults, pod_requests
from airflow_volcano.spec.quantities import format_quantity, parse_quantity

#: Not CPU: some controllers would take the smallest request as one core, and leave the others idle.
_LEAST = {"requests": {"memory": "1Mi"}}
#: This one leaves the pod's QoS class, and the namespace's defaults for CPU and memory, as they are.
_LEAST_UNSEEN = {"requests": {"ephemeral-storage": "1Mi"}}
#: Enough for a launcher such as mpirun.
_LAUNCHER = {"cpu": Decimal(1), "memory": Decimal(2 * 2**30)}


@dataclass(frozen=True, slots=True)
class NamespacePolicy:
    """A namespace's LimitRanges and ResourceQuotas. None is what RBAC forbids."""

    limit_ranges: Sequence[Obj] | None
    quotas: Sequence[Obj] | None

    def least_resources(self, pod: Obj, peers: Sequence[Obj]) -> Obj:
        """For the first container of `pod`. Empty if it requests something once it is admitted."""
        demanded: Obj = {}
        for side, resource, amount in self._demanded(peers):
            demanded.setdefault(side, {})[resource] = format_quantity(resource, amount)
        if demanded or pod_requests(pod, limit_ranges=self.limit_ranges or ()):
            return demanded
        zeros = (pod["containers"][0].get("resources") or {}).get("limits") or {}
        if self.limit_ranges is None or self.quotas is None or "memory" in zeros:
            return _LEAST_UNSEEN
        return _LEAST_UNSEEN if any(map(_tells_qos_apart, self.quotas)) else _LEAST

    def _demanded(self, peers: Sequence[Obj]) -> Iterator[tuple[str, str, Decimal]]:
        """What a quota makes every container state, and only the job's other roles do, as with MPI."""
        hard = {key for quota in self.quotas or () if _covers_all(quota) for key in _hard(quota)}
        defaults = {
            side: container_defaults(self.limit_ranges or (), side) for side in ("requests", "limits")
        }
        for resource, enough in _LAUNCHER.items():
            for side, keys in (
                ("requests", (resource, f"requests.{resource}")),
                ("limits", (f"limits.{resource}",)),
            ):
                stated = [amount for peer in peers if (amount := _stated(peer, side, resource))]
                if stated and hard.intersection(keys) and resource not in defaults[side]:
                    yield (
                        side,
                        resource,
                        max(min(enough, *stated), defaults["requests"].get(resource, Decimal(0))),
                    )


def _stated(pod: Obj, side: str, resource: str) -> Decimal:
    first: Obj = next(iter(pod.get("containers") or ()), {})
    resources = first.get("resources") or {}
    return parse_quantity({**resources.get("limits", {}), **resources.get(side, {})}.get(resource, 0))


def _hard(quota: Obj) -> Obj:
    return (quota.get("spec") or {}).get("hard") or {}


def _scopes(quota: Obj) -> set[str]:
    spec = quota.get("spec") or {}
    selected = (spec.get("scopeSelector") or {}).get("matchExpressions") or ()
    return {*(spec.get("scopes") or ()), *(rule["scopeName"] for rule in selected)}


def _covers_all(quota: Obj) -> bool:
    return _scopes(quota) <= {"NotTerminating"}


def _tells_qos_apart(quota: Obj) -> bool:
    return not _scopes(quota).isdisjoint({"BestEffort", "NotBestEffort"})
