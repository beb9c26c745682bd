"""VolcanoJobOperator: one gang job as one task."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal

from airflow_volcano.kinds.batch import manifest as batch
from airflow_volcano.kinds.batch.build import ARGUMENTS as SHARDING
from airflow_volcano.kinds.batch.build import BatchRequest
from airflow_volcano.kinds.vcjob import manifest as vcjob
from airflow_volcano.operators.job_arguments import NEVER_DEFAULTS, JobArgumentsOperator
from airflow_volcano.operators.pod_arguments import REFUSED
from airflow_volcano.spec.pods.arguments import WHOLE_PODS
from airflow_volcano.spec.request import POD_ARGUMENTS, JobRequest
from airflow_volcano.task.arguments import pod_defaults
from airflow_volcano.task.arguments.fallbacks import check_fallbacks

if TYPE_CHECKING:
    from airflow_volcano.compat import Context
    from airflow_volcano.hooks.volcano import VolcanoHook
    from airflow_volcano.spec import Obj
    from airflow_volcano.spec.bundle import Bundle
    from airflow_volcano.spec.roles import Role

#: Passed on as they are, to the check at parse time and to the building of the job.
_DESCRIBING = (*POD_ARGUMENTS, "base_container_name", "roles")
_OF_ONE_POD = (*WHOLE_PODS, "base_container_name")
_SHAPING = ("overrides", "framework", "labels", "annotations", "min_available")
_PLACING = ("queue_name", "priority_class_name", "network_topology")


class VolcanoJobOperator(JobArgumentsOperator):
    """Submit a Volcano job, follow it with its logs, and clean up after it.

    Give one of `image` (with `roles`, if the pods differ, or `completions` for shards), `manifest` or
    `job_template`. It also takes the arguments of KubernetesPodOperator and KubernetesJobOperator.
    docs/reference.md describes every argument.
    """

    template_fields: Sequence[str] = (
        *JobArgumentsOperator.template_fields,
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
        use_pod_defaults = pod_defaults.are_used(use_pod_defaults)
        unwanted = [] if use_pod_defaults else [*pod_defaults.SETTINGS, *_OF_ONE_POD, *REFUSED]
        manifest = kwargs.get("manifest", (kwargs.get("default_args") or {}).get("manifest"))
        if manifest is not None or job_template is not None:
            unwanted += [*POD_ARGUMENTS, *_OF_ONE_POD]
        unwanted += [*NEVER_DEFAULTS, *(SHARDING if kwargs.get("completions") is None else ())]
        super().__init__(**kwargs, **pod_defaults.blanks(kwargs, unwanted))
        self.replicas = replicas
        self.roles = roles
        self.job_template = job_template
        self.framework = framework
        self.min_available = min_available
        self.use_pod_defaults = use_pod_defaults
        self.check_arguments()
        check_fallbacks(self)

    def check_arguments(self) -> None:
        pod = self.known_pod()
        if not self.is_built_from_arguments:
            pod = self.values_of(*WHOLE_PODS)
        given = self.values_of("manifest", "job_template") | self._arguments() | pod
        if self._sharding:
            unfit = {"allow_failed_pods": self.allow_failed_pods, "result_file": self.do_xcom_push}
            batch.check_arguments(**given, **self._sharding, **unfit)
        else:
            vcjob.check_arguments(**given)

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
        sharding = {} if self.completions is None else self._sharding
        return (BatchRequest if sharding else JobRequest)(
            default_queue=hook.target.queue_name,
            allow_failed_pods=self.allow_failed_pods,
            result_file=self.do_xcom_push,
            **source,
            **sharding,
            **self._arguments(),
        )

    def compose(self, context: Context | None, hook: VolcanoHook) -> Bundle:
        bundle = super().compose(context, hook)
        return bundle if self.is_built_from_arguments else self.with_pod_additions(bundle)

    @property
    def is_built_from_arguments(self) -> bool:
        return self.manifest is None and self.job_template is None

    @property
    def _sharding(self) -> dict[str, Any]:
        return {name: value for name, value in self.values_of(*SHARDING).items() if value is not None}

    def _arguments(self) -> dict[str, Any]:
        given = self.values_of(*_DESCRIBING, *_SHAPING, *_PLACING)
        return {**given, "replicas": None if self.replicas == 1 else self.replicas}
