"""Volcano's PodGroup controller: the pods of a Job of Kubernetes get a group of their own."""

from __future__ import annotations

from .amounts import as_quantities
from .client import Api, Json, controller_of, dig, key
from .templates import GROUP, quota_usage


def group_pods(api: Api) -> None:
    async def group(pod: Json, owner: Json) -> None:
        name, annotations = f"podgroup-{owner['uid']}", pod["metadata"].get("annotations") or {}
        spec = {
            "minMember": 1,
            "minResources": as_quantities(quota_usage(pod["spec"])),
            "queue": annotations.get("scheduling.volcano.sh/queue-name", "default"),
        }
        if (key(pod)[0], name) not in api.groups.objects:
            metadata = {"name": name, "namespace": key(pod)[0], "ownerReferences": [owner]}
            await api.groups.create({"metadata": metadata, "spec": spec})
        await api.pods.patch(pod, {"metadata": {"annotations": {GROUP: name}}})

    def pod_changed(old: Json | None, new: Json | None) -> None:
        if old or not new or dig(new, "metadata", "annotations", GROUP):
            return
        owner = controller_of(new)
        if owner.get("apiVersion") == "batch/v1" and new["spec"].get("schedulerName") == "volcano":
            api.spawn(group(new, owner))

    api.pods.handlers.append(pod_changed)
