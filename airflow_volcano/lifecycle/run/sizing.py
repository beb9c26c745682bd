"""Completes a new job with what only its namespace can tell. This comes after the hash."""

from __future__ import annotations

from collections import Counter

from airflow_volcano.cluster.client import Client, Obj
from airflow_volcano.cluster.discovery import is_installed
from airflow_volcano.cluster.resources import LIMIT_RANGES, QUOTAS, Resource
from airflow_volcano.errors import ForbiddenError, SpecError
from airflow_volcano.kinds.job import ACCELERATORS, ASKS, note_amounts
from airflow_volcano.kinds.registry import kind_in
from airflow_volcano.lifecycle.records import Emit, Note, warning
from airflow_volcano.spec.accelerators import Accelerators, claims_of
from airflow_volcano.spec.bundle import Bundle
from airflow_volcano.spec.pods.least_resources import NamespacePolicy
from airflow_volcano.spec.schema.companions import COMPANIONS


async def complete(client: Client, bundle: Bundle, emit: Emit) -> None:
    await _make_gang(client, bundle, emit)
    await _count_accelerators(client, bundle, emit)
    if asks := kind_in([bundle.job]).unsent(bundle.job).asks:
        note_amounts(bundle.job, ASKS, asks)


async def _make_gang(client: Client, bundle: Bundle, emit: Emit) -> None:
    """Give a request to each pod that has none, since Volcano holds only such pods back for their gang."""
    kind = kind_in([bundle.job])
    job, pods = kind.unsent(bundle.job), kind.pod_specs(bundle)
    bare = [(role.name, pod) for role, pod in zip(job.roles, pods, strict=True) if not role.requests]
    if job.size < 2 or job.pods_stand_alone or not bare:
        return
    policy = NamespacePolicy(
        await _listed(client, LIMIT_RANGES, job.namespace, emit),
        await _listed(client, QUOTAS, job.namespace, emit),
    )
    for role, resources in [(role, policy.least_resources(pod, pods)) for role, pod in bare]:
        if resources and role not in bundle.fixed_roles:
            kind.add_resources(bundle, role, resources)
            given = ", ".join(f"{side}.{r}: {n}" for side in resources for r, n in resources[side].items())
            emit(Note(f"The pods of {role} request nothing, so they would be no gang: using {given}."))
        elif resources:
            problem = (
                f"The pods of {role} request nothing, so Volcano would start the gang without them. "
                f"A {kind.kind} can't change that: request some CPU or memory in its runtime."
            )
            if policy.limit_ranges is not None:
                raise SpecError(problem)
            emit(warning(f"{problem} A LimitRange may have done so."))


async def _count_accelerators(client: Client, bundle: Bundle, emit: Emit) -> None:
    """Those that only the site's settings or a DRA claim reveal: for the job's program, and for usage."""
    kind = kind_in([bundle.job])
    job = kind.unsent(bundle.job)
    roles = list(zip(job.roles, kind.pod_specs(bundle), strict=True))
    sharers: Counter[tuple[str, str]] = Counter()
    for role, pod in roles:
        sharers.update(dict.fromkeys(claims_of(pod).values(), role.replicas))
    claims = {(obj["kind"], obj["metadata"]["name"]): obj for obj in bundle.companions}
    for key in sharers.keys() - claims.keys():
        claims[key] = await _claim(client, job.namespace, *key, emit)
    accelerators = Accelerators(bundle.accelerator_names, claims)
    kind.use_accelerators(bundle, accelerators)
    counts = {
        role.name: accelerators.among(role.requests) | accelerators.of_claims(pod, sharers)
        for role, pod in roles
    }
    if counts != job.accelerators:
        note_amounts(bundle.job, ACCELERATORS, counts)


async def _listed(client: Client, resource: Resource, namespace: str, emit: Emit) -> list[Obj] | None:
    try:
        return await client.list(resource, namespace)
    except ForbiddenError as error:
        emit(warning(f"Pods that request nothing are sized without the namespace's {resource}. {error}"))
        return None


async def _claim(client: Client, namespace: str, kind: str, name: str, emit: Emit) -> Obj:
    try:
        for resource in (Resource(version, kind) for version in COMPANIONS[kind].versions):
            if await is_installed(client, resource):
                return await client.get(resource, namespace, name) or {}
    except ForbiddenError as error:
        emit(warning(f"The devices of {kind} {name} are not counted, for torchrun or for usage. {error}"))
    return {}
