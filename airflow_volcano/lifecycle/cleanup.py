"""Gives the hardware and the quota back: deletes a job, or makes sure that a kept one holds nothing."""

from __future__ import annotations

import asyncio
import math
import time
from collections.abc import Collection
from contextlib import suppress

from airflow_volcano.cluster.client import Client
from airflow_volcano.cluster.resources import CLAIMS, POD_GROUPS, PODS, Resource
from airflow_volcano.diagnosis.wording import some
from airflow_volcano.errors import (
    ConflictError,
    ForbiddenError,
    NotFoundError,
    NotInstalledError,
    StuckError,
    VolcanoError,
)
from airflow_volcano.kinds.pods import Pod
from airflow_volcano.lifecycle.jobs import live_pods, pods_of, read_job, request_change
from airflow_volcano.lifecycle.polling import rounds
from airflow_volcano.lifecycle.records import Emit, FailedCleanup, JobRef, Note, warning

#: How long pods may take to go, beyond their own grace period.
PODS_GO_SECONDS = 180
STOP_SECONDS = 60
RECHECK_SECONDS = 0.25
#: Kubernetes deletes 20 pods a second. Thousands of shards that have ended hold nothing meanwhile.
ENDED_SHARDS_SECONDS = 10
_BATCH_JOBS = Resource("batch/v1", "Job")


async def finish(
    client: Client,
    ref: JobRef,
    emit: Emit,
    *,
    delete: bool,
    succeeded: bool = False,
    lost_nodes: Collection[str] = (),
) -> bool:
    """Never raises, since a cleanup doesn't change a verdict. Tells whether it worked."""
    try:
        if not delete and (why := await bring_to_rest(client, ref, succeeded, lost_nodes)) is None:
            emit(Note(f"Kept {ref.title}. It holds no pods and no quota."))
            return True
        if not delete and why:
            emit(warning(f"Job {ref} can't be kept, since it would go on holding resources. {why}"))
        await remove(client, ref, lost_nodes, emit)
    except VolcanoError as error:
        advice = "`airflow-volcano sweep` finds what is left."
        emit(FailedCleanup(f"{ref.outline().title} may still hold resources. {error} {advice}"))
        return False
    rest = ", its pods and its PodGroup." if ref.pod_selector else ". It holds no quota any more."
    emit(Note(f"Removed {ref.title}{rest}"))
    return True


async def delete_job(client: Client, ref: JobRef) -> None:
    pods_first = ref.fixed_name and ref.workload.pods_go_first
    await client.delete(ref.resource, ref.namespace, ref.name, ref.uid, dependents_first=pods_first)


async def remove(
    client: Client,
    ref: JobRef,
    lost_nodes: Collection[str] = (),
    emit: Emit = lambda event: None,
    *,
    stop_pods: bool = True,
) -> None:
    """Delete a job, and wait until its pods and its PodGroup are gone."""
    if not ref.pod_selector:
        await _empty_group(client, ref, emit, stop_pods=stop_pods)
        return await delete_job(client, ref)
    await delete_job(client, ref)
    stranded = await _await_removal(client, ref, lost_nodes)
    # A controller that has yet to hear of the delete may still add a pod or a PodGroup.
    await asyncio.sleep(RECHECK_SECONDS)
    stranded |= await _await_removal(client, ref, lost_nodes)
    fates = {name: await _leave_or_force(client, ref, pod) for name, pod in sorted(stranded.items())}
    for fate in dict.fromkeys(fates.values()):
        names = some([name for name in fates if fates[name] == fate])
        emit(
            warning(
                f"Pods on a lost node were {fate}: {names}. If the node is only cut off, they may still run."
            )
        )
    return None


def awaited(pods: Collection[Pod], lost_nodes: Collection[str] = ()) -> list[Pod]:
    """Those that can be expected to go. A dead node deletes nothing."""
    now = time.time()
    return [pod for pod in pods if not (pod.node in lost_nodes or pod.stranded(now))]


def overdue(pods: Collection[Pod], spent: float) -> bool:
    """Whether to stop waiting. A pod may use its whole grace period to save its work."""
    grace_ends = max((pod.delete_by or 0 for pod in pods), default=0)
    return spent > PODS_GO_SECONDS and time.time() > grace_ends + PODS_GO_SECONDS / 2


async def bring_to_rest(
    client: Client, ref: JobRef, succeeded: bool, lost_nodes: Collection[str]
) -> str | None:
    """Stop a job's pods and free its quota. Returns why that can't be done: nothing, if the job is gone."""
    asked = -10.0
    try:
        async for spent in rounds(math.inf):
            if (job := await read_job(client, ref)) is None:
                return ""
            if job.why_not_keepable:
                return job.why_not_keepable
            live = await pods_of(client, ref, only_live=True)
            leaving = awaited(live, lost_nodes)
            # A job that waits only for pods on a dead node is as much at rest as it will ever be.
            if not leaving and (job.at_rest or (live and job.destination())):
                await _release_groups(client, ref, empty=job.recreates_group)
                return None
            if overdue(leaving, spent) or (
                spent > STOP_SECONDS and not any(pod.deleted_at for pod in leaving)
            ):
                break
            if spent - asked >= 10 and not job.destination():
                asked = spent
                if not job.at_rest:
                    await request_change(client, ref, job.stop(succeeded=succeeded))
                elif spent >= 10:
                    # Volcano sometimes forgets a pod of a job that has failed.
                    for pod in live:
                        await client.delete(PODS, ref.namespace, pod.name, pod.uid)
            if job.restarting and live and not any(pod.node for pod in leaving) and len(leaving) < len(live):
                return "Its restart is stuck on a lost node."
    except (ForbiddenError, NotInstalledError) as error:
        return str(error)
    return "Its controller did not stop its pods."


