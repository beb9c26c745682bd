"""SIGTERM reaches the function, and its stacks are printed first."""

import os
import signal
import sys

import psutil
import pytest

from airflow_volcano.diagnosis.findings import read_last_lines
from airflow_volcano.diagnosis.stacks import odd_stacks
from tests.rig.cluster import wait_until
from tests.rig.pytorch import installed_pytorch
from tests.runtime.conftest import AS_PID_1, needs_a_pid_namespace

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="pods run on Linux")


def hangs_in_c(handles):
    import ctypes
    import signal
    import threading

    if handles:
        signal.signal(signal.SIGTERM, print)
    for _ in range(2):
        threading.Thread(target=threading.Event().wait, daemon=True).start()
    # PyDLL keeps the GIL, and the second lock is never granted.
    libc, mutex = ctypes.PyDLL(None), ctypes.create_string_buffer(128)
    libc.pthread_mutex_lock(mutex)
    libc.write(1, b"ready\n", 6), libc.pthread_mutex_lock(mutex)


def saves():
    import signal
    import time

    seen = []
    signal.signal(signal.SIGTERM, lambda number, frame: seen.append(number))
    print("ready")
    while not seen:
        time.sleep(0.01)
    time.sleep(0.2)
    return seen


@pytest.fixture(params=["pid-1", "process-group"])
def stopped(request, run):
    """Starts a function, and stops it as the kubelet does, or as torchrun does."""
    as_pid_1 = request.param == "pid-1"
    if as_pid_1:
        needs_a_pid_namespace()

    def stopped(function, *args, **options):
        container = run(function, *args, launcher=AS_PID_1 if as_pid_1 else (), **options)
        container.wait_for("ready")
        if as_pid_1:
            psutil.Process(container.process.pid).children()[0].terminate()
        else:
            os.killpg(container.process.pid, signal.SIGTERM)
        return container

    return stopped


def test_a_function_that_hangs_in_c_prints_every_thread_and_stops(stopped, request):
    container = stopped(hangs_in_c, False, env={"RANK": "3"})

    assert container.exit_code() == (143 if "pid-1" in request.node.name else -signal.SIGTERM)
    line = hangs_in_c.__code__.co_firstlineno + 12
    assert f"(rank 3, main thread): hangs_in_c (test_stopping.py:{line})\n" in container.log
    assert "other thread" in container.log
    assert read_last_lines(container.log.splitlines()).role == "unknown"


def test_its_own_handler_runs_once_and_it_has_time_to_finish(stopped):
    container = stopped(saves)

    assert container.value() == [signal.SIGTERM]
    assert "saves (test_stopping.py:" in odd_stacks({"pod": container.log.splitlines()})[0]


@linux_only
def test_a_handler_that_can_never_run_hides_no_stack_and_sigkill_leaves_nothing(run):
    container = run(hangs_in_c, True)
    container.wait_for("ready")
    (child,) = psutil.Process(container.process.pid).children()

    container.process.terminate()
    container.wait_for("(main thread): hangs_in_c")
    assert container.process.poll() is None
    container.process.kill()

    def ended():
        try:
            return child.status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    wait_until(ended)


def test_running_python_code_gives_its_stacks_without_a_signal_that_could_crash_it(run):
    def busy():
        import signal
        import threading

        signal.signal(signal.SIGURG, signal.SIG_IGN)
        print("ready", threading.active_count())
        while True:
            sum(number for number in range(3))

    container = run(busy)
    container.wait_for("ready 1")
    container.process.terminate()

    assert container.exit_code() == -signal.SIGTERM
    assert "(main thread): busy" in container.log
    assert "other thread" not in container.log


def test_a_frozen_process_prints_its_stack_and_stops(run):
    def freezes():
        import os
        import signal

        print("ready")
        os.kill(os.getpid(), signal.SIGSTOP)
        while True:
            signal.pause()

    container = run(freezes)
    container.wait_for("ready")
    (child,) = psutil.Process(container.process.pid).children()
    wait_until(lambda: child.status() == psutil.STATUS_STOPPED)
    container.process.terminate()

    assert container.exit_code() == -signal.SIGTERM
    assert "(main thread): freezes" in container.log


def test_a_launcher_sees_the_signal_that_the_function_died_of(run):
    def dies():
        import os

        os.kill(os.getpid(), 9)

    assert run(dies).exit_code() == -signal.SIGKILL


@pytest.mark.slow
def test_under_torchrun_every_rank_prints_and_saves_and_the_hung_one_is_named(run):
    def train():
        import os
        import signal
        import time

        import torch.distributed as dist

        dist.init_process_group("gloo")
        if dist.get_rank() == 1:
            signal.signal(signal.SIGTERM, lambda *_: (print("saved"), os._exit(0)))
            print("ready"), time.sleep(600)
        work = dist.barrier(async_op=True)
        print("ready"), work.wait()

    python, _ = installed_pytorch()
    torchrun = [python, "-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"]
    env = {"OMP_NUM_THREADS": "1", "USER": "tester", "GLOO_SOCKET_IFNAME": "lo"}
    container = run(train, launcher=[*torchrun, "--nproc-per-node=3", "--no-python"], python=python, env=env)
    container.wait_for("ready", times=3)
    container.process.terminate()

    assert container.exit_code() != 0
    assert container.log.count("saved") == 1
    report = odd_stacks({"p": container.log.splitlines()})
    assert report[0].startswith("The stack of rank 1 (pod p) differs"), container.log
