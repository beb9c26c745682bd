"""Which task instance a job belongs to: its name, labels and annotations."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from copy import deepcopy
from dataclasses import asdict, dataclass, replace
from enum import Enum

from airflow_volcano.errors import SpecError
from airflow_volcano.spec import Obj
from airflow_volcano.spec.bundle import Bundle, is_cluster_wide
from airflow_volcano.spec.names import MIN_NAME, digest, is_dns_label, label_value, suffixed
from airflow_volcano.spec.quoting import quoted, whole
from airflow_volcano.spec.references import where_hinted, where_referenced

PREFIX = "airflow-volcano/"
MANAGED_BY = "app.kubernetes.io/managed-by"
MANAGER = "airflow-volcano"
INSTANCE = f"{PREFIX}instance"
TASK_INSTANCE = f"{PREFIX}task-instance"
SPEC_HASH = f"{PREFIX}spec-hash"
SPEC_HASH_FORMAT = f"{PREFIX}spec-hash-format"
#: Raise it when the same arguments give another hash. The first format had no annotation.
HASH_FORMAT = "2"
FIXED_NAME = f"{PREFIX}fixed-name"
#: A hash of the namespace and name that the object was given, by which a renamed copy is known.
ADDRESS = f"{PREFIX}address"
#: Lists the containers that do the work, so that injected ones can be told apart.
CONTAINERS = f"{PREFIX}containers"
#: Lists the user's other containers. Their logs are wanted, and their exit codes are not.
HELPERS = f"{PREFIX}helper-containers"
#: On a job whose runners keep its pods between the runs of their commands. Its value is the code of the
#: verdict on a failed pod: the one that the job would get without them.
ROUNDS = f"{PREFIX}rounds"
#: On such a job's pods: the order for the runner.
ORDER = f"{PREFIX}order"
#: On a job that runs one of its task's `fallbacks`: which, counted from 1.
FALLBACK = f"{PREFIX}fallback"
IMPLIED_COMPLETION = f"{PREFIX}implied-completion"
#: The label of a PodGroup that `VolcanoPodGroup` made. Volcano copies a job's labels to the job's own group.
BARE_GROUP = f"{PREFIX}bare-group"
MOST_JOBS_OF_A_TRY = 1000
OUR_LABELS = frozenset(
    {"dag_id", "task_id", "run_id", "map_index", "try_number", MANAGED_BY, INSTANCE, TASK_INSTANCE}
)


@dataclass(frozen=True, slots=True)
class Identity:
    """One try of one task instance, in the Airflow installation called `instance`."""

    instance: str
    dag_id: str
    task_id: str
    run_id: str
    map_index: int
    try_number: int
    max_tries: int
    try_id: str = ""
    #: Makes the key differ from that of the same task instance in another Airflow.
    #: Empty for one that began before there were salts.
    salt: str = ""
    #: The `mark` of each try that Airflow has on record up to this one, with spaces between them.
    tries: str = ""

    @classmethod
    def of(cls, namespace: str, name: str, annotations: Mapping[str, str]) -> Identity | None:
        """The try that submitted this very object. A copy has all of its annotations, and is nobody's."""
        identity = cls.from_annotations(annotations)
        if "address" in annotations:
            return identity if annotations["address"] == address_of(namespace, name) else None
        if identity is None or "spec-hash" not in annotations or "fixed-name" in annotations:
            return identity
        # A job without an address has only the hash in its name.
        hashes = (digest(identity.name_seed(number)) for number in range(MOST_JOBS_OF_A_TRY))
        return identity if any(name.endswith(each) or each.startswith(name[1:]) for each in hashes) else None

    @classmethod
    def from_annotations(cls, annotations: Mapping[str, str]) -> Identity | None:
        """The identity in a job's annotations, given without their prefix. None if it has none."""
        try:
            instance, dag_id, task_id, run_id = (
                annotations[k] for k in ("instance", "dag-id", "task-id", "run-id")
            )
            index, number, tries = (int(annotations[key]) for key in ("map-index", "try-number", "max-tries"))
        except (KeyError, ValueError):
            return None
        optional = (annotations.get(key, "") for key in ("try-id", "salt", "tries"))
        return cls(instance, dag_id, task_id, run_id, index, number, tries, *optional)

    @property
    def key(self) -> str:
        """The same for every try of the task instance."""
        ids = self.instance, self.dag_id, self.task_id, self.run_id, self.map_index
        return digest(*ids, *filter(None, [self.salt]), length=32)

    @property
    def mark(self) -> str:
        """Tells this try from one of the same number in a restored copy of the Airflow."""
        return f"{self.try_number}:{digest(self.try_id)}"

    def descends_from(self, other: Identity) -> bool:
        """Whether `other` is this try, or an earlier one in the same Airflow."""
        if self.key != other.key:
            return False
        marks = self.tries.split()
        # Of the tries before the record begins, only the key is known.
        return not marks or other.mark in marks or other.try_number < int(marks[0].partition(":")[0])

    def name_seed(self, number: int = 0) -> tuple[str | int, ...]:
        """What the name of a job is made from. `number` counts the jobs that this try has had before."""
        return self.key, self.try_number, self.try_id, *[number] * bool(number)

    @property
    def labels(self) -> dict[str, str]:
        return {
            "dag_id": label_value(self.dag_id),
            "task_id": label_value(self.task_id),
            "run_id": label_value(self.run_id),
            **({"map_index": str(self.map_index)} if self.map_index >= 0 else {}),
            "try_number": str(self.try_number),
            MANAGED_BY: MANAGER,
            INSTANCE: label_value(self.instance),
            TASK_INSTANCE: self.key,
        }

    @property
    def selector(self) -> str:
        """Finds the jobs of every try."""
        return f"{TASK_INSTANCE}={self.key}"

    @property
    def annotations(self) -> dict[str, str]:
        fields = {key: value for key, value in asdict(self).items() if value or key not in ("salt", "tries")}
        return {PREFIX + field.replace("_", "-"): str(value) for field, value in fields.items()}


