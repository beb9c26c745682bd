"""Replaces a try's job by a new one, which keeps its claims and companions and stays off its bad nodes."""

from __future__ import annotations

import asyncio
from contextlib import suppress

from airflow_volcano.cluster.client import Client, Obj
from airflow_volcano.cluster.resources import CLAIMS, Resource
from airflow_volcano.cluster.shared import SharedClient
from airflow_volcano.diagnosis import avoidance
from airflow_volcano.diagnosis.wording import some
from airflow_volcano.errors import ForbiddenError, StuckError, VolcanoError
from airflow_volcano.kinds.job import annotations_of
from airflow_volcano.lifecycle.cleanup import delete_job, remove
from airflow_volcano.lifecycle.follow.cluster_state import read_cluster_state
from airflow_volcano.lifecycle.jobs import superseded
from airflow_volcano.lifecycle.records import Emit, JobRef, Note, Rules, warning
from airflow_volcano.lifecycle.recovery import allowed_again
from airflow_volcano.lifecycle.run.companions import set_owner
from airflow_volcano.lifecycle.run.submit import Submitter
from airflow_volcano.spec.bundle import OWNED, Bundle
from airflow_volcano.spec.identity import SpecMatch
from airflow_volcano.spec.pods.node_rules import avoid_nodes


class Replacer(Submitter):
    """Submits the job of a recovery. Between the two jobs, what they share has no owner."""

    def __init__(
        self, client: SharedClient, bundle: Bundle, rules: Rules, emit: Emit, old: JobRef | None
    ) -> None:
        """`old` is None if it was in another cluster or namespace, and has been removed."""
        super().__init__(client, bundle, rules.tolerance, emit, _lost_nodes(rules))
        self.avoided = rules.avoided
        self._shared, self._rules, self._old = client, rules, old
        self._unowned: list[Obj] = []
        self._shards.go_on_from(rules.history[-1].shards)

    async def run(self) -> JobRef:
        try:
            await self._avoid_bad_nodes()
            if self._old:
                await self._take_from_old_job(self._old)
                # One with shards stays as their record, like the job of an earlier try.
                if not self._rules.history[-1].shards:
                    await remove_replaced(self._client, self._old, self._rules, self._emit)
            ref = await super().run()
            for obj in self._unowned:
                await set_owner(self._client, obj, ref)
        except VolcanoError:
            await self._delete_unowned(keep_claims=not self._rules.deletes(succeeded=False))
            raise
        self._unowned = []
        return ref

    async def withdraw(self) -> None:
        old = [delete_job(self._client, self._old)] if self._old else []
        await asyncio.gather(super().withdraw(), *old, self._delete_unowned())

    async def _delete_unowned(self, *, keep_claims: bool = False) -> None:
        for obj in self._unowned:
            name = obj["metadata"]["name"]
            if keep_claims and Resource.of(obj) == CLAIMS:
                self._emit(warning(f"Claim {name} is kept, with no job to own it."))
                continue
            try:
                await self._client.delete(Resource.of(obj), self._namespace, name, obj["metadata"]["uid"])
            except VolcanoError as error:
                self._emit(warning(f"{obj['kind']} {name} is left with no job to own it: delete it. {error}"))

    async def _avoid_bad_nodes(self) -> None:
        if not self.avoided:
            return
        bundle, cluster = self._bundle, await read_cluster_state(self._shared, self._namespace)
        job, pods = self._kind.unsent(bundle.job), self._kind.pod_specs(bundle)
        choice = avoidance.choose(self.avoided, job, pods, cluster.nodes)
        for node in choice.needed:
            self._emit(warning(allowed_again(node)))
        if closed := [node for node in self.avoided if node not in (*choice.avoided, *choice.needed)]:
            self._emit(
                Note(f"The new job needs no rule against node {some(closed, 10)}, which can't take it.")
            )
        self.avoided = choice.avoided
        if self.avoided:
            self._emit(Note(f"The new job stays off node {some(self.avoided, 10)}."))
            for position, template in enumerate(self._kind.pod_templates(bundle.job)):
                avoid_nodes(template, self.avoided, bundle.inherited[position] if bundle.inherited else {})

    async def _take_from_old_job(self, old: JobRef) -> None:
        """Kubernetes would delete these with the job that owns them."""
        raw = await self._client.get(old.resource, old.namespace, old.name)
        if raw is None or raw["metadata"]["uid"] != old.uid:
            self._emit(warning(f"Job {old} is gone already. A claim that was made for it went with it."))
            return
        if superseded(old.workload.of(raw), self._rules):
            raise VolcanoError(f"A later try of this task has taken job {old} over.")
        is_same_choice = old.workload.of(raw).fallback == self._rules.alternative
        if is_same_choice and SpecMatch.of(annotations_of(raw), self._annotations) is SpecMatch.DIFFERENT:
            self._emit(
                warning("The task's arguments have changed since its last job. The new job has today's.")
            )
        for name in self._kind.reuse_claims(self._bundle.job, raw):
            await self._disown(CLAIMS, name, old)
        for obj in (obj for obj in self._bundle.companions if obj["kind"] in OWNED):
            # Without the right to change it, it is made again from the manifest.
            with suppress(ForbiddenError):
                await self._disown(Resource.of(obj), obj["metadata"]["name"], old)

    async def _disown(self, resource: Resource, name: str, old: JobRef) -> None:
        obj = await self._client.get(resource, self._namespace, name)
        if obj and any(owner["uid"] == old.uid for owner in obj["metadata"].get("ownerReferences") or ()):
            self._unowned.append(obj)
            try:
                await set_owner(self._client, obj, None)
            except ForbiddenError:
                self._unowned.pop()
                raise


async def remove_replaced(client: Client, old: JobRef, rules: Rules, emit: Emit) -> None:
    try:
        await remove(client, old, _lost_nodes(rules), emit)
    except StuckError as error:
        emit(warning(f"The new job does not wait for job {old}. {error}"))


def _lost_nodes(rules: Rules) -> set[str]:
    return {node for each in rules.history if each.fault for node in each.fault.lost_nodes}
