"""The fields of a Volcano job."""

from airflow_volcano.spec.bundle import job_shape
from airflow_volcano.spec.schema.core import CLAIM, POD_TEMPLATE
from airflow_volcano.spec.schema.language import Blank, Keyed, MapOf, fields
from airflow_volcano.spec.schema.shape import TOPOLOGY

_POLICY = fields("action event timeout exitCode:int", events=[str])
_TASK = fields(
    "name topologyPolicy replicas:int minAvailable:int maxRetry:int",
    template=POD_TEMPLATE,
    policies=[_POLICY],
    dependsOn=fields("iteration", name=[str]),
    partitionPolicy=fields(
        "minPartitions:int partitionSize:int totalPartitions:int", networkTopology=TOPOLOGY
    ),
)
JOB_SPEC = fields(
    """priorityClassName runningEstimate schedulerName maxRetry:int minAvailable:int minSuccess:int
    ttlSecondsAfterFinished:int""",
    queue=Blank(str, ""),
    tasks=Keyed(_TASK, "name"),
    plugins=MapOf(Blank([str], [])),
    policies=[_POLICY],
    networkTopology=TOPOLOGY,
    volumes=Keyed(fields("mountPath volumeClaimName", volumeClaim=CLAIM), "mountPath", one_source=True),
)
JOB = job_shape(JOB_SPEC)
