"""The `airflow-volcano` command. Each subcommand is a module with `configure(parser)` and `run(args)`."""

from __future__ import annotations

import argparse
import importlib
import os
import sys
from collections.abc import Sequence

from airflow_volcano.errors import VolcanoError
from airflow_volcano.provider import VERSION

COMMANDS = {
    "demo": "run an example gang through Airflow, with no cluster needed",
    "sandbox": "run the embedded cluster until signalled",
    "playground": "run the embedded cluster and a live Airflow with the example DAGs",
    "render": "print what a manifest would submit, offline",
    "check": "check the connection, Volcano, your rights, the queue and a manifest",
    "explain": "say why a Volcano job waits or failed",
    "sweep": "find jobs and PodGroups that were left behind",
    "usage": "say where the GPUs went, and which nodes caused faults",
}


def main(argv: Sequence[str] | None = None) -> int:
    words = list(sys.argv[1:] if argv is None else argv)
    parser = argparse.ArgumentParser(prog="airflow-volcano", description="Volcano jobs for Apache Airflow.")
    parser.add_argument("--version", action="version", version=VERSION)
    subparsers = parser.add_subparsers(required=True, metavar="COMMAND")
    for name, summary in COMMANDS.items():
        subparser = subparsers.add_parser(name, help=summary, description=summary)
        # Only the chosen command is imported: some load Airflow, which takes seconds.
        if words[:1] == [name]:
            command = importlib.import_module(f"{__name__}.{name}")
            command.configure(subparser)
            subparser.set_defaults(run=command.run)
    args = parser.parse_args(words)
    try:
        status = int(args.run(args))
        sys.stdout.flush()
        return status
    except VolcanoError as error:
        print(f"airflow-volcano: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:
        # The reader has had enough, as `head` does. Python flushes once more when it exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
