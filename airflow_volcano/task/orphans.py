"""Cleanup that needs no set-up: asks Airflow whether a job's task has ended, and if so deletes the job."""

from __future__ import annotations

import asyncio
import contextvars
import logging
import time
from dataclasses import dataclass

from asgiref.sync import sync_to_async

from airflow_volcano import compat
from airflow_volcano.cluster.credentials import Access
from airflow_volcano.cluster.shared import SharedClient, connect
from airflow_volcano.lifecycle import blocking
from airflow_volcano.lifecycle.sweep.leftovers import FINAL_STATES
from airflow_volcano.lifecycle.sweep.orphans import Suspect, delete_orphan, suspects
from airflow_volcano.task.connection import setting
from airflow_volcano.timeouts import within

#: How long a triggerer goes on looking after its last job in a namespace.
LINGER_SECONDS = 3600
REQUEST_SECONDS = 10
_REMOVED = "Deleted %s, which task %s of DAG %s, run %s, left behind when it ended."
_FAILED = "Could not look for jobs that ended tasks left in namespace %s. %r"
log = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class OrphanScope:
    """Where jobs are looked for."""

    access: Access
    namespace: str
    kind: str

    async def suspects(self, client: SharedClient) -> list[Suspect]:
        return await within(
            REQUEST_SECONDS, suspects(client, self.kind, self.namespace, setting("instance_name"))
        )


def has_ended(suspect: Suspect) -> bool:
    """Whether the job is the work of a task of this very Airflow, and that task is over. Blocks."""
    task = suspect.task
    ids = {name: getattr(task, name) for name in ("dag_id", "task_id", "run_id", "map_index")}
    try:
        state = compat.task_state(**ids)
    except LookupError:
        return False
    # Another Airflow of the same instance name may have a task of the same ids, but not this XCom.
    return state in FINAL_STATES and compat.XCom.get_one(key="job_uid", **ids) == suspect.ref.uid


def remove_orphans(client: SharedClient, place: OrphanScope) -> None:
    """One round, on a worker. It asks from the task's own thread, and never fails the task."""
    if float(setting("cleanup_seconds")) <= 0:
        return
    try:
        for suspect in filter(has_ended, blocking.run(place.suspects(client))):
            blocking.run(_delete(client, suspect))
    except Exception as error:
        log.warning(_FAILED, place.namespace, error)


class Patrol:
    """A triggerer's rounds in one place. They outlast the triggers that ask for them."""

    def __init__(self, place: OrphanScope) -> None:
        self._place, self._triggers, self._left_at = place, 0, time.monotonic()
        self._rounds: asyncio.Task[None] | None = None

    @classmethod
    def of(cls, place: OrphanScope) -> Patrol:
        return _patrols.setdefault(place, cls(place))

    def __enter__(self) -> None:
        self._triggers += 1
        if self._rounds is None or self._rounds.done():
            # In no trigger's context, or Airflow would put its messages in that task's log.
            self._rounds = contextvars.Context().run(asyncio.create_task, self._run())

    def __exit__(self, *_: object) -> None:
        self._triggers, self._left_at = self._triggers - 1, time.monotonic()

    async def _run(self) -> None:
        pause = float(setting("cleanup_seconds"))
        while pause > 0 and (self._triggers or time.monotonic() < self._left_at + LINGER_SECONDS):
            await asyncio.sleep(pause)
            try:
                async with connect(self._place.access) as client:
                    for suspect in await self._place.suspects(client):
                        if await sync_to_async(has_ended)(suspect):
                            await _delete(client, suspect)
            except Exception as error:
                log.warning(_FAILED, self._place.namespace, error)
        _patrols.pop(self._place, None)


_patrols: dict[OrphanScope, Patrol] = {}


async def _delete(client: SharedClient, suspect: Suspect) -> None:
    if await within(REQUEST_SECONDS, delete_orphan(client, suspect.ref)):
        task = suspect.task
        log.info(_REMOVED, suspect.ref.title, task.task_id, task.dag_id, task.run_id)
