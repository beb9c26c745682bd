"""The Jinja expressions of `if`, `switch` and `for`."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from jinja2 import StrictUndefined, TemplateSyntaxError, Undefined, nodes
from jinja2.sandbox import ImmutableSandboxedEnvironment

from airflow_volcano.errors import SpecError
from airflow_volcano.spec.parse.scalars import as_text
from airflow_volcano.spec.quoting import quoted


class _Environment(ImmutableSandboxedEnvironment):
    def getattr(self, obj: Any, attribute: str) -> Any:
        """`result.items` is the key of that name, if there is one, and not the dict's method."""
        if isinstance(obj, Mapping) and attribute in obj:
            return obj[attribute]
        return super().getattr(obj, attribute)


_JINJA = _Environment(undefined=StrictUndefined)
_NAMES = ("params", "steps", "range", "dict")
STATES = ("success", "failed", "skipped")


@dataclass(frozen=True, slots=True)
class Expression:
    text: str
    #: Where it stands, for errors.
    origin: str
    #: The steps whose `state` it reads, and those whose `result` it reads.
    states: tuple[str, ...]
    results: tuple[str, ...]

    @classmethod
    def of(cls, value: object, origin: str) -> Expression:
        if not isinstance(value, str | int):
            raise SpecError(f"{origin}: must be an expression in quotes, not {quoted(value)}")
        text = re.sub(r"(?s)^\{\{(.*)\}\}$", r"\1", as_text(value).strip()).strip()
        try:
            _JINJA.compile_expression(text)
            tree = _JINJA.parse(f"{{{{ {text} }}}}")
            reads = sorted(set(_reads(tree)))
            _check_words(tree)
        except (TemplateSyntaxError, ValueError, RecursionError) as error:
            raise SpecError(f"{origin}: {quoted(text)} is not a valid expression: {error}") from None
        states, results = (tuple(s for s, read in reads if read == part) for part in ("state", "result"))
        return cls(text, origin, states, results)

    @property
    def steps(self) -> tuple[str, ...]:
        return (*self.states, *self.results)

    def evaluate(self, params: Mapping[str, Any], steps: Mapping[str, Any]) -> Any:
        """The value, as plain JSON."""
        try:
            value = _JINJA.compile_expression(self.text, undefined_to_none=False)(params=params, steps=steps)
            return json.loads(json.dumps(value, default=_plain))
        except Exception as error:
            raise SpecError(f"{self.origin}: {quoted(self.text)} can't be evaluated: {error}") from None


def _plain(value: Any) -> Any:
    """Filters give generators, and `range` a range. What is undefined raises its own error here."""
    if isinstance(value, Undefined | Iterator | range):
        return list(value)
    if callable(value):
        raise TypeError(f"there is no key {getattr(value, '__name__', value)}, only a method of that name")
    return as_text(value)


def _lookup(node: nodes.Node) -> tuple[nodes.Node | None, object]:
    """`a` and `"b"`, for `a.b` and for `a["b"]`."""
    if isinstance(node, nodes.Getattr):
        return node.node, node.attr
    if isinstance(node, nodes.Getitem) and isinstance(node.arg, nodes.Const):
        return node.node, node.arg.value
    return None, None


def _step_read(node: nodes.Node) -> tuple[str, str] | None:
    step, part = _lookup(node)
    root, name = _lookup(step) if step else (None, None)
    is_read = isinstance(root, nodes.Name) and root.name == "steps" and part in ("state", "result")
    return (str(name), str(part)) if is_read else None


def _reads(node: nodes.Node) -> Iterator[tuple[str, str]]:
    if read := _step_read(node):
        yield read
    elif isinstance(node, nodes.Name) and node.name == "steps":
        raise ValueError(
            "write steps.NAME.state or steps.NAME.result, and steps['a-b'] for a name with a dash"
        )
    else:
        for child in node.iter_child_nodes():
            yield from _reads(child)


def _check_words(tree: nodes.Node) -> None:
    """Jinja would notice these only once the steps before have run, or never."""
    for name in tree.find_all(nodes.Name):
        if name.name not in _NAMES:
            raise ValueError(f"{name.name} is unknown: there are params and steps, and text needs quotes")
    for lookup in tree.find_all(nodes.Getattr):
        if lookup.attr.startswith("__"):
            raise ValueError(f"{lookup.attr} is out of bounds")
    for kind, known in ((nodes.Filter, _JINJA.filters), (nodes.Test, _JINJA.tests)):
        for use in tree.find_all(kind):
            if use.name not in known:
                raise ValueError(f"there is no {kind.__name__.lower()} named {use.name}")
    for comparison in tree.find_all(nodes.Compare):
        if (read := _step_read(comparison.expr)) and read[1] == "state":
            other = comparison.ops[0].expr
            for word in other.items if isinstance(other, nodes.List | nodes.Tuple) else [other]:
                if isinstance(word, nodes.Const) and word.value not in STATES:
                    raise ValueError(f"a state is one of {', '.join(STATES)}, and never {quoted(word.value)}")
