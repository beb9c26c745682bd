"""VolcanoHook: the engine's verbs, for a plain `@task`."""

from __future__ import annotations

import uuid
import weakref
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import asdict, replace
from datetime import timedelta
from functools import cached_property
from os import PathLike
from typing import Any

from airflow_volcano import compat
from airflow_volcano.cluster.resources import JOB_TEMPLATES, QUEUES, Resource
from airflow_volcano.cluster.shared import SharedClient, connect
from airflow_volcano.compat.connections import secret_field
from airflow_volcano.errors import JobFailedError, NotFoundError, VolcanoError
from airflow_volcano.kinds.job import Tolerance, annotations_of
from airflow_volcano.kinds.registry import DEFAULT, kind_in, kinds_to_search
from airflow_volcano.lifecycle import blocking
from airflow_volcano.lifecycle.admin import control
from airflow_volcano.lifecycle.admin.check import check_connection
from airflow_volcano.lifecycle.cleanup import remove
from airflow_volcano.lifecycle.follow.follower import Follower
from airflow_volcano.lifecycle.jobs import find_job
from airflow_volcano.lifecycle.records import JobRef, log_to, plain
from airflow_volcano.lifecycle.run.submit import Submitter
from airflow_volcano.provider import CONNECTION_FIELDS, FIELD_BEHAVIOUR, PASTED_KUBECONFIG
from airflow_volcano.spec.bundle import Bundle
from airflow_volcano.spec.identity import Identity
from airflow_volcano.spec.parse import load
from airflow_volcano.spec.request import JobRequest
from airflow_volcano.task import dashboard_url
from airflow_volcano.task.arguments.pod_mutation import run_site_hook
from airflow_volcano.task.connection import Target, setting
from airflow_volcano.task.lookup import Lookup
from airflow_volcano.task.rules import rules_to_watch

Obj = dict[str, Any]


