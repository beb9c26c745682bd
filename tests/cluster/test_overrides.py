"""A task's own `in_cluster`, `config_file` and `cluster_context`, and the `[volcano]` section."""

import asyncio
import json

import pytest

from airflow_volcano.errors import CredentialsError
from airflow_volcano.task.connection import Target, flag


@pytest.mark.parametrize(
    ("extras", "overrides", "expected"),
    [
        ({"in_cluster": True}, {"kube_config_path": "mine"}, (False, "mine", None, None)),
        ({"kube_config": "text"}, {"in_cluster": True}, (True, None, None, None)),
        ({"extra__kubernetes__in_cluster": True}, {"in_cluster": False}, (False, None, None, None)),
        ({"kube_config_path": "its"}, {"in_cluster": False}, (False, "its", None, None)),
        ({"kube_config": "text"}, {"cluster_context": "b"}, (False, None, "text", "b")),
        ({"cluster_context": "a"}, {"cluster_context": None, "in_cluster": None}, (False, None, None, "a")),
    ],
)
def test_a_tasks_arguments_win_over_the_connection(monkeypatch, extras, overrides, expected):
    monkeypatch.setenv("AIRFLOW_CONN_VOLCANO_DEFAULT", json.dumps({"conn_type": "volcano", "extra": extras}))
    on_worker = Target.find("volcano_default", overrides=overrides)
    access = on_worker.access
    assert (access.in_cluster, access.kubeconfig_path, access.kubeconfig_text, access.context) == expected
    assert asyncio.run(Target.exactly("volcano_default", overrides=overrides)) == on_worker
    assert Target.without_fallback("volcano_default", overrides=overrides) == on_worker


def test_a_task_may_name_only_one_source_of_credentials():
    with pytest.raises(CredentialsError, match="The task sets in_cluster and config_file"):
        Target.of("prod", {}, overrides={"in_cluster": True, "kube_config_path": "mine"})


def test_a_boolean_setting_has_its_default_until_it_is_set(monkeypatch):
    assert (flag("gc_freeze"), flag("use_pod_defaults")) == (True, True)
    monkeypatch.setenv("AIRFLOW__VOLCANO__GC_FREEZE", "false")
    monkeypatch.setenv("AIRFLOW__VOLCANO__USE_POD_DEFAULTS", "0")
    assert (flag("gc_freeze"), flag("use_pod_defaults")) == (False, False)
