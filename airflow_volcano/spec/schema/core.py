"""The fields of Kubernetes' own objects: pods, and what comes with them."""

from airflow_volcano.spec.schema.language import TEXT_MAP, WORDS, Blank, Keyed, MapOf, each, fields, some

METADATA = fields(
    "name generateName namespace creationTimestamp",
    labels=TEXT_MAP,
    annotations=TEXT_MAP,
    finalizers=[str],
    ownerReferences=[some("name")],
)
NAMED = some("name namespace")
_PAIRS = [some("name value")]
_EXPRESSIONS = [some("key", values=[str])]
SELECTOR = some(matchLabels=TEXT_MAP, matchExpressions=_EXPRESSIONS, matchFields=_EXPRESSIONS)
RESOURCES = fields(requests=TEXT_MAP, limits=TEXT_MAP, claims=[some("name request")])
CLAIM = some(
    "storageClassName volumeAttributesClassName volumeName",
    resources=RESOURCES,
    selector=SELECTOR,
    **each("dataSource dataSourceRef", NAMED),
)
SERVICE = some(
    "externalName healthCheckNodePort:int allocateLoadBalancerNodePorts:bool publishNotReadyAddresses:bool",
    selector=TEXT_MAP,
    ports=Keyed(some("name nodePort:int port:int targetPort:either"), "port"),
    sessionAffinityConfig=some(clientIP=some("timeoutSeconds:int")),
)
EXIT_CODES = some("containerName", values=[int])

_KEY_REF = fields("name key optional:bool")
_OWN_FIELD = some(fieldRef=some("fieldPath"), resourceFieldRef=some("containerName divisor"))
VARIABLE = fields(
    "name value",
    valueFrom=fields(
        **each("configMapKeyRef secretKeyRef", _KEY_REF),
        fileKeyRef=some("key path volumeName optional:bool"),
        **_OWN_FIELD,
    ),
)
_PROBE = some(
    """failureThreshold:int initialDelaySeconds:int periodSeconds:int successThreshold:int timeoutSeconds:int
    terminationGracePeriodSeconds:int""",
    exec=some(command=WORDS),
    sleep=some("seconds:int"),
    **each("grpc httpGet tcpSocket", some("host path service port:either", httpHeaders=_PAIRS)),
)
_SECURITY = some(
    """fsGroup:int runAsGroup:int runAsUser:int runAsNonRoot:bool allowPrivilegeEscalation:bool
    privileged:bool readOnlyRootFilesystem:bool""",
    supplementalGroups=[int],
    sysctls=_PAIRS,
    seLinuxOptions=some("level role type user"),
    windowsOptions=some("gmsaCredentialSpecName runAsUserName hostProcess:bool"),
)
CONTAINER = fields(
    """name image imagePullPolicy restartPolicy terminationMessagePath terminationMessagePolicy workingDir
    stdin:bool stdinOnce:bool tty:bool""",
    command=WORDS,
    args=WORDS,
    env=Keyed(VARIABLE, "name", one_source=True, repeats=True),
    envFrom=[fields("prefix", configMapRef=_KEY_REF, secretRef=_KEY_REF)],
    ports=Keyed(fields("hostIP name protocol containerPort:int hostPort:int"), "containerPort"),
    resources=RESOURCES,
    volumeMounts=Keyed(
        fields("name mountPath mountPropagation recursiveReadOnly subPath subPathExpr readOnly:bool"),
        "mountPath",
    ),
    lifecycle=some(postStart=_PROBE, preStop=_PROBE),
    **each("livenessProbe readinessProbe startupProbe", _PROBE),
    securityContext=_SECURITY,
    resizePolicy=[some("resourceName")],
    restartPolicyRules=[some(exitCodes=EXIT_CODES)],
    volumeDevices=[some("name devicePath")],
)

