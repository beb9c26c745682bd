"""What the provider adds to a job's pods by itself. It goes in after hashing, so adoption ignores it."""

from __future__ import annotations

from collections.abc import Collection, Mapping

from airflow_volcano.spec import Obj

_NO_EVICTION = {
    "karpenter.sh/do-not-disrupt": "true",
    "cluster-autoscaler.kubernetes.io/safe-to-evict": "false",
}
SHARED_MEMORY = "/dev/shm"


def add_variables(env: list[Obj], variables: Mapping[str, str], inherited: Collection[str] = ()) -> None:
    """A variable that the user set stands. Ours come first, so that the user's can say $(NAME)."""
    taken = {*inherited, *(variable.get("name") for variable in env)}
    env[:0] = [
        {"name": name, "value": text.replace("$", "$$")}
        for name, text in variables.items()
        if name not in taken
    ]


def add_shared_memory(pod: Obj) -> None:
    """A container gets 64 MB there, too little for a data loader or NCCL. Its memory limit bounds this."""
    volumes, name = pod.get("volumes", []), "airflow-volcano-shm"
    containers = [
        c
        for c in pod["containers"]
        if not any(m["mountPath"].rstrip("/") in ("/dev", SHARED_MEMORY) for m in c.get("volumeMounts", ()))
    ]
    if (
        len(containers) == len(pod["containers"])
        and not pod.get("hostIPC")
        and all(v["name"] != name for v in volumes)
    ):
        pod["volumes"] = [*volumes, {"name": name, "emptyDir": {"medium": "Memory"}}]
        for container in containers:
            container.setdefault("volumeMounts", []).append({"name": name, "mountPath": SHARED_MEMORY})


def keep_autoscalers_off(template: Obj) -> None:
    """To free a node, they would evict a running pod, and so end its gang. The user's own choice stands."""
    metadata = template.setdefault("metadata", {})
    metadata["annotations"] = _NO_EVICTION | metadata.get("annotations", {})
