"""One pod's life on a node: volumes, init containers, containers, and the end, reported as it goes."""

from __future__ import annotations

import asyncio
import shutil
from pathlib import Path

from airflow_volcano.errors import VolcanoError
from airflow_volcano.sandbox.api.pods import containers

from . import launch, volumes
from .client import Api, Json, dig, is_ready, is_terminating, key, now, uid
from .containers import ContainerRuns, is_set_within
from .machine import Machine
from .phases import ENDED, pod_phase

#: The kubelet gives a process this long even when its pod was deleted by force.
_LEAST_GRACE = 2


class RunningPod:
    """A pod that a kubelet has taken on."""

    def __init__(self, api: Api, machine: Machine, pod: Json, reachable: asyncio.Event) -> None:
        self.pod = pod
        self.reachable = reachable
        self.machine = machine
        self.directory = machine.directory / "pods" / uid(pod)
        self.changed = api.on_demand(self._report)
        spec = pod["spec"]
        waiting = "PodInitializing" if spec.get("initContainers") else "ContainerCreating"
        self._inits = [ContainerRuns(self, each, waiting) for each in spec.get("initContainers") or []]
        self._mains = [ContainerRuns(self, each, waiting) for each in spec["containers"]]
        self._sidecars = [each for each in self._inits if each.spec.get("restartPolicy") == "Always"]
        self.containers = {each.name: each for each in [*self._inits, *self._mains]}
        host = f"{spec.get('hostname') or key(pod)[1]}.{spec.get('subdomain', '')}"
        address = machine.address(key(pod)[0], host)
        self._fixed_status = {
            "hostIP": "127.0.0.1",
            "podIP": address,
            "podIPs": [{"ip": address}],
            "startTime": now(),
        }
        self._api = api
        self._volumes: dict[str, Path] = {}
        self._stopping = asyncio.Event()
        self._initialized = not self._inits
        self._ended = self._past_deadline = False
        self._grace: float = spec.get("terminationGracePeriodSeconds", 30)
        api.spawn(self._run())

    def update(self, pod: Json | None) -> None:
        """Take note of the pod's new state in the API, or that it is gone."""
        before, self.pod = self.pod, pod or self.pod
        if any(dig(before, "metadata", n) != dig(self.pod, "metadata", n) for n in ("labels", "annotations")):
            self._refresh_volumes()
        for each in containers(self.pod["spec"]):
            self.containers[each["name"]].use_image(each.get("image", ""))
        if not pod:
            self._stop(0)
        elif is_terminating(pod):
            self._stop(pod["metadata"].get("deletionGracePeriodSeconds", self._grace))
        elif pod_phase(pod) in ENDED:  # Someone else ended it, as an eviction does.
            self._stop(0)
        if self._ended and (not pod or is_terminating(pod)):
            self.changed()

    async def cut_power(self) -> None:
        await asyncio.gather(*(container.cut_power() for container in self.containers.values()))

    def record(self, kind: str, reason: str, message: str) -> None:
        if self.reachable.is_set():
            self._api.record(self.pod, kind, reason, message, "kubelet")

    async def prepare(self, spec: Json, root: Path) -> launch.Launch:
        pod = self.pod | {"status": self._fixed_status}
        return await launch.prepare(self._api, self.machine, pod, spec, self._volumes, root)

    def _refresh_volumes(self) -> None:
        for volume in self.pod["spec"].get("volumes") or []:
            if "downwardAPI" in volume and volume["name"] in self._volumes and not self._ended:
                volumes.refresh(self.pod, volume, self._volumes[volume["name"]])

    def _stop(self, grace: float) -> None:
        if self._ended or (self._stopping.is_set() and grace >= self._grace):
            return
        self._stopping.set()
        self._grace = grace
        for container in self.containers.values():
            if container in self._sidecars and container.launched.is_set():
                asyncio.get_running_loop().call_later(max(grace, _LEAST_GRACE), container.kill)
            else:
                container.stop(max(grace, _LEAST_GRACE))

    def _time_out(self) -> None:
        self._past_deadline = not self._ended
        self._stop(self._grace)

    async def _run(self) -> None:
        if deadline := self.pod["spec"].get("activeDeadlineSeconds"):
            asyncio.get_running_loop().call_later(deadline, self._time_out)
        self.changed()
        await self._mount()
        self._refresh_volumes()
        policy = self.pod["spec"].get("restartPolicy") or "Always"
        sidecars = []
        for container in self._inits:
            if container in self._sidecars:
                sidecars.append(self._api.spawn(container.run("Always")))
                await container.launched.wait()
            else:
                await container.run("Never" if policy == "Never" else "OnFailure")
                if container.exit_code != 0:
                    break
        else:
            self._initialized = True
            await asyncio.gather(*(self._api.spawn(container.run(policy)) for container in self._mains))
        for container in self._sidecars:
            container.stop(max(self._grace, _LEAST_GRACE))
        await asyncio.gather(*sidecars)
        for container in self.containers.values() if self._stopping.is_set() else ():
            container.mark_never_started()
        self._ended = True
        self.changed()

    async def _mount(self) -> None:
        for volume in self.pod["spec"].get("volumes") or []:
            name, warning = volume["name"], ""
            while name not in self._volumes and not self._stopping.is_set():
                try:
                    place = volumes.inside(self.directory / ".volumes", name)
                    self._volumes[name] = await volumes.provide(
                        self._api, self.machine, self.pod, volume, place
                    )
                except (VolcanoError, OSError, LookupError, ValueError) as error:
                    if warning != (warning := f'MountVolume.SetUp failed for volume "{name}" : {error}'):
                        self.record("Warning", "FailedMount", warning)
                    await is_set_within(self._stopping, 1)

    async def _report(self) -> None:
        pods, ended = self._api.pods, self._ended
        if not self.reachable.is_set():
            await self._mark_not_ready()
            return
        if pods.current(self.pod):
            await pods.patch(self.pod, {"status": self._status()}, "status")
        if ended and not pods.current(self.pod):
            shutil.rmtree(self.directory, ignore_errors=True)
        elif ended and is_terminating(self.pod):
            await pods.delete(self.pod, gracePeriodSeconds=0)

    async def _mark_not_ready(self) -> None:
        """The node controller's work. It is done here so that no earlier report can arrive after it."""
        node = self._api.nodes.objects.get(("", self.pod["spec"]["nodeName"]))
        if is_ready(self._api.pods.current(self.pod)) and not is_ready(node):
            self._api.record(self.pod, "Warning", "NodeNotReady", "Node is not ready", "node-controller")
            condition = {"type": "Ready", "status": "False", "lastTransitionTime": now()}
            await self._api.pods.patch(self.pod, {"status": {"conditions": [condition]}}, "status")

    def _phase(self) -> str:
        if pod_phase(self.pod) in ENDED:
            return pod_phase(self.pod)
        if self._ended:
            succeeded = all(each.exit_code == 0 for each in self._mains) and not self._past_deadline
            return "Succeeded" if succeeded else "Failed"
        return (
            "Pending" if any("waiting" in each.state and not each.logs for each in self._mains) else "Running"
        )

    def _status(self) -> Json:
        phase = self._phase()
        unready = [each.name for each in [*self._sidecars, *self._mains] if "running" not in each.state]
        readiness: Json = {}
        if phase in ENDED:
            readiness = {"reason": "PodCompleted" if phase == "Succeeded" else "PodFailed"}
        elif unready:
            message = f"containers with unready status: [{' '.join(unready)}]"
            readiness = {"reason": "ContainersNotReady", "message": message}
        incomplete = " ".join(each.name for each in self._inits if each.exit_code != 0)
        message = f"containers with incomplete status: [{incomplete}]"
        faults = {
            "Initialized": {}
            if self._initialized
            else {"reason": "ContainersNotInitialized", "message": message},
            "Ready": readiness,
            "ContainersReady": readiness,
            "PodScheduled": {},
        }
        before = {each["type"]: each for each in dig(self.pod, "status", "conditions") or []}
        conditions = []
        for name, fault in faults.items():
            old, value = before.get(name, {}), str(not fault)
            since = old.get("lastTransitionTime") if old.get("status") == value else None
            why = {"reason": None, "message": None} | fault
            conditions.append({"type": name, "status": value, "lastTransitionTime": since or now(), **why})
        status = self._fixed_status | {
            "phase": phase,
            "conditions": conditions,
            "containerStatuses": [each.status() for each in self._mains],
        }
        if self._inits:
            status["initContainerStatuses"] = [
                each.status(each not in self._sidecars) for each in self._inits
            ]
        if self._past_deadline:
            message = "Pod was active on the node longer than the specified deadline"
            status |= {"reason": "DeadlineExceeded", "message": message}
        return status
