"""Gives rank 0 a way to send a result that is too long for its termination message."""

from __future__ import annotations

import re
from pathlib import PurePosixPath

from airflow_volcano.lifecycle.follow.summary import RESULT_SIDECAR
from airflow_volcano.spec import Obj
from airflow_volcano.spec.limits import message_room
from airflow_volcano.spec.request import MESSAGE_PATH, RESULT_PATH
from airflow_volcano.task.results import senders

_FOLDER = str(PurePosixPath(RESULT_PATH).parent)
_SHELL = re.compile(r"(ba|da|a)?sh")
_PYTHON = re.compile(r"python[\d.]*")
#: These are Python programs, so `python3` is installed with them.
_LAUNCHERS = ("torchrun", "accelerate", "deepspeed")
#: A script such as `trap 'kill 0' EXIT` counts on being process 1, which no unhandled signal ends.
_SENDS_SIGNALS = re.compile(r"\b(p?kill|killall)\b|\btimeout +(-s|--signal)")


def wrap_command(pod: Obj) -> bool:
    """Run the first container's command under a sender. False unless it shows that the image can run one."""
    container = pod["containers"][0]
    command = container.get("command")
    on_windows = (pod.get("nodeSelector") or {}).get("kubernetes.io/os") == "windows"
    if not command or on_windows or container.get("stdin") or container.get("tty"):
        return False
    program = PurePosixPath(command[0]).name
    if program == "busybox" or _SHELL.fullmatch(program):
        if any(map(_SENDS_SIGNALS.search, [*command, *(container.get("args") or ())])):
            return False
        shell = [command[0], "sh"] if program == "busybox" else [command[0]]
        sender = [*shell, "-c", senders.SHELL_WRAPPER, "airflow-volcano"]
    elif command[0] in _LAUNCHERS or _PYTHON.fullmatch(program):
        sender = ["python3" if program in _LAUNCHERS else command[0], "-S", "-c", senders.PYTHON_WRAPPER]
    else:
        return False
    container["command"] = [*sender, RESULT_PATH, str(message_room(pod)), *command]
    return True


def add_sidecar(pod: Obj, image: str) -> None:
    """Share the result's folder with a sender in a native sidecar. The command stays as it is."""
    container = pod["containers"][0]
    container["terminationMessagePath"] = MESSAGE_PATH
    mounts = container.setdefault("volumeMounts", [])
    mount = next((each for each in mounts if each["mountPath"].rstrip("/") == _FOLDER), None)
    if mount is None:
        mounts.append(mount := {"name": RESULT_SIDECAR, "mountPath": _FOLDER})
        pod.setdefault("volumes", []).append({"name": RESULT_SIDECAR, "emptyDir": {}})
    # Quotas ask for both, and equal amounts keep a pod's quality of service.
    amounts = {"cpu": "100m", "memory": "64Mi"}
    sidecar = {
        "name": RESULT_SIDECAR,
        "image": image,
        "restartPolicy": "Always",
        "volumeMounts": [dict(mount)],
        "resources": {"requests": amounts, "limits": dict(amounts)},
        "securityContext": _security_like(container, pod),
    }
    pod.setdefault("initContainers", []).append(sidecar)
    sidecar["command"] = ["sh", "-c", senders.SIDECAR, "airflow-volcano"]
    sidecar["args"] = [RESULT_PATH, str(message_room(pod)), MESSAGE_PATH]


def _security_like(container: Obj, pod: Obj) -> Obj:
    """The container's user, so that it may read the file, and whatever restrictions let that one in."""
    own = {**(container.get("securityContext") or {}), "readOnlyRootFilesystem": True}
    own.pop("privileged", None)
    own["capabilities"] = {"drop": (own.get("capabilities") or {}).get("drop") or []}
    applied = {**(pod.get("securityContext") or {}), **own}
    if applied.get("runAsNonRoot") and applied.get("runAsUser") is None:
        own["runAsUser"] = 65534
    return own
