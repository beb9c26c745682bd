"""How a call gets into a job. `runtime.call` is the other end."""

from __future__ import annotations

import json
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from airflow_volcano.decorators.include import Archive
from airflow_volcano.errors import SpecError
from airflow_volcano.kinds.registry import kind_in
from airflow_volcano.kinds.vcjob import manifest as vcjob
from airflow_volcano.runtime import call as runtime
from airflow_volcano.runtime import values
from airflow_volcano.runtime.runner import CALL, PROGRAM
from airflow_volcano.spec import Obj
from airflow_volcano.spec.limits import message_room
from airflow_volcano.spec.parse.scalars import as_integer
from airflow_volcano.spec.request import MESSAGE_PATH
from airflow_volcano.task import program

#: Each role holds a copy, and etcd stores no object over 1.5 MiB.
LARGEST_CALL = 1_250_000
#: On top of that, for the types and the context.
_ROOM_FOR_ADDITIONS = 100_000
_PART = 100_000
#: How long torchrun waits between SIGTERM and SIGKILL, and its default.
_TORCHRUN_GRACE, _TORCHRUN_SECONDS = "TORCH_ELASTIC_SHUTDOWN_TIMEOUT", 30


@dataclass(frozen=True, slots=True)
class Call:
    """A function and all that it is given, as JSON."""

    #: What makes it the same work in every try. The job's spec hash covers this text.
    hashed: str
    #: What the pods get.
    sent: str


def encode(
    function: Obj,
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
    *,
    context: Mapping[str, Any],
    archive: Archive | None,
    requirements: Sequence[str],
) -> Call:
    """`context` adds to `kwargs`, and may differ from try to try."""
    try:
        (plain_args, plain_kwargs), types = values.to_json([list(args), {**kwargs, **context}])
    except values.BadValueError as error:
        _, key, *error.path = error.path
        name = function["name"]
        label = f"argument {key + 1}" if isinstance(key, int) else key
        raise SpecError(
            f"An argument of {name}() can't be sent to the pods: {error.explain(label)}"
        ) from None
    hashed = {**function, "args": plain_args, "kwargs": {name: plain_kwargs[name] for name in kwargs}}
    if requirements:
        hashed["requirements"] = list(requirements)
    sent = {**hashed, "kwargs": plain_kwargs, "types": types}
    if archive:
        hashed["files"], sent["files"] = archive.digest, archive.text
    return Call(_as_variable(hashed), _as_variable(sent))


def _as_variable(value: Any) -> str:
    # Kubernetes would expand $(NAME) and $$ in a variable's value.
    return json.dumps(value, separators=(",", ":")).replace("$", r"\u0024")


def _parts(text: str) -> dict[str, str]:
    starts = range(0, len(text), _PART)
    return {f"{CALL}{number}": text[start : start + _PART] for number, start in enumerate(starts)}


def install(job: Obj, call: Call, *, python: Sequence[str], spared: Collection[str]) -> None:
    """Make the call the command of each role's first container, except in the roles that are `spared`.

    This is the job as it is hashed. It holds nothing of our program, so a release can change that freely.
    """
    if spared and (leader := vcjob.leader_role(job)) in spared:
        raise SpecError(f"roles: {leader} holds rank 0, so it runs the function and can't have cmds.")
    pods = [pod for role, pod in _pods(job) if role not in spared]
    room = LARGEST_CALL // len(pods)
    if len(call.hashed) > room or len(call.sent) > room + _ROOM_FOR_ADDITIONS // len(pods):
        raise SpecError(
            f"The function, its arguments and its included files are {len(call.sent):,} bytes of JSON, and "
            f"this job has room for {room:,}. Put the data in storage and pass its address."
        )
    for pod in pods:
        container = pod["containers"][0]
        container["command"], container["args"] = list(python), []
        container.setdefault("env", []).extend(_entries(_parts(call.hashed)))


def complete(job: Obj, call: Call, *, result: bool) -> None:
    """Once the job is hashed, put in the program, its settings and the whole of the call."""
    shared = {**_parts(call.sent), PROGRAM: program.packed(for_function=True)}
    leader = vcjob.leader_role(job) if result else None
    for role, pod in _pods(job):
        container = pod["containers"][0]
        env = [each for each in container.get("env", ()) if not each["name"].startswith(CALL)]
        if env == container.get("env", []):
            continue
        added = {**shared, runtime.MESSAGE_FILE: container.get("terminationMessagePath", MESSAGE_PATH)}
        if role == leader:
            added[runtime.ROOM] = str(message_room(pod))
            env.append({"name": runtime.POD, "valueFrom": {"fieldRef": {"fieldPath": "metadata.name"}}})
        if container.get("workingDir"):
            added[runtime.KEEP_DIRECTORY] = "true"
        grace = as_integer(pod.get("terminationGracePeriodSeconds")) or 0
        if grace > _TORCHRUN_SECONDS and all(variable["name"] != _TORCHRUN_GRACE for variable in env):
            added[_TORCHRUN_GRACE] = str(grace)
        container["args"], container["env"] = ["-u", "-c", program.FUNCTION_LOADER], env + _entries(added)


def _pods(job: Obj) -> list[tuple[str, Obj]]:
    """Each role's name, and the job's own dict of its pod."""
    kind = kind_in([job])
    roles = (role.name for role in kind.unsent(job).roles)
    return [(role, template["spec"]) for role, template in zip(roles, kind.pod_templates(job), strict=True)]


def _entries(variables: Mapping[str, str]) -> list[Obj]:
    return [{"name": name, "value": value} for name, value in variables.items()]
