"""What the runner adds to a command, seen from the container's pipes."""

import fcntl
import json
import os
import shutil
import signal
import struct
import subprocess
import sys
import termios
import urllib.error
import urllib.request
from pathlib import Path

import psutil
import pytest

from airflow_volcano.diagnosis.stacks import odd_stacks
from airflow_volcano.runtime import runner as runtime
from airflow_volcano.task import program
from tests.rig.cluster import wait_until
from tests.rig.pytorch import installed_pytorch
from tests.runtime.conftest import AS_PID_1, needs_a_pid_namespace

HANGS = """
import os, time
def load_data():
    time.sleep(600)
def all_reduce():
    time.sleep(600)
os.write(1, b"ready\\n")
load_data() if os.environ.get("LOCAL_RANK", "1") == "1" else all_reduce()
"""
#: As torchrun does, it has the pod's RANK and gives each of its processes their own.
LAUNCHER = """
import os, subprocess, sys
ranks = [{**os.environ, "RANK": str(6 + n), "LOCAL_RANK": str(n)} for n in range(3)]
for process in [subprocess.Popen([sys.executable, "-c", sys.argv[1]], env=env) for env in ranks]:
    process.wait()
"""


class Command:
    def __init__(self, folder, words, *, python=sys.executable, env=(), launcher=(), stacks=False, **options):
        self._log = folder / "log"
        settings = runtime.settings(stacks=stacks, room=4096, result_file=str(folder / "result"))
        own = {runtime.SETTINGS: settings, runtime.PROGRAM: program.packed(for_function=False)}
        with self._log.open("wb") as log:
            self.process = subprocess.Popen(
                [*launcher, python, "-S", "-c", program.RUNNER_LOADER, *words],
                env={"PATH": os.environ["PATH"], "PYTHONUNBUFFERED": "1", **own, **dict(env)},
                cwd=folder,
                start_new_session=True,
                **{"stdout": log, "stderr": log, **options},
            )

    @property
    def log(self):
        return self._log.read_bytes().decode()

    def wait_for(self, text, times=1):
        wait_until(lambda: self.log.count(text) >= times or self.process.poll() is not None)
        assert self.log.count(text) >= times, self.log

    def frames(self, tag):
        prefix = f"##airflow-volcano## {tag} "
        return [
            json.loads(line[len(prefix) :]) for line in self.log.split("\n")[:-1] if line.startswith(prefix)
        ]


@pytest.fixture
def under_runner(tmp_path):
    started = []

    def under_runner(*words, **options):
        started.append(Command(tmp_path, words, **options))
        return started[-1]

    yield under_runner
    for command in started:
        command.process.kill()
        command.process.wait()


def tool(folder, name, script):
    (folder / name).write_text(f"#!/bin/sh\n{script}\n")
    (folder / name).chmod(0o755)
    return {"PATH": f"{folder}:{os.environ['PATH']}"}


def test_a_bar_that_never_ends_its_line_becomes_a_few_lines(under_runner):
    bar = "import time\nfor n in range(10**6):\n    print(f'\\r{n} done', end=''); time.sleep(0.001)"
    command = under_runner(sys.executable, "-c", bar)
    command.wait_for(" done\n", times=2)
    first, second = [line for line in command.log.split("\n") if "done" in line][:2]
    assert first.count("\r") == second.count("\r") == 1
    assert 0 < int(first.split()[0]) < int(second.split()[0])


def test_a_bars_last_drawing_is_not_lost_and_not_followed_by_a_blank_line(under_runner, tmp_path):
    script = r"printf '\r1\r2'; until [ -e go ]; do sleep 0.05; done; printf '\n\r3\r4'"
    command = under_runner("sh", "-c", script)
    command.wait_for("\r2\n")
    (tmp_path / "go").touch()
    command.process.wait()
    assert [line for line in command.log.split("\n") if "##" not in line] == ["\r2", "\r3\r4"]


def test_a_command_finds_a_closed_output_closed(under_runner):
    command = under_runner("yes", stdout=subprocess.PIPE)
    command.process.stdout.close()
    assert command.process.wait() == -signal.SIGPIPE


@pytest.mark.parametrize("stacks", [False, True])
def test_a_signal_gets_through_while_nobody_reads_the_output(under_runner, stacks):
    script = "trap 'touch stopped; kill -9 $!' TERM; echo up >&2; sleep 0.2; yes & wait"
    command = under_runner("sh", "-c", script, stdout=subprocess.PIPE, stacks=stacks)
    command.wait_for("up")
    unread = lambda: struct.unpack("i", fcntl.ioctl(command.process.stdout, termios.FIONREAD, b"1234"))[0]  # noqa: E731
    wait_until(lambda: unread() > 50_000)
    folder = Path(psutil.Process(command.process.pid).cwd())
    command.process.terminate()
    wait_until((folder / "stopped").exists)
    command.process.stdout.close()


