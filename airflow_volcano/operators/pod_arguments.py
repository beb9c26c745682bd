"""The rest of KubernetesPodOperator's arguments: those that say what runs, and those of no use here."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from typing import Any

from airflow_volcano.errors import SpecError
from airflow_volcano.operators.pod_settings import OPT_OUT, PodSettingsOperator
from airflow_volcano.spec import Obj
from airflow_volcano.spec.parse import load
from airflow_volcano.spec.pods import arguments as pod_arguments
from airflow_volcano.spec.request import POD_ARGUMENTS, is_settled
from airflow_volcano.task.arguments.templating import find_file

#: These would run the user's code on a pod or its log. With what to use instead.
REFUSED = {
    "callbacks": "Use on_success_callback or on_failure_callback; the XCom job_summary describes the job",
    "progress_callback": "Use progress_text with stall_timeout_seconds to act on a job's progress",
    "log_formatter": "Format the lines in the container, or choose whose lines are shown with log_pods",
}


class PodArgumentsOperator(PodSettingsOperator):
    """Holds those arguments, in the same way as its base class."""

    template_fields: Sequence[str] = (
        *PodSettingsOperator.template_fields,
        *POD_ARGUMENTS,
        "base_container_name",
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
        if problems := [
            f"{name}: is not supported for a Volcano job. {instead}. {OPT_OUT.format(name)}"
            for name, instead in REFUSED.items()
            if given[name]
        ]:
            raise SpecError(*problems)

    def base_pod(self) -> Obj | None:
        """As with the pod operator, Jinja renders neither `pod_template_file`'s text nor `full_pod_spec`."""
        given = self.values_of(*pod_arguments.WHOLE_PODS)
        if self.full_pod_spec:
            self._warn_of_jinja("full_pod_spec", str(self.full_pod_spec))
        if self.pod_template_file:
            path = find_file(self.pod_template_file, self.get_dag(), "pod_template_file")
            self._warn_of_jinja(f"pod_template_file {path}", text := load.read_text(path))
            given["pod_template_file"], *others = load.parse(text, str(path))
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

    def _warn_of_jinja(self, origin: str, text: str) -> None:
        if re.search(r"\{\{.*\}\}|\{%.*%\}", text):
            self.log.warning(
                "%s seems to hold Jinja. As with KubernetesPodOperator it is not rendered, so the pods get "
                "that text as it is. To have it rendered, use pod_template_dict.",
                origin,
            )