_FILES = [some("key path mode:octal", **_OWN_FIELD)]
_PROJECTION = some(
    """name audience path signerName certificateChainPath credentialBundlePath keyPath optional:bool
    expirationSeconds:int maxExpirationSeconds:int""",
    items=_FILES,
    labelSelector=SELECTOR,
    userAnnotations=MapOf(str),
)
_SOURCES = "clusterTrustBundle configMap downwardAPI podCertificate secret serviceAccountToken"
#: The drivers differ in which of these they have, but not in their types.
_STORAGE = some(
    """datasetName diskName image initiatorName path pdName pool reference revision secretName server
    shareName storagePolicyName user volumeID volumeName volumePath lun:int partition:int readOnly:bool""",
    **each("options volumeAttributes", TEXT_MAP),
    **each("secretRef nodePublishSecretRef", NAMED),
)
_DRIVERS = """awsElasticBlockStore azureDisk azureFile cephfs cinder csi fc flexVolume flocker gitRepo
    gcePersistentDisk glusterfs image iscsi nfs portworxVolume quobyte rbd scaleIO storageos vsphereVolume"""
_VOLUME = fields(
    "name",
    emptyDir=Blank(fields("medium sizeLimit"), {}),
    hostPath=fields("path type"),
    persistentVolumeClaim=fields("claimName readOnly:bool"),
    configMap=fields("name defaultMode:octal optional:bool", items=_FILES),
    secret=fields("secretName defaultMode:octal optional:bool", items=_FILES),
    downwardAPI=some("defaultMode:octal", items=_FILES),
    projected=some("defaultMode:octal", sources=[some(**each(_SOURCES, _PROJECTION))]),
    ephemeral=some(volumeClaimTemplate=some(metadata=METADATA, spec=CLAIM)),
    **each(_DRIVERS, _STORAGE),
)

_POD_TERM = some(
    "topologyKey",
    **each("labelSelector namespaceSelector", SELECTOR),
    **each("namespaces matchLabelKeys mismatchLabelKeys", [str]),
)
_POD_AFFINITY = some(
    requiredDuringSchedulingIgnoredDuringExecution=[_POD_TERM],
    preferredDuringSchedulingIgnoredDuringExecution=[some("weight:int", podAffinityTerm=_POD_TERM)],
)
_NODE_AFFINITY = some(
    requiredDuringSchedulingIgnoredDuringExecution=some(nodeSelectorTerms=[SELECTOR]),
    preferredDuringSchedulingIgnoredDuringExecution=[some("weight:int", preference=SELECTOR)],
)
POD = fields(
    """dnsPolicy hostname hostnameOverride nodeName preemptionPolicy priorityClassName restartPolicy
    runtimeClassName schedulerName serviceAccount serviceAccountName subdomain activeDeadlineSeconds:int
    priority:int terminationGracePeriodSeconds:int automountServiceAccountToken:bool enableServiceLinks:bool
    hostIPC:bool hostNetwork:bool hostPID:bool hostUsers:bool setHostnameAsFQDN:bool
    shareProcessNamespace:bool""",
    **each("containers initContainers", Keyed(CONTAINER, "name")),
    volumes=Keyed(_VOLUME, "name", one_source=True),
    resources=RESOURCES,
    **each("nodeSelector overhead", TEXT_MAP),
    imagePullSecrets=Keyed(fields("name"), "name"),
    tolerations=[fields("key operator value effect tolerationSeconds:int")],
    affinity=fields(nodeAffinity=_NODE_AFFINITY, podAffinity=_POD_AFFINITY, podAntiAffinity=_POD_AFFINITY),
    securityContext=_SECURITY,
    dnsConfig=some(options=_PAIRS, searches=[str]),
    **each("os schedulingGroup workloadRef", some("name podGroup podGroupName podGroupReplicaKey")),
    hostAliases=[some("ip", hostnames=[str])],
    **each("readinessGates schedulingGates", [NAMED]),
    resourceClaims=Keyed(some("name resourceClaimName resourceClaimTemplateName"), "name"),
    topologySpreadConstraints=[some("maxSkew:int minDomains:int", **_POD_TERM)],
)
POD_TEMPLATE = fields(metadata=METADATA, spec=POD)
#: For the arguments that describe a pod, which may be any of its levels.
POD_PARTS = METADATA | CONTAINER | POD | POD_TEMPLATE
