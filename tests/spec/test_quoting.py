"""Airflow masks a secret only in its exact form, so no refusal may show one cut or changed."""

import pytest

from airflow_volcano.spec.parse.load import parse
from airflow_volcano.spec.queue import queue_spec
from airflow_volcano.spec.quoting import listed
from tests.spec.samples import built, from_manifest, in_container, in_task, refusal, stamped

REFUSALS = {
    "queue": lambda secret: from_manifest(overrides={"spec": {"queue": secret}}),
    "count": lambda secret: from_manifest(overrides=in_task(replicas=secret)),
    "list": lambda secret: queue_spec({"capability": [secret]}),
    "label": lambda secret: from_manifest(overrides={"metadata": {"labels": {"a": secret}}}),
    "annotation's key": lambda secret: from_manifest(overrides={"metadata": {"annotations": {secret: "a"}}}),
    "quantity": lambda secret: from_manifest(overrides=in_container(resources={"limits": {"cpu": secret}})),
    "kind": lambda secret: from_manifest({"apiVersion": "v1", "kind": secret}),
    "name": lambda secret: stamped(from_manifest(), name=secret, unique_name=False),
    "namespace": lambda secret: stamped(from_manifest(), namespace=secret),
}


@pytest.mark.parametrize(
    "secret", ["Hunter2!" * 12, "Hunter2!" * 99, "Hunter2\\'\"", "Hunter2\nmore", "Hunter2é"]
)
@pytest.mark.parametrize("place", REFUSALS)
def test_a_refusal_shows_a_value_whole_or_not_at_all(place, secret):
    masked = str(refusal(REFUSALS[place], secret)).replace(secret, "***")
    assert "hunter" not in masked.lower()


@pytest.mark.parametrize(
    "secret", ["*hunter2", "!hunter2%21 a", "!!hunter2", "*hunter2,b", "%hunter2", "!a!hunter2"]
)
def test_a_yaml_error_names_the_line_and_not_the_text(secret):
    message = str(refusal(parse, f"a: 1\npassword: {secret}\n"))
    assert "line 2" in message
    assert "hunter" not in message


def test_an_image_that_was_stripped_is_not_shown():
    assert "hunter" not in str(refusal(built, image="hunter 2\n"))


def test_a_long_list_loses_whole_names():
    assert listed([f"n{index}" for index in range(1500)]).endswith("n8, n9, and 1,490 more")
