"""Gives each value the type that Kubernetes wants in its field, whatever YAML or Python made of it.

The field's name decides. Names mean the same in every kind that we submit, so no schema is needed.
"""

from __future__ import annotations

import math
import os
import re
from collections.abc import Mapping, Sequence
from datetime import date, time
from decimal import Decimal
from enum import Enum
from numbers import Real
from typing import Any
from uuid import UUID

from airflow_volcano.errors import SpecError
from airflow_volcano.spec.limits import Budget


def words(text: str) -> frozenset[str]:
    return frozenset(text.split())


INTEGERS = words("""
    activeDeadlineSeconds backoffLimit containerPort defaultMode exitCode expirationSeconds failureThreshold
    fsGroup highestTierAllowed hostPort idleTimeoutSeconds initialDelaySeconds maxReplicas maxRetry maxSkew
    minAvailable minDomains minMember minPartitions minReplicas minSuccess mode nodePort numNodes numOfHosts
    numProcPerNode partitionSize periodSeconds port priority replicas runAsGroup runAsUser seconds
    successThreshold supplementalGroups targetPort terminationGracePeriodSeconds timeoutSeconds
    tolerationSeconds totalPartitions ttlSecondsAfterFinished weight
""")
BOOLEANS = words("""
    allowPrivilegeEscalation automountServiceAccountToken enableInTreeAutoscaling enableServiceLinks
    globalDefault hostIPC hostNetwork hostPID hostUsers immutable optional privileged publishNotReadyAddresses
    readOnly readOnlyRootFilesystem reclaimable runAsNonRoot setHostnameAsFQDN shareProcessNamespace
    shutdownAfterJobFinishes stdin stdinOnce suspend tty
""")
TEXTS = words("""
    args command description divisor entrypoint host hostname hostnames image jobId key level name namespace
    namespaces parent path prefix queue rayVersion revision runningEstimate server serviceAccount sizeLimit
    subdomain targets timeout value values workingDir
""")
#: Maps whose keys are the user's and whose values are text. Quantities count as text.
TEXT_MAPS = words("""
    annotations binaryData capability clusterSelector data deserved headServiceAnnotations labels limits
    matchLabels nodeSelector overhead plugins rayStartParams requests stringData volumeAttributes
""")
_TEXT_MAPS_ELSEWHERE = {("guarantee", "resource"), ("spec", "selector"), ("flexVolume", "options")}
#: What a field that was left blank stands for, where leaving it out would mean something else.
_BLANKS: dict[str, Any] = {"emptyDir": {}, "rayStartParams": {}, "queue": ""}
_NULLS = frozenset({"", "~", "null", "Null", "NULL"})
_TRUTHS = dict.fromkeys(("true", "yes", "on", "y"), True) | dict.fromkeys(("false", "no", "off", "n"), False)
_NUMBER = re.compile(r"[-+]?(0|[1-9][0-9]{0,18})(\.[0-9]{1,20})?")


class Unquoted(str):
    """A scalar as it was typed, before anything has guessed at its type."""

    __slots__ = ()


def normalise(value: Any, origin: str, *, field: str = "", keep_nulls: bool = False) -> Any:
    """A copy of `value` as plain JSON. What doesn't fit its field is left for the checks to report."""
    budget, problems = Budget(origin), []

    def convert(value: Any, path: tuple[str | int, ...], parent: str, field: str, in_text_map: bool) -> Any:
        budget.spend(len(path), len(value) if isinstance(value, str) else 0)
        value = model_fields(value)
        if isinstance(value, Mapping):
            texts = field in TEXT_MAPS or (parent, field) in _TEXT_MAPS_ELSEWHERE
            mapping = {}
            for raw_key, item in value.items():
                key = as_text(raw_key)
                if not _is_null(item):
                    mapping[key] = convert(item, (*path, key), field, key, texts)
                elif keep_nulls:
                    mapping[key] = None
                elif field == "plugins":
                    mapping[key] = []
                elif item is not None and (texts or key in _BLANKS):
                    mapping[key] = "" if texts else convert(_BLANKS[key], path, field, key, texts)
            return mapping
        if isinstance(value, Sequence) and not isinstance(value, str | bytes):
            # `null` is a word like any other in a command, so only a blank entry is dropped there.
            return [
                convert(item, (*path, index), parent, field, in_text_map)
                for index, item in enumerate(value)
                if not _is_null(item) or (item and field in ("command", "args"))
            ]
        if not isinstance(value, str | Real | Decimal | date | time | UUID | Enum | os.PathLike):
            problems.append(f"{origin}: {dotted(path) or 'it'} is a {type(value).__name__}, which isn't JSON")
            return None
        return as_text(value) if in_text_map else _scalar(value, parent, field)

    result = None if _is_null(value) else convert(value, (), "", field, False)
    if problems:
        raise SpecError(*problems)
    return result


def model_fields(value: Any) -> Any:
    """A model of the `kubernetes` client as a dict with the API's field names; anything else as it is."""
    names = getattr(type(value), "attribute_map", None)
    if not isinstance(names, dict):
        return value
    return {key: item for name, key in names.items() if (item := getattr(value, name)) is not None}


def as_text(value: object) -> str:
    if isinstance(value, Enum):
        return as_text(value.value)
    if isinstance(value, bool):
        return str(value).lower()
    return value.isoformat() if isinstance(value, date | time) else str(value)


def as_integer(value: object, *, octal: bool = False) -> int | None:
    """The whole number that `value` spells, if it spells exactly one."""
    text = as_text(value).strip()
    if re.fullmatch(r"0x[0-9a-fA-F]{1,16}|0o[0-7]{1,21}", text):
        return int(text, 0)
    if re.fullmatch(r"0+[1-7][0-7]{1,20}", text):
        return int(text, 8) if octal else None  # 010 is eight to kubectl and ten to most people.
    match = re.fullmatch(r"([-+]?[0-9]{1,19}(?:_[0-9]{3}){0,6})(?:\.0*)?", text)
    return int(match[1]) if match else None


def dotted(path: Sequence[str | int]) -> str:
    return "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in path).removeprefix(".")


def _is_null(value: object) -> bool:
    return value is None or (isinstance(value, Unquoted) and value in _NULLS)


def _scalar(value: Any, parent: str, field: str) -> Any:
    text = as_text(value)
    if field in INTEGERS or (parent, field) == ("exitCodes", "values"):
        number = as_integer(text, octal=field in ("mode", "defaultMode"))
        return text if number is None else number
    if field in BOOLEANS:
        return _TRUTHS.get(text.strip().lower(), text)
    if field in TEXTS or field.endswith(("Name", "Path", "Key")):
        return text
    if isinstance(value, str) and not isinstance(value, Unquoted):
        return text
    if text.lower() in ("true", "false"):
        return text.lower() == "true"
    if isinstance(value, float) and math.isfinite(value):
        return float(value)
    if number_match := _NUMBER.fullmatch(text):
        return float(text) if number_match[2] else int(text)
    return text
