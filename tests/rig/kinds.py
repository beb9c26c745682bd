"""Each kind of job, set up to run a shell script as a gang of two.

The controllers are scripted, except with `--cluster=kubeconfig`. There a kind runs against the cluster's own
controller if its variable is set, to a JSON object of extra arguments for the operator:

    REAL_TRAINJOB='{}' REAL_RAYJOB='{"image": "rayproject/ray:2.61.0"}' pytest --cluster=kubeconfig ...

The kinds of `manifests` have no scripted controller, and run only in that way. If the extra arguments ask
for more CPU, set REAL_ROOM to what one job then needs.
"""

import json
import os
import shlex
from contextlib import contextmanager, nullcontext

import pytest

from airflow_volcano.spec.parse.merge import merge
from tests.rig import manifests
from tests.rig.cluster import Refused, fresh_name
from tests.rig.controllers import KubeRay, Trainer

CPU = {"requests": {"cpu": "50m"}}
#: Room for one job of any kind. KubeRay adds a submitter, and 200m for a worker's init container.
ROOM = {"cpu": os.environ.get("REAL_ROOM", "300m")}
QUICK = {"spec": {"terminationGracePeriodSeconds": 2}}
#: Those of `manifests` whose controller this run has.
REAL = [name for name in manifests.BY_NAME if os.environ.get(f"REAL_{name.upper()}")]


def runtime(name="plain", kind="ClusterTrainingRuntime", pod=(), **spec):
    """A runtime that has Volcano's switches on, and gives up at the first failed pod."""
    container = {"name": "node", "image": "busybox:1.36"}
    pod = {"schedulerName": "volcano", "restartPolicy": "Never", "containers": [container], **dict(pod)}
    job = {
        "metadata": {"labels": {"trainer.kubeflow.org/trainjob-ancestor-step": "trainer"}},
        "spec": {"backoffLimit": 0, "template": {"spec": {**QUICK["spec"], **pod}}},
    }
    own = {
        "mlPolicy": {"numNodes": 1},
        "podGroupPolicy": {"volcano": {}},
        "template": {"spec": {"replicatedJobs": [{"name": "node", "template": job}]}},
    }
    header = {"apiVersion": "trainer.kubeflow.org/v1alpha1", "kind": kind, "metadata": {"name": name}}
    return {**header, "spec": merge(own, spec)}


def needs(cluster, plural):
    try:
        cluster.list(plural)
    except Refused:
        pytest.skip(f"NOT TESTED: this cluster has no CRD for {plural}")


@contextmanager
def installed(cluster, **options):
    """A ClusterTrainingRuntime in the cluster, by its name."""
    needs(cluster, "trainjobs")
    name = fresh_name("runtime")
    cluster.create(runtime(name, **options))
    try:
        yield name
    finally:
        cluster.delete("clustertrainingruntimes", name)


class Kind:
    def __init__(self, operator, plural, arguments, controller=None):
        self._operator, self.plural, self._arguments, self.controller = (
            operator,
            plural,
            arguments,
            controller,
        )

    def start(self, script, ti=(), **arguments):
        import airflow_volcano
        from tests.rig.tasks import Try

        operator = getattr(airflow_volcano, self._operator)
        return Try(operator(task_id="job", **{**self._arguments(script), **arguments}), **dict(ti))


class ManifestKind(Kind):
    """Takes the arguments that describe a pod as the other kinds do, and writes them into its manifest."""

    def __init__(self, name, extra):
        super().__init__("VolcanoJobOperator", f"{name}s", lambda script: extra)
        self._build = manifests.BY_NAME[name]

    def start(self, script, ti=(), env_vars=(), pod_template=(), spec=(), **arguments):
        manifest = self._build(script, pod=pod_template, env=env_vars, **dict(spec))
        return super().start(script, ti, manifest=manifest, **arguments)


def let_pods_make_pods(cluster, namespace):
    """A Spark driver creates its executors, and their settings."""
    header = {"apiVersion": "rbac.authorization.k8s.io/v1", "metadata": {"name": "spark"}}
    resources = ["pods", "configmaps", "services", "persistentvolumeclaims"]
    rules = [{"apiGroups": [""], "resources": resources, "verbs": ["*"]}]
    cluster.create({**header, "kind": "Role", "rules": rules}, namespace)
    role = {"apiGroup": "rbac.authorization.k8s.io", "kind": "Role", "name": "spark"}
    subjects = [{"kind": "ServiceAccount", "name": "default"}]
    cluster.create({**header, "kind": "RoleBinding", "roleRef": role, "subjects": subjects}, namespace)


@contextmanager
def running(name, cluster, namespace):
    """The `Kind` called vcjob, shards, rayjob, rayjob-1.5 or trainjob, or one of `REAL`."""
    shared = {"image": "busybox:1.36", "container_resources": CPU}
    if name == "vcjob":
        own = {**shared, "replicas": 2, "pod_template": QUICK}
        yield Kind("VolcanoJobOperator", "jobs", lambda script: {**own, "cmds": ["sh", "-c", script]})
        return
    if name == "shards":
        own = {**shared, "completions": 2, "pod_template": QUICK}
        yield Kind("VolcanoJobOperator", "batchjobs", lambda script: {**own, "cmds": ["sh", "-c", script]})
        return
    real = cluster.tier == "kubeconfig"
    if real:
        if not (extra := os.environ.get(variable := f"REAL_{name.upper()}")):
            pytest.skip(f"NOT TESTED AGAINST A REAL CONTROLLER: ${variable} is not set")
        shared |= json.loads(extra)
    if name in manifests.BY_NAME:
        if not real:
            pytest.skip(f"NOT TESTED: {name} needs --cluster=kubeconfig")
        if name == "sparkapplication":
            let_pods_make_pods(cluster, namespace)
        yield ManifestKind(name, json.loads(extra))
    elif name == "trainjob":
        scripted = nullcontext() if real else Trainer(cluster, namespace)
        with installed(cluster) as plain, scripted as controller:
            own = {"runtime": plain, "num_nodes": 2, **shared}
            arguments = lambda script: {**own, "cmds": ["sh", "-c", script]}  # noqa: E731
            yield Kind("VolcanoTrainJobOperator", "trainjobs", arguments, controller)
    else:
        needs(cluster, "rayjobs")
        with (
            nullcontext()
            if real
            else KubeRay(cluster, namespace, releases_quota=name == "rayjob") as controller
        ):
            small = {"containers": [{"name": "ray-job-submitter", "resources": CPU}]}
            overrides = {"spec": {"submitterPodTemplate": {"spec": small}}}
            own = {"workers": 1, "pod_template": QUICK, "overrides": overrides, **shared}
            arguments = lambda script: {**own, "entrypoint": f"sh -c {shlex.quote(script)}"}  # noqa: E731
            yield Kind("VolcanoRayJobOperator", "rayjobs", arguments, controller)
