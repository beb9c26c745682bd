"""One entry of a JobFlow's `flows`, checked."""

from __future__ import annotations

import json
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from datetime import timedelta
from typing import Any

from airflow_volcano.errors import SpecError
from airflow_volcano.flow.expressions import Expression
from airflow_volcano.spec import Obj
from airflow_volcano.spec.parse.scalars import as_text
from airflow_volcano.spec.quantities import parse_duration
from airflow_volcano.spec.quoting import quoted
from airflow_volcano.spec.schema.shape import near_miss

_FIELDS = ("name", "template", "dependsOn", "patch", "if", "switch", "for")
_RETRY_FIELDS = ("maxRetries", "retryPolicy", "backoffPolicy")
_NAME = re.compile(r"[A-Za-z0-9][\w.-]*", re.ASCII)
#: Far above Airflow's default `max_map_length`. It keeps a slip of the finger from filling the memory.
_MOST_ITEMS = 100_000


@dataclass(frozen=True, slots=True)
class Switch:
    value: Expression
    cases: Mapping[str, tuple[str, ...]]
    default: tuple[str, ...]

    @property
    def targets(self) -> tuple[str, ...]:
        return tuple(name for names in (*self.cases.values(), self.default) for name in names)


@dataclass(frozen=True, slots=True)
class Step:
    name: str
    template: str
    depends_on: tuple[str, ...] = ()
    has_probe: bool = False
    patch: Obj | None = None
    retry_policy: str = "Always"
    #: Airflow's own arguments for retries.
    retry_arguments: Obj = field(default_factory=dict)
    condition: Expression | None = None
    switch: Switch | None = None
    loop: Expression | list[str] | None = None

    @classmethod
    def of(cls, raw: Any, position: int) -> Step:
        name = raw.get("name") if isinstance(raw, dict) else None
        if not isinstance(name, str) or not _NAME.fullmatch(name):
            raise SpecError(f"spec.flows[{position}]: needs a name of letters, digits, '-', '_' and '.'")
        at = f"step {name}"
        raw = fields_of(raw, (*_FIELDS, *_RETRY_FIELDS), at)
        template = raw.get("template", name)
        if not isinstance(template, str) or not _NAME.fullmatch(template):
            raise SpecError(f"{at}: template: must be the name of a JobTemplate, not {quoted(template)}")
        depends = fields_of(raw.get("dependsOn", {}), ("targets", "probe"), f"{at}: dependsOn")
        patch = fields_of(raw.get("patch", {}), ("jobSpec",), f"{at}: patch").get("jobSpec")
        if not isinstance(patch, dict | None):
            raise SpecError(f"{at}: patch.jobSpec: must be a mapping, not {quoted(patch)}")
        policy = raw.get("retryPolicy", "OnFailure" if "maxRetries" in raw else "Always")
        return cls(
            name,
            template,
            depends_on=_names(depends.get("targets", []), f"{at}: dependsOn.targets"),
            has_probe="probe" in depends,
            patch=patch,
            retry_policy=one_of(policy, ("Never", "OnFailure", "Always"), f"{at}: retryPolicy"),
            retry_arguments=_retries(raw, at) | _backoff(raw.get("backoffPolicy"), f"{at}: backoffPolicy"),
            condition=Expression.of(raw["if"], f"{at}: if") if "if" in raw else None,
            switch=_switch(raw["switch"], f"{at}: switch") if "switch" in raw else None,
            loop=_loop(raw["for"], f"{at}: for") if "for" in raw else None,
        )

    @property
    def expressions(self) -> list[Expression]:
        found = (self.condition, self.loop, self.switch and self.switch.value)
        return [each for each in found if isinstance(each, Expression)]

    @property
    def watched(self) -> tuple[str, ...]:
        """The steps after whose failure this one may run."""
        return self.condition.states if self.condition else ()


