"""What makes a task instance's jobs its own, and not those of its namesake in another Airflow.

No setting can do that, since staging is often a copy of production, and so is its database. So each task
instance gets a random salt at its first try, and keeps it where a retry and a clear find it:

- On Airflow 3.3, in the task state store.
- Before that, in a Variable: nothing else outlives a try.
- From 3.4 on a clear empties the store, so the salt is the installation's, from a single Variable. Only runs
  that were due before that was made need Variables of their own.

A later try that finds no record can't see whether release 0.1 ran the first one, with a key that has no salt.
So it gets a salt only if its run was due well after the installation's Variable was made.

Neither a trigger nor another task can read the store. For them, each try repeats its claim in an XCom.
The listener does that for a try of Airflow 3.4 that ends before it has begun.
"""

from __future__ import annotations

import secrets
import time
from dataclasses import asdict, dataclass, replace
from typing import Any

import msgspec

from airflow_volcano import compat
from airflow_volcano.compat.variables import read_variable, write_variable
from airflow_volcano.compat.xcoms import read_xcom
from airflow_volcano.spec.identity import Identity
from airflow_volcano.spec.names import digest

KEY = "volcano_claim"
#: Every pod carries them in an annotation.
MOST_TRIES = 50
#: How long before and after an installation's first task both releases may have been running tasks.
ROLLOUT_SECONDS = 3600


@dataclass(frozen=True, slots=True)
class Claim:
    """The fields of `Identity` that a task instance has to remember from try to try."""

    salt: str
    tries: str = ""


@dataclass(frozen=True, slots=True)
class Installation:
    """An Airflow's own salt, and when it first ran a task that knows of salts."""

    salt: str
    since: float

    @classmethod
    def here(cls, team: str | None = None) -> Installation:
        """A restored copy has another address, and makes its own. So does a team: it can't read another's."""
        address = compat.conf.get("api", "base_url", fallback="")
        key = f"volcano_installation_{digest(address, *filter(None, [team]))}"
        if (text := read_variable(key)) is None:
            fresh = msgspec.json.encode(cls(_new_salt(), time.time())).decode()
            write_variable(key, fresh, "Keeps this Airflow's Volcano jobs and checkpoints apart. Keep it.")
            # Of the tasks that got here together, the last to write wins. Only a shared salt has to agree.
            time.sleep(2 if compat.CLEARS_EMPTY_THE_STORE else 0)
            text = read_variable(key) or fresh
        return msgspec.json.decode(text, type=cls)


def stake(context: Any, identity: Identity, *, is_first_job: bool) -> Identity:
    """Put this try on record, before it creates anything. Raises if Airflow can't be read or written."""
    variable, is_new = f"{KEY}_{identity.key}", identity.try_number == 1 and is_first_job
    claim, store = find_claim(context, identity, variable, is_new=is_new)
    if identity.mark in (marks := claim.tries.split()):
        return replace(identity, **asdict(claim))
    claim = replace(claim, tries=" ".join([*marks, identity.mark][-MOST_TRIES:]))
    identity = replace(identity, **asdict(claim))
    # Not through a custom XCom backend: it may be down, and a triggerer may lack its credentials.
    compat.BaseXCom.set(KEY, asdict(identity), **ids_of(identity))
    if store:
        store.set(KEY, asdict(claim), retention=compat.NEVER_EXPIRE)
    else:
        about = f"Keeps the key of Volcano task {identity.task_id} of DAG {identity.dag_id} through retries."
        write_variable(variable, msgspec.json.encode(claim).decode(), about)
    return identity


def find_claim(context: Any, identity: Identity, variable: str, *, is_new: bool) -> tuple[Claim, Any]:
    """The claim so far, and the task state store if that is where it belongs."""
    store = compat.state_store(context)
    if store and (stored := store.get(KEY)):
        return msgspec.convert(stored, Claim), store
    if not (store and is_new) and (text := read_variable(variable)):
        return msgspec.json.decode(text, type=Claim), None
    run = context["dag_run"]
    installation = Installation.here(getattr(run, "team_name", None))
    due = (getattr(run, "run_after", None) or run.logical_date).timestamp() - installation.since
    is_salted = is_new or due > ROLLOUT_SECONDS
    if store and compat.CLEARS_EMPTY_THE_STORE:
        was_cleared = identity.max_tries != context["task"].retries
        if due > -ROLLOUT_SECONDS and (is_salted or was_cleared):
            return Claim(installation.salt), store
        # After a clear, this claim could not be worked out again.
        store = None
    return Claim(_new_salt() if is_salted else ""), store


def read_claim(ids: dict[str, Any]) -> Identity | None:
    """The latest try of any task instance, if it got as far as `stake`. Blocks."""
    return msgspec.convert(read_xcom(KEY, ids, through_backend=False), Identity | None)


def ids_of(identity: Identity) -> dict[str, Any]:
    return {name: getattr(identity, name) for name in ("dag_id", "task_id", "run_id", "map_index")}


def _new_salt() -> str:
    return secrets.token_hex(8)
