"""The pod's program: calls one function, and leaves its value or its traceback where Airflow looks."""

from __future__ import annotations
import __future__

import ast
import hashlib
import json
import linecache
import os
import sys
import time
import traceback
import types
from contextlib import suppress
from pathlib import Path
from typing import Any

from .install import InstallError, install
from .orders import ORDERS
from .result import flush, message_for
from .runner import CALL, PROGRAM, SETTINGS, continue_in_child
from .values import from_json

MESSAGE_FILE = "AIRFLOW_VOLCANO_MESSAGE_FILE"
#: Set in the role of rank 0, if the value is wanted: the pod's name, and the room in its termination message.
POD, ROOM = "AIRFLOW_VOLCANO_POD", "AIRFLOW_VOLCANO_ROOM"
#: Set if the container has a `workingDir`, which the folder of the included files then doesn't replace.
KEEP_DIRECTORY = "AIRFLOW_VOLCANO_KEEP_DIRECTORY"


def compiled(call: dict[str, Any]) -> types.CodeType:
    """Code that defines the function, without what only the DAG file can evaluate."""
    source, line = call["source"], call["line"]
    # Dedenting would change the function's multi-line strings.
    indented = source[0].isspace()
    tree = ast.parse("if 1:\n" + source if indented else source, call["file"])
    ast.increment_lineno(tree, line - 1 - indented)
    node: Any = tree.body[0]
    node = node.body[0] if indented else node
    node.decorator_list, node.returns = [], None
    for parameter in ast.walk(node.args):
        if isinstance(parameter, ast.arg):
            parameter.annotation = None
    tree.body = [node]
    flags = __future__.annotations.compiler_flag if call["lazy_annotations"] else 0
    code: types.CodeType = compile(tree, call["file"], "exec", flags, dont_inherit=True)
    return code


def run(call: dict[str, Any]) -> Any:
    lines = ["\n"] * (call["line"] - 1) + call["source"].splitlines(keepends=True)
    linecache.cache[call["file"]] = (0, None, lines, call["file"])
    module = sys.modules["airflow_volcano_task"] = types.ModuleType("airflow_volcano_task")
    exec(compiled(call), vars(module))
    args, kwargs = from_json([call["args"], call["kwargs"]], call["types"])
    value = getattr(module, call["name"])(*args, **kwargs)
    if isinstance(value, types.CoroutineType):
        import asyncio

        return asyncio.run(value)
    return value


def prepare(call: dict[str, Any]) -> None:
    files, requirements = call.get("files", ""), call.get("requirements", [])
    if files or requirements:
        # Pods may share a temporary folder.
        pod = [os.environ.get("HOSTNAME"), os.environ[MESSAGE_FILE]]
        key = hashlib.sha256(json.dumps([pod, files, requirements]).encode()).hexdigest()[:16]
        install(files, requirements, key=key, change_directory=KEEP_DIRECTORY not in os.environ)


def traceback_of(error: BaseException) -> str:
    frames = error.__traceback__
    while frames and frames.tb_frame.f_globals is globals():
        frames = frames.tb_next
    return "".join(traceback.format_exception(type(error), error, frames))


def report(text: str, message_file: Path, stdout: int) -> None:
    """Leave it wherever a failure's cause is looked for."""
    flush(stdout)
    os.write(2, text.encode(errors="backslashreplace"))
    with suppress(OSError):
        message_file.write_bytes(text.encode(errors="backslashreplace")[-3000:])
    # torchrun has the last word in the log, and quotes this.
    with suppress(KeyError, OSError):
        extra = {"py_callstack": text, "timestamp": str(int(time.time()))}
        record = {"message": {"message": text.splitlines()[-1], "extraInfo": extra}}
        Path(os.environ["TORCHELASTIC_ERROR_FILE"]).write_bytes(json.dumps(record).encode())


def start_runner() -> None:
    """Unless it has started this process, or is not wanted."""
    os.environ.pop(PROGRAM)
    if SETTINGS not in os.environ:
        return
    variables = continue_in_child(os.environ.pop(SETTINGS), os.environ)
    os.environ.update(variables)
    os.environ.pop(ORDERS, None)
    if "PYTHONPATH" in variables:
        sys.path.append(variables["PYTHONPATH"].split(os.pathsep)[0])
        with suppress(Exception):
            __import__("airflow_volcano_hooks").install()


def main(path: list[str]) -> int:
    """`path` is `sys.path` as Python had set it."""
    start_runner()
    sys.path[:] = path
    parts: list[str] = []
    while f"{CALL}{len(parts)}" in os.environ:
        parts.append(os.environ.pop(f"{CALL}{len(parts)}"))
    message_file = Path(os.environ[MESSAGE_FILE])
    call = json.loads("".join(parts))
    # The function may redirect or close its standard output.
    stdout = os.dup(1)
    # torchrun starts several processes in a pod.
    leads = os.environ.get(POD, "").endswith("-0") and os.environ.get("LOCAL_RANK", "0") == "0"
    room = int(os.environ.get(ROOM, 0))
    try:
        prepare(call)
        value = run(call)
        if leads:
            message_file.write_bytes(message_for(value, room, stdout).encode())
    except Exception as error:
        report(f"{error}\n" if isinstance(error, InstallError) else traceback_of(error), message_file, stdout)
        return 1
    finally:
        flush(stdout)
    return 0
