"""`airflow-volcano sandbox`: run the embedded cluster until signalled."""

from __future__ import annotations

import argparse
import asyncio
import os
from pathlib import Path

from airflow_volcano.sandbox.serving import serve


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--kubeconfig",
        required=True,
        type=Path,
        metavar="FILE",
        help="written once ready, removed at the end",
    )
    parser.add_argument(
        "--follow-parent", action="store_true", help="also end when the process that started this one ends"
    )


def run(args: argparse.Namespace) -> int:
    path = args.kubeconfig.expanduser().absolute()

    def announce(server: str) -> None:
        print(
            f"The sandbox is ready at {server}, and its kubeconfig is {path}\n"
            "It is for trying and testing DAGs. It gives no isolation: it ignores images, and runs each\n"
            "container's command on this machine, as you. Ctrl-C ends it and all its pods.",
            flush=True,
        )

    asyncio.run(serve(path, parent=os.getppid() if args.follow_parent else None, on_ready=announce))
    return 0
