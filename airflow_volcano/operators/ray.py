"""VolcanoRayJobOperator: one RayJob, on a Ray cluster that starts as a gang."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from airflow_volcano.errors import SpecError
from airflow_volcano.kinds.rayjob import manifest as rayjob
from airflow_volcano.kinds.rayjob.build import BUILD_ARGUMENTS, RayRequest
from airflow_volcano.operators.pod_settings import PodSettingsOperator
from airflow_volcano.task.arguments import pod_defaults
from airflow_volcano.task.arguments.fallbacks import check_fallbacks

if TYPE_CHECKING:
    from airflow_volcano.compat import Context
    from airflow_volcano.hooks.volcano import VolcanoHook
    from airflow_volcano.spec.bundle import Bundle
    from airflow_volcano.spec.roles import Role

_PLACING = ("overrides", "labels", "annotations", "queue_name", "priority_class_name", "network_topology")
_REFUSED = {
    "do_xcom_push": "a Ray driver has no way to hand back a result; write it to storage",
    "allow_failed_pods": "Ray replaces a failed worker by itself, and the driver's exit decides",
}


class VolcanoRayJobOperator(PodSettingsOperator):
    """Submit a KubeRay RayJob to a Volcano queue, follow its driver's log, and clean up after it.

    Give `entrypoint` and `image`, or `manifest`. docs/ray.md describes every argument.
    """

    kind = rayjob.KIND
    template_fields: Sequence[str] = (*PodSettingsOperator.template_fields, *BUILD_ARGUMENTS)

    def __init__(
        self,
        *,
        entrypoint: str | None = None,
        image: str | None = None,
        env_vars: Mapping[str, Any] | Sequence[Any] | None = None,
        container_resources: Any = None,
        pod_template: Any = None,
        head: Role | Mapping[str, Any] | None = None,
        workers: int | str | Sequence[Role | Mapping[str, Any]] | None = None,
        max_workers: int | str | Mapping[str, int | str] | None = None,
        runtime_env: Mapping[str, Any] | None = None,
        ray_version: str | None = None,
        use_pod_defaults: bool | None = None,
        **kwargs: Any,
    ) -> None:
        unwanted = () if pod_defaults.are_used(use_pod_defaults) else pod_defaults.SETTINGS
        super().__init__(**kwargs, **pod_defaults.blanks(kwargs, unwanted))
        self.entrypoint = entrypoint
        self.image = image
        self.env_vars = env_vars
        self.container_resources = container_resources
        self.pod_template = pod_template
        self.head = head
        self.workers = workers
        self.max_workers = max_workers
        self.runtime_env = runtime_env
        self.ray_version = ray_version
        pod_defaults.leave_to_manifest(self, BUILD_ARGUMENTS, kwargs)
        if refused := [f"{name}: {why}" for name, why in _REFUSED.items() if getattr(self, name)]:
            raise SpecError(*refused)
        self.check_arguments()
        check_fallbacks(self)

    def check_arguments(self) -> None:
        rayjob.check_arguments(manifest=self.manifest, **self._arguments())

    def request(self, context: Context | None, hook: VolcanoHook) -> RayRequest:
        documents = None if self.manifest is None else self.read_manifest(self.manifest, context)
        return RayRequest(documents=documents, default_queue=hook.target.queue_name, **self._arguments())

    def compose(self, context: Context | None, hook: VolcanoHook) -> Bundle:
        return self.with_pod_additions(super().compose(context, hook))

    def _arguments(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in (*BUILD_ARGUMENTS, *_PLACING)}
