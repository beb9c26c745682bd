"""The fields of a TrainJob, and of its runtime."""

from airflow_volcano.spec.parse.scalars import words
from airflow_volcano.spec.schema.core import (
    CLAIM,
    CONTAINER,
    EXIT_CODES,
    METADATA,
    NAMED,
    POD_TEMPLATE,
    SELECTOR,
)
from airflow_volcano.spec.schema.language import TEXT_MAP, each, fields, some
from airflow_volcano.spec.schema.shape import TOPOLOGY

#: A container's fields, by their names under `spec.trainer`.
TRAINER_FIELDS = {name: name for name in ("image", "command", "args", "env")} | {
    "resourcesPerNode": "resources"
}
#: The fields of its runtime's pods that a TrainJob may change.
PATCHABLE = words("""
    affinity containers imagePullSecrets initContainers nodeSelector schedulingGates securityContext
    serviceAccountName terminationGracePeriodSeconds tolerations volumes
""")
PATCHABLE_IN_CONTAINER = words("name env securityContext volumeMounts")

_JOB = some(
    """activeDeadlineSeconds:int backoffLimit:int completions:int parallelism:int ttlSecondsAfterFinished:int
    suspend:bool""",
    template=POD_TEMPLATE,
    selector=SELECTOR,
    podFailurePolicy=some(rules=[some(onExitCodes=EXIT_CODES)]),
)
_JOB_SET = some(
    metadata=METADATA,
    spec=some(
        "ttlSecondsAfterFinished:int suspend:bool",
        replicatedJobs=[
            some(
                "name groupName replicas:int", dependsOn=[NAMED], template=some(metadata=METADATA, spec=_JOB)
            )
        ],
        network=some("subdomain enableDNSHostnames:bool publishNotReadyAddresses:bool"),
        failurePolicy=some("maxRestarts:int", rules=[NAMED]),
        volumeClaimPolicies=[some(templates=[some(metadata=METADATA, spec=CLAIM)])],
    ),
)
_FRAMEWORK = some(
    "sshAuthMountPath numProcPerNode:either runLauncherAsNode:bool",
    elasticPolicy=some("maxNodes:int maxRestarts:int minNodes:int"),
    envInjection=some(targets=[some("jobName")]),
)
RUNTIME = some(
    spec=some(
        mlPolicy=some("numNodes:int", **each("flux mpi torch", _FRAMEWORK)),
        podGroupPolicy=some(volcano=some(networkTopology=TOPOLOGY)),
        template=_JOB_SET,
    )
)
SPEC = fields(
    "managedBy activeDeadlineSeconds:int suspend:bool",
    runtimeRef=fields("name kind apiGroup"),
    # Trainer 2.1 takes a word for numProcPerNode, as well as a number.
    trainer=fields(
        "numNodes:int numProcPerNode:either", **{name: CONTAINER[own] for name, own in TRAINER_FIELDS.items()}
    ),
    initializer=some(**each("dataset model", some("storageUri", env=CONTAINER["env"], secretRef=NAMED))),
    **each("labels annotations", TEXT_MAP),
    runtimePatches=[some("manager", trainingRuntimeSpec=some(template=_JOB_SET))],
    podTemplateOverrides=[some(targetJobs=[NAMED], **POD_TEMPLATE)],
)