class VolcanoHook(compat.BaseHook):
    """Submit, follow and delete Volcano jobs. Objects come and go as plain dicts.

    :param volcano_conn_id: A `volcano` or `kubernetes` connection. docs/reference.md says what
        happens without `volcano_default`.
    """

    conn_name_attr = "volcano_conn_id"
    default_conn_name = "volcano_default"
    conn_type = "volcano"
    hook_name = "Volcano"

    def __init__(self, volcano_conn_id: str = default_conn_name, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.volcano_conn_id = volcano_conn_id
        #: Extras that win over the connection's. Set them before the first request.
        self.overrides: Mapping[str, Any] = {}
        self._held = ExitStack()
        weakref.finalize(self, self._held.close)

    @cached_property
    def target(self) -> Target:
        return Target.find(self.volcano_conn_id, overrides=self.overrides)

    @cached_property
    def client(self) -> SharedClient:
        """The engine's asynchronous client. Run its coroutines with `lifecycle.blocking.run`."""
        return self._held.enter_context(blocking.entered(connect(self.target.access)))

    def get_conn(self) -> SharedClient:
        return self.client

    def close(self) -> None:
        vars(self).pop("client", None)
        self._held.close()

    def __enter__(self) -> VolcanoHook:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def get_namespace(self, namespace: str | None = None) -> str:
        """The given one, else the connection's, else the kubeconfig's or our own pod's, else `default`."""
        return (
            namespace
            or self.target.namespace
            or blocking.run(self.client.credentials()).namespace
            or "default"
        )

    def lookup(self, namespace: str | None = None) -> Lookup:
        return Lookup(lambda: self.client, lambda own: self.get_namespace(namespace or own))

    def submit_job(
        self,
        manifest: str | PathLike[str] | Mapping[str, Any],
        namespace: str | None = None,
        *,
        overrides: Mapping[str, Any] | None = None,
        name: str | None = None,
        unique_name: bool | None = None,
    ) -> Obj:
        """Submit a manifest (a path, text or dict), and return the job. Each call makes a new one."""
        bundle = self.prepare_job(
            manifest, namespace, overrides=overrides, name=name, unique_name=unique_name
        )
        submission = Submitter(self.client, bundle, Tolerance(), log_to(self.log))
        blocking.run(submission.run())
        return submission.job

    def prepare_job(
        self,
        manifest: Any,
        namespace: str | None = None,
        *,
        overrides: Mapping[str, Any] | None = None,
        name: str | None = None,
        unique_name: bool | None = None,
        queue_name: str | None = None,
    ) -> Bundle:
        """What `submit_job` would submit."""
        from_file = load.is_path(manifest)
        documents = load.parse(load.read_text(manifest), str(manifest)) if from_file else load.parse(manifest)
        request = JobRequest(
            documents=documents,
            overrides=overrides,
            queue_name=queue_name,
            default_queue=self.target.queue_name,
        )
        kind = kind_in(documents)
        bundle = kind.compose(request, self.lookup(namespace))
        identity = Identity(setting("instance_name"), "", "hook", uuid.uuid4().hex, -1, 1, 0)
        namespace = self.get_namespace(namespace or bundle.job["metadata"].get("namespace"))
        bundle = kind.stamped(bundle, identity, namespace, name=name, unique_name=unique_name)
        run_site_hook(bundle)
        return bundle

    def get_job(self, name: str, namespace: str | None = None, *, kind: str | None = None) -> Obj | None:
        """Without `kind`, here and below, the first kind that has a job of this name: Volcano's own first."""
        return blocking.run(find_job(self.client, self.get_namespace(namespace), name, kind))

    def list_jobs(
        self, namespace: str | None = None, label_selector: str = "", *, kind: str | None = None
    ) -> list[Obj]:
        """Those of one kind. By default, Volcano's own."""
        wanted = kinds_to_search(kind)[0]
        resource = Resource(wanted.api_version, wanted.kind)
        return blocking.run(
            self.client.list(resource, self.get_namespace(namespace), labelSelector=label_selector)
        )

    def wait_for_job(
        self,
        name: str,
        namespace: str | None = None,
        *,
        timeout: float | None = None,
        get_logs: bool = True,
        allow_failed_pods: bool | int = False,
        kind: str | None = None,
    ) -> Obj:
        """Follow a job and return its summary. Raises JobFailedError unless it succeeds. Never deletes it."""
        rules = rules_to_watch(time_limit=timeout, get_logs=get_logs, allow_failed_pods=allow_failed_pods)
        outcome = blocking.run(
            Follower(self.client, self.job_ref(name, namespace, kind=kind), rules, log_to(self.log)).run()
        )
        if not outcome.succeeded:
            raise outcome.error(JobFailedError)
        if outcome.report:
            self.log.warning("%s", outcome.report)
        return dict(plain(outcome.summary))

    def get_logs(
        self,
        name: str,
        namespace: str | None = None,
        *,
        tail_lines: int | None = None,
        kind: str | None = None,
    ) -> dict[str, str]:
        """What each of the job's pods has printed so far, by pod name: the last 10 MiB of each container."""
        return blocking.run(
            control.read_logs(self.client, self.job_ref(name, namespace, kind=kind), tail_lines)
        )

    def suspend_job(self, name: str, namespace: str | None = None, *, kind: str | None = None) -> None:
        """Stop the job's pods and wait until it is suspended."""
        blocking.run(control.suspend(self.client, self.job_ref(name, namespace, kind=kind)))

    def resume_job(self, name: str, namespace: str | None = None, *, kind: str | None = None) -> None:
        """Start a suspended job again. Volcano counts this against its `maxRetry`."""
        blocking.run(control.suspend(self.client, self.job_ref(name, namespace, kind=kind), resume=True))

    def delete_job(self, name: str, namespace: str | None = None, *, kind: str | None = None) -> bool:
        """Delete the job, and wait until its pods and its PodGroup are gone. False if there was none."""
        job = self.get_job(name, namespace, kind=kind)
        if job and not kind and kind_in([job]) is not DEFAULT and "spec-hash" not in annotations_of(job):
            self.log.warning(
                "%s %s is not Airflow's, so it is deleted only if kind is given.", job["kind"], name
            )
            return False
        if job:
            blocking.run(remove(self.client, JobRef.of(job)))
        return job is not None

    def cleanup_pod_groups(
        self,
        namespace: str | None = None,
        *,
        queue_name: str | None = None,
        older_than: timedelta | str = "1h",
        include_unowned: bool = False,
        delete: bool = False,
    ) -> list[Obj]:
        """Find the jobs and PodGroups that were left behind. Only `delete` removes them."""
        from airflow_volcano.lifecycle.sweep.leftovers import Scope
        from airflow_volcano.task.sweep import sweep

        scope = Scope.of(self.get_namespace(namespace), queue_name, older_than, include_unowned)
        return [asdict(finding) for finding in sweep(self.client, scope, delete=delete)]

    def get_queue(self, name: str | None = None) -> Obj | None:
        return blocking.run(self.client.get(QUEUES, None, name or self.target.queue_name or "default"))

    def get_job_template(self, name: str, namespace: str | None = None) -> Obj:
        namespace = self.get_namespace(namespace)
        if template := blocking.run(self.client.get(JOB_TEMPLATES, namespace, name)):
            return template
        raise NotFoundError(
            f"There is no JobTemplate {namespace}/{name}. Create it, or give a manifest.", 404
        )

    def job_ref(self, name: str, namespace: str | None = None, *, kind: str | None = None) -> JobRef:
        if job := self.get_job(name, namespace, kind=kind):
            return JobRef.of(job)
        raise NotFoundError(f"There is no job {self.get_namespace(namespace)}/{name}.", 404)

    def test_connection(self) -> tuple[bool, str]:
        try:
            if self.target.dashboard_url:
                dashboard_url.check(self.target.dashboard_url)
            access = replace(self.target.access, retry_seconds=0, silence_seconds=10)
            with blocking.entered(connect(access)) as client:
                findings = blocking.run(
                    check_connection(client, self.target.namespace, self.target.queue_name)
                )
        except VolcanoError as error:
            return False, str(error)
        failed = [finding.text for finding in findings if finding.level == "failed"]
        missing = [finding.text for finding in findings if finding.level == "warning"]
        return not failed, " ".join(failed or [findings[0].text, *missing])

    @classmethod
    def get_connection_form_widgets(cls) -> dict[str, Any]:
        """The form up to Airflow 3.1. Later ones read it from the provider's metadata."""
        from flask_appbuilder.fieldwidgets import BS3TextFieldWidget
        from wtforms import BooleanField, StringField

        def widget(name: str, label: str, kind: str, text: str) -> Any:
            if kind == "boolean":
                return BooleanField(label, description=text)
            if name == PASTED_KUBECONFIG:
                return secret_field(label, text)
            return StringField(label, description=text, widget=BS3TextFieldWidget())

        return {name: widget(name, *field) for name, field in CONNECTION_FIELDS.items()}

    @classmethod
    def get_ui_field_behaviour(cls) -> dict[str, Any]:
        return dict(FIELD_BEHAVIOUR)
