"""The modules of `runtime/`, as a program that a pod can run with no file of ours."""

from __future__ import annotations

from importlib.resources import files

from airflow_volcano.runtime.stacks import OUR_FOLDER

#: The variable that holds the modules' text, as JSON.
MODULES = "AIRFLOW_VOLCANO_PROGRAM"
#: What `python -c` is given. It holds no dollar sign, which Kubernetes and torchrun would both expand.
LOADER = f"""\
import json, os, sys, types
package = sys.modules["airflow_volcano_runtime"] = types.ModuleType("airflow_volcano_runtime")
for name, text in json.loads(os.environ.pop("{MODULES}")).items():
    module = types.ModuleType(package.__name__ + "." + name)
    sys.modules[module.__name__] = module
    exec(compile(text, "{OUR_FOLDER}/" + name + ".py", "exec"), vars(module))
sys.exit(module.main())
"""
#: Each after those that it imports.
_ORDER = ("values", "result", "stacks", "dump", "stopping", "install", "call")


def modules() -> dict[str, str]:
    return {name: (files("airflow_volcano.runtime") / f"{name}.py").read_text("utf-8") for name in _ORDER}
