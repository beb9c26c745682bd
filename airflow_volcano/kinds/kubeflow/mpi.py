"""The MPI Operator's MPIJob: workers that run sshd, and a launcher whose end is the job's."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, ClassVar

from airflow_volcano.kinds.job import Job, Verdict
from airflow_volcano.kinds.kubeflow.job import KubeflowJob
from airflow_volcano.kinds.kubeflow.manifest import REPLICA_SPECS, RUN_POLICY, scheduling_policy
from airflow_volcano.kinds.pods import Pod
from airflow_volcano.kinds.roster import Roster
from airflow_volcano.spec import Obj
from airflow_volcano.spec.pods import checks as pod_checks
from airflow_volcano.spec.pods.requests import pod_requests
from airflow_volcano.spec.quantities import format_quantity
from airflow_volcano.spec.schema.language import fields

LAUNCHER, WORKER = "launcher", "worker"
_AFTER_WORKERS = "WaitForWorkersReady"


@dataclass(frozen=True, slots=True, kw_only=True)
class MPIJob(KubeflowJob):
    """An MPIJob as it was last seen."""

    api_version: ClassVar[str] = "kubeflow.org/v2beta1"
    kind: ClassVar[str] = "MPIJob"
    product: ClassVar[str] = "Kubeflow's MPI Operator"
    role_label: ClassVar[str] = "training.kubeflow.org/job-role"
    refusal_reasons: ClassVar[tuple[str, ...]] = ("MPIJobFailed", "ValidationError")
    roles_field: ClassVar[str] = "mpiReplicaSpecs"
    role_names: ClassVar[tuple[str, ...]] = ("Launcher", "Worker")
    restart_policies: ClassVar[tuple[str, ...]] = ("Never", "OnFailure")
    switch: ClassVar[str] = "Have the MPI Operator run with --gang-scheduling=volcano."
    shape: ClassVar[Obj] = fields(
        """launcherCreationPolicy mpiImplementation sshAuthMountPath slotsPerWorker:int
        runLauncherAsWorker:bool""",
        mpiReplicaSpecs=REPLICA_SPECS,
        runPolicy=RUN_POLICY,
    )

    @classmethod
    def replicas(cls, spec: Mapping[str, Any], role: str) -> int:
        return int(spec[cls.roles_field].get(role, {}).get("replicas", role == "Launcher"))

    @classmethod
    def is_replaceable(cls, spec: Mapping[str, Any], role: str) -> bool:
        """The launcher finds out whether it can do without a worker, and a Kubernetes Job retries it."""
        return role == "Worker" or (spec.get("runPolicy") or {}).get("backoffLimit") != 0

    @classmethod
    def problems(cls, spec: Obj) -> Iterator[str]:
        """The controller has no webhook. It would accept these, and never start the job."""
        path, workers = f"spec.{cls.roles_field}", cls.replicas(spec, "Worker")
        if "Launcher" not in spec[cls.roles_field] or cls.replicas(spec, "Launcher") != 1:
            yield f"{path}.Launcher: the job needs exactly one"
        if "Worker" in spec[cls.roles_field] and not workers:
            yield f"{path}.Worker.replicas: must be at least 1"
        flavour, start = spec.get("mpiImplementation"), spec.get("launcherCreationPolicy")
        yield from pod_checks.one_of("spec.mpiImplementation", flavour, ("OpenMPI", "Intel", "MPICH"))
        yield from pod_checks.one_of("spec.launcherCreationPolicy", start, ("AtStartup", _AFTER_WORKERS))
        if start == _AFTER_WORKERS and 0 < workers < scheduling_policy(spec).get("minAvailable", 0):
            yield (
                f"spec.runPolicy.schedulingPolicy.minAvailable: must be at most {workers}, since with "
                f"{_AFTER_WORKERS} the launcher is made only once the workers run"
            )

    @classmethod
    def fill_omissions(cls, spec: Obj) -> Iterator[str]:
        policy, workers = scheduling_policy(spec), cls.replicas(spec, "Worker")
        launcher = spec[cls.roles_field]["Launcher"]
        in_gang = spec.get("runLauncherAsWorker") or policy.get("minAvailable", 0) > workers
        if workers and not in_gang and "launcherCreationPolicy" not in spec:
            spec["launcherCreationPolicy"] = _AFTER_WORKERS
            yield f"The launcher needs its workers: using launcherCreationPolicy: {_AFTER_WORKERS}."
        if workers and spec.get("launcherCreationPolicy") != _AFTER_WORKERS:
            # It starts beside its workers, and needs the controller's retries until they answer.
            return
        if workers and "minAvailable" not in policy:
            # By default the gang would wait for the launcher, and the launcher for the gang.
            policy["minAvailable"] = workers
            policy.setdefault("minResources", cls._total_requests(spec))
            yield f"The gang is the workers: using minAvailable: {workers}, with room for the launcher too."
        if "restartPolicy" not in launcher:
            launcher["restartPolicy"] = "Never"
            yield "Launcher has no restartPolicy: using Never."
        if launcher["restartPolicy"] == "Never" and "backoffLimit" not in spec["runPolicy"]:
            spec["runPolicy"]["backoffLimit"] = 0
            yield "A launcher that fails would run six more times: using backoffLimit: 0."

    @classmethod
    def _total_requests(cls, spec: Obj) -> dict[str, str]:
        """With the launcher's, so that the queue admits the job only if it has room for that too."""
        total: Counter[str] = Counter()
        for name, role in cls.role_specs(spec).items():
            requests = pod_requests(role["template"]["spec"])
            total.update({key: amount * cls.replicas(spec, name) for key, amount in requests.items()})
        return {resource: format_quantity(resource, amount) for resource, amount in total.items()}

    @staticmethod
    def has_ended(status: Mapping[str, Any], phase: str) -> bool:
        """A job that failed over an evicted worker has no such time, and its controller carries on."""
        return phase in ("Failed", "Succeeded") and bool(status.get("completionTime"))

    @classmethod
    def read_pod(cls, raw: Mapping[str, Any]) -> Pod:
        pod = Pod.of(raw, cls.role_label)
        # Its name ends in random characters, which may all be digits.
        return replace(pod, index=0) if pod.role == LAUNCHER else pod

    @property
    def pod_creators(self) -> tuple[str, ...]:
        return (f"{self.name}-{LAUNCHER}",)

    def owns(self, pod: Pod) -> bool:
        """A Kubernetes Job stands between the job and its launcher."""
        return Job.owns(self, pod) if pod.role == LAUNCHER else KubeflowJob.owns(self, pod)

    def is_logged(self, pod: Pod) -> bool:
        """mpirun prints the output of every rank."""
        return pod.role == LAUNCHER

    def missing_pods(self, roster: Roster) -> list[Pod]:
        seen = self.noted_verdict or roster.count("succeeded", "killed", role=LAUNCHER)
        return [] if seen else [Pod(f"{self.name}-{LAUNCHER}-*", "", role=LAUNCHER, index=0)]

    def judge_live(self, roster: Roster) -> Verdict | None:
        launched = roster.count("queued", "starting", "running", "succeeded", "failed", role=LAUNCHER)
        ended = (m for m in roster.members.values() if m.pod.ended and not (m.gone or m.pod.deleted_at))
        if not launched and any(ended):
            return Verdict(False, "dead-rank", "can't start: a worker ended before the launcher was made")
        return KubeflowJob.judge_live(self, roster)
