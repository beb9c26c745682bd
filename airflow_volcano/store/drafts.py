"""On a worker or a triggerer: keeps the draft of a try's usage record in a Variable.

Nothing else that both can write outlives a clear. XComs are wiped, a trigger has no task state store,
and from Airflow 3 on neither has the database. `ledger` takes the draft away once the try is over.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import msgspec

from airflow_volcano import compat
from airflow_volcano.lifecycle.admin.usage_record import Draft, essentials
from airflow_volcano.lifecycle.history import Submission
from airflow_volcano.spec.names import digest

PREFIX = "volcano_usage_"
DESCRIPTION = "What a running Volcano task holds, for `airflow-volcano usage`. Removed after the task ends."


def has_database(ti: Any) -> bool:
    """On Airflow 2, a task instance is a row of the database."""
    return hasattr(ti, "refresh_from_db")


class DraftWriter:
    """`update` is quick. `write` blocks, may raise, and does nothing unless the draft has changed."""

    def __init__(self, address: dict[str, Any], try_number: int) -> None:
        self._address, self._try_number = address, try_number
        self._latest: tuple[str, Sequence[Submission]] | None = None
        self._written: Draft | None = None

    def update(self, queue: str, history: Sequence[Submission]) -> None:
        self._latest = queue, history

    def write(self) -> None:
        if self._latest is None or not compat.conf.getboolean("volcano", "record_usage", fallback=True):
            return
        queue, history = self._latest
        draft = Draft(**self._address, try_number=self._try_number, queue=queue, history=essentials(history))
        if draft != self._written:
            key = PREFIX + digest(history[0].uid, self._try_number, length=32)
            _variables().set(key, msgspec.json.encode(draft).decode(), description=DESCRIPTION)
            self._written = draft


def _variables() -> Any:
    if compat.is_supervised():
        from airflow.sdk import Variable

        return Variable
    from airflow.models.variable import Variable as Row

    return Row
