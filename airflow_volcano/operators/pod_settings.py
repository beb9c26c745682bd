"""The arguments of KubernetesPodOperator that apply to a job of any kind, from any source."""

from __future__ import annotations

import copy
from collections.abc import Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

from airflow_volcano.errors import SpecError
from airflow_volcano.operators.base import VolcanoBaseOperator
from airflow_volcano.spec import Obj
from airflow_volcano.spec.compose import is_volcano
from airflow_volcano.spec.parse.scalars import model_fields
from airflow_volcano.spec.pods import arguments as pod_arguments
from airflow_volcano.spec.quoting import quoted
from airflow_volcano.spec.request import is_secret
from airflow_volcano.task.arguments.pod_defaults import EXTRAS

if TYPE_CHECKING:
    from airflow_volcano.compat import Context
    from airflow_volcano.spec.bundle import Bundle

OPT_OUT = "If it comes from default_args, pass {}=None to this task."
#: The fields of a V1Volume that may hold a storage driver's own braces.
_OF_A_DRIVER = ("csi", "flexVolume")


class PodSettingsOperator(VolcanoBaseOperator):
    """Holds those arguments. docs/from-kubernetes-pod-operator.md describes them.

    Airflow fills each argument that a signature names from `default_args`, and leaves no trace of it. So a
    subclass that names none of these still sees which were written on the task.
    """

    template_fields: Sequence[str] = (
        *VolcanoBaseOperator.template_fields,
        *(name for name in pod_arguments.ADDING if name != "schedulername"),
        "cluster_context",
        "config_file",
        "kubernetes_conn_id",
    )

    def __init__(
        self,
        *,
        # Added to every pod.
        active_deadline_seconds: int | None = None,
        affinity: Any = None,
        automount_service_account_token: bool | None = None,
        configmaps: Sequence[str] | None = None,
        container_security_context: Any = None,
        dns_config: Any = None,
        dnspolicy: str | None = None,
        env_from: Sequence[Any] | None = None,
        host_aliases: Sequence[Any] | None = None,
        hostname: str | None = None,
        hostnetwork: bool | None = None,
        image_pull_policy: str | None = None,
        image_pull_secrets: Sequence[Any] | str | None = None,
        init_containers: Sequence[Any] | None = None,
        node_selector: Mapping[str, str] | None = None,
        pod_runtime_info_envs: Sequence[Any] | None = None,
        ports: Sequence[Any] | None = None,
        runtime_class_name: str | None = None,
        schedulername: str | None = None,
        secrets: Sequence[Any] | None = None,
        security_context: Any = None,
        service_account_name: str | None = None,
        subdomain: str | None = None,
        termination_grace_period: int | None = None,
        termination_message_policy: str | None = None,
        tolerations: Sequence[Any] | None = None,
        volume_mounts: Sequence[Any] | None = None,
        volumes: Sequence[Any] | None = None,
        # Where, and under what name.
        kubernetes_conn_id: str | None = None,
        in_cluster: bool | None = None,
        config_file: str | None = None,
        cluster_context: str | None = None,
        random_name_suffix: bool | None = None,
        **kwargs: Any,
    ) -> None:
        given = dict(locals())
        super().__init__(**kwargs)
        self.kubernetes_conn_id = kubernetes_conn_id
        for name in (*pod_arguments.ADDING, *EXTRAS):
            setattr(self, name, given[name])
        if random_name_suffix is not None:
            self.unique_name = random_name_suffix
        if schedulername and not is_volcano(str(schedulername)):
            raise SpecError(
                f"schedulername: {quoted(schedulername)} is not Volcano, so the pods would have no gang or "
                "queue. Leave it out, or if Volcano has that name here, use "
                f'overrides={{"spec": {{"schedulerName": ...}}}}. {OPT_OUT.format("schedulername")}'
            )

    def connection(self) -> tuple[str, dict[str, Any]]:
        extras = {extra: getattr(self, name) for name, extra in EXTRAS.items()}
        return (
            self.kubernetes_conn_id or self.volcano_conn_id,
            {extra: value for extra, value in extras.items() if value not in (None, "")},
        )

    def render_template(
        self, content: Any, context: Context, jinja_env: Any = None, seen_oids: set[int] | None = None
    ) -> Any:
        render = partial(super().render_template, context=context, jinja_env=jinja_env, seen_oids=seen_oids)
        if id(content) in (seen_oids or ()):
            return content
        if content is getattr(self, "env_vars", None) and isinstance(content, dict):
            return {render(name): render(value) for name, value in content.items()}
        if is_secret(content):
            # Tasks share it, through default_args.
            rendered = copy.copy(content)
            vars(rendered).update(render(vars(content)))
            return rendered
        if type(content).__name__ == "V1Volume":
            volume: Any = model_fields(content)
            return {name: part if name in _OF_A_DRIVER else render(part) for name, part in volume.items()}
        return render(content)

    def values_of(self, *names: str) -> Obj:
        return {name: getattr(self, name) for name in names}

    def pod_additions(self) -> Obj | None:
        return pod_arguments.additions(self.values_of(*pod_arguments.ADDING))

    def with_pod_additions(self, bundle: Bundle) -> Bundle:
        """For a job that was built without them."""
        from airflow_volcano.kinds.registry import kind_in

        if added := self.pod_additions():
            add = partial(pod_arguments.add_to, added=added)
            kind_in([bundle.job]).change_pods(bundle, add, "The task's pod arguments, or its default_args,")
        return bundle
