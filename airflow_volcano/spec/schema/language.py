"""The language in which an object's fields are described.

A shape is one of these:

- `str`, `int`, `bool`, `int | str`, `int | float` or `Octal`, for a scalar
- a list of one shape, or a `Keyed` one
- a `MapOf`, or a dict of fields, which may be `Partial`
- `dict`, for any mapping, or None, for anything
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from airflow_volcano.spec import Obj


class Octal:
    """A file's mode: a whole number in which a leading zero is meant."""


@dataclass(frozen=True)
class MapOf:
    """A mapping whose keys are the user's."""

    value: Any


class Partial(dict[str, Any]):
    """Only some of a mapping's fields. The server judges any other."""


class Keyed(list[Any]):
    """A list that overrides change entry by entry. The field `key` identifies an entry."""

    def __init__(self, entry: Any, key: str, *, one_source: bool = False, repeats: bool = False) -> None:
        super().__init__([entry])
        self.key = key
        #: An override that names another source replaces the entry's old one.
        self.one_source = one_source
        #: Two entries may have one key, and the last counts.
        self.repeats = repeats


@dataclass(frozen=True)
class Blank:
    """A field that `means` something when it is left blank, and is not the same as one left out."""

    shape: Any
    means: Any


_SCALARS = {"": str, "int": int, "bool": bool, "octal": Octal, "either": int | str, "number": int | float}
TEXT_MAP = MapOf(Blank(str, ""))
#: A command line, in which `null` is a word like any other.
WORDS = [str]


def fields(scalars: str = "", /, **others: Any) -> Obj:
    """`scalars` reads like "name replicas:int". A field with no type is text; `either` is `int | str`."""
    typed = (word.partition(":") for word in scalars.split())
    return {name: _SCALARS[kind] for name, _, kind in typed} | others


def some(scalars: str = "", /, **others: Any) -> Partial:
    return Partial(fields(scalars, **others))


def each(names: str, shape: Any) -> Obj:
    return dict.fromkeys(names.split(), shape)


def field_of(shape: Any, key: str) -> Any:
    """The shape of a mapping's field, or None if it isn't known."""
    found = _declared(shape, key)
    return found.shape if isinstance(found, Blank) else found


def blank_of(shape: Any, key: str) -> Any:
    found = _declared(shape, key)
    return found.means if isinstance(found, Blank) else None


def entry_of(shape: Any) -> Any:
    return shape[0] if isinstance(shape, list) else None


def _declared(shape: Any, key: str) -> Any:
    return shape.value if isinstance(shape, MapOf) else shape.get(key) if isinstance(shape, dict) else None