def address_of(namespace: str, name: str) -> str:
    """Hashed, so that whoever replaces the name throughout an exported manifest doesn't change it."""
    return digest(namespace, name)


def stamp(
    bundle: Bundle,
    identity: Identity,
    *,
    namespace: str,
    name: str | None,
    unique_name: bool | None,
    pod_templates: Callable[[Obj], list[Obj]],
    name_room: int,
    number: int = 0,
) -> Bundle:
    """A copy of `bundle` that is named, placed in `namespace` and marked as the work of `identity`.

    `number` counts the jobs that this try has had before.
    """
    job, companions = deepcopy((bundle.job, bundle.companions))
    namespaced = [companion for companion in companions if not is_cluster_wide(companion["kind"])]
    templates = pod_templates(job)
    marked = [
        ("the job", job),
        *(("a pod template", template) for template in templates),
        *((f"{companion['kind']} {companion['metadata']['name']}", companion) for companion in namespaced),
    ]
    for _, holder in marked:
        forget_earlier_stamp(holder.setdefault("metadata", {}))
    spec_hash = digest(job, companions, length=32)

    problems = [problem for where, holder in marked for problem in _clashes(where, holder, identity)]
    problems.extend(_namespace_problems(job, namespaced, namespace))
    try:
        final_name, fixed, notes = _choose_name(
            replace(bundle, job=job, companions=companions), identity, name, unique_name, name_room, number
        )
    except SpecError as error:
        problems.extend(error.problems)
    if problems:
        raise SpecError(*dict.fromkeys(problems))

    for _, holder in marked:
        holder["metadata"].setdefault("labels", {}).update(identity.labels)
        holder["metadata"].setdefault("annotations", {}).update(identity.annotations)
    for template in templates:
        if names := [c["name"] for c in template.get("spec", {}).get("containers", ()) if "name" in c]:
            work = [name for name in names if name == bundle.main_container] or names
            template["metadata"]["annotations"][CONTAINERS] = ",".join(work)
            if helpers := [name for name in names if name not in work]:
                template["metadata"]["annotations"][HELPERS] = ",".join(helpers)
    for companion in companions:
        companion["metadata"].pop("namespace", None)
    for document in (job, *namespaced):
        document["metadata"]["namespace"] = namespace
    job["metadata"].pop("generateName", None)
    job["metadata"]["name"] = final_name
    job["metadata"]["annotations"] |= {SPEC_HASH: spec_hash, SPEC_HASH_FORMAT: HASH_FORMAT}
    job["metadata"]["annotations"][ADDRESS] = address_of(namespace, final_name)
    if fixed:
        job["metadata"]["annotations"][FIXED_NAME] = "true"
    return replace(bundle, job=job, companions=companions, notes=(*bundle.notes, *notes))


