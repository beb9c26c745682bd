"""What the runner costs a pod, and what a large gang's telemetry costs the API server."""

import asyncio
import os
import statistics
import subprocess
import sys
import time

import psutil

from airflow_volcano.runtime import runner as runtime
from airflow_volcano.task import program
from benchmarks import kubelet

QUIET_SECONDS, OUTPUT_BYTES = 45, 10**9
GANGS = (20, 200)


async def runner(_):
    """With stacks on, as under `stall_timeout_seconds`, which costs most."""
    return await asyncio.to_thread(_measure_runner)


async def large_gangs(bench):
    """Requests a minute for one job at rest, with the default `log_pods`, by its pods."""
    figures, kubelet.reporting = {}, True
    for pods in GANGS:
        ref = await bench.world.add_vcjob(f"gang{pods}", pods=pods)
        async with bench.subject("ours") as subject:
            await subject.follow([ref], logs=True)
            await subject.logged("is Running", 1)
            await asyncio.sleep(5)
            first = await subject.ask("gauges")
            await asyncio.sleep(bench.idle_seconds / 2)
            last = await subject.ask("gauges")
        figures[pods] = bench.requests_between(first, last) * 60 / (last["at"] - first["at"])
    return {"requests_a_minute": figures, "growth": figures[GANGS[1]] / max(figures[GANGS[0]], 1)}


def _start(*command):
    env = {
        runtime.SETTINGS: runtime.settings(stacks=True),
        runtime.PROGRAM: program.packed(for_function=False),
    }
    words = [sys.executable, "-S", "-c", program.RUNNER_LOADER, *command]
    return psutil.Popen(words, env={"PATH": os.environ["PATH"], **env}, stdout=subprocess.PIPE, bufsize=0)


def _seconds_to_first_line(start):
    began = time.perf_counter()
    with start("echo") as process:
        process.stdout.readline()
        return time.perf_counter() - began


def _measure_runner():
    def bare(*command):
        return psutil.Popen(command, stdout=subprocess.PIPE)

    with_it, without = (
        statistics.median(_seconds_to_first_line(start) for _ in range(21)) for start in (_start, bare)
    )
    with _start("sleep", "600") as quiet:
        time.sleep(2)
        before = sum(quiet.cpu_times()[:2])
        time.sleep(QUIET_SECONDS)
        cpu, memory = sum(quiet.cpu_times()[:2]) - before, quiet.memory_info().rss
        quiet.terminate()
    with _start("sh", "-c", f"yes {'x' * 99} | head -c {OUTPUT_BYTES}") as loud:
        began, passed = time.perf_counter(), 0
        while data := loud.stdout.read(1 << 16):
            passed += len(data)
        seconds = time.perf_counter() - began
    assert passed >= OUTPUT_BYTES
    return {
        "start_ms": 1000 * (with_it - without),
        "memory_mib": memory / 2**20,
        "quiet_cpu_percent": 100 * cpu / QUIET_SECONDS,
        "output_mb_a_second": OUTPUT_BYTES / 1e6 / seconds,
    }
