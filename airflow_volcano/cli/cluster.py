"""The flags that choose a cluster, for the commands that talk to one."""

from __future__ import annotations

import argparse
import logging
import os
from dataclasses import replace
from typing import TYPE_CHECKING

from airflow_volcano.errors import CredentialsError

if TYPE_CHECKING:
    from airflow_volcano.hooks.volcano import VolcanoHook

#: Someone is waiting at a terminal.
RETRY_SECONDS = 5


def add_cluster_flags(parser: argparse.ArgumentParser) -> None:
    source = parser.add_mutually_exclusive_group()
    source.add_argument(
        "--conn-id", default="volcano_default", help="an Airflow connection (default: %(default)s)"
    )
    source.add_argument("--kubeconfig", metavar="FILE", help="a kubeconfig, in place of a connection")
    parser.add_argument("--context", help="a context of the kubeconfig")
    parser.add_argument("-n", "--namespace", help="default: the connection's, or else the context's")


def hook_from(args: argparse.Namespace) -> VolcanoHook:
    """Its `target.namespace` is the flag's, if that was given."""
    os.environ.setdefault("AIRFLOW__LOGGING__LOGGING_LEVEL", "CRITICAL")
    from airflow_volcano.hooks.volcano import VolcanoHook
    from airflow_volcano.task.connection import Target, from_backends

    logging.getLogger("airflow_volcano").setLevel(logging.ERROR)
    hook = VolcanoHook(args.conn_id)
    if args.kubeconfig:
        target = Target.of(None, {"kube_config_path": args.kubeconfig})
    else:
        try:
            target = Target.find(args.conn_id, from_backends)
        except CredentialsError as error:
            raise CredentialsError(f"{error} To work without a connection, pass --kubeconfig.") from error
    context = args.context or target.access.context
    access = replace(target.access, context=context, retry_seconds=RETRY_SECONDS, like_kubectl=True)
    hook.target = replace(target, access=access, namespace=args.namespace or target.namespace)
    return hook
