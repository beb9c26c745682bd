"""Looking a connection up: an error is never an absence, and what the connection holds stays secret."""

import asyncio
import json

import pytest
from airflow import configuration
from airflow.secrets import BaseSecretsBackend

from airflow_volcano import VolcanoHook, compat
from airflow_volcano.errors import CredentialsError
from airflow_volcano.provider import PASTED_KUBECONFIG
from airflow_volcano.task.connection import Target
from tests.rig.tasks import starter

start = starter(deferrable=False)


class Vault(BaseSecretsBackend):
    is_down = False

    def get_conn_value(self, conn_id, team_name=None):
        if self.is_down:
            raise ConnectionError("the vault is sealed")


@pytest.fixture
def vault(monkeypatch):
    monkeypatch.setenv("AIRFLOW__SECRETS__BACKEND", f"{__name__}.Vault")
    monkeypatch.setattr(configuration, "secrets_backend_list", configuration.initialize_secrets_backends())
    return Vault


def set_connection(monkeypatch, **extra):
    monkeypatch.setenv("AIRFLOW_CONN_VOLCANO_DEFAULT", json.dumps({"conn_type": "volcano", "extra": extra}))


def test_a_failing_backend_sends_no_job_to_another_cluster(vault, proxy, namespace, monkeypatch):
    monkeypatch.setenv("KUBECONFIG", str(proxy.kubeconfig))
    assert VolcanoHook().target.conn_id is None

    monkeypatch.setattr(vault, "is_down", True)
    error = start("true", namespace=namespace).failure()
    assert "Vault could not look up connection 'volcano_default': the vault is sealed" in str(error)
    assert not isinstance(error, compat.AirflowFailException), "a retry may find the backend up"
    assert proxy.requests == []


@pytest.mark.skipif(compat.AIRFLOW < (3, 0), reason="Airflow 2 has no supervisor")
def test_under_a_supervisor_not_found_is_a_doubt_and_an_empty_connection_settles_it(monkeypatch):
    from airflow.sdk.exceptions import ErrorType
    from airflow.sdk.execution_time import task_runner
    from airflow.sdk.execution_time.comms import ErrorResponse

    class Supervisor:
        def send(self, message):
            return ErrorResponse(error=ErrorType.CONNECTION_NOT_FOUND)

    monkeypatch.setattr(task_runner, "SUPERVISOR_COMMS", Supervisor(), raising=False)
    monkeypatch.setenv("AIRFLOW_CONN_KUBERNETES_DEFAULT", "kubernetes://")
    with pytest.raises(
        CredentialsError, match=r"could not look up.*AIRFLOW_CONN_VOLCANO_DEFAULT=volcano://,"
    ):
        Target.find("volcano_default")

    monkeypatch.setenv("AIRFLOW_CONN_VOLCANO_DEFAULT", "volcano://")
    assert Target.find("volcano_default") == Target.of("volcano_default", {})


@pytest.mark.parametrize("extra", ['{"kube_config_path": "a",}', "[]"])
def test_a_broken_extra_is_not_taken_for_an_empty_one(monkeypatch, extra):
    monkeypatch.setenv("AIRFLOW_CONN_VOLCANO_DEFAULT", json.dumps({"conn_type": "volcano", "extra": extra}))
    with pytest.raises(CredentialsError, match="connection 'volcano_default'"):
        Target.find("volcano_default")


@pytest.mark.parametrize("field", [PASTED_KUBECONFIG, "kube_config"])
@pytest.mark.parametrize("place", ["worker", "triggerer"])
def test_the_secrets_in_a_kubeconfig_are_masked_one_by_one(monkeypatch, field, place):
    token, key, refresh, variable = secrets = [f"{n}-of-{field}-on-a-{place}" for n in range(4)]
    users = [
        {"token": token, "client-key-data": key, "username": "harmless"},
        {"auth-provider": {"config": {"refresh-token": refresh}}},
        {"exec": {"env": [{"name": "AWS_SECRET_ACCESS_KEY", "value": variable}]}},
    ]
    set_connection(monkeypatch, **{field: json.dumps({"users": [{"user": user} for user in users]})})
    if compat.AIRFLOW < (3, 0):
        monkeypatch.setattr("airflow.settings.MASK_SECRETS_IN_LOGS", True)

    Target.find("volcano_default") if place == "worker" else asyncio.run(Target.exactly("volcano_default"))
    assert compat.redact(" ".join([*secrets, "harmless"])) == "*** *** *** *** harmless"


def test_airflow_masks_the_forms_field_by_its_name():
    assert compat.redact({PASTED_KUBECONFIG: "text"}) == {PASTED_KUBECONFIG: "***"}


def test_a_mask_in_place_of_the_kubeconfig_is_named(monkeypatch):
    set_connection(monkeypatch, **{PASTED_KUBECONFIG: "***"})
    passed, message = VolcanoHook().test_connection()
    assert not passed
    assert "Paste the kubeconfig again" in message
