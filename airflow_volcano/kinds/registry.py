"""Every kind that the engine can run. A new kind is a folder here, and a line below."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

from airflow_volcano.errors import SpecError
from airflow_volcano.kinds.batch.job import BatchJob
from airflow_volcano.kinds.job import Job
from airflow_volcano.kinds.kubeflow.mpi import MPIJob
from airflow_volcano.kinds.kubeflow.training import PyTorchJob, TFJob
from airflow_volcano.kinds.podgroup.job import BareGroup
from airflow_volcano.kinds.rayjob.job import RayJob
from airflow_volcano.kinds.spark.job import SparkApplication
from airflow_volcano.kinds.trainjob.job import TrainJob
from airflow_volcano.kinds.vcjob.job import VcJob
from airflow_volcano.spec.quoting import quoted

#: For arguments that bring no manifest, and for records that name no kind.
DEFAULT: type[Job] = VcJob
_ALL: tuple[type[Job], ...] = (
    DEFAULT,
    RayJob,
    TrainJob,
    SparkApplication,
    PyTorchJob,
    TFJob,
    MPIJob,
    BatchJob,
    BareGroup,
)
#: By API group and kind.
KINDS = {(kind.api_version.rpartition("/")[0], kind.kind): kind for kind in _ALL}
#: Those that create their own pods.
JOB_KINDS = tuple(kind for kind in _ALL if kind.pod_label)


def kind_of(obj: Mapping[str, Any]) -> type[Job] | None:
    """That of an object or of an owner reference, if it is one of ours."""
    return KINDS.get((str(obj.get("apiVersion")).rpartition("/")[0], str(obj.get("kind"))))


def kind_named(name: str) -> type[Job]:
    """By its `kind_name` or by kubectl's short name for it, in any case."""
    for kind in _ALL:
        if str(name).lower() in (kind.kind_name().lower(), kind.short_name.lower() or None):
            return kind
    known = ", ".join(kind.kind_name() for kind in _ALL)
    raise SpecError(f"kind: {quoted(name)} is not known; use one of {known}.")


def kind_in(documents: Iterable[Mapping[str, Any]] | None) -> type[Job]:
    """That of a manifest's job. One with a wrong apiVersion goes to the kind that can say so."""
    for document in documents or ():
        if namesakes := [kind for kind in JOB_KINDS if kind.kind == document.get("kind")]:
            return kind_of(document) or namesakes[0]
    return DEFAULT


def kinds_to_search(name: str | None) -> tuple[type[Job], ...]:
    return (kind_named(name),) if name else JOB_KINDS
