"""On a worker or a triggerer: writes a try's view, and the draft of what has to outlive the try.

From Airflow 3 on neither has the database, so the scheduler turns a draft into records when the DAG run
ends. Until then it has to outlive retries and clears. An XCom does so from Airflow 3.4 on. Before that,
only a Variable does and can be written by a trigger, so it carries the last view too.
"""

from __future__ import annotations

import dataclasses
import time
from collections.abc import Sequence

import msgspec
from msgspec.structs import asdict, replace

from airflow_volcano import compat
from airflow_volcano.compat.variables import write_variable
from airflow_volcano.lifecycle.admin.usage_record import Draft, essentials
from airflow_volcano.lifecycle.history import Submission
from airflow_volcano.spec.names import digest
from airflow_volcano.store.packing import Packed, view_key
from airflow_volcano.store.place import TaskAddress

#: An XCom's key, and the start of a Variable's.
DRAFT_KEY = "volcano_usage"
DESCRIPTION = "What a Volcano task has used so far. It is removed when its DAG run ends."
#: Measured use changes all the time. For it alone, a draft is written this seldom.
USE_SECONDS = 1800


class StoredDraft(Draft):
    """Its history is empty if the try has no job of its own, as a sensor's has not."""

    view: Packed | None = None

    @property
    def task(self) -> TaskAddress:
        return TaskAddress(self.dag_id, self.task_id, self.run_id, self.map_index)


def key_of_run(dag_id: str, run_id: str) -> str:
    """The start of the keys of a run's Variables."""
    return f"{DRAFT_KEY}_{digest(dag_id, run_id, length=16)}_"


def key_of_try(task: TaskAddress, try_number: int) -> str:
    attempt = digest(task.task_id, task.map_index, try_number, length=16)
    return f"{key_of_run(task.dag_id, task.run_id)}{attempt}_"


class TryWriter:
    """`update` and `end` are quick. The others block, and may raise."""

    def __init__(self, task: TaskAddress, try_number: int) -> None:
        self._task, self._try_number = task, try_number
        self._jobs: tuple[str, Sequence[Submission]] = "", ()
        self._ended_at: float | None = None
        self._failed: bool | None = None
        self._view: Packed | None = None
        self._written: StoredDraft | None = None
        self._written_at = 0.0
        self.owner, self.tags = "", tuple[str, ...]()

    def update(self, queue: str, history: Sequence[Submission]) -> None:
        self._jobs = queue, history

    def end(self, *, failed: bool | None) -> None:
        self._ended_at, self._failed = time.time(), failed

    def has_job(self) -> bool:
        return bool(self._jobs[1] or self._latest_view())

    def _latest_view(self) -> Packed | None:
        """This process's last, or else that of the one that followed the job before."""
        if self._view is None and compat.can_write_view():
            self._view = compat.BaseXCom.get_one(key=view_key(self._try_number), **asdict(self._task))
        return self._view

    def write_view(self, view: Packed) -> None:
        if compat.can_write_view():
            self._view = view
            self._set_xcom(view_key(self._try_number), view)

    def write_draft(self, *, last: bool = False) -> None:
        """Only if it has changed. A new view alone counts only for the last write of this process."""
        queue, history = self._jobs
        is_wanted = compat.conf.getboolean("volcano", "record_usage", fallback=True)
        draft = StoredDraft(
            **asdict(self._task),
            try_number=self._try_number,
            queue=queue,
            history=essentials(history) if is_wanted else (),
            ended_at=self._ended_at,
            failed=self._failed,
            owner=self.owner,
            tags=self.tags,
        )
        if not (last or self._is_news(draft)):
            return
        if not compat.XCOMS_OUTLIVE_TRIES:
            draft.view = self._latest_view()
        if draft != self._written and (draft.history or draft.view):
            self._set_draft(draft)
            self._written, self._written_at = draft, time.monotonic()

    def _is_news(self, draft: StoredDraft) -> bool:
        if not (draft.history and self._written):
            return bool(draft.history)
        written = replace(self._written, view=None)
        if time.monotonic() < self._written_at + USE_SECONDS:
            draft, written = _without_use(draft), _without_use(written)
        return draft != written

    def _set_draft(self, draft: StoredDraft) -> None:
        text = msgspec.json.encode(draft).decode()
        if compat.XCOMS_OUTLIVE_TRIES and compat.is_supervised():
            self._set_xcom(DRAFT_KEY, msgspec.json.decode(text))
        else:
            # A process that knows of no job must not overwrite the draft of one that did.
            first_job = digest(draft.history[0].uid) if draft.history else "view"
            write_variable(key_of_try(self._task, self._try_number) + first_job, text, DESCRIPTION)

    def _set_xcom(self, key: str, value: object) -> None:
        # Not through a custom XCom backend: the API server and the scheduler may lack its credentials.
        compat.BaseXCom.set(key, value, **asdict(self._task))


def _without_use(draft: StoredDraft) -> StoredDraft:
    return replace(draft, history=tuple(dataclasses.replace(each, use=None) for each in draft.history))
