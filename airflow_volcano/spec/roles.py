"""Pods described by arguments instead of YAML."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from functools import partial
from typing import Any, ClassVar

from airflow_volcano.errors import SpecError
from airflow_volcano.spec import Obj
from airflow_volcano.spec.parse.merge import merge
from airflow_volcano.spec.parse.scalars import model_fields, normalise
from airflow_volcano.spec.quoting import listed, quoted, whole

#: The name that KubernetesPodOperator gives its container too.
BASE_CONTAINER = "base"


@dataclass
class Role:
    """A set of identical pods in a gang: a task, in Volcano's words.

    What a role leaves out comes from the operator's argument of the same name. `env_vars` and
    `pod_template` are merged with the operator's; the others replace it.
    """

    template_fields: ClassVar[Sequence[str]] = (
        "name",
        "replicas",
        "image",
        "cmds",
        "arguments",
        "env_vars",
        "container_resources",
        "pod_template",
    )

    name: str
    _: KW_ONLY
    replicas: int | str | None = None
    image: str | None = None
    cmds: Sequence[Any] | None = None
    arguments: Sequence[Any] | None = None
    env_vars: Mapping[str, Any] | Sequence[Any] | None = None
    container_resources: Any = None
    pod_template: Any = None

    @classmethod
    def of(cls, value: object, origin: str = "role") -> Role:
        """A role from itself or from a dict of its arguments, which is how one comes through XCom."""
        if isinstance(value, Role):
            return value
        if not isinstance(value, Mapping):
            raise SpecError(f"{origin}: must be a Role or a dict, not {type(value).__name__}")
        problems = [
            f"{origin}.{whole(key)}: a role has only {', '.join(cls.template_fields)}"
            for key in value
            if key not in cls.template_fields
        ]
        if "name" not in value:
            problems.append(f"{origin}: needs a name")
        if problems:
            raise SpecError(*problems)
        return cls(**value)


def pod_template(
    *,
    image: str | None = None,
    cmds: Sequence[Any] | None = None,
    arguments: Sequence[Any] | None = None,
    env_vars: Mapping[str, Any] | Sequence[Any] | None = None,
    container_resources: Any = None,
    pod_template: Any = None,
    defaults: Obj | None = None,
    prefix: str = "",
    main: str = BASE_CONTAINER,
) -> Obj:
    """A pod template whose first container, called `main`, runs the command.

    The arguments win over `pod_template`, and that wins over `defaults`, an earlier result of this
    function. `prefix` goes before an argument's name in errors.
    """
    problems: list[str] = []
    given: Obj = {}
    for field, name, value, convert in (
        ("image", "image", image, _image),
        ("command", "cmds", cmds, _words),
        ("args", "arguments", arguments, _words),
        ("env", "env_vars", env_vars, _env),
        ("resources", "container_resources", container_resources, _resources),
        ("template", "pod_template", pod_template, partial(_template, main=main)),
    ):
        try:
            if value is not None:
                given[field] = convert(value, prefix + name)
        except SpecError as error:
            problems.extend(error.problems)
    if problems:
        raise SpecError(*problems)

    template = defaults or _with_container(main, {})
    if "resources" in given:
        template = merge(template, _with_container(main, {"resources": None}))
    template = merge(template, given.pop("template", None), f"{prefix}pod_template")
    return merge(template, _with_container(main, given), f"{prefix}env_vars")


def _with_container(name: str, fields: Obj) -> Obj:
    return {"spec": {"containers": [{"name": name, **fields}]}}


def _image(value: object, name: str) -> str:
    if not isinstance(value, str) or not value.strip():
        raise SpecError(f"{name}: must name an image, such as python:3.11-slim, not {quoted(value)}")
    return value.strip()


def _words(value: object, name: str) -> list[str]:
    if isinstance(value, str | bytes) or not isinstance(value, Sequence):
        raise SpecError(
            f'{name}: must be a list of words, such as ["sh", "-c", "echo hi"], not {quoted(value)}'
        )
    # A None that was dropped would shift every word after it.
    if wrong := [i for i, word in enumerate(value) if word is None or isinstance(word, list | tuple | dict)]:
        raise SpecError(*(f"{name}[{i}]: must be text, not {quoted(value[i])}" for i in wrong))
    return list(normalise(value, name, field="args"))


def _env(value: object, name: str) -> list[Obj]:
    if isinstance(value, Mapping):
        value = [_variable(key, model_fields(item)) for key, item in value.items()]
    entries = normalise(value, name, field="env")
    if not isinstance(entries, list) or not all(isinstance(e, dict) and "name" in e for e in entries):
        raise SpecError(f"{name}: must be a dict of names and values, or a list of entries with a name each")
    return entries


def _variable(name: object, value: object) -> Obj:
    if value is None:
        return {"name": name, "$patch": "delete"}
    if isinstance(value, Mapping) and len(value) == 1:
        if "valueFrom" in value:
            return {"name": name, **value}
        if str(next(iter(value))).endswith("Ref"):
            return {"name": name, "valueFrom": value}
    return {"name": name, "value": value}


def _resources(value: object, name: str) -> Obj:
    resources = normalise(value, name, field="resources")
    if not isinstance(resources, dict):
        raise SpecError(f'{name}: must be a dict, such as {{"cpu": 2, "memory": "4Gi"}}, not {quoted(value)}')
    flat = sorted(resources.keys() - {"requests", "limits", "claims"})
    if not flat:
        return resources
    if len(flat) < len(resources):
        raise SpecError(f"{name}: put {listed(flat)} under requests or limits, or use neither of those")
    return {"requests": resources, "limits": resources}


def _template(value: object, name: str, main: str) -> Obj:
    """A pod, a pod template or a bare pod spec, in which one container is called `main`."""
    template = normalise(value, name, keep_nulls=True)
    if not isinstance(template, dict):
        raise SpecError(f"{name}: must be a dict, a V1Pod or a V1PodTemplateSpec, not {quoted(value)}")
    if not template.keys() & {"metadata", "spec"}:
        template = {"spec": template}
    template = {
        key: part
        for key, part in template.items()
        if key not in ("apiVersion", "kind", "status") and part is not None
    }
    spec = template.get("spec", {})
    containers = (spec.pop("containers", None) or []) if isinstance(spec, dict) else None
    if not isinstance(containers, list) or not all(isinstance(entry, dict) for entry in containers):
        raise SpecError(f"{name}.spec: must be a dict, and its containers a list of dicts")
    if containers:
        if not any(container.get("name") == main for container in containers):
            containers[0]["name"] = main
        spec["containers"] = containers
    return template
