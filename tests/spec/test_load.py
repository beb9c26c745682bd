import json
import textwrap
from pathlib import Path

import pytest
import yaml
from kubernetes.client import V1ObjectMeta

from airflow_volcano.errors import SpecError
from airflow_volcano.spec.limits import MAX_DEPTH, MAX_SIZE
from airflow_volcano.spec.parse.load import decode, is_path, parse, read_text
from tests.spec.samples import PLAIN, container, env, from_manifest, load, refusal, tasks, typed

JOB = yaml.safe_load(PLAIN)


@pytest.mark.parametrize("name", ["plain", "windows", "powershell", "nulls", "exported"])
def test_files_as_people_save_them_give_the_same_job(name):
    assert typed(load(f"{name}.yaml")) == JOB


@pytest.mark.parametrize(
    "encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-be"]
)
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_any_unicode_encoding_and_line_ending_is_read(tmp_path, encoding, newline):
    text = PLAIN.replace("echo tally", "echo Größe café")
    (tmp_path / "job").write_bytes(text.replace("\n", newline).encode(encoding))
    assert read_text(tmp_path / "job") == text


@pytest.mark.parametrize(
    "data",
    [
        "a: 1\r\nb: 2\r\nc: Dvořák\r\n".encode("cp1250"),
        "a: 1\rb: 2\rc: créé\r".encode("mac_roman"),
        "a: 1\nb: 2\nc: 统计任务\n".encode("gbk"),
        "a: é\nb: 2\n".encode("utf-8-sig") + "c: año\n".encode("cp1252"),
        "a: 1\nb: 2\nc: 3".encode("utf-16")[:-1],
        "a: 1\nb: 2\nc: 3".encode("utf-32")[:-1],
    ],
)
def test_any_other_encoding_is_refused_with_the_line_and_the_remedy(data):
    with pytest.raises(SpecError, match=r"job\.yaml, line 3: this is not UTF-8.*Save the file as UTF-8"):
        decode(data, "job.yaml")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32"])
@pytest.mark.parametrize(
    "text", ["", PLAIN, "a: é", "a: \u200b\xa0", "a: " + "▓░" * 300, "# coding: cp1252 é"]
)
def test_unicode_is_read_as_written(text, encoding):
    assert decode(text.encode(encoding), "job.yaml") == text


def test_a_file_that_cannot_be_read_is_named(tmp_path):
    assert "absent.yaml: No such file" in str(refusal(read_text, tmp_path / "absent.yaml"))
    assert "Is a directory" in str(refusal(read_text, tmp_path))


@pytest.mark.parametrize(
    "source",
    [
        pytest.param(JOB, id="dict"),
        pytest.param([JOB], id="list of dicts"),
        pytest.param(json.dumps(JOB), id="JSON"),
        pytest.param(json.dumps([JOB], indent="\t"), id="JSON list with tabs"),
        pytest.param(yaml.safe_dump(JOB, default_flow_style=True), id="flow style"),
        pytest.param(yaml.safe_dump({"apiVersion": "v1", "kind": "List", "items": [JOB]}), id="List"),
        pytest.param(f"---\n# Source: a/off.yaml\n\n---\n# Source: a/job.yaml\n{PLAIN}...\n", id="Helm"),
        pytest.param(textwrap.indent(PLAIN, "    "), id="indented"),
        pytest.param(PLAIN.replace("replicas: 2", 'replicas: "2"'), id="quoted number"),
        pytest.param(PLAIN.replace("replicas: 2", "replicas: 2.0"), id="float"),
        pytest.param(
            "x-a: &a {replicas: 2, name: other}\nx-b: &b {replicas: 9}\n"
            + PLAIN.replace("replicas: 2", "<<: [*a, *b]"),
            id="merge keys",
        ),
        pytest.param(JOB | {"metadata": V1ObjectMeta(name="tally")}, id="client model"),
    ],
)
def test_every_form_gives_the_same_job(source):
    assert typed(parse(source)) == JOB


def test_json_escapes_and_concatenated_documents_are_read():
    text = json.dumps({"kind": "ConfigMap", "data": {"face": "😀"}}) + "\n" + json.dumps(JOB)
    assert parse(text) == [{"kind": "ConfigMap", "data": {"face": "😀"}}, JOB]


def test_variables_reach_the_pod_as_typed():
    values = env(from_manifest(load("typed-env.yaml"))).values()
    assert list(values) == ["10", "1.10", "0755", "NO", "2026-01-31", "12:30"]


