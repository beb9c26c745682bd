"""The fields of a Job of Kubernetes."""

from airflow_volcano.spec.schema.core import POD_TEMPLATE
from airflow_volcano.spec.schema.language import TEXT_MAP, fields, some

_FAILURE_RULE = fields(
    "action",
    onExitCodes=fields("containerName operator", values=[int]),
    onPodConditions=[fields("type status")],
)
JOB_SPEC = fields(
    """completionMode managedBy podReplacementPolicy activeDeadlineSeconds:int backoffLimit:int
    backoffLimitPerIndex:int completions:int maxFailedIndexes:int parallelism:int ttlSecondsAfterFinished:int
    manualSelector:bool suspend:bool""",
    podFailurePolicy=fields(rules=[_FAILURE_RULE]),
    successPolicy=fields(rules=[fields("succeededIndexes succeededCount:int")]),
    selector=some(matchLabels=TEXT_MAP),
    template=POD_TEMPLATE,
)
