"""What PyTorch, TensorFlow and MPI need from a job: roles, plugins, environment and a way to end."""

from __future__ import annotations

from collections.abc import Iterator

from airflow_volcano.spec import Obj
from airflow_volcano.spec.identity import IMPLIED_COMPLETION
from airflow_volcano.spec.parse.scalars import as_integer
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
    worker = task_for(spec, "pytorch", "worker")
    tasks = [master] if worker is None or worker is master else [master, worker]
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
            if gpus := _gpus(container):
                wanted["PET_NPROC_PER_NODE"] = str(gpus)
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


def _gpus(container: Obj) -> int:
    limits = container.get("resources", {}).get("limits", {})
    return sum(as_integer(amount) or 0 for resource, amount in limits.items() if resource.endswith("/gpu"))
