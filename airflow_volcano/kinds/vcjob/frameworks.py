"""What PyTorch, TensorFlow and MPI need from a job: roles, plugins, environment and a way to end."""

from __future__ import annotations

import re
from collections.abc import Iterator

from airflow_volcano.spec import Obj
from airflow_volcano.spec.accelerators import Accelerators
from airflow_volcano.spec.identity import IMPLIED_COMPLETION
from airflow_volcano.spec.quoting import listed
from airflow_volcano.spec.roles import Role

#: Each framework's plugins, its own first.
FRAMEWORKS = {
    "pytorch": ("pytorch", "svc"),
    "tensorflow": ("tensorflow", "svc"),
    "mpi": ("mpi", "svc", "ssh"),
}
PLUGIN_FLAGS = {
    "env": (),
    "svc": ("disable-network-policy", "publish-not-ready-addresses"),
    "ssh": ("ssh-key-file-path", "ssh-private-key", "ssh-public-key", "ssh-port"),
    "pytorch": (
        "master",
        "worker",
        "port",
        "wait-master-enabled",
        "wait-master-timeout",
        "wait-master-image",
    ),
    "tensorflow": ("ps", "worker", "chief", "evaluator", "port"),
    "mpi": ("master", "worker", "port"),
    "ray": ("head", "worker", "headContainer", "workerContainer", "port", "dashboardPort", "clientPort"),
    "hcclrank": ("master", "worker"),
}
#: The roles that can hold rank 0, best first.
LEADERS = {"pytorch": ("master",), "mpi": ("master",), "tensorflow": ("chief", "worker"), "ray": ("head",)}
_PYTORCH_PORT = "23456"
_SSHD = ("sh", "-c", "mkdir -p /run/sshd && exec /usr/sbin/sshd -D -e")
#: A container that sets one of these has its own plan for the rendezvous.
_OWN_RENDEZVOUS = frozenset({"PET_RDZV_BACKEND", "PET_RDZV_ENDPOINT", "PET_NODE_RANK", "PET_MASTER_ADDR"})
_NODE_COUNT = re.compile(r"--nnodes[=\s][\s'\"]*([^\s'\"]+)")


def flags_of(spec: Obj, plugin: str) -> dict[str, str]:
    """A plugin's flags, in any of the forms that Go reads: `--a=b`, `-a=b` and `--a b`."""
    arguments = (spec.get("plugins") or {}).get(plugin) or []
    flags = {}
    for argument, following in zip(arguments, [*arguments[1:], ""], strict=False):
        if argument.startswith("-"):
            name, equals, value = argument.lstrip("-").partition("=")
            flags[name] = value if equals or following.startswith("-") else following
    return flags


def task_for(spec: Obj, plugin: str, role: str) -> Obj | None:
    """The task that plays one of a plugin's roles. A flag may have given it another name."""
    name = flags_of(spec, plugin).get(role, role)
    return next((task for task in spec.get("tasks") or () if task.get("name") == name), None)


def leading_task(spec: Obj, plugin: str) -> Obj | None:
    candidates = (task_for(spec, plugin, role) for role in LEADERS[plugin])
    return next((task for task in candidates if task and task.get("replicas") != 0), None)


def default_roles(framework: str | None, replicas: int) -> list[Role]:
    """The roles of a job that names none."""
    if framework == "pytorch":
        return [Role("master", replicas=1), Role("worker", replicas=replicas - 1)][: min(replicas, 2)]
    if framework == "mpi":
        # The master only launches the ranks, so it takes none of the workers' hardware.
        return [
            Role("master", replicas=1, container_resources={}),
            Role("worker", replicas=replicas, cmds=_SSHD, arguments=[]),
        ]
    return [Role("worker", replicas=replicas)]


def role_problems(spec: Obj, framework: str) -> Iterator[str]:
    names = listed([task["name"] for task in spec["tasks"]])
    flags = flags_of(spec, framework)
    leader, worker = leading_task(spec, framework), task_for(spec, framework, "worker")
    needs = f'spec.tasks: framework="{framework}" needs'
    if leader is None:
        wanted = " or ".join(flags.get(role, role) for role in LEADERS[framework])
        yield f"{needs} a role named {wanted}, and the job has {names}"
    elif leader is not worker and leader["replicas"] != 1:
        yield f"{needs} exactly one replica of {leader['name']}, not {leader['replicas']}"
    if worker is None and (framework == "mpi" or (framework == "pytorch" and len(spec["tasks"]) > 1)):
        yield f"{needs} a role named {flags.get('worker', 'worker')}, and the job has {names}"


def wire(job: Obj, framework: str) -> list[str]:
    """Add what depends on the final roles, and give notes on it. What the job sets itself stands."""
    spec = job["spec"]
    leader = leading_task(spec, framework)
    if leader is None:
        return []
    if framework == "pytorch":
        _wire_torchrun(spec, leader)
        set_processes(spec, Accelerators())
        return []
    if len(spec["tasks"]) == 1 or "minSuccess" in spec or _decides_completion(spec, leader):
        return []
    leader.setdefault("policies", []).append({"event": "TaskCompleted", "action": "CompleteJob"})
    job["metadata"].setdefault("annotations", {})[IMPLIED_COMPLETION] = "true"
    return [f"The job completes when {leader['name']} does; its other roles are stopped then."]


