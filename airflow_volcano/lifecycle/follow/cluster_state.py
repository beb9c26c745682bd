"""The numbers behind a wait, read once for all the jobs that wait at the same time."""

from __future__ import annotations

import logging
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from typing import Any, TypeVar

from airflow_volcano.cluster.resources import NODES, POD_GROUPS, PRIORITY_CLASSES, QUOTAS, Resource
from airflow_volcano.cluster.shared import SharedClient
from airflow_volcano.diagnosis.evidence import ClusterState, NodeState, PodGroup, Quota
from airflow_volcano.errors import ForbiddenError, VolcanoError

T = TypeVar("T")
FRESH_SECONDS = 10

logger = logging.getLogger(__name__)


async def read_cluster_state(client: SharedClient, namespace: str) -> ClusterState:
    async def read(
        resource: Resource, where: str | None, of: Callable[[Mapping[str, Any]], T]
    ) -> list[T] | None:
        try:
            return [of(raw) async for page in client.pages(resource, where) for raw in page["items"] or ()]
        except VolcanoError as error:
            _log_unread(resource, error)
            return None

    async def read_all() -> ClusterState:
        groups = await read(POD_GROUPS, None, PodGroup.of)
        return ClusterState(
            nodes=await read(NODES, None, NodeState.of),
            groups=await read(POD_GROUPS, namespace, PodGroup.of) if groups is None else groups,
            quotas=await read(QUOTAS, namespace, Quota.of),
            only_namespace=namespace if groups is None else None,
        )

    return await client.recent(("cluster state", namespace), read_all, seconds=FRESH_SECONDS)


async def read_priorities(client: SharedClient, names: Collection[str]) -> dict[str, int] | None:
    """The values of PriorityClasses, and the cluster's default under "". None if they can't be read."""
    if not names:
        return {}
    try:
        with suppress(ForbiddenError):
            return _priorities(await client.list(PRIORITY_CLASSES, None))
        # The right to get them is enough, save to find the default.
        return _priorities([await client.get(PRIORITY_CLASSES, None, name) for name in names])
    except VolcanoError as error:
        _log_unread(PRIORITY_CLASSES, error)
        return None


def _log_unread(resource: Resource, error: VolcanoError) -> None:
    # The client logs a missing right itself, and only once.
    if not isinstance(error, ForbiddenError):
        logger.warning("The cluster's %s could not be read. %s", resource, error)


def _priorities(classes: Collection[Mapping[str, Any] | None]) -> dict[str, int]:
    values = {raw["metadata"]["name"]: raw.get("value", 0) for raw in classes if raw}
    defaults = (raw.get("value", 0) for raw in classes if raw and raw.get("globalDefault"))
    return values | {"": min(defaults, default=0)}
