"""Makes a job one whose gang can start again in place, or be held. This comes after hashing."""

from __future__ import annotations

import asyncio
from typing import TYPE_CHECKING

from airflow_volcano.cluster.client import Client
from airflow_volcano.cluster.discovery import is_allowed
from airflow_volcano.cluster.resources import JOBS, PODS
from airflow_volcano.errors import VolcanoError
from airflow_volcano.kinds.registry import kind_in
from airflow_volcano.lifecycle import blocking
from airflow_volcano.lifecycle.history import recoveries_after
from airflow_volcano.lifecycle.records import Note, Rules, warning
from airflow_volcano.runtime import orders
from airflow_volcano.spec import Obj
from airflow_volcano.spec.bundle import Bundle
from airflow_volcano.spec.identity import CONTAINERS, ORDER
from airflow_volcano.spec.request import MESSAGE_PATH
from airflow_volcano.task.runner import starts_with_runner

if TYPE_CHECKING:
    from airflow_volcano.operators.base import VolcanoBaseOperator

_VOLUME, _FOLDER = "airflow-volcano-orders", "/var/run/airflow-volcano"
_RIGHTS = (("patch", JOBS, ""), ("patch", PODS, ""), ("delete", PODS, ""), ("get", PODS, "log"))


def allow_rounds(
    bundle: Bundle, operator: VolcanoBaseOperator, rules: Rules, client: Client | None
) -> Note | None:
    """Gives what to say if that is wanted and can't be done. Without a client, no right is checked."""
    if not (rules.may_recover or rules.hold_seconds):
        return None
    kind = kind_in([bundle.job])
    templates = kind.pod_templates(bundle.job)
    why_not = _why_not(templates, rules) if kind.runs_commands_as_given else ""
    if not why_not and client and kind.api_version == JOBS.api_version:
        why_not = blocking.run(_missing_rights(client, bundle.job["metadata"]["namespace"]))
    if why_not := why_not or kind.leave_faults_to_runners(bundle, is_built=operator.is_built_from_arguments):
        if rules.hold_seconds:
            return warning(
                f"hold_on_failure_seconds has no effect, and a recovery makes a new job, since {why_not}."
            )
        return Note(
            f"A recovery will make a new job, and give up the gang's nodes meanwhile, since {why_not}."
        )
    for template in templates:
        _add_orders(template["spec"], rules)
    return None


def _why_not(templates: list[Obj], rules: Rules) -> str:
    tolerance = rules.tolerance
    if tolerance.allow_failed_pods or tolerance.wait_on_abort or not tolerance.fail_fast:
        return 'the task has allow_failed_pods, fail_fast=False or on_abort="wait"'
    for template in templates:
        container = template["spec"]["containers"][0]
        if not starts_with_runner(container):
            return "not every pod has the runner. If the image has Python, set runner=True"
        if template["metadata"]["annotations"].get(CONTAINERS) != container["name"]:
            return "a pod's work is done by more than its first container"
        values = (variable.get("value", "") for variable in container["env"])
        if any(
            f"$({orders.RECOVERY})" in text
            for text in (*container["command"], *container.get("args", ()), *values)
        ):
            return f"Kubernetes fills in $({orders.RECOVERY}) only once. Let the program read the variable"
    return ""


async def _missing_rights(client: Client, namespace: str) -> str:
    try:
        answers = await asyncio.gather(
            *(is_allowed(client, verb, what, namespace, part) for verb, what, part in _RIGHTS)
        )
    except VolcanoError as error:
        return f"the connection's rights are not known. {error}".removesuffix(".")
    missing = [
        f"{verb} {what}/{part}".rstrip("/")
        for (verb, what, part), may in zip(_RIGHTS, answers, strict=True)
        if not may
    ]
    return f"the connection may not {', '.join(missing)}. deploy/rbac.yaml has the rights" if missing else ""


def _add_orders(pod: Obj, rules: Rules) -> None:
    container, recovery = pod["containers"][0], str(recoveries_after(rules.history))
    source = {"path": "order", "fieldRef": {"fieldPath": f"metadata.annotations['{ORDER}']"}}
    pod["volumes"] = [*pod.get("volumes", ()), {"name": _VOLUME, "downwardAPI": {"items": [source]}}]
    mount = {"name": _VOLUME, "mountPath": _FOLDER, "readOnly": True}
    container["volumeMounts"] = [*container.get("volumeMounts", ()), mount]
    settings = orders.settings(
        patience=rules.runner_patience,
        grace=pod.get("terminationGracePeriodSeconds", 30),
        recovery=recovery if {"name": orders.RECOVERY, "value": recovery} in container["env"] else "-",
        order_file=f"{_FOLDER}/order",
        message_file=container.get("terminationMessagePath", MESSAGE_PATH),
    )
    container["env"].append({"name": orders.ORDERS, "value": settings})
