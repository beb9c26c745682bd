"""Makes sure that a task instance has exactly one job: adopts an earlier try's, or replaces it."""

from __future__ import annotations

import asyncio
import math
import time
from collections.abc import Collection
from contextlib import suppress

from airflow_volcano.cluster.client import Client, Obj
from airflow_volcano.cluster.resources import PODS, Resource
from airflow_volcano.errors import (
    ConflictError,
    ForbiddenError,
    NameTakenError,
    RefusedError,
    StuckError,
    VolcanoError,
)
from airflow_volcano.kinds.job import Job, Tolerance, annotations_of
from airflow_volcano.kinds.pods import Pod
from airflow_volcano.kinds.registry import kind_in
from airflow_volcano.lifecycle.cleanup import awaited, delete_job, overdue, remove
from airflow_volcano.lifecycle.history import JobRecord
from airflow_volcano.lifecycle.jobs import ADOPTED_BY, LIVE, annotate, read_job, read_roster
from airflow_volcano.lifecycle.polling import rounds
from airflow_volcano.lifecycle.records import Emit, JobRef, Note, warning
from airflow_volcano.lifecycle.run import companions, sizing
from airflow_volcano.lifecycle.run.done_shards import DoneShards
from airflow_volcano.lifecycle.run.preflight import check_priority_classes, check_queue
from airflow_volcano.lifecycle.sweep.orphans import ON_FINISH, OUTLIVES_TASK, same_task_instance
from airflow_volcano.spec.bundle import Bundle
from airflow_volcano.spec.identity import Identity, SpecMatch
from airflow_volcano.timeouts import within

#: How long a retry waits for the moment to mark a job as its own.
MARK_SECONDS = 60
_SAME_KEY = (
    "has this task's key, but is a copy of its job, or was submitted by a copy of this Airflow. "
    "It is left alone. If both keep checkpoints under that key, they share them."
)
_NOT_THE_SAME = {
    SpecMatch.DIFFERENT: (
        "The task's arguments have changed since this job was submitted, and the job keeps the old ones. "
        "For a new job with today's arguments, clear the task."
    ),
    SpecMatch.UNKNOWN: (
        "Its spec hash has the format of another release of this provider, so it can't be compared with "
        "today's arguments. If you have changed them and want a new job, clear the task."
    ),
}


