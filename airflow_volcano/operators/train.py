"""VolcanoTrainJobOperator: one Kubeflow TrainJob, as a gang in a queue."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal

from airflow_volcano.errors import ConflictError, ForbiddenError, RefusedError, SpecError
from airflow_volcano.operators.base import Obj, VolcanoBaseOperator
from airflow_volcano.spec import trainjob
from airflow_volcano.spec.runtimes import Runtime

if TYPE_CHECKING:
    from airflow_volcano.compat import Context
    from airflow_volcano.hooks.volcano import VolcanoHook
    from airflow_volcano.spec.bundle import Bundle

_PLACING = ("overrides", "labels", "annotations", "queue_name", "priority_class_name", "network_topology")


class VolcanoTrainJobOperator(VolcanoBaseOperator):
    """Submit a Kubeflow TrainJob to a Volcano queue, follow it with its logs, and clean up after it.

    Give `runtime` or `manifest`. docs/trainer.md describes every argument.
    """

    kind = trainjob.KIND
    template_fields: Sequence[str] = (*VolcanoBaseOperator.template_fields, *trainjob.BUILD_ARGUMENTS)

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
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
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
        if self.allow_failed_pods:
            raise SpecError("allow_failed_pods: the runtime's successPolicy and failurePolicy decide that")
        trainjob.check_arguments(manifest=self.manifest, **self._arguments())

    def compose(self, context: Context | None, hook: VolcanoHook) -> Bundle:
        request = trainjob.TrainRequest(
            documents=None if self.manifest is None else self.read_manifest(self.manifest, context),
            default_queue=hook.target.queue_name,
            result_file=self.do_xcom_push,
            **self._arguments(),
        )
        draft = trainjob.draft(request)
        namespace = hook.get_namespace(self.namespace or draft.job["metadata"].get("namespace"))
        runtime = _find_runtime(hook, draft, namespace)
        return trainjob.fit(draft, request, runtime, takes_patches=_takes_patches(hook, draft, namespace))

    def pod_templates(self, job: Obj) -> list[Obj]:
        return trainjob.pod_templates(job)

    def name_room(self, job: Obj) -> int:
        return trainjob.name_room(job)

    def _arguments(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in (*trainjob.BUILD_ARGUMENTS, *_PLACING)}


def _find_runtime(hook: VolcanoHook, draft: Bundle, namespace: str) -> Runtime:
    """The cluster's comes first: one that the manifest brings is created only if it is missing."""
    from airflow_volcano.cluster.resources import Resource
    from airflow_volcano.lifecycle import blocking

    kind, name = (draft.job["spec"]["runtimeRef"][key] for key in ("kind", "name"))
    resource = Resource(trainjob.API_VERSION, kind)
    brought = (obj for obj in draft.companions if (obj["kind"], obj["metadata"]["name"]) == (kind, name))
    if raw := blocking.run(hook.link.get(resource, namespace, name)):
        return Runtime(raw)
    if raw := next(brought, None):
        # The server checks it and fills in its defaults.
        metadata = {"name": name, **({"namespace": namespace} if resource.namespaced else {})}
        return Runtime(blocking.run(hook.link.create({**raw, "metadata": metadata}, dry_run=True)))
    where = f" in namespace {namespace}" if resource.namespaced else ""
    raise SpecError(
        f"There is no {kind} {name}{where}. Name one that exists, and its kind: "
        f"runtime_kind, or spec.runtimeRef.kind, is {' or '.join(trainjob.RUNTIME_KINDS)}."
    )


def _takes_patches(hook: VolcanoHook, draft: Bundle, namespace: str) -> bool:
    """Trainer changed its API within one version. A dry run tells which, and needs no right to CRDs."""
    from airflow_volcano.lifecycle import blocking

    spec = {"runtimeRef": draft.job["spec"]["runtimeRef"], "runtimePatches": []}
    probe = {**draft.job, "metadata": {"name": "probe", "namespace": namespace}, "spec": spec}
    try:
        blocking.run(hook.link.create(probe, dry_run=True))
    except (ConflictError, ForbiddenError, RefusedError) as error:
        # Any other objection will come again, to the real job.
        return 'unknown field "spec.runtimePatches"' not in str(error)
    return True
