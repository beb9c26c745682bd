"""From an Airflow connection to a cluster. The worker and the triggerer both come through here."""

from __future__ import annotations

import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from asgiref.sync import sync_to_async

from airflow_volcano import compat
from airflow_volcano.cluster import kubeconfig
from airflow_volcano.cluster.credentials import Access
from airflow_volcano.compat.connections import UNCHANGED, secrets_backends
from airflow_volcano.errors import CredentialsError
from airflow_volcano.provider import PASTED_KUBECONFIG, SETTINGS
from airflow_volcano.spec.quoting import quoted

DEFAULT_CONN_IDS = ("volcano_default", "kubernetes_default")
#: The extras that say where the credentials are. At most one may be set.
_SOURCES = ("in_cluster", "kube_config_path", "kube_config", PASTED_KUBECONFIG)
Extras = Mapping[str, Any]
#: Gives a connection, or None if it surely does not exist. Raises if that is in doubt.
_Getter = Callable[[str], Any]
_NONE: Extras = {}


def setting(name: str) -> str:
    return str(compat.conf.get("volcano", name, fallback=SETTINGS[name][1]))


def flag(name: str) -> bool:
    """A boolean of the `[volcano]` section."""
    return bool(compat.conf.getboolean("volcano", name, fallback=SETTINGS[name][1]))


def from_backends(conn_id: str) -> Any | None:
    """Ask each secrets backend in turn. None means that all of them answered, and none has it."""
    for backend in secrets_backends():
        try:
            if found := backend.get_connection(conn_id=conn_id):
                return found
        except Exception as error:
            cause = str(error).partition("\n")[0].rstrip(".") or repr(error)
            # An empty SQLite file is what a machine with no Airflow of its own has.
            if "no such table: connection" not in cause:
                who = f"Airflow's {type(backend).__name__}"
                raise CredentialsError(
                    f"{who} could not look up connection {quoted(conn_id)}: {cause}."
                ) from error
    return None


def _from_airflow(conn_id: str) -> Any | None:
    """The same for a task. Airflow says "not found" after an error too, so that answer is checked."""
    try:
        return compat.BaseHook.get_connection(conn_id)
    except compat.AirflowNotFoundException:
        if compat.is_supervised():
            raise _in_doubt(conn_id) from None
    return from_backends(conn_id)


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
    def find(cls, conn_id: str | None, get: _Getter = _from_airflow, *, overrides: Extras = _NONE) -> Target:
        """A default that is surely absent gives way to the next, and the last to this machine's cluster."""
        if conn_id not in (None, *DEFAULT_CONN_IDS):
            return cls.without_fallback(conn_id, get, overrides=overrides)
        for candidate in DEFAULT_CONN_IDS[DEFAULT_CONN_IDS.index(conn_id) if conn_id else 0 :]:
            if found := get(candidate):
                return cls.of(candidate, _extras(candidate, found), overrides=overrides)._masked()
        return cls.of(None, {}, overrides=overrides)

    @classmethod
    def without_fallback(
        cls, conn_id: str | None, get: _Getter = _from_airflow, *, overrides: Extras = _NONE
    ) -> Target:
        """No fallback: on another cluster, a job would seem to be gone."""
        if not conn_id:
            return cls.of(None, {}, overrides=overrides)
        if not (found := get(conn_id)):
            raise CredentialsError(
                f"Airflow has no connection {quoted(conn_id)}. Create it, with type volcano or kubernetes."
            )
        return cls.of(conn_id, _extras(conn_id, found), overrides=overrides)._masked()

    @classmethod
    async def exactly(cls, conn_id: str | None, *, overrides: Extras = _NONE) -> Target:
        """`without_fallback`, for a triggerer."""
        if not conn_id:
            return cls.of(None, {}, overrides=overrides)
        try:
            found = await compat.get_connection(conn_id)
        except compat.AirflowNotFoundException:
            raise _in_doubt(conn_id) from None
        target = cls.of(conn_id, _extras(conn_id, found), overrides=overrides)
        return await sync_to_async(target._masked)() if target.access.kubeconfig_text else target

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
        inline, path = field(PASTED_KUBECONFIG) or field("kube_config"), field("kube_config_path")
        if inline in ("***", UNCHANGED):
            raise CredentialsError(
                "Airflow passed on the mask of the kubeconfig in place of its text. Paste the kubeconfig "
                "again, or test the saved connection with `airflow-volcano check`."
            )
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

    def _masked(self) -> Target:
        """Airflow masks a pasted kubeconfig only as a whole, and a log line would hold one part of it."""
        if secrets := kubeconfig.secrets_in(self.access.kubeconfig_text or ""):
            compat.mask_secret(secrets)
        return self


def _is_true(value: Any) -> bool:
    return str(value).strip().lower() in ("true", "1", "yes", "y", "on")


def _sources(extras: Extras) -> list[str]:
    values = {**extras, "in_cluster": _is_true(extras.get("in_cluster"))}
    return [name for name in _SOURCES if values.get(name)]


def _extras(conn_id: str, connection: Any) -> Extras:
    """Not `extra_dejson`, which takes broken JSON for no extras, and so for this machine's cluster."""
    try:
        extras = json.loads(connection.extra or "{}")
    except ValueError:
        extras = None
    if not isinstance(extras, dict):
        raise CredentialsError(f"The extra of connection {quoted(conn_id)} is not a JSON object. Correct it.")
    return extras


def _in_doubt(conn_id: str) -> CredentialsError:
    text = (
        f"Airflow could not look up connection {quoted(conn_id)}. A secrets backend or the API server may be "
        "failing, or the connection may be missing: Airflow reports these in the same way."
    )
    if conn_id in DEFAULT_CONN_IDS:
        empty = f"AIRFLOW_CONN_{conn_id.upper()}={conn_id.removesuffix('_default')}://"
        text += (
            " No other cluster is used in its place. If you have never created it, do so. An empty one, "
            f"such as {empty}, means the cluster that Airflow runs in, or else the kubeconfig."
        )
    return CredentialsError(text)
