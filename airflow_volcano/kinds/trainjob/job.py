"""Kubeflow Trainer's TrainJob: a JobSet made from a runtime, as one gang."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

from airflow_volcano.kinds.delegated import COMPLETED, DelegatedJob
from airflow_volcano.kinds.job import Change, RolePlan, Tolerance, Verdict, annotations_of
from airflow_volcano.kinds.pods import Pod
from airflow_volcano.kinds.roster import Member, Roster
from airflow_volcano.kinds.trainjob import manifest, patches
from airflow_volcano.kinds.trainjob.runtimes import NODE, SWITCHES, Plan
from airflow_volcano.spec import Obj
from airflow_volcano.spec.bundle import Bundle
from airflow_volcano.spec.parse.merge import merge
from airflow_volcano.spec.request import Cluster, JobRequest, refuse_arguments


@dataclass(frozen=True, slots=True, kw_only=True)
class TrainJob(DelegatedJob):
    """A TrainJob as it was last seen."""

    api_version: ClassVar[str] = manifest.API_VERSION
    kind: ClassVar[str] = manifest.KIND
    product: ClassVar[str] = "Kubeflow Trainer"
    pod_label: ClassVar[str] = "jobset.sigs.k8s.io/jobset-name"
    role_label: ClassVar[str] = "jobset.sigs.k8s.io/replicatedjob-name"
    refusal_reasons: ClassVar[tuple[str, ...]] = ("TrainJobResourcesCreationFailed",)
    recreates_group: ClassVar[bool] = True

    leader: str
    #: The roles whose success is the job's.
    decisive: tuple[str, ...]
    reason: str
    message: str

    @classmethod
    def compose(cls, request: JobRequest, cluster: Cluster | None) -> Bundle:
        refuse_arguments(request, cls.kind, "framework", "min_available", "allow_failed_pods")
        return manifest.compose(request.widened(manifest.TrainRequest), cluster)

    pod_templates = staticmethod(manifest.pod_templates)
    change_pods = staticmethod(patches.change_pods)
    name_room = staticmethod(manifest.name_room)

    @classmethod
    def variable_lists(cls, bundle: Bundle) -> Iterator[tuple[list[Obj], Collection[str]]]:
        """Trainer refuses a patch of the trainer's variables, and takes them in `spec.trainer`."""
        containers = (
            c for pod in bundle.inherited for c in pod.get("containers", ()) if c.get("name") == NODE
        )
        own = {variable["name"] for container in containers for variable in container.get("env", ())}
        yield bundle.job["spec"].setdefault("trainer", {}).setdefault("env", []), own

    @classmethod
    def add_resources(cls, bundle: Bundle, role: str, resources: Obj) -> None:
        trainer = bundle.job["spec"].setdefault("trainer", {})
        trainer["resourcesPerNode"] = merge(trainer.get("resourcesPerNode", {}), resources)

    @classmethod
    def of(cls, raw: Mapping[str, Any]) -> TrainJob:
        spec, status = raw.get("spec") or {}, raw.get("status") or {}
        true = {each["type"]: each for each in status.get("conditions") or () if each["status"] == "True"}
        ready = any(each.get("ready") or each.get("succeeded") for each in status.get("jobsStatus") or ())
        known = (phase for phase in ("Complete", "Failed", "Suspended") if phase in true)
        phase = next(known, "Running" if ready else "Pending")
        plan = Plan.read(annotations_of(raw))
        roles = tuple(RolePlan(**role) for role in plan.roles)
        return cls(
            **cls.metadata(raw),
            phase=phase,
            at_rest=phase in ("Complete", "Failed", "Suspended"),
            suspended=phase == "Suspended",
            why_not_keepable=_why_not_keepable(spec, phase),
            queue=plan.queue,
            roles=roles,
            min_available=sum(role.replicas for role in roles),
            network_topology=plan.topology,
            leader=plan.leader,
            decisive=tuple(plan.decisive),
            reason=true.get(phase, {}).get("reason", ""),
            message=true.get(phase, {}).get("message", ""),
        )

    @property
    def group_names(self) -> tuple[str, ...]:
        return (self.name,)

    @property
    def pod_creators(self) -> tuple[str, ...]:
        return tuple(f"{self.name}-{role.name}-0" for role in self.roles)

    def is_leader(self, pod: Pod) -> bool:
        return pod.index == 0 and pod.role == self.leader

    def needs(self, member: Member, roster: Roster, tolerance: Tolerance) -> bool:
        # JobSet deletes the pods of other roles once these are done.
        decisive = member.pod.role in self.decisive
        unfinished = member.pod.interrupted and self.phase != "Complete"
        return decisive or unfinished or roster.stopped_with(member, self.decisive)

    def missing_pods(self, roster: Roster) -> list[Pod]:
        ended = (member.pod for member in roster.members.values() if member.fate in ("succeeded", "killed"))
        seen = {(pod.role, pod.index) for pod in ended}
        return [
            Pod(f"{self.name}-{role.name}-0-{index}-*", "", role=role.name, index=index)
            for role in (() if self.noted_verdict else self.roles)
            if role.name in self.decisive and roster.count("succeeded", role=role.name) < role.replicas
            for index in range(role.replicas)
            if (role.name, index) not in seen
        ]

    def stop(self, *, succeeded: bool) -> Change:
        """A suspended TrainJob keeps its quota. One past its deadline loses its pods and is left alone."""
        return self.stop_with({"activeDeadlineSeconds": 1}, succeeded=succeeded)

    def judge_status(self, roster: Roster, tolerance: Tolerance) -> Verdict | None:
        if verdict := self.noted_verdict:
            return verdict
        match self.phase:
            case "Complete":
                return COMPLETED
            case "Failed":
                return self._failure(roster)
            case "Suspended":
                return self.judge_suspended(tolerance)
        # Kubernetes waits for whole pods, so it never ends a Job that only sidecars keep alive.
        if roster.lingering:
            decisive = [role for role in self.roles if role.name in self.decisive]
            if decisive and all(roster.count("succeeded", role=r.name) >= r.replicas for r in decisive):
                return COMPLETED
            if tolerance.fail_fast and any(m.lingering and not m.lost for m in roster.failed):
                return Verdict(False, "dead-rank", "can no longer succeed: a sidecar hides a pod's failure")
        return self.judge_gang(next((member.pod for member in roster.members.values()), None), SWITCHES)

    def _failure(self, roster: Roster) -> Verdict:
        account = (f"Trainer says: {self.message or self.reason}",)
        if self.reason == "DeadlineExceeded":
            remedy = "Raise spec.activeDeadlineSeconds, which includes the time spent in the queue."
            return Verdict(False, "job-deadline", "passed its own deadline", remedy, account)
        if self.reason == "TrainingRuntimeNotSupported":
            return Verdict(
                False, "job-invalid", "was refused by Trainer", "Correct spec.runtimeRef.", account
            )
        pods_tell = roster.count("failed") or any(m.pod.restarts for m in roster.members.values())
        return Verdict(False, "job-failed", "failed", account=() if pods_tell else account)


def _why_not_keepable(spec: Mapping[str, Any], phase: str) -> str:
    if phase in ("Complete", "Failed"):
        return ""
    if spec.get("suspend"):
        return "Trainer keeps the quota of a suspended TrainJob."
    if "runtimePatches" not in spec:
        return "Trainer before 2.2 can't stop a TrainJob and free its quota."
    if spec.get("activeDeadlineSeconds", 1) != 1:
        return "A TrainJob is stopped through its activeDeadlineSeconds, and this one has its own."
    return ""
