"""Every kind of job that the engine can run, by its `kind`."""

from airflow_volcano.workloads.job import Job
from airflow_volcano.workloads.rayjob import RayJob
from airflow_volcano.workloads.trainjob import TrainJob
from airflow_volcano.workloads.vcjob import VcJob

KINDS: dict[str, type[Job]] = {kind.kind: kind for kind in (VcJob, RayJob, TrainJob)}
