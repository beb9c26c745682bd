"""The code of each release, from the repository's history."""

import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

#: The commit of each format version.
RELEASES = {1: "80df61b", 2: "1ad01dc"}
LATEST = RELEASES[max(RELEASES)]


@dataclass(frozen=True)
class Release:
    """`folder` has a commit's `airflow_volcano` and `tests`, so a program can use that commit's own rig."""

    folder: Path

    @classmethod
    def unpack(cls, commit, folder):
        command = ["git", "archive", commit, "airflow_volcano", "tests"]
        archive = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True)
        assert not archive.returncode, (
            f"This test needs commit {commit}, so a clone with its history: git fetch --unshallow\n"
            f"{archive.stderr.decode()}"
        )
        folder.mkdir(parents=True, exist_ok=True)
        subprocess.run(["tar", "-x"], cwd=folder, input=archive.stdout, check=True)
        return cls(folder)

    def run(self, program, *arguments, env=()):
        """Run Python source in `folder`, with the released code in place of today's."""
        check = "import airflow_volcano, os; assert airflow_volcano.__file__.startswith(os.getcwd())\n"
        env = {**os.environ, **dict(env), "PYTHONPATH": str(self.folder)}
        command = [sys.executable, "-c", check + program, *arguments]
        subprocess.run(command, cwd=self.folder, env=env, check=True)
