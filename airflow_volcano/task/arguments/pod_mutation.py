"""Runs the site's `pod_mutation_hook` on a job's pod templates."""

from __future__ import annotations

from copy import deepcopy
from functools import partial
from typing import Any

from airflow_volcano.compat.policies import has_pod_mutation_hook
from airflow_volcano.errors import SpecError
from airflow_volcano.spec import Obj
from airflow_volcano.spec.bundle import Bundle
from airflow_volcano.spec.identity import OUR_LABELS, PREFIX
from airflow_volcano.spec.quoting import quoted

_POD_LISTS = ("containers", "imagePullSecrets", "initContainers", "tolerations", "volumes")
_CONTAINER_LISTS = ("args", "command", "env", "envFrom", "ports", "volumeMounts")


def run_site_hook(bundle: Bundle) -> None:
    """Change, in place, a job that has its name, namespace and labels."""
    from airflow_volcano.kinds.registry import kind_in

    # Without a hook, there is no need to load the Kubernetes client's models.
    if has_pod_mutation_hook():
        kind_in([bundle.job]).change_pods(bundle, partial(_mutate, job=bundle.job), "pod_mutation_hook")


def _mutate(template: Obj, job: Obj) -> None:
    from airflow import settings
    from airflow.providers.cncf.kubernetes.pod_generator import PodGenerator

    pod = PodGenerator.deserialize_model_dict(_as_pod(template, job))
    before = PodGenerator.serialize_pod(pod)
    settings.pod_mutation_hook(pod)
    after = PodGenerator.serialize_pod(pod)
    metadata = after.setdefault("metadata", {})
    if (moved := metadata.get("namespace")) not in (None, job["metadata"]["namespace"]):
        raise SpecError(
            f"pod_mutation_hook moves a pod to the namespace {moved}, but a job's pods must stay with it in "
            f"{job['metadata']['namespace']}. Give the task namespace={quoted(moved)}."
        )
    # The job names its pods, and we find them by our labels.
    metadata.update({field: before["metadata"][field] for field in ("name", "namespace")})
    for field in ("labels", "annotations"):
        pairs = before["metadata"][field].items()
        ours = {key: value for key, value in pairs if key in OUR_LABELS or key.startswith(PREFIX)}
        metadata[field] = metadata.get(field, {}) | ours
    for part in ("metadata", "spec"):
        template[part] = _with_changes(template.get(part, {}), before[part], after[part])


def _as_pod(template: Obj, job: Obj) -> Obj:
    """As the pod operator shows it to the hook, which may append to lists without looking."""
    metadata, spec = deepcopy((template.get("metadata", {}), template.get("spec", {})))
    spec = {"nodeSelector": {}} | {field: [] for field in _POD_LISTS} | spec
    spec["containers"] = [{field: [] for field in _CONTAINER_LISTS} | each for each in spec["containers"]]
    place = {field: job["metadata"][field] for field in ("name", "namespace")}
    metadata = {"labels": {}, "annotations": {}, **metadata, **place}
    return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}


def _with_changes(original: Any, before: Any, after: Any) -> Any:
    """`original` with only the hook's changes, since the client's models lose fields that they don't know."""
    if before == after:
        return original
    if all(isinstance(each, dict) for each in (original, before, after)):
        kept = {key: value for key, value in original.items() if key in after or key not in before}
        changed = (key for key in after if after[key] != before.get(key))
        return kept | {key: _with_changes(original.get(key), before.get(key), after[key]) for key in changed}
    if all(isinstance(each, list) for each in (original, before, after)):
        earlier = {_identity(seen): (own, seen) for own, seen in zip(original, before, strict=True)}
        return [_with_changes(*earlier.get(_identity(entry), (None, None)), entry) for entry in after]
    return after


def _identity(entry: Any) -> str:
    return str(entry.get("name", entry) if isinstance(entry, dict) else entry)
