"""Small manifests, and ways to steer their pods from a test."""

from tests.rig.cluster import wait_until

FOREVER = "echo up; sleep 3600 & wait"


def role(name, script, replicas=1, *, pod=(), **fields):
    container = {"name": "main", "image": "busybox:1.36", "command": ["sh", "-c", script]}
    spec = {
        "restartPolicy": "Never",
        "terminationGracePeriodSeconds": 2,
        "containers": [container],
        **dict(pod),
    }
    return {"name": name, "replicas": replicas, "template": {"spec": spec}, **fields}


def vcjob(*tasks, name="sample", **spec):
    header = {"apiVersion": "batch.volcano.sh/v1alpha1", "kind": "Job", "metadata": {"name": name}}
    return {**header, "spec": {"tasks": list(tasks), **spec}}


def running_pods(cluster, namespace, count):
    def running():
        pods = [pod for pod in cluster.list("pods", namespace) if pod["status"].get("phase") == "Running"]
        return len(pods) == count and pods

    return wait_until(running)


def phase_of(cluster, namespace, name):
    return cluster.get("jobs", name, namespace).get("status", {}).get("state", {}).get("phase")


def send_command(cluster, namespace, name, action):
    job = cluster.get("jobs", name, namespace)
    target = {"apiVersion": job["apiVersion"], "kind": "Job", "name": name, "uid": job["metadata"]["uid"]}
    header = {
        "apiVersion": "bus.volcano.sh/v1alpha1",
        "kind": "Command",
        "metadata": {"generateName": "by-hand-"},
    }
    cluster.create({**header, "action": action, "target": target}, namespace)


class Gate:
    """Holds a job's containers back until it is opened: they need a ConfigMap that isn't there yet."""

    def __init__(self, cluster, namespace):
        self._cluster, self._namespace = cluster, namespace
        self.env = [{"name": "GATE", "valueFrom": {"configMapKeyRef": {"name": "gate", "key": "state"}}}]

    def open(self):
        gate = {
            "apiVersion": "v1",
            "kind": "ConfigMap",
            "metadata": {"name": "gate"},
            "data": {"state": "open"},
        }
        self._cluster.create(gate, self._namespace)
