"""The modules of `runtime/`, as a program that a pod can run with no file of ours."""

from __future__ import annotations

import base64
import io
import marshal
import zipfile
import zlib
from functools import cache
from importlib.resources import files

from airflow_volcano.runtime.hook import ARCHIVE
from airflow_volcano.runtime.runner import CALL, PROGRAM, SETTINGS
from airflow_volcano.runtime.stacks import OUR_FOLDER

_PACKAGE = "airflow_volcano_runtime"
_ONLY_FOR_FUNCTIONS = ("call.py", "install.py", "result.py", "values.py")
# Neither Kubernetes nor torchrun finds a dollar sign to expand here, and Python 2 can parse it.
# The working directory and PYTHONPATH may hold modules with the standard names, so they come last.
_LOADER = f"""\
import sys
path, sys.path = sys.path, [place for place in sys.path if place]
import os
theirs = list(map(os.path.abspath, os.environ.get("PYTHONPATH", "").split(os.pathsep)))
sys.path.sort(key=lambda place: os.path.abspath(place) in theirs)
class Importer:
    def find_spec(self, name, *_):
        if name.partition(".")[0] == "{_PACKAGE}":
            return type(sys.__spec__)(name, self, is_package="." not in name)
    def create_module(self, spec):
        return None
    def exec_module(self, module):
        name = (module.__name__.partition(".")[2] or "__init__") + ".py"
        exec(compile(self.files[name], "{OUR_FOLDER}/" + name, "exec"), vars(module))
try:
    import binascii, marshal, zlib
    Importer.files = marshal.loads(zlib.decompress(binascii.a2b_base64(os.environ["{PROGRAM}"])))
    sys.meta_path.append(Importer())
    from {_PACKAGE}.%s import main
except Exception:
    %s
sys.exit(main(path))
"""
#: What `python -c` is given. If the runner can't load, as before Python 3.7, the command runs without it.
RUNNER_LOADER = _LOADER % (
    "runner",
    f"""import signal
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    if "{CALL}0" not in os.environ:
        del os.environ["{PROGRAM}"], os.environ["{SETTINGS}"]
    os.execvp(sys.argv[1], sys.argv[1:])""",
)
FUNCTION_LOADER = _LOADER % ("call", "raise")
_DISTRIBUTION = {
    "METADATA": "Metadata-Version: 2.1\nName: airflow-volcano-runner\nVersion: 1\n",
    "entry_points.txt": """\
[lightning.pytorch.callbacks_factory]
volcano = airflow_volcano_lightning:for_lightning

[pytorch_lightning.callbacks_factory]
volcano = airflow_volcano_lightning:for_pytorch_lightning
""",
}


@cache
def packed(*, for_function: bool) -> str:
    """The value of the variable `PROGRAM`. Every pod holds a copy, so it is compressed."""
    own = {name: text for name, text in _sources().items() if for_function or name not in _ONLY_FOR_FUNCTIONS}
    # Every Python reads this version of marshal's format.
    return base64.b64encode(zlib.compress(marshal.dumps({**own, ARCHIVE: _hooked()}, 2), 9)).decode()


def _hooked() -> bytes:
    members = {f"airflow_volcano_runner-1.dist-info/{n}": text.encode() for n, text in _DISTRIBUTION.items()}
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        for name, text in (_sources(".hooked") | members).items():
            if name != "__init__.py":
                archive.writestr(zipfile.ZipInfo(name), text)
    return buffer.getvalue()


def _sources(subpackage: str = "") -> dict[str, bytes]:
    entries = sorted(files(f"airflow_volcano.runtime{subpackage}").iterdir(), key=lambda entry: entry.name)
    return {entry.name: entry.read_bytes() for entry in entries if entry.name.endswith(".py")}
