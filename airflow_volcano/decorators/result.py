"""A function's value, from rank 0's termination message or log to what XCom can store."""

from __future__ import annotations

import json
import zlib
from datetime import datetime
from typing import TYPE_CHECKING, Any

from airflow_volcano.runtime.sending import LARGEST_RESULT
from airflow_volcano.runtime.values import from_json
from airflow_volcano.task.results import value as results

if TYPE_CHECKING:
    from airflow_volcano.hooks.volcano import VolcanoHook
    from airflow_volcano.lifecycle.records import JobRef, Result


def read(message: Any, hook: VolcanoHook, ref: JobRef, result: Result, function: str) -> Any:
    """`message` is rank 0's termination message, parsed."""
    refusal = f"Job {ref} ran to its end, but the value that {function}() returned can't be stored"
    match message:
        case {"value": plain}:
            types = message.get("types", {})
        case {"length": int(), "sha256": str(digest)}:
            packed = results.from_log(hook, ref, result, digest)
            # The table of types takes up to 8 bytes for a tuple of 2.
            data, _, table = zlib.decompressobj().decompress(packed, 5 * LARGEST_RESULT).partition(b"\n")
            plain, types = json.loads(data), json.loads(table or "{}")
        case {"error": str(why)}:
            raise results.bad(f"{refusal}: {why}")
        case _:
            raise results.bad(f"Rank 0 of job {ref} wrote the result file itself. Return the value instead.")
    # XCom has no time of day, so that stays text.
    return results.storable(from_json(plain, types, time=str, datetime=_with_airflows_zone), refusal)


def _with_airflows_zone(text: str) -> datetime:
    """XCom stores the standard library's fixed offsets in a form that it can't read back."""
    from pendulum.tz.timezone import FixedTimezone

    moment = datetime.fromisoformat(text)
    offset = moment.utcoffset()
    return moment.replace(tzinfo=FixedTimezone(int(offset.total_seconds()))) if offset else moment
