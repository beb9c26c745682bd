"""Whether a cluster has a kind of object, for an account that may not list it."""

from __future__ import annotations

from airflow_volcano.cluster.client import Client
from airflow_volcano.cluster.resources import ACCESS_REVIEWS, Resource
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


async def is_allowed(
    client: Client, verb: str, resource: Resource, namespace: str, subresource: str = ""
) -> bool:
    asked = {"verb": verb, "group": resource.group, "resource": resource.plural}
    asked |= {"subresource": subresource, "namespace": namespace if resource.namespaced else ""}
    review = {"apiVersion": ACCESS_REVIEWS.api_version, "kind": ACCESS_REVIEWS.kind}
    return bool((await client.create({**review, "spec": {"resourceAttributes": asked}}))["status"]["allowed"])
