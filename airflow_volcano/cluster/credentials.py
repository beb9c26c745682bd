"""From a connection's settings to an address, a TLS context and a token. Blocks: run it in a thread."""

from __future__ import annotations

import math
import os
import ssl
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from airflow_volcano.errors import CredentialsError

#: Token files are rotated with no notice, so what names no expiry is read again this often.
REREAD_SECONDS = 300
_CHOOSERS = ("KUBECONFIG", "KUBERNETES_SERVICE_HOST", "KUBERNETES_SERVICE_PORT")
_LOADER_LOCK = threading.Lock()


@dataclass(frozen=True, slots=True)
class Access:
    """How to reach a cluster. Equal values share one client."""

    in_cluster: bool = False
    kubeconfig_path: str | None = None
    kubeconfig_text: str | None = field(default=None, repr=False)
    context: str | None = None
    verify_tls: bool = True
    keepalive: bool = True
    #: How long a request is tried again while the API server is away.
    retry_seconds: float = 300
    #: How long a watch or a log stream may be silent before it is opened again.
    silence_seconds: float = 40
    #: Where no kubeconfig is named, these choose the cluster, so they count for equality.
    environment: tuple[str | None, ...] = field(
        default_factory=lambda: tuple(map(os.environ.get, _CHOOSERS)), init=False, repr=False
    )


@dataclass(frozen=True, slots=True)
class Credentials:
    server: str
    tls: ssl.SSLContext
    authorization: str | None = field(repr=False)
    server_name: str | None = None
    proxy: str | None = field(default=None, repr=False)
    #: The namespace of the kubeconfig's context, or that of the pod we run in.
    namespace: str | None = None
    context: str | None = None
    refresh_at: float = math.inf


def load(access: Access) -> Credentials:
    import yaml
    from kubernetes.config import ConfigException

    in_pod = "KUBERNETES_SERVICE_HOST" in os.environ
    chosen = access.kubeconfig_path or access.kubeconfig_text
    try:
        if access.in_cluster or (in_pod and not chosen and _service_account().is_dir()):
            return _from_service_account(access)
        return _from_kubeconfig(access)
    except yaml.YAMLError as error:
        # Its own text quotes the offending line, which may hold a key.
        line = getattr(getattr(error, "problem_mark", None), "line", 0) + 1
        raise CredentialsError(f"{_origin(access)} is not valid YAML or JSON (line {line}).") from None
    except (ConfigException, OSError, ValueError, TypeError, AttributeError, KeyError) as error:
        raise CredentialsError(f"{_origin(access)} can't be used: {error}") from None


def _origin(access: Access) -> str:
    if access.in_cluster:
        return "The in-cluster configuration"
    return "The connection's kubeconfig" if access.kubeconfig_text else f"The kubeconfig {_paths(access)}"


def _paths(access: Access) -> str:
    return access.kubeconfig_path or os.environ.get("KUBECONFIG") or "~/.kube/config"


def _service_account() -> Path:
    from kubernetes.config import incluster_config

    return Path(incluster_config.SERVICE_TOKEN_FILENAME).parent


class _Settings:
    """Takes what a loader sets. The client's own Configuration would cost an import and touch logging."""

    def __init__(self) -> None:
        self.api_key: dict[str, str] = {}
        self.host = ""
        self.verify_ssl = True
        self.ssl_ca_cert = self.cert_file = self.key_file = None

    def credentials(self, access: Access, expires: float | None, **rest: Any) -> Credentials:
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        if not (access.verify_tls and self.verify_ssl):
            tls.check_hostname, tls.verify_mode = False, ssl.CERT_NONE
        elif self.ssl_ca_cert:
            tls.load_verify_locations(self.ssl_ca_cert)
        elif self.host.startswith("https"):
            tls.load_default_certs()
        if self.cert_file:
            tls.load_cert_chain(self.cert_file, self.key_file)
        token, now = next(iter(self.api_key.values()), "").strip(), time.time()
        lifetime = REREAD_SECONDS if expires is None else max(0.8 * (expires - now), 1)
        return Credentials(self.host, tls, token or None, refresh_at=now + lifetime, **rest)


def _from_service_account(access: Access) -> Credentials:
    from kubernetes.config import load_incluster_config

    settings = _Settings()
    load_incluster_config(settings, try_refresh_token=False)
    own = _service_account() / "namespace"
    return settings.credentials(access, None, namespace=own.read_text().strip() if own.exists() else None)


@contextmanager
def _key_files_in(folder: str) -> Iterator[None]:
    """The loader writes inline keys to files, and remembers them process-wide. Ours go once TLS has them."""
    from kubernetes.config import kube_config

    with _LOADER_LOCK:
        try:
            yield
        finally:
            for content, path in list(kube_config._temp_files.items()):
                if path.startswith(folder):
                    del kube_config._temp_files[content]


def _from_kubeconfig(access: Access) -> Credentials:
    from kubernetes.config import kube_config

    with tempfile.TemporaryDirectory(prefix="airflow-volcano-") as folder, ExitStack() as stack:
        paths = _paths(access)
        if access.kubeconfig_text:
            Path(paths := f"{folder}/kubeconfig").write_text(access.kubeconfig_text, encoding="utf-8")
        merged = kube_config.KubeConfigMerger(paths)
        if merged.config is None:
            raise CredentialsError(
                f"{_origin(access)} does not exist on {os.uname().nodename}. Workers and triggerers both "
                "need it: give the `volcano_default` connection a kubeconfig that both can read."
            )
        loader = kube_config.KubeConfigLoader(
            merged.config,
            access.context,
            config_base_path=None,
            config_persister=merged.save_changes,
            temp_file_path=folder,
        )
        settings = _Settings()
        # `load_and_set`, in steps, so that a slow exec plugin holds no lock that other clusters need.
        loader._load_authentication()
        stack.enter_context(_key_files_in(folder))
        loader._load_cluster_info()
        loader._set_config(settings)
        user, cluster = loader._user or {}, loader._cluster
        if "exec" in user and not (settings.api_key or settings.cert_file):
            command = user["exec"]["command"]
            raise CredentialsError(
                f"The kubeconfig's exec plugin `{command}` gave no credentials on {os.uname().nodename}. "
                "Check that it is installed and logged in there."
            )
        expiry = getattr(loader, "expiry", None)
        return settings.credentials(
            access,
            expiry.timestamp() if expiry else None,
            # Older loaders skip these two.
            server_name=cluster.safe_get("tls-server-name"),
            proxy=cluster.safe_get("proxy-url"),
            context=loader.current_context["name"],
            namespace=loader.current_context["context"].get("namespace"),
        )
