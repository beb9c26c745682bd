"""A try of a VolcanoPodGroup's setup: it creates the group, and waits until its queue lets it in."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from datetime import timedelta
from typing import Any

from airflow_volcano import compat
from airflow_volcano.errors import JobFailedError, KilledError
from airflow_volcano.lifecycle import blocking
from airflow_volcano.lifecycle.records import JobRef, Note, Outcome, Rules
from airflow_volcano.lifecycle.run.pod_group import GroupSubmitter, MemberTask, release
from airflow_volcano.lifecycle.run.task_try import TaskTry
from airflow_volcano.operators.run import Task, TaskRun
from airflow_volcano.spec import Obj
from airflow_volcano.spec.identity import Identity
from airflow_volcano.spec.names import MAX_NAME, suffixed
from airflow_volcano.task.identity import identity_of


@dataclass
class GroupTask(Task):
    """What a try needs to know of a group's setup."""

    teardown_id: str
    #: For the group's name: its members, and its queue, priority class and topology.
    describe: Callable[[str], tuple[Sequence[MemberTask], Obj]]
    execution_timeout: timedelta | None


class GroupRun(TaskRun):
    """One try of the setup. If it fails it removes the group, since Airflow then runs no teardown."""

    _task: GroupTask

    @property
    def _identity(self) -> Identity:
        """The group is needed until its teardown is over, so that is the task that the sweep asks about."""
        return replace(identity_of(self._context), task_id=self._task.teardown_id)

    def start_within(self, schedule_timeout: float | None) -> None:
        limit = self._task.execution_timeout
        rules = Rules(
            log_pods=None,
            schedule_timeout=schedule_timeout,
            deadline=time.time() + limit.total_seconds() if limit else None,
            delete_on_kill=True,
            try_number=self._identity.try_number,
        )
        self.start(rules)

    def give_up(self) -> None:
        """Clean up for a trigger that sent no event."""
        ti, identity = self._context["ti"], self._identity
        mapped = {"map_indexes": identity.map_index} if identity.map_index >= 0 else {}
        if namespace := ti.xcom_pull(task_ids=ti.task_id, key="pod_group_namespace", **mapped):
            blocking.run(release(self._hook.client, namespace, identity, self._emit))

    def _submit(self, task_try: TaskTry) -> JobRef:
        ti, identity = self._context["ti"], self._identity
        stem = ti.task_id.rpartition(".")[0] or "gang"
        name = suffixed(stem, (identity.key, identity.try_number, identity.try_id), MAX_NAME)
        members, placement = self._task.describe(name)
        placement = {"queue": self._hook.target.queue_name or "default"} | placement
        ref = blocking.run(
            task_try.submit(GroupSubmitter(task_try.client, name, identity, members, placement, self._emit))
        )
        ti.xcom_push(key="pod_group_namespace", value=ref.namespace)
        return ref

    def _conclude(self, task_try: TaskTry, ref: JobRef, outcome: Outcome) -> Any:
        try:
            self._reporter.pause()
            if not outcome.succeeded:
                raise outcome.error(JobFailedError)
            # Airflow 3 tells a task of a mark only at its next heartbeat, and this one is short.
            if self._task.is_killed() or compat.was_stopped(self._context["ti"]):
                raise KilledError
            self._context["ti"].xcom_push(key="pod_group_name", value=ref.name)
        except BaseException:
            self._finish(task_try, ref, succeeded=False)
            raise
        self._emit(
            Note(f"Queue {outcome.summary.queue} has let the gang in. It starts once all its pods exist.")
        )
