"""The release, and then this code, run a DAG in one Airflow that has backends for XCom, state and secrets."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from cryptography.fernet import Fernet

from airflow_volcano import compat
from tests.rig.releases import RELEASES, Release

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[2]


@pytest.fixture
def answer(connection, tmp_path):
    home = shutil.copytree(Path(__file__).with_name("site"), tmp_path / "site")
    env = {
        **os.environ,
        "AIRFLOW_HOME": str(home),
        "AIRFLOW__CORE__DAGS_FOLDER": str(home / "dags"),
        "AIRFLOW__CORE__FERNET_KEY": Fernet.generate_key().decode(),
        "AIRFLOW__SECRETS__BACKEND": "backends.Secrets",
        "AIRFLOW__WORKERS__STATE_STORE_BACKEND": "backends.StateFiles",
        **({"AIRFLOW__CORE__XCOM_BACKEND": "backends.XComFiles"} if compat.AIRFLOW >= (3, 0) else {}),
    }
    for code, step in (
        (Release.unpack(RELEASES[2], tmp_path / "release").folder, "with_the_release"),
        (ROOT, "with_this_code"),
    ):
        command = [sys.executable, "-c", f"import steps; steps.{step}()"]
        subprocess.run(command, cwd=home, env={**env, "PYTHONPATH": str(code)}, check=True)
    return json.loads((home / "answer.json").read_text())


def test_what_the_release_stored_opens_and_adds_up_with_what_this_code_stores(answer):
    released, usage = answer["released_usage"], answer["usage"]
    assert (released["tries"], released["failed_tries"], released["notes"]) == (6, 2, [])
    # Every run has been deleted by now.
    assert (usage["tries"], usage["failed_tries"], usage["notes"]) == (9, 3, [])
    assert usage["cpu_hours"] > released["cpu_hours"] > 0
    assert answer["stored"]["drafts"] == 0
    if not (3, 0) <= compat.AIRFLOW < (3, 4):
        assert answer["asked"] == []
    if not compat.HAS_TABS:
        return
    for failed, succeeded, *_ in answer["released_tabs"]:
        assert succeeded["view"]["succeeded"]
        assert "problem" not in failed
        # Before 3.3, the release left an earlier try's view only in its log.
        assert ("QUOTED2" in str(failed["view"])) == (compat.AIRFLOW >= (3, 3))
    failed, succeeded, refused, unseen = answer["tabs"]
    assert "QUOTED2" in str(failed["view"]["cause"])
    assert succeeded["view"]["succeeded"]
    assert "not-there" in refused["refusal"]
    assert unseen["view"]["name"].startswith("unseen-")
    assert len(answer["stored"]["views"]) >= 4
    assert [text for text in answer["stored"]["views"] if "QUOTED2" in text or "not-there" in text] == []
