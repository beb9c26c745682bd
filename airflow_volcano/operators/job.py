"""VolcanoJobOperator: one gang job as one task."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal

from airflow_volcano import compat
from airflow_volcano.kinds.vcjob import manifest as vcjob
from airflow_volcano.operators.pod_arguments import PodArgumentsOperator
from airflow_volcano.operators.pod_defaults import UnusedDefaults
from airflow_volcano.spec.pods.arguments import WHOLE_PODS, add_to_each
from airflow_volcano.spec.request import POD_ARGUMENTS, JobRequest
from airflow_volcano.task.arguments import pod_mutation

if TYPE_CHECKING:
    from airflow_volcano.compat import Context
    from airflow_volcano.hooks.volcano import VolcanoHook
    from airflow_volcano.spec import Obj
    from airflow_volcano.spec.bundle import Bundle
    from airflow_volcano.spec.roles import Role

#: Passed on as they are, to the check at parse time and to the building of the job.
_DESCRIBING = (*POD_ARGUMENTS, "base_container_name", "roles")
_SHAPING = ("overrides", "framework", "labels", "annotations", "min_available")
_PLACING = ("queue_name", "priority_class_name", "network_topology")


class VolcanoJobOperator(PodArgumentsOperator):
    """Submit a Volcano job, follow it with its logs, and clean up after it.

    Give one of `image` (with `roles`, if the pods differ), `manifest` or `job_template`. It also takes the
    arguments of KubernetesPodOperator. docs/reference.md describes every argument.
    """

    template_fields: Sequence[str] = (
        *PodArgumentsOperator.template_fields,
        "replicas",
        "roles",
        "min_available",
        "job_template",
    )

    def __init__(
        self,
        *,
        replicas: int | str = 1,
        roles: Sequence[Role | Mapping[str, Any]] | None = None,
        job_template: str | None = None,
        framework: Literal["pytorch", "tensorflow", "mpi"] | None = None,
        min_available: int | str | None = None,
        use_pod_defaults: bool | None = None,
        **kwargs: Any,
    ) -> None:
        if use_pod_defaults is None:
            use_pod_defaults = compat.conf.getboolean("volcano", "use_pod_defaults", fallback=False)
        unused = UnusedDefaults.of(
            kwargs, ready_made=job_template is not None, use_pod_defaults=use_pod_defaults
        )
        super().__init__(**kwargs, **unused.blanks)
        self.replicas = replicas
        self.roles = roles
        self.job_template = job_template
        self.framework = framework
        self.min_available = min_available
        self.use_pod_defaults = use_pod_defaults
        self._left_out = unused
        pod = self.known_pod()
        if self._is_ready_made():
            pod = self.values_of(*WHOLE_PODS)
        vcjob.check_arguments(manifest=self.manifest, job_template=job_template, **self._arguments() | pod)

    def request(self, context: Context | None, hook: VolcanoHook) -> JobRequest:
        source: Obj
        if self.manifest is not None:
            source = {"documents": self.read_manifest(self.manifest, context)}
        elif self.job_template:
            source = {
                "documents": vcjob.from_template(hook.get_job_template(self.job_template, self.namespace))
            }
        else:
            source = {"base_pod": self.base_pod(), "pod_additions": self.pod_additions()}
            # The job takes the place of the pod that the template names.
            metadata = (source["base_pod"] or {}).get("metadata", {})
            self.name = self.name or metadata.get("name")
            self.namespace = self.namespace or metadata.get("namespace")
        return JobRequest(
            default_queue=hook.target.queue_name,
            allow_failed_pods=self.allow_failed_pods,
            result_file=self.do_xcom_push,
            **source,
            **self._arguments(),
        )

    def compose(self, context: Context | None, hook: VolcanoHook) -> Bundle:
        bundle = super().compose(context, hook)
        if self._is_ready_made() and (added := self.pod_additions()):
            add_to_each(bundle, self.pod_templates(bundle.job), added)
        return bundle

    def after_naming(self, job: Obj) -> None:
        # Only now do the pods have the labels and the namespace that a hook goes by.
        if self.use_pod_defaults and pod_mutation.site_has_hook():
            for template in self.pod_templates(job):
                pod_mutation.mutate(template, job)
        super().after_naming(job)

    def warn_of_unused_defaults(self) -> None:
        skips_hook = not self.use_pod_defaults and pod_mutation.site_has_hook()
        for text in self._left_out.warnings(skips_hook=skips_hook):
            self.log.warning(text)

    def _is_ready_made(self) -> bool:
        return self.manifest is not None or self.job_template is not None

    def _arguments(self) -> dict[str, Any]:
        given = self.values_of(*_DESCRIBING, *_SHAPING, *_PLACING)
        return {**given, "replicas": None if self.replicas == 1 else self.replicas}
