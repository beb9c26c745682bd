"""A sidecar that sends a long result, for a command that nothing can be put in front of."""

from __future__ import annotations

from pathlib import PurePosixPath

from airflow_volcano.lifecycle.follow.summary import RESULT_SIDECAR
from airflow_volcano.spec import Obj
from airflow_volcano.spec.limits import message_room
from airflow_volcano.spec.request import MESSAGE_PATH, RESULT_PATH
from airflow_volcano.task.results import senders

_FOLDER = str(PurePosixPath(RESULT_PATH).parent)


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
