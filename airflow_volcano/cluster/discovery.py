"""Whether a cluster has a kind of object, for an account that may not list it."""

from __future__ import annotations

from airflow_volcano.cluster.client import Client
from airflow_volcano.cluster.resources import Resource
from airflow_volcano.errors import NotInstalledError


async def is_installed(client: Client, resource: Resource) -> bool:
    """Everybody may read an API group's own page."""
    try:
        page = await client.request("GET", _GroupPage(resource.api_version, resource.kind), None)
    except NotInstalledError:
        return False
    # Products share groups: Kubeflow's notebooks are in that of its jobs.
    return any(each["name"] == resource.plural for each in page["resources"])


class _GroupPage(Resource):
    def path(self, *_: str | None, **__: str | None) -> str:
        return f"/apis/{self.api_version}"
