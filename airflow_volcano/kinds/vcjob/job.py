"""Volcano's own Job: its phases, its policies and the verdict table."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar

from airflow_volcano.kinds.job import BACKSTOP_TTL_SECONDS, Change, Job, RolePlan, Tolerance, Verdict
from airflow_volcano.kinds.pods import Pod
from airflow_volcano.kinds.roster import FATES, Member, Roster
from airflow_volcano.kinds.vcjob import manifest, rounds
from airflow_volcano.kinds.vcjob.frameworks import FRAMEWORKS, rendezvous_problems, set_processes, task_for
from airflow_volcano.spec import Obj
from airflow_volcano.spec.accelerators import Accelerators
from airflow_volcano.spec.bundle import Bundle
from airflow_volcano.spec.quantities import parse_duration
from airflow_volcano.spec.request import Cluster, JobRequest
from airflow_volcano.spec.schema.shape import Findings, raise_for

DEFAULT_MAX_RETRY = 3
_ENDINGS = {"Completing": "Completed", "Terminating": "Terminated", "Aborting": "Aborted"}
COMPLETED = Verdict(True, "completed", "completed")


@dataclass(frozen=True, slots=True)
class Policy:
    """What Volcano does on some events, or on an exit code."""

    action: str
    events: frozenset[str]
    exit_code: int | None
    #: The seconds by which it puts the action off.
    timeout: float = 0

    @classmethod
    def all_of(cls, holder: Mapping[str, Any]) -> tuple[Policy, ...]:
        return tuple(
            cls(
                raw.get("action", ""),
                frozenset(filter(None, [raw.get("event"), *(raw.get("events") or ())])),
                raw.get("exitCode"),
                parse_duration(raw.get("timeout") or "0") or 0,
            )
            for raw in holder.get("policies") or ()
        )


@dataclass(frozen=True, slots=True)
class TaskRules:
    """One role of the job, with the rules that Volcano applies to its pods."""

    replicas: int
    min_available: int
    max_retry: int
    #: Its own, then the job's: the order in which Volcano tries them.
    policies: tuple[Policy, ...]
    #: The tasks that all have to come up before Volcano creates this one's pods.
    needs: tuple[str, ...] = ()

    def policy_on(self, event: str, exit_code: int | None = None) -> Policy | None:
        for policy in self.policies:
            if policy.events & {event, "*"} or (exit_code and policy.exit_code == exit_code):
                return policy
        return None

    def action_on(self, event: str, exit_code: int | None = None) -> str | None:
        return policy.action if (policy := self.policy_on(event, exit_code)) else None


@dataclass(frozen=True, slots=True, kw_only=True)
class VcJob(Job):
    """A Volcano job as it was last seen."""

    api_version: ClassVar[str] = manifest.API_VERSION
    kind: ClassVar[str] = manifest.KIND
    short_name: ClassVar[str] = "vcjob"
    frameworks: ClassVar[tuple[str, ...]] = tuple(FRAMEWORKS)
    pod_label: ClassVar[str] = "volcano.sh/job-name"
    pods_go_first: ClassVar[bool] = True
    queue_is_checked: ClassVar[bool] = True
    runs_commands_as_given: ClassVar[bool] = True

    tasks: Mapping[str, TaskRules]
    leader: str
    #: The role whose pods the pytorch plugin numbers after the leader.
    ranked_workers: str = ""
    min_success: int | None
    max_retry: int
    #: Volcano's own counts. Since 1.11 they vanish soon after the job ends.
    counted_succeeded: int
    counted_failed: int
    #: A policy or a command ended it, and not the end of its last pod.
    told_to_complete: bool

    @classmethod
    def compose(cls, request: JobRequest, cluster: Cluster | None) -> Bundle:
        bundle = manifest.compose(request)
        # Not while the DAG is parsed: the elastic range may be in an argument that is still a template.
        if bundle.framework == "pytorch":
            raise_for(Findings(list(rendezvous_problems(bundle.job["spec"]))))
        return bundle

    pod_templates = staticmethod(manifest.pod_templates)
    name_room = staticmethod(manifest.name_room)

    @staticmethod
    def finalize(job: Obj, *, short_lived: bool) -> None:
        manifest.pass_on_priority(job)
        if short_lived:
            job["spec"].setdefault("ttlSecondsAfterFinished", BACKSTOP_TTL_SECONDS)

    @staticmethod
    def use_accelerators(bundle: Bundle, accelerators: Accelerators) -> None:
        if bundle.framework == "pytorch":
            set_processes(bundle.job["spec"], accelerators)

    @classmethod
    def leave_faults_to_runners(cls, bundle: Bundle, *, is_built: bool) -> str:
        return rounds.leave_faults_to_runners(bundle.job, is_built=is_built)

    @staticmethod
    def has_own_claims(bundle: Bundle) -> bool:
        return any("volumeClaim" in volume for volume in bundle.job["spec"].get("volumes", ()))

    @staticmethod
    def reuse_claims(job: Obj, earlier: Obj) -> list[str]:
        made = {
            volume["mountPath"]: volume.get("volumeClaimName")
            for volume in earlier["spec"].get("volumes") or ()
        }
        names = []
        for volume in job["spec"].get("volumes", ()):
            if "volumeClaim" in volume and (name := made.get(volume["mountPath"])):
                del volume["volumeClaim"]
                volume["volumeClaimName"] = name
                names.append(name)
        return names

    @classmethod
    def of(cls, raw: Mapping[str, Any]) -> VcJob:
        spec, status = raw.get("spec") or {}, raw.get("status") or {}
        phase = (status.get("state") or {}).get("phase") or "Pending"
        max_retry = spec.get("maxRetry") or DEFAULT_MAX_RETRY
        tasks, roles = {}, []
        for position, task in enumerate(spec.get("tasks") or ()):
            name, replicas = task.get("name") or f"default{position}", task.get("replicas") or 0
            policies = Policy.all_of(task) + Policy.all_of(spec)
            # Admission fills a task's maxRetry in with the default, which must not hide the job's.
            own_limit = task.get("maxRetry") or DEFAULT_MAX_RETRY
            limit = max_retry if own_limit == DEFAULT_MAX_RETRY else own_limit
            after = task.get("dependsOn") or {}
            needs = tuple(after.get("name") or ())
            needs = () if len(needs) > 1 and after.get("iteration") == "any" else needs
            tasks[name] = TaskRules(replicas, task.get("minAvailable", replicas), limit, policies, needs)
            roles.append(RolePlan.of(name, replicas, task.get("template") or {}))
        workers = task_for(spec, "pytorch", "worker") if "pytorch" in (spec.get("plugins") or ()) else None
        return cls(
            **cls.metadata(raw),
            phase=phase,
            at_rest=phase in ("Completed", "Failed", "Terminated", "Aborted"),
            suspended=phase == "Aborted",
            restarting=phase == "Restarting",
            may_restart=any(p.action.startswith("Restart") for task in tasks.values() for p in task.policies),
            failing=phase in ("Terminating", "Aborting"),
            queue=spec.get("queue") or "default",
            roles=tuple(roles),
            min_available=spec.get("minAvailable") or sum(task.min_available for task in tasks.values()),
            restarts=status.get("retryCount", 0),
            has_run=phase == "Running"
            or any(c.get("status") == "Running" for c in status.get("conditions") or ()),
            network_topology=spec.get("networkTopology"),
            tasks=tasks,
            leader=manifest.leader_role(dict(raw)) if tasks else "",
            ranked_workers=workers["name"] if workers else "",
            min_success=spec.get("minSuccess"),
            max_retry=max_retry,
            counted_succeeded=status.get("succeeded", 0),
            told_to_complete=any(c.get("status") == "Completing" for c in status.get("conditions") or ()),
            counted_failed=status.get("failed", 0),
        )

    @property
    def group_names(self) -> tuple[str, ...]:
        return (f"{self.name}-{self.uid}",)

    def destination(self) -> VcJob | None:
        phase = _ENDINGS.get(self.phase)
        return replace(self, phase=phase, at_rest=True, suspended=phase == "Aborted") if phase else None

    def owns(self, pod: Pod) -> bool:
        return pod.owner_uid == self.uid

    def is_leader(self, pod: Pod) -> bool:
        return pod.index == 0 and pod.role == self.leader

    def rank_of(self, pod: Pod) -> int | None:
        if self.ranked_workers and pod.role in (self.leader, self.ranked_workers):
            return pod.index + (pod.role != self.leader)
        return Job.rank_of(self, pod)

    def stop(self, *, succeeded: bool) -> Change:
        return Change(command="CompleteJob" if succeeded else "TerminateJob")

    def suspend(self, *, resume: bool = False) -> Change:
        return Change(command="ResumeJob" if resume else "AbortJob")

    @property
    def resume_advice(self) -> str:
        return f"Resume it with `vcctl job resume -n {self.namespace} -N {self.name}`."

    @property
    def missing_pods_advice(self) -> str:
        return (
            "If a task has dependsOn, lower min_available to the pods that start first. "
            "Otherwise read the log of the job's controller."
        )

    def needs(self, member: Member, roster: Roster, tolerance: Tolerance) -> bool:
        if self.phase not in ("Pending", "Running", "Completing", "Completed"):
            return self.restarting
        if member.lost and self.phase in ("Pending", "Running") and not self._goal_met(roster):
            elastic = self.min_success is not None or tolerance.allow_failed_pods
            return not (elastic and member.fate == "failed" and self._may_still_succeed(roster, tolerance))
        successes = {name: roster.count("succeeded", role=name) for name in self.tasks}
        if self._min_success_met(roster):
            return False
        unfinished = roster.count("failed") + sum(m.fate != "failed" for m in roster.cut_short.values())
        is_allowed = tolerance.allow_failed_pods and tolerance.allows(unfinished)
        if is_allowed and (self._goal_met(roster) or self._enough(successes)):
            return False
        if self._goal_met(roster):
            return roster.stopped_with(member, self._completing_tasks)
        # Volcano deletes the pods that still run when it completes a job, and those may exit 0 too.
        swept = (
            self.told_to_complete
            and self.min_success is None
            and member.pod.role not in self._completing_tasks
        )
        return member.pod.interrupted or not swept

    def missing_pods(self, roster: Roster) -> list[Pod]:
        roles = () if self._goal_met(roster) else self._completing_tasks or self.tasks
        ranks = (
            (f"{self.name}-{role}-{i}", role, i) for role in roles for i in range(self.tasks[role].replicas)
        )
        return [Pod(name, "", role=role, index=i) for name, role, i in ranks if name not in roster.members]

    def ended_by_a_deletion(self, roster: Roster) -> bool:
        """TerminateJob keeps the pods that have failed."""
        events = ("PodEvicted", "PodPending", "TaskCompleted", "Unknown")
        causes = {e for e in events for task in self.tasks.values() if task.action_on(e) == "TerminateJob"}
        return self.phase == "Terminated" and causes == {"PodEvicted"} and not roster.count("failed")

    def judge_status(self, roster: Roster, tolerance: Tolerance) -> Verdict | None:
        match self.phase:
            case "Completed":
                return self._judge_completed(roster, tolerance)
            case "Failed" if self._is_within_limit(roster, tolerance):
                return self._judge_completed(roster, tolerance)
            case "Failed":
                return Verdict(False, "job-failed", "failed")
            case "Terminated":
                return Verdict(False, "job-terminated", "was terminated")
            case "Aborted":
                from_outside = not self._aborted_by_policy(roster)
                if tolerance.wait_on_abort and from_outside:
                    return None
                remedy = 'To wait for a job that was suspended from outside, set on_abort="wait".'
                return Verdict(False, "job-aborted", "was aborted", remedy, from_outside=from_outside)
            case "Pending" | "Running":
                return self._judge_active(roster, tolerance)
        return None

    def awaited_action(self, roster: Roster, tolerance: Tolerance) -> tuple[float, Verdict] | None:
        """Volcano accepts policies that it never carries out, and forgets its timers when it restarts."""
        if self.phase not in ("Pending", "Running") or not tolerance.fail_fast:
            return None
        for member in (m for m in roster.failed if not (m.gone or m.pod.deleted_at)):
            if (policy := self._policy_for(member)) and not self._may_still_succeed(roster, tolerance):
                summary = f"can no longer succeed: Volcano did not carry out its policy {policy.action}"
                remedy = "Check the policy, and that Volcano's controller runs."
                if policy.action == "RestartTask":
                    remedy = "RestartTask needs Volcano 1.11 or later. RestartJob works in every version."
                since = member.pod.finished_at
                return policy.timeout, Verdict(False, "dead-rank", summary, remedy, since=since)
        return None

    def _judge_completed(self, roster: Roster, tolerance: Tolerance) -> Verdict:
        """Completed only says that enough pods succeeded, or that a policy said so."""
        failed = roster.count("failed")
        if len(roster.members) < self.size and self.counted_succeeded + self.counted_failed == self.size:
            failed = max(failed, self.counted_failed)
        if not failed:
            return COMPLETED
        summary = f"completed, but {failed} of its {self.size} pods failed"
        if not (roster.count("succeeded") or self.counted_succeeded):
            return Verdict(False, "failed-pods", f"{summary}, and none succeeded")
        if tolerance.allows(failed) or self._own_goal_met(roster):
            return Verdict(True, "failed-pods", summary)
        remedy = (
            f"If that is acceptable, set allow_failed_pods={failed if tolerance.allow_failed_pods else True}."
        )
        return Verdict(False, "failed-pods", summary, remedy)

    def _is_within_limit(self, roster: Roster, tolerance: Tolerance) -> bool:
        failed, all_ended = roster.count("failed"), roster.count("succeeded", "failed") >= self.size
        return (
            self._goes_by_number(tolerance)
            and all_ended
            and 0 < failed < self.size
            and tolerance.allows(failed)
        )

    def _goes_by_number(self, tolerance: Tolerance) -> bool:
        """Where no role decides, a number of pods that may fail holds even if `minAvailable` wants more."""
        is_number = tolerance.allow_failed_pods is not True and tolerance.allow_failed_pods > 0
        return is_number and not self._completing_tasks

    def _judge_active(self, roster: Roster, tolerance: Tolerance) -> Verdict | None:
        failed = roster.failed
        dead = [member for member in failed if not self._volcano_reacts_to(member)]
        # Volcano waits for whole pods, so it never ends a job that only sidecars keep alive.
        if roster.lingering and len(dead) == len(failed):
            all_ended = roster.count("succeeded", "failed") >= self.size
            successes = {name: roster.count("succeeded", role=name) for name in self.tasks}
            enough = self._enough(successes) or self._is_within_limit(roster, tolerance)
            if self._goal_met(roster) or (all_ended and enough):
                return self._judge_completed(roster, tolerance)
            if all_ended:
                return Verdict(False, "job-failed", "failed")
        all_over = roster.count("succeeded", "failed") >= self.size and all(m.pod.winding_up for m in failed)
        if all_over or not tolerance.fail_fast:
            return None
        if dead and not self._may_still_succeed(roster, tolerance) and not self._eviction_pending(roster):
            return Verdict(
                False, "dead-rank", "can no longer succeed: a pod failed, and no policy handles that"
            )
        if roster.count("running", "succeeded", "failed") >= self.size:
            for member in roster.troubled.values():
                task = self.tasks.get(member.pod.role)
                if task and self._crash_loops(member, task, roster):
                    summary = (
                        f"is in a crash loop: {member.pod.name} has restarted {member.pod.restarts} times"
                    )
                    return Verdict(False, "crash-loop", summary)
        return None

    def _crash_loops(self, member: Member, task: TaskRules, roster: Roster) -> bool:
        """Restarts count from when the whole gang is up: an MPI master restarts until its workers answer."""
        # A task's maxRetry of -1 asks for restarts without limit.
        if member.fate != "running" or task.max_retry < 0 or task.action_on("TaskFailed"):
            return False
        # A run that has only just begun may be the one that works.
        crashes = roster.restarts_since_all_started(member.pod) + member.pod.winding_up
        return task.max_retry < crashes

    def _volcano_reacts_to(self, member: Member) -> bool:
        will_be_made_again = member.gone or member.pod.deleted_at
        return bool(will_be_made_again or self._policy_for(member))

    def _policy_for(self, member: Member) -> Policy | None:
        pod, task = member.pod, self.tasks.get(member.pod.role)
        if task is None or not pod.winding_up or pod.phase == "Succeeded" or member.lost:
            return None
        first = min((c for c in pod.containers if not c.init), key=lambda c: c.name, default=None)
        return task.policy_on("PodFailed", first.exit.code if first and first.exit else None)

    def _eviction_pending(self, roster: Roster) -> bool:
        """A policy for an evicted pod acts only after that pod is gone, and its peers often die sooner."""
        return any(
            task.action_on("PodEvicted") and member.fate == "killed" and not member.lost
            for member in roster.members.values()
            if (task := self.tasks.get(member.pod.role))
        )

    def _aborted_by_policy(self, roster: Roster) -> bool:
        for member in roster.members.values():
            task, culprit = self.tasks.get(member.pod.role), member.pod.culprit
            code = culprit.exit.code if culprit and culprit.exit else None
            if task and member.fate == "failed" and task.action_on("PodFailed", code) == "AbortJob":
                return True
            if task and member.pod.disruption and task.action_on("PodEvicted") == "AbortJob":
                return True
        return False

    @property
    def _completing_tasks(self) -> Sequence[str]:
        return [name for name, task in self.tasks.items() if task.action_on("TaskCompleted") == "CompleteJob"]

    def _min_success_met(self, roster: Roster) -> bool:
        miscounted = sum(member.pod.exited_0 for member in roster.cut_short.values())
        succeeded = max(roster.count("succeeded"), self.counted_succeeded - miscounted)
        return self.min_success is not None and succeeded >= self.min_success

    def _goal_met(self, roster: Roster) -> bool:
        return self._min_success_met(roster) or any(
            0 < self.tasks[name].replicas <= roster.count("succeeded", role=name)
            for name in self._completing_tasks
        )

    def _own_goal_met(self, roster: Roster) -> bool:
        """A completion policy that `framework=` added is not the user's consent to failed pods."""
        return (
            self._min_success_met(roster)
            if "implied-completion" in self.annotations
            else self._goal_met(roster)
        )

    def _enough(self, successes: Mapping[str, int]) -> bool:
        """Volcano's test for Completed once every pod has ended, given each task's successes."""
        if sum(successes.values()) < max(self.min_available, self.min_success or 0):
            return False
        if self.min_available < sum(task.min_available for task in self.tasks.values()):
            return True
        return all(successes[name] >= task.min_available for name, task in self.tasks.items())

    def _may_complete(self, name: str, roster: Roster) -> bool:
        if roster.count(*FATES, role=name):
            return not roster.count("failed", role=name)
        needed = ((other, self.tasks[other]) for other in self.tasks[name].needs if other in self.tasks)
        return all(task.replicas - roster.count("failed", role=n) >= task.min_available for n, task in needed)

    def _may_still_succeed(self, roster: Roster, tolerance: Tolerance) -> bool:
        alive = self.size - roster.count("failed")
        if self.min_success is not None and alive >= self.min_success:
            return True
        if tolerance.allow_failed_pods and not tolerance.allows(self.size - alive):
            return False
        if self._goes_by_number(tolerance):
            return alive > 0
        if (tolerance.allow_failed_pods or "implied-completion" not in self.annotations) and any(
            self._may_complete(name, roster) for name in self._completing_tasks
        ):
            return True
        return bool(tolerance.allow_failed_pods) and self._enough(
            {name: task.replicas - roster.count("failed", role=name) for name, task in self.tasks.items()}
        )