class SpecMatch(Enum):
    """Whether two jobs come from the same arguments, as far as their hashes tell."""

    SAME = "same"
    DIFFERENT = "different"
    #: Releases that build or hash a job in different ways stamped them.
    UNKNOWN = "unknown"

    @classmethod
    def of(cls, one: Mapping[str, str], other: Mapping[str, str]) -> SpecMatch:
        """From their annotations, given without the prefix."""
        if one.get("spec-hash") == other.get("spec-hash"):
            return cls.SAME
        comparable = one.get("spec-hash-format") == other.get("spec-hash-format")
        return cls.DIFFERENT if comparable else cls.UNKNOWN


def forget_earlier_stamp(metadata: Obj) -> None:
    """An object exported from a job of ours still carries that job's identity and progress."""
    labels, annotations = metadata.get("labels", {}), metadata.get("annotations", {})
    if TASK_INSTANCE in labels and f"{PREFIX}dag-id" in annotations:
        metadata["labels"] = {key: value for key, value in labels.items() if key not in OUR_LABELS}
        metadata["annotations"] = {
            key: value
            for key, value in annotations.items()
            if key == IMPLIED_COMPLETION or not key.startswith(PREFIX)
        }


def _clashes(where: str, holder: Obj, identity: Identity) -> Iterator[str]:
    ours = identity.labels
    for key, value in holder["metadata"].get("labels", {}).items():
        # Tools that print manifests sign them. They don't manage a job that we submit.
        by_tool = key == MANAGED_BY and str(value).lower().startswith(("helm", "kustomize"))
        if key in OUR_LABELS and value != ours.get(key) and not by_tool:
            yield f"the label {key} on {where} is reserved: it ties the job to its Airflow task"


def _namespace_problems(job: Obj, companions: list[Obj], namespace: str) -> Iterator[str]:
    if not is_dns_label(namespace):
        yield f"namespace: {quoted(namespace)} is not valid; use lower-case letters, digits and hyphens"
    for companion in companions:
        own = companion["metadata"].get("namespace")
        if own and own not in (namespace, job["metadata"].get("namespace")):
            yield (
                f"{companion['kind']} {companion['metadata']['name']} is in the namespace {whole(own)}, "
                f"where a job in {namespace} can't use it"
            )


def _choose_name(
    bundle: Bundle, identity: Identity, given: str | None, unique: bool | None, room: int, number: int
) -> tuple[str, bool, list[str]]:
    """The name, whether every try gets that same one, and notes for the log."""
    metadata = bundle.job["metadata"]
    written = str(metadata.get("name", ""))
    wanted = str(given or written)
    notes = []
    if unique is None and wanted and (place := where_referenced(bundle, wanted)):
        unique = False
        notes.append(
            f"The job keeps the name {wanted}, because something may find it by that name: see {place}. "
            "Only one job of that name can exist in a namespace at a time."
        )
    if fixed := unique is False and bool(wanted or "generateName" not in metadata):
        name = _fixed(wanted or identity.task_id.lower().replace("_", "-").replace(".", "-"), room)
    elif room < MIN_NAME:
        raise SpecError(
            f"a role's name leaves {max(room, 0)} characters for the job's name in a pod's name of 63, "
            f"and that needs {MIN_NAME}: shorten the role's name"
        )
    else:
        stem = wanted or str(metadata.get("generateName", "")) or identity.task_id
        name = suffixed(stem, identity.name_seed(number), room)
    if written and name != written and (place := where_referenced(bundle, written)):
        notes.append(f"The job is called {name}, but {place} still spells {written} and will not find it.")
    elif unique is None and wanted and name != wanted and (place := where_hinted(bundle, wanted)):
        notes.append(
            f"The job is called {name}, but {place} says {wanted}. "
            "If something finds the job by that name, pass unique_name=False."
        )
    return name, fixed, notes


def _fixed(name: str, room: int) -> str:
    if len(name) > room:
        raise SpecError(
            f"the job's name {whole(name)} has {len(name)} characters, and only {max(room, 0)} fit: "
            "the names of its pods are made from it. Shorten it, or pass unique_name=True"
        )
    if not (is_dns_label(name) and name[0].isalpha()):
        raise SpecError(
            f"the job's name {quoted(name)} can't be part of a host name: "
            "use lower-case letters, digits and hyphens, and start with a letter"
        )
    return name
