"""A try of a task that runs a job: what it submits, and what it hands to Airflow."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NoReturn

from airflow_volcano import compat
from airflow_volcano.errors import VolcanoError
from airflow_volcano.hooks.volcano import VolcanoHook
from airflow_volcano.lifecycle import blocking
from airflow_volcano.lifecycle.follow.arrival import has_verdict
from airflow_volcano.lifecycle.history import Submission
from airflow_volcano.lifecycle.jobs import find_job
from airflow_volcano.lifecycle.logs.lines import safe_to_log
from airflow_volcano.lifecycle.logs.secrets import dollar_warnings, known_secrets, secret_places
from airflow_volcano.lifecycle.records import JobRef, Outcome, Rules, plain
from airflow_volcano.lifecycle.run.replace import Replacer
from airflow_volcano.lifecycle.run.submit import Submitter
from airflow_volcano.lifecycle.run.task_try import TaskTry
from airflow_volcano.operators.run import Task, TaskRun
from airflow_volcano.spec.bundle import Bundle
from airflow_volcano.store.saved_success import SavedSuccess
from airflow_volcano.task.identity import identity_of
from airflow_volcano.task.orphans import OrphanScope, remove_orphans
from airflow_volcano.ui.dashboard import DashboardLink


@dataclass
class JobTask(Task):
    """What a try needs to know of an operator that runs a job."""

    retries: int | None
    #: The next job, after these earlier ones.
    prepare: Callable[[tuple[Submission, ...]], Bundle]
    read_result: Callable[[VolcanoHook, JobRef, Outcome], Any]
    fail: Callable[[Outcome], NoReturn]


class JobRun(TaskRun):
    """One try of an operator that runs a job of any kind."""

    _task: JobTask

    def start(self, rules: Rules) -> Any:
        saved = SavedSuccess.find(self._context, identity_of(self._context), self._task.retries)
        if saved is None:
            return super().start(rules)
        self._task.log.info(
            "Job %s succeeded in try %d, and is not run again.", str(saved.job), saved.try_number
        )
        self._announce(saved.job)
        self._context["ti"].xcom_push(key="job_summary", value=plain(saved.summary))
        self._finish(TaskTry(self._hook.client, rules, self._emit), saved.job, succeeded=True)
        return saved.value

    def give_up(self, rules: Rules) -> None:
        """Clean up for a trigger that sent no event."""
        ti, index = self._context["ti"], identity_of(self._context).map_index
        where = {"task_ids": ti.task_id, **({"map_indexes": index} if index >= 0 else {})}
        namespace, name, uid = (
            ti.xcom_pull(key=f"job_{key}", **where) for key in ("namespace", "name", "uid")
        )
        if namespace and name and uid:
            raw = blocking.run(find_job(self._hook.client, namespace, name))
            ref = JobRef.of(raw) if raw and raw["metadata"]["uid"] == uid else JobRef(namespace, name, uid)
            self._finish(TaskTry(self._hook.client, rules, self._emit), ref, succeeded=False)

    def _submit(self, task_try: TaskTry) -> JobRef:
        rules, old = task_try.rules, task_try.ref
        bundle = self._task.prepare(rules.history)
        if not (old or self._task.deferrable) and compat.is_scheduled(self._context["ti"]):
            # A deferrable task leaves this to its triggerer.
            place = OrphanScope(
                task_try.client.access, bundle.job["metadata"]["namespace"], bundle.job["kind"]
            )
            remove_orphans(task_try.client, place)
        submitter = (
            Replacer(task_try.client, bundle, rules, self._emit, old)
            if old
            else Submitter(task_try.client, bundle, rules.tolerance, self._emit)
        )
        for text in () if old else dollar_warnings(bundle.job, compat.redact):
            self._task.log.warning("%s", text)
        try:
            ref = blocking.run(task_try.submit(submitter))
        except VolcanoError as error:
            # The server escapes what it quotes, and Airflow masks a secret only in its exact form.
            error.args = (safe_to_log(str(error), known_secrets(bundle, compat.redact)),)
            raise
        # By the server's copy: admission may have moved things, and an adopted job is an earlier try's work.
        secrets = secret_places(replace(bundle, job=submitter.job), compat.redact)
        task_try.rules = replace(task_try.rules, secrets=secrets, avoided=submitter.avoided)
        self._reporter.submitted(ref, submitter.job, rules.history)
        self._announce(ref)
        # Only an adopted job has a status yet.
        self._is_decided = "status" in submitter.job and blocking.run(
            has_verdict(task_try.client, ref.namespace, ref.name, ref.kind, rules)
        )
        return ref

    def _announce(self, ref: JobRef) -> None:
        for key, value in (("job_name", ref.name), ("job_namespace", ref.namespace), ("job_uid", ref.uid)):
            self._context["ti"].xcom_push(key=key, value=value)
        DashboardLink.show(self._hook.target.dashboard_url, ref, self._context["ti"], self._task.log)

    def _conclude(self, task_try: TaskTry, ref: JobRef, outcome: Outcome) -> Any:
        task, value, succeeded = self._task, None, False
        if outcome.code == "superseded":
            task.fail(outcome)
        try:
            self._reporter.conclude(outcome)
            self._context["ti"].xcom_push(key="job_summary", value=plain(outcome.summary))
            if len(outcome.summary.submissions) > 1:
                task.log.info("%s", outcome.summary.story)
            if outcome.succeeded:
                if outcome.report:
                    task.log.warning("%s", outcome.report)
                value = task.read_result(self._hook, ref, outcome) if task_try.rules.wants_result else None
                ours = identity_of(self._context)
                SavedSuccess(task.retries, ours.max_tries, ours.try_number, ref, outcome.summary, value).keep(
                    self._context
                )
                succeeded = True
        finally:
            self._finish(task_try, ref, succeeded=succeeded, lost_nodes=outcome.fault.lost_nodes)
        return value if succeeded else task.fail(outcome)
