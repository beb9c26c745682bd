"""Every argument of KubernetesPodOperator that the base operator lacks, and what becomes of it."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from airflow_volcano.errors import SpecError
from airflow_volcano.operators.base import VolcanoBaseOperator
from airflow_volcano.spec import Obj
from airflow_volcano.spec.compose import is_volcano
from airflow_volcano.spec.parse import load
from airflow_volcano.spec.parse.scalars import model_fields
from airflow_volcano.spec.pods import arguments as pod_arguments
from airflow_volcano.spec.quoting import quoted
from airflow_volcano.spec.request import POD_ARGUMENTS, is_settled
from airflow_volcano.task.arguments.templating import find_file

if TYPE_CHECKING:
    from airflow_volcano.compat import Context

#: Each argument's name among a connection's extras.
_EXTRAS = {
    "in_cluster": "in_cluster",
    "config_file": "kube_config_path",
    "cluster_context": "cluster_context",
}
CONNECTING = ("kubernetes_conn_id", *_EXTRAS)
#: These would run the user's code on a pod or its log. With what to use instead.
REFUSED = {
    "callbacks": "Use on_success_callback or on_failure_callback; the XCom job_summary describes the job",
    "progress_callback": "Use progress_text with stall_timeout_seconds to act on a job's progress",
    "log_formatter": "Format the lines in the container, or choose whose lines are shown with log_pods",
}
#: The pod operator renders only these fields of a model. Others may hold a storage driver's own braces.
_RENDERED_FIELDS = {
    "volumes": ("name", "persistentVolumeClaim", "configMap"),
    "volume_mounts": ("name", "subPath"),
    "env_from": ("configMapRef",),
}


class PodArgumentsOperator(VolcanoBaseOperator):
    """Holds those arguments. docs/from-kubernetes-pod-operator.md describes them.

    Airflow fills each argument that a signature names from `default_args`, and leaves no trace of it. So a
    subclass that names none of these still sees which were written on the task.
    """

    template_fields: Sequence[str] = (
        *VolcanoBaseOperator.template_fields,
        *POD_ARGUMENTS,
        *_RENDERED_FIELDS,
        "base_container_name",
        "cluster_context",
        "config_file",
        "configmaps",
        "hostname",
        "kubernetes_conn_id",
        "node_selector",
        "pod_template_dict",
        "pod_template_file",
    )

    def __init__(
        self,
        *,
        # What runs.
        image: str | None = None,
        cmds: Sequence[str] | None = None,
        arguments: Sequence[str] | None = None,
        env_vars: Mapping[str, Any] | Sequence[Any] | None = None,
        container_resources: Any = None,
        pod_template: Any = None,
        pod_template_file: str | None = None,
        pod_template_dict: Mapping[str, Any] | None = None,
        full_pod_spec: Any = None,
        base_container_name: str | None = None,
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
        # Refused.
        callbacks: Any = None,
        progress_callback: Any = None,
        log_formatter: Any = None,
        # Without effect: they tune how the pod operator polls, logs and finds its pod again.
        base_container_status_polling_interval: float | None = None,
        container_logs: Any = None,
        container_name_log_prefix_enabled: bool | None = None,
        durable: bool | None = None,
        init_container_logs: Any = None,
        is_delete_operator_pod: bool | None = None,
        log_events_on_failure: bool | None = None,
        log_events_on_startup: bool | None = None,
        log_pod_spec_on_failure: bool | None = None,
        logging_interval: int | None = None,
        reattach_on_restart: bool | None = None,
        startup_check_interval_seconds: float | None = None,
        trigger_kwargs: Mapping[str, Any] | None = None,
        xcom_sidecar_container_security_context: Any = None,
        **kwargs: Any,
    ) -> None:
        given = dict(locals())
        super().__init__(**kwargs)
        self.image = image
        self.cmds = cmds
        self.arguments = arguments
        self.env_vars = env_vars
        self.container_resources = container_resources
        self.pod_template = pod_template
        self.pod_template_file = pod_template_file
        self.pod_template_dict = pod_template_dict
        self.full_pod_spec = full_pod_spec
        self.base_container_name = base_container_name
        self.kubernetes_conn_id = kubernetes_conn_id
        for name in (*pod_arguments.ADDING, *_EXTRAS):
            setattr(self, name, given[name])
        if random_name_suffix is not None:
            self.unique_name = random_name_suffix
        if problems := list(_refusals(given)):
            raise SpecError(*problems)

    def connection(self) -> tuple[str, dict[str, Any]]:
        extras = {extra: getattr(self, name) for name, extra in _EXTRAS.items()}
        return (
            self.kubernetes_conn_id or self.volcano_conn_id,
            {extra: value for extra, value in extras.items() if value not in (None, "")},
        )

    def render_template(
        self, content: Any, context: Context, jinja_env: Any = None, seen_oids: set[int] | None = None
    ) -> Any:
        inherited = super().render_template

        def render(value: Any) -> Any:
            return inherited(value, context, jinja_env, seen_oids)

        def render_entry(entry: Any, rendered: Sequence[str]) -> Any:
            if (fields := model_fields(entry)) is entry:
                return render(entry)
            return {field: render(value) if field in rendered else value for field, value in fields.items()}

        if id(content) in (seen_oids or ()):
            return content
        if isinstance(content, dict) and content is self.env_vars:
            return {render(name): render(value) for name, value in content.items()}
        for name, rendered in _RENDERED_FIELDS.items():
            if isinstance(content, list | tuple) and content is getattr(self, name):
                return [render_entry(entry, rendered) for entry in content]
        return render(content)

    def values_of(self, *names: str) -> Obj:
        return {name: getattr(self, name) for name in names}

    def pod_additions(self) -> Obj | None:
        return pod_arguments.additions(self.values_of(*pod_arguments.ADDING))

    def base_pod(self) -> Obj | None:
        """As with the pod operator, Jinja renders the path of `pod_template_file` but not its text."""
        given = self.values_of(*pod_arguments.WHOLE_PODS)
        if self.pod_template_file:
            path = find_file(self.pod_template_file, self.get_dag(), "pod_template_file")
            given["pod_template_file"], *others = load.parse(load.read_text(path), str(path))
            if others:
                raise SpecError(
                    f"pod_template_file: {path} holds {len(others) + 1} objects, but must hold one Pod."
                )
        return pod_arguments.base_pod(given)

    def known_pod(self) -> Obj:
        """What is known of the pod when the DAG is parsed, as fields of a request. Raises if it is wrong."""
        given = self.values_of(*pod_arguments.ADDING, *pod_arguments.WHOLE_PODS)
        given = {name: value for name, value in given.items() if value is not None}
        later = {name for name in given if name in self.template_fields and not is_settled(given[name])}
        later |= {"pod_template_file"} if self.pod_template_file else set()
        now = {name: value for name, value in given.items() if name not in later}
        parts = {"base_pod": pod_arguments.base_pod(now), "pod_additions": pod_arguments.additions(now)}
        if later or not is_settled([parts, self.base_container_name]):
            # The pod can only be judged whole: one argument may mount the volume that another gives.
            return {"pod_template": "{{ later }}"}
        return parts


def _refusals(given: Mapping[str, Any]) -> Iterator[str]:
    opt_out = "If it comes from default_args, pass {}=None to this task."
    for name, instead in REFUSED.items():
        if given[name]:
            yield f"{name}: is not supported for a Volcano job. {instead}. {opt_out.format(name)}"
    if (scheduler := given["schedulername"]) and not is_volcano(str(scheduler)):
        yield (
            f"schedulername: {quoted(scheduler)} is not Volcano, so the pods would have no gang or queue. "
            'Leave it out, or if Volcano has that name here, use overrides={"spec": {"schedulerName": ...}}. '
            + opt_out.format("schedulername")
        )
