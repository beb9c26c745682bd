"""A job and the objects that are created with it."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from airflow_volcano.errors import SpecError
from airflow_volcano.spec import Obj
from airflow_volcano.spec.names import is_dns_name
from airflow_volcano.spec.parse.scalars import normalise
from airflow_volcano.spec.quoting import listed, quoted, whole
from airflow_volcano.spec.schema.companions import COMPANIONS, Companion
from airflow_volcano.spec.schema.core import METADATA
from airflow_volcano.spec.schema.language import fields, some
from airflow_volcano.spec.schema.shape import Findings, conform, near_miss

OWNED = frozenset(kind for kind, companion in COMPANIONS.items() if companion.owned)
_CLUSTER_WIDE = frozenset({"Node", "PriorityClass", "Queue", "RuntimeClass", "SelfSubjectAccessReview"})


def is_cluster_wide(kind: str) -> bool:
    return kind in _CLUSTER_WIDE or kind.startswith("Cluster")


@dataclass(frozen=True, slots=True)
class Bundle:
    """A job, and the objects that are created with it."""

    job: Obj
    companions: tuple[Obj, ...] = ()
    #: For the task's log: the defaults that were filled in, a name that was kept.
    notes: tuple[str, ...] = ()
    #: Where the job's pod templates are only patches: for each, the pod spec that it is applied to.
    inherited: tuple[Obj, ...] = ()
    #: Patterns for the names that the job's kind derives from the job's, which stands in them as NAME.
    derived_names: tuple[str, ...] = ()
    #: The container that does the work, if the others in its pod only serve it.
    main_container: str | None = None
    #: The roles whose resources come from what they inherit alone.
    fixed_roles: tuple[str, ...] = ()
    #: The `framework` that its pods were set up for.
    framework: str | None = None
    #: The site's own names of accelerators.
    accelerator_names: tuple[str, ...] = ()

    @classmethod
    def of(
        cls,
        documents: Iterable[Obj],
        versions: Sequence[str],
        kind: str,
        spec_shape: Obj,
        also: Mapping[str, Companion] | None = None,
    ) -> Bundle:
        """Sort a manifest's objects into its one job and that job's companions, and give them their types.

        The job may have any of `versions`, and gets the first. `also` holds the companions of its kind alone.
        """
        api_version, known = versions[0], {**COMPANIONS, **(also or {})}
        jobs, companions, problems = [], [], []
        for document in documents:
            if document.get("kind") == kind and document.get("apiVersion") in versions:
                job = normalise(document, "manifest", shape=job_shape(spec_shape))
                jobs.append(job | {"apiVersion": api_version})
            elif problem := _not_a_companion(document, api_version, kind, known):
                problems.append(problem)
            else:
                shape = some(metadata=some(**METADATA), **known[document["kind"]].shape)
                companions.append(normalise(document, "manifest", shape=shape))
                findings = Findings()
                conform(companions[-1], shape, "", findings)
                problems += (f"{document['kind']} {whole(_name(document))}: {p}" for p in findings.problems)
        if len(jobs) > 1:
            names = listed([_name(job) or "unnamed" for job in jobs])
            problems.append(
                f"the manifest holds {len(jobs)} jobs ({names}), "
                "and a task runs one: give each job a file and a task of its own"
            )
        elif not jobs and not problems:
            problems.append(f"the manifest holds no {kind} of {api_version}")
        problems.extend(_companion_problems(companions))
        if problems:
            raise SpecError(*problems)
        return cls(jobs[0], tuple(companions))


def job_shape(spec_shape: Obj) -> Obj:
    return fields("apiVersion kind", metadata=METADATA, spec=spec_shape)


def _name(document: Obj) -> str:
    metadata = document.get("metadata")
    name = metadata.get("name") if isinstance(metadata, dict) else None
    return name if isinstance(name, str) else ""


def _not_a_companion(
    document: Obj, api_version: str, kind: str, known: Mapping[str, Companion]
) -> str | None:
    its_version, its_kind = document.get("apiVersion"), str(document.get("kind", ""))
    label = f"{whole(its_kind) or 'the object'} {whole(_name(document))}".strip()
    if missing := [field for field in ("apiVersion", "kind") if not document.get(field)]:
        return (
            f"{label} has no {' and no '.join(missing)} (its keys: {listed(document)}); "
            f"the job needs apiVersion: {api_version} and kind: {kind}"
        )
    if its_kind == kind:
        return f"{label}: apiVersion must be {api_version}, not {whole(its_version)}"
    if its_kind not in known:
        if meant := near_miss(its_kind, [kind, *known]):
            return f"{label}: there is no kind {quoted(its_kind)}; did you mean {meant}?"
        return (
            f"{label}: the kind {quoted(its_kind)} can't be submitted; "
            "a manifest holds one job of a kind that docs/kinds.md lists, "
            f"and beside it only {', '.join(known)}"
        )
    if its_version not in (versions := known[its_kind].versions):
        return f"{label}: apiVersion must be {' or '.join(versions)}, not {whole(its_version)}"
    return None


def _companion_problems(companions: list[Obj]) -> Iterator[str]:
    seen = set()
    for companion in companions:
        kind, name = companion["kind"], _name(companion)
        if not name:
            yield f"a {kind} has no metadata.name"
            continue
        if (kind, name) in seen:
            yield f"{kind} {whole(name)} is in the manifest twice"
        seen.add((kind, name))
        # Roles and their bindings may have any name.
        if not (is_dns_name(name) or companion["apiVersion"].startswith("rbac.")):
            yield f"{kind} {quoted(name)}: the name is not valid; use lower-case letters, digits, '-' and '.'"
