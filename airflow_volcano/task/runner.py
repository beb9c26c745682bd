"""Decides which pods get the runner or a shell's sender, and puts that in front of their commands.

This comes after hashing, so a retry adopts an earlier job whatever was done here.
"""

from __future__ import annotations

import re
from pathlib import PurePosixPath
from typing import TYPE_CHECKING

from airflow_volcano.errors import SpecError
from airflow_volcano.kinds.pods import Pod
from airflow_volcano.kinds.registry import kind_in
from airflow_volcano.runtime import runner
from airflow_volcano.runtime.orders import ORDERS
from airflow_volcano.spec import Obj
from airflow_volcano.spec.limits import message_room
from airflow_volcano.spec.pods.additions import add_variables
from airflow_volcano.spec.request import RESULT_PATH
from airflow_volcano.task import program
from airflow_volcano.task.connection import flag, setting
from airflow_volcano.task.results import senders
from airflow_volcano.task.results.sidecar import add_sidecar
from airflow_volcano.task.results.value import SET_IMAGE

if TYPE_CHECKING:
    from airflow_volcano.operators.base import VolcanoBaseOperator

_SHELL = re.compile(r"(ba|da|a)?sh|busybox")
_PYTHON = re.compile(r"python[\d.]*")
#: These are Python programs, so `python3` is installed with them.
_LAUNCHERS = ("torchrun", "accelerate", "deepspeed")
_RUNS_PYTHON = re.compile(rf"(?<![\w.-])({_PYTHON.pattern}|{'|'.join(_LAUNCHERS)})\s")
#: Such a script may count on being process 1, which no unhandled signal ends.
_SENDS_SIGNALS = re.compile(r"\b(p?kill|killall)\b|\btimeout +(-s|--signal)")
#: A script that names Python may yet have to install or activate it. Its first argument is the loader.
#: `python3` may be a shim, such as pyenv's, that would change the command's variables.
_IF_PYTHON = f"""\
_loader=$1; shift
_python=`python3 -S -c 'import sys; print(sys.executable)' 2>/dev/null` &&
  exec "$_python" -S -c "$_loader" "$@"
unset {runner.PROGRAM} {runner.SETTINGS} {ORDERS}
"""


def add_runners(job: Obj, operator: VolcanoBaseOperator) -> None:
    kind, chosen = kind_in([job]), operator.runner
    if chosen and not kind.runs_commands_as_given:
        raise SpecError(f"runner: {kind.product} writes the commands of a {kind.kind}'s pods. Leave it out.")
    outline, templates = kind.unsent(job), operator.pod_templates(job)
    roles = {role.name: t.get("spec") or {} for role, t in zip(outline.roles, templates, strict=False)}
    pods = {role: pod for role, pod in roles.items() if pod.get("containers")}
    if chosen and not any(map(_can_be_wrapped, pods.values())):
        raise SpecError(
            "runner=True needs a command to run, and an image's own entrypoint can't be known. Give it as "
            "cmds, or as the first container's command. That container may not have stdin or tty."
        )
    for role, pod in pods.items():
        container = pod["containers"][0]
        has_file = container.get("terminationMessagePath") == RESULT_PATH and operator.do_xcom_push
        leads = has_file and outline.is_leader(Pod("", "", role=role))
        if any(variable["name"] == f"{runner.CALL}0" for variable in container.get("env", ())):
            _wrap_function(container, chosen)
        elif not _wrap(pod, operator, sends_result=leads) and leads:
            if image := setting("result_image"):
                add_sidecar(pod, image)
            else:
                operator.log.info("This job can return at most 4 KiB. %s", SET_IMAGE)
        has_runner = any(variable["name"] == runner.SETTINGS for variable in container.get("env", ()))
        if operator.stall_timeout_seconds and kind.runs_commands_as_given and not has_runner:
            add_variables(container.setdefault("env", []), runner.BARS_AS_LINES)


def starts_with_runner(container: Obj) -> bool:
    """Or with a shell that starts it, if it finds Python."""
    command = container.get("command") or []
    has_settings = any(variable["name"] == runner.SETTINGS for variable in container.get("env", ()))
    return has_settings and (
        program.RUNNER_LOADER in command or (len(command) == 1 and bool(_python_of(command[0])))
    )


def _wrap(pod: Obj, operator: VolcanoBaseOperator, *, sends_result: bool) -> bool:
    """False if the command stays as it is."""
    container, chosen = pod["containers"][0], operator.runner
    if not (_can_be_wrapped(pod) and (chosen or flag("result_wrapper"))):
        return False
    command, room = container["command"], message_room(pod)
    words = " ".join([*command, *(container.get("args") or ())])
    is_wanted = chosen or (chosen is None and (sends_result or operator.is_built_from_arguments))
    python, shell = _python_of(command[0]), None if _SENDS_SIGNALS.search(words) else _shell_of(command[0])
    sender = senders.shell_wrapper(RESULT_PATH, room) if sends_result else 'exec "$@"'
    if is_wanted and (python or chosen):
        front = [python or "python3", "-S", "-c", program.RUNNER_LOADER]
    elif is_wanted and shell and operator.is_built_from_arguments and _RUNS_PYTHON.search(words):
        front = [*shell, "-c", _IF_PYTHON + sender, "airflow-volcano", program.RUNNER_LOADER]
    elif sends_result and shell:
        container["command"] = [*shell, "-c", sender, "airflow-volcano", *command]
        return True
    else:
        return False
    stacks, result_file = operator.stall_timeout_seconds is not None, RESULT_PATH if sends_result else ""
    container["command"] = [*front, *command]
    container.setdefault("env", []).extend(
        [
            {
                "name": runner.SETTINGS,
                "value": runner.settings(stacks=stacks, room=room, result_file=result_file),
            },
            {"name": runner.PROGRAM, "value": program.packed(for_function=False)},
        ]
    )
    return True


def _wrap_function(container: Obj, chosen: bool | None) -> None:
    """A function's program holds the runner and starts it by itself, unless a launcher starts several."""
    if chosen is False:
        return
    container["env"].append({"name": runner.SETTINGS, "value": runner.settings(stacks=True)})
    command = container["command"]
    python = _python_of(command[0]) or (chosen and "python3")
    if python and len(command) > 1:
        container["command"] = [python, "-S", "-c", program.RUNNER_LOADER, *command]


def _can_be_wrapped(pod: Obj) -> bool:
    container = pod["containers"][0]
    on_windows = (pod.get("nodeSelector") or {}).get("kubernetes.io/os") == "windows"
    return bool(container.get("command")) and not (
        on_windows or container.get("stdin") or container.get("tty")
    )


def _python_of(word: str) -> str | None:
    """The interpreter that the image must have if it has this program."""
    if _PYTHON.fullmatch(PurePosixPath(word).name):
        return word
    return "python3" if word in _LAUNCHERS else None


def _shell_of(word: str) -> list[str] | None:
    name = PurePosixPath(word).name
    if not _SHELL.fullmatch(name):
        return None
    return [word, "sh"] if name == "busybox" else [word]
