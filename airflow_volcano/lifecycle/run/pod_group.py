"""Sizes and creates the PodGroup for pods that other tasks will create."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from airflow_volcano.cluster.client import Client, Obj
from airflow_volcano.cluster.resources import LIMIT_RANGES, POD_GROUPS, QUEUES, Resource
from airflow_volcano.diagnosis.wording import counted
from airflow_volcano.errors import ConflictError, ForbiddenError, JobFailedError, SpecError
from airflow_volcano.kinds.job import RolePlan
from airflow_volcano.kinds.podgroup.job import BareGroup
from airflow_volcano.lifecycle.cleanup import delete_job, remove
from airflow_volcano.lifecycle.records import Emit, JobRef, Note, warning
from airflow_volcano.lifecycle.run.preflight import check_priority_classes
from airflow_volcano.lifecycle.sweep.orphans import same_task_instance
from airflow_volcano.spec.identity import Identity
from airflow_volcano.spec.pods.requests import Amounts, pod_requests
from airflow_volcano.spec.quoting import quoted

RUNTIME_CLASSES = Resource("node.k8s.io/v1", "RuntimeClass")


@dataclass(frozen=True, slots=True)
class MemberTask:
    """The pods that one task instance will create."""

    task_id: str
    namespace: str
    pod_spec: Mapping[str, Any]
    replicas: int = 1


class GroupSubmitter:
    """Creates the PodGroup of some members. `placement` is its queue, priority class and topology."""

    def __init__(
        self,
        client: Client,
        name: str,
        identity: Identity,
        members: Sequence[MemberTask],
        placement: Obj,
        emit: Emit,
    ) -> None:
        self._client, self._name, self._identity, self._emit = client, name, identity, emit
        self._members, self._namespace, self._placement = members, members[0].namespace, placement
        self.ref: JobRef | None = None

    async def run(self) -> JobRef:
        queue = self._placement["queue"]
        await check_priority_classes(self._client, self._placement)
        with suppress(ForbiddenError):
            if await self._client.get(QUEUES, None, queue) is None:
                raise SpecError(f"queue_name: the cluster has no queue {quoted(queue)}.")
        manifest = self._manifest(await self._requests())
        # Their ended pods would count as members of this try's gang, so no group serves twice.
        await release(self._client, self._namespace, self._identity, self._emit)
        # The name is this try's alone, so a conflict means that the reply to our own create was lost.
        with suppress(ConflictError):
            await self._client.create(manifest)
        if (ref := await group_named(self._client, self._namespace, self._name)) is None:
            raise JobFailedError(
                f"PodGroup {self._namespace}/{self._name} was deleted at once. [job-gone]", "job-gone"
            )
        self.ref, size = ref, counted(manifest["spec"]["minMember"], "pod")
        asked = ", ".join(map(" ".join, manifest["spec"].get("minResources", {}).items())) or "no requests"
        cluster = await self._client.title()
        self._emit(Note(f"Created {ref.title} in queue {queue}, for {size} with {asked}, on {cluster}."))
        return ref

    async def withdraw(self) -> None:
        """No member starts unless the setup succeeds, so the group has no pods."""
        if ref := await group_named(self._client, self._namespace, self._name):
            await delete_job(self._client, ref)

    async def _requests(self) -> list[Amounts]:
        """Those of each member's pod, once admission has completed it."""
        ranges, overheads = [], {}
        try:
            ranges = await self._client.list(LIMIT_RANGES, self._namespace)
        except ForbiddenError as error:
            self._emit(warning(f"The gang's size leaves out LimitRange defaults. {error}"))
        for name in {member.pod_spec.get("runtimeClassName") or "" for member in self._members} - {""}:
            try:
                if (runtime := await self._client.get(RUNTIME_CLASSES, None, name)) is None:
                    raise SpecError(f"runtimeClassName: the cluster has no RuntimeClass {quoted(name)}.")
                overheads[name] = (runtime.get("overhead") or {}).get("podFixed")
            except ForbiddenError as error:
                self._emit(warning(f"The gang's size leaves out RuntimeClass overhead. {error}"))
        return [
            pod_requests(spec, limit_ranges=ranges, overhead=overheads.get(spec.get("runtimeClassName", "")))
            for spec in (member.pod_spec for member in self._members)
        ]

    def _manifest(self, requests: Sequence[Amounts]) -> Obj:
        total: Amounts = {}
        roles = []
        for member, asked in zip(self._members, requests, strict=True):
            for resource, amount in asked.items():
                total[resource] = total.get(resource, 0) + amount * member.replicas
            each = {resource: float(amount) for resource, amount in asked.items()}
            roles.append(
                RolePlan(member.task_id, member.replicas, each, member.pod_spec.get("nodeSelector") or {})
            )
        return BareGroup.manifest(self._name, self._namespace, self._identity, self._placement, roles, total)


async def group_named(client: Client, namespace: str, name: str) -> JobRef | None:
    listed = await client.list(POD_GROUPS, namespace, fieldSelector=f"metadata.name={name}")
    return JobRef.of(listed[0]) if listed else None


async def release(
    client: Client, namespace: str, identity: Identity, emit: Emit, *, stop_pods: bool = True
) -> None:
    """Delete the groups of every try, each after its pods. The members' tasks are over by now."""
    listed = await client.list(POD_GROUPS, namespace, labelSelector=identity.selector)
    for ref in (JobRef.of(raw) for raw in listed if same_task_instance(BareGroup.of(raw), identity)):
        await remove(client, ref, emit=emit, stop_pods=stop_pods)
        emit(Note(f"Removed {ref.title}. It holds no quota any more."))
