"""From the operator's arguments to a checked Volcano job."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping
from dataclasses import fields, replace
from typing import Any

from airflow_volcano.errors import SpecError
from airflow_volcano.kinds.vcjob import checks, frameworks, hosts
from airflow_volcano.kinds.vcjob.build import build_spec
from airflow_volcano.kinds.vcjob.shape import JOB, JOB_SPEC
from airflow_volcano.spec import Obj
from airflow_volcano.spec.bundle import Bundle
from airflow_volcano.spec.names import MAX_NAME
from airflow_volcano.spec.parse.load import parse
from airflow_volcano.spec.parse.merge import merge
from airflow_volcano.spec.parse.scalars import normalise
from airflow_volcano.spec.pods.checks import object_name
from airflow_volcano.spec.quoting import listed, quoted
from airflow_volcano.spec.request import (
    BUILD_ARGUMENTS,
    MESSAGE_PATH,
    RESULT_PATH,
    JobRequest,
    Placement,
    is_settled,
    source_problems,
)
from airflow_volcano.spec.roles import BASE_CONTAINER, Role
from airflow_volcano.spec.schema.shape import Findings, conform

API_VERSION = "batch.volcano.sh/v1alpha1"
KIND = "Job"


def compose(request: JobRequest) -> Bundle:
    """The job that `request` describes, not yet named. Raises `SpecError` with all that is wrong."""
    given = {name for name in BUILD_ARGUMENTS if getattr(request, name) is not None}
    findings = Findings(list(source_problems(given if request.documents is None else {*given, "manifest"})))
    placement = Placement.of(request, findings, frameworks.FRAMEWORKS)
    try:
        if request.documents is None:
            spec = build_spec(request, placement.framework)
            bundle = Bundle({"apiVersion": API_VERSION, "kind": KIND, "spec": spec})
        else:
            bundle = Bundle.of(request.documents, [API_VERSION], KIND, JOB_SPEC)
        placed = _placed(bundle.job, placement)
        job = merge(placed, request.overrides, shape=JOB)
    except SpecError as error:
        raise SpecError(*findings.problems, *error.problems) from None

    job = {"apiVersion": None, "kind": None, "metadata": {}, "spec": {}} | conform(job, JOB, "", findings)
    spec = job["spec"]
    if request.default_queue:
        spec.setdefault("queue", request.default_queue)
    findings.notes.extend(_fill_omissions(spec))
    labelled = [task["name"] for task in _tasks(placed)]
    for task in spec.get("tasks", ()):
        if placement.metadata and task["name"] not in labelled:
            _label(task.get("template"), placement.metadata)
    problems = list(_problems(job, placement.framework, findings))
    if request.result_file and spec.get("tasks"):
        problems.extend(_open_result_file(job))
    follow_ups = tuple(path + after for path in findings.removed for after in ":.[")
    problems = [*findings.problems, *(text for text in problems if not text.startswith(follow_ups))]
    if problems:
        raise SpecError(*dict.fromkeys(problems))

    findings.notes.extend(hosts.make_fit(spec, svc_is_ours=request.documents is None))
    if problems := list(hosts.problems(spec)):
        raise SpecError(*problems)
    findings.notes.extend([*hosts.notes(spec, _room_in_pod_names(spec)), *checks.doubts(spec)])
    if placement.framework:
        findings.notes.extend(frameworks.wire(job, placement.framework))
    main = None
    if request.documents is None:
        main = request.base_container_name or BASE_CONTAINER
        spec.setdefault("minAvailable", checks.gang_size(spec))
        findings.notes.extend(_helpers(spec, main))
    elif 0 < spec.get("minAvailable", 0) < _size(job) != _size(bundle.job):
        findings.notes.append(
            f"minAvailable is {spec['minAvailable']}, so the {_size(job)} pods may start apart."
        )
    return Bundle(
        job,
        bundle.companions,
        tuple(findings.notes),
        derived_names=_derived_names(spec),
        main_container=main,
        framework=placement.framework,
    )


def check_arguments(**arguments: Any) -> None:
    """Refuse what is already wrong when the DAG is parsed. Takes the operator's arguments, by their names."""
    given = {name: value for name, value in arguments.items() if value is not None}
    findings = Findings(list(source_problems(given)))
    settled = {name: value for name, value in given.items() if is_settled(value)}
    if isinstance(given.get("roles"), list | tuple):
        roles = [_settled_role(role) for role in given["roles"]]
        settled |= {"roles": roles} if is_settled(roles) else {}
    for name, types, wanted in (
        ("manifest", (str, os.PathLike, Mapping, list, tuple), "a path, YAML or JSON text, or a dict"),
        ("job_template", str, "the name of a JobTemplate"),
        ("overrides", Mapping, "a dict"),
    ):
        if name in settled and not (
            isinstance(settled[name], types) and (settled[name] or name == "overrides")
        ):
            findings.problems.append(f"{name}: must be {wanted}, not {quoted(settled.pop(name))}")
    findings.problems.extend(object_name("job_template", settled.get("job_template")))

    request = JobRequest(**{f.name: settled[f.name] for f in fields(JobRequest) if f.name in settled})
    pending = given.keys() - settled.keys()
    try:
        if findings.problems or given.keys() & {"manifest", "job_template"}:
            Placement.of(request, findings, frameworks.FRAMEWORKS)
        elif pending & {"replicas", "roles", "pod_template", "overrides", "framework", "min_available"}:
            build_spec(request, Placement.of(request, findings, frameworks.FRAMEWORKS).framework)
        else:
            compose(replace(request, image="pending") if "image" in pending else request)
    except SpecError as error:
        findings.problems.extend(error.problems)
    if findings.problems:
        raise SpecError(*findings.problems)


