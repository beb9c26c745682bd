"""On a worker: an operator's next job is submitted or adopted, and Airflow learns which it is."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

import msgspec

from airflow_volcano import compat
from airflow_volcano.errors import VolcanoError
from airflow_volcano.kinds.job import annotations_of
from airflow_volcano.kinds.registry import kind_in
from airflow_volcano.lifecycle import blocking
from airflow_volcano.lifecycle.follow.arrival import has_verdict
from airflow_volcano.lifecycle.history import JobRecord, Summary
from airflow_volcano.lifecycle.logs.lines import safe_to_log
from airflow_volcano.lifecycle.logs.secrets import (
    dollar_warnings,
    known_secrets,
    rotated_places,
    secret_places,
)
from airflow_volcano.lifecycle.records import JobRef, Note, SecretPlace, plain, warning
from airflow_volcano.lifecycle.run.replace import Replacer, remove_replaced
from airflow_volcano.lifecycle.run.submit import Submitter
from airflow_volcano.spec import Obj
from airflow_volcano.spec.bundle import Bundle
from airflow_volcano.spec.identity import SpecMatch
from airflow_volcano.store.saved_success import SavedSuccess
from airflow_volcano.task.alternatives import Choice, Choices
from airflow_volcano.task.driver import Driver, outlast_timeout
from airflow_volcano.task.identity import identity_of
from airflow_volcano.task.orphans import OrphanScope, remove_orphans
from airflow_volcano.task.rounds import allow_rounds

if TYPE_CHECKING:
    from airflow_volcano.operators.base import VolcanoBaseOperator


def start_try(operator: VolcanoBaseOperator, driver: Driver) -> Any:
    finding = partial(SavedSuccess.find, driver.context, identity_of(driver.context), operator.retries)
    saved = driver.persist("read the task state store", finding)
    if saved is None:
        return driver.start()
    driver.emit(Note(f"Job {saved.job} succeeded in try {saved.try_number}, and is not run again."))
    operator.announce(driver, saved.job, identity_of(driver.context).key)
    driver.push(job_summary=plain(saved.summary))
    driver.finish(saved.job, succeeded=True)
    return operator.succeed(saved.value)


def submit_job(operator: VolcanoBaseOperator, driver: Driver) -> bool:
    """Tells whether the job has its verdict already."""
    identity, old, old_client = driver.claim(is_first_job=not driver.ref), driver.ref, driver.hook.client
    with Choices(operator, driver, identity) as choices:
        choice = (not old and _choice_of_earlier_try(choices, driver)) or choices.first_open()
        is_near = old and choices.is_near(choice)
        if old and not is_near:
            outlast_timeout(remove_replaced(old_client, old, driver.rules, driver.emit))
        rules, client, bundle = choices.take(choice), choice.hook.client, choice.bundle
    kind = kind_in([bundle.job])
    if choice.number:
        driver.emit(Note(f"The job runs {choice.alternative.title}."))
    if note := allow_rounds(bundle, choice.operator, rules, client):
        driver.emit(note)
    if not (old or operator.deferrable) and compat.is_scheduled(driver.ti):
        # A deferrable task leaves this to its triggerer.
        remove_orphans(client, OrphanScope(client.access, choice.namespace, kind.kind_name()))
    submitter = (
        Replacer(client, bundle, rules, driver.emit, old if is_near else None)
        if old
        else Submitter(client, bundle, rules.tolerance, driver.emit)
    )
    for text in () if old else dollar_warnings(bundle.job, compat.redact):
        driver.emit(warning(text))
    try:
        ref = driver.create(submitter)
    except VolcanoError as error:
        # The server escapes what it quotes, and Airflow masks a secret only in its exact form.
        error.args = (safe_to_log(str(error), known_secrets(bundle, compat.redact)),)
        raise
    driver.rules = replace(
        driver.rules,
        secrets=_secrets(bundle, submitter.job),
        avoided=submitter.avoided,
        keeps_for_retry=_is_kept_for_retry(driver, bundle),
    )
    driver.reporter.submitted(ref, submitter.job, driver.rules)
    operator.announce(driver, ref, identity.key)
    # Only an adopted job has a status yet.
    return "status" in submitter.job and _has_verdict(driver, ref)


def pick_up_job(operator: VolcanoBaseOperator, driver: Driver) -> JobRef | None:
    """The try's job, by its labels. The rules that the trigger held are put together again."""
    identity = driver.claim(is_first_job=False)
    with Choices(operator, driver, identity) as choices:
        if (
            found := next(filter(None, (_job_at(place, driver) for place in choices.places())), None)
        ) is None:
            return None
        ref, raw = found
        choices.take(choice := choices.get(ref.workload.of(raw).fallback))
    bundle, index = choice.bundle, identity_of(driver.context).map_index
    where = {"task_ids": driver.ti.task_id, **({"map_indexes": index} if index >= 0 else {})}
    earlier = msgspec.convert(driver.ti.xcom_pull(key="job_summary", **where) or {}, Summary).submissions
    noted = JobRecord.read(ref.workload.of(raw)).submission
    driver.rules = replace(
        driver.rules,
        secrets=_secrets(bundle, raw),
        history=tuple(each for each in earlier if each.uid != ref.uid),
        avoided=noted.avoided if noted else (),
        memory=noted.memory if noted else {},
        keeps_for_retry=_is_kept_for_retry(driver, bundle),
    )
    operator.announce(driver, ref, identity.key)
    return ref


def _choice_of_earlier_try(choices: Choices, driver: Driver) -> Choice | None:
    """If it has left a job to adopt. That may be wherever a fallback leads."""
    for place in choices.places() if choices.has_fallbacks and driver.ti.try_number > 1 else ():
        submitter = Submitter(place.hook.client, place.bundle, driver.rules.tolerance, driver.emit)
        if job := outlast_timeout(submitter.earlier_job()):
            choice = choices.get(job.fallback)
            return choice if (choice.hook, choice.namespace) == (place.hook, place.namespace) else place
    return None


def _job_at(place: Choice, driver: Driver) -> tuple[JobRef, Obj] | None:
    client = place.hook.client
    refs = blocking.run(Submitter(client, place.bundle, driver.rules.tolerance, driver.emit).ours())
    raw = blocking.run(client.get(refs[0].resource, refs[0].namespace, refs[0].name)) if refs else None
    return (refs[0], raw) if raw else None


def _is_kept_for_retry(driver: Driver, bundle: Bundle) -> bool:
    return driver.has_retry_left and kind_in([bundle.job]).unsent(bundle.job).shards is not None


def _secrets(bundle: Bundle, job: Obj) -> list[SecretPlace]:
    """By the server's copy: admission may have moved things, and an adopted job is an earlier try's work."""
    places = secret_places(replace(bundle, job=job), compat.redact)
    if SpecMatch.of(annotations_of(job), annotations_of(bundle.job)) is SpecMatch.DIFFERENT:
        places += rotated_places(bundle, compat.redact)
    return places


def _has_verdict(driver: Driver, ref: JobRef) -> bool:
    try:
        return blocking.run(has_verdict(driver.hook.client, ref.namespace, ref.name, ref.kind, driver.rules))
    except VolcanoError as error:
        driver.emit(warning(f"Could not read {ref.title} just now. {error}"))
        return False