def test_a_count_that_may_be_octal_is_not_guessed():
    assert "replicas: must be a whole number, not '010'" in str(
        refusal(from_manifest, PLAIN.replace("replicas: 2", "replicas: 010"))
    )


def test_an_override_of_one_alias_leaves_the_other_alone():
    change = {"name": "chief", "template": {"spec": {"containers": [{"name": "main", "image": "other"}]}}}
    bundle = from_manifest(load("anchors.yaml"), overrides={"spec": {"tasks": [change]}})
    assert [container(bundle, role)["image"] for role in tasks(bundle)] == ["busybox:1.36", "other"]


def test_an_export_loses_what_the_server_wrote():
    metadata = {"name": "a", "uid": "1", "ownerReferences": [{"uid": "2"}], "managedFields": [{}]}
    metadata["annotations"] = {"kubectl.kubernetes.io/last-applied-configuration": "{}"}
    assert parse({"metadata": metadata, "spec": {"clusterIP": "10.0.0.7"}}) == [
        {"metadata": {"name": "a"}, "spec": {}}
    ]
    claim = {"mountPath": "/data", "volumeClaim": {}}
    exported = JOB | {"spec": JOB["spec"] | {"volumes": [claim | {"volumeClaimName": "a-pvc-x"}]}}
    assert from_manifest(exported).job["spec"]["volumes"] == [claim]


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("", "manifest is empty"),
        ("# nothing\n---\n", "manifest is empty"),
        ("just words\n", "holds 'just words' where an object"),
        ("a:\n\tb: 1\n", "line 2: YAML is indented with spaces"),
        ("a:\n\xa0\xa0b: 1\n", "line 2: there is a non-breaking"),
        ("a:\n  // note: this\n  b: 1\n", "line 2: a comment starts with #"),
        ('{\n// note\n"a": 1,\n"b": 2}', "line 2: a comment starts with #"),
        ('// note\n{\n"a": 1,\n"b": 2}', "line 1: a comment starts with #"),
        ('// note\n[\n{\n"a": 1\n}]', "line 1: a comment starts with #"),
        ('{"a": 1,\n"a": 2}', "line 2: the key 'a' is repeated (first on line 1)"),
        ("a: 1\nb: {{ params.b }}\n", "line 2: Jinja was not rendered"),
        ("a: *b\n", "line 1: no such anchor"),
        ("a: &a [*a]\n", "line 1: no such anchor"),
        ("a: !!python/name:os.getcwd\n", "line 1: this YAML tag"),
        ("a: 1\nb: \x07\n", "line 2: YAML allows no character"),
        ("a: [1\nb: 2\n", "line 2: not valid YAML"),
        ({"a": [{"b": object()}]}, "a[0].b is a object"),
    ],
)
def test_bad_text_is_refused_with_its_line_and_cause(source, cause):
    assert cause in str(refusal(parse, source))


def test_every_repeated_key_is_named_at_once():
    assert len(refusal(parse, "a: 1\na: 2\nb: 1\nb: 2\n").problems) == 2


def _doubling(levels):
    value = []
    for _ in range(levels):
        value = [value, value]
    return {"a": value}


def _holding_itself():
    value = {}
    value["a"] = value
    return value


@pytest.mark.parametrize(
    ("make", "limit"),
    [
        (lambda: "a: " + "x" * MAX_SIZE, "4 MiB"),
        (lambda: f"a: &a {'x' * 100_000}\nb: [{'*a, ' * 100}]", "4 MiB"),
        (lambda: "a: " + "[" * 100_000, f"{MAX_DEPTH} levels"),
        (lambda: '{"a":' * 100_000, f"{MAX_DEPTH} levels"),
        (lambda: "a0: &a0 []\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}]\n" for n in range(99)), "64 levels"),
        (
            lambda: "a0: &a0 []\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40)),
            "values",
        ),
        (lambda: _doubling(40), "100,000 values"),
        (_holding_itself, "contains itself"),
    ],
)
def test_a_manifest_past_a_limit_is_refused(make, limit):
    assert limit in str(refusal(parse, make()))


def test_a_file_past_the_size_limit_is_refused(tmp_path):
    (tmp_path / "job").write_bytes(b"#" * (MAX_SIZE + 1))
    assert "4 MiB" in str(refusal(read_text, tmp_path / "job"))


def test_paths_are_told_from_text():
    paths = [Path("job"), "jobs/a.yaml", "my job", r"C:\jobs\a.yml", "{{ params.dir }}/a", "[old]/a.yaml"]
    assert all(map(is_path, paths))
    assert not any(map(is_path, [PLAIN, json.dumps(JOB), '{"kind":"Job"}', "kind: Job", "", JOB, None]))
