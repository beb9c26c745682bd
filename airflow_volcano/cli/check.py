"""`airflow-volcano check`: whether jobs can run through a connection."""

from __future__ import annotations

import argparse
from pathlib import Path

from airflow_volcano.cli.cluster import add_cluster_flags, hook_from
from airflow_volcano.cluster.resources import JOBS, Resource
from airflow_volcano.errors import VolcanoError
from airflow_volcano.kinds.registry import kind_in
from airflow_volcano.lifecycle import blocking
from airflow_volcano.lifecycle.admin.check import CheckResult, check_connection, dry_run


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("manifest", nargs="?", help="a manifest to try in a dry run on the server")
    parser.add_argument("--queue", help="default: the manifest's, or else the connection's")
    add_cluster_flags(parser)


def run(args: argparse.Namespace) -> int:
    with hook_from(args) as hook:
        queue, namespace, bundle = args.queue, hook.target.namespace, None
        if args.manifest:
            bundle = hook.prepare_job(Path(args.manifest), args.namespace, queue_name=queue)
            queue, namespace = (
                kind_in([bundle.job]).unsent(bundle.job).queue,
                bundle.job["metadata"]["namespace"],
            )
            if any(obj["kind"] == "Queue" for obj in bundle.companions):
                queue = None
        jobs = Resource.of(bundle.job) if bundle else JOBS
        findings = blocking.run(
            check_connection(hook.client, namespace, queue or hook.target.queue_name, jobs)
        )
        try:
            findings += [blocking.run(dry_run(hook.client, bundle))] if bundle else []
        except VolcanoError as error:
            findings.append(CheckResult("failed", str(error)))
    for finding in findings:
        print(f"{finding.level:8}{finding.text}")
    return int(any(finding.level == "failed" for finding in findings))
