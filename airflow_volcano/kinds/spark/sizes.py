"""What Spark will ask for its driver and its executors, worked out as spark-submit does."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from decimal import Decimal
from typing import Any

from airflow_volcano.errors import SpecError
from airflow_volcano.kinds.job import RolePlan
from airflow_volcano.spec import Obj
from airflow_volcano.spec.quantities import format_quantity, parse_quantity
from airflow_volcano.spec.quoting import quoted

ROLES = DRIVER, EXECUTOR = "driver", "executor"
LEAST_OVERHEAD_MIB = 384
_MIB_PER_UNIT = {"b": 1 / 1024**2, "k": 1 / 1024, "m": 1, "g": 1024, "t": 1024**2, "p": 1024**3}
_JAVA_SIZE = re.compile(r"(\d{1,15})(?:([kmgtp])b?|(b))?")
#: The settings in `sparkConf` that count towards the queue's request.
_SIZE_KEYS = re.compile(
    r"spark\.((driver|executor)\.(memory|memoryOverhead|pyspark\.memory)|memory\.offHeap\.size)"
)
_NUMBER_KEYS = re.compile(
    r"spark\.(kubernetes\.)?((driver|executor)\.)?"
    r"(cores|request\.cores|instances|memoryOverheadFactor|resource\.gpu\.amount)"
    r"|spark\.dynamicAllocation\.(initial|min)Executors"
)


def plans(spec: Mapping[str, Any]) -> tuple[RolePlan, ...]:
    """A size that can't be read counts as none. We submit none: see `size_problems`."""
    return tuple(
        RolePlan(
            name,
            _first_executors(spec) if name == EXECUTOR else 1,
            _requests(spec, name),
            {**(spec.get("nodeSelector") or {}), **(spec[name].get("nodeSelector") or {})},
        )
        for name in ROLES
        if name in spec
    )


def total(spec: Mapping[str, Any]) -> dict[str, str]:
    sums: dict[str, Decimal] = {}
    for plan in plans(spec):
        for resource, amount in plan.requests.items():
            sums[resource] = sums.get(resource, 0) + Decimal(str(amount)) * plan.replicas
    return {resource: format_quantity(resource, amount) for resource, amount in sums.items() if amount}


def size_problems(spec: Mapping[str, Any]) -> Iterator[str]:
    """The sizes and numbers that Spark can't read, which would drop out of the queue's request."""

    def in_roles(*fields: str) -> dict[str, str]:
        return {f"spec.{role}.{f}": spec[role][f] for role in ROLES for f in fields if spec[role].get(f)}

    def in_conf(keys: re.Pattern[str]) -> dict[str, str]:
        conf = spec.get("sparkConf", {})
        return {f"spec.sparkConf.{key}": conf[key] for key in filter(keys.fullmatch, conf)}

    for path, size in (in_roles("memory", "memoryOverhead") | in_conf(_SIZE_KEYS)).items():
        if not _JAVA_SIZE.fullmatch(size.strip().lower()):
            yield f"{path}: Spark can't read {quoted(size)}; write {_in_java_units(size)}"
    numbers = in_roles("coreRequest") | in_conf(_NUMBER_KEYS)
    for path, number in (numbers | {"spec.memoryOverheadFactor": spec.get("memoryOverheadFactor")}).items():
        try:
            parse_quantity(number or 0)
        except SpecError:
            yield f"{path}: must be a number, not {quoted(number)}"


def container_name(role: str) -> str:
    return f"spark-kubernetes-{role}"


def work_container(containers: Sequence[Obj], role: str) -> Obj:
    """Spark runs in the container of its own name, or else in the first."""
    return next((each for each in containers if each.get("name") == container_name(role)), containers[0])


