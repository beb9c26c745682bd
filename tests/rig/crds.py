"""The CRDs for a real API server: the upstream ones from the folder $VOLCANO_CRDS, or else small ones.

The small ones give each kind its name, scope and status. Only that of Volcano's job lists its fields.
"""

import os
from pathlib import Path

import pytest
import yaml

from airflow_volcano.sandbox.api import kinds, shapes
from tests.rig.cluster import KINDS

UPSTREAM = os.environ.get("VOLCANO_CRDS")
needs_upstream = pytest.mark.skipif(not UPSTREAM, reason="needs the upstream CRDs in $VOLCANO_CRDS")

_ANYTHING = {"x-kubernetes-preserve-unknown-fields": True}
_TYPES = {str: {"type": "string"}, int: {"type": "integer"}, dict: {"type": "object", **_ANYTHING}}


def of_the_sandbox():
    """For the kinds that the sandbox serves: those of Volcano, KubeRay and Kubeflow Trainer."""
    return _upstream(".") if UPSTREAM else [_small(kind) for kind in kinds.KINDS if kind.custom]


def of_spark_and_kubeflow():
    more = [kind for kind in KINDS if kind.group in ("kubeflow.org", "sparkoperator.k8s.io")]
    return _upstream("more") if UPSTREAM else [_small(kind) for kind in more]


def upstream(plural):
    (definition,) = _read(Path(UPSTREAM).rglob(f"*_{plural}.yaml"), f"the CRD of {plural}")
    return definition


def _upstream(folder):
    return _read(Path(UPSTREAM, folder).glob("*.yaml"), f"{folder}/*.yaml")


def _read(files, wanted):
    loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
    documents = [each for file in sorted(files) for each in yaml.load_all(file.read_text(), loader) if each]
    assert documents, f"VOLCANO_CRDS={UPSTREAM} lacks {wanted}."
    return documents


def _small(kind):
    schema = _TYPES[dict]
    if kind is kinds.JOB:
        schema = {"type": "object", "properties": {"spec": _schema(shapes.SPECS[kind]), "status": schema}}
        task = schema["properties"]["spec"]["properties"]["tasks"]["items"]["properties"]
        task["replicas"] = {"type": "integer", "minimum": 0}
        task["name"] = {"type": "string", "pattern": "^[a-z0-9]([-a-z0-9]*[a-z0-9])?$"}
    version = {"name": kind.version, "served": True, "storage": True, "schema": {"openAPIV3Schema": schema}}
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        # Spark's group ends in k8s.io, which takes this.
        "metadata": {"name": str(kind), "annotations": {"api-approved.kubernetes.io": "unapproved"}},
        "spec": {
            "group": kind.group,
            "names": {"kind": kind.name, "plural": kind.plural, "shortNames": kind.short.split()},
            "scope": "Namespaced" if kind.namespaced else "Cluster",
            "versions": [{**version, "subresources": {"status": {}} if kind.status else {}}],
        },
    }


def _schema(shape):
    match shape:
        case shapes.Struct(fields=fields):
            return {"type": "object", "properties": {name: _schema(each) for name, each in fields.items()}}
        case list([entry]):
            return {"type": "array", "items": _schema(entry)}
        case dict():
            return {"type": "object", "additionalProperties": _schema(shape[str])}
    return _TYPES.get(shape, _ANYTHING)
