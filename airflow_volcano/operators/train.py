"""VolcanoTrainJobOperator: one Kubeflow TrainJob, as a gang in a queue."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal

from airflow_volcano.errors import SpecError
from airflow_volcano.kinds.trainjob import manifest as trainjob
from airflow_volcano.operators.pod_settings import PodSettingsOperator
from airflow_volcano.task.arguments import pod_defaults
from airflow_volcano.task.arguments.fallbacks import check_fallbacks

if TYPE_CHECKING:
    from airflow_volcano.compat import Context
    from airflow_volcano.hooks.volcano import VolcanoHook
    from airflow_volcano.spec.bundle import Bundle

_PLACING = ("overrides", "labels", "annotations", "queue_name", "priority_class_name", "network_topology")


class VolcanoTrainJobOperator(PodSettingsOperator):
    """Submit a Kubeflow TrainJob to a Volcano queue, follow it with its logs, and clean up after it.

    Give `runtime` or `manifest`. docs/trainer.md describes every argument.
    """

    kind = trainjob.KIND
    template_fields: Sequence[str] = (*PodSettingsOperator.template_fields, *trainjob.BUILD_ARGUMENTS)

    def __init__(
        self,
        *,
        runtime: str | None = None,
        runtime_kind: Literal["ClusterTrainingRuntime", "TrainingRuntime"] | None = None,
        num_nodes: int | str | None = None,
        num_proc_per_node: int | str | None = None,
        image: str | None = None,
        cmds: Sequence[str] | None = None,
        arguments: Sequence[str] | None = None,
        env_vars: Mapping[str, Any] | Sequence[Any] | None = None,
        container_resources: Any = None,
        pod_template: Any = None,
        use_pod_defaults: bool | None = None,
        **kwargs: Any,
    ) -> None:
        unwanted = () if pod_defaults.are_used(use_pod_defaults) else pod_defaults.SETTINGS
        super().__init__(**kwargs, **pod_defaults.blanks(kwargs, unwanted))
        self.runtime = runtime
        self.runtime_kind = runtime_kind
        self.num_nodes = num_nodes
        self.num_proc_per_node = num_proc_per_node
        self.image = image
        self.cmds = cmds
        self.arguments = arguments
        self.env_vars = env_vars
        self.container_resources = container_resources
        self.pod_template = pod_template
        pod_defaults.leave_to_manifest(self, trainjob.BUILD_ARGUMENTS, kwargs)
        if self.allow_failed_pods:
            raise SpecError("allow_failed_pods: the runtime's successPolicy and failurePolicy decide that")
        self.check_arguments()
        check_fallbacks(self)

    def check_arguments(self) -> None:
        trainjob.check_arguments(manifest=self.manifest, **self._arguments())

    def request(self, context: Context | None, hook: VolcanoHook) -> trainjob.TrainRequest:
        return trainjob.TrainRequest(
            documents=None if self.manifest is None else self.read_manifest(self.manifest, context),
            default_queue=hook.target.queue_name,
            result_file=self.do_xcom_push,
            **self._arguments(),
        )

    def compose(self, context: Context | None, hook: VolcanoHook) -> Bundle:
        return self.with_pod_additions(super().compose(context, hook))

    def _arguments(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in (*trainjob.BUILD_ARGUMENTS, *_PLACING)}
