"""A value gets its type from its place, and stays as written where the place isn't known."""

import copy
import datetime
import re
from pathlib import Path

import pytest
import yaml

import airflow_volcano.spec
from airflow_volcano.kinds.kubeflow.mpi import MPIJob
from airflow_volcano.kinds.kubeflow.training import PyTorchJob, TFJob
from airflow_volcano.kinds.rayjob.shape import SPEC as RAY
from airflow_volcano.kinds.spark.manifest import SPEC as SPARK
from airflow_volcano.kinds.trainjob.shape import RUNTIME
from airflow_volcano.kinds.trainjob.shape import SPEC as TRAIN
from airflow_volcano.kinds.vcjob.shape import JOB_SPEC
from airflow_volcano.spec.parse.load import parse
from airflow_volcano.spec.parse.scalars import normalise
from airflow_volcano.spec.schema.companions import COMPANIONS
from airflow_volcano.spec.schema.core import POD_PARTS
from airflow_volcano.spec.schema.language import MapOf, Octal, entry_of, field_of
from tests.rig import crds
from tests.spec.samples import PLAIN, from_manifest


def read(source, shape=POD_PARTS):
    return normalise(parse(source)[0], "manifest", shape=shape)


def same(found, wanted):
    """Python takes 1, 1.0 and True for equal."""
    return repr(found) == repr(wanted)


@pytest.mark.parametrize(
    "typed", ["10", "1.10", "0755", "NO", "on", "True", "true", "2026-01-31", "1e3", "0x1F", "1_0", "+1"]
)
def test_scalars_stay_as_typed_wherever_kubernetes_wants_text(typed):
    text = "{command: [@], args: [@], labels: {@: @}, annotations: {port: @}, nodeSelector: {replicas: @}, "
    text += "tolerations: [{value: @}], livenessProbe: {httpGet: {httpHeaders: [{value: @}]}}}"
    text = text.replace("@", typed)
    assert same(read(text), yaml.load(text, yaml.BaseLoader))


def test_numbers_and_switches_are_converted_where_kubernetes_wants_them():
    found = read("""
        hostNetwork: yes
        securityContext: {runAsUser: '1000', privileged: 'false'}
        volumes: [{secret: {defaultMode: 0755}}]
        livenessProbe: {httpGet: {port: http}, tcpSocket: {port: '80'}}
    """)
    assert same(
        found,
        {
            "hostNetwork": True,
            "securityContext": {"runAsUser": 1000, "privileged": False},
            "volumes": [{"secret": {"defaultMode": 0o755}}],
            "livenessProbe": {"httpGet": {"port": "http"}, "tcpSocket": {"port": 80}},
        },
    )


def test_a_name_means_nothing_outside_its_place():
    text = """
        metadata: {priority: "1", optional: "no", version: 3.10, replicas: 2}
        entrypointNumCpus: 0.50
        rayClusterSpec: {rayVersion: 2.10, headGroupSpec: {resources: {weight: "2"}}}
    """
    assert same(
        read(text, RAY),
        {
            "metadata": {"priority": "1", "optional": "no", "version": "3.10", "replicas": "2"},
            "entrypointNumCpus": 0.5,
            "rayClusterSpec": {"rayVersion": "2.10", "headGroupSpec": {"resources": {"weight": "2"}}},
        },
    )


def test_an_unknown_field_stays_as_it_was_written():
    text = 'vendor: {port: "80", optional: no, name: 7, value: true, version: 3.10, rate: 0.00001}\n'
    wanted = {"port": "80", "optional": "no", "name": 7, "value": True, "version": "3.10", "rate": 0.00001}
    assert same(read(text), {"vendor": wanted})


def test_each_companion_has_the_types_of_its_own_kind():
    urgent, settings = from_manifest(f"""{PLAIN}---
{{apiVersion: scheduling.k8s.io/v1, kind: PriorityClass, metadata: {{name: urgent}}, value: '1000'}}
---
{{apiVersion: v1, kind: ConfigMap, metadata: {{name: 2026}}, data: {{value: 1000}}}}
""").companions
    assert (urgent["value"], settings["data"], settings["metadata"]) == (
        1000,
        {"value": "1000"},
        {"name": "2026"},
    )


def test_blanks_that_mean_something_are_kept():
    text = "volumes:\n- emptyDir:\nnodeSelector:\n  gpu:\nargs: [echo, null]\nlabels:\n"
    assert read(text) == {
        "volumes": [{"emptyDir": {}}],
        "nodeSelector": {"gpu": ""},
        "args": ["echo", "null"],
    }
    assert read("plugins:\n  svc:\n", JOB_SPEC) == {"plugins": {"svc": []}}
    assert read({"plugins": {"svc": None}}, JOB_SPEC) == {"plugins": {"svc": []}}


def test_a_dict_is_left_alone_and_its_strings_are_never_parsed():
    source = {"args": ("a: b", "[1]", "null", 1.5, True, datetime.date(2026, 1, 31), Path("/x")), "new": "3"}
    before = copy.deepcopy(source)
    assert read(source) == {"args": ["a: b", "[1]", "null", "1.5", "true", "2026-01-31", "/x"], "new": "3"}
    assert source == before


def test_the_generic_code_knows_no_field_of_a_kind():
    source = "".join(path.read_text() for path in Path(airflow_volcano.spec.__file__).parent.rglob("*.py"))
    assert not re.findall(
        r"\bray[A-Z:]|workerGroup|replicatedJobs|head-svc|\"tasks\"|volumeClaimName", source
    )


def _disagreements(schema, shape, path):
    if shape is None or shape is dict:
        return
    if ("items" in schema) != isinstance(shape, list):
        yield path
    elif "items" in schema:
        yield from _disagreements(schema["items"], entry_of(shape), path)
    elif schema.get("type") == "object":
        yield from [] if isinstance(shape, dict | MapOf) else [path]
        for key, part in schema.get("properties", {"*": schema.get("additionalProperties", {})}).items():
            yield from _disagreements(part, field_of(shape, key), f"{path}.{key}")
    elif wanted := {
        "string": (str,),
        "integer": (int, Octal, int | str),
        "number": (int | float,),
        "boolean": (bool,),
    }.get(schema.get("type")):
        yield from [] if shape in wanted else [path]


@crds.needs_upstream
@pytest.mark.parametrize(
    ("plural", "shape"),
    [
        ("jobs", JOB_SPEC),
        ("rayjobs", RAY),
        ("trainjobs", TRAIN),
        ("sparkapplications", SPARK),
        ("pytorchjobs", PyTorchJob.shape),
        ("tfjobs", TFJob.shape),
        ("mpijobs", MPIJob.shape),
        ("clustertrainingruntimes", RUNTIME["spec"]),
        ("queues", COMPANIONS["Queue"].shape["spec"]),
    ],
)
def test_no_type_disagrees_with_the_crd(plural, shape):
    crd = crds.upstream(plural)
    schema = crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["spec"]
    assert list(_disagreements(schema, shape, "spec")) == []
