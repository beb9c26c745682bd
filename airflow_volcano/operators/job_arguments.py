"""The arguments for a job of shards, and the rest of KubernetesJobOperator's."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Literal

from airflow_volcano.errors import SpecError
from airflow_volcano.kinds.batch.build import ARGUMENTS
from airflow_volcano.operators.pod_arguments import PodArgumentsOperator

_TO_MANIFEST = "Pass it as manifest"
#: With what to use instead.
REFUSED = {
    "job_template_file": _TO_MANIFEST,
    "full_job_spec": _TO_MANIFEST,
    "application_file": _TO_MANIFEST,
    "selector": "The job's pods are found by the labels that Kubernetes gives them. Add your own with labels",
    "manual_selector": "The job's pods are found by the labels that Kubernetes gives them",
    "suspend": "The job waits in its Volcano queue. To pause one, use VolcanoHook.suspend_job",
}
#: A DAG may hold these in `default_args` for other operators, whose jobs are nothing like this task's.
NEVER_DEFAULTS = (*REFUSED, "completions", "wait_until_job_complete", "job_poll_interval")


class JobArgumentsOperator(PodArgumentsOperator):
    """Holds those arguments, in the same way as its base class."""

    completions: int | str | None
    template_fields: Sequence[str] = (*PodArgumentsOperator.template_fields, "completions", "parallelism")

    def __init__(
        self,
        *,
        completions: int | str | None = None,
        parallelism: int | str | None = None,
        backoff_limit_per_index: int | None = None,
        max_failed_indexes: int | None = None,
        backoff_limit: int | None = None,
        completion_mode: Literal["Indexed", "NonIndexed"] | None = None,
        ttl_seconds_after_finished: int | None = None,
        job_poll_interval: float | None = None,
        wait_until_job_complete: bool | None = None,
        # Refused.
        job_template_file: str | None = None,
        full_job_spec: Any = None,
        application_file: str | None = None,
        selector: Any = None,
        manual_selector: bool | None = None,
        suspend: bool | None = None,
        # Without effect: they tune how the job operator finds and deletes pods, and gathers their results.
        discover_pods_retry_number: int | None = None,
        on_kill_propagation_policy: str | None = None,
        unwrap_single: bool | None = None,
        **kwargs: Any,
    ) -> None:
        given = dict(locals())
        if job_poll_interval is not None:
            kwargs["poll_interval"] = job_poll_interval
        super().__init__(**kwargs)
        for name in ARGUMENTS:
            setattr(self, name, given[name])
        problems = [
            f"{name}: is not supported. {instead}." for name, instead in REFUSED.items() if given[name]
        ]
        if wait_until_job_complete is False:
            problems.append(
                "wait_until_job_complete: the task always follows its job. "
                "To start one and go on, call VolcanoHook.submit_job."
            )
        if problems:
            raise SpecError(*problems)
