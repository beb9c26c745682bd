"""Scripted KubeRay and Kubeflow Trainer: API clients that write what the real ones write.

They make the PodGroup, the pods and the status, and Volcano or its stand-in does the rest. A ConfigMap
owns the pods in place of a RayCluster or a JobSet. No Ray runs: the submitter runs the entrypoint itself.
"""

import copy
import threading
from contextlib import suppress
from datetime import datetime, timezone

from airflow_volcano.spec.parse.merge import merge
from airflow_volcano.spec.pods.requests import pod_requests
from tests.rig.cluster import Refused

GROUP_NAME = "scheduling.k8s.io/group-name"


class Controller(threading.Thread):
    def __init__(self, cluster, namespace):
        super().__init__(daemon=True)
        self.cluster, self.namespace = cluster, namespace
        #: False is a controller whose Volcano switch is off.
        self.volcano = True
        self._over, self._error = threading.Event(), None

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self._over.set()
        self.join()
        for job in self.cluster.list(self.plural, self.namespace):
            with suppress(Refused):
                self.patch(job, {"metadata": {"finalizers": None}})
        if self._error:
            raise self._error

    def run(self):
        while not self._over.wait(0.15):
            try:
                for job in self.cluster.list(self.plural, self.namespace):
                    self.reconcile(job, job["metadata"]["name"], job["spec"], job.get("status", {}))
            except Exception as error:
                # The job went, or changed, in mid-round.
                if not (isinstance(error, Refused) and error.status in (404, 409)):
                    self._error = error

    def patch(self, job, body, subresource=None):
        self.cluster.patch(self.plural, job["metadata"]["name"], self.namespace, body, subresource)

    def report(self, job, **status):
        unchanged = {"resourceVersion": job["metadata"]["resourceVersion"]}
        self.patch(job, {"metadata": unchanged, "status": status}, "status")

    def create(self, owner, api_version, kind, metadata, **body):
        reference = {key: owner[key] for key in ("apiVersion", "kind")}
        reference |= {key: owner["metadata"][key] for key in ("name", "uid")}
        metadata = {**metadata, "ownerReferences": [{**reference, "controller": True}]}
        return self.cluster.create(
            {"apiVersion": api_version, "kind": kind, "metadata": metadata, **body}, self.namespace
        )

    def create_pods(self, job, holder, templates):
        if not self.cluster.get("configmaps", holder, self.namespace):
            owner = self.create(job, "v1", "ConfigMap", {"name": holder})
            try:
                for template in templates:
                    self.create(owner, "v1", "Pod", template["metadata"], spec=template["spec"])
            except Refused as refusal:
                if refusal.status != 403:
                    raise
                maker, reason = self.refuser(holder)
                about = {**maker, "namespace": self.namespace, "uid": owner["metadata"]["uid"]}
                event = {
                    "involvedObject": about,
                    "type": "Warning",
                    "reason": reason,
                    "message": refusal.message,
                }
                self.create(owner, "v1", "Event", {"name": holder}, **event)

    def ensure_group(self, job, name, queue, templates, *, resize=False):
        total = {}
        for template in templates:
            for resource, amount in pod_requests(template["spec"]).items():
                total[resource] = total.get(resource, 0) + amount
        size = {"minMember": len(templates), "minResources": {r: f"{a:f}" for r, a in total.items()} or None}
        if not (group := self.cluster.get("podgroups", name, self.namespace)):
            spec = {key: value for key, value in {**size, "queue": queue}.items() if value}
            self.create(job, "scheduling.volcano.sh/v1beta1", "PodGroup", {"name": name}, spec=spec)
        elif resize and group["spec"].get("minResources") != size["minResources"]:
            self.cluster.patch("podgroups", name, self.namespace, {"spec": size})

    def pods(self, label, value):
        return self.cluster.list("pods", self.namespace, {label: value})


