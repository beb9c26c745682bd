"""The scheduler: it runs a session whenever something changes, and writes the outcome in Volcano's words."""

from __future__ import annotations

import asyncio
import time
from collections import Counter
from collections.abc import Awaitable, Iterator

from .amounts import Amounts, as_quantities, usage
from .client import Api, Json, Key, concerns_volcano, dig, key, merge_patch, now, uid
from .phases import ENDED
from .placement import Candidate, Gang, Session, histogram


class Scheduler:
    """Stands in for Volcano's scheduler, and for the default one too."""

    def __init__(self, api: Api) -> None:
        self._api = api
        self._recorded_before: set[tuple[str, ...]] = set()
        self._recorded: set[tuple[str, ...]] = set()
        self._needs: dict[Key, Amounts] = {}
        self._wake = api.on_demand(self._schedule)
        api.pods.handlers.append(self._pod_changed)
        for kind in (api.groups, api.queues, api.nodes, api.claims):
            kind.handlers.append(self._wake)

    def _pod_changed(self, old: Json | None, new: Json | None) -> None:
        if concerns_volcano(old, new):
            self._wake()
        if new and not old:
            self._needs[key(new)] = usage(new["spec"]) + Counter(pods=1000)
        elif old and not new:
            del self._needs[key(old)]

    async def _schedule(self) -> None:
        started = time.process_time()
        self._recorded_before, self._recorded = self._recorded, set()
        writes = list(self._writes(Session(self._api, self._needs)))
        # A session looks at every pod. Resting in proportion leaves most of the time to everything else.
        rest = asyncio.sleep(0.005 + 4 * (time.process_time() - started))
        for outcome in await asyncio.gather(*writes, rest, return_exceptions=True):
            if isinstance(outcome, Exception):
                raise outcome

    def _writes(self, outcome: Session) -> Iterator[Awaitable[object]]:
        for gang in outcome.gangs:
            summary = _summary(gang)
            yield from self._report(gang, summary)
            for member in gang.members:
                yield from self._bind_or_explain(member, summary, "volcano")
        for member in outcome.ungrouped:
            yield from self._bind_or_explain(member, "", "default-scheduler")
        for (_, name), queue in self._api.queues.objects.items():
            allocated = {"cpu": "0", "memory": "0"} | as_quantities(+outcome.allocated[name])
            if patch := merge_patch(dig(queue, "status", "allocated") or {}, allocated):
                yield self._api.queues.patch(queue, {"status": {"allocated": patch}}, "status")

    def _report(self, gang: Gang, summary: str) -> Iterator[Awaitable[object]]:
        group, phase, size = gang.group, _phase(gang), len(gang.members)
        if gang.refusal:
            self._record_once(group, "Normal", "Unschedulable", gang.refusal)
        if phase in ("Running", "Completed"):
            self._record_once(group, "Normal", "Scheduled", "pod group is ready")
        else:
            warning = f"{gang.count('Pending')}/{size} tasks in gang unschedulable: {summary}"
            self._record_once(group, "Warning", "Unschedulable", warning)
        old = group.get("status") or {}
        counts = {state.lower(): gang.count(state) for state in ("Running", *ENDED)}
        status: Json = {"phase": phase} | {name: count for name, count in counts.items() if count}
        conditions = old.get("conditions") or []
        if gang.members:
            condition = {"type": "Scheduled", "reason": "tasks in gang are ready to be scheduled"}
            if not gang.has_minimum():
                able = gang.count("Bound", "Running", "Succeeded") + sum(
                    bool(m.candidate) for m in gang.members
                )
                message = f"{gang.minimum - able}/{size} tasks in gang unschedulable: {summary}"
                condition = {"type": "Unschedulable", "reason": "NotEnoughResources", "message": message}
            # The one that holds now is kept last; the other stays True, as it does in Volcano.
            if not conditions or not condition.items() <= conditions[-1].items():
                others = [each for each in conditions if each["type"] != condition["type"]]
                conditions = [*others, condition | {"status": "True", "lastTransitionTime": now()}]
        if patch := merge_patch(old, status | ({"conditions": conditions} if conditions else {})):
            yield self._api.groups.patch(group, {"status": patch})

    def _bind_or_explain(
        self, member: Candidate, summary: str, scheduler: str
    ) -> Iterator[Awaitable[object]]:
        pod = member.pod
        if member.node and not pod["spec"].get("nodeName"):
            yield self._bind(pod, member.node, scheduler)
        elif member.state == "Pending" and not pod["spec"].get("schedulingGates"):
            reason, message = "Unschedulable", member.fit_error or summary
            if member.candidate:
                reason = "Schedulable"
                message = (
                    f"Pod {'/'.join(key(pod))} can possibly be assigned to {member.candidate}, "
                    "once minAvailable is satisfied"
                )
            condition = {"type": "PodScheduled", "status": "False", "reason": reason, "message": message}
            if not any(condition.items() <= each.items() for each in dig(pod, "status", "conditions") or []):
                self._api.record(pod, "Warning", "FailedScheduling", message, scheduler)
                conditions = [condition | {"lastTransitionTime": now()}]
                yield self._api.pods.patch(pod, {"status": {"conditions": conditions}}, "status")

    async def _bind(self, pod: Json, node: str, scheduler: str) -> None:
        pods = self._api.pods
        binding = {
            "apiVersion": "v1",
            "kind": "Binding",
            "metadata": {"name": key(pod)[1], "uid": uid(pod)},
            "target": {"kind": "Node", "name": node},
        }
        if await self._api.request("POST", pods.path(*key(pod), "binding"), binding, tolerate=(404, 409)):
            message = f"Successfully assigned {'/'.join(key(pod))} to {node}"
            self._api.record(pod, "Normal", "Scheduled", message, scheduler)
            await pods.until(lambda: not (latest := pods.current(pod)) or latest["spec"].get("nodeName"))

    def _record_once(self, group: Json, kind: str, reason: str, message: str) -> None:
        """Record an event, unless the last session did."""
        self._recorded.add(line := (uid(group), message))
        if line not in self._recorded_before:
            self._api.record(group, kind, reason, message, "volcano")


def _phase(gang: Gang) -> str:
    if gang.count("Running") and not gang.has_minimum():
        return "Unknown"
    scheduled = gang.count("Bound", "Running", *ENDED)
    if scheduled >= gang.minimum and (gang.members or gang.phase != "Pending"):
        return "Completed" if scheduled == gang.count(*ENDED) else "Running"
    return "Inqueue" if gang.phase == "Inqueue" else "Pending"


def _summary(gang: Gang) -> str:
    states = Counter(member.state for member in gang.members) + Counter(minAvailable=gang.minimum)
    text = f"pod group is {'ready' if gang.has_minimum() else 'not ready'}, {histogram(states)}"
    if pending := [member for member in gang.members if member.state == "Pending"]:
        verdicts = Counter("Schedulable" if member.candidate else "Unschedulable" for member in pending)
        text += f"; Pending: {histogram(verdicts)}"
    if first := next((member for member in pending if member.fit_error), None):
        text += f". Origin reason is {key(first.pod)[1]}: {first.fit_error}"
    return text
