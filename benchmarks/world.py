"""Writes the objects that Volcano and the kubelets would, so that the API server is the only other load."""

import asyncio
from datetime import datetime, timezone

from airflow_volcano import VolcanoJobOperator
from airflow_volcano.cluster.resources import JOBS, NODES, PODS, QUEUES, Resource
from airflow_volcano.kinds.vcjob import manifest as vcjob
from airflow_volcano.lifecycle.records import JobRef
from airflow_volcano.spec.identity import Identity, stamp
from airflow_volcano.task.runner import add_runners

BATCH_JOBS = Resource("batch/v1", "Job")


def now():
    return datetime.now(timezone.utc).strftime("%Y-%m-%dT%H:%M:%SZ")


async def each(work, items, at_once=16):
    turns = asyncio.Semaphore(at_once)

    async def one(item):
        async with turns:
            return await work(item)

    return await asyncio.gather(*map(one, items))


class World:
    def __init__(self, client, namespace):
        self.client, self.namespace = client, namespace

    async def set_status(self, resource, name, status):
        await self.client.patch(resource, self.namespace, name, {"status": status}, "status")

    async def furnish(self, kubelet_port):
        """A node, a queue that is full, and the right that the stock trigger needs."""
        await self.client.create({"apiVersion": "v1", "kind": "Node", "metadata": {"name": "node"}})
        room = {"cpu": "1000000", "memory": "1000Ti", "pods": "1000000"}
        status = {"addresses": [{"type": "InternalIP", "address": "127.0.0.1"}], "allocatable": room}
        await self.set_status(
            NODES, "node", {**status, "daemonEndpoints": {"kubeletEndpoint": {"Port": kubelet_port}}}
        )
        header = {"apiVersion": QUEUES.api_version, "kind": "Queue", "metadata": {"name": "busy"}}
        await self.client.create({**header, "spec": {"weight": 1, "capability": {"cpu": "2000"}}})
        await self.set_status(QUEUES, "busy", {"state": "Open", "allocated": {"cpu": "2000"}})
        header = {"apiVersion": "rbac.authorization.k8s.io/v1", "metadata": self._meta("stock")}
        rule = {"apiGroups": ["batch"], "resources": ["jobs", "jobs/status"], "verbs": ["get"]}
        await self.client.create({**header, "kind": "Role", "rules": [rule]})
        binding = {
            "roleRef": {"kind": "Role", "name": "stock"},
            "subjects": [{"kind": "User", "name": "airflow"}],
        }
        await self.client.create({**header, "kind": "RoleBinding", **binding})

    async def add_vcjob(self, name, *, pods=4, queued=False):
        """The job that the operator would submit, either running or waiting in its queue."""
        request = vcjob.JobRequest(
            image="trainer:1",
            cmds=["python", "train.py"],
            replicas=pods,
            container_resources={"cpu": 1},
            queue_name="busy",
        )
        bundle = stamp(
            vcjob.compose(request),
            Identity("default", "bench", name, "manual__1", -1, 1, 0),
            namespace=self.namespace,
            name=name,
            unique_name=False,
            pod_templates=vcjob.pod_templates,
            name_room=50,
        )
        add_runners(bundle.job, VolcanoJobOperator(task_id="job", image="trainer:1"))
        job = await self.client.create(bundle.job)
        ref = JobRef.of(job)
        owners = [{"apiVersion": job["apiVersion"], "kind": "Job", "name": name, "uid": ref.uid}]
        group = await self.client.create(
            {
                "apiVersion": "scheduling.volcano.sh/v1beta1",
                "kind": "PodGroup",
                "metadata": self._meta(
                    f"{name}-{ref.uid}", labels=job["metadata"]["labels"], ownerReferences=owners
                ),
                "spec": {"minMember": pods, "queue": "busy", "minResources": {"cpu": str(pods)}},
                "status": {"phase": "Pending" if queued else "Running"},
            }
        )
        if queued:
            about = {
                "kind": "PodGroup",
                **{key: group["metadata"][key] for key in ("name", "namespace", "uid")},
            }
            said = {
                "type": "Normal",
                "reason": "Unschedulable",
                "message": "queue resource quota insufficient",
            }
            event = {
                "apiVersion": "v1",
                "kind": "Event",
                "metadata": self._meta(name),
                "involvedObject": about,
            }
            await self.client.create({**event, **said})
        else:
            template = job["spec"]["tasks"][0]["template"]
            await each(lambda index: self._add_pod(name, index, template, owners), range(pods))
        await self.set_phase(name, "Pending" if queued else "Running")
        return ref

    async def _add_pod(self, job, index, template, owners):
        labels = {
            **template["metadata"]["labels"],
            "volcano.sh/job-name": job,
            "volcano.sh/task-spec": "worker",
        }
        metadata = {
            **template["metadata"],
            **self._meta(f"{job}-worker-{index}", labels=labels, ownerReferences=owners),
        }
        spec = {**template["spec"], "nodeName": "node", "schedulerName": "volcano"}
        await self.client.create({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec})
        await self._set_pod(metadata["name"], "Running", {"running": {"startedAt": now()}})

    async def end_pod(self, job, index, code=0):
        ended = {"terminated": {"exitCode": code, "startedAt": now(), "finishedAt": now()}}
        await self._set_pod(f"{job}-worker-{index}", "Failed" if code else "Succeeded", ended)

    async def run_pod(self, name):
        await self._set_pod(name, "Running", {"running": {"startedAt": now()}})
        ended = {"terminated": {"exitCode": 0, "startedAt": now(), "finishedAt": now()}}
        await self._set_pod(name, "Succeeded", ended)

    async def _set_pod(self, name, phase, state):
        container = {"name": "base", "image": "trainer:1", "imageID": "", "ready": False, "restartCount": 0}
        placed = {"type": "PodScheduled", "status": "True", "lastTransitionTime": now()}
        status = {
            "phase": phase,
            "conditions": [placed],
            "containerStatuses": [{**container, "state": state}],
        }
        await self.set_status(PODS, name, status)

    async def set_phase(self, job, phase):
        await self.set_status(JOBS, job, {"state": {"phase": phase}})

    async def add_batch_job(self, name):
        container = {"name": "base", "image": "trainer:1", "command": ["python", "train.py"]}
        spec = {"parallelism": 4, "template": {"spec": {"restartPolicy": "Never", "containers": [container]}}}
        spec["managedBy"] = "bench.example/nobody"
        await self.client.create(
            {"apiVersion": "batch/v1", "kind": "Job", "metadata": self._meta(name), "spec": spec}
        )

    async def complete_batch_job(self, name):
        conditions = [{"type": kind, "status": "True"} for kind in ("SuccessCriteriaMet", "Complete")]
        times = {"startTime": now(), "completionTime": now()}
        await self.set_status(BATCH_JOBS, name, {"conditions": conditions, "succeeded": 4, **times})

    def _meta(self, name, **rest):
        return {"name": name, "namespace": self.namespace, **rest}
