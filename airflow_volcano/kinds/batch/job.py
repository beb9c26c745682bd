"""Kubernetes' own Job: what its conditions mean, and which of its shards can be trusted to be done."""

from __future__ import annotations

import zlib
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, ClassVar

from airflow_volcano.kinds.batch import build, manifest
from airflow_volcano.kinds.delegated import COMPLETED, DelegatedJob
from airflow_volcano.kinds.job import (
    BACKSTOP_TTL_SECONDS,
    MOST_PODS_FOLLOWED,
    Change,
    RolePlan,
    Tolerance,
    Verdict,
)
from airflow_volcano.kinds.pods import COMPLETION_INDEX, Pod
from airflow_volcano.kinds.roster import Member, Roster
from airflow_volcano.kinds.shards import FAILED_SHARDS, UNFINISHED, Indexes, Shards
from airflow_volcano.spec import Obj
from airflow_volcano.spec.bundle import Bundle
from airflow_volcano.spec.compose import QUEUE_ANNOTATION
from airflow_volcano.spec.identity import PREFIX
from airflow_volcano.spec.names import MAX_NAME
from airflow_volcano.spec.request import Cluster, JobRequest

_ROLE = "worker"
#: Annotations: the shards that earlier jobs did, and a mark until its status says so too.
_DONE_BEFORE, _NOT_READY = "done-before", "not-ready"
#: By the first of these conditions that holds.
_PHASES = {
    "Failed": "Failed",
    "Complete": "Complete",
    "FailureTarget": "Failing",
    "SuccessCriteriaMet": "Completing",
}
_ENDINGS = {"Failing": "Failed", "Completing": "Complete", "Suspending": "Suspended"}


