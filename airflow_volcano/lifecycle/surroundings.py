"""The numbers behind a wait, read once for all the jobs that wait at the same time."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from airflow_volcano.cluster.link import Link
from airflow_volcano.cluster.resources import NODES, POD_GROUPS, QUOTAS, Resource
from airflow_volcano.diagnosis.evidence import Node, PodGroup, Quota, Surroundings
from airflow_volcano.errors import VolcanoError

T = TypeVar("T")
FRESH_SECONDS = 10


async def surroundings(link: Link, namespace: str) -> Surroundings:
    async def read(
        resource: Resource, where: str | None, of: Callable[[Mapping[str, Any]], T]
    ) -> list[T] | None:
        try:
            return [of(raw) async for page in link.pages(resource, where) for raw in page["items"] or ()]
        except VolcanoError:
            return None

    async def read_all() -> Surroundings:
        groups = await read(POD_GROUPS, None, PodGroup.of)
        return Surroundings(
            nodes=await read(NODES, None, Node.of),
            groups=await read(POD_GROUPS, namespace, PodGroup.of) if groups is None else groups,
            quotas=await read(QUOTAS, namespace, Quota.of),
        )

    return await link.recent(("surroundings", namespace), read_all, seconds=FRESH_SECONDS)
