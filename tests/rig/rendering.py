"""What an operator would submit, without a cluster."""

import copy
import logging

from airflow_volcano.task.prepare import prepare
from tests.rig.tasks import TaskInstance


def context_of(task, **instance):
    ti = TaskInstance(task.task_id, **{"id": "try-1", **instance})
    return {"ti": ti, "dag": task.get_dag(), "run_id": ti.run_id, "ds": "2026-01-31", "params": {}}


class Rendered(logging.Handler):
    """A task's `job`, named and labelled, with its pod `templates` and the `warnings` in its log."""

    def __init__(self, task, **instance):
        super().__init__(logging.WARNING)
        self.warnings, context, task = [], context_of(task, **instance), copy.copy(task)
        logger = logging.Logger("task")
        logger.addHandler(self)
        vars(task).update(_log=logger, _cached_logger=logger)
        task.render_template_fields(context)
        with task.new_hook() as hook:
            self.job = prepare(task, hook, context).job
        self.task, self.templates = task, task.pod_templates(self.job)

    def emit(self, record):
        self.warnings.append(record.getMessage())

    @property
    def pod(self):
        return self.templates[0]["spec"]

    @property
    def container(self):
        return self.pod["containers"][0]

    @property
    def spec_hash(self):
        return self.job["metadata"]["annotations"]["airflow-volcano/spec-hash"]
