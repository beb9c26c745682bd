"""A namespace to make jobs and pods in, with the raw API."""

import pytest

from tests.rig.cluster import wait_until

standins_only = pytest.mark.tiers("sandbox", "apiserver")
FOREVER = "trap 'exit 1' TERM; echo up; sleep 600 & wait"


def container(script, name="main", **more):
    return {"name": name, "image": "busybox:1.36", "command": ["sh", "-c", script], **more}


def python(source, **more):
    return {"name": "main", "image": "python:3.11-slim", "command": ["python", "-uc", source], **more}


def pod_spec(main, **more):
    main = container(main) if isinstance(main, str) else main
    return {"restartPolicy": "Never", "terminationGracePeriodSeconds": 2, "containers": [main], **more}


def task(name, main, replicas=1, pod=None, **more):
    return {"name": name, "replicas": replicas, "template": {"spec": pod_spec(main, **pod or {})}, **more}


def asking(script, **requests):
    return container(script, resources={"requests": requests})


class Place:
    """A namespace on a cluster."""

    def __init__(self, cluster, namespace):
        self.cluster, self.namespace = cluster, namespace

    def make(self, kind, name, version="v1", **body):
        obj = {"apiVersion": version, "kind": kind, "metadata": {"name": name}, **body}
        return self.cluster.create(obj, self.namespace)

    def job(self, *tasks, name="j", **spec):
        return self.make("Job", name, "batch.volcano.sh/v1alpha1", spec={"tasks": tasks, **spec})

    def pod(self, main, name="p", **spec):
        return self.make("Pod", name, spec=pod_spec(main, **spec))

    def command(self, action, target):
        link = {"apiVersion": target["apiVersion"], "kind": target["kind"]}
        link |= {part: target["metadata"][part] for part in ("name", "uid")}
        self.make("Command", action.lower(), "bus.volcano.sh/v1alpha1", action=action, target=link)

    def get(self, plural, name):
        return self.cluster.get(plural, name, self.namespace)

    def status(self, plural, name):
        return (self.get(plural, name) or {}).get("status", {})

    def job_is(self, phase, name="j"):
        wait_until(lambda: self.status("jobs", name).get("state", {}).get("phase") == phase)
        return self.status("jobs", name)

    def pod_is(self, phase, name="p"):
        wait_until(lambda: self.status("pods", name).get("phase") == phase)
        return self.status("pods", name)

    def first_container(self, name="p"):
        return self.status("pods", name).get("containerStatuses", [{"state": {}, "restartCount": 0}])[0]

    def waits_with(self, reason, name="p"):
        wait_until(lambda: self.first_container(name)["state"].get("waiting", {}).get("reason") == reason)

    def logs(self, name="p", **query):
        return self.cluster.logs(name, self.namespace, **query)

    def prints(self, text, name="p"):
        self.pod_is("Running", name)
        wait_until(lambda: text in self.logs(name))

    def follow(self, name="p"):
        path = self.cluster.path("pods", self.namespace, name, "log")
        return self.cluster.send("GET", path, stream=True, follow="true")

    def event(self, text):
        events = lambda: self.cluster.list("events", self.namespace)  # noqa: E731
        return wait_until(lambda: next((each for each in events() if text in each["message"]), None))
