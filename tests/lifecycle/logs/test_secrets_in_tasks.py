"""Seeded secrets in a task's arguments, looked for in all that the task shows or stores."""

import json
import random
import re
from types import SimpleNamespace

import pytest

from airflow_volcano import Role, VolcanoJobOperator, compat
from airflow_volcano.store.packing import unpack, view_key
from tests.lifecycle.logs.test_secrets import TELLTALE, a_secret
from tests.rig.jobs import role, vcjob
from tests.rig.tasks import Try

#: Prints all that it was given, fails, and leaves the same in its termination message.
TELL_ALL = """
import os, sys
words = sys.argv[1:] + [value for name, value in os.environ.items() if name.startswith("GIVEN")]
print(len(words), "words:", *words, sep="\\n")
print(words)
open("/dev/termination-log", "w").write(" ".join(words).replace("\\n", " - "))
sys.exit(1)
"""


@pytest.fixture
def secret(deferrable, monkeypatch, cluster):
    """`secret()` makes one that Airflow knows, as it does a Variable's. Each mode has other ones."""
    known, rng = compat.redact.__globals__["_secrets_masker"](), random.Random(deferrable)
    monkeypatch.setattr(known, "patterns", set())
    monkeypatch.setattr(known, "replacer", None)

    def secret():
        # A real kubelet breaks a character of several bytes that follows a $, and can't start the container.
        while re.search(r"\$[^\x00-\x7f]", made := a_secret(rng)) and cluster.tier == "kubeconfig":
            pass
        known.add_mask(made)
        return made

    return secret


@pytest.fixture
def views(monkeypatch):
    """Stands in for the XComs that hold the tab's view."""
    stored = []

    def store(key, value, dag_id, **_):
        if key == view_key(1):
            stored.append(unpack(value, dag_id))

    monkeypatch.setattr(compat, "is_supervised", lambda: True)
    monkeypatch.setattr(compat, "is_scheduled", lambda ti: False)
    monkeypatch.setattr(compat, "BaseXCom", SimpleNamespace(set=store, get_one=lambda **_: None))
    return stored


class TryWithTab(Try):
    def _run_trigger(self, trigger):
        trigger.task_instance = self.ti
        return super()._run_trigger(trigger)


def templated(secret, count):
    """Templates for new secrets, and the context to render them with."""
    return [f"{{{{ params.s[{n}] }}}}" for n in range(count)], {
        "params": {"s": [secret() for _ in range(count)]}
    }


def assert_nothing_got_out(run, views):
    error = run.failure()
    assert "exited with code 1" in str(error)
    assert "***" in str(views[-1].cause)
    places = {"log": run.log, "error": error, "trigger": run.trigger, "event": run.event, "xcom": run.xcom}
    for name, shown in {**places, "tab": views}.items():
        assert not TELLTALE.search(str(shown)), f"in the {name}: {shown}"


def test_no_secret_in_an_operators_arguments_gets_out(connection, deferrable, secret, views):
    given, context = templated(secret, 16)
    container = {"name": "main", "env": [{"name": "GIVEN_POD", "value": given.pop()}]}
    operator = VolcanoJobOperator(
        task_id="job",
        image="python:3.11-slim",
        cmds=["python", "-c", TELL_ALL, given.pop(), f"--token={given.pop()}"],
        env_vars={"GIVEN_URL": f"db://me:{given.pop()}@host", "GIVEN": given.pop()},
        roles=[Role("worker", env_vars={"GIVEN_ROLE": given.pop()})],
        annotations={"note": given.pop()},
        pod_template={"spec": {"containers": [container]}},
        arguments=given,
        deferrable=deferrable,
    )

    run = TryWithTab(operator, context)

    assert_nothing_got_out(run, views)
    assert "] 15\n" in run.log


