"""A pod's volumes as local directories, and the values that it reads from the cluster or from itself."""

from __future__ import annotations

import re
from base64 import b64decode
from pathlib import Path

from airflow_volcano.errors import VolcanoError

from .amounts import thousandths
from .client import Api, Json, dig, key, uid
from .machine import Machine


class ConfigError(VolcanoError):
    """A pod refers to something that isn't there."""


def can_bind(claim: Json) -> bool:
    """Every storage class exists, and there is a default one. Only the empty name asks for none."""
    return bool(dig(claim, "spec", "volumeName")) or dig(claim, "spec", "storageClassName") != ""


def bind_claims(api: Api) -> None:
    async def bind() -> None:
        for claim in list(api.claims.objects.values()):
            if can_bind(claim) and dig(claim, "status", "phase") != "Bound":
                await api.claims.patch(claim, {"status": {"phase": "Bound"}}, "status")

    api.claims.handlers.append(api.on_demand(bind))


async def read_data(api: Api, pod: Json, kind: str, source: Json) -> dict[str, bytes]:
    """The entries of the "secret" or "configmap" that `source` names."""
    name = source.get("name") or source.get("secretName", "")
    found = await (api.secrets if kind == "secret" else api.config_maps).fetch(key(pod)[0], name)
    if not found and not source.get("optional"):
        raise ConfigError(f'{kind} "{name}" not found')
    text = {} if kind == "secret" else dig(found, "data") or {}
    encoded = dig(found, "data" if kind == "secret" else "binaryData") or {}
    return {entry: text[entry].encode() for entry in text} | {
        entry: b64decode(encoded[entry]) for entry in encoded
    }


def read_field(pod: Json, container: Json, source: Json) -> str:
    """The downward API: the value of a `fieldRef` or a `resourceFieldRef`."""
    if selector := source.get("resourceFieldRef"):
        amount = thousandths(dig(container, "resources", *selector["resource"].split(".", 1)) or 0)
        return str(-(-amount // (thousandths(selector.get("divisor") or 1) or 1000)))
    path, entry = re.findall(r"([\w.]+)(?:\['(.*)'\])?", source["fieldRef"]["fieldPath"])[0]
    value = dig(pod, *path.split("."), *filter(None, [entry]))
    if isinstance(value, dict):
        return "\n".join(f'{name}="{text}"' for name, text in sorted(value.items()))
    return str(value or "")


async def provide(api: Api, machine: Machine, pod: Json, volume: Json, directory: Path) -> Path:
    """Fill `directory` with a volume's files, or name the place where the volume already is."""
    namespace = key(pod)[0]
    if path := dig(volume, "hostPath", "path"):
        return Path(path)
    if name := dig(volume, "persistentVolumeClaim", "claimName"):
        if not (claim := api.claims.objects.get((namespace, name))):
            raise ConfigError(f'persistentvolumeclaim "{name}" not found')
        directory = machine.directory / "claims" / uid(claim)  # A new claim of the same name starts empty.
    files: dict[str, bytes] = {}
    sources = dig(volume, "projected", "sources") or [volume]
    # A real API server adds the service account's volume, whose ConfigMap nobody here publishes.
    for source in [] if volume["name"].startswith("kube-api-access") else sources:
        files |= _fields(pod, source)
        for kind in source.keys() & {"secret", "configMap"}:
            data = await read_data(api, pod, kind.lower(), source[kind])
            for item in source[kind].get("items") or [{"key": entry, "path": entry} for entry in data]:
                if item["key"] in data:
                    files[item["path"]] = data[item["key"]]
                elif not source[kind].get("optional"):
                    raise ConfigError(f"references non-existent key: {item['key']}")
    if dig(volume, "configMap", "name") == f"{dig(pod, 'metadata', 'labels', 'volcano.sh/job-name')}-svc":
        for name in [name for name in files if not name.endswith("_NUM")]:
            hosts = re.sub(r"[^,\n]+", lambda host: machine.address(namespace, host[0]), files[name].decode())
            files[name] = hosts.encode()
    modes = [dig(volume, kind, "defaultMode") for kind in ("secret", "configMap", "projected", "downwardAPI")]
    _write(directory, files, next(filter(None, modes), 0o644))
    return directory


def refresh(pod: Json, volume: Json, directory: Path) -> None:
    """A downward API volume follows the pod's labels and annotations."""
    _write(directory, _fields(pod, volume), dig(volume, "downwardAPI", "defaultMode") or 0o644)


def _fields(pod: Json, source: Json) -> dict[str, bytes]:
    items = dig(source, "downwardAPI", "items") or []
    return {item["path"]: read_field(pod, pod["spec"]["containers"][0], item).encode() for item in items}


def inside(directory: Path, relative: str) -> Path:
    if Path(relative).is_absolute() or ".." in Path(relative).parts:
        raise ConfigError(f"{relative!r} must be a relative path without '..'")
    return directory / relative


def _write(directory: Path, files: dict[str, bytes], mode: int) -> None:
    directory.mkdir(parents=True, exist_ok=True)
    for name, content in files.items():
        file = inside(directory, name)
        file.parent.mkdir(parents=True, exist_ok=True)
        (draft := file.with_name(f"..{file.name}")).write_bytes(content)
        draft.chmod(mode)
        draft.replace(file)
