"""What a Kubeflow Trainer runtime makes of a TrainJob, and whether Volcano can run that as a gang."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass, field
from typing import Any

from airflow_volcano.spec import Obj
from airflow_volcano.spec.compose import QUEUE_ANNOTATION, is_volcano
from airflow_volcano.spec.identity import PREFIX
from airflow_volcano.spec.parse.merge import merge
from airflow_volcano.spec.pods.requests import pod_requests
from airflow_volcano.spec.request import RESULT_PATH

#: Trainer's name for the container that trains, and for MPI's job of workers.
NODE = "node"
SWITCHES = (
    "The runtime needs spec.podGroupPolicy.volcano: {}, and schedulerName: volcano in each pod template. "
    "That takes Trainer 2.1 or later."
)
_ANCESTOR = "trainer.kubeflow.org/trainjob-ancestor-step"


@dataclass(frozen=True)
class Plan:
    """A TrainJob doesn't say what its pods are. This does, in an annotation, for whoever follows the job."""

    queue: str = "default"
    roles: list[Obj] = field(default_factory=list)
    leader: str = NODE
    decisive: list[str] = field(default_factory=list)
    topology: Obj | None = None

    @classmethod
    def read(cls, annotations: Mapping[str, str]) -> Plan:
        try:
            return cls(**json.loads(annotations["gang"]))
        except (KeyError, TypeError, ValueError):
            return cls()

    @property
    def annotations(self) -> dict[str, str]:
        return {f"{PREFIX}gang": json.dumps(asdict(self), separators=(",", ":"))}


