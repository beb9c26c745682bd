"""The other objects in a manifest. None that exists already is ever changed or taken over."""

from __future__ import annotations

from contextlib import suppress

from airflow_volcano.cluster.client import Client, Obj
from airflow_volcano.cluster.resources import Resource
from airflow_volcano.errors import ConflictError, ForbiddenError, NameTakenError
from airflow_volcano.kinds.registry import kind_in, kind_of
from airflow_volcano.lifecycle.jobs import owner_reference, read_job
from airflow_volcano.lifecycle.polling import rounds
from airflow_volcano.lifecycle.records import Emit, JobRef, Note, warning
from airflow_volcano.spec.bundle import OWNED, Bundle
from airflow_volcano.spec.identity import TASK_INSTANCE


def _lasts(obj: Obj) -> bool:
    """What other jobs may share, or what holds data, outlives the job."""
    return obj["kind"] not in OWNED


async def create_lasting(client: Client, bundle: Bundle, emit: Emit) -> set[str]:
    """Create those that are missing. Returns their kinds and names, for which admission may not be ready."""
    lasting = list(filter(_lasts, bundle.companions))
    for obj in lasting:
        meta = obj["metadata"]
        with suppress(ForbiddenError):
            if await client.get(Resource.of(obj), meta.get("namespace"), meta["name"]):
                continue
        with suppress(ConflictError):
            await client.create(obj)
            emit(Note(f"Created {obj['kind']} {meta['name']}. It stays when the job ends."))
    return {word for obj in lasting for word in (obj["kind"], obj["metadata"]["name"])}


async def create_owned(client: Client, bundle: Bundle, ref: JobRef, emit: Emit) -> None:
    """They come after the job and name it as their owner, so that no crash can leave them behind."""
    owner = owner_reference(ref)
    for obj in bundle.companions:
        if not _lasts(obj):
            await _create(
                client, {**obj, "metadata": {**obj["metadata"], "ownerReferences": [owner]}}, ref, emit
            )


async def set_owner(client: Client, obj: Obj, ref: JobRef | None) -> None:
    meta = obj["metadata"]
    patch = {"metadata": {"uid": meta["uid"], "ownerReferences": [owner_reference(ref)] if ref else None}}
    await client.patch(Resource.of(obj), meta["namespace"], meta["name"], patch)


async def _create(client: Client, obj: Obj, ref: JobRef, emit: Emit) -> None:
    name = obj["metadata"]["name"]
    async for _ in rounds(60):
        with suppress(ConflictError):
            await client.create(obj)
            return
        if (found := await client.get(Resource.of(obj), ref.namespace, name)) is None:
            continue
        owners = [o for o in found["metadata"].get("ownerReferences") or () if kind_of(o)]
        ours = (found["metadata"].get("labels") or {}).get(TASK_INSTANCE) == obj["metadata"]["labels"][
            TASK_INSTANCE
        ]
        if ours and not owners:
            # A recovery has taken it from the job before. Of an earlier try's, the content may be stale.
            if found["metadata"]["labels"].get("try_number") == obj["metadata"]["labels"]["try_number"]:
                await set_owner(client, found, ref)
                return
            await client.delete(Resource.of(obj), ref.namespace, name, found["metadata"]["uid"])
            continue
        if not owners:
            emit(warning(f"{obj['kind']} {name} exists already. The job uses it as it is, and leaves it."))
            return
        holder = JobRef(ref.namespace, owners[0]["name"], owners[0]["uid"], kind_in(owners).kind_name())
        if holder.uid == ref.uid:
            return
        # One whose owner is gone is about to be collected.
        if await read_job(client, holder):
            break
    raise NameTakenError(
        f"{obj['kind']} {ref.namespace}/{name} belongs to another job, and goes when that does. "
        "Give it a name of its own for each run, such as with {{ ts_nodash | lower }}."
    )
