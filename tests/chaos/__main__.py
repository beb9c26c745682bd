"""python -m tests.chaos --seed 1 --tasks 500

The seed fixes each task's work, its fault and the fault's delay, and the order of the shared faults.
How they interleave is up to the machine.
SIGTERM ends a run early, with a report on the tasks so far.
"""

import argparse
import secrets
import shutil
import signal
import sys
import tempfile
from contextlib import closing
from pathlib import Path

from airflow_volcano.sandbox import Sandbox
from tests.chaos.run import Chaos
from tests.live.rig import live_airflow
from tests.live.stage import Stage
from tests.rig.cluster import Cluster

SETTINGS = {
    # A task that dies with its Celery worker keeps its slot in the executor, so 32 slots run out.
    "AIRFLOW__CORE__PARALLELISM": "1000",
    "AIRFLOW__VOLCANO__NODE_GRACE_SECONDS": "5",
    "AIRFLOW__SCHEDULER__TASK_INSTANCE_HEARTBEAT_TIMEOUT": "45",
    "AIRFLOW__DAG_PROCESSOR__REFRESH_INTERVAL": "15",
}


def positive(text):
    if (number := int(text)) < 1:
        raise argparse.ArgumentTypeError("must be at least 1")
    return number


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.chaos", description=__doc__.partition("\n\n")[2])
    parser.add_argument("--seed", type=int, default=secrets.randbelow(10**6))
    parser.add_argument("--tasks", type=positive, default=500)
    parser.add_argument("--at-once", type=positive, default=24, help="how many tasks are under way")
    args = parser.parse_args()
    folder = Path(tempfile.mkdtemp(prefix="chaos-"))
    print(f"Seed {args.seed}. Airflow's logs are in {folder}, and stay there if the run fails.", flush=True)
    with (
        Sandbox(nodes=9) as sandbox,
        closing(Cluster("sandbox", sandbox.kubeconfig)) as cluster,
        live_airflow(folder / "production", SETTINGS) as production,
        live_airflow(folder / "staging", SETTINGS, triggerers=1) as staging,
    ):
        chaos = Chaos(Stage(production, cluster), staging, args.seed)
        signal.signal(signal.SIGTERM, lambda *_: chaos.cut_short())
        report = chaos.run(args.tasks, args.at_once)
    print(report)
    if not report.harms:
        shutil.rmtree(folder)
    return 1 if report.harms else 0


sys.exit(main())
