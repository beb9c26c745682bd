"""From a manifest to a checked SparkApplication, with a pod template for the driver and for the executors."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator

from airflow_volcano.kinds.spark.sizes import (
    EXECUTOR,
    ROLES,
    container_name,
    size_problems,
    total,
    work_container,
)
from airflow_volcano.spec import Obj
from airflow_volcano.spec.bundle import Bundle
from airflow_volcano.spec.compose import GROUP_ANNOTATION, overridden, shaped, tag
from airflow_volcano.spec.identity import CONTAINERS, HELPERS
from airflow_volcano.spec.pods import checks as pod_checks
from airflow_volcano.spec.quoting import quoted
from airflow_volcano.spec.request import JobRequest, Placement
from airflow_volcano.spec.schema.core import CONTAINER, POD, POD_TEMPLATE
from airflow_volcano.spec.schema.language import TEXT_MAP, WORDS, MapOf, each, fields, some
from airflow_volcano.spec.schema.shape import Findings, raise_for

API_VERSION, KIND = "sparkoperator.k8s.io/v1beta2", "SparkApplication"
_ROLE = some(
    """coreLimit coreRequest image javaOptions memory memoryLimit memoryOverhead podName priorityClassName
    schedulerName serviceAccount cores:int instances:int terminationGracePeriodSeconds:int
    deleteOnTermination:bool hostNetwork:bool shareProcessNamespace:bool""",
    template=POD_TEMPLATE,
    gpu=fields("name quantity:int"),
    sidecars=POD["containers"],
    podSecurityContext=POD["securityContext"],
    **each("annotations envVars labels nodeSelector serviceAnnotations serviceLabels", TEXT_MAP),
    **{name: POD[name] for name in ("affinity", "initContainers", "tolerations")},
    **{name: CONTAINER[name] for name in ("env", "envFrom", "securityContext", "volumeMounts")},
)
SPEC = fields(
    """type mode image imagePullPolicy mainApplicationFile mainClass sparkVersion pythonVersion proxyUser
    batchScheduler hadoopConfigMap sparkConfigMap memoryOverheadFactor failureRetries:int retryInterval:int
    timeToLiveSeconds:int suspend:bool""",
    arguments=WORDS,
    imagePullSecrets=[str],
    nodeSelector=TEXT_MAP,
    volumes=POD["volumes"],
    batchSchedulerOptions=fields("queue priorityClassName", resources=TEXT_MAP),
    restartPolicy=fields(
        """type onFailureRetries:int onFailureRetryInterval:int onSubmissionFailureRetries:int
        onSubmissionFailureRetryInterval:int"""
    ),
    dynamicAllocation=some(
        """enabled:bool initialExecutors:int minExecutors:int maxExecutors:int shuffleTrackingEnabled:bool
        shuffleTrackingTimeout:int"""
    ),
    driverIngressOptions=[dict],
    **each("deps monitoring sparkUIOptions", dict),
    **each("hadoopConf sparkConf", MapOf(str)),
    **each("driver executor", _ROLE),
)


def compose(request: JobRequest) -> Bundle:
    """The job that `request` describes, not yet named. Raises `SpecError` with all that is wrong."""
    findings = Findings()
    placement = Placement.of(request, findings)
    bundle = Bundle.of(request.documents or (), (API_VERSION,), KIND, SPEC)
    job = shaped(bundle.job, SPEC, findings)
    for holder in (job, *_ensure_templates(job["spec"])):
        tag(holder, placement.metadata)
    job["spec"].setdefault("batchSchedulerOptions", {}).update(placement.spec)
    job = overridden(job, request.overrides, SPEC, findings)
    spec = job["spec"]
    _ensure_templates(spec)
    findings.problems.extend(_problems(spec))
    raise_for(findings)

    # Without a mode the operator makes no PodGroup, unless its webhook is on.
    spec |= {"batchScheduler": "volcano", "mode": "cluster"}
    options = spec.setdefault("batchSchedulerOptions", {})
    if request.default_queue and not options.get("queue"):
        options["queue"] = request.default_queue
    if not options.get("resources"):
        # The operator's own sum leaves out GPUs and the driver's coreRequest, and misreads Java's 4g.
        options["resources"] = total(spec)
        needed = ", ".join(f"{resource} {amount}" for resource, amount in options["resources"].items())
        findings.notes.append(f"The queue must have room for the driver and its executors: using {needed}.")
    for role in ROLES:
        pod = spec[role]["template"]["spec"]
        pod["schedulerName"] = "volcano"
        if options.get("priorityClassName"):
            pod.setdefault("priorityClassName", options["priorityClassName"])
        # The webhook would put this in place of the template's, where a recovery names the nodes to avoid.
        if "affinity" in spec[role]:
            pod["affinity"] = spec[role].pop("affinity")
    derived = (r"NAME-(?:driver|ui-svc)(?![\w-])",)
    return Bundle(job, bundle.companions, tuple(dict.fromkeys(findings.notes)), derived_names=derived)


def pod_templates(job: Obj) -> list[Obj]:
    return [job["spec"][role]["template"] for role in ROLES]


def change_pod(spec: Obj, role: str, change: Callable[[Obj], None]) -> None:
    """A role's image, account and node selector win over its template's, so those are shown and changed."""
    own, conf = spec[role], spec.get("sparkConf", {})
    template = own["template"]
    image = own.get("image") or spec.get("image") or conf.get("spark.kubernetes.container.image")
    if image:
        work_container(template["spec"]["containers"], role)["image"] = image
    if account := own.get("serviceAccount"):
        template["spec"]["serviceAccountName"] = account
    if selector := spec.pop("nodeSelector", {}):
        for each_role in ROLES:
            spec[each_role]["nodeSelector"] = selector | spec[each_role].get("nodeSelector", {})
    if selector := own.get("nodeSelector"):
        template["spec"]["nodeSelector"] = template["spec"].get("nodeSelector", {}) | selector

    change(template)

    pod = template["spec"]
    if (changed := work_container(pod["containers"], role).get("image")) not in (image, None):
        own["image"] = changed
    if account := pod.get("serviceAccountName"):
        own["serviceAccount"] = account
    if selector:
        own["nodeSelector"] = pod.get("nodeSelector", {})


def name_the_work(job: Obj) -> None:
    """The operator heeds no container but Spark's own."""
    for role, template in zip(ROLES, pod_templates(job), strict=True):
        containers = template["spec"]["containers"]
        work = work_container(containers, role)["name"]
        helpers = ",".join(each["name"] for each in containers if each["name"] != work)
        tag(template, {"annotations": {CONTAINERS: work} | ({HELPERS: helpers} if helpers else {})})


