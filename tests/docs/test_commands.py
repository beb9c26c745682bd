"""The commands that the docs and the product's messages tell users to run."""

import argparse
import re
import shlex
from importlib import import_module
from pathlib import Path

import pytest

from airflow_volcano.cli import COMMANDS
from airflow_volcano.sandbox.api.kinds import KINDS

ROOT = Path(__file__).parents[2]
PATTERNS = ("*.md", "docs/*.md", "deploy/*.yaml", "example_dags/*.py", "airflow_volcano/**/*.py")
TEXT = "\n".join(path.read_text() for pattern in PATTERNS for path in sorted(ROOT.glob(pattern)))


def test_kubectl_is_given_names_that_a_cluster_knows():
    """A short name has no plural: there is `vcjob` and `jobs.batch.volcano.sh`, but no `vcjobs`."""
    known = {"deployment", "storageclass", "crd"}
    for kind in KINDS:
        known |= {kind.name.lower(), kind.plural, str(kind), *kind.short.split()}
    verbs = "get|describe|delete|edit|patch|label|annotate"
    asked = re.findall(rf"kubectl(?: -\S+ \S+)* (?:{verbs}) ([a-z][a-z.,]*[a-z])", TEXT)
    assert asked
    assert {name for names in asked for name in names.split(",")} - known == set()


@pytest.mark.parametrize(
    "line", sorted(set(re.findall(r"^(?:\$ )?airflow-volcano (.*?)(?: &)?$", TEXT, re.M)))
)
def test_our_command_takes_the_flags_that_an_example_gives_it(line):
    command, *words = shlex.split(line, comments=True)
    assert command in COMMANDS
    parser = argparse.ArgumentParser()
    import_module(f"airflow_volcano.cli.{command}").configure(parser)
    parser.parse_args(words)
