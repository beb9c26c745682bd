"""Kubernetes' defaults, validation and admission for pods, as far as a job's author can run into them."""

from __future__ import annotations

from collections.abc import Iterator

from airflow_volcano.sandbox.api.kinds import POD, PRIORITY_CLASS, RUNTIME_CLASS, SERVICE_ACCOUNT, Obj
from airflow_volcano.sandbox.api.names import name_problems
from airflow_volcano.sandbox.api.refusals import forbidden
from airflow_volcano.sandbox.api.store import Store
from airflow_volcano.sandbox.quantities import quantity

_DIVISIBLE = ("cpu", "memory", "ephemeral-storage")


def containers(spec: Obj) -> list[Obj]:
    return [*spec.get("initContainers", ()), *spec.get("containers", ())]


def ended(pod: Obj) -> bool:
    return pod["status"].get("phase") in ("Succeeded", "Failed")


def set_defaults(pod: Obj) -> None:
    spec = pod.setdefault("spec", {})
    spec.setdefault("restartPolicy", "Always")
    spec.setdefault("terminationGracePeriodSeconds", 30)
    spec.setdefault("schedulerName", "default-scheduler")
    spec.setdefault("dnsPolicy", "ClusterFirst")
    spec["serviceAccountName"] = spec.get("serviceAccountName") or spec.get("serviceAccount") or "default"
    for container in containers(spec):
        container.setdefault("terminationMessagePath", "/dev/termination-log")
        container.setdefault("terminationMessagePolicy", "File")
        resources = container.setdefault("resources", {})
        for side, amounts in resources.items():
            if side != "claims":
                amounts.update({name: str(amount) for name, amount in amounts.items()})
        if limits := resources.get("limits"):
            resources["requests"] = {**limits, **resources.get("requests", {})}


def spec_problems(field: str, spec: Obj) -> Iterator[str]:
    if not spec.get("containers"):
        yield f"{field}.containers: Required value"
    if (policy := spec.get("restartPolicy", "Always")) not in ("Always", "OnFailure", "Never"):
        yield f'{field}.restartPolicy: Unsupported value: "{policy}"'
    for key in ("hostname", "subdomain"):
        if spec.get(key):
            yield from name_problems(f"{field}.{key}", spec[key])
    volumes, names = {volume.get("name") for volume in spec.get("volumes", ())}, set()
    for group in ("containers", "initContainers"):
        for index, container in enumerate(spec.get(group, ())):
            here, name = f"{field}.{group}[{index}]", container.get("name")
            yield from name_problems(f"{here}.name", name)
            if name in names:
                yield f'{here}.name: Duplicate value: "{name}"'
            names.add(name)
            if not container.get("image"):
                yield f"{here}.image: Required value"
            for position, mount in enumerate(container.get("volumeMounts", ())):
                if mount.get("name") not in volumes:
                    yield f'{here}.volumeMounts[{position}].name: Not found: "{mount.get("name")}"'
            yield from _resource_problems(f"{here}.resources", container.get("resources", {}))


def _resource_problems(field: str, resources: Obj) -> Iterator[str]:
    limits = resources.get("limits", {})
    for name, request in {**limits, **resources.get("requests", {})}.items():
        try:
            spare = quantity(limits.get(name, request)) - quantity(request)
        except ValueError as error:
            yield f"{field}: Invalid value: {error}"
            continue
        if name not in _DIVISIBLE and "/" not in name and not name.startswith("hugepages-"):
            yield f'{field}: Invalid value: "{name}": must be a standard resource for containers'
        elif name not in _DIVISIBLE and name not in limits:
            yield f"{field}.limits: Required value: Limit must be set for non overcommitable resources"
        elif spare < 0 or (spare and name not in _DIVISIBLE):
            rule = "less than or equal to" if name in _DIVISIBLE else "equal to"
            bound = f"{name} limit of {limits[name]}"
            yield f'{field}.requests: Invalid value: "{request}": must be {rule} {bound}'


def admit(store: Store, pod: Obj) -> None:
    spec, name, namespace = pod["spec"], pod["metadata"]["name"], pod["metadata"]["namespace"]
    if not store.get(SERVICE_ACCOUNT, account := spec["serviceAccountName"], namespace):
        why = f'error looking up service account {namespace}/{account}: serviceaccount "{account}" not found'
        raise forbidden(POD, name, why)
    if (runtime := spec.get("runtimeClassName")) and not store.get(RUNTIME_CLASS, runtime):
        raise forbidden(POD, name, f'pod rejected: RuntimeClass "{runtime}" not found')
    spec["priority"] = 0
    if priority := spec.get("priorityClassName"):
        if not (found := store.get(PRIORITY_CLASS, priority)):
            raise forbidden(POD, name, f"no PriorityClass with name {priority} was found")
        spec["priority"] = found.get("value", 0)
