"""What Kubeflow's jobs share: how one is put together, and what its conditions and its pods mean."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Literal

from airflow_volcano.kinds.delegated import COMPLETED, DelegatedJob
from airflow_volcano.kinds.job import Change, RolePlan, Tolerance, Verdict
from airflow_volcano.kinds.kubeflow import manifest
from airflow_volcano.kinds.pods import Pod, seconds
from airflow_volcano.kinds.roster import Member, Roster
from airflow_volcano.spec import Obj
from airflow_volcano.spec.bundle import Bundle
from airflow_volcano.spec.compose import QUEUE_ANNOTATION, ask_for_result, overridden, shaped
from airflow_volcano.spec.names import MAX_NAME
from airflow_volcano.spec.request import Cluster, JobRequest, Placement, refuse_arguments
from airflow_volcano.spec.schema.shape import Findings, raise_for

#: Which pods of the leading role must succeed for the job to.
Goal = Literal["first", "any", "all"]
_PHASES = ("Failed", "Succeeded", "Suspended", "Restarting", "Running")
_DERIVED_NAMES = (r"NAME-(?:master|chief|worker|ps|evaluator)-\d", r"NAME-launcher(?![\w-])")


@dataclass(frozen=True, slots=True, kw_only=True)
class KubeflowJob(DelegatedJob):
    """A job of replica specs, as it was last seen."""

    pod_label: ClassVar[str] = "training.kubeflow.org/job-name"
    priority_keys: ClassVar[tuple[str, ...]] = ("priorityClassName", "priorityClass")
    fails_with_deleted_pod: ClassVar[bool] = True
    runs_commands_as_given: ClassVar[bool] = True
    suspend_field: ClassVar[str] = "spec.runPolicy.suspend"
    shape: ClassVar[Obj]
    #: The field of the spec that holds the replica specs.
    roles_field: ClassVar[str]
    #: The first of these that a job has is its leading role.
    role_names: ClassVar[tuple[str, ...]]
    restart_policies: ClassVar[tuple[str, ...]]
    #: How to turn on its controller's gang scheduling.
    switch: ClassVar[str]

    goal: Goal
    #: It can go on with fewer workers.
    elastic: bool
    #: The roles whose pods it can take back after they have ended.
    replaceable: frozenset[str]
    #: When it was started, or last resumed.
    started_at: float
    message: str

    @classmethod
    @abstractmethod
    def problems(cls, spec: Obj) -> Iterator[str]:
        """What is wrong by the rules of this kind alone."""

    @classmethod
    @abstractmethod
    def fill_omissions(cls, spec: Obj) -> Iterator[str]:
        """Supply what the manifest leaves out, and yield a note on each."""

    @classmethod
    def goal_of(cls, spec: Mapping[str, Any]) -> Goal:
        return "all"

    @classmethod
    def is_replaceable(cls, spec: Mapping[str, Any], role: str) -> bool:
        return bool(spec[cls.roles_field][role].get("restartPolicy", "Never") != "Never")

    @classmethod
    def replicas(cls, spec: Mapping[str, Any], role: str) -> int:
        return int(spec[cls.roles_field][role].get("replicas", 1))

    @classmethod
    def role_specs(cls, spec: Mapping[str, Any]) -> dict[str, Obj]:
        """The job's own dicts, the leading role first."""
        given = spec.get(cls.roles_field) or {}
        order = [name.lower() for name in cls.role_names]
        return {key: given[key] for name in order for key in given if key.lower() == name}

    @classmethod
    def pod_templates(cls, job: Obj) -> list[Obj]:
        return [role.setdefault("template", {}) for role in cls.role_specs(job["spec"]).values()]

    @classmethod
    def name_room(cls, job: Obj) -> int:
        """A pod's name is its host name. The longest ending is an index, or five random characters."""
        return MAX_NAME - max(len(f"-{role}-abcde") for role in cls.role_specs(job["spec"]))

    @classmethod
    def compose(cls, request: JobRequest, cluster: Cluster | None) -> Bundle:
        unused = ("framework", "min_available", "allow_failed_pods", "network_topology")
        refuse_arguments(request, cls.kind, *unused)
        findings = Findings()
        placement = Placement.of(request, findings)
        bundle = Bundle.of(request.documents or (), (cls.api_version,), cls.kind, cls.shape)
        job = shaped(bundle.job, cls.shape, findings)
        manifest.place(job, cls.pod_templates(job), placement)
        job = overridden(job, request.overrides, cls.shape, findings)
        spec, templates = job["spec"], cls.pod_templates(job)
        roles, path = spec.get(cls.roles_field, {}), f"spec.{cls.roles_field}"
        findings.problems.extend(manifest.misplaced_fields(spec))
        findings.problems.extend(manifest.role_problems(path, roles, cls.role_names, cls.restart_policies))
        raise_for(findings)
        findings.problems.extend(manifest.policy_problems(spec, sum(cls.replicas(spec, r) for r in roles)))
        findings.problems.extend(cls.problems(spec))
        if request.result_file:
            findings.problems.extend(ask_for_result(next(iter(cls.role_specs(spec))), templates[0]))
        raise_for(findings)
        findings.notes.extend(manifest.fill_policy(job, templates, request.default_queue))
        findings.notes.extend(cls.fill_omissions(spec))
        notes = tuple(dict.fromkeys(findings.notes))
        return Bundle(job, bundle.companions, notes, derived_names=_DERIVED_NAMES)

    @classmethod
    def of(cls, raw: Mapping[str, Any]) -> KubeflowJob:
        spec, status = raw.get("spec") or {}, raw.get("status") or {}
        true = {each["type"]: each for each in status.get("conditions") or () if each["status"] == "True"}
        phase = next((phase for phase in _PHASES if phase in true), "Pending")
        run_policy = spec.get("runPolicy") or {}
        if run_policy.get("suspend") and phase not in ("Failed", "Succeeded", "Suspended"):
            phase = "Suspending"
        policy, specs = run_policy.get("schedulingPolicy") or {}, cls.role_specs(spec)
        roles = tuple(
            RolePlan.of(name.lower(), cls.replicas(spec, name), role.get("template") or {})
            for name, role in specs.items()
        )
        annotated = (raw["metadata"].get("annotations") or {}).get(QUEUE_ANNOTATION)
        return cls(
            **cls.metadata(raw),
            phase=phase,
            unattended=not status,
            at_rest=cls.has_ended(status, phase) or "Suspended" in true,
            stops_pods_at_rest=run_policy.get("cleanPodPolicy") in ("Running", "All"),
            suspended=phase == "Suspended",
            failing=phase == "Failed" and not cls.has_ended(status, phase),
            queue=policy.get("queue") or annotated or "default",
            roles=roles,
            min_available=policy.get("minAvailable") or sum(role.replicas for role in roles),
            has_run=phase in ("Succeeded", "Restarting", "Running"),
            goal=cls.goal_of(spec),
            elastic="elasticPolicy" in spec or bool(spec.get("enableDynamicWorker")),
            replaceable=frozenset(name.lower() for name in specs if cls.is_replaceable(spec, name)),
            started_at=seconds(status.get("startTime")) or 0,
            message=true.get(phase, {}).get("message", ""),
        )

    @staticmethod
    def has_ended(status: Mapping[str, Any], phase: str) -> bool:
        return phase in ("Failed", "Succeeded")

    @property
    def group_names(self) -> tuple[str, ...]:
        return (self.name,)

    def owns(self, pod: Pod) -> bool:
        """These kinds share their label, so a namesake may be of another kind."""
        return pod.owner_uid == self.uid

    def destination(self) -> KubeflowJob | None:
        stopped = replace(self, phase="Suspended", at_rest=True, suspended=True)
        return stopped if self.phase == "Suspending" else None

    def suspend(self, *, resume: bool = False) -> Change:
        return Change(patch={"spec": {"runPolicy": {"suspend": not resume}}})

    def stop(self, *, succeeded: bool) -> Change:
        return self.stop_with({"runPolicy": {"suspend": True}}, succeeded=succeeded)

    def decides(self, pod: Pod) -> bool:
        """Whether the job's success may rest on this pod's."""
        leads = bool(self.roles) and pod.role == self.roles[0].name
        return leads and (self.goal != "first" or pod.index == 0)

    def goal_reached(self, roster: Roster) -> tuple[float, int] | None:
        """When the pods that decide had succeeded, if they have."""
        if not (self.roles and roster.count("succeeded", role=self.roles[0].name)):
            return None
        done = [m for m in roster.members.values() if m.fate == "succeeded" and self.decides(m.pod)]
        ends, wanted = sorted(map(_end, done)), self.roles[0].replicas if self.goal == "all" else 1
        return ends[wanted - 1] if len(ends) >= wanted > 0 else None

    def needs(self, member: Member, roster: Roster, tolerance: Tolerance) -> bool:
        """The controller stops the others once the goal is reached. Before that, only the cluster does."""
        pod, reached = member.pod, self.goal_reached(roster)
        if pod.deleted_at and pod.deleted_at <= self.started_at:
            return False
        if self.goal == "any":
            return self.phase == "Succeeded" and reached is None
        if self.decides(pod):
            return reached is None
        latest = roster.members.get(pod.name, member).pod
        if pod.role in self.replaceable and latest.uid != pod.uid and latest.has_run:
            return False
        if self.elastic and pod.role == "worker":
            return False
        if reached is None:
            return pod.interrupted or not self.at_rest
        return member.lost or (pod.has_run and _end(member) < reached)

    def missing_pods(self, roster: Roster) -> list[Pod]:
        if self.noted_verdict or self.goal_reached(roster):
            return []
        pods = (
            Pod(f"{self.name}-{role.name}-{index}", "", role=role.name, index=index)
            for role in self.roles[:1]
            for index in range(role.replicas)
        )
        return [pod for pod in pods if self.decides(pod) and pod.name not in roster.members]

    def judge_status(self, roster: Roster, tolerance: Tolerance) -> Verdict | None:
        if verdict := self.noted_verdict:
            return verdict
        if self.phase == "Failed":
            return self._failure(roster)
        if self.phase in ("Suspending", "Suspended"):
            return self.judge_suspended(tolerance)
        # The controller waits for whole pods, so it never ends a job that only sidecars keep alive.
        reached = self.goal_reached(roster) if self.phase == "Succeeded" or roster.lingering else None
        if self.phase == "Succeeded" or reached:
            if reached and any(self._is_vital(m) and _end(m) < reached for m in roster.failed):
                return Verdict(False, "failed-pods", "ended with a pod that had failed")
            return COMPLETED
        if verdict := self.judge_gang(next((m.pod for m in roster.members.values()), None), self.switch):
            return verdict
        return self.judge_live(roster) if tolerance.fail_fast else None

    def judge_live(self, roster: Roster) -> Verdict | None:
        """The ends that its controller overlooks, after which the job would wait for ever."""
        if any(member.lingering and not member.lost and self._is_vital(member) for member in roster.failed):
            return Verdict(False, "dead-rank", "can no longer succeed: a sidecar hides a pod's failure")
        # It makes a deleted pod again, but the peers of that pod don't start over.
        stopped = (m for m in roster.cut_short.values() if self._is_vital(m) and m.pod.has_run)
        if any(self.needs(member, roster, Tolerance()) for member in stopped):
            return Verdict(False, "job-failed", "can't go on")
        return None

    def _is_vital(self, member: Member) -> bool:
        return member.pod.role not in self.replaceable and not (self.elastic and member.pod.role == "worker")

    def _failure(self, roster: Roster) -> Verdict:
        account = (f"Its controller says: {self.message}",)
        if "longer than specified deadline" in self.message:
            remedy = "Raise spec.runPolicy.activeDeadlineSeconds."
            return Verdict(False, "job-deadline", "passed its own deadline", remedy, account)
        pods_tell = roster.count("failed", "killed") or any(m.pod.restarts for m in roster.members.values())
        return Verdict(False, "job-failed", "failed", account=() if pods_tell else account)


def _end(member: Member) -> tuple[float, int]:
    """When its work ended or was told to. The order settles a tie within one second."""
    pod = member.pod
    times = (pod.deleted_at, pod.disrupted_at if pod.interrupted else None, pod.finished_at)
    return min(filter(None, times), default=0), member.order
