"""Which pod arguments of `default_args` a task leaves unused, and how it says so."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from airflow_volcano.errors import SpecError
from airflow_volcano.operators.pod_arguments import CONNECTING, REFUSED
from airflow_volcano.spec.pods.arguments import ADDING, WHOLE_PODS
from airflow_volcano.spec.request import POD_ARGUMENTS

_SWITCH = "set use_pod_defaults=True on the task, or [volcano] use_pod_defaults for all tasks"
_READY_MADE = "its manifest or JobTemplate says what runs. To change that job, use overrides"
#: The pod operator's names for arguments that we have too.
_SYNONYMS = {"kubernetes_conn_id": "volcano_conn_id", "random_name_suffix": "unique_name"}
#: A manifest says these itself.
_DESCRIBING = (*POD_ARGUMENTS, *WHOLE_PODS, "base_container_name")
#: The first release took none of these from `default_args`, and its DAGs must run what they ran.
_OPT_IN = (*ADDING, *WHOLE_PODS, *CONNECTING, *REFUSED, "base_container_name", "random_name_suffix")


@dataclass(frozen=True)
class UnusedDefaults:
    """The names of those arguments, by the reason."""

    switched_off: tuple[str, ...]
    in_manifest: tuple[str, ...]
    #: The task has our name for the same thing.
    superseded: tuple[str, ...]

    @classmethod
    def of(cls, own: Mapping[str, Any], *, ready_made: bool, use_pod_defaults: bool) -> UnusedDefaults:
        """`own` holds the arguments that were written on the task, and its `default_args`."""
        defaults = own.get("default_args") or {}
        for theirs, ours in _SYNONYMS.items():
            if None not in (pair := (own.get(theirs), own.get(ours))) and pair[0] != pair[1]:
                raise SpecError(
                    f"{theirs} and {ours} mean the same, but their values differ. Keep one of them."
                )
        known = {**defaults, **own}
        left = {name for name in defaults.keys() - own.keys() if defaults[name] is not None}

        def take(*names: str) -> tuple[str, ...]:
            taken = left.intersection(names)
            left.difference_update(taken)
            return tuple(sorted(taken))

        superseded = take(*(theirs for theirs, ours in _SYNONYMS.items() if known.get(ours) is not None))
        in_manifest = take(*_DESCRIBING) if ready_made or known.get("manifest") is not None else ()
        return cls(() if use_pod_defaults else take(*_OPT_IN), in_manifest, superseded)

    @property
    def blanks(self) -> dict[str, None]:
        """Arguments that keep Airflow from filling these in."""
        return dict.fromkeys((*self.switched_off, *self.in_manifest, *self.superseded))

    def warnings(self, *, skips_hook: bool) -> Iterator[str]:
        unused = [f"{', '.join(self.switched_off)} from default_args"] if self.switched_off else []
        unused += ["this site's pod_mutation_hook"] if skips_hook else []
        if unused:
            yield f"This task does not use {', nor '.join(unused)}. To change that, {_SWITCH}."
        if self.in_manifest:
            yield _unused(self.in_manifest, _READY_MADE)


def set_aside(operator: Any, building: Sequence[str], defaults: Mapping[str, Any] | None) -> list[str]:
    """For another kind's operator: with a manifest, unset the `building` defaults. Returns the warnings."""
    given = {name: value for name, value in (defaults or {}).items() if value is not None}
    shadowed = [name for name in building if name in given and getattr(operator, name) == given[name]]
    shadowed = shadowed if operator.manifest is not None else []
    vars(operator).update(dict.fromkeys(shadowed))
    foreign = [name for name in _OPT_IN if name in given and given.get(_SYNONYMS.get(name, "")) is None]
    advice = "only VolcanoJobOperator takes that. Use volcano_conn_id, pod_template or overrides"
    return [_unused(names, why) for names, why in ((shadowed, _READY_MADE), (foreign, advice)) if names]


def _unused(names: Sequence[str], why: str) -> str:
    return f"This task does not use {', '.join(sorted(names))} from default_args, because {why}."
