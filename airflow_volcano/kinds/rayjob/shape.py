"""The fields of a RayJob."""

from airflow_volcano.spec.schema.core import CONTAINER, METADATA, POD_TEMPLATE, SELECTOR, SERVICE, VARIABLE
from airflow_volcano.spec.schema.language import TEXT_MAP, Keyed, MapOf, each, fields, some

_GROUP = fields(template=POD_TEMPLATE, resources=MapOf(str), **each("rayStartParams labels", TEXT_MAP))
_HEAD = fields(
    "serviceType enableIngress:bool",
    headService=some(metadata=METADATA, spec=SERVICE),
    ingressOptions=some("host path", tls=[some("secretName")]),
    **_GROUP,
)
_WORKERS = fields(
    """groupName replicas:int minReplicas:int maxReplicas:int numOfHosts:int idleTimeoutSeconds:int
    priority:int suspend:bool""",
    scaleStrategy=dict,
    **_GROUP,
)
_PEERS = [some(**each("namespaceSelector podSelector", SELECTOR))]
_TRAFFIC = some(
    "groupName",
    **each("ingressRules egressRules", [some(ports=[some("port:either")], **each("from to", _PEERS))]),
)
_CLUSTER = fields(
    "rayVersion managedBy enableInTreeAutoscaling:bool suspend:bool",
    headGroupSpec=_HEAD,
    workerGroupSpecs=Keyed(_WORKERS, "groupName"),
    headServiceAnnotations=TEXT_MAP,
    autoscalerOptions=some("version idleTimeoutSeconds:int", **CONTAINER),
    historyServerOptions=some(collectorOptions=CONTAINER),
    authOptions=some("mode secretName enableK8sTokenAuth:bool"),
    gcsFaultToleranceOptions=some(
        "externalStorageNamespace",
        **each("redisPassword redisUsername", VARIABLE),
        storage=some("claimName storageClassName subPath"),
    ),
    networkPolicy=some(head=_TRAFFIC, worker=_TRAFFIC, workerGroups=[_TRAFFIC]),
)
SPEC = fields(
    """entrypoint entrypointResources jobId managedBy runtimeEnvYAML submissionMode entrypointNumCpus:number
    entrypointNumGpus:number activeDeadlineSeconds:int backoffLimit:int preRunningDeadlineSeconds:int
    ttlSecondsAfterFinished:int shutdownAfterJobFinishes:bool suspend:bool""",
    metadata=MapOf(str),
    clusterSelector=TEXT_MAP,
    submitterConfig=some("backoffLimit:int"),
    deletionStrategy=dict,
    submitterPodTemplate=POD_TEMPLATE,
    rayClusterSpec=_CLUSTER,
)
