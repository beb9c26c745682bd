"""A TrainJob's pods are its runtime's. Patches and `spec.trainer` can change some of their fields."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from copy import deepcopy
from typing import Any

from airflow_volcano.errors import SpecError
from airflow_volcano.kinds.job import annotations_of
from airflow_volcano.kinds.trainjob.manifest import pod_templates
from airflow_volcano.kinds.trainjob.runtimes import NODE, Plan, dig
from airflow_volcano.kinds.trainjob.shape import PATCHABLE, PATCHABLE_IN_CONTAINER, TRAINER_FIELDS
from airflow_volcano.spec import Obj
from airflow_volcano.spec.bundle import Bundle
from airflow_volcano.spec.parse.merge import merge

_CONTAINER_LISTS = ("containers", "initContainers")
#: Trainer merges a patch of these with the runtime's entries, so it can't remove one.
_MERGED = ("env", "imagePullSecrets", "nodeSelector", "volumeMounts", "volumes")


def change_pods(bundle: Bundle, change: Callable[[Obj], None], author: str) -> None:
    """Show `change` each pod as Trainer will make it, and write what it changed into the job."""
    job, plan = bundle.job, Plan.read(annotations_of(bundle.job))
    refused: set[str] = set()
    for role, patch, inherited in zip(plan.roles, pod_templates(job), bundle.inherited, strict=True):
        # The trainer's variables are those of every node. Its other fields are the leader's alone.
        fields = TRAINER_FIELDS if role["name"] == plan.leader else {"env": "env"}
        before = _whole_pod(job["spec"], role["name"], inherited, fields)
        pod = {"metadata": patch["metadata"], "spec": deepcopy(before)}
        change(pod)
        patch["metadata"] = pod["metadata"]
        refused.update(_write_pod(before, pod["spec"], patch, job["spec"], fields))
    if refused:
        runtime = job["spec"]["runtimeRef"]
        raise SpecError(
            f"{author} would change {', '.join(sorted(refused))}, which a TrainJob can't do. "
            f"Make that change in the {runtime['kind']} {runtime['name']}."
        )


def _whole_pod(spec: Obj, role: str, inherited: Obj, trainer_fields: dict[str, str]) -> Obj:
    """The container that trains comes first."""
    pod = deepcopy(inherited)
    for patch in _patches(spec, role):
        pod = merge(pod, patch)
    pod["containers"].sort(key=lambda container: container["name"] != NODE)
    if pod["containers"][0]["name"] != NODE:
        return pod
    given = {
        own: value for name, value in spec.get("trainer", {}).items() if (own := trainer_fields.get(name))
    }
    return merge(pod, {"containers": [{"name": NODE, **given}]})


def _patches(spec: Obj, role: str) -> Iterator[Obj]:
    """The manifest's own and ours, in either form."""
    for override in spec.get("podTemplateOverrides", ()):
        if {"name": role} in override.get("targetJobs", ()):
            yield dig(override, "spec")
    for patch in spec.get("runtimePatches", ()):
        for job in dig(patch, "trainingRuntimeSpec", "template", "spec").get("replicatedJobs", ()):
            if job.get("name") == role:
                yield dig(job, "template", "spec", "template", "spec")


def _write_pod(
    before: Obj, after: Obj, patch: Obj, spec: Obj, trainer_fields: dict[str, str]
) -> Iterator[str]:
    """Yields the fields that can't be written."""
    of_trainer = {own: name for name, own in trainer_fields.items()}
    for field, value in _changes(before, after):
        if value is None or field not in PATCHABLE:
            yield field
        elif field not in _CONTAINER_LISTS:
            patch.setdefault("spec", {})[field] = value
        elif _keys(value) != _keys(before.get(field, ())):
            yield f"the list of {field}"
        else:
            earlier = {container["name"]: container for container in before[field]}
            for container in value:
                name = container["name"]
                for key, wanted in _changes(earlier[name], container):
                    if wanted is not None and name == NODE and key in of_trainer:
                        spec.setdefault("trainer", {})[of_trainer[key]] = wanted
                    elif wanted is not None and key in PATCHABLE_IN_CONTAINER:
                        patch["spec"] = merge(patch.get("spec", {}), {field: [{"name": name, key: wanted}]})
                    else:
                        yield f"{key} of container {name}"


def _changes(before: Obj, after: Obj) -> Iterator[tuple[str, Any]]:
    """Each changed field with its new value, or with None if something was removed from it."""
    for field in {**before, **after}:
        if (value := after.get(field)) != before.get(field):
            lost = field in _MERGED and _keys(before.get(field, ())) - _keys(value or ())
            yield field, None if lost else value


def _keys(entries: Any) -> set[str]:
    return {
        entry if isinstance(entry, str) else entry.get("mountPath", entry.get("name")) for entry in entries
    }
