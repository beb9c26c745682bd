"""Which nodes a pod may use, by Kubernetes' rules for node affinity and taints."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from copy import deepcopy
from typing import Any, NamedTuple

from airflow_volcano.spec import Obj

_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"


class Taint(NamedTuple):
    key: str
    value: str
    effect: str

    def __str__(self) -> str:
        return f"{self.key}={self.value}".rstrip("=") + f":{self.effect}"

    def is_tolerated(self, tolerations: Sequence[Obj]) -> bool:
        return any(
            (each.get("key") or self.key, each.get("effect") or self.effect) == (self.key, self.effect)
            and (each.get("operator") == "Exists" or each.get("value", "") == self.value)
            for each in tolerations
        )


def required_terms(pod: Mapping[str, Any]) -> Sequence[Obj]:
    required = ((pod.get("affinity") or {}).get("nodeAffinity") or {}).get(_REQUIRED) or {}
    return required.get("nodeSelectorTerms") or ()


def meets_affinity(name: str, labels: Mapping[str, str], terms: Sequence[Obj]) -> bool:
    """Terms are alternatives. An empty one matches no node."""
    return not terms or any(
        any(term.values())
        and all(_holds(rule, labels) for rule in term.get("matchExpressions") or ())
        and all(_holds(rule, {"metadata.name": name}) for rule in term.get("matchFields") or ())
        for term in terms
    )


def _holds(rule: Obj, labels: Mapping[str, str]) -> bool:
    value, values = labels.get(rule.get("key", "")), list(rule.get("values") or ())
    match operator := rule.get("operator"):
        case "In" | "NotIn":
            return (value in values) is (operator == "In")
        case "Exists" | "DoesNotExist":
            return (value is not None) is (operator == "Exists")
        case "Gt" | "Lt" if value and len(values) == 1 and value.isdecimal() and values[0].isdecimal():
            return int(value) > int(values[0]) if operator == "Gt" else int(value) < int(values[0])
    return False


def avoid_nodes(template: Obj, nodes: Sequence[str], inherited: Obj) -> None:
    """Terms are alternatives, so each gets the rule. `inherited` is the spec that the template patches."""
    pod = template.setdefault("spec", {})
    affinity = pod["affinity"] = deepcopy(inherited.get("affinity", {})) | pod.get("affinity", {})
    required = affinity.setdefault("nodeAffinity", {}).setdefault(_REQUIRED, {})
    # An empty term of the user's matches no node, and must stay so.
    terms = [term for term in required.get("nodeSelectorTerms") or () if any(term.values())]
    if not required.get("nodeSelectorTerms"):
        terms = required["nodeSelectorTerms"] = [{}]
    for term in terms:
        # Kubernetes takes only one value in each rule about a field.
        rules = [{"key": "metadata.name", "operator": "NotIn", "values": [node]} for node in nodes]
        term["matchFields"] = [*term.get("matchFields", ()), *rules]
