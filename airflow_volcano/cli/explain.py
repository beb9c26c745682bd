"""`airflow-volcano explain JOB`: the task log's diagnosis, for a job of any kind."""

from __future__ import annotations

import argparse

from airflow_volcano.cli.cluster import add_cluster_flags, hook_from
from airflow_volcano.errors import SpecError
from airflow_volcano.lifecycle import blocking
from airflow_volcano.lifecycle.admin.explain import explain, jobs_of_task


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("job", metavar="JOB", nargs="?", help="its name, or NAMESPACE/NAME")
    parser.add_argument("--dag", help="with --task, in place of JOB: each job that this task has now")
    parser.add_argument("--task")
    parser.add_argument("--kind", help="default: the first kind that has a job of this name")
    add_cluster_flags(parser)


def run(args: argparse.Namespace) -> int:
    if (args.dag or args.task) if args.job else not (args.dag and args.task):
        raise SpecError("Give either a job's name, or both --dag and --task.")
    with hook_from(args) as hook:
        if args.job:
            namespace, _, name = args.job.rpartition("/")
            refs = [hook.job_ref(name, namespace, kind=args.kind)]
        else:
            refs = blocking.run(
                jobs_of_task(hook.client, hook.get_namespace(), args.dag, args.task, args.kind)
            )
        print("\n\n".join(blocking.run(explain(hook.client, ref)) for ref in refs))
    return 0