def _ensure_templates(spec: Obj) -> list[Obj]:
    """Spark builds its pods on these, and the operator's webhook then adds the rest of the manifest."""
    templates = [spec.setdefault(role, {}).setdefault("template", {}) for role in ROLES]
    for role, template in zip(ROLES, templates, strict=True):
        pod = template.setdefault("spec", {})
        pod["containers"] = pod.get("containers") or [{}]
        pod["containers"][0].setdefault("name", container_name(role))
    return templates


def _problems(spec: Obj) -> Iterator[str]:
    for field in ("type", "sparkVersion", "mainApplicationFile"):
        if field not in spec:
            yield f"spec.{field}: is missing"
    yield from pod_checks.one_of("spec.type", spec.get("type"), ("Java", "Python", "R", "Scala"))
    if re.match(r"v?[012]\.", spec.get("sparkVersion", "")):
        yield "spec.sparkVersion: must be 3.0 or later, since older versions take no pod templates"
    if (mode := spec.get("mode") or "cluster") != "cluster":
        yield f"spec.mode: must be cluster, since in mode {quoted(mode)} the driver has no pod in the queue"
    if (scheduler := spec.get("batchScheduler") or "volcano") != "volcano":
        yield f"spec.batchScheduler: with {quoted(scheduler)} the job is in no Volcano queue; leave it out"
    if (restarts := spec.get("restartPolicy", {}).get("type")) == "Always":
        yield "spec.restartPolicy.type: with Always the job would never end; use Never or OnFailure"
    else:
        yield from pod_checks.one_of("spec.restartPolicy.type", restarts, ("Never", "OnFailure"))
    options, path = spec.get("batchSchedulerOptions", {}), "spec.batchSchedulerOptions"
    yield from pod_checks.queue(f"{path}.queue", options.get("queue") or None)
    yield from pod_checks.object_name(f"{path}.priorityClassName", options.get("priorityClassName") or None)
    yield from pod_checks.at_least("spec.executor", spec[EXECUTOR], instances=0)
    yield from size_problems(spec)
    for role in ROLES:
        if (key := f"spark.kubernetes.{role}.podTemplateFile") in spec.get("sparkConf", {}):
            yield (
                f"spec.sparkConf.{key}: would be ignored, because the provider labels the pods through "
                f"spec.{role}.template, which replaces that file. Put the file's content there"
            )
        template = spec[role]["template"]
        yield from pod_checks.metadata(f"spec.{role}", spec[role])
        yield from pod_checks.metadata(f"spec.{role}.template.metadata", template.get("metadata", {}))
        if GROUP_ANNOTATION in spec[role].get("annotations", {}):
            yield f"spec.{role}.annotations: with {GROUP_ANNOTATION} the job gets no PodGroup; remove it"
        if not all(container.get("name") for container in template["spec"]["containers"]):
            yield f"spec.{role}.template.spec.containers: each needs a name"