class Runtime:
    def __init__(self, raw: Obj) -> None:
        self.title = f"{raw['kind']} {raw['metadata']['name']}"
        self._spec = raw.get("spec") or {}
        self._policy = self._spec.get("mlPolicy")
        self._set = dig(self._spec, "template", "spec")
        self._jobs: dict[str, Obj] = {job.get("name"): job for job in self._set.get("replicatedJobs", ())}
        self.pods = {
            name: dig(job, "template", "spec", "template", "spec") for name, job in self._jobs.items()
        }
        self.queue: str | None = dig(self._spec, "template", "metadata", "annotations").get(QUEUE_ANNOTATION)
        self.topology = dig(self._spec, "podGroupPolicy", "volcano", "networkTopology")
        steps = {
            dig(job, "template", "metadata", "labels").get(_ANCESTOR): n for n, job in self._jobs.items()
        }
        #: The job that takes the TrainJob's image and command. Its first pod is rank 0.
        self.leader: str = steps.get("trainer", "")
        self._mpi = "mpi" in dig(self._spec, "mlPolicy")
        self._launcher_trains = bool(dig(self._spec, "mlPolicy", "mpi").get("runLauncherAsNode"))
        #: The jobs whose pods train.
        self.nodes = [name for name in self._jobs if name == self.leader or (name == NODE and self._mpi)]

    def node_container(self, role: str) -> Obj:
        return next((c for c in self.pods.get(role, {}).get("containers", ()) if c.get("name") == NODE), {})

    @property
    def fixed_roles(self) -> tuple[str, ...]:
        """Those that `resourcesPerNode` doesn't reach, or would rob of their DRA claims."""
        return tuple(
            name
            for name in self.pods
            if self._policy is None
            or not (self._is_sized(name) and self.node_container(name))
            or "claims" in dig(self.node_container(name), "resources")
        )

    def _is_sized(self, name: str) -> bool:
        return name == self.leader or (name in self.nodes and self._launcher_trains)

    def plan(self, trainer: Obj, queue: str) -> Plan:
        roles = []
        for name, pod in self.pods.items():
            if self._is_sized(name) and "resourcesPerNode" in trainer:
                pod = merge(pod, {"containers": [{"name": NODE, "resources": trainer["resourcesPerNode"]}]})
            requests = {resource: float(amount) for resource, amount in pod_requests(pod).items()}
            roles.append({"name": name, "replicas": self._count(name, trainer), "requests": requests})
        decisive = dig(self._set, "successPolicy").get("targetReplicatedJobs") or list(self._jobs)
        return Plan(queue, roles, self.leader, decisive, self.topology or None)

    def gang_problems(self) -> Iterator[str]:
        if "volcano" not in dig(self._spec, "podGroupPolicy"):
            yield f"{self.title} has no podGroupPolicy.volcano, so Trainer makes no PodGroup. {SWITCHES}"
            return
        if not self.pods:
            yield f"{self.title} has no replicatedJobs, so there is nothing to run."
        if apart := [name for name, pod in self.pods.items() if not is_volcano(pod.get("schedulerName"))]:
            yield (
                f"{self.title} lacks schedulerName: volcano in the pod template of {', '.join(apart)}. "
                "Trainer doesn't set it, and a TrainJob can't, so those pods would start outside the gang."
            )
        in_order = dig(self._set, "startupPolicy").get("startupPolicyOrder") == "InOrder"
        if late := [
            n for i, (n, job) in enumerate(self._jobs.items()) if job.get("dependsOn") or (in_order and i)
        ]:
            yield (
                f"{self.title} starts {', '.join(late)} only after other jobs, but Trainer counts every pod "
                "into the gang, which could never fill. Use a runtime without dependsOn or an InOrder start."
            )
        if self.topology and "highestTierAllowed" not in self.topology:
            yield f"{self.title} has a networkTopology without highestTierAllowed, which Trainer needs."

    def trainer_problems(self, trainer: Obj) -> Iterator[str]:
        """What Trainer would accept and then drop."""
        if trainer and not self.node_container(self.leader):
            yield (
                f"{', '.join(trainer)} would be ignored: {self.title} has no container called {NODE} "
                f"in a job with the label {_ANCESTOR}: trainer"
            )
        elif "resourcesPerNode" in trainer and self._policy is None:
            yield f"resourcesPerNode would be ignored: {self.title} has no mlPolicy"
        if self._mpi and not self._launcher_trains and (lost := trainer.keys() & {"env", "resourcesPerNode"}):
            yield (
                f"{', '.join(sorted(lost))} would reach the launcher and not the nodes: "
                f"{self.title} lacks mlPolicy.mpi.runLauncherAsNode"
            )
        if "numProcPerNode" in trainer and not {"torch", "mpi", "flux"} & set(self._policy or ()):
            yield f"numProcPerNode would be ignored: the mlPolicy of {self.title} is not torch, mpi or flux"

    def placement_problems(self, wanted: Obj, *, result_file: bool) -> Iterator[str]:
        """The arguments that only a runtime can honour must agree with it."""
        classes = [pod["priorityClassName"] for pod in self.pods.values() if "priorityClassName" in pod]
        own = classes[-1] if classes else None
        if wanted.get("priorityClassName", own) != own:
            yield (
                f"priority_class_name: is {wanted['priorityClassName']}, but only a runtime's pod templates "
                f"can set it, and {self.title} has {own or 'none'}"
            )
        topology = wanted.get("networkTopology")
        if topology and not (self.topology and topology.items() <= {"mode": "hard", **self.topology}.items()):
            yield (
                f"network_topology: is {topology}, but only the runtime's podGroupPolicy.volcano can set it, "
                f"and {self.title} has {self.topology or 'none'}"
            )
        first: Obj = next(iter(self.pods.get(self.leader, {}).get("containers", ())), {})
        if result_file and first.get("terminationMessagePath") != RESULT_PATH:
            yield (
                f"do_xcom_push: needs terminationMessagePath: {RESULT_PATH} on the trainer's first container "
                f"in {self.title}, since a TrainJob can't set it"
            )

    def _count(self, name: str, trainer: Obj) -> int:
        job, asked = self._jobs[name], trainer.get("numNodes")
        count: int = dig(job, "template", "spec").get("parallelism", 1)
        if name == self.leader:
            count = count if self._policy is None else self._policy.get("numNodes", 1)
            return count if asked is None or self._mpi else int(asked)
        if name in self.nodes and asked is not None:
            count = max(asked - self._launcher_trains, 1)
        return count * int(job.get("replicas", 1))


def dig(obj: Mapping[str, Any], *keys: str) -> Obj:
    """The mapping that the keys lead to, or an empty one."""
    found: Any = obj
    for key in keys:
        found = found.get(key) if isinstance(found, Mapping) else None
    return found if isinstance(found, dict) else {}