@pytest.mark.rights("companions")
def test_no_secret_in_a_manifest_gets_out(connection, deferrable, secret, views):
    given, context = templated(secret, 6)
    header = {"apiVersion": "v1", "metadata": {"name": "given"}}
    worker = role("worker", "")
    worker["template"]["spec"]["containers"][0].update(
        image="python:3.11-slim",
        command=["python", "-c", TELL_ALL, *given[2:]],
        envFrom=[{"secretRef": {"name": "given"}}, {"configMapRef": {"name": "given"}}],
    )
    manifest = [
        {**header, "kind": "Secret", "stringData": {"GIVEN_SECRET": given[0]}},
        {**header, "kind": "ConfigMap", "data": {"GIVEN_MAP": given[1]}},
        vcjob(worker),
    ]

    run = TryWithTab(VolcanoJobOperator(task_id="job", manifest=manifest, deferrable=deferrable), context)

    assert_nothing_got_out(run, views)
    assert "] 6\n" in run.log


def test_no_secret_in_a_functions_arguments_gets_out(connection, deferrable, secret, views):
    def tell_all(*words, nested):
        print(*words, nested, *nested["keys"], sep="\n")
        raise KeyError(words[0])

    given, context = templated(secret, 12)
    decorated = compat.task.volcano(tell_all, image="python:3.11-slim", deferrable=deferrable)

    run = TryWithTab(decorated(*given[:8], nested={"keys": given[8:]}).operator, context)

    assert_nothing_got_out(run, views)


def test_a_secret_with_two_dollar_signs_is_masked_and_warned_of(start, secret):
    compat.redact.__globals__["_secrets_masker"]().add_mask("zq0001$$zq0002")

    run = start('echo "got $PASSWORD"', env_vars={"PASSWORD": "zq0001$$zq0002"})

    run.result()
    assert "] got ***" in run.log
    assert [text for text in run.warnings if text.startswith("The variable PASSWORD ")]


@pytest.mark.parametrize(
    "wrong",
    [
        lambda text: {"image": text},
        lambda text: {"replicas": text},
        lambda text: {"min_available": text},
        lambda text: {"queue_name": text},
        lambda text: {"priority_class_name": text},
        lambda text: {"namespace": text},
        lambda text: {"kubernetes_conn_id": text},
        lambda text: {"cluster_context": text},
        lambda text: {"config_file": text},
        lambda text: {"hostname": text},
        lambda text: {"node_selector": {"zone": text}},
        lambda text: {"configmaps": [text]},
        lambda text: {"base_container_name": text},
        lambda text: {"pod_template_file": text},
        lambda text: {"labels": {"team": text}},
        lambda text: {"container_resources": {"cpu": text}},
        lambda text: {"network_topology": {"mode": text}},
        lambda text: {"pod_template": {"nodeSelector": {"zone": text}}},
        lambda text: {"overrides": {"spec": {"maxRetry": text}}},
        lambda text: {"roles": [Role(text)]},
        lambda text: {"image": None, "cmds": None, "job_template": text},
        lambda text: {"image": None, "cmds": None, "manifest": f"kind: Job\nspec: {text}"},
    ],
    ids=lambda wrong: list(wrong("x"))[-1],
)
def test_no_secret_gets_out_where_it_is_no_valid_value(connection, secret, wrong, monkeypatch):
    monkeypatch.setenv("AIRFLOW__VOLCANO__FAULT_GRACE_SECONDS", "3")
    (given,), context = templated(secret, 1)
    arguments = {"image": "busybox:1.36", "cmds": ["false"], **wrong(f"? {given} ?")}

    run = Try(VolcanoJobOperator(task_id="job", **arguments), context)

    # Airflow masks a worker's log, which is enough for a secret that is quoted as it is.
    shown = compat.redact(f"{run.failure()}\n{run.log}")
    assert not TELLTALE.search(f"{shown} {json.dumps(run.xcom)}"), shown


def test_an_adopted_jobs_secret_is_masked_after_it_was_rotated(connection, gate, deferrable, secret):
    def attempt(value, number, deferrable):
        operator = VolcanoJobOperator(
            task_id="job",
            image="busybox:1.36",
            cmds=["echo", "<{{ params.token }}>"],
            env_vars=gate.env,
            deferrable=deferrable,
        )
        return Try(operator, {"params": {"token": value}}, try_number=number, max_tries=1)

    attempt("the-token-of-last-week", 1, deferrable=True).stop_triggerer()
    retry = attempt(secret(), 2, deferrable)
    retry.wait_for("Adopted")
    gate.open()
    retry.result()
    assert "] <***>" in retry.log
