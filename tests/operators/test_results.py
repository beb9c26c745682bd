"""What a result may hold, which jobs get a sender for it, and what that sender does to their command."""

import copy
import os
import re
import shutil
import signal
import subprocess
import sys

import pytest

from airflow_volcano import VolcanoJobOperator, compat
from airflow_volcano.errors import JobFailedError, SpecError
from airflow_volcano.lifecycle.records import JobRef, Outcome, Result
from airflow_volcano.task.runner import add_runners
from tests.rig.jobs import role, vcjob
from tests.rig.rendering import Rendered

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
    add_runners(job, VolcanoJobOperator(task_id="job", manifest=vcjob(role("a", "")), do_xcom_push=True))
    assert pods[1] == before
    return pods[0], before


@pytest.mark.parametrize(
    ("command", "runs"),
    [(["/bin/bash", "-c"], "/bin/bash"), (["python3.12"], "python3.12"), (["torchrun", "a.py"], "python3")],
)
def test_a_wrapper_adds_nothing_to_a_pod_but_its_own_variables_and_the_start_of_the_command(command, runs):
    pod, before = prepared(command=command, args=["train"])

    wrapped = pod["containers"][0]["command"]
    assert (wrapped[0], wrapped[-len(command) :]) == (runs, command)
    assert not any("$$" in word for word in wrapped)
    pod["containers"][0]["command"] = command
    assert {variable["name"][:16] for variable in pod["containers"][0].pop("env", ())} <= {"AIRFLOW_VOLCANO_"}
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


@pytest.mark.parametrize(
    ("arguments", "has_runner"),
    [
        ({"cmds": ["python", "train.py"]}, True),
        ({"cmds": ["torchrun", "train.py"], "framework": "pytorch", "replicas": 2}, True),
        ({"cmds": ["bash", "-c"], "arguments": ["cd /app && python3 train.py"]}, True),
        ({"cmds": ["/app/train"], "runner": True}, True),
        ({"manifest": vcjob(role("a", "train")), "image": None, "runner": True}, True),
        ({"cmds": ["python", "train.py"], "runner": False, "do_xcom_push": True}, False),
        ({"cmds": ["bash", "run-python.sh"]}, False),
        ({"cmds": ["bash", "-c", "trap 'kill 0' EXIT; python a.py"]}, False),
        ({"manifest": vcjob(role("a", "python train.py")), "image": None}, False),
        ({}, False),
    ],
)
def test_which_jobs_get_the_runner_and_that_it_changes_no_hash(connection, arguments, has_runner):
    def rendered(**more):
        return Rendered(VolcanoJobOperator(**{"task_id": "job", "image": "a", **arguments, **more}))

    for template in rendered().templates:
        names = [variable["name"] for variable in template["spec"]["containers"][0]["env"]]
        assert ("AIRFLOW_VOLCANO_RUNNER" in names, "PYTHONUNBUFFERED" in names) == (has_runner, True)
    assert rendered().spec_hash == rendered(runner=False).spec_hash


def test_the_runner_can_not_start_an_images_own_entrypoint(connection):
    with pytest.raises(SpecError, match="runner=True needs a command"):
        Rendered(VolcanoJobOperator(task_id="job", image="a", runner=True))


def test_a_script_that_names_python_runs_in_an_image_without_it(connection, tmp_path):
    script = 'echo "no python here$AIRFLOW_VOLCANO_PROGRAM"'
    container = Rendered(
        VolcanoJobOperator(task_id="job", image="a", cmds=["/bin/sh", "-c", script])
    ).container
    env = {"PATH": str(tmp_path), **{each["name"]: each.get("value", "") for each in container["env"]}}
    assert "AIRFLOW_VOLCANO_PROGRAM" in env
    assert subprocess.check_output(container["command"], env=env) == b"no python here\n"


def test_a_shells_sender_leaves_a_script_file_that_signals_its_group_first(tmp_path):
    (tmp_path / "run.sh").write_text("trap '' TERM; echo $$; kill 0")
    (container,) = prepared(command=["sh", "run.sh"])[0]["containers"]
    with subprocess.Popen(
        container["command"], cwd=tmp_path, stdout=subprocess.PIPE, start_new_session=True
    ) as shell:
        assert (int(shell.stdout.read()), shell.wait()) == (shell.pid, 0)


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
        (container,) = prepared(command=[program])[0]["containers"]
        sender = [word.replace(RESULT, str(tmp_path / "result")) for word in container["command"]]
        env = {**os.environ, **{each["name"]: each["value"] for each in container.get("env", ())}}
        (tmp_path / "signal.py").write_text("raise SystemExit('a module of the job was imported')")
        command = [*sender[:-1], "sh", "-c", script, "two words"]
        return subprocess.Popen(
            command, cwd=tmp_path, env=env, stdout=subprocess.PIPE, stderr=subprocess.STDOUT
        )

    return wrapped


def output_of(process):
    return re.sub(rb"##airflow-volcano## use .*\n", b"", process.stdout.read())


@pytest.mark.parametrize(
    ("ending", "code"), [("true", 0), ("seq 2000 >result; exit 200", 200), ("kill -9 $$", 137)]
)
def test_a_wrapper_keeps_the_commands_arguments_output_and_exit_code(wrapped, ending, code):
    with wrapped(f'echo "$0"; {ending}') as process:
        assert output_of(process) == b"two words\n"
        assert process.wait() in (code, 128 - code)


@pytest.mark.parametrize("code", [0, 3])
def test_a_wrapper_passes_sigterm_on_and_waits_for_the_command_to_save(wrapped, code):
    script = (
        f"trap 'sleep 0.2; echo saved; exit {code}' TERM; echo up; for n in $(seq 600); do sleep 0.1; done"
    )
    with wrapped(script) as process:
        process.stdout.readline()
        process.send_signal(signal.SIGTERM)
        assert (output_of(process), process.wait()) == (b"saved\n", code)