class KubeRay(Controller):
    """As 1.7, or with `releases_quota=False` as 1.5, which leaves a finished job's PodGroup as it is."""

    plural = "rayjobs"

    def __init__(self, cluster, namespace, *, releases_quota=True):
        super().__init__(cluster, namespace)
        self._releases_quota = releases_quota

    def refuser(self, cluster):
        return {"apiVersion": "ray.io/v1", "kind": "RayCluster", "name": cluster}, "FailedToCreateHeadPod"

    def reconcile(self, job, name, spec, status):
        phase, cluster = status.get("jobDeploymentStatus"), status.get("rayClusterName")
        queue = job["metadata"]["labels"].get("volcano.sh/queue-name")
        if "deletionTimestamp" in job["metadata"]:
            self.patch(job, {"metadata": {"finalizers": None}})
        elif "finalizers" not in job["metadata"]:
            self.patch(job, {"metadata": {"finalizers": ["ray.io/rayjob-finalizer"]}})
        elif not phase:
            unique = job["metadata"]["uid"][:5]
            self.report(job, jobDeploymentStatus="Initializing", rayClusterName=f"{name}-{unique}")
        elif phase in ("Initializing", "Running") and spec.get("suspend"):
            self.report(job, jobDeploymentStatus="Suspending")
        elif phase == "Initializing":
            self._start(job, name, cluster, queue)
        elif phase == "Running":
            self._follow(job, name)
        elif phase == "Suspended":
            if not spec.get("suspend"):
                self.report(job, jobDeploymentStatus=None)
        elif phase == "Suspending" or spec.get("shutdownAfterJobFinishes"):
            self.cluster.delete("configmaps", cluster, self.namespace)
            if self._releases_quota:
                self.ensure_group(job, f"ray-{name}-pg", queue, [], resize=True)
            if phase == "Suspending":
                submitter = self.cluster.delete("pods", f"{name}-submitter", self.namespace)
                if not (submitter or self.pods("ray.io/cluster", cluster)):
                    self.report(job, jobDeploymentStatus="Suspended", rayClusterName=None, jobStatus=None)

    def _start(self, job, name, cluster, queue):
        spec = job["spec"]["rayClusterSpec"]
        groups = [{"groupName": "headgroup", **spec["headGroupSpec"]}, *spec.get("workerGroupSpecs", ())]
        pods = [
            self._pod(job, group["template"], role, f"{cluster}-{role}-x{n}", "sleep 3600 & wait")
            for group in groups
            for role in [group["groupName"]]
            for n in range(group.get("replicas", 1))
        ]
        for pod in pods:
            labels = pod["metadata"]["labels"]
            labels |= {"ray.io/cluster": cluster, "ray.io/group": pod["metadata"]["name"].split("-")[-2]}
        if self.volcano:
            self.ensure_group(job, f"ray-{name}-pg", queue, pods, resize=True)
        self.create_pods(job, cluster, pods)
        if [pod["status"]["phase"] for pod in self.pods("ray.io/cluster", cluster)] == ["Running"] * len(
            pods
        ):
            # A real submitter exits 0 whatever the driver does.
            script = f"({job['spec']['entrypoint']}) & wait $!; echo $? > /dev/termination-log"
            pod = self._pod(
                job, job["spec"]["submitterPodTemplate"], "submittergroup", f"{name}-submitter", script
            )
            if not self.cluster.get("pods", f"{name}-submitter", self.namespace):
                self.create(job, "v1", "Pod", pod["metadata"], spec=pod["spec"])
            self.report(job, jobDeploymentStatus="Running", jobStatus="RUNNING")

    def _follow(self, job, name):
        submitter = self.cluster.get("pods", f"{name}-submitter", self.namespace)
        if submitter and submitter["status"]["phase"] == "Succeeded":
            if code := int(submitter["status"]["containerStatuses"][0]["state"]["terminated"]["message"]):
                message = f"Job entrypoint command failed with exit code {code}, last available logs:\n"
                self.report(
                    job, jobDeploymentStatus="Failed", jobStatus="FAILED", reason="AppFailed", message=message
                )
            else:
                self.report(job, jobDeploymentStatus="Complete", jobStatus="SUCCEEDED")

    def _pod(self, job, template, role, name, script):
        pod = copy.deepcopy(template)
        pod["metadata"]["name"] = name
        pod["spec"]["containers"][0]["command"] = ["sh", "-c", script]
        if self.volcano:
            group = f"ray-{job['metadata']['name']}-pg"
            pod["metadata"]["annotations"] |= {GROUP_NAME: group, "volcano.sh/task-spec": role}
            pod["spec"]["schedulerName"] = "volcano"
        return pod


