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
from airflow_volcano.spec.quoting import quoted

DEFAULT_CONN_IDS = ("volcano_default", "kubernetes_default")
#: The extras that say where the credentials are. At most one may be set.
_SOURCES = ("in_cluster", "kube_config_path", "kube_config")
Extras = Mapping[str, Any]
_Getter = Callable[[str], Any]
_NONE: Extras = {}


def setting(name: str) -> str:
    return str(compat.conf.get("volcano", name, fallback=SETTINGS[name][1]))


def flag(name: str) -> bool:
    """A boolean of the `[volcano]` section."""
    return bool(compat.conf.getboolean("volcano", name, fallback=SETTINGS[name][1]))


def _in_a_task(conn_id: str) -> Any:
    try:
        return compat.BaseHook.get_connection(conn_id)
    except ImportError as error:
        if "SUPERVISOR_COMMS" not in str(error):
            raise
        # Outside a task, as in a dry run, this is how Airflow 3.1.0 says that no backend has it.
        raise compat.AirflowNotFoundException(conn_id) from error


@dataclass(frozen=True, slots=True)
class Target:
    """The cluster that a connection names, and its defaults.

    `overrides` has the extras' own keys, and wins over them. A value of None is no override.
    """

    #: The connection that was found. None means in-cluster, or else the kubeconfig.
    conn_id: str | None
    access: Access
    namespace: str | None
    queue_name: str | None
    dashboard_url: str | None = None

    @classmethod
    def find(cls, conn_id: str | None, get: _Getter = _in_a_task, *, overrides: Extras = _NONE) -> Target:
        """Either default may be absent, as `kubernetes_default` may for the pod operator."""
        if conn_id not in (None, *DEFAULT_CONN_IDS):
            return cls.without_fallback(conn_id, get, overrides=overrides)
        for candidate in DEFAULT_CONN_IDS[DEFAULT_CONN_IDS.index(conn_id) if conn_id else 0 :]:
            with suppress(compat.AirflowNotFoundException):
                return cls.of(candidate, get(candidate).extra_dejson, overrides=overrides)
        return cls.without_fallback(None, overrides=overrides)

    @classmethod
    def without_fallback(
        cls, conn_id: str | None, get: _Getter = _in_a_task, *, overrides: Extras = _NONE
    ) -> Target:
        """No fallback: on another cluster, a job would seem to be gone."""
        try:
            return cls.of(conn_id, get(conn_id).extra_dejson if conn_id else {}, overrides=overrides)
        except compat.AirflowNotFoundException:
            raise _missing(conn_id) from None

    @classmethod
    async def exactly(cls, conn_id: str | None, *, overrides: Extras = _NONE) -> Target:
        """`without_fallback`, for a triggerer."""
        try:
            extra = (await compat.get_connection(conn_id)).extra if conn_id else None
        except compat.AirflowNotFoundException:
            raise _missing(conn_id) from None
        return cls.of(conn_id, json.loads(extra or "{}"), overrides=overrides)

    @classmethod
    def of(cls, conn_id: str | None, extras: Extras, *, overrides: Extras = _NONE) -> Target:
        given = {name: value for name, value in overrides.items() if value not in (None, "")}
        if replaces_source := bool(_sources(given)):
            given = dict.fromkeys(_SOURCES) | given

        def field(name: str) -> Any:
            return given.get(name, extras.get(name) or extras.get(f"extra__kubernetes__{name}") or None)

        shown = None if conn_id and compat.is_temporary_connection(conn_id) else conn_id
        if len(chosen := _sources({name: field(name) for name in _SOURCES})) > 1:
            both, who = " and ".join(chosen), f"Connection {quoted(shown)}" if shown else "The connection"
            if replaces_source:
                both, who = both.replace("kube_config_path", "config_file"), "The task"
            raise CredentialsError(f"{who} sets {both}. Keep one of them.")
        inline, path = field("kube_config"), field("kube_config_path")
        access = Access(
            in_cluster=_is_true(field("in_cluster")),
            kubeconfig_path=path,
            kubeconfig_text=json.dumps(inline) if isinstance(inline, Mapping) else inline,
            context=field("cluster_context"),
            verify_tls=not _is_true(field("disable_verify_ssl")),
            keepalive=not _is_true(field("disable_tcp_keepalive")),
            retry_seconds=float(setting("api_retry_seconds")),
            silence_seconds=float(setting("api_silence_seconds")),
            log_streams=int(setting("log_streams")),
            conn_id=shown,
        )
        queue = field("queue_name") or field("queue")
        return cls(conn_id, access, field("namespace"), queue, field("dashboard_url"))


def _is_true(value: Any) -> bool:
    return str(value).strip().lower() in ("true", "1", "yes", "y", "on")


def _sources(extras: Extras) -> list[str]:
    values = {**extras, "in_cluster": _is_true(extras.get("in_cluster"))}
    return [name for name in _SOURCES if values.get(name)]


def _missing(conn_id: str | None) -> CredentialsError:
    return CredentialsError(
        f"Airflow has no connection {quoted(conn_id)}. Create it, with type volcano or kubernetes."
    )
