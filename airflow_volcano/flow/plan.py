"""A JobFlow and its JobTemplates as a graph of steps."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from graphlib import CycleError, TopologicalSorter
from operator import or_
from typing import Any

from airflow_volcano.errors import SpecError
from airflow_volcano.flow.steps import Step, fields_of, one_of
from airflow_volcano.kinds.vcjob.shape import JOB_SPEC
from airflow_volcano.spec import Obj
from airflow_volcano.spec.parse.scalars import LATER, is_null, normalise
from airflow_volcano.spec.quoting import listed, quoted, whole
from airflow_volcano.spec.schema.core import METADATA
from airflow_volcano.spec.schema.language import some

API_VERSION = "flow.volcano.sh/v1alpha1"
MAX_STEPS = 2_000
_ON_FINISH = {"retain": "keep_job", "delete": "delete_job"}
_STEP = some(
    "name template maxRetries:int",
    dependsOn=some(targets=[str]),
    patch=some(jobSpec=JOB_SPEC),
    switch=some("value"),
)
#: A JobFlow's spec, or a JobTemplate's.
_OBJECT = some(metadata=METADATA, spec=some(flows=[_STEP], **JOB_SPEC))


@dataclass(frozen=True)
class FlowPlan:
    name: str | None
    namespace: str | None
    on_finish_action: str | None
    #: Each step comes after all that it waits for.
    steps: Mapping[str, Step]
    parents: Mapping[str, frozenset[str]]
    templates: Mapping[str, Obj]
    warnings: tuple[str, ...]

    @classmethod
    def of(cls, documents: Iterable[Obj]) -> FlowPlan:
        flow, templates, warnings = _sorted(documents)
        spec = fields_of(flow.get("spec"), ("flows", "jobRetainPolicy"), "the JobFlow's spec")
        if policy := spec.get("jobRetainPolicy"):
            policy = _ON_FINISH[one_of(policy, tuple(_ON_FINISH), "spec.jobRetainPolicy")]
        steps = _steps(spec.get("flows"))
        parents = _parents(steps)
        warnings += [
            f"step {step.name}: dependsOn.probe is ignored, as it is by Volcano."
            for step in steps.values()
            if step.has_probe
        ]
        return cls(
            name=_metadata(flow).get("name"),
            namespace=_metadata(flow).get("namespace"),
            on_finish_action=policy,
            steps={name: steps[name] for name in _in_order(parents)},
            parents={name: frozenset(names) for name, names in parents.items()},
            templates=templates,
            warnings=tuple(warnings),
        )

    def switches_to(self, name: str) -> list[Step]:
        """The steps whose switch has a say in whether this one runs."""
        before = (self.steps[parent] for parent in sorted(self.parents[name]))
        return [step for step in before if step.switch and name in step.switch.targets]

    def may_follow_a_failure(self, name: str) -> bool:
        return name in self._from_watchers

    def ancestors(self, *names: str) -> set[str]:
        found, pending = set[str](), list(names)
        while pending:
            new = self.parents[pending.pop()] - found
            found |= new
            pending += new
        return found

    def descendants(self, names: Collection[str]) -> set[str]:
        """These steps, and all that come after them."""
        found = set(names)
        for name in self.steps:
            if not self.parents[name].isdisjoint(found):
                found.add(name)
        return found

    def waits(self) -> Iterator[tuple[str, frozenset[str]]]:
        """Each step in order, with the steps that its task has to wait for.

        Airflow gives up on a task at the first failure before it, while other parents or other jobs of a loop
        still run. So a step that goes on after a failure has to wait for those itself.
        """
        unsettled: dict[str, frozenset[str]] = {}
        needed = self.ancestors(*self._from_watchers) | self._from_watchers
        for name in self.steps:
            parents = self.parents[name]
            earlier = frozenset[str]().union(*(unsettled[each] for each in parents if name in needed))
            if self.may_follow_a_failure(name):
                unsettled[name] = frozenset()
                yield name, parents | earlier
            else:
                joins = len(parents) > 1 or any(self.steps[each].loop is not None for each in parents)
                unsettled[name] = earlier | parents if joins else earlier
                yield name, parents

    @cached_property
    def _from_watchers(self) -> set[str]:
        return self.descendants([name for name, step in self.steps.items() if step.watched])

    def is_gated(self, name: str) -> bool:
        """Whether it takes more than a trigger rule to tell if the step runs."""
        return bool(self.steps[name].condition or self.switches_to(name) or self.may_follow_a_failure(name))

    @property
    def branches(self) -> bool:
        """Whether a step may be skipped, or fail, in a run that is a success."""
        return any(step.expressions or step.loop == [] for step in self.steps.values())

    @cached_property
    def results_read(self) -> set[str]:
        return {name for step in self.steps.values() for each in step.expressions for name in each.results}


def objects_in(value: Any, origin: str) -> Iterator[Obj]:
    """Unlike a job's manifest, a flow keeps its nulls: in a patch they remove a field."""
    pending = [normalise(value, origin, shape=LATER)]
    for item in pending:
        if isinstance(item, dict) and str(item.get("kind")).endswith("List"):
            item = item.get("items")
        if isinstance(item, list):
            pending += item
        elif isinstance(item, dict) and item:
            yield normalise(item, origin, shape=_OBJECT, keep_nulls=True)
        elif item and not is_null(item):
            raise SpecError(f"{origin} holds {quoted(item)} where a JobFlow or a JobTemplate belongs")


