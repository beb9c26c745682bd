"""A command can't tell that the runner has started it. Each runs in a pod with it, and in one without."""

import re

import pytest

from airflow_volcano import VolcanoJobOperator
from tests.rig.cluster import wait_until
from tests.rig.rendering import Rendered

#: The container's first process, to which the kubelet and `kubectl exec … kill 1` send their signals.
FIRST = 'first=$$; [ -z "$KUBEFLOW_TRAINER_SERVER_URL" ] || first=$PPID\n'
OURS = "KUBEFLOW_TRAINER_SERVER_|AIRFLOW_VOLCANO_TASK_KEY|VOLCANO_SANDBOX|HOSTNAME|HOME|PWD|_="
RESTRICTED = {"readOnlyRootFilesystem": True, "runAsUser": 12345, "allowPrivilegeEscalation": False}


def sh(script, *arguments):
    return ["sh", "-c", script, *arguments]


def python(program, *arguments):
    return ["python3", "-c", f"import os, signal, sys, time\n{program}", *arguments]


def trapping(name):
    """A shell can't trap a signal that is ignored as it starts, as under nohup."""
    first = "os.getppid() if 'KUBEFLOW_TRAINER_SERVER_URL' in os.environ else os.getpid()"
    return python(
        f"n = signal.SIG{name}; signal.signal(n, lambda *_: sys.exit(7)); os.kill({first}, n); time.sleep(60)"
    )


COMMANDS = {
    "success": sh("echo out; echo err >&2"),
    **{f"exit {code}": sh(f"echo bye; exit {code}") for code in (1, 75, 127, 137, 255)},
    **{
        f"SIG{name}": trapping(name)
        for name in ("TERM", "INT", "HUP", "QUIT", "USR1", "USR2", "ALRM", "WINCH")
    },
    "a signal that is ignored": sh(f"{FIRST}trap '' TERM; kill $first; sleep 0.3; echo still here"),
    "each signal once": sh(
        f"{FIRST}trap 'echo got' USR1; for n in 1 2 3; do kill -USR1 $first; sleep 0.3; done"
    ),
    "saving for a while": sh(f"{FIRST}trap 'sleep 1; echo saved; exit 0' TERM; kill $first; sleep 60 & wait"),
    "no signal blocked or ignored": ["grep", "-E", "^Sig(Blk|Ign)", "/proc/self/status"],
    "a segfault": python("import ctypes; print('reading'); ctypes.string_at(0)"),
    "an exception": python("raise KeyError('x')"),
    "killpg from Python": python(
        "signal.signal(15, lambda *_: print('got')); os.killpg(0, 15); time.sleep(0.3)"
    ),
    "an orphan that ends first": sh("(sleep 0.1 &); sleep 0.5; echo done"),
    "an orphan's exit code": sh("(sh -c 'exit 9' &); sleep 0.3"),
    "an orphan that holds the output": sh("sleep 600 & echo done"),
    "a daemon in its own session": python("os.fork() or (os.setsid(), time.sleep(600)); print('done')"),
    "a closed pipe": sh("yes | head -n 2; echo $?"),
    "its output closed": sh("echo before; exec >&- 2>&-; sleep 0.3; exit 4"),
    "output by path": sh("echo one > /dev/stdout; echo two > /dev/stderr"),
    "binary output": python("import random; random.seed(1); os.write(1, random.randbytes(50_000) + b'\\n')"),
    "bytes that are no UTF-8": python("os.write(1, b'caf\\xe9 \\x00\\xff\\n')"),
    "Windows' line ends": python("os.write(1, b'one\\r'); time.sleep(0.2); os.write(1, b'\\ntwo\\r\\n')"),
    "no newline at the end": sh("printf unfinished"),
    "a line that takes seconds": sh("printf waiting; sleep 2; printf ...; sleep 1; echo done"),
    "a very long line": python("print('x' * 300_000); time.sleep(0.3)"),
    "many lines": sh("seq 100000; sleep 1"),
    "no terminal and no input": python("print([os.isatty(n) for n in range(3)], sys.stdin.read())"),
    "no descriptor of ours": ["ls", "/proc/self/fd"],
    "awkward arguments": python("print(ascii(sys.argv))", "", "two words", "-c", "'\"$HOME*", "é\n"),
    "the environment": sh(f"env | grep -Ev '^({OURS})' | sort"),
    "folder, mask and limits": sh('basename "$PWD"; umask; ulimit -n; ulimit -c'),
    "its name among the processes": sh(f"{FIRST}grep -c ^python /proc/$first/comm"),
    "its own process group": python("print(os.getpgrp() == os.getsid(0) == os.getpid())"),
}


@pytest.fixture
def both_ways(cluster, namespace, connection):
    """The exit code and the lines, with the runner and without. The two outputs come in any order."""

    def start(command, runner, pod, container):
        words = [word.replace("$", "$$") for word in command]
        task = VolcanoJobOperator(task_id="job", image="python:3.11-slim", cmds=["python3"], runner=runner)
        spec = Rendered(task).pod | pod
        spec["containers"][0]["command"][-1:] = words
        spec["containers"][0] |= container
        spec["containers"][0]["env"] += [
            {"name": "AWKWARD", "value": "a=b é"},
            {"name": "EMPTY", "value": ""},
        ]
        metadata = {"name": "with" if runner else "without"}
        cluster.create({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}, namespace)

    def ending(name):
        wait_until(
            lambda: cluster.get("pods", name, namespace)["status"].get("phase") in ("Succeeded", "Failed")
        )
        (status,) = cluster.get("pods", name, namespace)["status"]["containerStatuses"]
        log = cluster.send("GET", cluster.path("pods", namespace, name, "log")).data
        lines = re.sub(rb"##airflow-volcano## use .*\n", b"", log).split(b"\n")
        return status["state"]["terminated"]["exitCode"], sorted(lines)

    def both_ways(command, pod=(), container=()):
        for runner in (True, False):
            start(command, runner, dict(pod), dict(container))
        return ending("with"), ending("without")

    return both_ways


@pytest.mark.parametrize("name", COMMANDS)
def test_the_exit_code_and_the_output_are_the_same(both_ways, name):
    with_it, without = both_ways(COMMANDS[name])
    assert with_it == without
    assert without[0] != 128, "the command did not start"
    assert without[0] == 7 or not name.startswith("SIG")


def test_it_needs_no_writable_disk_and_no_root(both_ways):
    command = python("print(os.getuid(), os.access('/tmp', os.W_OK)); time.sleep(1.5)")
    with_it, without = both_ways(command, container={"securityContext": RESTRICTED})
    assert with_it == without
    assert without[0] == 0


@pytest.mark.parametrize(
    "script",
    [
        "trap 'kill 0' EXIT; sleep 60 & echo done",
        "trap 'echo got' TERM; sleep 60 & kill 0; sleep 0.3; exit 3",
    ],
    ids=["at its exit", "with a handler"],
)
def test_a_script_file_may_signal_its_group(both_ways, script):
    mounts = [{"name": "scripts", "mountPath": "/scripts"}]
    write = sh('echo "$0" > /scripts/run.sh', script)
    writer = {"name": "write", "image": "busybox:1.36", "command": write, "volumeMounts": mounts}
    pod = {"initContainers": [writer], "volumes": [{"name": "scripts", "emptyDir": {}}]}
    with_it, without = both_ways(["sh", "/scripts/run.sh"], pod, {"volumeMounts": mounts})
    assert with_it == without
    assert {b"done", b"got"} & {*without[1]}
