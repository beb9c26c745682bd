"""VolcanoQueueOperator: a queue's settings as a task."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from airflow_volcano import compat
from airflow_volcano.operators.failures import airflow_errors
from airflow_volcano.spec.queue import SETTINGS, queue_spec
from airflow_volcano.spec.request import is_settled
from airflow_volcano.task.arguments.pod_defaults import DEFAULT_CONNECTION, connection_of

if TYPE_CHECKING:
    from airflow_volcano.compat import Context

_CHECKED = ("queue_name", "state", *SETTINGS)


class VolcanoQueueOperator(compat.BaseOperator):
    """Create a queue or change it, and return its name. A setting that is None stays as it is.

    docs/queues.md describes the arguments.
    """

    ui_color = "#fde3d6"
    template_fields: Sequence[str] = ("volcano_conn_id", "namespace", *_CHECKED)

    def __init__(
        self,
        *,
        queue_name: str,
        weight: int | str | None = None,
        capability: Mapping[str, Any] | None = None,
        guarantee: Mapping[str, Any] | None = None,
        deserved: Mapping[str, Any] | None = None,
        parent: str | None = None,
        reclaimable: bool | None = None,
        priority: int | str | None = None,
        state: str | None = None,
        volcano_conn_id: str = DEFAULT_CONNECTION,
        namespace: str | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.queue_name = queue_name
        self.weight = weight
        self.capability = capability
        self.guarantee = guarantee
        self.deserved = deserved
        self.parent = parent
        self.reclaimable = reclaimable
        self.priority = priority
        self.state = state
        self.volcano_conn_id = connection_of(volcano_conn_id, kwargs)
        self.namespace = namespace
        queue_spec({name: value for name in _CHECKED if is_settled(value := getattr(self, name))})

    def execute(self, context: Context) -> str:
        from airflow_volcano.hooks.volcano import VolcanoHook
        from airflow_volcano.lifecycle import blocking
        from airflow_volcano.lifecycle.admin.queues import ensure_queue
        from airflow_volcano.lifecycle.records import log_to

        with airflow_errors(), VolcanoHook(self.volcano_conn_id) as hook:
            spec = queue_spec({name: getattr(self, name) for name in _CHECKED})
            namespace = hook.get_namespace(self.namespace)
            blocking.run(
                ensure_queue(hook.client, self.queue_name, spec, self.state, namespace, log_to(self.log))
            )
        return self.queue_name
