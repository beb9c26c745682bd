"""Gets the modules of `hooked/` into the command's Python processes, through PYTHONPATH.

That changes a variable which the command may read, so it is done only where something needs it.
"""

from __future__ import annotations

import os
import site
import sys
from collections.abc import Mapping
from contextlib import suppress

#: Among the program's files: `hooked/`, in the form that Python imports from.
ARCHIVE = "hooked.zip"
#: Tells a process where to offer its stacks.
ADDRESS = "AIRFLOW_VOLCANO_STACKS"


class Hook:
    """The archive lies in memory and has no name, so it needs no disk and leaves nothing behind."""

    def __init__(self, environment: Mapping[str, str], *, stacks: bool) -> None:
        self._file = os.open("/dev/shm", os.O_TMPFILE | os.O_RDWR, 0o444)
        os.write(self._file, __spec__.loader.files[ARCHIVE])  # type: ignore[union-attr]
        path = f"/proc/{os.readlink('/proc/self')}/fd/{self._file}"
        self.variables = {"PYTHONPATH": os.pathsep.join(filter(None, (path, environment.get("PYTHONPATH"))))}
        self.stacks = None
        if stacks:
            from .dump import StackDump

            self.stacks = StackDump()
            self.variables[ADDRESS] = self.stacks.address

    def close(self) -> None:
        os.close(self._file)
        if self.stacks:
            self.stacks.close()


def install(environment: Mapping[str, str], *, stacks: bool) -> Hook | None:
    with suppress(AttributeError, OSError):
        if stacks or _has_lightning():
            return Hook(environment, stacks=stacks)
    return None


def _has_lightning() -> bool:
    """Its bar shows nothing until the end if Rich is installed, and never the total of all epochs."""
    prefixes = [os.path.dirname(os.path.dirname(sys.executable)), sys.prefix]
    folders = [*site.getsitepackages(prefixes), site.getusersitepackages(), *sys.path]
    names = ("lightning/pytorch", "pytorch_lightning")
    return any(os.path.isdir(f"{folder}/{name}") for folder in folders for name in names)
