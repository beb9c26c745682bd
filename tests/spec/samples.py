"""Manifests for the tests of spec/, and short ways to compose them."""

from pathlib import Path

import pytest

from airflow_volcano.errors import SpecError
from airflow_volcano.kinds.vcjob.manifest import (
    API_VERSION,
    KIND,
    JobRequest,
    compose,
    name_room,
    pod_templates,
)
from airflow_volcano.kinds.vcjob.shape import JOB_SPEC
from airflow_volcano.spec.bundle import Bundle
from airflow_volcano.spec.identity import Identity, stamp
from airflow_volcano.spec.parse.load import parse, read_text

MANIFESTS = Path(__file__).parents[1] / "manifests"
PLAIN = read_text(MANIFESTS / "plain.yaml")
IDENTITY = Identity("prod", "nightly", "train", "manual__2026-01-31T09:00:00+00:00", -1, 1, 2)


def load(name):
    return parse(read_text(MANIFESTS / name), name)


def typed(documents):
    """The vcjob among them, with its types."""
    return Bundle.of(documents, [API_VERSION], KIND, JOB_SPEC).job


def from_manifest(source=PLAIN, **arguments):
    return compose(JobRequest(documents=parse(source), **arguments))


def built(**arguments):
    return compose(JobRequest(**{"image": "busybox:1.36", **arguments}))


def stamped(bundle, identity=IDENTITY, *, namespace="research", name=None, unique_name=None):
    return stamp(
        bundle,
        identity,
        namespace=namespace,
        name=name,
        unique_name=unique_name,
        pod_templates=pod_templates,
        name_room=name_room(bundle.job),
    )


def refusal(function, *arguments, **keywords):
    with pytest.raises(SpecError) as caught:
        function(*arguments, **keywords)
    return caught.value


def tasks(bundle):
    return {task["name"]: task for task in bundle.job["spec"]["tasks"]}


def container(bundle, role="worker"):
    return tasks(bundle)[role]["template"]["spec"]["containers"][0]


def env(bundle, role="worker"):
    return {entry["name"]: entry.get("value") for entry in container(bundle, role)["env"]}


def in_task(**fields):
    """Overrides for the task of plain.yaml."""
    return {"spec": {"tasks": [{"name": "worker", **fields}]}}


def in_pod(**fields):
    return in_task(template={"spec": fields})


def in_container(**fields):
    return in_pod(containers=[{"name": "main", **fields}])