def test_a_command_that_does_not_exist_is_named(under_runner):
    command = under_runner("no-such-program")
    assert (command.process.wait(), command.log.split("\n")[0]) == (
        127,
        "no-such-program: No such file or directory",
    )


@pytest.mark.parametrize(
    "broken", [{runtime.PROGRAM: "AAAA"}, {runtime.SETTINGS: "?"}], ids=["program", "settings"]
)
def test_if_the_runner_can_not_start_the_command_runs_without_it(under_runner, broken):
    command = under_runner("sh", "-c", "echo ran; exit 5", env=broken)
    assert (command.process.wait(), command.log) == (5, "ran\n")


@pytest.mark.parametrize("version", ["3.7", "3.13"])
def test_it_runs_on_the_oldest_and_the_newest_python(under_runner, tmp_path, version):
    found = [*Path.home().glob(f".pyenv/versions/{version}.*/bin/python"), shutil.which(f"python{version}")]
    if not found[0]:
        pytest.skip(f"Python {version} is not installed")
    env = tool(tmp_path, "nvidia-smi", "echo 50, 1, 2")
    command = under_runner(found[0], "-c", HANGS, python=found[0], stacks=True, env=env)
    command.wait_for('"gpus":[[50,')
    command.process.terminate()
    assert command.process.wait() == -signal.SIGTERM
    assert "<module> (<string>:8) > load_data (<string>:4)" in command.log


def test_the_jobs_own_modules_neither_break_it_nor_are_hidden_by_it(under_runner, tmp_path):
    (own := tmp_path / "own").mkdir()
    for folder in (tmp_path, own):
        (folder / "select.py").write_text("raise SystemExit('a module of the job was imported')")
    (own / "sitecustomize.py").write_text("print('customized')")
    command = under_runner(sys.executable, "-c", HANGS, env={"PYTHONPATH": str(own)}, stacks=True)
    command.wait_for("customized\nready")
    command.process.terminate()
    command.wait_for("load_data")


def test_without_a_need_pythonpath_stays_as_it_is(under_runner):
    command = under_runner("sh", "-c", 'echo "$PYTHONPATH"', env={"PYTHONPATH": "/own"})
    command.wait_for("/own\n")
    assert command.log.startswith("/own\n")


def test_under_a_launcher_the_rank_that_stands_elsewhere_is_named(under_runner):
    command = under_runner(sys.executable, "-c", LAUNCHER, HANGS, stacks=True, env={"RANK": "2"})
    command.wait_for("ready", times=3)
    command.process.terminate()
    command.process.wait()
    headline, odd, rest = odd_stacks({"p": command.log.splitlines()})
    assert headline.startswith("The stack of rank 7 (pod p) differs"), command.log
    assert "load_data" in odd
    assert rest.startswith("  the other 2 ranks")


@pytest.mark.slow
def test_under_torchrun_an_unchanged_script_gives_its_stacks(under_runner, tmp_path):
    python, _ = installed_pytorch()
    (tmp_path / "train.py").write_text(HANGS)
    torchrun = [python, "-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"]
    command = under_runner(*torchrun, "--nproc-per-node=3", "train.py", stacks=True, env={"USER": "tester"})
    command.wait_for("ready", times=3)
    command.process.terminate()
    command.process.wait()
    assert odd_stacks({"p": command.log.splitlines()})[0].startswith("The stack of rank 1 (pod p) differs")


def test_as_process_1_it_reaps_orphans(under_runner):
    needs_a_pid_namespace()
    command = under_runner(
        "sh", "-c", "for n in 1 2 3; do (true &); done; echo up; sleep 600", launcher=AS_PID_1
    )
    command.wait_for("up")
    (first,) = psutil.Process(command.process.pid).children()
    wait_until(lambda: len(first.children()) == 1)


@pytest.mark.parametrize(
    ("line", "is_first"),
    [("trap 'kill 0' EXIT", True), ("trap 'kill -s TERM 0' EXIT", True), ("# never: kill 0", False)],
)
def test_a_script_that_outlives_its_own_signal_only_as_process_1_is_process_1(
    under_runner, tmp_path, line, is_first
):
    needs_a_pid_namespace()
    (tmp_path / "run.sh").write_text(f"{line}\nsleep 600 &\necho $$\n")
    command = under_runner("busybox", "sh", "run.sh", launcher=[*AS_PID_1, "setsid"])
    assert (command.process.wait(), command.log.startswith("1\n")) == (0, is_first)


def test_no_package_of_ours_shows_among_those_that_are_installed(under_runner):
    listing = "from importlib.metadata import distributions; print([each.name for each in distributions()])"
    command = under_runner(sys.executable, "-c", listing, stacks=True)
    assert (command.process.wait(), "pytest" in command.log) == (0, True)
    assert "airflow-volcano-runner" not in command.log


