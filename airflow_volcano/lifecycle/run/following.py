"""Follows a job until the try knows what to do next. Workers and triggerers both run this."""

from __future__ import annotations

import asyncio
import math
import time
from collections.abc import Awaitable, Callable
from dataclasses import replace

from airflow_volcano.cluster.backoff import back_off
from airflow_volcano.cluster.shared import SharedClient
from airflow_volcano.errors import VolcanoError
from airflow_volcano.lifecycle.cleanup import bring_to_rest
from airflow_volcano.lifecycle.follow.follower import Follower
from airflow_volcano.lifecycle.records import AlertDue, Emit, JobRef, Outcome, Rules, warning
from airflow_volcano.lifecycle.recovery import Finish, Resubmit, decide

#: After an attempt that lasted this long, an error is a new one.
HEALTHY_SECONDS = 240
REMIND_SECONDS = 600


async def follow_to_decision(
    follower: Follower, client: SharedClient, ref: JobRef, rules: Rules, emit: Emit
) -> Outcome:
    """Follow a job. If another is to follow it, also do all the waiting, so that no worker has to."""
    outcome = await follower.run()
    match decide(outcome, rules):
        case Resubmit(_, at, why):
            emit(warning(f"{outcome.report}\n{why}"))
            try:
                await bring_to_rest(client, ref, False, outcome.fault.lost_nodes)
            except VolcanoError as error:
                emit(warning(f"Could not stop {ref.title} yet. It goes before the next job comes. {error}"))
            await asyncio.sleep(at - time.time())
        case Finish(why) if why:
            return replace(outcome, report=f"{outcome.report}\n  {why}")
    return outcome


async def despite_errors(
    attempt: Callable[[], Awaitable[Outcome]],
    ref: JobRef,
    rules: Rules,
    emit: Emit,
    patience: float = math.inf,
) -> Outcome:
    """Start again after any error. Raises once errors have lasted for `patience`, or past the deadline."""
    failures, failing_since, told_at = 0, 0.0, -math.inf
    while True:
        began = time.time()
        try:
            return await attempt()
        except AlertDue:
            raise
        except Exception as error:
            now = time.time()
            if not failures or now - began > HEALTHY_SECONDS:
                failures, failing_since = 3, now
            if now > min(failing_since + patience, rules.deadline or math.inf):
                raise
            if now > told_at + REMIND_SECONDS:
                told_at = now
                emit(
                    warning(f"Could not follow {ref.title}. It runs on, and we try again. {cause_of(error)}")
                )
            await back_off(failures := failures + 1, error)


def cause_of(error: BaseException) -> str:
    return str(error) if isinstance(error, VolcanoError) else repr(error)