def from_template(job_template: Obj) -> list[Obj]:
    """The manifest of a job that runs a JobTemplate."""
    name = (job_template.get("metadata") or {}).get("name")
    job = {
        "apiVersion": API_VERSION,
        "kind": KIND,
        "metadata": {"name": name},
        "spec": job_template.get("spec"),
    }
    return [normalise(parse(job, f"JobTemplate {name}")[0], f"JobTemplate {name}", shape=JOB)]


def pod_templates(job: Obj) -> list[Obj]:
    """The job's own dicts, not copies."""
    return [task["template"] for task in job["spec"].get("tasks", ()) if "template" in task]


def name_room(job: Obj) -> int:
    """The longest name for the job that keeps every pod's name valid, and lets the list of them fit."""
    return min(_room_in_pod_names(job["spec"]), hosts.name_room(job["spec"]))


def pass_on_priority(job: Obj) -> None:
    """Volcano does this itself only from 1.11. Before, the pods would have no priority against others."""
    if name := job["spec"].get("priorityClassName"):
        for template in pod_templates(job):
            template["spec"]["priorityClassName"] = template["spec"].get("priorityClassName") or name


def _room_in_pod_names(spec: Obj) -> int:
    # Admission tries the task's position in place of the pod's index, so both have to fit.
    return MAX_NAME - max(
        len(f"-{task['name']}-{max(task['replicas'] - 1, position)}")
        for position, task in enumerate(spec["tasks"])
    )


def leader_role(job: Obj) -> str:
    """The task whose first pod is rank 0."""
    spec = job["spec"]
    for plugin in frameworks.LEADERS:
        if plugin in (spec.get("plugins") or {}) and (task := frameworks.leading_task(spec, plugin)):
            return str(task["name"])
    position = next((index for index, task in enumerate(spec["tasks"]) if task.get("replicas") != 0), 0)
    return str(spec["tasks"][position].get("name") or f"default{position}")


def _placed(job: Obj, placement: Placement) -> Obj:
    """With the arguments applied, wherever the job has the right shape. `conform` reports the rest."""
    _label(job, placement.metadata)
    if isinstance(spec := job.setdefault("spec", {}), dict):
        spec.update(placement.spec)
        if placement.framework and isinstance(spec.setdefault("plugins", {}), dict):
            for plugin in frameworks.FRAMEWORKS[placement.framework]:
                spec["plugins"].setdefault(plugin, [])
    for position, task in enumerate(_tasks(job)):
        # Volcano would name it so. Doing it here lets overrides address it.
        task.setdefault("name", f"default{position}")
        _label(task.get("template"), placement.metadata)
    return job


def _label(holder: object, labels_and_annotations: Obj) -> None:
    for field, pairs in labels_and_annotations.items():
        metadata = holder.setdefault("metadata", {}) if pairs and isinstance(holder, dict) else None
        if isinstance(metadata, dict) and isinstance(metadata.setdefault(field, {}), dict):
            metadata[field].update(pairs)


