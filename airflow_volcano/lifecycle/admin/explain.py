"""A diagnosis of a job as it is now, from plain reads."""

from __future__ import annotations

import time
from contextlib import suppress

from airflow_volcano.cluster.resources import EVENTS, QUEUES, Resource
from airflow_volcano.cluster.shared import SharedClient
from airflow_volcano.diagnosis.blame import witnesses
from airflow_volcano.diagnosis.evidence import ClusterState, Event, PodGroup, Queue, Snapshot
from airflow_volcano.diagnosis.failure import why_failed
from airflow_volcano.diagnosis.line import CODES_IN_LINE, Line, QueuePosition
from airflow_volcano.diagnosis.waiting import why_waiting
from airflow_volcano.diagnosis.wording import duration
from airflow_volcano.errors import ForbiddenError, NotFoundError, NotInstalledError
from airflow_volcano.kinds.job import Tolerance
from airflow_volcano.kinds.registry import kinds_to_search
from airflow_volcano.lifecycle.follow.cluster_state import read_cluster_state, read_priorities
from airflow_volcano.lifecycle.follow.summary import status_of
from airflow_volcano.lifecycle.history import JobRecord
from airflow_volcano.lifecycle.jobs import read_job, read_roster
from airflow_volcano.lifecycle.logs.last_lines import LastLines
from airflow_volcano.lifecycle.records import JobRef
from airflow_volcano.spec.names import label_value
from airflow_volcano.spec.quoting import quoted


async def jobs_of_task(
    client: SharedClient, namespace: str, dag_id: str, task_id: str, kind: str | None
) -> list[JobRef]:
    """Of every run, the newest first."""
    selector, refs = f"dag_id={label_value(dag_id)},task_id={label_value(task_id)}", list[JobRef]()
    for position, each in enumerate(kinds_to_search(kind)):
        try:
            listed = await client.list(
                Resource(each.api_version, each.kind), namespace, labelSelector=selector
            )
            refs += map(JobRef.of, listed)
        except (ForbiddenError, NotInstalledError):
            if position == 0:
                raise
    if not refs:
        raise NotFoundError(
            f"Task {quoted(task_id)} of DAG {quoted(dag_id)} has no job in namespace {namespace}.", 404
        )
    return sorted(refs, key=lambda ref: ref.created or "", reverse=True)


async def explain(client: SharedClient, ref: JobRef) -> str:
    if (job := await read_job(client, ref)) is None:
        raise NotFoundError(f"Job {ref} is gone.", 404)
    roster, around = await read_roster(client, ref, job), await read_cluster_state(client, ref.namespace)
    groups = (g for g in around.groups or () if g.namespace == ref.namespace and g.name in job.group_names)
    queue, events = None, []
    with suppress(ForbiddenError):
        queue = Queue.of(raw) if (raw := await client.get(QUEUES, None, job.queue)) else None
    with suppress(ForbiddenError):
        events = list(filter(None, map(Event.of, await client.list(EVENTS, ref.namespace))))
    snapshot = Snapshot(job, roster, next(groups, None), queue, events, time.time())

    # A job that we stopped may have been resumed by hand since.
    record = JobRecord.read(job) if job.at_rest or job.failing or job.rounds else JobRecord()
    verdict = record.verdict or job.judge(roster, Tolerance())
    if record.report:
        story = record.report
        if record.held_until and record.held_until > snapshot.now:
            story += f"\nIts pods are held for {duration(record.held_until - snapshot.now)} more."
    elif verdict and verdict.code != "completed":
        last_lines = await LastLines(client, ref.namespace, ()).of(witnesses(roster))
        story = str(why_failed(snapshot, verdict, last_lines).cause)
    else:
        cause = why_waiting(snapshot, around)
        story = str(cause or "Nothing is wrong with it.")
        in_line = snapshot.group if cause and cause.code in CODES_IN_LINE else None
        if in_line and (place := await _place(client, in_line, around)):
            story += f"\n{place}"
    return f"{status_of(job, roster)[1]}\n{story}"


async def _place(client: SharedClient, own: PodGroup, around: ClusterState) -> QueuePosition | None:
    groups = [group for group in around.groups or () if group.queue == own.queue]
    priorities = await read_priorities(client, {g.priority_class for g in groups if g.waits} - {""})
    return Line(own.queue, groups, priorities, around.only_namespace).place_of(own.uid)
