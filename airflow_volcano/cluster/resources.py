"""Where each kind of object lives in the API."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any
from urllib.parse import quote

from airflow_volcano.errors import SpecError
from airflow_volcano.kinds import registry
from airflow_volcano.spec.bundle import is_cluster_wide
from airflow_volcano.spec.quoting import quoted


@dataclass(frozen=True, slots=True)
class Resource:
    """A kind of object, and its place in the API."""

    api_version: str
    kind: str

    @classmethod
    def of(cls, obj: Mapping[str, Any]) -> Resource:
        return cls(obj["apiVersion"], obj["kind"])

    @property
    def group(self) -> str:
        return self.api_version.rpartition("/")[0]

    @property
    def plural(self) -> str:
        return self.kind.lower() + ("es" if self.kind.endswith("s") else "s")

    @property
    def namespaced(self) -> bool:
        return not is_cluster_wide(self.kind)

    def path(
        self, namespace: str | None = None, name: str | None = None, subresource: str | None = None
    ) -> str:
        words = ["namespaces", namespace] if namespace and self.namespaced else []
        words += [word for word in (self.plural, name, subresource) if word is not None]
        # The server unescapes the path before it splits it, so no escape would keep these a name.
        if odd := [word for word in words if word in ("", ".", "..") or "/" in word or "%" in word]:
            raise SpecError(f"{quoted(odd[0])} can't be the name of anything in Kubernetes.")
        steps = (quote(word, safe="") for word in words)
        return "/".join(["/apis" if self.group else "/api", self.api_version, *steps])

    def __str__(self) -> str:
        return f"{self.plural}.{self.group}" if self.group else self.plural


#: Volcano's own kind of job.
JOBS = Resource(registry.DEFAULT.api_version, registry.DEFAULT.kind)
COMMANDS = Resource("bus.volcano.sh/v1alpha1", "Command")
JOB_TEMPLATES = Resource("flow.volcano.sh/v1alpha1", "JobTemplate")
POD_GROUPS = Resource("scheduling.volcano.sh/v1beta1", "PodGroup")
QUEUES = Resource("scheduling.volcano.sh/v1beta1", "Queue")
PODS = Resource("v1", "Pod")
CLAIMS = Resource("v1", "PersistentVolumeClaim")
EVENTS = Resource("v1", "Event")
NODES = Resource("v1", "Node")
LIMIT_RANGES = Resource("v1", "LimitRange")
QUOTAS = Resource("v1", "ResourceQuota")
PRIORITY_CLASSES = Resource("scheduling.k8s.io/v1", "PriorityClass")
ACCESS_REVIEWS = Resource("authorization.k8s.io/v1", "SelfSubjectAccessReview")
