"""Which Volcano jobs can start again in place, and what they need for that."""

from __future__ import annotations

from airflow_volcano.kinds.vcjob.build import ending_policies
from airflow_volcano.spec import Obj
from airflow_volcano.spec.compose import is_volcano
from airflow_volcano.spec.identity import ROUNDS


def leave_faults_to_runners(job: Obj, *, is_built: bool) -> str:
    """With no policy, Volcano makes a deleted pod again, under its name and in the same PodGroup."""
    spec, tasks = job["spec"], job["spec"]["tasks"]
    has_ours = is_built and spec.get("policies") == ending_policies()
    size = sum(task["replicas"] for task in tasks)
    if (spec.get("policies") and not has_ours) or any(task.get("policies") for task in tasks):
        return "the job has policies of its own"
    least = spec.get("minAvailable") or sum(task.get("minAvailable", task["replicas"]) for task in tasks)
    if least < size or "minSuccess" in spec or any("dependsOn" in task for task in tasks):
        return "its pods need not all start together, or not all succeed"
    pods = [task["template"]["spec"] for task in tasks]
    if not all(is_volcano(holder.get("schedulerName") or "volcano") for holder in (spec, *pods)):
        return "Volcano does not schedule its pods"
    if any(pod["restartPolicy"] != "Never" for pod in pods):
        return "its restartPolicy is not Never"
    spec.pop("policies", None)
    job["metadata"]["annotations"][ROUNDS] = "job-terminated" if has_ours else "dead-rank"
    return ""