@dataclass(frozen=True, slots=True, kw_only=True)
class BatchJob(DelegatedJob):
    """A Job of batch/v1 as it was last seen. Its `size` is the most pods that run at once."""

    api_version: ClassVar[str] = build.API_VERSION
    kind: ClassVar[str] = build.KIND
    qualified_kind: ClassVar[str] = "Job.batch"
    product: ClassVar[str] = "Kubernetes"
    pod_label: ClassVar[str] = "batch.kubernetes.io/job-name"
    runs_commands_as_given: ClassVar[bool] = True
    pods_stand_alone: ClassVar[bool] = True

    completions: int
    #: Those of the condition that gave its phase.
    reason: str
    message: str

    @classmethod
    def compose(cls, request: JobRequest, cluster: Cluster | None) -> Bundle:
        return manifest.compose(request)

    @staticmethod
    def pod_templates(job: Obj) -> list[Obj]:
        return [job["spec"]["template"]]

    @staticmethod
    def name_room(job: Obj) -> int:
        """A shard's host name ends with its index."""
        return MAX_NAME - len(f"-{job['spec'].get('completions', 1)}")

    @staticmethod
    def finalize(job: Obj, *, short_lived: bool) -> None:
        """Its task deletes it. Until then it is the only record of what a retry can leave out."""
        if short_lived:
            ttl = job["spec"].get("ttlSecondsAfterFinished", 0)
            job["spec"]["ttlSecondsAfterFinished"] = max(ttl, BACKSTOP_TTL_SECONDS)

    @staticmethod
    def hold_back(job: Obj) -> None:
        job["spec"]["suspend"] = True
        job["metadata"]["annotations"][PREFIX + _NOT_READY] = "true"

    @staticmethod
    def leave_out(done: Indexes) -> tuple[Change, Change]:
        """The controller takes its own status for the truth, and starts no index that this lists."""
        notes = {PREFIX + _DONE_BEFORE: str(done), PREFIX + _NOT_READY: None}
        return (
            Change(patch={"status": {"completedIndexes": str(done), "succeeded": len(done)}}, part="status"),
            Change(patch={"metadata": {"annotations": notes}, "spec": {"suspend": False}}),
        )

    @classmethod
    def of(cls, raw: Mapping[str, Any]) -> BatchJob:
        spec, status, metadata = raw.get("spec") or {}, raw.get("status") or {}, cls.metadata(raw)
        true = {each["type"]: each for each in status.get("conditions") or () if each["status"] == "True"}
        condition: Obj = next((true[name] for name in _PHASES if name in true), {})
        before = Indexes.parse(metadata["annotations"].get(_DONE_BEFORE, ""))
        has_run = bool(status.get("ready") or status.get("failed")) or status.get("succeeded", 0) > len(
            before
        )
        phase = _PHASES.get(condition.get("type", ""), "Running" if has_run else "Pending")
        if spec.get("suspend") and not condition:
            busy = status.get("active") or status.get("terminating")
            phase = "Suspended" if "Suspended" in true and not busy else "Suspending"
        template, parallelism = spec.get("template") or {}, spec.get("parallelism", 1)
        completions = spec.get("completions", parallelism)
        ended = (status.get(field) or "" for field in ("completedIndexes", "failedIndexes"))
        return cls(
            **metadata,
            phase=phase,
            unattended=not status,
            at_rest=phase in _ENDINGS.values(),
            stops_pods_at_rest=True,
            suspended=phase == "Suspended",
            may_restart=False,
            failing=phase == "Failing" or _NOT_READY in metadata["annotations"],
            queue=((template.get("metadata") or {}).get("annotations") or {}).get(
                QUEUE_ANNOTATION, "default"
            ),
            roles=(RolePlan.of(_ROLE, min(parallelism, completions - len(before)), template),)
            if spec
            else (),
            has_run=has_run,
            shards=Shards(completions, *ended) if manifest.is_indexed(spec) else None,
            done_before=before,
            completions=completions,
            reason=condition.get("reason", ""),
            message=condition.get("message", ""),
        )

    @classmethod
    def read_pod(cls, raw: Mapping[str, Any]) -> Pod:
        pod = Pod.of(raw)
        if COMPLETION_INDEX in (raw["metadata"].get("annotations") or {}):
            return replace(pod, role=_ROLE, is_shard=True)
        # No pod takes the place of a certain other one.
        return replace(pod, role=_ROLE, index=zlib.crc32(pod.name.encode()))

    @property
    def group_names(self) -> tuple[str, ...]:
        return (f"podgroup-{self.uid}",)

    def owns(self, pod: Pod) -> bool:
        return pod.owner_uid == self.uid

    def destination(self) -> BatchJob | None:
        phase = _ENDINGS.get(self.phase)
        return replace(self, phase=phase, at_rest=True, suspended=phase == "Suspended") if phase else None

    def stop(self, *, succeeded: bool) -> Change:
        return self.stop_with({"suspend": True}, succeeded=succeeded)

    def is_leader(self, pod: Pod) -> bool:
        return self.shards is None or pod.index == self.done_before.first_absent

    def rank_of(self, pod: Pod) -> int | None:
        return None

    def is_logged(self, pod: Pod) -> bool:
        return self.is_leader(pod) if self.shards else self.completions <= MOST_PODS_FOLLOWED

    def lacks_pods(self, roster: Roster) -> bool:
        """Once some have run, a quota only makes the others wait."""
        return not (self.has_run or roster.live)

    def needs(self, member: Member, roster: Roster, tolerance: Tolerance) -> bool:
        """The controller replaces any other pod that was cut short. For shards, see `known_shards`."""
        return self.shards is None and member.pod.exited_0

    def missing_pods(self, roster: Roster) -> list[Pod]:
        all_seen = self.shards or roster.count("succeeded") >= min(self.completions, 1)
        return [] if all_seen else [Pod(f"{self.name}-*", "", role=_ROLE)]

    def known_shards(self, roster: Roster) -> Shards | None:
        """The controller also counts a shard that was told to stop and exited 0. That pod is gone at once.

        So in a task's job, a shard is done only if its pod was seen to end undisturbed. Nobody keeps that
        record for any other job, so there it is enough that it was not seen to be stopped.
        """
        if self.shards is None:
            return None
        trusted = self.done_before if self.annotations.get("dag-id") else self.shards.done - roster.unfinished
        done = trusted | roster.finished
        failed = self.shards.failed
        if self.phase == "Failed" and self.reason in ("BackoffLimitExceeded", "PodFailurePolicy"):
            failed |= roster.faulted - done
        return Shards(self.completions, str(done), str(failed))

    def judge_status(self, roster: Roster, tolerance: Tolerance) -> Verdict | None:
        if self.phase == "Complete":
            return self._judge_complete(roster)
        if self.phase == "Failed":
            return self._failure(roster)
        if self.phase in ("Suspending", "Suspended") and _NOT_READY not in self.annotations:
            return self.noted_verdict or self.judge_suspended(tolerance)
        return None

    def awaited_action(self, roster: Roster, tolerance: Tolerance) -> tuple[float, Verdict] | None:
        held = (m for m in roster.members.values() if m.lingering and not m.lost) if roster.lingering else ()
        if (member := next(iter(held), None)) is None:
            return None
        summary = f"can't go on: the work of pod {member.pod.name} has ended, but a sidecar keeps it alive"
        remedy = "Have the sidecar injected as a native one, or not at all."
        return 0, Verdict(False, "dead-rank", summary, remedy, ("Kubernetes waits for every container.",))

    def _judge_complete(self, roster: Roster) -> Verdict:
        known = self.known_shards(roster)
        if not (self.shards and known and (doubtful := self.shards.done - known.done)):
            return COMPLETED
        summary = f"has ended, but {len(doubtful):,} of its shards may not have finished"
        return Verdict(False, UNFINISHED, summary)

    def _failure(self, roster: Roster) -> Verdict:
        account = (f"Its controller says: {self.message}",)
        if self.reason == "DeadlineExceeded":
            remedy = "Raise spec.activeDeadlineSeconds."
            return Verdict(False, "job-deadline", "passed its own deadline", remedy, account)
        if known := self.known_shards(roster):
            summary = f"failed in {len(known.failed):,} of its {known.total:,} shards"
            return Verdict(
                False, FAILED_SHARDS, summary, account=() if self.reason == "FailedIndexes" else account
            )
        return Verdict(False, "job-failed", "failed", account=() if roster.count("failed") else account)
