"""The objects that may come with a job of any kind."""

from __future__ import annotations

from dataclasses import dataclass

from airflow_volcano.spec import Obj
from airflow_volcano.spec.schema.core import CLAIM, METADATA, NAMED, POD, SERVICE
from airflow_volcano.spec.schema.language import TEXT_MAP, each, some


@dataclass(frozen=True)
class Companion:
    """A kind of object that a manifest may hold beside its job."""

    versions: tuple[str, ...]
    shape: Obj
    #: It goes with the job. Any other is created if missing and never deleted: it is shared, or holds data.
    owned: bool = False


_CORE, _RBAC = ("v1",), ("rbac.authorization.k8s.io/v1",)
_DEVICES = tuple(f"resource.k8s.io/{version}" for version in ("v1", "v1beta2", "v1beta1"))
_DATA = some("immutable:bool", **each("data binaryData stringData", TEXT_MAP))
_ACCOUNT = some("automountServiceAccountToken:bool", **each("imagePullSecrets secrets", [NAMED]))
_QUEUE = some(
    "parent priority:int weight:int reclaimable:bool",
    **each("capability deserved", TEXT_MAP),
    guarantee=some(resource=TEXT_MAP),
    extendClusters=[some("name weight:int")],
)
_DEVICE = some("name deviceClassName count:int adminAccess:bool", tolerations=POD["tolerations"])
_DEVICE_CLAIM = some(devices=some(requests=[some(exactly=_DEVICE, firstAvailable=[_DEVICE], **_DEVICE)]))
_COMPUTE_DOMAIN = some("numNodes:int", channel=some("allocationMode", resourceClaimTemplate=NAMED))

COMPANIONS = {
    "ConfigMap": Companion(_CORE, _DATA, owned=True),
    "Secret": Companion(_CORE, _DATA, owned=True),
    "Service": Companion(_CORE, some(spec=SERVICE), owned=True),
    "ServiceAccount": Companion(_CORE, _ACCOUNT, owned=True),
    "Role": Companion(_RBAC, some(rules=[some(resourceNames=[str])]), owned=True),
    "RoleBinding": Companion(_RBAC, some(roleRef=NAMED, subjects=[NAMED]), owned=True),
    "ResourceClaim": Companion(_DEVICES, some(spec=_DEVICE_CLAIM), owned=True),
    "ResourceClaimTemplate": Companion(
        _DEVICES, some(spec=some(metadata=METADATA, spec=_DEVICE_CLAIM)), owned=True
    ),
    "ComputeDomain": Companion(("resource.nvidia.com/v1beta1",), some(spec=_COMPUTE_DOMAIN), owned=True),
    "PersistentVolumeClaim": Companion(_CORE, some(spec=CLAIM)),
    "Queue": Companion(("scheduling.volcano.sh/v1beta1",), some(spec=_QUEUE)),
    "PriorityClass": Companion(("scheduling.k8s.io/v1",), some("description value:int globalDefault:bool")),
}
