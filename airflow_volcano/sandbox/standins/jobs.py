"""Volcano's job controller: it makes and deletes a vcjob's PodGroup and pods, and keeps its status."""

from __future__ import annotations

import asyncio
import json
from collections import defaultdict, deque
from http import HTTPStatus

from airflow_volcano.errors import ApiError

from . import phases, plugins, templates
from .client import (
    Api,
    Json,
    ResourceClient,
    concerns_volcano,
    controller_of,
    dig,
    is_terminating,
    key,
    merge_patch,
    uid,
)
from .phases import Request, job_phase, pod_phase

#: Failed passes in a row, at doubling intervals, before a job is terminated: about three minutes.
_MAX_REQUEUES = 15


class JobController:
    """Routes what the watches see to the job that it concerns."""

    def __init__(self, api: Api) -> None:
        self._api = api
        self._reconcilers: dict[str, _Reconciler] = {}
        self._pods: defaultdict[str, dict[str, Json]] = defaultdict(dict)
        api.jobs.handlers.append(self._job_changed)
        api.pods.handlers.append(self._pod_changed)
        api.groups.handlers.append(self._group_changed)
        api.commands.handlers.append(self._command_changed)

    def _job_changed(self, old: Json | None, new: Json | None) -> None:
        if not new:
            assert old
            del self._reconcilers[uid(old)], self._pods[uid(old)]
            return
        if not old:
            self._reconcilers[uid(new)] = _Reconciler(self._api, new, self._pods[uid(new)])
        reconciler = self._reconcilers[uid(new)]
        reconciler.job = templates.defaulted(new)
        if not old or old.get("spec") != new.get("spec") or job_phase(old) != job_phase(new):
            reconciler.trigger()

    def _pod_changed(self, old: Json | None, new: Json | None) -> None:
        pod = new or old
        assert pod
        owner = controller_of(pod)
        if not owner.get("apiVersion", "").startswith("batch.volcano.sh/"):
            return
        if new:
            self._pods[owner["uid"]][key(pod)[1]] = pod
        else:
            self._pods.get(owner["uid"], {}).pop(key(pod)[1], None)
        if reconciler := self._reconcilers.get(owner["uid"]):
            if concerns_volcano(old, new):
                event = phases.pod_event(reconciler.job, reconciler.pods.values(), old, new)
                reconciler.enqueue(Request("" if phases.out_of_sync(pod) else event, pod))
        elif not self._pods[owner["uid"]]:
            del self._pods[owner["uid"]]

    def _group_changed(self, old: Json | None, new: Json | None) -> None:
        phase = dig(new, "status", "phase")
        reconciler = self._reconcilers.get(controller_of(new).get("uid", "")) if new else None
        if reconciler and phase != dig(old, "status", "phase"):
            reconciler.enqueue(Request("Unknown" if phase == "Unknown" else ""))

    def _command_changed(self, old: Json | None, new: Json | None) -> None:
        if new and not old and dig(new, "target", "kind") == "Job":
            self._api.spawn(self._execute_command(new))

    async def _execute_command(self, command: Json) -> None:
        await self._api.commands.delete(command)
        job = await self._api.jobs.fetch(key(command)[0], command["target"]["name"])
        if job and (reconciler := self._reconcilers.get(uid(job))):
            action = command.get("action", "")
            once = "and clean it up to make sure executed not more than once."
            reconciler.record("Normal", "CommandIssued", f"Start to execute command {action}, {once}")
            reconciler.enqueue(Request(action=action))