def _metadata(document: Obj) -> Obj:
    return metadata if isinstance(metadata := document.get("metadata"), dict) else {}


def _sorted(documents: Iterable[Obj]) -> tuple[Obj, dict[str, Obj], list[str]]:
    flows, templates, warnings = [], {}, []
    for document in documents:
        kind, name = document.get("kind"), _metadata(document).get("name")
        if kind not in ("JobFlow", "JobTemplate"):
            warnings.append(f"{kind} {name} is not created: a flow uses only a JobFlow and JobTemplates.")
        elif document.get("apiVersion") != API_VERSION:
            raise SpecError(f"{kind} {name}: apiVersion must be {API_VERSION}")
        elif kind == "JobFlow":
            flows.append(document)
        elif not isinstance(name, str) or name in templates:
            raise SpecError(f"each JobTemplate needs a metadata.name of its own, and one has {quoted(name)}")
        else:
            templates[name] = document
    if len(flows) != 1:
        raise SpecError(f"the manifest must hold one JobFlow, and it holds {len(flows)}")
    return flows[0], templates, warnings


def _steps(entries: object) -> dict[str, Step]:
    if not isinstance(entries, list) or not entries:
        raise SpecError("spec.flows: must be a list of at least one step")
    if len(entries) > MAX_STEPS:
        raise SpecError(
            f"spec.flows: has {len(entries):,} steps, and the limit is {MAX_STEPS:,}; "
            "use `for` to run one step many times"
        )
    steps: dict[str, Step] = {}
    problems: list[str] = []
    for position, entry in enumerate(entries):
        try:
            step = Step.of(entry, position)
        except SpecError as error:
            problems += error.problems
            continue
        if steps.setdefault(step.name, step) is not step:
            problems.append(f"step {step.name}: is there twice; give the other a name, and use template")
    if problems := problems or list(_unknown_steps(steps)):
        raise SpecError(*problems)
    return steps


def _unknown_steps(steps: Mapping[str, Step]) -> Iterator[str]:
    for step in steps.values():
        mentions: dict[str, Sequence[str]] = {
            f"step {step.name}: dependsOn.targets": step.depends_on,
            f"step {step.name}: switch": step.switch.targets if step.switch else (),
            **{expression.origin: expression.steps for expression in step.expressions},
        }
        for origin, names in mentions.items():
            for name in sorted(name for name in set(names) if name not in steps):
                yield f"{origin}: there is no step {whole(name)}; the steps are {listed(steps)}"


def _parents(steps: Mapping[str, Step]) -> dict[str, set[str]]:
    """A step waits for its targets, for a switch that names it, and for the steps that it reads."""
    parents = {name: set(step.depends_on) for name, step in steps.items()}
    for step in steps.values():
        for target in step.switch.targets if step.switch else ():
            parents[target].add(step.name)
    # As bits, since a set of ancestors for each step would grow with the square of a chain's length.
    bits, ancestors = {name: 1 << position for position, name in enumerate(steps)}, dict[str, int]()
    for name in _in_order(parents):
        ancestors[name] = reduce(or_, (ancestors[each] | bits[each] for each in parents[name]), 0)
    for step in steps.values():
        for expression in step.expressions:
            # A switch is evaluated after its step, and so may read it.
            own = {step.name} if step.switch and expression is step.switch.value else set()
            unrelated = {each for each in expression.steps if not ancestors[step.name] & bits[each]}
            parents[step.name] |= unrelated - own
    return parents


def _in_order(parents: Mapping[str, set[str]]) -> list[str]:
    try:
        return list(TopologicalSorter({name: sorted(them) for name, them in parents.items()}).static_order())
    except CycleError as error:
        cycle = error.args[1]
        raise SpecError(f"step {cycle[0]}: is in a cycle: {listed(cycle, ' -> ')}") from None
