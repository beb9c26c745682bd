"""Single reads and changes of one job, of any kind."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from airflow_volcano.cluster.client import Client, Obj
from airflow_volcano.cluster.resources import COMMANDS, PODS, Resource
from airflow_volcano.errors import ForbiddenError, NotInstalledError
from airflow_volcano.kinds.job import Change, Job
from airflow_volcano.kinds.pods import Pod, seconds
from airflow_volcano.kinds.registry import kinds_to_search
from airflow_volcano.kinds.roster import Roster
from airflow_volcano.lifecycle.history import JobRecord
from airflow_volcano.lifecycle.records import JobRef, Rules
from airflow_volcano.spec.identity import PREFIX

#: The try that took the job over. An earlier try that is still alive must let go of it.
ADOPTED_BY = "adopted-by-try"
#: Selects the pods that have not ended.
LIVE = "status.phase!=Succeeded,status.phase!=Failed"


async def find_job(client: Client, namespace: str, name: str, kind: str | None = None) -> Obj | None:
    """Without a kind, the first that has a job of this name. The cluster need serve only the first."""
    for position, each in enumerate(kinds_to_search(kind)):
        try:
            if raw := await client.get(Resource(each.api_version, each.kind), namespace, name):
                return raw
        except (ForbiddenError, NotInstalledError):
            if position == 0:
                raise
    return None


async def read_job(client: Client, ref: JobRef) -> Job | None:
    raw = await client.get(ref.resource, ref.namespace, ref.name)
    return ref.workload.of(raw) if raw and raw["metadata"]["uid"] == ref.uid else None


async def pods_of(client: Client, ref: JobRef, *, only_live: bool = False) -> list[Pod]:
    query, job = {"fieldSelector": LIVE} if only_live else {}, ref.outline()
    pages = client.pages(PODS, ref.namespace, labelSelector=ref.pod_selector, **query)
    return [pod async for page in pages for pod in map(job.read_pod, page["items"] or ()) if job.owns(pod)]


async def live_pods(client: Client, namespace: str | None) -> list[Obj]:
    """Those that wait for a node or are being deleted count as well."""
    return await client.list(PODS, namespace, fieldSelector=LIVE)


async def read_roster(client: Client, ref: JobRef, job: Job) -> Roster:
    roster, record = Roster(), JobRecord.read(job)
    for pod in await pods_of(client, ref):
        roster.observe(pod)
    if record.culprit:
        roster.remember(record.culprit)
    roster.finished |= record.finished_shards
    return roster


async def annotate(client: Client, ref: JobRef, values: Mapping[str, str | None], version: str = "") -> bool:
    """False if the job must not be written to just now. With a `version`, it must not have changed since."""
    unsafe = ref.workload.submitting_phases
    if unsafe and (job := await read_job(client, ref)) and job.phase in unsafe:
        return False
    annotations = {PREFIX + name: text for name, text in values.items()}
    await _patch(
        client,
        ref,
        {"metadata": {"annotations": annotations, **({"resourceVersion": version} if version else {})}},
    )
    return True


async def request_change(client: Client, ref: JobRef, change: Change) -> None:
    """Volcano sends no reply, and drops a command that comes during a restart: check the phase afterwards."""
    if change.patch:
        return await _patch(client, ref, change.patch, change.part)
    metadata = {
        "generateName": f"{ref.name[:40].rstrip('-.')}-{change.command.lower()}-",
        "namespace": ref.namespace,
        "ownerReferences": [owner_reference(ref)],
    }
    body = {"apiVersion": COMMANDS.api_version, "kind": "Command", "metadata": metadata}
    await client.create({**body, "action": change.command, "target": owner_reference(ref)})
    return None


def last_change(raw: Obj) -> float:
    """When a job or a PodGroup last changed its phase. For a job that has ended, that is its end."""
    status = raw.get("status") or {}
    # The scheduler renews a PodGroup's Unschedulable condition for as long as the group leaks.
    conditions = (each for each in status.get("conditions") or () if each.get("type") != "Unschedulable")
    steps = (step.get("lastTransitionTime") for step in (status.get("state") or {}, *conditions))
    ends = status.get("endTime"), status.get("terminationTime")
    return max(seconds(time) or 0 for time in (raw["metadata"].get("creationTimestamp"), *ends, *steps))


def owner_reference(ref: JobRef) -> Obj:
    return {
        "apiVersion": ref.resource.api_version,
        "kind": ref.resource.kind,
        "name": ref.name,
        "uid": ref.uid,
    }


def superseded(job: Job, rules: Rules) -> bool:
    holder = job.annotations.get(ADOPTED_BY, "")
    return rules.owns_job and holder.isdigit() and 0 < rules.try_number < int(holder)


async def _patch(client: Client, ref: JobRef, patch: Mapping[str, Any], part: str | None = None) -> None:
    """Patch this very job: the UID makes the server refuse a namesake."""
    body = {**patch, "metadata": {**patch.get("metadata", {}), "uid": ref.uid}}
    await client.patch(ref.resource, ref.namespace, ref.name, body, part)
