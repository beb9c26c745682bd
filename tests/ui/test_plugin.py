"""The plugin is loaded by every Airflow process, whatever its version."""

import json
import subprocess
import sys

from airflow_volcano import compat

LOAD = """
import json, sys
from airflow import plugins_manager

(ours,) = [plugin for plugin in plugins_manager.get_plugin_info() if plugin["name"] == "volcano"]
tabs = [view["name"] for view in ours.get("external_views", ())]
print(json.dumps([tabs, sorted(name for name in sys.modules if name.startswith("airflow_volcano.ui."))]))
"""


def test_airflow_finds_the_plugin_without_loading_the_tab():
    printed = subprocess.check_output([sys.executable, "-c", LOAD], text=True)
    tabs, modules = json.loads(printed.splitlines()[-1])
    assert tabs == (["Volcano"] if compat.HAS_TABS else [])
    assert modules == ["airflow_volcano.ui.plugin"]
