"""What the provider adds to a job's pods by itself. It goes in after hashing, so adoption ignores it."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from copy import deepcopy

from airflow_volcano.spec import Obj

_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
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


def avoid_nodes(template: Obj, nodes: Sequence[str], inherited: Obj) -> None:
    """Terms are alternatives, so each gets the rule. `inherited` is the spec that the template patches."""
    pod = template.setdefault("spec", {})
    affinity = pod["affinity"] = deepcopy(inherited.get("affinity", {})) | pod.get("affinity", {})
    required = affinity.setdefault("nodeAffinity", {}).setdefault(_REQUIRED, {})
    # An empty term of the user's matches no node, and must stay so.
    terms = [term for term in required.get("nodeSelectorTerms") or () if any(term.values())]
    if not required.get("nodeSelectorTerms"):
        terms = required["nodeSelectorTerms"] = [{}]
    for term in terms:
        # Kubernetes takes only one value in each rule about a field.
        rules = [{"key": "metadata.name", "operator": "NotIn", "values": [node]} for node in nodes]
        term["matchFields"] = [*term.get("matchFields", ()), *rules]
