"""KubeRay's RayJob: a Ray cluster as one gang, and a submitter that prints the driver's log."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, ClassVar

from airflow_volcano.kinds.delegated import COMPLETED, DelegatedJob
from airflow_volcano.kinds.job import Change, RolePlan, Tolerance, Verdict
from airflow_volcano.kinds.pods import Pod, seconds
from airflow_volcano.kinds.rayjob import manifest
from airflow_volcano.kinds.rayjob.build import RayRequest
from airflow_volcano.kinds.roster import Member, Roster
from airflow_volcano.spec import Obj
from airflow_volcano.spec.bundle import Bundle
from airflow_volcano.spec.request import Cluster, JobRequest, refuse_arguments

MOST_RESTARTS = 3
MOST_LINES = 15
_ENDED = ("Complete", "Failed", "ValidationFailed")
#: KubeRay gives up for these reasons while the submitter may still run, and never stops it.
_GAVE_UP = (
    "DeadlineExceeded",
    "JobStatusCheckTimeoutExceeded",
    "JobDeploymentStatusTransitionGracePeriodExceeded",
)
_SWITCH = (
    "Have the KubeRay operator run with --batch-scheduler=volcano, "
    "which is batchScheduler.name=volcano in its Helm chart."
)


@dataclass(frozen=True, slots=True, kw_only=True)
class RayJob(DelegatedJob):
    """A RayJob as it was last seen."""

    api_version: ClassVar[str] = manifest.API_VERSION
    kind: ClassVar[str] = manifest.KIND
    product: ClassVar[str] = "KubeRay"
    pod_label: ClassVar[str] = manifest.POD_LABEL
    role_label: ClassVar[str] = "ray.io/group"
    priority_keys: ClassVar[tuple[str, ...]] = ("priorityClassName", "ray.io/priority-class-name")
    refusal_reasons: ClassVar[tuple[str, ...]] = ("FailedToCreateHeadPod", "FailedToCreateWorkerPod")
    creator_kinds: ClassVar[tuple[str, ...]] = ("RayCluster",)
    has_finalizer: ClassVar[bool] = True

    cluster: str
    #: Ray's word on the driver. `phase` is KubeRay's word on the whole.
    driver: str
    reason: str
    message: str
    #: The role whose pods print the driver's log.
    log_role: str
    sidecar_mode: bool
    #: When its latest run began.
    started_at: float
    #: 0 until it has ended.
    ended_at: float

    @classmethod
    def compose(cls, request: JobRequest, cluster: Cluster | None) -> Bundle:
        refuse_arguments(request, cls.kind, "framework", "min_available", "allow_failed_pods", "result_file")
        return manifest.compose(request.widened(RayRequest))

    pod_templates = staticmethod(manifest.pod_templates)
    name_room = staticmethod(manifest.name_room)

    @staticmethod
    def finalize(job: Obj, *, short_lived: bool) -> None:
        manifest.label_pods(job)

    @classmethod
    def of(cls, raw: Mapping[str, Any]) -> RayJob:
        spec, status = raw.get("spec") or {}, raw.get("status") or {}
        labels, phase = raw["metadata"].get("labels") or {}, status.get("jobDeploymentStatus") or "Pending"
        roles = tuple(RolePlan.of(*group) for group in manifest.groups(spec))
        log_role = manifest.SUBMITTER if manifest.has_submitter_pod(spec) else manifest.HEAD
        stray = phase in _ENDED and log_role == manifest.SUBMITTER and status.get("reason") in _GAVE_UP
        return cls(
            **cls.metadata(raw),
            phase=phase,
            at_rest=phase in (*_ENDED, "Suspended"),
            suspended=phase == "Suspended",
            may_restart=bool(spec.get("backoffLimit")),
            why_not_keepable="KubeRay leaves the submitter of such a job running." if stray else "",
            queue=labels.get(manifest.QUEUE_LABEL) or "default",
            roles=roles,
            min_available=sum(role.replicas for role in roles),
            restarts=max(status.get("failed", 0) - (phase == "Failed"), 0),
            network_topology=manifest.topology(labels),
            cluster=status.get("rayClusterName", ""),
            driver=status.get("jobStatus", ""),
            reason=status.get("reason", ""),
            message=status.get("message", ""),
            log_role=log_role,
            started_at=seconds(status.get("startTime")) or 0,
            ended_at=seconds(status.get("endTime")) or 0,
            sidecar_mode=spec.get("submissionMode") == "SidecarMode",
        )

    @property
    def group_names(self) -> tuple[str, ...]:
        """Before KubeRay 1.5, the group is the RayCluster's and goes with it."""
        return tuple(f"ray-{name}-pg" for name in (self.name, self.cluster) if name)

    @property
    def pod_creators(self) -> tuple[str, ...]:
        return tuple(filter(None, (self.cluster, self.name)))

    def lacks_pods(self, roster: Roster) -> bool:
        if self.phase == "Running":
            # The cluster is up, and Ray does without a worker that can't be replaced or added.
            return not roster.count("queued", "starting", "running", "succeeded", role=self.log_role)
        return DelegatedJob.lacks_pods(self, roster)

    def needs(self, member: Member, roster: Roster, tolerance: Tolerance) -> bool:
        """Ray does without a worker. Once the driver has succeeded, the submitter has nothing left to do."""
        vital = (manifest.HEAD,) if self.driver == "SUCCEEDED" else (manifest.HEAD, manifest.SUBMITTER)
        retried = (member.pod.deleted_at or math.inf) < self.started_at
        # KubeRay deletes the head itself, but only after the end.
        deleted_early = (
            member.pod.role == manifest.HEAD and (member.pod.deleted_at or math.inf) < self.ended_at
        )
        return member.pod.role in vital and (member.pod.interrupted or deleted_early) and not retried

    def missing_pods(self, roster: Roster) -> list[Pod]:
        seen = self.noted_verdict or any(m.pod.role == manifest.HEAD for m in roster.members.values())
        return [] if seen or not self.cluster else [Pod(f"{self.cluster}-head*", "", role=manifest.HEAD)]

    def destination(self) -> RayJob | None:
        return (
            replace(self, phase="Suspended", at_rest=True, suspended=True)
            if self.phase == "Suspending"
            else None
        )

    def is_our_group(self, name: str) -> bool:
        # The RayCluster's name starts with the job's, and a pod may be seen before the status that gives it.
        return name.startswith("ray-") and name.endswith("-pg")

    def is_logged(self, pod: Pod) -> bool:
        return pod.role == self.log_role

    def stop(self, *, succeeded: bool) -> Change:
        return self.stop_with({"suspend": True}, succeeded=succeeded)

    def judge_status(self, roster: Roster, tolerance: Tolerance) -> Verdict | None:
        if verdict := self.noted_verdict:
            return verdict
        # A mesh proxy keeps the submitter's Job from completing, and KubeRay waits for that.
        held_up = roster.lingering and self.driver in ("SUCCEEDED", "FAILED", "STOPPED")
        if self.phase in _ENDED or held_up:
            return COMPLETED if self.driver == "SUCCEEDED" and self.phase != "Failed" else self._failure()
        if self.phase in ("Suspending", "Suspended"):
            return self.judge_suspended(tolerance)
        # Before KubeRay 1.5, the submitter is no member of the group.
        pods = (member.pod for member in roster.members.values() if member.pod.role != manifest.SUBMITTER)
        if verdict := self.judge_gang(pod := next(pods, None), _SWITCH):
            return verdict
        if pod and self.network_topology and pod.group != self.group_names[0]:
            account = ("KubeRay before 1.5 doesn't pass a network topology on to Volcano.",)
            remedy = "Have KubeRay upgraded, or leave network_topology out."
            return Verdict(False, "job-invalid", "can't be placed as it asks", remedy, account)
        return self._judge_start(roster) if tolerance.fail_fast and self.phase == "Initializing" else None

    def _judge_start(self, roster: Roster) -> Verdict | None:
        """KubeRay waits without end for a cluster whose pods never get ready."""
        for member in roster.troubled.values():
            pod = member.pod
            if member.live and pod.restarts >= MOST_RESTARTS:
                summary = f"is in a crash loop: {pod.name} has restarted {pod.restarts} times"
                return Verdict(False, "crash-loop", summary)
            # In SidecarMode a dead head is not replaced, and the submitter beside it keeps the pod alive.
            if member.live and member.fate == "failed" and pod.role == manifest.HEAD and self.sidecar_mode:
                return Verdict(False, "dead-rank", "can no longer succeed: its head failed to start")
        return None

    def _failure(self) -> Verdict:
        first, *rest = [line for line in self.message.splitlines() if line.strip()] or [
            "It gives no message."
        ]
        account = (f"KubeRay says: {first}", *(f"  | {line}" for line in rest[-MOST_LINES:]))
        code, summary = "job-failed", "failed"
        remedy = "Start with the driver's output, above in this log."
        if self.phase == "ValidationFailed":
            code, summary = "job-invalid", "was refused by KubeRay"
            remedy = "Correct the manifest or the arguments."
        elif self.reason.endswith("DeadlineExceeded"):
            code, summary = "job-deadline", "passed its own deadline"
            remedy = "Raise that deadline, which includes the time spent in the queue."
        elif self.driver == "STOPPED":
            code, summary = "job-terminated", "was stopped through Ray"
            remedy = "Find out who ran `ray job stop`."
        elif self.reason == "SubmissionFailed" and self.driver != "FAILED":
            code, summary = "submission-failed", "could not be submitted to its Ray cluster"
            remedy = "Start with the submitter's output, above in this log."
        ending = re.match(r"Job entrypoint command failed with exit code (\d+)", first)
        return Verdict(
            False,
            code,
            summary,
            remedy,
            account,
            int(ending[1]) if ending else None,
            from_outside=code == "job-terminated",
        )