def items_of(value: object, origin: str) -> list[str]:
    """What each job of a loop finds in FLOW_ITEM."""
    if type(value) is int and 0 <= value <= _MOST_ITEMS:
        value = list(range(value))
    if not isinstance(value, list):
        raise SpecError(f"{origin}: must give a list, or a count up to {_MOST_ITEMS:,}, not {quoted(value)}")
    return [as_item(item) for item in value]


def as_item(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def as_case(value: object) -> str:
    """A case's key and a switch's value match if this is the same. YAML spells true in several ways."""
    text = as_item(value)
    return text.lower() if text.lower() in ("true", "false", "null") else text


def fields_of(value: object, known: Collection[str], origin: str) -> Obj:
    """A mapping without its blank fields. Refuses any field but the `known`."""
    if not isinstance(value, dict):
        raise SpecError(f"{origin}: must be a mapping of {', '.join(known)}, not {quoted(value)}")
    for key in (key for key in value if key not in known):
        hint = f"did you mean {near}?" if (near := near_miss(key, known)) else f"it takes {', '.join(known)}"
        raise SpecError(f"{origin}: unknown field {key}; {hint}")
    return {key: item for key, item in value.items() if item is not None}


def one_of(value: object, choices: tuple[str, ...], origin: str) -> str:
    if value not in choices:
        raise SpecError(f"{origin}: must be one of {', '.join(choices)}, not {quoted(value)}")
    return str(value)


def _names(value: object, origin: str) -> tuple[str, ...]:
    names = [value] if isinstance(value, str) else value
    if not isinstance(names, list) or not all(isinstance(name, str | int) for name in names):
        raise SpecError(f"{origin}: must be a list of step names, not {quoted(value)}")
    return tuple(map(as_text, names))


def _retries(raw: Obj, at: str) -> Obj:
    count = raw.get("maxRetries", 0)
    if type(count) is not int or count < 0:
        raise SpecError(f"{at}: maxRetries: must be a whole number, at least 0, not {quoted(count)}")
    if raw.get("retryPolicy") == "Never":
        return {"retries": 0}
    return {"retries": count} if "maxRetries" in raw else {}


def _backoff(value: object, origin: str) -> Obj:
    if value is None:
        return {}
    raw = fields_of(
        {"type": value} if isinstance(value, str) else value, ("type", "delay", "maxDelay"), origin
    )
    kind = one_of(raw.get("type", "Constant"), ("Constant", "Exponential"), f"{origin}.type")
    delay = _duration(raw.get("delay", 10), f"{origin}.delay")
    cap = _duration(raw["maxDelay"], f"{origin}.maxDelay") if "maxDelay" in raw else None
    return {
        # Airflow caps only an exponential delay.
        "retry_delay": delay if cap is None else min(delay, cap),
        "retry_exponential_backoff": kind == "Exponential",
        "max_retry_delay": cap,
    }


def _duration(value: object, origin: str) -> timedelta:
    text = f"{value}s" if isinstance(value, int | float) else str(value)
    if (seconds := parse_duration(text)) is None:
        raise SpecError(f"{origin}: must be seconds, or a duration such as 1m30s, not {quoted(value)}")
    return timedelta(seconds=seconds)


def _switch(value: object, origin: str) -> Switch:
    raw = fields_of(value, ("value", "cases", "default"), origin)
    if "value" not in raw or not (isinstance(cases := raw.get("cases"), dict) and cases):
        raise SpecError(f"{origin}: needs a value, and cases that map each value to the steps that follow")
    return Switch(
        Expression.of(raw["value"], f"{origin}.value"),
        {as_case(case): _names(names or [], f"{origin}.cases.{case}") for case, names in cases.items()},
        _names(raw.get("default", []), f"{origin}.default"),
    )


def _loop(value: object, origin: str) -> Expression | list[str]:
    return Expression.of(value, origin) if isinstance(value, str) else items_of(value, origin)