def _decides_completion(spec: Obj, leader: Obj) -> bool:
    def events(holder: Obj) -> set[str]:
        return {e for p in holder.get("policies", ()) for e in (p.get("event"), *p.get("events", ()))}

    return "*" in events(leader) or any("TaskCompleted" in events(part) for part in (spec, *spec["tasks"]))


def _wire_torchrun(spec: Obj, master: Obj) -> None:
    """Give torchrun its options as PET_ variables, since it reads none of the plugin's.

    They can't refer to the plugin's either: those are appended, and $(RANK) sees only what comes before
    it. So no pod can be told its node rank, and the nodes meet in a c10d rendezvous instead. That ranks
    them by the address that each gives.
    """
    tasks = _ranks(spec)
    nodes = sum(task["replicas"] for task in tasks)
    port = flags_of(spec, "pytorch").get("port", _PYTORCH_PORT)
    pod = master.get("template", {}).get("spec", {})
    host = pod.get("hostname") or f"$(VC_JOB_NAME)-{master['name']}-0"
    address = f"{host}.{pod.get('subdomain') or '$(VC_JOB_NAME)'}"
    for task in tasks:
        for container in task.get("template", {}).get("spec", {}).get("containers", ()):
            env = container.setdefault("env", [])
            own = {variable.get("name") for variable in env}
            wanted: Obj = {"PET_NNODES": str(nodes)}
            if nodes > 1 and not own & _OWN_RENDEZVOUS:
                wanted |= {
                    "VC_JOB_NAME": {"fieldRef": {"fieldPath": "metadata.labels['volcano.sh/job-name']"}},
                    "VC_POD_NAME": {"fieldRef": {"fieldPath": "metadata.name"}},
                    "PET_RDZV_BACKEND": "c10d",
                    "PET_RDZV_ENDPOINT": f"{address}:{port}",
                    "PET_RDZV_ID": "$(VC_JOB_NAME)",
                    # By default a node gives up after a minute, and the master may still be pulling.
                    "PET_RDZV_CONF": f"is_host={int(task is master)},read_timeout=1800,join_timeout=1800",
                    # Only rank 0's address is ever dialled. With a ~, a worker's sorts after it.
                    "PET_LOCAL_ADDR": address if task is master else "~$(VC_POD_NAME)",
                }
            env.extend(
                {"name": name, "value" if isinstance(value, str) else "valueFrom": value}
                for name, value in wanted.items()
                if name not in own
            )


def set_processes(spec: Obj, accelerators: Accelerators) -> None:
    """One process of torchrun for each accelerator. A count that is there already stands."""
    for pod in (task["template"]["spec"] for task in _ranks(spec)):
        for container in pod["containers"]:
            is_set = any(
                variable.get("name") == "PET_NPROC_PER_NODE" for variable in container.get("env", ())
            )
            if not is_set and (count := accelerators.of_container(pod, container)):
                container.setdefault("env", []).append({"name": "PET_NPROC_PER_NODE", "value": str(count)})


def rendezvous_problems(spec: Obj) -> Iterator[str]:
    """Pods that start before torchrun has enough of them only wait, and then time out."""
    tasks, gang = _ranks(spec), spec.get("minAvailable", 0)
    # Pods that depend on others can't be in the first gang.
    if gang and not any("dependsOn" in task for task in spec["tasks"]):
        nodes = sum(task["replicas"] for task in tasks)
        containers = (c for task in tasks for c in task["template"]["spec"]["containers"])
        ranges = [least for container in containers if (least := _elastic_minimum(container)) is not None]
        if gang < (needed := max(ranges, default=nodes)) <= nodes:
            yield (
                f"min_available: {gang} pods would start and wait, since PyTorch needs {needed}. Leave it "
                f'out, or give torchrun an elastic range: env_vars={{"PET_NNODES": "{gang}:{nodes}"}}'
            )


def _elastic_minimum(container: Obj) -> int | None:
    """The lower end of torchrun's `--nnodes=MIN:MAX`. It is 0 if only the pod can tell it."""
    flags = _NODE_COUNT.findall(" ".join((*container.get("command", ()), *container.get("args", ()))))
    variables = (v.get("value", "$") for v in container.get("env", ()) if v.get("name") == "PET_NNODES")
    text = next(iter(flags), None) or next(variables, "")
    least, colon, _ = text.partition(":")
    return (int(least) if least.isdecimal() else 0) if colon or "$" in text else None


def _ranks(spec: Obj) -> list[Obj]:
    """The tasks that run torchrun."""
    master, worker = leading_task(spec, "pytorch"), task_for(spec, "pytorch", "worker")
    return [task for task in (master, worker if worker is not master else None) if task]
