"""From an Airflow connection to a cluster. The worker and the triggerer both come through here."""

from __future__ import annotations

import json
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from airflow_volcano import compat
from airflow_volcano.cluster.credentials import Access
from airflow_volcano.errors import CredentialsError
from airflow_volcano.provider import SETTINGS

DEFAULT_CONN_IDS = ("volcano_default", "kubernetes_default")


def setting(name: str) -> str:
    return str(compat.conf.get("volcano", name, fallback=SETTINGS[name][1]))


def _in_a_task(conn_id: str) -> Any:
    return compat.BaseHook.get_connection(conn_id)


@dataclass(frozen=True, slots=True)
class Target:
    #: The connection that was found. None means in-cluster, or else the kubeconfig.
    conn_id: str | None
    access: Access
    namespace: str | None
    queue_name: str | None
    dashboard_url: str | None = None

    @classmethod
    def find(cls, conn_id: str | None, get: Callable[[str], Any] = _in_a_task) -> Target:
        if conn_id not in (None, DEFAULT_CONN_IDS[0]):
            return cls.named(conn_id, get)
        for candidate in DEFAULT_CONN_IDS:
            with suppress(compat.AirflowNotFoundException):
                return cls.of(candidate, get(candidate).extra_dejson)
        return cls.named(None)

    @classmethod
    def named(cls, conn_id: str | None, get: Callable[[str], Any] = _in_a_task) -> Target:
        """No fallback: on another cluster, a job would seem to be gone."""
        try:
            return cls.of(conn_id, get(conn_id).extra_dejson if conn_id else {})
        except compat.AirflowNotFoundException:
            raise _missing(conn_id) from None

    @classmethod
    async def exactly(cls, conn_id: str | None) -> Target:
        """`named`, for a triggerer."""
        try:
            return cls.of(
                conn_id, json.loads((await compat.get_connection(conn_id)).extra or "{}") if conn_id else {}
            )
        except compat.AirflowNotFoundException:
            raise _missing(conn_id) from None

    @classmethod
    def of(cls, conn_id: str | None, extras: Mapping[str, Any]) -> Target:
        def field(name: str) -> Any:
            return extras.get(name) or extras.get(f"extra__kubernetes__{name}") or None

        def flag(name: str) -> bool:
            return str(field(name)).strip().lower() in ("true", "1", "yes", "y", "on")

        inline, path = field("kube_config"), field("kube_config_path")
        sources = {"in_cluster": flag("in_cluster"), "kube_config_path": path, "kube_config": inline}
        if len(chosen := [name for name, value in sources.items() if value]) > 1:
            raise CredentialsError(f"Connection {conn_id} sets {' and '.join(chosen)}. Keep one of them.")
        access = Access(
            in_cluster=flag("in_cluster"),
            kubeconfig_path=path,
            kubeconfig_text=json.dumps(inline) if isinstance(inline, Mapping) else inline,
            context=field("cluster_context"),
            verify_tls=not flag("disable_verify_ssl"),
            keepalive=not flag("disable_tcp_keepalive"),
            retry_seconds=float(setting("api_retry_seconds")),
            silence_seconds=float(setting("api_silence_seconds")),
        )
        queue = field("queue_name") or field("queue")
        return cls(conn_id, access, field("namespace"), queue, field("dashboard_url"))


def _missing(conn_id: str | None) -> CredentialsError:
    return CredentialsError(
        f"Airflow has no connection {conn_id!r}. Create it, with type volcano or kubernetes."
    )