class Submitter:
    """Creates one job, or adopts the one that an earlier try left."""

    def __init__(
        self,
        client: Client,
        bundle: Bundle,
        tolerance: Tolerance,
        emit: Emit,
        lost_nodes: Collection[str] = (),
    ) -> None:
        self._annotations = annotations_of(bundle.job)
        identity = Identity.from_annotations(self._annotations)
        assert identity, "the bundle is stamped"
        self._client, self._bundle, self._identity = client, bundle, identity
        self._tolerance, self._emit, self._lost_nodes = tolerance, emit, lost_nodes
        self._kind = kind_in([bundle.job])
        self._resource = Resource.of(bundle.job)
        self._namespace: str = bundle.job["metadata"]["namespace"]
        self._began = time.time()
        #: Jobs that bear this task instance's key and are not its own.
        self._strangers: list[Job] = []
        self._shards = DoneShards(client, bundle, emit, lost_nodes)
        self._creating: asyncio.Task[JobRef] | None = None
        self.ref: JobRef | None = None
        #: The nodes that the job is kept off.
        self.avoided: tuple[str, ...] = ()
        #: The server's copy of the job.
        self.job: Obj = {}

    async def run(self) -> JobRef:
        try:
            return await self._submit()
        except VolcanoError:
            # Even a create that was refused may be the repeat of one that got through. An adopted job stays.
            if self._creating:
                try:
                    for ref in await self.ours(with_records=False):
                        await remove(self._client, ref)
                except VolcanoError as error:
                    self._emit(warning(f"The job may have been created, and could not be removed. {error}"))
            raise

    async def _submit(self) -> JobRef:
        for note in self._bundle.notes:
            self._emit(Note(note))
        adopted = await self._settle_with_earlier_tries()
        if adopted is None:
            await self._wait_for_old_pods()
            newcomers = await companions.create_lasting(self._client, self._bundle, self._emit)
            await check_priority_classes(self._client, self._bundle.job, self._kind.priority_keys)
            job = self._kind.unsent(self._bundle.job)
            if not job.queue_is_checked:
                await check_queue(self._client, job.queue)
            await sizing.complete(self._client, self._bundle, self._emit)
            self._shards.prepare_job()
            # A kill must learn the UID, so it doesn't interrupt the create.
            self._creating = asyncio.create_task(self._create(newcomers))
            ref = self.ref = await asyncio.shield(self._creating)
            self._emit(Note(f"Submitted job {ref} (uid {ref.uid}) to {await self._client.title()}."))
        else:
            ref = self.ref = adopted
            self.job = await self._client.get(self._resource, self._namespace, ref.name) or self._bundle.job
        await self._shards.hand_over(None if adopted else ref)
        await companions.create_owned(self._client, self._bundle, ref, self._emit)
        return ref

    async def withdraw(self) -> None:
        """Delete the job, however far `run` got before it was cancelled."""
        if self.ref is None and self._creating:
            with suppress(VolcanoError, asyncio.TimeoutError):
                self.ref = await within(3.5, self._creating)
        for ref in await self.ours(with_records=False):
            await delete_job(self._client, ref)

    async def ours(self, *, with_records: bool = True) -> list[JobRef]:
        """A record is an earlier job that holds nothing, and tells a later try which shards are done."""
        if self.ref:
            return [self.ref]
        found = ((ref, job) for ref, job in await self._tries() if not self._is_later(job))
        return [ref for ref, job in found if with_records or not (job.shards and job.at_rest and job.has_run)]

    async def _tries(self) -> list[tuple[JobRef, Job]]:
        listed = await self._client.list(
            self._resource, self._namespace, labelSelector=self._identity.selector
        )
        jobs = [(JobRef.of(raw), self._kind.of(raw)) for raw in listed]
        self._strangers = [job for _, job in jobs if not same_task_instance(job, self._identity)]
        return [(ref, job) for ref, job in jobs if job not in self._strangers]

    def _is_later(self, job: Job) -> bool:
        """A later try that is older than we are belongs to a DAG run that was deleted and made again."""
        theirs = Identity.from_annotations(job.annotations)
        later = theirs is not None and theirs.try_number > self._identity.try_number
        return later and (job.created_at or 0) + 1 > self._began

    async def earlier_job(self) -> Job | None:
        """The job that `run` would adopt, or go on from. Any other of an earlier try is removed."""
        if (ref := await self._settle_with_earlier_tries(adopt=False)) is None:
            await self._wait_for_old_pods()
        ref = ref or next(iter(self._shards.records), None)
        return await read_job(self._client, ref) if ref else None

    async def _settle_with_earlier_tries(self, *, adopt: bool = True) -> JobRef | None:
        adopted = None
        for ref, job in await self._tries():
            if self._is_later(job):
                raise VolcanoError(f"A later try of this task has already submitted job {ref}.")
            cleared = self._reason_to_start_afresh(job)
            if why := "another job is adopted" if adopted else cleared or await self._failure_of(ref, job):
                if job.shards and not (adopted or cleared):
                    await self._shards.take_from(ref, job, compare=adopt)
                if ref in self._shards.records:
                    continue
                self._emit(Note(f"Removing job {ref} of an earlier try first: {why}."))
                try:
                    await remove(self._client, ref, self._lost_nodes, self._emit)
                except StuckError as error:
                    self._emit(warning(f"Job {ref} is slow to go. {error}"))
                continue
            adopted = ref
            if not adopt:
                continue
            where = f"from an earlier try, on {await self._client.title()}"
            self._emit(Note(f"Adopted job {ref} (uid {ref.uid}) {where}. It is {job.phase}."))
            if text := _NOT_THE_SAME.get(SpecMatch.of(job.annotations, self._annotations)):
                self._emit(warning(text))
            await self._mark_as_adopted(ref, job)
        for job in self._strangers:
            self._emit(warning(f"{job.title} {_SAME_KEY}"))
        return adopted

    async def _mark_as_adopted(self, ref: JobRef, job: Job) -> None:
        try:
            async for _ in rounds(MARK_SECONDS):
                if await annotate(self._client, ref, {ADOPTED_BY: str(self._identity.try_number)}):
                    break
            for name in (ON_FINISH, OUTLIVES_TASK):
                if (wanted := self._annotations.get(name)) != job.annotations.get(name):
                    await annotate(self._client, ref, {name: wanted})
        except ForbiddenError as error:
            self._emit(warning(f"An earlier try that is still alive won't know to let go of it. {error}"))

    def _reason_to_start_afresh(self, job: Job) -> str | None:
        """Changed arguments are no reason: a template may give a new token, and the job be a week old."""
        ours, theirs = self._identity, Identity.from_annotations(job.annotations)
        if theirs is None or theirs.max_tries != ours.max_tries:
            return "the task was cleared"
        if theirs.max_tries < theirs.try_number < ours.try_number:
            return "the task was cleared, since that try had no retry left"
        if theirs.try_number >= ours.try_number and theirs != ours:
            return "it is from an earlier DAG run with the same id"
        return None

    async def _failure_of(self, ref: JobRef, job: Job) -> str | None:
        verdict = JobRecord.read(job).verdict or job.judge(
            await read_roster(self._client, ref, job), self._tolerance
        )
        if verdict and not verdict.succeeded:
            return f"it {verdict.summary}"
        return "it is being stopped" if job.deleting or job.failing else None

    async def _wait_for_old_pods(self) -> None:
        """A job is gone at once. Its pods may still be writing the checkpoint that ours will read."""
        async for spent in rounds(math.inf):
            listed = await self._client.list(
                PODS, self._namespace, labelSelector=self._identity.selector, fieldSelector=LIVE
            )
            strangers = {job.name for job in self._strangers}
            ours = (
                raw for raw in listed if raw["metadata"]["labels"].get(self._kind.pod_label) not in strangers
            )
            if not (live := awaited(list(map(Pod.of, ours)), self._lost_nodes)):
                return
            if overdue(live, math.inf if all(pod.deleted_at for pod in live) else spent):
                break
        self._emit(
            warning(
                f"Pod {live[0].name} of an earlier try does not end, on node {live[0].node}. "
                "The job is submitted all the same."
            )
        )

    async def _create(self, newcomers: Collection[str]) -> JobRef:
        name = self._bundle.job["metadata"]["name"]
        async for spent in rounds(30):
            try:
                self.job = await self._client.create(self._bundle.job)
                return JobRef.of(self.job)
            except RefusedError as error:
                # Admission hears of a new queue or runtime a moment after we do.
                if spent > 10 or not any(word.lower() in str(error).lower() for word in newcomers):
                    raise
            except ConflictError:
                # Ours, if the reply to an earlier attempt was lost.
                if holder := await self._client.get(self._resource, self._namespace, name):
                    if Identity.from_annotations(annotations_of(holder)) == self._identity:
                        self.job = holder
                        return JobRef.of(holder)
                    break
        raise NameTakenError(
            f"Job {self._namespace}/{name} exists and is not this task's, so it was left alone. "
            "Wait for it to go, or set unique_name=True and stop spelling the name in the manifest."
        )