class TestStatus:
    @pytest.fixture
    def server(self, under_runner):
        script = 'echo "$KUBEFLOW_TRAINER_SERVER_URL $(cat "$KUBEFLOW_TRAINER_SERVER_TOKEN")"; sleep 600'
        command = under_runner("sh", "-c", script)
        command.wait_for("\n")
        command.url, token = command.log.split("\n")[0].split()
        assert token
        return command

    @staticmethod
    def post(url, body):
        data = body if isinstance(body, bytes) else json.dumps({"trainerStatus": body}).encode()
        try:
            return urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url, data).status
        except urllib.error.HTTPError as error:
            return error.code

    def test_a_post_becomes_a_frame_and_bad_ones_are_refused(self, server):
        assert self.post(server.url, b"{") == self.post(server.url, {"metrics": 3}) == 400
        assert self.post(server.url[:-1], {}) == 404
        metrics = [{"name": f"metric {n}", "value": "1" * 20} for n in range(255)]
        status = {"progressPercentage": 12, "metrics": [*metrics, {"name": "current_step", "value": "7"}]}
        assert self.post(server.url, status) == 200
        (frame,) = wait_until(lambda: server.frames("status"))
        assert (frame["percent"], frame["metrics"]["current_step"]) == (12, "7")
        assert max(map(len, server.log.split("\n"))) < 4096

    def test_the_last_of_many_posts_is_sent_when_the_command_is_stopped(self, server):
        for percent in range(30):
            self.post(server.url, {"progressPercentage": percent})
        server.process.terminate()
        server.process.wait()
        assert server.frames("status")[-1]["percent"] == 29
        assert len(server.frames("status")) < 30

    @pytest.mark.parametrize(
        ("env", "url"),
        [
            ({"KUBEFLOW_TRAINER_SERVER_URL": "https://real"}, "https://real"),
            ({"http_proxy": "http://proxy"}, ""),
        ],
    )
    def test_a_real_trainer_or_a_proxy_is_left_alone(self, under_runner, env, url):
        command = under_runner("sh", "-c", 'echo "$KUBEFLOW_TRAINER_SERVER_URL"', env=env)
        command.wait_for("\n")
        assert command.log.split("\n")[0] == url


MIB = 2**20
ASCEND = """\
| NPU   Name                | Health        | Power(W)    Temp(C)           Hugepages-Usage(page)|
| Chip                      | Bus-Id        | AICore(%)   Memory-Usage(MB)  HBM-Usage(MB)        |
| 0     910B3               | OK            | 91.2        44                0    / 0             |
| 0                         | 0000:C1:00.0  | 37          0    / 0          3300 / 65536         |"""
ROCM = {"card0": {"GPU use (%)": "88", "VRAM Total Memory (B)": "4096", "VRAM Total Used Memory (B)": "1024"}}


@pytest.mark.parametrize(
    ("name", "script", "readings"),
    [
        ("nvidia-smi", "echo '97, 70, 80\n0, 1, 80'", [[97, 70 * MIB, 80 * MIB], [0, MIB, 80 * MIB]]),
        ("nvidia-smi", "echo '[N/A], [Insufficient Permissions], 80'", [[None, None, 80 * MIB]]),
        ("nvidia-smi", "echo 'Failed to initialize NVML: Unknown Error'; exit 255", []),
        ("rocm-smi", f"echo '{json.dumps(ROCM)}'", [[88, 1024, 4096]]),
        ("amd-smi", "echo 'gpu,gfx,vram_used,vram_total\n0,40,10,20'", [[40, 10 * MIB, 20 * MIB]]),
        ("npu-smi", f"echo '{ASCEND}'", [[37, 3300 * MIB, 65536 * MIB]]),
    ],
    ids=["nvidia", "a MIG slice", "a broken driver", "rocm", "amd", "ascend"],
)
def test_gpus_are_read_with_the_images_own_tool(under_runner, tmp_path, name, script, readings):
    command = under_runner("sleep", "600", env=tool(tmp_path, name, script))
    assert [gpu[:3] for gpu in wait_until(lambda: command.frames("use"))[0]["gpus"]] == readings


def test_a_gpu_tool_that_hangs_holds_up_neither_the_exit_nor_the_last_sample(under_runner, tmp_path):
    env = tool(tmp_path, "nvidia-smi", "echo $$ > asked; exec sleep 600")
    command = under_runner("sh", "-c", "until [ -s asked ]; do sleep 0.1; done; sleep 0.3", env=env)
    assert command.process.wait() == 0
    assert command.frames("use")[-1]["last"]
    wait_until(lambda: not psutil.pid_exists(int((tmp_path / "asked").read_text())))
