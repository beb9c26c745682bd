"""What Kubernetes refuses in a pod template. Each check yields problems that start with their path."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from decimal import Decimal

from airflow_volcano.errors import SpecError
from airflow_volcano.spec import Obj
from airflow_volcano.spec.limits import MAX_PODS, MAX_WORD
from airflow_volcano.spec.names import is_dns_label, is_dns_name, is_label_key, is_label_value
from airflow_volcano.spec.quantities import parse_quantity
from airflow_volcano.spec.quoting import quoted, whole
from airflow_volcano.spec.schema.shape import near_miss

Problems = Iterator[str]
DNS_LABEL_RULE = "use at most 63 lower-case letters, digits and hyphens, with no hyphen at either end"
_LABEL_RULE = "at most 63 letters, digits, '-', '_' and '.', with a letter or digit at each end"
_MAX_ANNOTATIONS = 256 * 1024
_INT32 = 2**31 - 1


def one_of(path: str, value: object, allowed: Collection[str]) -> Problems:
    if value is not None and value not in allowed:
        meant = near_miss(str(value), allowed)
        advice = f"did you mean {meant}?" if meant else f"use one of {', '.join(allowed)}"
        yield f"{path}: {quoted(value)} is not allowed; {advice}"


def repeats(path: str, field: str, values: Iterable[object]) -> Problems:
    seen = set()
    for index, value in enumerate(values):
        if value and value in seen:
            yield f"{path}[{index}].{field}: {quoted(value)} is used twice"
        seen.add(value)


def object_name(path: str, name: str | None) -> Problems:
    if name is not None and not is_dns_name(name):
        yield f"{path}: {quoted(name)} is not a valid name; use lower-case letters, digits, hyphens and dots"


def label_pairs(path: str, pairs: Mapping[str, str]) -> Problems:
    yield from _keys(path, pairs)
    for key, value in pairs.items():
        if not is_label_value(value):
            yield f"{path}.{whole(key)}: {quoted(value)} is not a valid label value; use {_LABEL_RULE}"


def annotation_pairs(path: str, pairs: Mapping[str, str]) -> Problems:
    yield from _keys(path, (key for key in pairs if not is_label_key(key.lower())))
    if sum(len(f"{key}{value}".encode(errors="replace")) for key, value in pairs.items()) > _MAX_ANNOTATIONS:
        yield f"{path}: Kubernetes allows 256 KiB of annotations on an object"


def metadata(path: str, meta: Obj) -> Problems:
    yield from label_pairs(f"{path}.labels", meta.get("labels", {}))
    yield from annotation_pairs(f"{path}.annotations", meta.get("annotations", {}))


def template(path: str, pod: Obj) -> Problems:
    yield from metadata(f"{path}.metadata", pod.get("metadata", {}))
    spec, path = pod.get("spec", {}), f"{path}.spec"
    if not spec.get("containers"):
        yield f"{path}.containers: a pod needs at least one container"
    yield from one_of(f"{path}.restartPolicy", spec.get("restartPolicy"), ("Never", "OnFailure", "Always"))
    yield from label_pairs(f"{path}.nodeSelector", spec.get("nodeSelector", {}))
    for field in ("hostname", "subdomain"):
        if spec.get(field) and not is_dns_label(spec[field]):
            yield f"{path}.{field}: {quoted(spec[field])} is not valid; {DNS_LABEL_RULE}"
    for field in ("serviceAccountName", "priorityClassName"):
        yield from object_name(f"{path}.{field}", spec.get(field) or None)
    volumes = [volume.get("name", "") for volume in spec.get("volumes", ())]
    for index, name in enumerate(volumes):
        yield from _part_name(f"{path}.volumes[{index}].name", name)
    yield from repeats(f"{path}.volumes", "name", volumes)
    yield from resources(f"{path}.resources", spec.get("resources", {}))
    taken, mountable = set(), set(volumes)
    for field in ("initContainers", "containers"):
        for index, container in enumerate(spec.get(field, ())):
            here = f"{path}.{field}[{index}]"
            if (name := container.get("name")) and name in taken:
                yield f"{here}.name: {quoted(name)} is used twice"
            taken.add(name)
            yield from _container(here, container, mountable)


def resources(path: str, asked: Obj) -> Problems:
    amounts: dict[str, dict[str, Decimal]] = {"requests": {}, "limits": {}}
    for side, parsed in amounts.items():
        for name, text in asked.get(side, {}).items():
            # The flat form of container_resources fills both sides, and one complaint is enough.
            report = side == "requests" or asked.get("requests", {}).get(name) != text
            try:
                parsed[name] = _amount(name, text)
            except SpecError as error:
                yield from [f"{path}.{side}.{whole(name)}: {error}"] if report else []
    if 0 < amounts["limits"].get("memory", 0) < 1024**2 and (typed := asked["limits"]["memory"]).isdigit():
        yield f"{path}.limits.memory: {typed} means bytes, too few for any container; add Mi or Gi"
        return
    for name, request in amounts["requests"].items():
        limit = amounts["limits"].get(name)
        if limit is not None and request > limit:
            yield f"{path}.requests.{name}: is over its limit of {asked['limits'][name]}"
        elif (_is_device(name) or name.startswith("hugepages-")) and request != limit:
            yield f"{path}.limits.{name}: must be set and equal the request, as it can't be overcommitted"


def _is_device(resource: str) -> bool:
    return "/" in resource and "kubernetes.io/" not in resource


def _amount(resource: str, text: str) -> Decimal:
    if "/" not in resource and not re.fullmatch(r"cpu|memory|ephemeral-storage|hugepages-.+", resource):
        raise SpecError("unknown resource; use cpu, memory, ephemeral-storage or a name like nvidia.com/gpu")
    amount = parse_quantity(text)
    if amount < 0:
        raise SpecError("must not be negative")
    if _is_device(resource) and amount != int(amount):
        raise SpecError(f"must be a whole number, not {text}")
    if resource == "memory" and text.endswith("m") and 0 < amount < 1024**2:
        raise SpecError(f"{text} means thousandths of a byte; did you mean {text[:-1]}Mi?")
    if resource == "cpu" and amount and text.endswith(("i", "M", "G")):
        raise SpecError(f"{text} has a unit of memory; write cores, such as 2, or thousandths, such as 500m")
    return amount


def _keys(path: str, keys: Iterable[str]) -> Problems:
    for key in keys:
        if not is_label_key(key):
            yield f"{path}: {quoted(key)} is not a valid key; after an optional domain/, use {_LABEL_RULE}"


def _part_name(path: str, name: str) -> Problems:
    if not is_dns_label(name):
        yield f"{path}: {quoted(name)} is not valid; {DNS_LABEL_RULE}" if name else f"{path}: is missing"


def _container(path: str, container: Obj, volumes: Collection[str]) -> Problems:
    yield from _part_name(f"{path}.name", container.get("name", ""))
    if not (image := container.get("image")):
        yield f"{path}.image: the container {quoted(container.get('name', ''))} has no image"
    elif re.search(r"[^!-~]|[{}]|:$", image):
        # Not quoted: it may be a secret that has lost the white space at its ends.
        yield f"{path}.image: is not an image name; it has a space, a brace, a non-ASCII sign or an empty tag"
    pull_policy = container.get("imagePullPolicy") or None
    yield from one_of(f"{path}.imagePullPolicy", pull_policy, ("Always", "IfNotPresent", "Never"))
    yield from resources(f"{path}.resources", container.get("resources", {}))
    yield from command_line(path, container)
    for index, variable in enumerate(container.get("env", ())):
        if not re.fullmatch(r"[ -<>-~]+", name := variable.get("name", "")):
            yield f"{path}.env[{index}].name: {quoted(name)} is not valid; use printable ASCII without ="
        if variable.get("value") and "valueFrom" in variable:
            yield f"{path}.env[{index}]: has both value and valueFrom"
    for index, port in enumerate(container.get("ports", ())):
        if not 0 < port.get("containerPort", 0) < 65536:
            yield f"{path}.ports[{index}].containerPort: must be from 1 to 65535"
    mounts = container.get("volumeMounts", ())
    for index, mount in enumerate(mounts):
        if mount.get("name") not in volumes:
            yield f"{path}.volumeMounts[{index}].name: the pod has no volume {quoted(mount.get('name', ''))}"
        if not mount.get("mountPath"):
            yield f"{path}.volumeMounts[{index}].mountPath: is missing"
    yield from repeats(f"{path}.volumeMounts", "mountPath", (mount.get("mountPath") for mount in mounts))


def command_line(path: str, container: Obj) -> Problems:
    variables = [f"{each.get('name')}={each.get('value', '')}" for each in container.get("env", ())]
    for field, texts in (
        {name: container.get(name, ()) for name in ("command", "args")} | {"env": variables}
    ).items():
        for index, text in enumerate(texts):
            yield from word(f"{path}.{field}[{index}]", text)


def word(path: str, text: str) -> Problems:
    # Kubernetes makes one $ of two.
    if (size := len(text.replace("$$", "$").encode(errors="replace"))) > MAX_WORD:
        yield (
            f"{path}: has {size:,} bytes, and Linux starts no program with an argument or a variable "
            "over 128 KiB; put it in a file, such as a ConfigMap's"
        )


def gang_size(path: str, pods: int) -> Problems:
    if pods > MAX_PODS:
        yield f"{path}: the job would have {pods:,} pods, and the limit is {MAX_PODS:,}"


def queue(path: str, name: str | None) -> Problems:
    if name is not None and not name.strip():
        yield f"{path}: is empty; name a queue, or leave it out for the default one"
    elif name == "root":
        yield f"{path}: the root queue takes no jobs; name a leaf queue"
    else:
        yield from object_name(path, name)


def topology(path: str, wanted: Obj) -> Problems:
    yield from one_of(f"{path}.mode", wanted.get("mode"), ("hard", "soft"))
    yield from at_least(path, wanted, highestTierAllowed=0)
    if "highestTierAllowed" in wanted and wanted.get("highestTierName"):
        yield f"{path}: give highestTierAllowed or highestTierName, not both"


def at_least(path: str, holder: Obj, **floors: int) -> Problems:
    for field, floor in floors.items():
        if not floor <= (value := holder.get(field, floor)) <= _INT32:
            wanted = f"at least {floor}" if value < floor else f"at most {_INT32}"
            yield f"{path}.{field}: must be {wanted}, not {value}"
