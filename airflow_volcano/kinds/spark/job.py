"""A SparkApplication: a driver whose end is the job's, and the executors that it starts and replaces."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, ClassVar

from airflow_volcano.kinds.delegated import COMPLETED, DelegatedJob
from airflow_volcano.kinds.job import Change, Tolerance, Verdict
from airflow_volcano.kinds.pods import Pod, seconds
from airflow_volcano.kinds.roster import Member, Roster
from airflow_volcano.kinds.spark import manifest, sizes
from airflow_volcano.kinds.spark.sizes import DRIVER, ROLES
from airflow_volcano.spec import Obj
from airflow_volcano.spec.bundle import Bundle
from airflow_volcano.spec.names import MAX_NAME
from airflow_volcano.spec.request import Cluster, JobRequest, refuse_arguments

MOST_LINES = 15
#: In what spark-submit prints: a stack's frames, routine lines, and all before the API server's own words.
_NOISE = re.compile(r"^(?:\t.*|\S+ \S+ (?:INFO|WARN) .*|.*Failure executing: .*?\. Message: )", re.MULTILINE)
_SWITCH = (
    "Have the Spark operator run with --enable-batch-scheduler=true, "
    "which is controller.batchScheduler.enable=true in its Helm chart."
)


@dataclass(frozen=True, slots=True, kw_only=True)
class SparkApplication(DelegatedJob):
    """A SparkApplication as it was last seen."""

    api_version: ClassVar[str] = manifest.API_VERSION
    kind: ClassVar[str] = manifest.KIND
    short_name: ClassVar[str] = "sparkapp"
    product: ClassVar[str] = "Kubeflow's Spark Operator"
    pod_label: ClassVar[str] = "sparkoperator.k8s.io/app-name"
    role_label: ClassVar[str] = "spark-role"
    fails_with_deleted_pod: ClassVar[bool] = True
    # After a conflicting write the operator runs spark-submit again, which fails on its own driver.
    submitting_phases: ClassVar[tuple[str, ...]] = ("Pending", "PendingRerun", "SubmissionFailed", "Resuming")

    #: The name of the driver's pod.
    driver: str
    message: str
    #: When the operator last ran spark-submit.
    submitted_at: float

    @classmethod
    def compose(cls, request: JobRequest, cluster: Cluster | None) -> Bundle:
        unused = ("framework", "min_available", "allow_failed_pods", "network_topology", "result_file")
        refuse_arguments(request, cls.kind, *unused)
        return manifest.compose(request)

    pod_templates = staticmethod(manifest.pod_templates)

    @classmethod
    def change_pods(cls, bundle: Bundle, change: Callable[[Obj], None], author: str) -> None:
        for role in ROLES:
            manifest.change_pod(bundle.job["spec"], role, change)

    @staticmethod
    def name_room(job: Obj) -> int:
        return MAX_NAME - len("-driver")

    @staticmethod
    def finalize(job: Obj, *, short_lived: bool) -> None:
        manifest.name_the_work(job)

    @classmethod
    def variable_lists(cls, bundle: Bundle) -> Iterator[tuple[list[Obj], Collection[str]]]:
        for role in (bundle.job["spec"][name] for name in ROLES):
            own = {*role.get("envVars", ()), *(variable.get("name") for variable in role.get("env", ()))}
            for container in role["template"]["spec"]["containers"]:
                yield container.setdefault("env", []), own

    @classmethod
    def of(cls, raw: Mapping[str, Any]) -> SparkApplication:
        spec, status = raw.get("spec") or {}, raw.get("status") or {}
        state = status.get("applicationState") or {}
        phase = (state.get("state") or "PENDING").title().replace("_", "")
        if spec.get("suspend") and phase not in ("Completed", "Failed", "Suspended"):
            phase = "Suspending"
        retries = (spec.get("restartPolicy") or {}).get("type", "Never") != "Never"
        return cls(
            **cls.metadata(raw),
            phase=phase,
            at_rest=phase in ("Completed", "Failed", "Suspended"),
            suspended=phase == "Suspended",
            restarting=phase in ("PendingRerun", "Invalidating") or (retries and phase == "Failing"),
            may_restart=retries,
            failing=not retries and phase in ("Failing", "SubmissionFailed"),
            queue=(spec.get("batchSchedulerOptions") or {}).get("queue") or "default",
            roles=sizes.plans(spec),
            restarts=max((status.get("executionAttempts") or 0) - 1, 0),
            driver=(status.get("driverInfo") or {}).get("podName", ""),
            message=state.get("errorMessage", ""),
            submitted_at=seconds(status.get("lastSubmissionAttemptTime")) or 0,
        )

    @classmethod
    def read_pod(cls, raw: Mapping[str, Any]) -> Pod:
        pod = Pod.of(raw, cls.role_label)
        return replace(pod, index=0) if pod.role == DRIVER else replace(pod, expendable=True)

    @property
    def group_names(self) -> tuple[str, ...]:
        return (f"spark-{self.name}-pg",)

    @property
    def missing_pods_advice(self) -> str:
        if self.phase == "SubmissionFailed":
            return "spark-submit failed, and the operator may try it again. The job's status has the error."
        return "The Spark operator runs spark-submit, which takes a while. If this lasts, read its log."

    def is_logged(self, pod: Pod) -> bool:
        return pod.role == DRIVER

    def lacks_pods(self, roster: Roster) -> bool:
        return not roster.members

    def needs(self, member: Member, roster: Roster, tolerance: Tolerance) -> bool:
        """Spark does without an executor. The operator takes any exit code of 0 for the driver's success."""
        return member.pod.role == DRIVER and (member.pod.deleted_at or math.inf) > self.submitted_at

    def missing_pods(self, roster: Roster) -> list[Pod]:
        seen = self.noted_verdict or not self.driver or self.driver in roster.members
        return [] if seen else [Pod(self.driver, "", role=DRIVER)]

    def destination(self) -> SparkApplication | None:
        stopped = replace(self, phase="Suspended", at_rest=True, suspended=True)
        return stopped if self.phase == "Suspending" else None

    def stop(self, *, succeeded: bool) -> Change:
        return self.stop_with({"suspend": True}, succeeded=succeeded)

    def judge_status(self, roster: Roster, tolerance: Tolerance) -> Verdict | None:
        if verdict := self.noted_verdict:
            return verdict
        driver = roster.members.get(self.driver)
        if self.phase == "Completed":
            return COMPLETED
        if self.phase == "Failed":
            return self._failure(driver)
        if self.phase in ("Suspending", "Suspended"):
            return self.judge_suspended(tolerance)
        # The operator looks at a pod only when its phase changes, and a sidecar keeps that as it is.
        if driver and driver.lingering and not driver.lost:
            if driver.fate == "succeeded":
                return COMPLETED
            if not self.may_restart:
                return self._failure(driver)
        return self.judge_gang(driver.pod if driver else None, _SWITCH)

    def _failure(self, driver: Member | None) -> Verdict:
        if driver and driver.fate in ("failed", "killed"):
            return Verdict(False, "job-failed", "failed")
        if self.message == "driver pod not found":
            return Verdict(False, "pod-deleted", "lost its driver", account=(f"Pod {self.driver} is gone.",))
        lines = list(dict.fromkeys(filter(str.strip, _NOISE.sub("", self.message).splitlines())))
        account = ("The Spark operator says:", *(f"  | {line}" for line in lines[-MOST_LINES:]))
        if driver is None and self.message.startswith("failed"):
            remedy = "Correct the manifest, or have the operator's rights checked."
            return Verdict(False, "submission-failed", "could not be submitted", remedy, account)
        return Verdict(False, "job-failed", "failed", account=account)
