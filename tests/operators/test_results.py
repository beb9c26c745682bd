"""What a result may hold, which jobs get a sender for it, and what that sender does to their command."""

import copy
import shutil
import signal
import subprocess
import sys

import pytest
from airflow_volcano.task.results.routes import wrap_command

from airflow_volcano import VolcanoJobOperator, compat
from airflow_volcano.errors import JobFailedError
from airflow_volcano.lifecycle.records import JobRef, Outcome, Result
from airflow_volcano.task.results import value as results
from tests.rig.jobs import role, vcjob

RESULT = "/airflow/xcom/return.json"


@pytest.mark.parametrize(
    ("text", "named"),
    [
        ('{"loss": [0.5, NaN]}', 'result["loss"][1] is NaN'),
        ('{"best": {"lr": 1e999}}', 'result["best"]["lr"] is Infinity, or a number too large'),
        ("-Infinity", "result is Infinity"),
        (r'{"name": "a\ud83d"}', 'result["name"] holds a lone surrogate'),
        (r'{"a": {"\udc00": 1}}', r'result["a"]["\udc00"] holds'),
        ("[" * 100_000, "nested too deeply"),
        ("[" * 300 + "]" * 300, "nested more than 200 levels"),
        ('{"model": {"__classname__": "Net"}}', 'result["model"] has the key __classname__'),
        pytest.param(
            f'{{"seeds": [{2**64 - 1}, {2**64}]}}',
            'result["seeds"][1] is a number of more than 64 bits',
            marks=pytest.mark.skipif(compat.AIRFLOW < (3, 0), reason="Airflow 2 stores it"),
        ),
    ],
    ids=["nan", "1e999", "infinity", "surrogate", "surrogate in a key", "deeper", "deep", "reserved", "long"],
)
def test_a_bad_result_names_its_key(text, named):
    outcome = Outcome(True, "completed", result=Result("pod", "main", text, 10**6))

    with pytest.raises(JobFailedError) as caught:
        VolcanoJobOperator(task_id="job", image="a").read_result(None, JobRef("ml", "job", "1"), outcome)

    assert caught.value.code == "bad-result"
    assert named in str(caught.value)
    assert str(caught.value).endswith("[bad-result]")


def prepared(pod=(), **container):
    """The pods of rank 0 and of the other role, and what both were before."""
    job = vcjob(role("first", "", pod=pod), role("second", "", pod=copy.deepcopy(pod)))
    pods = [task["template"]["spec"] for task in job["spec"]["tasks"]]
    for each in pods:
        each["containers"][0].update(copy.deepcopy(container), terminationMessagePath=RESULT)
    before = copy.deepcopy(pods[0])
    results.prepare(job, VolcanoJobOperator(task_id="job", image="busybox:1.36"))
    assert pods[1] == before
    return pods[0], before


@pytest.mark.parametrize(
    ("command", "runs"),
    [(["/bin/bash", "-c"], "/bin/bash"), (["python3.12"], "python3.12"), (["torchrun", "a.py"], "python3")],
)
def test_a_wrapper_adds_nothing_to_a_pod_but_the_start_of_its_command(command, runs):
    pod, before = prepared(command=command, args=["train"])

    wrapped = pod["containers"][0]["command"]
    assert (wrapped[0], wrapped[-len(command) :]) == (runs, command)
    assert not any("$$" in word for word in wrapped)
    pod["containers"][0]["command"] = command
    assert pod == before


@pytest.mark.parametrize(
    "container",
    [
        {"command": None},
        {"command": ["/app/train"]},
        {"command": ["bash", "-c"], "args": ["trap 'kill 0' EXIT; train"]},
        {"command": ["sh"], "stdin": True},
    ],
    ids=["entrypoint", "binary", "signals", "stdin"],
)
def test_by_default_a_job_that_a_wrapper_could_break_is_left_alone(container):
    pod, before = prepared(**container)
    assert pod == before


def test_wrappers_can_be_turned_off(monkeypatch):
    monkeypatch.setenv("AIRFLOW__VOLCANO__RESULT_WRAPPER", "False")
    pod, before = prepared()
    assert pod == before


def test_a_sidecar_uses_the_jobs_own_volume_and_restrictions(monkeypatch):
    monkeypatch.setenv("AIRFLOW__VOLCANO__RESULT_IMAGE", "mirror/busybox")
    mount = {"name": "mine", "mountPath": "/airflow/xcom/"}
    rights = {"privileged": True, "capabilities": {"drop": ["ALL"], "add": ["IPC_LOCK"]}}

    pod, _ = prepared(
        {"securityContext": {"runAsNonRoot": True}},
        command=None,
        volumeMounts=[mount],
        securityContext=rights,
    )

    (sidecar,) = pod["initContainers"]
    assert sidecar["volumeMounts"] == pod["containers"][0]["volumeMounts"] == [mount]
    assert sidecar["securityContext"] == {
        "capabilities": {"drop": ["ALL"]},
        "readOnlyRootFilesystem": True,
        "runAsUser": 65534,
    }


@pytest.fixture(params=["dash", "bash", "busybox", "python"])
def wrapped(request, tmp_path):
    """`wrapped(script)` starts a shell script under one of the wrappers, and gives its process."""
    program = sys.executable if request.param == "python" else shutil.which(request.param)
    if not program:
        pytest.skip(f"{request.param} is not installed")

    def wrapped(script):
        pod = {"containers": [{"command": [program]}]}
        assert wrap_command(pod)
        sender = [word.replace(RESULT, str(tmp_path / "result")) for word in pod["containers"][0]["command"]]
        (tmp_path / "signal.py").write_text("raise SystemExit('a module of the job was imported')")
        command = [*sender[:-1], "sh", "-c", script, "two words"]
        return subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)

    return wrapped


@pytest.mark.parametrize(
    ("ending", "code"), [("true", 0), ("seq 2000 >result; exit 200", 200), ("kill -9 $$", 137)]
)
def test_a_wrapper_keeps_the_commands_arguments_output_and_exit_code(wrapped, ending, code):
    with wrapped(f'echo "$0"; {ending}') as process:
        assert (process.stdout.read(), process.wait()) == (b"two words\n", code)


@pytest.mark.parametrize("code", [0, 3])
def test_a_wrapper_passes_sigterm_on_and_waits_for_the_command_to_save(wrapped, code):
    script = (
        f"trap 'sleep 0.2; echo saved; exit {code}' TERM; echo up; for n in $(seq 600); do sleep 0.1; done"
    )
    with wrapped(script) as process:
        process.stdout.readline()
        process.send_signal(signal.SIGTERM)
        assert (process.stdout.read(), process.wait()) == (b"saved\n", code)
