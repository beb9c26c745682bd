"""Reads the proof of a success that release 0.1 left in the task state store, having deleted the job."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Any

import msgspec
import pendulum

from airflow_volcano import compat
from airflow_volcano.lifecycle.history import Summary
from airflow_volcano.lifecycle.records import JobRef
from airflow_volcano.runtime.values import from_json
from airflow_volcano.spec.identity import Identity

KEY = "volcano_receipt"


@dataclass(frozen=True, slots=True)
class SavedSuccess:
    """A try's job, summary and return value, in Airflow's task state store."""

    #: A clear changes `max_tries`, unless `retries` was lowered by just as much.
    retries: int | None
    max_tries: int
    try_number: int
    job: JobRef
    summary: Summary
    value: Any
    #: Where the value holds dates, tuples and the like, which are stored as JSON's types.
    types: dict[str, list[int]] = field(default_factory=dict)

    @classmethod
    def find(cls, context: Any, ours: Identity, retries: int | None) -> SavedSuccess | None:
        """That of an earlier try, unless the task has been cleared since."""
        store = compat.state_store(context)
        if store is None or ours.try_number == 1 or not (stored := store.get(KEY)):
            return None
        saved = msgspec.convert(stored, cls)
        cleared = (saved.retries, saved.max_tries) != (retries, ours.max_tries)
        if cleared or saved.try_number >= ours.try_number:
            return None
        return replace(saved, value=from_json(saved.value, saved.types, datetime=pendulum.parse))
