"""`make bench`. Exits 1 if a goal is missed."""

import argparse
import asyncio
import json
import os
import platform
import resource
import sys
import tempfile
from importlib.metadata import version
from pathlib import Path

from airflow_volcano.cluster.credentials import Access
from airflow_volcano.cluster.shared import connect
from benchmarks import kubelet, report
from tests.rig.apiserver import ApiServer

#: In this order, since `following` ends some of the jobs that `logs_on` needs running.
USUAL = (
    "imports",
    "runner",
    "restart",
    "log_lines",
    "flood",
    "large_gangs",
    "logs_on",
    "following",
    "shards",
)
OUTPUT = Path("build/benchmark.json")


async def measure(server, options):
    from benchmarks import logs, restart, runner, scenarios, shards
    from benchmarks.bench import Bench
    from benchmarks.world import World

    access, figures = Access(kubeconfig_path=str(server.cluster.kubeconfig)), {}
    async with connect(access) as client, kubelet.serving(server.folder) as port:
        bench = Bench(
            server, World(client, server.cluster.make_namespace("shards")), options.jobs, options.idle_seconds
        )
        await bench.world.furnish(port)
        for name in ("growth",) if options.growth else (name for name in USUAL if name in options.only):
            print(f"{name}: ", end="", flush=True)
            module = next(
                module for module in (logs, restart, runner, scenarios, shards) if hasattr(module, name)
            )
            figures[name] = await getattr(module, name)(bench)
            print(json.dumps(figures[name]), flush=True)
    return figures


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks")
    parser.add_argument("--only", nargs="+", choices=USUAL, default=USUAL)
    parser.add_argument(
        "--growth", action="store_true", help="measure only how costs grow, up to 10,000 jobs"
    )
    parser.add_argument("--jobs", type=int, default=1000)
    parser.add_argument("--idle-seconds", type=float, default=60)
    options = parser.parse_args()
    # The stock trigger needs a socket for each job.
    most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    with tempfile.TemporaryDirectory() as home, ApiServer(standins=False, admission=False) as server:
        os.environ["AIRFLOW_HOME"] = home
        figures = asyncio.run(measure(server, options))
    packages = ("apache-airflow", "apache-airflow-providers-cncf-kubernetes")
    machine = {"cores": os.cpu_count(), "load": os.getloadavg(), "python": platform.python_version()}
    figures |= {
        "machine": {**machine, **{name: version(name) for name in packages}},
        **report.ratios(figures),
    }
    output = OUTPUT.with_stem("benchmark-growth") if options.growth else OUTPUT
    output.parent.mkdir(exist_ok=True)
    output.write_text(json.dumps(figures, indent=2) + "\n")
    if figures["ratios"]:
        output.with_suffix(".svg").write_text(report.chart(figures["ratios"]))
    sys.exit(0 if report.show(figures) else 1)


if __name__ == "__main__":
    main()
