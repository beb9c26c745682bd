import subprocess
import sys
from pathlib import Path

SKIPPING = """
import pytest

def test_expected():
    pytest.skip("needs --cluster=kubeconfig")

def test_inside():
    pytest.skip("no browser")

@pytest.mark.skip(reason="no commit")
def test_marked(): ...

@pytest.mark.xfail(reason="later")
def test_failing():
    assert False
"""


def test_in_ci_every_kind_of_unexpected_skip_fails(tmp_path):
    (tmp_path / "test_some.py").write_text(SKIPPING)
    (tmp_path / "test_whole.py").write_text("import pytest\npytest.importorskip('absent')")
    options = ["-p", "tests.skips", "--only-expected-skips", "--continue-on-collection-errors"]
    env = {"PYTHONPATH": str(Path(__file__).parents[1]), "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    done = subprocess.run(
        [sys.executable, "-m", "pytest", *options], cwd=tmp_path, env=env, capture_output=True, text=True
    )
    assert "2 failed, 1 skipped, 2 errors" in done.stdout, done.stdout + done.stderr
