"""`airflow-volcano demo`: one example DAG through a private Airflow, without the noise."""

from __future__ import annotations

import argparse
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from pathlib import Path

from rich.console import Console
from rich.text import Text

from airflow_volcano.cli.examples import EXAMPLE_DAGS
from airflow_volcano.errors import VolcanoError
from airflow_volcano.sandbox import Sandbox

DAG_ID = "count_primes"
_RECORD = re.compile(r"@@(?P<logger>[^@]*)@@(?P<level>\w+)@@(?P<text>.*)")


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--kubeconfig", type=Path, metavar="FILE", help="run on this cluster, not on the sandbox"
    )
    parser.add_argument("-n", "--namespace", help="default: that of the kubeconfig's context")


def run(args: argparse.Namespace) -> int:
    console, began = Console(soft_wrap=True, highlight=False, markup=False), time.monotonic()
    if args.kubeconfig and not args.kubeconfig.is_file():
        raise VolcanoError(f"There is no kubeconfig {args.kubeconfig}.")
    with ExitStack() as stack:
        home = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="airflow-volcano-demo-")))
        if args.kubeconfig:
            console.print(f"1/3 Using the cluster of {args.kubeconfig}", style="bold")
        else:
            console.print(
                "1/3 Starting the sandbox, a pretend cluster whose pods are local processes", style="bold"
            )
        env = _environment(home, args.kubeconfig or stack.enter_context(Sandbox()).kubeconfig, args.namespace)
        (home / "dags").mkdir()
        shutil.copy(EXAMPLE_DAGS / f"{DAG_ID}.py", home / "dags")

        console.print("2/3 Setting up a temporary Airflow", style="bold")
        with console.status("creating its database"):
            _airflow(console, env, "db", "migrate")
        console.print(f"3/3 Running {EXAMPLE_DAGS / DAG_ID}.py", style="bold")
        with console.status("running"):
            _airflow(console, env, "dags", "test", DAG_ID)
    console.print(f"The DAG succeeded. All this took {time.monotonic() - began:.0f} s.", style="bold green")
    return 0


def _environment(home: Path, kubeconfig: Path, namespace: str | None) -> dict[str, str]:
    extra = {"kube_config_path": str(kubeconfig.absolute()), "namespace": namespace}
    return {
        **{name: value for name, value in os.environ.items() if not name.startswith("AIRFLOW_")},
        "AIRFLOW_HOME": str(home),
        "AIRFLOW_CONN_VOLCANO_DEFAULT": json.dumps({"conn_type": "volcano", "extra": extra}),
        "AIRFLOW__CORE__LOAD_EXAMPLES": "False",
        "AIRFLOW__LOGGING__COLORED_CONSOLE_LOG": "False",
        "AIRFLOW__LOGGING__LOG_FORMAT": "@@%(name)s@@%(levelname)s@@%(message)s",
        "AIRFLOW__VOLCANO__API_RETRY_SECONDS": "15",
        "AIRFLOW__VOLCANO__INSTANCE_NAME": "demo",
        "PYTHONUNBUFFERED": "1",
    }


def _airflow(console: Console, env: dict[str, str], *words: str) -> None:
    output: list[str] = []
    with subprocess.Popen(
        [sys.executable, "-m", "airflow", *words],
        env=env,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
    ) as process:
        assert process.stdout
        try:
            for line in _worth_showing(process.stdout, output):
                console.print(_coloured(line))
        except KeyboardInterrupt:
            # Airflow got the Ctrl-C too, and is deleting the job.
            process.communicate()
            raise
    if process.returncode:
        text = "\n".join(output)
        raised = re.findall(r"^[\w.]*(?:Exception|Error|Failed): (.*(?:\n  .*)*)", text, re.MULTILINE)
        raise VolcanoError(raised[0] if raised else "\n".join(["Airflow failed:", *output[-20:]]))


def _worth_showing(lines: Iterable[str], everything: list[str]) -> Iterator[str]:
    """Our own log records with the lines that continue them, and what the DAG's tasks print."""
    ours = in_task = False
    for line in map(str.rstrip, lines):
        everything.append(line)
        if record := _RECORD.match(line):
            ours = "airflow_volcano" in record["logger"] and record["level"] != "ERROR"
            in_task = record["text"] == "::endgroup::"
            if ours:
                yield record["text"]
        elif ours or in_task:
            yield line


def _coloured(line: str) -> Text:
    text = Text(f"    {line}")
    text.highlight_regex(r"^ +\[\S+\]", "cyan")
    return text
