"""Manifests of any kind, from a file, text or dicts, as the objects that their author meant."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from airflow_volcano.errors import SpecError
from airflow_volcano.spec import Obj
from airflow_volcano.spec.limits import MAX_SIZE, too_large
from airflow_volcano.spec.parse.scalars import LATER, is_null, normalise, words
from airflow_volcano.spec.quoting import quoted

_SERVER_SET = words("""
    creationTimestamp deletionGracePeriodSeconds deletionTimestamp generation managedFields resourceVersion
    selfLink uid
""")
_LINE_END = re.compile(r"\r\n?|\n")
_LAST_APPLIED = "kubectl.kubernetes.io/last-applied-configuration"


def is_path(value: object) -> bool:
    """Whether `value` names a file, as opposed to being a manifest itself."""
    if not isinstance(value, str):
        return isinstance(value, os.PathLike)
    text = re.sub(r"\{\{.{0,500}?\}\}|\{%.{0,500}?%\}", "_", value[:5000].strip(" \t\r\n\ufeff"))
    if not text or "\n" in text or "\r" in text or ": " in text:
        return False
    return not (text.startswith(("{", "[", "---", "#")) and not text.endswith((".yaml", ".yml", ".json")))


def read_text(path: str | os.PathLike[str]) -> str:
    try:
        with Path(path).expanduser().open("rb") as file:
            data = file.read(MAX_SIZE + 1)
    except (OSError, ValueError, RuntimeError) as error:
        cause = getattr(error, "strerror", None) or error
        raise SpecError(f"can't read the manifest {os.fspath(path)}: {cause}") from None
    return decode(data, os.fspath(path))


def decode(data: bytes, origin: str) -> str:
    """Text with plain line ends, from UTF-8, UTF-16 or UTF-32: the encodings of YAML and JSON."""
    if len(data) > MAX_SIZE:
        raise too_large(origin)
    try:
        return _LINE_END.sub("\n", data.decode(json.detect_encoding(data)))
    except UnicodeDecodeError as error:
        line = len(_LINE_END.split(error.object[: error.start].decode(error.encoding)))
        raise SpecError(
            f"{origin}, line {line}: this is not UTF-8, UTF-16 or UTF-32 text. Save the file as UTF-8."
        ) from None


def parse(
    source: str | Mapping[str, Any] | Sequence[Mapping[str, Any]], origin: str = "manifest"
) -> list[Obj]:
    """The objects in `source`, which get their types from `Bundle.of`. `origin` names it in errors."""
    found: Any = source
    if isinstance(source, str):
        from airflow_volcano.spec.parse import syntax

        if len(source) > MAX_SIZE:
            raise too_large(origin)
        found = syntax.documents(source, origin)
    objects = [_as_new(document) for document in _objects(normalise(found, origin, shape=LATER), origin)]
    if not objects:
        raise SpecError(f"{origin} is empty")
    return objects


def _objects(value: Any, origin: str) -> Iterator[Obj]:
    if isinstance(value, dict) and str(value.get("kind")).endswith("List"):
        value = value.get("items")
    if isinstance(value, list):
        for item in value:
            yield from _objects(item, origin)
    elif isinstance(value, dict):
        if not all(map(is_null, value.values())):
            yield value
    elif not is_null(value):
        raise SpecError(f"{origin} holds {quoted(value)} where an object with apiVersion and kind belongs")


def _as_new(document: Obj) -> Obj:
    """Without what a server wrote, and without the `x-` keys that only hold anchors."""
    document = {key: value for key, value in document.items() if key != "status" and key[:2] != "x-"}
    metadata, spec = document.get("metadata"), document.get("spec")
    if not isinstance(metadata, dict):
        return document
    exported = not is_null(metadata.get("uid"))
    for field in _SERVER_SET | ({"ownerReferences", "finalizers"} if exported else set()):
        metadata.pop(field, None)
    if isinstance(annotations := metadata.get("annotations"), dict):
        annotations.pop(_LAST_APPLIED, None)
        if all(text is None for text in annotations.values()):
            del metadata["annotations"]
    if exported and isinstance(spec, dict) and spec.get("clusterIP", "None") != "None":
        del spec["clusterIP"]
        spec.pop("clusterIPs", None)
    return document
