"""From an operator's arguments to the job that it submits, and the rules by which that is followed."""

from __future__ import annotations

import time
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from airflow_volcano.errors import SpecError
from airflow_volcano.kinds.job import Tolerance
from airflow_volcano.kinds.registry import kind_in
from airflow_volcano.lifecycle.history import Submission, recoveries_after
from airflow_volcano.lifecycle.records import Rules
from airflow_volcano.lifecycle.sweep.leftovers import ON_FINISH, OUTLIVES_TASK
from airflow_volcano.spec.bundle import Bundle
from airflow_volcano.spec.identity import PREFIX, Identity
from airflow_volcano.spec.pods.additions import add_shared_memory, add_variables
from airflow_volcano.spec.quoting import quoted
from airflow_volcano.task.arguments.options import exit_codes, finish_action
from airflow_volcano.task.connection import setting
from airflow_volcano.task.identity import identity_of

if TYPE_CHECKING:
    from airflow_volcano.hooks.volcano import VolcanoHook


def prepare(operator: Any, hook: VolcanoHook, context: Any, history: Sequence[Submission] = ()) -> Bundle:
    """The job that follows those of `history`. No context means a dry run."""
    bundle = operator.compose(context, hook)
    kind, identity = kind_in([bundle.job]), _identity(operator, context)
    if not isinstance(operator.log_pods, str):
        roles = [role.name for role in kind.unsent(bundle.job).roles]
        if roles and (unknown := sorted(set(operator.log_pods) - set(roles))):
            raise SpecError(f"log_pods names {', '.join(unknown)}, but the roles are {', '.join(roles)}.")
    namespace = operator.namespace or bundle.job["metadata"].get("namespace") or hook.target.namespace
    bundle = kind.stamped(
        bundle,
        identity,
        namespace or (hook.get_namespace() if context else "default"),
        name=operator.name,
        unique_name=operator.unique_name,
        short_lived=finish_action(operator.on_finish_action) == "delete_job",
        number=len(history),
    )
    operator.after_naming(bundle)
    for template in kind.pod_templates(bundle.job) if getattr(operator, "framework", None) else ():
        add_shared_memory(template["spec"])
    variables = _variables(identity, context) | {"AIRFLOW_VOLCANO_RECOVERY": str(recoveries_after(history))}
    for env, inherited in kind.variable_lists(bundle):
        add_variables(env, variables, inherited)
    bundle.job["metadata"]["annotations"][PREFIX + ON_FINISH] = finish_action(operator.on_finish_action)
    if finish_action(operator.on_kill_action) == "keep_job":
        bundle.job["metadata"]["annotations"][PREFIX + OUTLIVES_TASK] = "true"
    return bundle


def rules_of(operator: Any, context: Any) -> Rules:
    pods = operator.log_pods if isinstance(operator.log_pods, str) else list(operator.log_pods)
    limit, recoveries = operator.execution_timeout, operator.max_recoveries
    return Rules(
        tolerance=Tolerance(operator.allow_failed_pods, operator.fail_fast, operator.on_abort == "wait"),
        log_pods=pods if operator.get_logs else None,
        log_limit_bytes=int(float(setting("log_limit_mib")) * 2**20),
        poll_interval=operator.poll_interval,
        schedule_timeout=operator.schedule_timeout_seconds,
        startup_timeout=operator.startup_timeout_seconds,
        fault_grace=float(setting("fault_grace_seconds")),
        deadline=time.time() + limit.total_seconds() if limit else None,
        on_finish=finish_action(operator.on_finish_action),
        delete_on_kill=finish_action(operator.on_kill_action) == "delete_job",
        wants_result=operator.do_xcom_push,
        try_number=_identity(operator, context).try_number,
        connection={key: value for key, value in operator.connection()[1].items() if value is not None},
        max_recoveries=_default_recoveries() if recoveries is None else recoveries,
        recover_on_exit_codes=exit_codes(operator.recover_on_exit_code),
        node_grace=float(setting("node_grace_seconds")),
        stall_timeout=operator.stall_timeout_seconds,
        progress_text=operator.progress_text,
    )


def _default_recoveries() -> int:
    if not (text := setting("max_recoveries").strip()).isdecimal():
        raise SpecError(f"[volcano] max_recoveries is {quoted(text)}, but must be a whole number, 0 or more.")
    return int(text)


def _identity(operator: Any, context: Any) -> Identity:
    if context is None:
        return Identity(setting("instance_name"), operator.dag_id, operator.task_id, "dry-run", -1, 1, 0)
    return identity_of(context)


def _variables(identity: Identity, context: Any) -> dict[str, str]:
    """The task's key, and those of Airflow's own variables that a pod has a use for."""
    context = context or {}
    date = context.get("logical_date")
    ours = {
        "AIRFLOW_VOLCANO_TASK_KEY": identity.key,
        "AIRFLOW_CTX_DAG_ID": identity.dag_id,
        "AIRFLOW_CTX_TASK_ID": identity.task_id,
        "AIRFLOW_CTX_DAG_RUN_ID": identity.run_id,
        "AIRFLOW_CTX_TRY_NUMBER": identity.try_number,
        "AIRFLOW_CTX_DAG_OWNER": getattr(context.get("task"), "owner", None),
        "AIRFLOW_CTX_LOGICAL_DATE": date and date.isoformat(),
    }
    return {name: str(value) for name, value in ours.items() if value}
