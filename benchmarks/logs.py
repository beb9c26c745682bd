"""The scenarios that run in a real triggerer. Times are in seconds, and memory in MiB."""

import asyncio
import statistics
import subprocess
import sys
import time
from datetime import datetime, timezone

import psutil

from airflow_volcano.lifecycle.logs.checkpoint import SAVE_EVERY
from airflow_volcano.lifecycle.records import plain
from benchmarks import kubelet
from benchmarks.task_logs import TaskLogs
from benchmarks.world import each

OURS = "airflow_volcano.triggers.job.VolcanoJobTrigger"
PEER = "airflow.providers.cncf.kubernetes.triggers.pod.KubernetesPodTrigger"
#: A peer that can't keep up is measured as it is by then.
WARM_UP_SECONDS = 30


async def logs_on(bench):
    """The fleet as users get it by default: every running pod prints a line a second, and reports."""
    fleet = await bench.fleet_of(bench.jobs)
    pods = [f"{ref.name}-worker-{index}" for ref in fleet[::2] for index in range(4)]
    stock = {"pod_namespace": bench.world.namespace, "base_container_name": "base"}
    stock |= {"kubernetes_conn_id": "bench", "trigger_start_time": datetime.now(timezone.utc)}
    stock |= {"poll_interval": 1, "logging_interval": 1}

    silent, ours = await _our_side(bench, pods, _following(fleet))
    limit = await _bare_reader(bench, pods)
    peer = await _peers_side(bench, pods, [{"pod_name": pod, **stock} for pod in pods])
    return {
        "requests_per_minute": ours["requests_a_minute"],
        "line_delay_p95": ours["delay_p95"],
        "cpu_vs_limit": ours["cpu_a_minute"] / limit["cpu_a_minute"],
        "cpu_vs_peer": peer["cpu_a_line"] and peer["cpu_a_line"] / ours["cpu_a_line"],
        "cpu_vs_no_progress": ours["cpu_a_minute"] / silent["cpu_a_minute"],
        "lines_wrong": ours["lines_wrong"] + silent["lines_wrong"],
        "longest_stall": max(ours["longest_stall"], silent["longest_stall"]),
        "memory": ours["rss"],
        "containers": len(pods),
        "sides": {"ours": ours, "no_progress": silent, "peer": peer, "limit": limit},
    }


async def flood(bench):
    """Sixteen pods print a gigabyte between them, while other jobs print a little and one of them ends."""
    world, lines = bench.world, 16 * kubelet.BLOCKS["flood"] * kubelet.BLOCK_LINES
    others = await each(lambda n: world.add_vcjob(f"beside{n}", pods=1), range(10))
    ref = await world.add_vcjob("flood", pods=16)
    with (await bench.installation()).triggerer() as triggerer:
        async with TaskLogs(triggerer.logs, len(others) + 1).reading() as logs:
            triggerer.defer(OURS, _following(others))
            await _until(triggerer, lambda: len(logs.lines) == len(others))
            # The supervisor stands still for seconds at the first request that it gets.
            await _until(triggerer, lambda: triggerer.views() >= len(others))
            # Before `[volcano] settle_seconds` have passed, no trigger fires.
            await asyncio.sleep(10)
            first, earlier_stalls = triggerer.gauges(), len(triggerer.stalls())
            triggerer.defer(OURS, _following([ref]))
            await asyncio.sleep(5)
            ended_at = time.time()
            kubelet.ended.add(f"{others[0].name}-worker-0")
            await world.end_pod(others[0].name, 0)
            await world.set_phase(others[0].name, "Completed")
            await _until(triggerer, triggerer.resumed)
            verdict_delay = time.time() - ended_at
            await _until(triggerer, lambda: logs.flood_lines >= lines)
            last = triggerer.gauges()
        return {
            "bytes": lines * kubelet.LINE_BYTES,
            "lines_wrong": logs.flood_lines - lines,
            "seconds": last["at"] - first["at"],
            "cpu": last["cpu"] - first["cpu"],
            "memory": last["rss"] - first["rss"],
            "stalls": triggerer.stalls()[earlier_stalls:],
            "others_line_delay_max": max(logs.delays(first["at"], last["at"])),
            "others_verdict_delay": verdict_delay,
        }


