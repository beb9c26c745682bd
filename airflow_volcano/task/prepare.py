"""From an operator's arguments to the job that it submits."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING, Any

from airflow_volcano.errors import SpecError
from airflow_volcano.kinds.registry import kind_in
from airflow_volcano.lifecycle.history import recoveries_after
from airflow_volcano.lifecycle.records import Rules
from airflow_volcano.lifecycle.sweep.orphans import ON_FINISH, OUTLIVES_TASK
from airflow_volcano.runtime.orders import RECOVERY
from airflow_volcano.spec.bundle import Bundle
from airflow_volcano.spec.identity import FALLBACK, PREFIX, Identity
from airflow_volcano.spec.pods.additions import add_shared_memory, add_variables
from airflow_volcano.spec.quantities import format_quantity, parse_quantity
from airflow_volcano.task.arguments.options import finish_action
from airflow_volcano.task.connection import setting
from airflow_volcano.task.identity import identity_of

if TYPE_CHECKING:
    from airflow_volcano.hooks.volcano import VolcanoHook


def prepare(
    operator: Any,
    hook: VolcanoHook,
    context: Any,
    identity: Identity | None = None,
    rules: Rules | None = None,
) -> Bundle:
    """The job that follows those in `rules`. No identity means a dry run, which may have no context."""
    rules = rules or Rules()
    history = rules.history
    bundle = operator.compose(context, hook)
    kind, identity = kind_in([bundle.job]), identity or _identity(operator, context)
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
    if operator.max_memory is not None and not kind.runs_commands_as_given:
        raise SpecError(f"max_memory: a {kind.kind} sizes its pods in its own way. Leave it out.")
    for role, size in rules.memory.items():
        _raise_memory(bundle, role, size)
    if rules.alternative:
        bundle.job["metadata"]["annotations"][FALLBACK] = str(rules.alternative)
    operator.after_naming(bundle)
    for template in kind.pod_templates(bundle.job) if getattr(operator, "framework", None) else ():
        add_shared_memory(template["spec"])
    variables = _variables(identity, context) | {RECOVERY: str(recoveries_after(history))}
    for env, inherited in kind.variable_lists(bundle):
        add_variables(env, variables, inherited)
    bundle.job["metadata"]["annotations"][PREFIX + ON_FINISH] = finish_action(operator.on_finish_action)
    if finish_action(operator.on_kill_action) == "keep_job":
        bundle.job["metadata"]["annotations"][PREFIX + OUTLIVES_TASK] = "true"
    return replace(bundle, accelerator_names=tuple(setting("accelerators").replace(",", " ").split()))


def _raise_memory(bundle: Bundle, role: str, limit: int) -> None:
    """The request grows in proportion, so that the pod gets a node that has the memory."""
    kind = kind_in([bundle.job])
    pods = dict(
        zip((each.name for each in kind.unsent(bundle.job).roles), kind.pod_specs(bundle), strict=True)
    )
    resources = pods[role]["containers"][0].get("resources", {}) if role in pods else {}
    # A limit that is missing here came from a LimitRange.
    old, request = (
        parse_quantity(resources.get(side, {}).get("memory", 0)) for side in ("limits", "requests")
    )
    if role in pods and old < limit:
        sizes = {"limits": limit, **({"requests": int(request * limit / old)} if request and old else {})}
        kind.add_resources(
            bundle, role, {side: {"memory": format_quantity("memory", n)} for side, n in sizes.items()}
        )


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
        # Otherwise Python holds back what it prints, and the job looks stalled.
        "PYTHONUNBUFFERED": "1",
        "AIRFLOW_CTX_DAG_ID": identity.dag_id,
        "AIRFLOW_CTX_TASK_ID": identity.task_id,
        "AIRFLOW_CTX_DAG_RUN_ID": identity.run_id,
        "AIRFLOW_CTX_TRY_NUMBER": identity.try_number,
        "AIRFLOW_CTX_DAG_OWNER": getattr(context.get("task"), "owner", None),
        "AIRFLOW_CTX_LOGICAL_DATE": date and date.isoformat(),
    }
    return {name: str(value) for name, value in ours.items() if value}
