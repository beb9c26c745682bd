"""A job's past, on an API server with no controllers. The test plays them, so hours pass in a moment."""

import asyncio
import secrets
from contextlib import AsyncExitStack, closing
from datetime import datetime, timezone

import pytest

from airflow_volcano.kinds.pods import seconds
from airflow_volcano.sandbox import kubeconfig
from airflow_volcano.sandbox.api.server import listen
from airflow_volcano.sandbox.api.store import Store
from airflow_volcano.sandbox.certificates import self_signed
from tests.rig.cluster import Cluster, wait_until
from tests.rig.jobs import role, vcjob
from tests.rig.tasks import triggerer_loop

pytestmark = pytest.mark.tiers("sandbox")
PODS, HOUR = 64, 3600


@pytest.fixture
def cluster(tmp_path):
    def run(work):
        return asyncio.run_coroutine_threadsafe(work, triggerer_loop()).result()

    stack, token, (certificate, key) = AsyncExitStack(), secrets.token_hex(), self_signed(tmp_path)
    server = run(stack.enter_async_context(listen(Store(), token, certificate, key)))
    kubeconfig.write(tmp_path / "kubeconfig", kubeconfig.text(server, token, certificate))
    with closing(Cluster("sandbox", tmp_path / "kubeconfig")) as cluster:
        header = {"apiVersion": "scheduling.volcano.sh/v1beta1", "kind": "Queue"}
        if not cluster.get("queues", "default"):
            cluster.create({**header, "metadata": {"name": "default"}, "spec": {"weight": 1}})
        cluster.patch("queues", "default", None, {"status": {"state": "Open"}}, "status")
        yield cluster
    run(stack.aclose())


class Controller:
    def __init__(self, cluster, namespace, name):
        self.cluster, self.namespace, self.name = cluster, namespace, name
        self.job = cluster.get("jobs", name, namespace)
        self.pods = [f"{name}-worker-{index}" for index in range(PODS)]

    def stamp(self, second):
        at = seconds(self.job["metadata"]["creationTimestamp"]) + second
        return datetime.fromtimestamp(at, timezone.utc).strftime("%Y-%m-%dT%H:%M:%SZ")

    def report(self, phase, restarts):
        status = {"state": {"phase": phase}, "retryCount": restarts}
        self.cluster.patch("jobs", self.name, self.namespace, {"status": status}, "status")

    def start(self, at):
        owner = {key: self.job[key] for key in ("apiVersion", "kind")} | {
            "name": self.name,
            "uid": self.job["metadata"]["uid"],
        }
        labels = {"volcano.sh/job-name": self.name, "volcano.sh/task-spec": "worker"}
        spec = {**self.job["spec"]["tasks"][0]["template"]["spec"], "nodeName": "gpu-1"}
        placed = {"type": "PodScheduled", "status": "True", "lastTransitionTime": self.stamp(at)}
        for name in self.pods:
            metadata = {"name": name, "labels": labels, "ownerReferences": [owner]}
            self.cluster.create(
                {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}, self.namespace
            )
            self.set(name, "Running", {"running": {"startedAt": self.stamp(at)}}, conditions=[placed])

    def end(self, name, code, started, at):
        exit = {"exitCode": code, "startedAt": self.stamp(started), "finishedAt": self.stamp(at)}
        self.set(name, "Failed" if code else "Succeeded", {"terminated": exit})

    def set(self, name, phase, state, **more):
        status = {"phase": phase, "containerStatuses": [{"name": "main", "state": state}], **more}
        self.cluster.patch("pods", name, self.namespace, {"status": status}, "status")


@pytest.mark.parametrize(
    "away_for", [(), (1,), (1, 2)], ids=["followed", "one-restart-unseen", "both-unseen"]
)
def test_three_attempts_of_an_hour_after_10_s_in_the_queue(start_deferred, cluster, namespace, away_for):
    worker = role("worker", "train", PODS)
    worker["template"]["spec"]["containers"][0]["resources"] = {"limits": {"nvidia.com/gpu": 1}}
    manifest = vcjob(worker, policies=[{"event": "PodFailed", "action": "RestartJob"}])
    task = start_deferred(manifest=manifest, get_logs=False, on_finish_action="keep_job")
    volcano = Controller(cluster, namespace, task.job_name())

    def recorded(text):
        annotations = cluster.get("jobs", volcano.name, namespace)["metadata"]["annotations"]
        return text in annotations.get("airflow-volcano/history", "")

    volcano.start(10)
    volcano.report("Running", 0)
    wait_until(lambda: recorded('"running_at":1'))
    if away_for:
        task.stop_triggerer()
    for restart in (1, 2):
        at = 10 + restart * HOUR
        volcano.end(volcano.pods[5], 1, at - HOUR, at)
        volcano.report("Restarting", restart)
        if restart not in away_for:
            wait_until(lambda: recorded(f'"restart_count":{restart}'))  # noqa: B023
        for name in volcano.pods:
            cluster.delete("pods", name, namespace, gracePeriodSeconds=0)
        volcano.start(at)
        volcano.report("Running", restart)
        if not away_for:
            # A deleted pod counts until the next look, which must not come one of our hours later.
            wait_until(lambda: not recorded('"down_seconds":null'))
        if away_for[-1:] == (restart,):
            task.start_triggerer()
            wait_until(lambda: recorded(f'"restart_count":{restart}'))  # noqa: B023
    for name in volcano.pods:
        volcano.end(name, 0, 10 + 2 * HOUR, 10 + 3 * HOUR)
    volcano.report("Completed", 2)

    task.result()
    summary = task.xcom["job_summary"]
    assert (summary["queue_wait_seconds"], summary["run_seconds"], summary["restarts"]) == (10, 10_800, 2)
    assert summary["gpu_seconds"] == PODS * 10_800
    blamed = [each["fault"] and each["fault"]["pod"] for each in summary["submissions"][0]["restarts"]]
    assert blamed == [None if restart in away_for else volcano.pods[5] for restart in (1, 2)]
