"""Answers the questions that a kind has for the cluster while it builds a job."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from airflow_volcano.cluster.client import Client
from airflow_volcano.cluster.resources import Resource
from airflow_volcano.lifecycle import blocking
from airflow_volcano.spec import Obj


@dataclass(frozen=True, slots=True)
class Lookup:
    """A `spec.request.Cluster` that connects only when it is asked. Most kinds ask nothing."""

    client: Callable[[], Client]
    choose_namespace: Callable[[str | None], str]

    def namespace(self, namespace: str | None) -> str:
        return self.choose_namespace(namespace)

    def get(self, api_version: str, kind: str, namespace: str | None, name: str) -> Obj | None:
        return blocking.run(self.client().get(Resource(api_version, kind), self.namespace(namespace), name))

    def dry_run(self, obj: Obj, namespace: str | None) -> Obj:
        if Resource.of(obj).namespaced:
            obj = {**obj, "metadata": {**obj["metadata"], "namespace": self.namespace(namespace)}}
        return blocking.run(self.client().create(obj, dry_run=True))