def _first_executors(spec: Mapping[str, Any]) -> int:
    conf, dynamic = spec.get("sparkConf") or {}, spec.get("dynamicAllocation") or {}
    asked = spec[EXECUTOR].get("instances", conf.get("spark.executor.instances"))
    if not (dynamic.get("enabled") or conf.get("spark.dynamicAllocation.enabled") == "true"):
        return 1 if asked is None else int(_number(asked))
    keys = ("initialExecutors", "minExecutors")
    least = (dynamic.get(key, conf.get(f"spark.dynamicAllocation.{key}")) for key in keys)
    return int(max(map(_number, (asked, *least))))


def _requests(spec: Mapping[str, Any], name: str) -> dict[str, float]:
    role, conf = spec[name], spec.get("sparkConf") or {}
    cores = role.get("coreRequest") or conf.get(f"spark.kubernetes.{name}.request.cores")
    requests = {"cpu": _number(cores or role.get("cores") or conf.get(f"spark.{name}.cores", 1))}
    if memory := _mebibytes(role.get("memory") or conf.get(f"spark.{name}.memory", "1g")):
        factor = (
            conf.get(f"spark.{name}.memoryOverheadFactor")
            or spec.get("memoryOverheadFactor")
            or conf.get("spark.kubernetes.memoryOverheadFactor")
            or ("0.4" if spec.get("type") in ("Python", "R") else "0.1")
        )
        overhead = _mebibytes(role.get("memoryOverhead") or conf.get(f"spark.{name}.memoryOverhead", ""))
        overhead = overhead or max(int(memory * _number(factor)), LEAST_OVERHEAD_MIB)
        outside = _outside_the_heap(spec) if name == EXECUTOR else 0
        requests["memory"] = float((memory + overhead + outside) * 2**20)
    if vendor := conf.get(f"spark.{name}.resource.gpu.vendor"):
        requests[f"{vendor}/gpu"] = _number(conf.get(f"spark.{name}.resource.gpu.amount"))
    if (gpu := role.get("gpu") or {}).get("name"):
        requests[gpu["name"]] = _number(gpu.get("quantity"))
    return _with_the_template(requests, role, name)


def _outside_the_heap(spec: Mapping[str, Any]) -> int:
    conf = spec.get("sparkConf") or {}
    python = conf.get("spark.executor.pyspark.memory", "") if spec.get("type") == "Python" else ""
    enabled = conf.get("spark.memory.offHeap.enabled") == "true"
    off_heap = conf.get("spark.memory.offHeap.size", "") if enabled else ""
    return _mebibytes(python) + _mebibytes(off_heap, unit="b")


def _with_the_template(requests: dict[str, float], role: Mapping[str, Any], name: str) -> dict[str, float]:
    """Spark's sizes replace those of its own container in the template. Other containers add theirs."""
    containers = ((role.get("template") or {}).get("spec") or {}).get("containers") or [{}]
    own = work_container(containers, name)
    with suppress(SpecError):
        requests = {**RolePlan.of(name, 1, {"spec": {"containers": [own]}}).requests, **requests}
        others = [each for each in (*containers, *(role.get("sidecars") or ())) if each is not own]
        for resource, amount in RolePlan.of(name, 1, {"spec": {"containers": others}}).requests.items():
            requests[resource] = round(requests.get(resource, 0) + amount, 3)
    return requests


def _number(value: str | int | None) -> float:
    with suppress(SpecError):
        return max(float(parse_quantity(value or 0)), 0)
    return 0


def _mebibytes(size: str, unit: str = "m") -> int:
    """Java's units are binary, so its 512m is Kubernetes' 512Mi."""
    found = _JAVA_SIZE.fullmatch(size.strip().lower())
    return int(int(found[1]) * _MIB_PER_UNIT[found[2] or found[3] or unit]) if found else 0


def _in_java_units(size: str) -> str:
    """What the author of 4Gi or 1.5g meant."""
    if found := re.fullmatch(r"(\d{1,9}(?:\.\d+)?) ?([kmgt])i?b?", size.strip().lower()):
        mebibytes = math.ceil(float(found[1]) * _MIB_PER_UNIT[found[2]])
        return f"{mebibytes}m" if mebibytes % 1024 else f"{mebibytes // 1024}g"
    return "a whole number and a unit, such as 512m or 4g"
