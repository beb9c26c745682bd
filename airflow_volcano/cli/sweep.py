"""`airflow-volcano sweep`: find, and on request delete, what killed tasks have left behind."""

from __future__ import annotations

import argparse
import sys

from airflow_volcano.cli.cluster import add_cluster_flags, hook_from
from airflow_volcano.diagnosis.wording import verbatim
from airflow_volcano.lifecycle import blocking
from airflow_volcano.lifecycle.records import Event, Note
from airflow_volcano.lifecycle.sweep.leftovers import Scope


def configure(parser: argparse.ArgumentParser) -> None:
    add_cluster_flags(parser)
    parser.add_argument("-A", "--all-namespaces", action="store_true", help="look in every namespace")
    parser.add_argument("--queue", help="look only at this queue")
    parser.add_argument(
        "--older-than",
        default="1h",
        metavar="AGE",
        help="delete kept jobs and unowned groups at this age, such as 0, 30m or 7d (default: %(default)s)",
    )
    parser.add_argument(
        "--include-unowned",
        action="store_true",
        help="also idle PodGroups that have no owner and aren't Airflow's",
    )
    parser.add_argument("--delete", action="store_true", help="without it, nothing is changed")


def run(args: argparse.Namespace) -> int:
    with hook_from(args) as hook:
        # This loads Airflow, which `hook_from` has to quieten first.
        from airflow_volcano.task.sweep import sweep

        namespace = None if args.all_namespaces else hook.get_namespace()
        scope = Scope.of(namespace, args.queue, args.older_than, args.include_unowned)
        cluster = blocking.run(hook.client.title())
        where = f"namespace {namespace}" if namespace else "all namespaces"
        print(verbatim(f"Looking in {where} of {cluster}.", 2000), file=sys.stderr)
        found = sweep(hook.client, scope, delete=args.delete, emit=_warn)
    for finding in found:
        print(verbatim(str(finding), 2000))
    actions = {finding.action for finding in found}
    if not found:
        print(f"Nothing was left behind in {f'namespace {namespace}' if namespace else 'any namespace'}.")
    elif "would delete" in actions:
        print("Nothing was changed. Add --delete to carry this out.")
    return int("failed" in actions)


def _warn(event: Event) -> None:
    if isinstance(event, Note):
        print(event.text, file=sys.stderr)