class Trainer(Controller):
    """As 2.3 with JobSet, for a runtime of one job whose first failed pod ends it."""

    plural = "trainjobs"

    def refuser(self, name):
        return {"apiVersion": "batch/v1", "kind": "Job", "name": f"{name}-node-0"}, "FailedCreate"

    def reconcile(self, job, name, spec, status):
        ended = next((each for each in status.get("conditions", ()) if each["type"] != "Suspended"), {})
        if ended.get("type") == "Complete" or ended.get("reason") == "DeadlineExceeded":
            return
        ours = spec["runtimePatches"][-1]["trainingRuntimeSpec"]["template"]
        wanted = self._pods(name, spec, ours["spec"]["replicatedJobs"][0]["template"]["spec"]["template"])
        if self.volcano:
            # Also for a job that has failed, and at full size.
            queue = ours["metadata"]["annotations"]["scheduling.volcano.sh/queue-name"]
            self.ensure_group(job, name, queue, wanted, resize=bool(spec.get("suspend")))
        pods = self.pods("jobset.sigs.k8s.io/jobset-name", name)
        phases = [pod["status"]["phase"] for pod in pods]
        if ended:
            for pod in pods:
                if pod["status"]["phase"] in ("Pending", "Running"):
                    self.cluster.delete("pods", pod["metadata"]["name"], self.namespace)
        elif spec.get("suspend") or spec.get("activeDeadlineSeconds") == 1:
            self.cluster.delete("configmaps", name, self.namespace)
            self._conclude(
                job, *(("Suspended",) * 2 if spec.get("suspend") else ("Failed", "DeadlineExceeded"))
            )
        elif "conditions" in status:
            if not pods:
                self.report(job, conditions=None, jobsStatus=[])
        elif "Failed" in phases:
            self._conclude(job, "Failed", "FailedJobs")
        elif phases == ["Succeeded"] * len(wanted):
            self._conclude(job, "Complete", "AllJobsCompleted")
        else:
            self.create_pods(job, name, wanted)
            counts = dict.fromkeys(("succeeded", "failed", "suspended"), 0)
            running = {"name": "node", "active": 1, "ready": int("Running" in phases), **counts}
            self.report(job, jobsStatus=[running])

    def _conclude(self, job, kind, reason):
        if [each["type"] for each in job.get("status", {}).get("conditions", ())] != [kind]:
            now = datetime.now(timezone.utc).strftime("%Y-%m-%dT%H:%M:%SZ")
            condition = {"type": kind, "status": "True", "reason": reason, "message": reason}
            self.report(job, conditions=[{**condition, "lastTransitionTime": now}])

    def _pods(self, name, spec, patch):
        reference, trainer = spec["runtimeRef"], spec["trainer"]
        runtime = self.cluster.get(f"{reference['kind'].lower()}s", reference["name"], self.namespace)
        template = runtime["spec"]["template"]["spec"]["replicatedJobs"][0]["template"]["spec"]["template"]
        node = {key: trainer[key] for key in ("image", "command", "args", "env") if key in trainer}
        node |= {"name": "node", "resources": trainer.get("resourcesPerNode")}
        template = merge(merge(template, patch), {"spec": {"containers": [node]}})
        pods = []
        for index in range(trainer.get("numNodes", 1)):
            labels = {
                "jobset.sigs.k8s.io/jobset-name": name,
                "jobset.sigs.k8s.io/replicatedjob-name": "node",
                "batch.kubernetes.io/job-completion-index": index,
            }
            annotations = {GROUP_NAME: name} if self.volcano else {}
            metadata = {"name": f"{name}-node-0-{index}-abcde", "labels": labels, "annotations": annotations}
            rank = {"name": "node", "env": [{"name": "JOB_COMPLETION_INDEX", "value": index}]}
            pods.append(merge(template, {"metadata": metadata, "spec": {"containers": [rank]}}))
        return pods
