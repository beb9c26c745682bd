"""Builds the situations that one node and a default scheduler can't be made to show."""

from datetime import datetime, timezone

from airflow_volcano.diagnosis.evidence import Event, NodeState, PodGroup, Queue, Snapshot
from airflow_volcano.kinds.batch.job import BatchJob
from airflow_volcano.kinds.pods import COMPLETION_INDEX, Pod
from airflow_volcano.kinds.roster import Roster
from airflow_volcano.kinds.vcjob.job import VcJob

START = 1_800_000_000


def stamp(second):
    return datetime.fromtimestamp(START + second, timezone.utc).strftime("%Y-%m-%dT%H:%M:%SZ")


def exited(code, at, reason="Error", **more):
    return {"terminated": {"exitCode": code, "reason": reason, "finishedAt": stamp(at), **more}}


def stuck(reason, message=""):
    return {"waiting": {"reason": reason, "message": message}}


def running(since=2):
    return {"running": {"startedAt": stamp(since)}}


def nodes(count, allocatable, labels=None, taints=()):
    raw = {"spec": {"taints": list(taints)}, "status": {"allocatable": allocatable}}
    return [
        NodeState.of({**raw, "metadata": {"name": f"n{i}", "uid": f"n{i}", "labels": labels}})
        for i in range(count)
    ]


def group(name, phase, resources, *, members=1, created=0):
    meta = {"name": name, "uid": name, "namespace": "ml", "creationTimestamp": stamp(created)}
    spec = {"queue": "research", "minMember": members, "minResources": resources}
    return PodGroup.of({"metadata": meta, "spec": spec, "status": {"phase": phase}})


def queue(capability=None, allocated=None, parent="root"):
    meta, status = {"name": "research", "uid": "q"}, {"state": "Open", "allocated": allocated}
    return Queue.of(
        {"metadata": meta, "spec": {"capability": capability, "parent": parent}, "status": status}
    )


def shards(total, done, failed, live):
    """A snapshot of job ml/embed. `done` and `failed` are as in its status, and `live` are indexes."""
    meta = {"name": "embed", "namespace": "ml", "uid": "job", "creationTimestamp": stamp(0)}
    pod = {"containers": [{"name": "main"}], "nodeName": "gpu-0"}
    spec = {
        "completionMode": "Indexed",
        "completions": total,
        "parallelism": len(live),
        "template": {"spec": pod},
    }
    status = {"completedIndexes": done, "failedIndexes": failed, "ready": len(live)}
    roster = Roster()
    for index in live:
        own = {
            "name": f"embed-{index}-abcde",
            "uid": f"pod-{index}",
            "annotations": {COMPLETION_INDEX: str(index)},
        }
        state = {"phase": "Running", "containerStatuses": [{"name": "main", "state": running()}]}
        roster.observe(BatchJob.read_pod({"metadata": meta | own, "spec": pod, "status": state}))
    return Snapshot(BatchJob.of({"metadata": meta, "spec": spec, "status": status}), roster, now=START + 10)


class Scene:
    """Job ml/train, with one role. Times are seconds since its creation."""

    def __init__(self, replicas=2, requests=None, *, phase="Pending", retries=0, pod=None, **spec):
        container = {"name": "main", "image": "trainer:1", "resources": {"limits": requests or {"cpu": 1}}}
        self._pod_spec = {"restartPolicy": "Never", "containers": [container], **(pod or {})}
        task = {"name": "worker", "replicas": replicas, "template": {"spec": self._pod_spec}}
        meta = {"name": "train", "namespace": "ml", "uid": "job", "creationTimestamp": stamp(0)}
        status = {"state": {"phase": phase}, "retryCount": retries}
        self.job = VcJob.of(
            {"metadata": meta, "spec": {"queue": "research", "tasks": [task], **spec}, "status": status}
        )
        self.roster, self.events, self.queue = Roster(), [], None
        self.set_group("Inqueue")

    def set_group(self, phase):
        members = self.job.min_available
        asked = {resource: each * members for resource, each in self.job.roles[0].requests.items()}
        self.group = group("train-job", phase, asked, members=members)

    def pod(self, index, state=None, *, created=1, deleted=None, gone=False, unschedulable="", **status):
        """Without a state the pod has no node. Another time of creation makes it a new pod of that name."""
        meta = {
            "name": f"train-worker-{index}",
            "uid": f"pod-{index}-{created}",
            "creationTimestamp": stamp(created),
            "deletionTimestamp": deleted and stamp(deleted),
            "labels": {"volcano.sh/task-spec": "worker"},
        }
        conditions = [
            {"type": "PodScheduled", "message": unschedulable, "lastTransitionTime": stamp(created)}
        ]
        if disruption := status.pop("disruption", None):
            reason, message = disruption
            conditions.append(
                {"type": "DisruptionTarget", "status": "True", "reason": reason, "message": message}
            )
        container = {"name": "main", "state": state, **status.pop("container", {})}
        end = (state or {}).get("terminated")
        phase = ("Failed" if end["exitCode"] else "Succeeded") if end else "Pending"
        raw = {
            "metadata": meta,
            "spec": {**self._pod_spec, "nodeName": f"gpu-{index}" if state else ""},
            "status": {"phase": phase, "conditions": conditions, "containerStatuses": [container], **status},
        }
        return self.roster.observe(Pod.of(raw), gone=gone).pod

    def event(self, about, reason, message, at=1, kind="Normal"):
        name = f"event-{len(self.events)}"
        raw = {"reason": reason, "message": message, "type": kind, "involvedObject": {"uid": about.uid}}
        self.events.append(
            Event.of({**raw, "metadata": {"name": name, "uid": name, "creationTimestamp": stamp(at)}})
        )

    def at(self, second):
        return Snapshot(self.job, self.roster, self.group, self.queue, tuple(self.events), START + second)
