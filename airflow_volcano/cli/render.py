"""`airflow-volcano render`: what a manifest would submit, with no cluster and no Airflow."""

from __future__ import annotations

import argparse
import json
import sys

from airflow_volcano.errors import SpecError
from airflow_volcano.kinds.registry import DEFAULT, kind_in
from airflow_volcano.spec.identity import Identity
from airflow_volcano.spec.limits import MAX_SIZE
from airflow_volcano.spec.parse.load import decode, parse, read_text
from airflow_volcano.spec.request import JobRequest

#: Stands in for the task, whose ids only a DAG run knows.
IDENTITY = Identity("render", "render", "render", "render", map_index=-1, try_number=1, max_tries=0)


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", metavar="FILE", help="a manifest in YAML or JSON; - reads standard input")
    parser.add_argument("--namespace", help="default: the manifest's, else default")
    parser.add_argument("--queue", help="as the operator's queue_name")
    parser.add_argument("--framework", choices=DEFAULT.frameworks, help="as the operator's framework")


def run(args: argparse.Namespace) -> int:
    if args.file == "-":
        origin = "standard input"
        text = decode(sys.stdin.buffer.read(MAX_SIZE + 1), origin)
    else:
        origin, text = args.file, read_text(args.file)
    documents = parse(text, origin)
    try:
        kind = kind_in(documents)
        request = JobRequest(documents=documents, queue_name=args.queue, framework=args.framework)
        bundle = kind.compose(request, None)
        namespace = args.namespace or bundle.job["metadata"].get("namespace") or "default"
        bundle = kind.stamped(bundle, IDENTITY, namespace)
    except SpecError as error:
        raise SpecError(f"{origin}: {error}") from None
    for note in bundle.notes:
        print(note, file=sys.stderr)
    print(json.dumps([*bundle.companions, bundle.job], indent=2, sort_keys=True))
    return 0
