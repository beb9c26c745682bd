"""A PodGroup that no job owns. Volcano never deletes one, and once idle it holds its quota for good."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

from airflow_volcano.kinds.job import Job, RolePlan, Tolerance, Verdict, annotations_of
from airflow_volcano.kinds.pods import Pod
from airflow_volcano.kinds.roster import Roster
from airflow_volcano.spec import Obj
from airflow_volcano.spec.identity import ADDRESS, BARE_GROUP, PREFIX, Identity, address_of
from airflow_volcano.spec.pods.requests import Amounts
from airflow_volcano.spec.quantities import format_quantity

#: A diagnosis needs to know what kinds of pods there are, and not each of a thousand that differ.
MOST_ROLES = 50


@dataclass(frozen=True, slots=True, kw_only=True)
class BareGroup(Job):
    """The group as a job whose work is to get into its queue. Other tasks create its pods afterwards."""

    api_version: ClassVar[str] = "scheduling.volcano.sh/v1beta1"
    kind: ClassVar[str] = "PodGroup"
    noun: ClassVar[str] = "PodGroup"
    pod_label: ClassVar[str] = ""

    @classmethod
    def manifest(
        cls,
        name: str,
        namespace: str,
        identity: Identity,
        placement: Obj,
        roles: Sequence[RolePlan],
        total: Amounts,
    ) -> Obj:
        """`placement` is its queue, priority class and topology, as fields of its spec."""
        spec = {**placement, "minMember": sum(role.replicas for role in roles)}
        if total:
            spec["minResources"] = {
                resource: format_quantity(resource, total[resource]) for resource in total
            }
        annotations = {
            **identity.annotations,
            ADDRESS: address_of(namespace, name),
            f"{PREFIX}roles": json.dumps([r.stored for r in roles[:MOST_ROLES]]),
        }
        metadata = {
            "name": name,
            "namespace": namespace,
            "labels": {**identity.labels, BARE_GROUP: "true"},
            "annotations": annotations,
        }
        return {"apiVersion": cls.api_version, "kind": cls.kind, "metadata": metadata, "spec": spec}

    @classmethod
    def of(cls, raw: Mapping[str, Any]) -> BareGroup:
        spec = raw.get("spec") or {}
        return cls(
            **cls.metadata(raw),
            phase=(raw.get("status") or {}).get("phase") or "Pending",
            queue=spec.get("queue") or "default",
            roles=tuple(RolePlan(**role) for role in json.loads(annotations_of(raw).get("roles", "[]"))),
            min_available=spec.get("minMember", 1),
            network_topology=spec.get("networkTopology"),
        )

    @property
    def group_names(self) -> tuple[str, ...]:
        return (self.name,)

    def owns(self, pod: Pod) -> bool:
        return pod.group == self.name

    def judge_status(self, roster: Roster, tolerance: Tolerance) -> Verdict | None:
        return None if self.phase == "Pending" else Verdict(True, "completed", "was let into its queue")
