"""VolcanoSweepOperator: finds, and on request deletes, what killed tasks have left behind."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import asdict
from datetime import timedelta
from typing import TYPE_CHECKING, Any

from airflow_volcano import compat
from airflow_volcano.errors import SpecError, VolcanoError
from airflow_volcano.operators.failures import airflow_errors
from airflow_volcano.spec.quoting import quoted
from airflow_volcano.task.arguments.pod_defaults import DEFAULT_CONNECTION, connection_of

if TYPE_CHECKING:
    from airflow_volcano.compat import Context


class VolcanoSweepOperator(compat.BaseOperator):
    """Log and return the jobs and PodGroups that were left behind. docs/sweep.md says which those are.

    :param queue_name: Look only at this queue.
    :param older_than: The age from which kept jobs and unowned groups go: a timedelta, or text like "7d".
    :param include_unowned: Also delete idle PodGroups that have no owner and aren't Airflow's.
    :param delete: Without it, nothing is changed.
    """

    ui_color = "#fde3d6"
    template_fields: Sequence[str] = ("volcano_conn_id", "namespace", "queue_name", "older_than")

    def __init__(
        self,
        *,
        volcano_conn_id: str = DEFAULT_CONNECTION,
        namespace: str | None = None,
        all_namespaces: bool = False,
        queue_name: str | None = None,
        older_than: timedelta | str = "1h",
        include_unowned: bool = False,
        delete: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.volcano_conn_id = connection_of(volcano_conn_id, kwargs)
        self.namespace = namespace
        self.all_namespaces = all_namespaces
        self.queue_name = queue_name
        self.older_than = older_than
        self.include_unowned = include_unowned
        self.delete = delete
        for name in ("all_namespaces", "include_unowned", "delete"):
            # The text "False" would count as true.
            if not isinstance(value := getattr(self, name), bool):
                raise SpecError(f"{name} is {quoted(value)}, but must be True or False.")

    def execute(self, context: Context) -> list[dict[str, Any]]:
        from airflow_volcano.hooks.volcano import VolcanoHook
        from airflow_volcano.lifecycle.records import log_to
        from airflow_volcano.lifecycle.sweep.leftovers import Scope
        from airflow_volcano.task.sweep import sweep

        with airflow_errors(), VolcanoHook(self.volcano_conn_id) as hook:
            namespace = None if self.all_namespaces else hook.get_namespace(self.namespace)
            scope = Scope.of(namespace, self.queue_name, self.older_than, self.include_unowned)
            found = sweep(hook.client, scope, delete=self.delete, emit=log_to(self.log))
            for line in list(map(str, found)) or ["Nothing was left behind."]:
                self.log.info("%s", line)
            if failed := [finding for finding in found if finding.action == "failed"]:
                raise VolcanoError(f"{len(failed)} of the deletions failed. The first {failed[0]}")
        return [asdict(finding) for finding in found]
