"""Which resources and DRA devices are accelerators. Each counts as one GPU, under its own name."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from fnmatch import fnmatchcase

from airflow_volcano.spec import Obj
from airflow_volcano.spec.pods.requests import pod_requests

#: Whole names, since vendors also count a device's memory and cores, under names that begin alike.
_KNOWN = re.compile(
    r"""
    .+/gpu | nvidia\.com/(gpu\.shared | mig-.+) | volcano\.sh/v?gpu-number
    | huawei\.com/(npu | Ascend\d[\w]*(-\d+c.*)?)
    | google\.com/tpu | aws\.amazon\.com/neuron(core | device)? | habana\.ai/gaudi
    | gpu\.intel\.com/(i915 | xe) | cambricon\.com/mlu\d* | hygon\.com/dcu(num)?
    | (gpu | mig | npu | tpu | gaudi | neuron)\.[^/]+  # DRA's device classes, such as gpu.nvidia.com
    """,
    re.VERBOSE,
)
#: The fields with which a pod names a DRA claim, and the kind of object that each names.
_CLAIM_KINDS = {"resourceClaimTemplateName": "ResourceClaimTemplate", "resourceClaimName": "ResourceClaim"}


@dataclass(frozen=True, slots=True)
class Accelerators:
    """Counts them in a pod or a container."""

    #: A site's own resource names and device classes, which may hold `*`.
    more_names: tuple[str, ...] = ()
    #: The ResourceClaims and their templates that are known, by kind and name.
    claims: Mapping[tuple[str, str], Obj] = field(default_factory=dict)

    def among(self, amounts: Mapping[str, float]) -> dict[str, float]:
        return {
            name: amount
            for name, amount in amounts.items()
            if amount and (_KNOWN.fullmatch(name) or any(fnmatchcase(name, n) for n in self.more_names))
        }

    def of_container(self, pod: Obj, container: Obj) -> int:
        requests = {name: float(n) for name, n in pod_requests({"containers": [container]}).items()}
        wanted = (container.get("resources") or {}).get("claims") or ()
        devices = (
            count
            for alias, key in claims_of(pod).items()
            for request, name, count in self._devices(key)
            if self.among({name: count})
            and any(each.get("name") == alias and each.get("request") in (None, request) for each in wanted)
        )
        return int(sum(self.among(requests).values())) + sum(devices)

    def of_claims(self, pod: Obj, sharers: Mapping[tuple[str, str], int]) -> dict[str, float]:
        """A template makes a claim for each pod. A ResourceClaim is split among the pods that name it."""
        total: dict[str, float] = defaultdict(float)
        for key in claims_of(pod).values():
            for _, name, count in self._devices(key):
                total[name] += count / (max(sharers[key], 1) if key[0] == "ResourceClaim" else 1)
        return self.among(total)

    def _devices(self, key: tuple[str, str]) -> Iterator[tuple[str, str, int]]:
        """Each request's name, device class and count. Of alternatives, the first stands for all."""
        spec: Obj = self.claims.get(key, {}).get("spec") or {}
        for request in (spec.get("spec", spec).get("devices") or {}).get("requests") or ():
            asked: Obj = request.get("exactly") or (request.get("firstAvailable") or [request])[0]
            yield request.get("name", ""), asked.get("deviceClassName", ""), asked.get("count", 1)


def claims_of(pod: Obj) -> dict[str, tuple[str, str]]:
    """The kind and name of each DRA claim of a pod, by the name that its containers use."""
    return {
        claim.get("name", ""): (kind, claim[field])
        for claim in pod.get("resourceClaims") or ()
        for field, kind in _CLAIM_KINDS.items()
        if claim.get(field)
    }