def _following(refs):
    """With the operator's default rules."""
    rules = {"log_limit_bytes": 2**40, "on_finish": "delete_job", "try_number": 1}
    return [{"job": plain(ref), "volcano_conn_id": "bench", "rules": rules} for ref in refs]


async def _until(triggerer, condition, seconds=None):
    """Without `seconds`, the condition has to come true."""
    give_up_at = time.time() + (seconds or 300)
    while not condition() and triggerer.gauges()["at"] < give_up_at:  # noqa: ASYNC110
        await asyncio.sleep(0.2)
    if not (seconds or condition()):
        raise RuntimeError("The triggerer did not get there in five minutes.")


async def _our_side(bench, pods, triggers):
    """One triggerer, before and after all its jobs begin to report their progress."""
    with (await bench.installation()).triggerer() as triggerer:
        async with TaskLogs(triggerer.logs, len(triggers)).reading() as logs:

            async def measure():
                figures, window = await _at_rest(bench, triggerer, logs, bench.idle_seconds * 3 / 4)
                await _until(triggerer, lambda: not logs.wrong(pods, *window), 40)
                return {**figures, "lines_wrong": logs.wrong(pods, *window)}

            began, kubelet.reporting = time.time(), False
            triggerer.defer(OURS, triggers)
            await _until(triggerer, lambda: len(logs.lines) == len(pods))
            await _until(triggerer, lambda: triggerer.views() >= len(triggers), 600)
            warm_up = time.time() - began
            # Running jobs save their log positions, and the first does so again after this long.
            await asyncio.sleep((SAVE_EVERY + max(len(triggers) / 2, SAVE_EVERY)) / 2)
            silent, kubelet.reporting = await measure(), True
            await asyncio.sleep(20)
            return {**silent, "warm_up": warm_up}, await measure()


async def _peers_side(bench, pods, triggers):
    with (await bench.installation()).triggerer() as triggerer:
        async with TaskLogs(triggerer.logs, len(triggers)).reading() as logs:
            triggerer.defer(PEER, triggers)
            await _until(triggerer, lambda: logs.lines, 2 * WARM_UP_SECONDS)
            await _until(triggerer, lambda: len(logs.lines) == len(pods), WARM_UP_SECONDS)
            return (await _at_rest(bench, triggerer, logs, bench.idle_seconds / 3))[0]


async def _at_rest(bench, triggerer, logs, seconds):
    first, earlier_stalls = triggerer.gauges(), len(triggerer.stalls())
    await asyncio.sleep(seconds)
    last, stalls = triggerer.gauges(), triggerer.stalls()[earlier_stalls:]
    window = first["at"], last["at"]
    minutes, delays = (last["at"] - first["at"]) / 60, logs.delays(*window)
    figures = {
        "requests_a_minute": bench.requests_between(first, last) / minutes,
        "cpu_a_minute": (last["cpu"] - first["cpu"]) / minutes,
        "supervisor_cpu_a_minute": (last["supervisor_cpu"] - first["supervisor_cpu"]) / minutes,
        "lines_a_minute": len(delays) / minutes,
        "cpu_a_line": (last["cpu"] - first["cpu"]) / len(delays) if delays else None,
        "delay_p95": statistics.quantiles(delays, n=20)[-1] if len(delays) > 1 else None,
        "rss": last["rss"],
        "longest_stall": max(stalls, default=0),
        "resumed": triggerer.resumed(),
    }
    return figures, window


async def _bare_reader(bench, pods):
    arguments = bench.server.cluster.user_kubeconfig, bench.world.namespace
    reader = await asyncio.create_subprocess_exec(
        sys.executable,
        "-m",
        "benchmarks.bare_reader",
        *arguments,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
    )
    try:
        reader.stdin.write(" ".join(pods).encode() + b"\n")
        for _ in pods:
            await reader.stdout.readline()
        process, seconds = psutil.Process(reader.pid), bench.idle_seconds / 3
        before = sum(process.cpu_times()[:2])
        await asyncio.sleep(seconds)
        return {"cpu_a_minute": max(sum(process.cpu_times()[:2]) - before, 0.01) / seconds * 60}
    finally:
        reader.kill()
        await reader.wait()
