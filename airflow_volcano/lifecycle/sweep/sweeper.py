"""Reads the cluster for what may have been left behind, and deletes what the decisions let go."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Sequence
from dataclasses import replace

from airflow_volcano.cluster.client import Client, Obj
from airflow_volcano.cluster.discovery import is_installed
from airflow_volcano.cluster.resources import JOBS, POD_GROUPS, Resource
from airflow_volcano.cluster.shared import SharedClient
from airflow_volcano.errors import ForbiddenError, NotInstalledError, VolcanoError
from airflow_volcano.kinds.job import Job
from airflow_volcano.kinds.podgroup.job import BareGroup
from airflow_volcano.kinds.pods import Pod
from airflow_volcano.kinds.registry import JOB_KINDS, kind_named
from airflow_volcano.lifecycle.cleanup import delete_job, remove
from airflow_volcano.lifecycle.follow.job_watch import job_topic
from airflow_volcano.lifecycle.jobs import live_pods, read_job
from airflow_volcano.lifecycle.records import Emit, JobRef, warning
from airflow_volcano.lifecycle.sweep.leftovers import Inventory, Leftover, Tasks
from airflow_volcano.lifecycle.sweep.orphans import TaskStatus, Unknown, judge, submitter_of
from airflow_volcano.spec.identity import BARE_GROUP, INSTANCE
from airflow_volcano.spec.names import label_value


async def take_inventory(client: Client, namespace: str | None, instance: str, emit: Emit) -> Inventory:
    jobs: list[Obj] = []
    for kind in JOB_KINDS:
        resource = Resource(kind.api_version, kind.kind)
        try:
            jobs += await client.list(
                resource, namespace, labelSelector=f"{INSTANCE}={label_value(instance)}"
            )
        except (ForbiddenError, NotInstalledError) as error:
            if resource == JOBS:
                raise
            # RBAC answers before the server looks whether it has the kind at all.
            if isinstance(error, ForbiddenError) and await is_installed(client, resource):
                emit(warning(f"Listing {resource} is forbidden, so none of them is swept."))
    groups = await client.list(POD_GROUPS, namespace)
    inventory = Inventory(instance, time.time(), jobs, groups, await live_pods(client, namespace))
    owners: dict[str, Obj | Unknown | None] = {raw["metadata"]["uid"]: raw for raw in jobs}
    for group in inventory.idle_groups:
        for reference in (group["metadata"].get("ownerReferences") or ())[:1]:
            if reference["uid"] not in owners:
                owners[reference["uid"]] = await _owner(client, group["metadata"]["namespace"], reference)
    return replace(inventory, owners=owners)


async def unfollowed(client: SharedClient, kind: str, namespace: str, instance: str) -> list[Job]:
    """The tasks' jobs of one kind that nobody in this process follows, and their groups."""
    ours, workload = f"{INSTANCE}={label_value(instance)}", kind_named(kind)
    groups = await client.list(POD_GROUPS, namespace, labelSelector=f"{ours},{BARE_GROUP}")
    jobs: list[Job] = list(map(BareGroup.of, groups))
    if workload is not BareGroup:
        topic = job_topic(workload, namespace)
        if watch := client.current_watch(topic):
            jobs += watch.unclaimed()
        else:
            jobs += map(workload.of, await client.list(topic.resource, namespace, labelSelector=ours))
    return [job for job in jobs if (task := submitter_of(job)) and task.dag_id and task.instance == instance]


async def delete_orphan(client: Client, job: Job, task: TaskStatus | Unknown) -> bool:
    """Without waiting for its pods to go. False if it has to stay after all."""
    if not await _stands_as_before(client, job, task):
        return False
    if isinstance(job, BareGroup) and any(map(job.owns, map(Pod.of, await live_pods(client, job.namespace)))):
        return False
    await delete_job(client, _ref_of(job))
    return True


async def carry_out(
    client: Client, inventory: Inventory, tasks: Tasks, findings: Sequence[Leftover]
) -> list[Leftover]:
    """Delete what can go. One failure doesn't stop the rest."""
    refs = {ref.uid: ref for ref in map(JobRef.of, inventory.jobs)}
    namespaces = {f.namespace for f in findings if f.kind == "PodGroup" and f.action == "would delete"}
    # Asking Airflow took time, in which a group may have got pods.
    in_use = {(each, Pod.of(raw).group) for each in namespaces for raw in await live_pods(client, each)}

    async def settle(finding: Leftover) -> Leftover:
        if finding.action != "would delete":
            return finding
        try:
            if finding.uid in refs:
                job, _ = inventory.submitted[finding.uid]
                if job.uid in tasks and not await _stands_as_before(client, job, tasks[job.uid]):
                    return replace(finding, action="left", reason="It has just changed, or gone.")
                await remove(client, refs[finding.uid])
            elif (finding.namespace, finding.name) in in_use:
                return replace(finding, action="left", reason="It has just got a pod.")
            else:
                await client.delete(POD_GROUPS, finding.namespace, finding.name, finding.uid)
        except VolcanoError as error:
            return replace(finding, action="failed", reason=f"{finding.reason} {error}")
        return replace(finding, action="deleted")

    return await asyncio.gather(*map(settle, findings))


async def _stands_as_before(client: Client, job: Job, task: TaskStatus | Unknown) -> bool:
    """The job was read before Airflow was asked. The last thing its task did may have been to keep it."""
    now = await read_job(client, _ref_of(job))
    return now is not None and judge(now, task).disposition is judge(job, task).disposition


def _ref_of(job: Job) -> JobRef:
    return JobRef(
        job.namespace, job.name, job.uid, job.kind_name(), fixed_name="fixed-name" in job.annotations
    )


async def _owner(client: Client, namespace: str, reference: Obj) -> Obj | Unknown | None:
    try:
        raw = await client.get(Resource.of(reference), namespace, reference["name"])
    except (ForbiddenError, NotInstalledError):
        return Unknown(f"That takes the right to get {Resource.of(reference)}, and a server that has them.")
    return raw if raw and raw["metadata"]["uid"] == reference["uid"] else None