async def _await_removal(client: Client, ref: JobRef, lost_nodes: Collection[str]) -> dict[str, Pod]:
    """Wait for a deleted job's pods to go, then delete its PodGroups. Returns the pods on lost nodes."""
    stranded: dict[str, Pod] = {}
    async for spent in rounds(math.inf, longest_pause=1):
        held = (ref.workload.has_finalizer or ref.fixed_name) and await read_job(client, ref)
        only_live = ref.workload.pods_stand_alone and spent > ENDED_SHARDS_SECONDS
        pods = await pods_of(client, ref, only_live=only_live)
        left = awaited(pods, lost_nodes)
        going = {pod.uid for pod in left}
        for pod in (pod for pod in pods if pod.uid not in going):
            stranded[pod.name] = pod
            if ref.fixed_name:
                await delete_by_force(client, ref.namespace, pod)
        if not (left or held):
            await _release_groups(client, ref)
            return stranded
        if overdue(left, spent):
            break
    if not left:
        raise VolcanoError("It was deleted, but its finalizer holds it. Is its controller running?")
    raise StuckError(f"It was deleted, but {left[0].name} is still there, on node {left[0].node or 'none'}.")


async def _leave_or_force(client: Client, ref: JobRef, pod: Pod) -> str:
    """A volume stays attached to a lost node while a pod there seems to run. Returns the pod's fate."""
    if ref.fixed_name:
        return "deleted by force, to free the name"
    if not any([await _is_for_one_node(client, ref.namespace, claim) for claim in pod.claims]):
        return "not waited for"
    try:
        await delete_by_force(client, ref.namespace, pod)
    except ForbiddenError:
        return "left with their volumes, which no other node can mount, for lack of the right to delete pods"
    return "deleted by force, to free their volumes"


async def _is_for_one_node(client: Client, namespace: str, claim: str) -> bool:
    try:
        found = await client.get(CLAIMS, namespace, claim)
    except ForbiddenError:
        return True  # Most are.
    return found is not None and not any(
        mode.endswith("Many") for mode in found["spec"].get("accessModes", ())
    )


async def delete_by_force(client: Client, namespace: str, pod: Pod) -> None:
    body = {"gracePeriodSeconds": 0, "preconditions": {"uid": pod.uid}}
    with suppress(NotFoundError, ConflictError):
        await client.request("DELETE", PODS, namespace, pod.name, body=body)


async def _empty_group(client: Client, ref: JobRef, emit: Emit, *, stop_pods: bool) -> None:
    """A group owns no pod, so each is deleted by itself. It goes last: its pods count against its queue."""
    async for spent in rounds(math.inf):
        listed = [raw for raw in await live_pods(client, ref.namespace) if Pod.of(raw).group == ref.name]
        if not (left := awaited(list(map(Pod.of, listed)))):
            return
        if overdue(left, spent):
            raise StuckError(
                f"PodGroup {ref} stays, since it has live pods: {some([pod.name for pod in left])}. "
                "Once they have ended, `airflow-volcano sweep --delete` gives its quota back."
            )
        for pod in (
            raw["metadata"] for raw in listed if stop_pods and not raw["metadata"].get("deletionTimestamp")
        ):
            emit(warning(f"Pod {pod['name']} still runs although its task has ended. Deleting it."))
            # A Kubernetes Job would replace the pod.
            for owner in (o for o in pod.get("ownerReferences") or () if Resource.of(o) == _BATCH_JOBS):
                await client.delete(_BATCH_JOBS, ref.namespace, owner["name"], owner["uid"])
            await client.delete(PODS, ref.namespace, pod["name"], pod["uid"])


async def _release_groups(client: Client, ref: JobRef, *, empty: bool = False) -> None:
    """Delete the job's PodGroups or, with `empty`, leave them asking for nothing."""
    for name in ref.outline().group_names:
        for group in await client.list(POD_GROUPS, ref.namespace, fieldSelector=f"metadata.name={name}"):
            meta = group["metadata"]
            if all(owner["uid"] != ref.uid for owner in meta.get("ownerReferences") or ()):
                continue
            if empty:
                nothing = {"metadata": {"uid": meta["uid"]}, "spec": {"minResources": None}}
                await client.patch(POD_GROUPS, ref.namespace, name, nothing)
            else:
                await client.delete(POD_GROUPS, ref.namespace, name, meta["uid"])