class _Reconciler:
    """Reconciles one job, one request at a time."""

    def __init__(self, api: Api, job: Json, pods: dict[str, Json]) -> None:
        self.job = job
        self.pods = pods
        self.trigger = api.on_demand(self._work)
        self._api = api
        self._requests: deque[Request] = deque()
        self._delayed: dict[str, tuple[Request, asyncio.TimerHandle]] = {}
        self._companions: list[tuple[ResourceClient, Json]] = []
        self._expiry: asyncio.Task[None] | None = None
        self._requeue: asyncio.TimerHandle | None = None
        self._failures = 0
        self._last_warning = ""

    def enqueue(self, request: Request) -> None:
        if request.event or request.action:
            self._requests.append(request)
        self.trigger()

    def record(self, kind: str, reason: str, message: str) -> None:
        if kind == "Warning":
            if message == self._last_warning:
                return
            self._last_warning = message
        self._api.record(self.job, kind, reason, message, "vc-controller-manager")

    async def _work(self) -> None:
        if not self._api.jobs.current(self.job) or is_terminating(self.job):
            return
        action, cause = self._next_action()
        if self._requests:
            self.trigger()
        if phases.kills(self.job, action):
            await self._kill(action, cause)
        else:
            await self._sync_or_requeue()
        ttl = self.job["spec"].get("ttlSecondsAfterFinished")
        if ttl is not None and job_phase(self.job) in phases.FINAL and not self._expiry:
            self._expiry = self._api.spawn(self._expire(ttl))

    def _next_action(self) -> tuple[str, Json | None]:
        while self._requests:
            request = self._requests.popleft()
            name = key(request.pod)[1] if request.pod else ""
            if name in self._delayed and request.event.startswith("Pod") and request.event != "PodPending":
                waiting, timer = self._delayed[name]
                if request.event == "PodRunning" or waiting.event == "PodPending":
                    timer.cancel()
                    del self._delayed[name]
            action, delay = phases.policy_for(self.job, request)
            if action and not delay:
                self.record("Normal", "ExecuteAction", f"Start to execute action {action} ")
                return action, request.pod
            if action and name not in self._delayed:
                self.record("Normal", "ExecuteAction", f"Execute action {action} after {delay:g}s")
                later = Request(pod=request.pod, action=action)
                self._delayed[name] = (
                    request,
                    asyncio.get_running_loop().call_later(delay, self.enqueue, later),
                )
        return "", None

    async def _kill(self, action: str, cause: Json | None) -> None:
        job = self.job
        victims, status = phases.after_kill(job, action, cause, self.pods.values())
        while action and self._delayed:
            self._delayed.popitem()[1][1].cancel()
        await asyncio.gather(*map(self._delete_pod, victims))
        while self._companions:
            kind, companion = self._companions.pop()
            await kind.delete(companion)
        await self._api.jobs.set_status(job, status)
        if group := self._group():
            await self._api.groups.delete(group)

    async def _delete_pod(self, pod: Json) -> None:
        await self._api.pods.patch(pod, {"metadata": {"annotations": {phases.OUT_OF_SYNC: "true"}}})
        await self._api.pods.delete(pod)

    async def _sync_or_requeue(self) -> None:
        try:
            await self._sync()
            self._failures = 0
        except ApiError:
            if self._requeue:
                return
            if self._failures < _MAX_REQUEUES:
                self._requeue = asyncio.get_running_loop().call_later(0.005 * 2**self._failures, self._retry)
            else:
                self.record("Normal", "ExecuteAction", "Job failed on action SyncJob for retry limit reached")
                await self._kill("TerminateJob", None)

    def _retry(self) -> None:
        self._requeue = None
        self._failures += 1
        self.trigger()

    async def _sync(self) -> None:
        if not job_phase(self.job):
            await self._api.jobs.set_status(
                self.job, phases.entering("Pending", phases.counted(self.job, []))
            )
        await self._prepare()
        group = self._group()
        self._record_unschedulable(group)
        job, status = self.job, self.job.get("status") or {}
        if dig(group, "status", "phase") not in (None, "Pending"):
            await self._scale(job)
            if any(phases.policy_for(job, request)[0] for request in self._requests):
                return  # A policy's action comes before the pods are counted.
            status = phases.counted(job, self.pods.values())
        phase = phases.next_phase(job, status)
        if phase != job_phase(job) or status != job.get("status"):
            await self._api.jobs.set_status(job, phases.entering(phase, status))

    async def _prepare(self) -> None:
        """Make what the pods will need: the plugins' objects, the claims and the PodGroup."""
        api, job = self._api, self.job
        if not self._companions:
            try:
                wanted = list(plugins.companions(api, job))
                made = [(kind, await kind.create(obj) or await kind.fetch(*key(obj))) for kind, obj in wanted]
            except ApiError as error:
                self.record("Warning", "PluginError", f"Execute plugin when job add failed, err: {error}")
                raise
            self._companions = [(kind, obj) for kind, obj in made if obj]
        await self._provide_claims()
        group, wanted_group = self._group(), templates.pod_group(job)
        if not group:
            await api.groups.create(wanted_group)
        elif change := merge_patch(group["spec"], group["spec"] | wanted_group["spec"]):
            await api.groups.patch(group, {"spec": change})

    async def _provide_claims(self) -> None:
        """Make the claims that the job describes, and write their names into its spec, as Volcano does."""
        api, job, volumes = self._api, self.job, []
        for position, volume in enumerate(job["spec"].get("volumes") or []):
            if not (name := volume.get("volumeClaimName")):
                name = f"{key(job)[1]}-pvc-{uid(job)[-11:]}{position}"
                claim = {"metadata": templates.owned_by(job, name), "spec": volume["volumeClaim"]}
                await api.claims.create(claim)
            elif (key(job)[0], name) not in api.claims.objects:
                fault = (
                    f"pvc {name} is not found, the job will be in the Pending state until the PVC is created"
                )
                self.record("Warning", "PVCError", f"Failed to create PVC, err: {fault}")
                raise ApiError(fault)
            volumes.append(volume | {"volumeClaimName": name})
        if volumes != (job["spec"].get("volumes") or []):
            await api.jobs.patch(job, {"spec": {"volumes": volumes}})

    async def _scale(self, job: Json) -> None:
        slots = {
            templates.pod_name(job, task, index): (task, index)
            for task in job["spec"]["tasks"]
            for index in range(task["replicas"])
        }
        missing = [slot for name, slot in slots.items() if name not in self.pods and self._may_start(slot[0])]
        refusals = [text for text in await asyncio.gather(*(self._create(*slot) for slot in missing)) if text]
        if refusals:
            self.record("Warning", "FailedCreate", f"Error creating pods: [{' '.join(refusals)}]")
            raise ApiError(refusals[0])
        surplus = [pod for name, pod in self.pods.items() if name not in slots and not is_terminating(pod)]
        await asyncio.gather(*map(self._delete_pod, surplus))

    async def _create(self, task: Json, index: int) -> str:
        """Create a pod. If that is refused, say why as Volcano does: with a dump of Go's error value."""
        pod = plugins.apply(templates.pod(self.job, task, index), self.job, task, index)
        try:
            if not await self._api.pods.create(pod):
                # A pod of an earlier job still holds the name, and this job gets no event when it goes.
                asyncio.get_running_loop().call_later(0.5, self.trigger)
        except ApiError as error:
            reason = "Invalid" if error.status == 422 else HTTPStatus(error.status).phrase.replace(" ", "")
            message = json.dumps(str(error), ensure_ascii=False)
            return (
                f"failed to create pod {key(pod)[1]}, err: &errors.StatusError{{ErrStatus:v1.Status{{"
                f'Status:"Failure", Message:{message}, Reason:"{reason}", '
                f"Details:(*v1.StatusDetails)(nil), Code:{error.status}}}}}"
            )
        return ""

    def _may_start(self, task: Json) -> bool:
        def up(pod: Json) -> bool:
            statuses = dig(pod, "status", "containerStatuses") or []
            running = pod_phase(pod) == "Running" and all(each["ready"] for each in statuses)
            return running or pod_phase(pod) == "Succeeded"

        met = [
            sum(up(pod) for pod in self.pods.values() if phases.role(pod) == other["name"])
            >= other["minAvailable"]
            for other in self.job["spec"]["tasks"]
            if other["name"] in (dig(task, "dependsOn", "name") or [])
        ]
        return any(met) if met and task["dependsOn"].get("iteration") == "any" else all(met)

    def _record_unschedulable(self, group: Json | None) -> None:
        conditions = dig(group, "status", "conditions") or []
        latest = max(conditions, key=lambda each: each["lastTransitionTime"], default=None)
        if latest and latest["type"] == "Unschedulable":
            message = f"PodGroup {':'.join(key(self.job))} unschedulable, reason: {latest['message']}"
            self.record("Warning", "PodGroupPending", message)

    def _group(self) -> Json | None:
        return self._api.groups.objects.get((key(self.job)[0], templates.group_name(self.job)))

    async def _expire(self, seconds: float) -> None:
        await asyncio.sleep(seconds)
        await self._api.jobs.delete(self.job, propagationPolicy="Foreground")
