"""A queue's settings: checked, as the fields of its spec, and compared with those that it has."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from airflow_volcano.errors import SpecError
from airflow_volcano.spec import Obj
from airflow_volcano.spec.names import is_dns_name, is_label_key
from airflow_volcano.spec.parse.scalars import as_integer
from airflow_volcano.spec.quantities import parse_quantity
from airflow_volcano.spec.quoting import quoted

SETTINGS = ("weight", "capability", "guarantee", "deserved", "parent", "reclaimable", "priority")


def queue_spec(arguments: Mapping[str, Any]) -> Obj:
    """The spec for those of `SETTINGS` that aren't None. `queue_name` and `state` are only checked."""
    spec, problems = {}, []
    for name, value in arguments.items():
        try:
            if value is not None or name == "queue_name":
                spec[name] = _READERS[name](value)
        except SpecError as error:
            problems.append(f"{name}: {error}")
    for low, high in (("guarantee", "deserved"), ("guarantee", "capability"), ("deserved", "capability")):
        for resource, amount in spec.get(low, {}).items():
            limit = spec.get(high, {}).get(resource)
            if limit and parse_quantity(amount) > parse_quantity(limit):
                problems.append(f"{low}: {resource} {amount} is more than the {high} of {limit}")
    if problems:
        raise SpecError(*problems)
    if "guarantee" in spec:
        spec["guarantee"] = {"resource": spec["guarantee"]}
    return {name: value for name, value in spec.items() if name in SETTINGS}


def with_deserved(current: Mapping[str, Any], wanted: Mapping[str, Any]) -> Obj:
    """`wanted`, deserving at least its guarantee. Volcano 1.14 demands that, and 1.8 has no such field."""
    settings = {**current, **wanted}
    deserved = dict(settings.get("deserved") or {})
    for resource, amount in ((settings.get("guarantee") or {}).get("resource") or {}).items():
        deserved[resource] = max(deserved.get(resource, amount), amount, key=parse_quantity)
    return {**wanted, "deserved": deserved}


def changes(current: Mapping[str, Any], wanted: Mapping[str, Any]) -> Obj:
    """The merge patch that makes each wanted setting exactly so. Empty if they all are."""
    patch: Obj = {}
    for name, value in wanted.items():
        if name == "guarantee":
            if inner := changes(current.get(name) or {}, value):
                patch[name] = inner
        elif isinstance(value, Mapping):
            held = current.get(name) or {}
            if _numbers(held) != _numbers(value):
                patch[name] = {**dict.fromkeys(held), **value}
        elif current.get(name, 0 if name == "priority" else None) != value:
            patch[name] = value
    return patch


def _numbers(quantities: Mapping[str, Any]) -> Obj:
    return {resource: parse_quantity(amount) for resource, amount in quantities.items()}


def _quantities(value: Any) -> dict[str, str]:
    if not isinstance(value, Mapping):
        raise SpecError(f'must be a dict such as {{"cpu": 8, "memory": "32Gi"}}, not {quoted(value)}')
    for resource, amount in value.items():
        if not is_label_key(str(resource)):
            raise SpecError(f"{quoted(resource)} is not the name of a resource")
        if parse_quantity(amount) < 0:
            raise SpecError(f"{resource} must not be negative")
    return {str(resource): str(amount).strip() for resource, amount in value.items()}


def _name(value: Any) -> str:
    if not (isinstance(value, str) and is_dns_name(value)):
        raise SpecError(f"{quoted(value)} is not a queue's name; use lower-case letters, digits and hyphens")
    return value


def _at_least(least: int) -> Callable[[Any], int]:
    def read(value: Any) -> int:
        if isinstance(value, bool) or (number := as_integer(value)) is None or number < least:
            raise SpecError(f"must be a whole number from {least} up, not {quoted(value)}")
        return number

    return read


def _one_of(*choices: Any) -> Callable[[Any], Any]:
    def read(value: Any) -> Any:
        if value not in choices or type(value) is not type(choices[0]):
            raise SpecError(f"must be {' or '.join(map(repr, choices))}, not {quoted(value)}")
        return value

    return read


_READERS: dict[str, Callable[[Any], Any]] = {
    "queue_name": _name,
    "parent": _name,
    "weight": _at_least(1),
    "priority": _at_least(0),
    "reclaimable": lambda value: _one_of(True, False)({"True": True, "False": False}.get(str(value), value)),
    "state": _one_of("open", "closed"),
    **dict.fromkeys(("capability", "guarantee", "deserved"), _quantities),
}
