"""VolcanoJobTrigger: follows a job of any kind while its task is deferred."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator, Coroutine
from contextlib import suppress
from typing import Any

import msgspec
from airflow.triggers.base import BaseTrigger, TriggerEvent

from airflow_volcano import compat
from airflow_volcano.cluster.link import connect
from airflow_volcano.errors import BusyError, UnauthorizedError, UnreachableError, VolcanoError
from airflow_volcano.hooks.connection import Target
from airflow_volcano.lifecycle.finish import finish, rounds
from airflow_volcano.lifecycle.follow import Follower
from airflow_volcano.lifecycle.records import JobRef, Rules
from airflow_volcano.ui.reporter import Reporter

#: Of the arguments and the event. Every later release reads every earlier version.
FORMAT = 1
LOG_FLUSH_SECONDS = 10

_lookups: dict[tuple[asyncio.AbstractEventLoop, str | None], asyncio.Task[Target]] = {}
_chores: set[asyncio.Task[None]] = set()


class VolcanoJobTrigger(BaseTrigger):
    """Fires once, with the job's outcome, or with the error that ended the following.

    :param volcano_conn_id: The connection, with no fallback. None means in-cluster, or else the kubeconfig.
    :param job: `namespace`, `name` and `uid`, and `kind` unless it is a vcjob.
    :param rules: How to follow it: the fields of `lifecycle.records.Rules`. By default, it is only watched.
    :param setbacks: How often this task's trigger has given up before.
    """

    def __init__(
        self,
        job: dict[str, Any],
        volcano_conn_id: str | None = "volcano_default",
        rules: dict[str, Any] | None = None,
        setbacks: int = 0,
        version: int = FORMAT,
    ) -> None:
        # Nothing is checked here: an error in a constructor stops the whole triggerer.
        super().__init__()
        self.job, self.volcano_conn_id, self.rules = job, volcano_conn_id, rules or {}
        self.setbacks, self.version = setbacks, version
        self._target: Target | None = None
        self._follower: Follower | None = None
        self._fired = self._killed = False

    def serialize(self) -> tuple[str, dict[str, Any]]:
        names = ("job", "volcano_conn_id", "rules", "setbacks", "version")
        return "airflow_volcano.triggers.job.VolcanoJobTrigger", {name: getattr(self, name) for name in names}

    async def run(self) -> AsyncIterator[TriggerEvent]:
        event, reporter = self.serialize()[1], Reporter(self.task_instance, self.log)
        try:
            if self.version > FORMAT:
                raise VolcanoError("This triggerer's airflow-provider-volcano is older than the worker's.")
            ref, rules = msgspec.convert(self.job, JobRef), msgspec.convert(self.rules, Rules)
            self._target = await _look_up(self.volcano_conn_id)
            async with connect(self._target.access) as link:
                self._follower = Follower(
                    link, ref, rules, reporter.emit, shared=True, backlog=compat.log_backlog
                )
                event["outcome"] = plain(await self._follower.run())
        except Exception as error:
            # Raising would fail the task with no word of the cause, and with the job still running.
            if not isinstance(error, VolcanoError):
                self.log.exception("Following job %s failed", self.job.get("name"))
            passing = isinstance(error, BusyError | UnauthorizedError | UnreachableError)
            event["error"] = {"message": str(error) or repr(error), "may_pass": passing}
        finally:
            reporter.stop()
        await reporter.hand_over()
        if self._follower and self._follower.has_logged:
            async for _ in rounds(LOG_FLUSH_SECONDS):
                if not compat.log_backlog():
                    break
        self._fired = True
        yield TriggerEvent(event)

    async def on_kill(self) -> None:
        self._killed = True

    async def cleanup(self) -> None:
        may_be_killed = self._killed or not compat.TRIGGERS_HEAR_OF_KILLS
        if may_be_killed and not self._fired and self.rules.get("delete_on_kill"):
            await _see_through(self._delete_if_killed())

    async def _delete_if_killed(self) -> None:
        from asgiref.sync import sync_to_async

        ti, ref = self.task_instance, msgspec.convert(self.job, JobRef)
        if self._follower and self._follower.spared_by_a_kill:
            return
        try:
            # A trigger that moves to another triggerer is cancelled just as one whose task was killed.
            with suppress(LookupError):
                ids = ti and (ti.dag_id, ti.task_id, ti.run_id, ti.map_index)
                if ids and await sync_to_async(compat.task_state)(*ids) == "deferred":
                    return
            if ti is None and not self._killed:
                return
            target = self._target or await _look_up(self.volcano_conn_id)
        except Exception as error:
            self.log.warning("Job %s is left running: it is unknown whether its task is over. %r", ref, error)
            return
        self.log.info("The task was stopped. Deleting job %s.", str(ref))
        reporter = Reporter(ti, self.log)
        async with connect(target.access) as link:
            await asyncio.gather(finish(link, ref, reporter.emit, delete=True), reporter.killed())


def plain(record: Any) -> Any:
    """A record as JSON's own types, which every version of Airflow stores alike."""
    return msgspec.json.decode(msgspec.json.encode(record))


async def _look_up(conn_id: str | None) -> Target:
    """A thousand triggers that start together ask Airflow once."""
    key = asyncio.get_running_loop(), conn_id
    if key not in _lookups:
        _lookups[key] = asyncio.create_task(Target.exactly(conn_id))
        _lookups[key].add_done_callback(lambda _: _lookups.pop(key))
    return await asyncio.shield(_lookups[key])


async def _see_through(work: Coroutine[Any, Any, None]) -> None:
    """Airflow cancels `cleanup` again after a second. The work must go on."""
    chore = asyncio.create_task(work)
    _chores.add(chore)
    chore.add_done_callback(_chores.discard)
    await asyncio.shield(chore)
