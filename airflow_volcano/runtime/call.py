"""Calls one function in a pod and hands its value back.

The text of this file is the pod's program (`python -c`), so it runs on Python 3.7 and later and imports
nothing of ours. It holds no dollar sign, which Kubernetes and torchrun would both expand.
"""

from __future__ import annotations
import __future__

import ast
import base64
import hashlib
import json
import linecache
import os
import sys
import time
import traceback
import types
import zlib
from contextlib import suppress
from pathlib import Path
from typing import Any

#: The call, as JSON, is in the variables of this name and a number. One alone can hold only 128 KiB.
CALL = "AIRFLOW_VOLCANO_CALL_"
MESSAGE_FILE = "AIRFLOW_VOLCANO_MESSAGE_FILE"
#: Set in the role of rank 0, if the value is wanted: the pod's name, and the room in its termination message.
POD, ROOM = "AIRFLOW_VOLCANO_POD", "AIRFLOW_VOLCANO_ROOM"
DATA_PREFIX = "##airflow-volcano## "
#: Of JSON. The kubelet rotates a log at 10 MiB, and the result has to be in the last file.
LARGEST_RESULT = 2 * 2**20
#: A write of up to 4,096 bytes to a pipe is never mixed with another.
_PART = 4000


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
    value = getattr(module, call["name"])(*call["args"], **call["kwargs"])
    if isinstance(value, types.CoroutineType):
        import asyncio

        return asyncio.run(value)
    return value


def message_for(value: Any, name: str, room: int) -> str:
    """The value itself if it fits. Else it goes to the log, and this is what proves it whole."""
    try:
        text = json.dumps(value, allow_nan=False, ensure_ascii=False, separators=(",", ":"))
        data = text.encode()
    except (TypeError, ValueError, RecursionError) as error:
        advice = "Return dicts, lists, text and finite numbers; arrays and tensors have .tolist()."
        sys.exit(f"The value that {name}() returned is not JSON: {error}. {advice}")
    if len(data) > LARGEST_RESULT:
        sys.exit(
            f"The value that {name}() returned is {len(data):,} bytes of JSON, and the limit is "
            f"{LARGEST_RESULT:,}. Write it to storage and return its address."
        )
    if len(data) + len('{"value":}') < room:
        return '{"value":' + text + "}"
    packed = base64.b64encode(zlib.compress(data))
    digest = hashlib.sha256(packed).hexdigest()
    drain()
    for start in range(0, len(packed), _PART):
        os.write(STDOUT, f"{DATA_PREFIX}{digest[:8]} ".encode() + packed[start : start + _PART] + b"\n")
    return json.dumps({"length": len(packed), "sha256": digest})


def drain() -> None:
    """Wait until the runtime has taken what was printed. It drops a backlog when the container ends."""
    with suppress(Exception):
        import fcntl
        import termios

        sys.stdout.flush()
        sys.stderr.flush()
        until = time.monotonic() + 30
        while time.monotonic() < until and any(
            any(fcntl.ioctl(pipe, termios.FIONREAD, bytes(4))) for pipe in (STDOUT, 2)
        ):
            time.sleep(0.05)


def report(error: BaseException, message_file: Path) -> None:
    """Leave the traceback wherever a failure's cause is looked for."""
    frames = error.__traceback__
    while frames and frames.tb_frame.f_globals is globals():
        frames = frames.tb_next
    text = "".join(traceback.format_exception(type(error), error, frames))
    drain()
    os.write(2, text.encode(errors="backslashreplace"))
    with suppress(OSError):
        message_file.write_bytes(text.encode(errors="backslashreplace")[-3000:])
    # torchrun has the last word in the log, and quotes this.
    with suppress(KeyError, OSError):
        extra = {"py_callstack": text, "timestamp": str(int(time.time()))}
        record = {"message": {"message": text.splitlines()[-1], "extraInfo": extra}}
        Path(os.environ["TORCHELASTIC_ERROR_FILE"]).write_bytes(json.dumps(record).encode())


def main() -> int:
    parts: list[str] = []
    while f"{CALL}{len(parts)}" in os.environ:
        parts.append(os.environ.pop(f"{CALL}{len(parts)}"))
    call, message_file = json.loads("".join(parts)), Path(os.environ[MESSAGE_FILE])
    # torchrun starts several processes in a pod.
    leads = os.environ.get(POD, "").endswith("-0") and os.environ.get("LOCAL_RANK", "0") == "0"
    room = int(os.environ.get(ROOM, 0))
    try:
        value = run(call)
        if leads:
            message_file.write_bytes(message_for(value, call["name"], room).encode())
    except Exception as error:
        report(error, message_file)
        return 1
    finally:
        drain()
    return 0


if __name__ == "__main__":
    #: The function may redirect or close its standard output.
    STDOUT = os.dup(1)
    sys.exit(main())