def _helpers(spec: Obj, main: str) -> Iterator[str]:
    for task in spec["tasks"]:
        names = [container["name"] for container in task["template"]["spec"]["containers"]]
        if main in names and (others := [name for name in names if name != main]):
            yield f"A pod of {task['name']} ends with {main}, whatever becomes of {listed(others)}."


def _derived_names(spec: Obj) -> tuple[str, ...]:
    """Its pods, its plugins' objects, and the ConfigMaps that Ascend's controllers look up by its name."""
    tasks = "|".join(task["name"] for task in spec["tasks"])
    return (
        rf"NAME-(?:{tasks})-(?:\d+(?![\w-])|[$%{{\"'])",
        r"(?:NAME-(?:head-svc|svc|ssh)|ray://NAME(?!\.)|(?:\S{1,80}[./])?[a-z]{1,20}-config-NAME)(?![\w-])",
    )


def _fill_omissions(spec: Obj) -> Iterator[str]:
    for volume in spec.get("volumes", ()):
        # In an exported job, Volcano has written the name of the claim that it made beside the request.
        if "volumeClaim" in volume and "-pvc-" in volume.get("volumeClaimName", ""):
            del volume["volumeClaimName"]
    for position, task in enumerate(spec.get("tasks", ())):
        name = task.setdefault("name", f"default{position}")
        if "replicas" not in task:
            task["replicas"] = 1
            yield f"Task {name} has no replicas, which Volcano takes as none: using replicas: 1."
        if "template" not in task:
            continue
        pod = task["template"].setdefault("spec", {})
        if not pod.get("restartPolicy"):
            pod["restartPolicy"] = "Never"
            yield f"Task {name} has no restartPolicy, so it would never end: using restartPolicy: Never."
        elif pod["restartPolicy"] == "Always":
            yield f"Task {name} has restartPolicy: Always, so its pods never end by themselves."
        for container in (*pod.get("initContainers", ()), *pod.get("containers", ())):
            # The pod's status then holds its last lines, even once its log is gone.
            container.setdefault("terminationMessagePolicy", "FallbackToLogsOnError")


def _problems(job: Obj, framework: str | None, findings: Findings) -> Iterator[str]:
    if (job["apiVersion"], job["kind"]) != (API_VERSION, KIND):
        yield "overrides: can't change apiVersion or kind"
    yield from checks.job(job)
    counts_known = not any(
        path.endswith(("replicas", "minAvailable", "min_available")) for path in findings.removed
    )
    if job["spec"].get("tasks"):
        if counts_known:
            yield from checks.gang(job["spec"])
        if framework:
            yield from frameworks.role_problems(job["spec"], framework)


def _open_result_file(job: Obj) -> Iterator[str]:
    """Every role gets the file, because all ranks tend to run the same code. Only the leader's is read."""
    leader = leader_role(job)
    for index, task in enumerate(job["spec"]["tasks"]):
        for container in task.get("template", {}).get("spec", {}).get("containers", [])[:1]:
            if container.get("terminationMessagePath") in (None, MESSAGE_PATH, RESULT_PATH):
                container["terminationMessagePath"] = RESULT_PATH
            elif task["name"] == leader:
                yield (
                    f"spec.tasks[{index}].template.spec.containers[0].terminationMessagePath: "
                    f"do_xcom_push needs it for {RESULT_PATH}; remove one of the two"
                )


def _tasks(job: Obj) -> list[Obj]:
    """The tasks of a job whose shape has not been checked."""
    tasks = job["spec"].get("tasks") if isinstance(job["spec"], dict) else None
    return [task for task in tasks if isinstance(task, dict)] if isinstance(tasks, list) else []


def _size(job: Obj) -> int:
    return sum(count for task in _tasks(job) if isinstance(count := task.get("replicas", 1), int))


def _settled_role(role: object) -> object:
    """The role without those unrendered parts that don't change the job's outline."""
    if not isinstance(role, Role):
        return role
    stand_ins: Obj = {
        "image": "pending",
        **dict.fromkeys(("cmds", "arguments", "env_vars", "container_resources")),
    }
    return replace(role, **{k: v for k, v in stand_ins.items() if not is_settled(getattr(role, k))})
