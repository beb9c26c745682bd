"""Gives each value the type that its place in a shape asks for, whatever YAML or Python made of it.

A value whose place isn't known stays as it was written.
"""

from __future__ import annotations

import math
import os
import re
from collections.abc import Mapping, Sequence
from copy import copy
from datetime import date, time
from decimal import Decimal
from enum import Enum
from numbers import Real
from typing import Any
from uuid import UUID

from airflow_volcano.errors import SpecError
from airflow_volcano.spec.limits import Budget
from airflow_volcano.spec.quoting import whole
from airflow_volcano.spec.schema.core import POD_PARTS
from airflow_volcano.spec.schema.language import WORDS, Octal, blank_of, entry_of, field_of
from airflow_volcano.spec.schema.shape import TOPOLOGY

#: The shape of what will get its real one later. Until then, nothing about it is guessed or dropped.
LATER = object()
_ARGUMENTS = POD_PARTS | {"queue": str, "minAvailable": int, "networkTopology": TOPOLOGY}
_NULLS = frozenset({"", "~", "null", "Null", "NULL"})
_TRUTHS = dict.fromkeys(("true", "yes", "on", "y"), True) | dict.fromkeys(("false", "no", "off", "n"), False)
_NUMBER = re.compile(r"[-+]?(0|[1-9][0-9]{0,18})(\.[0-9]{1,20})?")


class Unquoted(str):
    """A scalar as it was typed, before anything has guessed at its type."""

    __slots__ = ()


class RenderedValue(str):
    """Rendered text that spells a list or a dict. It is that `value` unless its place asks for text."""

    value: Any


def words(text: str) -> frozenset[str]:
    return frozenset(text.split())


def normalise(
    value: Any, origin: str, *, field: str = "", shape: Any = _ARGUMENTS, keep_nulls: bool = False
) -> Any:
    """A copy of `value` as plain JSON. What doesn't fit its place is left for the checks to report.

    `value` has `shape`, or is the `field` of something that has. By default that is any part of a pod.
    """
    budget, problems = Budget(origin), []

    def convert(value: Any, path: tuple[str | int, ...], shape: Any) -> Any:
        budget.spend(len(path), len(value) if isinstance(value, str) else 0)
        later = shape is LATER
        value = (
            value.value
            if isinstance(value, RenderedValue) and not (later or shape is str)
            else model_fields(value)
        )
        if isinstance(value, Mapping):
            mapping = {}
            for raw_key, item in value.items():
                key = as_text(raw_key)
                if later or not is_null(item):
                    mapping[key] = convert(item, (*path, key), LATER if later else field_of(shape, key))
                elif keep_nulls:
                    mapping[key] = None
                # Python's None leaves a field out, unless an empty list is all that the field could be.
                elif (blank := blank_of(shape, key)) is not None and (item is not None or blank == []):
                    mapping[key] = copy(blank)
            return mapping
        if isinstance(value, Sequence) and not isinstance(value, str | bytes):
            return [
                convert(item, (*path, index), LATER if later else entry_of(shape))
                for index, item in enumerate(value)
                if later or not is_null(item) or (item and shape is WORDS)
            ]
        if isinstance(value, str | Real | Decimal | date | time | UUID | Enum | os.PathLike):
            return _scalar(value, shape)
        if value is not None:
            problems.append(f"{origin}: {dotted(path) or 'it'} is a {type(value).__name__}, which isn't JSON")
        return None

    result = None if is_null(value) else convert(value, (), field_of(shape, field) if field else shape)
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
    steps = (f"[{step}]" if isinstance(step, int) else f".{whole(step)}" for step in path)
    return "".join(steps).removeprefix(".")


def is_null(value: object) -> bool:
    return value is None or (isinstance(value, Unquoted) and value in _NULLS)


def _scalar(value: Any, shape: Any) -> Any:
    if shape is LATER and isinstance(value, RenderedValue):
        return value
    text = as_text(value)
    if shape in (int, int | str, Octal):
        number = as_integer(text, octal=shape is Octal)
        return text if number is None else number
    if shape is bool:
        return _TRUTHS.get(text.strip().lower(), text)
    if shape is str:
        return text
    if isinstance(value, float) and math.isfinite(value):
        return float(value)
    if shape == int | float and (match := _NUMBER.fullmatch(text)):
        return float(text) if match[2] else int(text)
    if isinstance(value, str) and not isinstance(value, Unquoted):
        return text
    read = _unquoted(text)
    if shape is LATER and (as_text(read) != text or is_null(value)):
        return Unquoted(text)
    return read


def _unquoted(text: str) -> Any:
    """A number or a switch only if it reads the same as one: 3.10 is not 3.1."""
    if text.lower() in ("true", "false"):
        return text.lower() == "true"
    if not (match := _NUMBER.fullmatch(text)):
        return text
    if not match[2]:
        return int(text)
    return float(text) if f"{Decimal(repr(float(text))):f}" == text.lstrip("+") else text
