"""A job from `image` and `roles`: a full gang, in which a failed rank ends the job."""

from __future__ import annotations

from collections.abc import Sequence

from airflow_volcano.errors import SpecError
from airflow_volcano.kinds.vcjob.frameworks import LEADERS, default_roles
from airflow_volcano.spec import Obj
from airflow_volcano.spec.parse.scalars import as_integer, as_text
from airflow_volcano.spec.pods.arguments import combined
from airflow_volcano.spec.quoting import quoted
from airflow_volcano.spec.request import POD_ARGUMENTS, JobRequest, count_problems
from airflow_volcano.spec.roles import BASE_CONTAINER, Role, pod_template


def build_spec(request: JobRequest, framework: str | None) -> Obj:
    problems = [] if request.replicas is None else list(count_problems("replicas", request.replicas))
    replicas = 1 if problems else as_integer(request.replicas) or 1
    main = as_text(request.base_container_name or BASE_CONTAINER)

    def template_of(source: JobRequest | Role, defaults: Obj | None = None, prefix: str = "") -> Obj | None:
        try:
            arguments = {name: getattr(source, name) for name in POD_ARGUMENTS}
            template = pod_template(**arguments, defaults=defaults, prefix=prefix, main=main)
            if isinstance(source, Role):
                return template
            return combined(request.base_template, template, request.pod_additions)
        except SpecError as error:
            problems.extend(error.problems)
            return None

    shared, tasks = template_of(request), []
    single = set(LEADERS.get(framework or "", ())) - {"worker"}
    roles = default_roles(framework, replicas) if request.roles is None else request.roles
    if isinstance(roles, str) or not isinstance(roles, Sequence) or not roles:
        raise SpecError(*problems, f"roles: must be a list of at least one Role, not {quoted(roles)}")
    for index, entry in enumerate(roles):
        try:
            role = Role.of(entry, f"roles[{index}]")
        except SpecError as error:
            problems.extend(error.problems)
            continue
        name = as_text(role.name)
        count: int | None = 1 if name in single else replicas
        if role.replicas is not None:
            problems.extend(count_problems(f"roles[{index}].replicas", role.replicas, least=0))
            count = as_integer(role.replicas)
        template = template_of(role, shared, f"roles[{index}].") or {"spec": {}}
        # mpirun fails until every worker's sshd answers, so Volcano's way is to let it try again.
        retries = framework == "mpi" and name == "master"
        template["spec"].setdefault("restartPolicy", "OnFailure" if retries else "Never")
        tasks.append({"name": name, "replicas": count, "template": template})
    if problems:
        raise SpecError(*problems)

    spec: Obj = {"plugins": {"env": [], "svc": []}, "tasks": tasks}
    if not request.allow_failed_pods:
        spec["policies"] = ending_policies()
    return spec


def ending_policies() -> list[Obj]:
    return [{"event": event, "action": "TerminateJob"} for event in ("PodFailed", "PodEvicted")]
