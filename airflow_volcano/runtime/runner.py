"""The runner: process 1 of a pod, which starts the user's command as its child and ends as that does."""

from __future__ import annotations

import os
import signal
import sys
from collections.abc import Mapping
from contextlib import suppress

from .orders import ORDERS
from .supervisor import Supervisor

#: Holds the modules of this package.
PROGRAM = "AIRFLOW_VOLCANO_PROGRAM"
#: Holds three words: 1 if stacks are wanted, the room in the termination message, and the result's file.
SETTINGS = "AIRFLOW_VOLCANO_RUNNER"
#: A function's call, as JSON, is in the variables of this name and a number. One can hold only 128 KiB.
CALL = "AIRFLOW_VOLCANO_CALL_"
#: A script that signals its whole group, as in `trap 'kill 0' EXIT`, outlives that only as process 1.
SIGNALS_ITS_GROUP = r"^[^#]*kill( +-[^ ]+( +[A-Z]+)?)* +(0|-[$][$])([^0-9]|$)"
LONGEST_SCRIPT = 1 << 16
#: Without the runner, these make tqdm end each drawing with a newline, which a container's runtime waits for.
BARS_AS_LINES = {"TQDM_POSITION": "-1", "TQDM_MININTERVAL": "1"}


def settings(*, stacks: bool, room: int = 0, result_file: str = "") -> str:
    return f"{stacks:d} {room} {result_file}"


def main(_: list[str]) -> int:
    command, environment = sys.argv[1:], _first_environment()
    text = environment.pop(SETTINGS, "")
    if f"{CALL}0" not in environment:
        environment.pop(PROGRAM, None)
    if not (os.getpid() == 1 and _has_to_be_first(command)):
        environment.update(continue_in_child(text, environment))
    elif text.startswith("1"):
        environment = {**BARS_AS_LINES, **environment}
    environment.pop(ORDERS, None)
    # Python ignores these two.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    try:
        os.execvpe(command[0], command, environment)
    except OSError as error:
        sys.stderr.write(f"{command[0]}: {error.strerror}\n")
        return 127 if isinstance(error, FileNotFoundError) else 126


def continue_in_child(text: str, environment: Mapping[str, str]) -> dict[str, str]:
    """Returns in the child only, with the variables to add. With no child, this process goes on."""
    of_round = _each_round(environment[ORDERS]) if ORDERS in environment else {}
    try:
        stacks, room, result_file = text.split(" ", 2)
        supervisor = Supervisor(
            environment,
            stacks=stacks == "1",
            room=int(room),
            result_file=result_file,
            has_result=bool(result_file) or f"{CALL}0" in environment,
        )
        child = supervisor.fork()
    except Exception:
        return of_round
    if child:
        supervisor.run(child)
    return {**supervisor.variables, **of_round}


def _each_round(text: str) -> dict[str, str]:
    from .rounds import RoundKeeper

    try:
        keeper = RoundKeeper(text)
    except (OSError, ValueError):
        return {}
    return keeper.serve()


def _first_environment() -> dict[str, str]:
    """As the container gave it. Python may have set LC_CTYPE since."""
    with suppress(OSError), open("/proc/self/environ", "rb") as file:
        entries = (entry.partition("=") for entry in os.fsdecode(file.read()).split("\0"))
        return {name: value for name, equals, value in entries if name and equals}
    return dict(os.environ)


def _has_to_be_first(command: list[str]) -> bool:
    texts = [" ".join(command)]
    for word in texts[0].split():
        if os.path.isfile(word):
            with suppress(OSError), open(word, "rb") as file:
                text = file.read(LONGEST_SCRIPT).decode("latin-1")
                first_line = text.partition("\n")[0]
                if word.endswith("sh") or (first_line.startswith("#!") and "sh" in first_line):
                    texts.append(text)
    if not any("kill " in text for text in texts):
        return False
    import re

    return any(re.search(SIGNALS_ITS_GROUP, line) for line in "\n".join(texts).split("\n"))
