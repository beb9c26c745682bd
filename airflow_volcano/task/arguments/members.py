"""Airflow's own pod operators as members of a gang: how they join it, and which pods they will create."""

from __future__ import annotations

import copy
import inspect
import itertools
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

from airflow_volcano import compat
from airflow_volcano.compat.mapped import argument, expanded_over, instance_of, is_a, is_mapped, set_argument
from airflow_volcano.errors import SpecError
from airflow_volcano.provider import PASTED_KUBECONFIG
from airflow_volcano.spec import Obj
from airflow_volcano.spec.compose import GROUP_ANNOTATION
from airflow_volcano.spec.parse.merge import merge
from airflow_volcano.spec.pods.additions import keep_autoscalers_off
from airflow_volcano.spec.pods.least_resources import NamespacePolicy
from airflow_volcano.spec.quoting import quoted

if TYPE_CHECKING:
    from airflow_volcano.compat import Context
    from airflow_volcano.lifecycle.run.pod_group import MemberTask


def join_gang(task: Any, group_name: Any, scheduler_name: str, namespace: str | None) -> None:
    """Set the arguments that put the task's pods in the gang."""
    annotations = argument(task, "annotations") or {}
    if is_a(task, "SparkKubernetesOperator"):
        raise SpecError(f"{task.task_id} can't join a gang: the Spark operator creates its pods itself.")
    if not isinstance(annotations, Mapping):
        raise SpecError(f"{task.task_id}: annotations must be a dict, for the gang's name to be added.")
    if GROUP_ANNOTATION in annotations:
        raise SpecError(f"{task.task_id} is in another PodGroup already, and a pod can be in only one.")
    if (own := argument(task, "schedulername")) not in (None, scheduler_name):
        raise SpecError(
            f"{task.task_id} has schedulername {quoted(own)}, but its gang has {quoted(scheduler_name)}."
        )
    settings: dict[str, Any] = {"schedulername": scheduler_name}
    settings["annotations"] = {**annotations, GROUP_ANNOTATION: group_name}
    callbacks = argument(task, "on_execute_callback") or []
    settings["on_execute_callback"] = [*([callbacks] if callable(callbacks) else callbacks), complete_pods]
    if is_a(task, "KubernetesJobOperator"):
        # Otherwise the task ends, and the teardown begins, before the pods exist.
        settings["wait_until_job_complete"] = True
    mapped = expanded_over(task) if is_mapped(task) else None
    mapped = mapped if isinstance(mapped, Mapping) else {}
    if clash := sorted(settings.keys() & mapped.keys()):
        raise SpecError(f"{task.task_id} is mapped over {', '.join(clash)}, which its gang has to set.")
    if namespace and not argument(task, "namespace") and "namespace" not in mapped:
        settings["namespace"] = namespace
    for name, value in settings.items():
        set_argument(task, name, value)


def instances(task: Any, group_name: str, context: Context) -> Iterator[Any]:
    """The rendered operator of each of the task's instances, as its own worker will have it."""
    # Rendering works in place, so values are copied. The tasks that they refer to must not be.
    shared = {id(each): each for each in (task.dag, *task.dag.tasks)}
    connections = set()
    for arguments, data in _expansions(task, context) if is_mapped(task) else [({}, set())]:
        instance = instance_of(task, arguments)
        fields = [name for name in instance.template_fields if name not in data]
        for name in fields:
            setattr(instance, name, copy.deepcopy(getattr(instance, name), dict(shared)))
        if GROUP_ANNOTATION in instance.annotations:
            instance.annotations[GROUP_ANNOTATION] = group_name
        instance.template_fields = fields
        instance.render_template_fields(context, task.get_template_env())
        if instance.kubernetes_conn_id not in connections:
            connections.add(instance.kubernetes_conn_id)
            _check_cluster(instance)
        yield instance


def _check_cluster(operator: Any) -> None:
    """The pod operator can't see the Volcano form's kubeconfig, and would use this machine's cluster."""
    if not (operator.config_file or operator.in_cluster) and operator.hook.conn_extras.get(PASTED_KUBECONFIG):
        raise SpecError(
            f"{operator.task_id} can't read the kubeconfig that was pasted into connection "
            f"{quoted(operator.kubernetes_conn_id)}. Give the task a connection of the type kubernetes."
        )


def complete_pods(context: Context) -> None:
    """What a job's pods get too. It comes last, so that a template, a policy or a hook has had its say."""
    from kubernetes.client import V1ResourceRequirements

    operator: Any = context["task"]
    pod = _pod_of(_built(operator))
    keep_autoscalers_off(completed := copy.deepcopy(pod))
    added = completed["metadata"]["annotations"].items() - pod["metadata"]["annotations"].items()
    operator.annotations = {**operator.annotations, **dict(added)}
    if least := NamespacePolicy(None, None).least_resources(pod["spec"], ()):
        own = pod["spec"]["containers"][0].get("resources") or {}
        operator.container_resources = V1ResourceRequirements(**merge(own, least))


def _built(operator: Any) -> Obj:
    """Its pod or Job, built by itself, so template files, the XCom sidecar and `pod_mutation_hook` count."""
    from kubernetes.client import ApiClient

    is_job = is_a(operator, "KubernetesJobOperator")
    build = operator.build_job_request_obj if is_job else operator.build_pod_request_obj
    # Where the provider has it, a dry run saves loading the credentials for each member.
    options = {"dry_run": True} if "dry_run" in inspect.signature(build).parameters else {}
    with ApiClient() as client:
        return dict(client.sanitize_for_serialization(build(**options)))


def _pod_of(built: Obj) -> Obj:
    return dict(built["spec"].get("template", built))


def member_of(operator: Any, group_name: str, scheduler_name: str) -> MemberTask:
    from airflow_volcano.lifecycle.run.pod_group import MemberTask

    built = _built(operator)
    pod, parallelism = _pod_of(built), built["spec"].get("parallelism", 1)
    replicas = min(parallelism, built["spec"].get("completions", parallelism))
    joined = (pod["metadata"].get("annotations") or {}).get(GROUP_ANNOTATION) == group_name
    if not joined or pod["spec"].get("schedulerName") != scheduler_name:
        raise SpecError(
            f"The pods of {operator.task_id} would start outside the gang: a mapped argument or "
            f"pod_mutation_hook replaces their schedulerName or their annotation {GROUP_ANNOTATION}."
        )
    return MemberTask(operator.task_id, built["metadata"]["namespace"], pod["spec"], replicas)


def _expansions(task: Any, context: Context) -> Iterator[tuple[dict[str, Any], set[str]]]:
    """For each map index: the mapped arguments, and the names of those that Airflow doesn't render."""

    def value_of(given: Any) -> Any:
        return given.resolve(context) if isinstance(given, compat.XComArg) else given

    def choices(given: Any) -> list[Any]:
        values = value_of(given) or ()
        return list(values.items() if isinstance(values, Mapping) else values)

    decorated = is_a(task, "DecoratedOperator")
    given = expanded_over(task, of_function=decorated)
    if isinstance(given, Mapping):
        # `expand` takes what comes from XCom as data, while `expand_kwargs` renders it.
        data = {name for name, values in given.items() if isinstance(values, compat.XComArg)}
        rows = [
            dict(zip(given, row, strict=True)) for row in itertools.product(*map(choices, given.values()))
        ]
    else:
        data, rows = set(), [dict(value_of(row)) for row in choices(given)]
    for arguments in rows:
        yield ({"op_kwargs": arguments}, {"op_kwargs"}) if decorated else (arguments, data)
