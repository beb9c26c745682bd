"""What the traces don't show of Volcano. Most of it also runs against the real one."""

import json
from contextlib import closing

import pytest

from airflow_volcano.sandbox import Node, Sandbox
from tests.rig.cluster import Cluster, wait_until
from tests.sandbox.place import FOREVER, Place, asking, container, python, standins_only, task


class TestJobs:
    def test_pods_and_group_say_whose_they_are(self, here):
        uid = here.job(task("w", FOREVER, 2))["metadata"]["uid"]
        here.job_is("Running")
        pod, group = here.get("pods", "j-w-1")["metadata"], here.get("podgroups", f"j-{uid}")
        assert pod["labels"].items() >= {"volcano.sh/task-spec": "w", "volcano.sh/task-index": "1"}.items()
        assert pod["annotations"]["scheduling.k8s.io/group-name"] == f"j-{uid}"
        assert pod["ownerReferences"][0]["uid"] == group["metadata"]["ownerReferences"][0]["uid"] == uid
        assert (group["spec"]["minMember"], group["spec"]["minTaskMember"]) == (2, {"w": 2})

    def test_a_finished_job_loses_its_counters(self, here):
        here.job(task("w", "true"))
        here.job_is("Completed")
        wait_until(lambda: not here.status("jobs", "j").keys() & {"succeeded", "taskStatusCount"})

    def test_an_exit_code_picks_the_policy(self, here):
        policies = [{"exitCode": 3, "action": "AbortJob"}, {"exitCode": 4, "action": "TerminateJob"}]
        here.job(task("a", FOREVER), task("b", "exit 4"), policies=policies)
        here.job_is("Terminated")

    @pytest.mark.parametrize(
        ("action", "spared"), [("RestartPod", {"j-a-0", "j-b-0"}), ("RestartTask", {"j-a-0"})]
    )
    def test_a_partial_restart_spares_the_other_pods(self, here, action, spared):
        def uids():
            pods = here.cluster.list("pods", here.namespace)
            return {
                p["metadata"]["name"]: p["metadata"]["uid"] for p in pods if p["status"]["phase"] == "Running"
            }

        here.job(
            task("a", FOREVER), task("b", FOREVER, 2, policies=[{"event": "PodEvicted", "action": action}])
        )
        here.job_is("Running")
        before = uids()
        here.cluster.delete("pods", "j-b-1", here.namespace)
        wait_until(lambda: here.status("jobs", "j").get("retryCount"))
        wait_until(lambda: len(now := uids()) == 3 and {n for n in now if now[n] == before[n]} == spared)

    def test_a_crash_loop_fires_task_failed(self, here):
        looping = task("w", "exit 1", pod={"restartPolicy": "OnFailure"}, maxRetry=1)
        here.job(looping, policies=[{"event": "TaskFailed", "action": "TerminateJob"}])
        here.job_is("Terminated")

    def test_a_pod_that_stays_pending_fires_a_timed_policy(self, here):
        stuck = task("w", "true", pod={"nodeSelector": {"no": "where"}})
        here.job(stuck, policies=[{"event": "PodPending", "action": "AbortJob", "timeout": "300ms"}])
        here.job_is("Aborted")

    def test_a_role_waits_for_the_one_it_depends_on(self, here):
        first = task("a", container("true", envFrom=[{"configMapRef": {"name": "gate"}}]))
        here.job(first, task("b", "true", dependsOn={"name": ["a"]}), minAvailable=1)
        here.waits_with("CreateContainerConfigError", "j-a-0")
        assert not here.get("pods", "j-b-0")
        here.make("ConfigMap", "gate")
        here.pod_is("Succeeded", "j-b-0")

    def test_commands_restart_and_complete_a_job(self, here):
        job = here.job(task("w", FOREVER))
        here.job_is("Running")
        here.command("RestartJob", job)
        wait_until(lambda: here.status("jobs", "j").get("retryCount") == 1)
        here.job_is("Running")
        here.command("CompleteJob", job)
        here.job_is("Completed")
        assert not here.cluster.list("commands", here.namespace)

    def test_a_job_scales_both_ways(self, here):
        here.job(task("w", FOREVER, minAvailable=1))
        here.pod_is("Running", "j-w-0")
        for replicas in (2, 1):
            change = [{"op": "replace", "path": "/spec/tasks/0/replicas", "value": replicas}]
            here.cluster.patch("jobs", "j", here.namespace, change)
            wait_until(lambda n=replicas: len(here.cluster.list("pods", here.namespace)) == n)

    def test_a_missing_claim_holds_back_the_job(self, here):
        here.job(task("w", "true"), volumes=[{"mountPath": "/data", "volumeClaimName": "nope"}])
        assert here.event("pvc nope is not found")["reason"] == "PVCError"

    @pytest.mark.tiers("sandbox", "kubeconfig")
    def test_a_resource_quota_refuses_the_pods(self, here):
        here.make("ResourceQuota", "q", spec={"hard": {"requests.cpu": "10m"}})
        wait_until(lambda: here.cluster.tier == "sandbox" or here.status("resourcequotas", "q"))
        here.job(task("w", asking("true", cpu="20m")))
        assert here.event("exceeded quota: q")["reason"] == "FailedCreate"


class TestPlugins:
    GATHER = """
import os, socket, time
address, rank = (os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"])), int(os.environ["RANK"])
while True:
    try:
        end = socket.create_connection(address) if rank else socket.create_server(address)
        break
    except OSError:
        time.sleep(0.1)
if rank:
    end.sendall(bytes([rank]))
else:
    print(sorted(end.accept()[0].recv(1)[0] for _ in range(int(os.environ["WORLD_SIZE"]) - 1)))
"""

    def test_pytorch_ranks_find_their_own_master(self, here):
        for name, workers in ("one", 1), ("two", 2):
            ranks = task("master", python(self.GATHER)), task("worker", python(self.GATHER), workers)
            here.job(*ranks, name=name, plugins={"pytorch": []})
        for name, heard in ("one", "[1]\n"), ("two", "[1, 2]\n"):
            here.job_is("Completed", name)
            assert here.logs(f"{name}-master-0") == heard

    @standins_only
    def test_jobs_with_one_master_port_get_a_port_each(self, here):
        script = "echo $MASTER_PORT $(MASTER_PORT) --master_port=29500 29500"
        ports = set()
        for name in "one", "two":
            here.job(task("master", script), name=name, plugins={"pytorch": ["--port=29500"]})
            here.job_is("Completed", name)
            port, *rest = here.logs(f"{name}-master-0").split()
            assert rest == [port, f"--master_port={port}", "29500"]
            ports.add(port)
        assert len(ports) == 2

    @standins_only
    def test_a_host_name_means_its_pod_wherever_it_is_spelt(self, here):
        script = f"echo $MPI_HOST $VC_WORKER_HOSTS j-worker-0.j j-worker-0.j.{here.namespace}.svc model.j"
        script += "; cat /etc/volcano/worker.host; test -s /root/.ssh/id_rsa"
        here.job(task("master", script), task("worker", "true"), plugins={"mpi": []})
        here.job_is("Completed")
        address = here.status("pods", "j-worker-0")["podIP"]
        assert here.logs("j-master-0").split() == [*[address] * 4, "model.j", address]

    def test_tensorflow_gives_each_pod_its_place_in_one_cluster(self, here):
        show = "echo $VC_TASK_INDEX $TF_CONFIG"
        here.job(task("ps", show), task("worker", show, 2), plugins={"tensorflow": [], "env": []})
        here.job_is("Completed")
        (index, worker), (_, ps) = (here.logs(pod).split() for pod in ("j-worker-1", "j-ps-0"))
        worker, ps = json.loads(worker), json.loads(ps)
        assert (index, worker["task"]) == ("1", {"type": "worker", "index": 1})
        assert worker["cluster"] == ps["cluster"]
        assert len({*ps["cluster"]["ps"], *ps["cluster"]["worker"]}) == 3


class TestScheduling:
    def test_a_full_queue_lets_the_next_job_in_when_one_ends(self, here, queue):
        small = queue(capability={"cpu": "30m"})
        here.job(task("w", asking(FOREVER, cpu="20m")), name="first", queue=small)
        wait_until(lambda: here.status("queues", small).get("allocated", {}).get("cpu") == "20m")
        here.job(task("w", asking("true", cpu="20m")), name="second", queue=small)
        here.event("queue resource quota insufficient: insufficient cpu")
        assert not here.get("pods", "second-w-0")
        here.cluster.delete("jobs", "first", here.namespace)
        here.job_is("Completed", "second")

    def test_a_closed_queue_admits_nothing_until_it_is_opened(self, here, queue):
        closed = here.get("queues", name := queue(capability={"cpu": "30m"}))
        here.job(task("w", asking(FOREVER, cpu="20m")), name="first", queue=name)
        here.job_is("Running", "first")
        here.job(task("w", asking("true", cpu="20m")), queue=name)
        here.event("queue resource quota insufficient")
        here.command("CloseQueue", closed)
        wait_until(lambda: here.status("queues", name)["state"] == "Closing")
        here.cluster.delete("jobs", "first", here.namespace)
        wait_until(lambda: here.status("queues", name).get("allocated", {}).get("cpu") == "0")
        assert not here.get("pods", "j-w-0")
        here.command("OpenQueue", closed)
        here.job_is("Completed")

    def test_no_pod_of_a_gang_starts_unless_all_can(self, here):
        main = asking("true", cpu="10m")
        here.job(task("a", main), task("b", main, pod={"nodeSelector": {"no": "where"}}))
        here.event("node(s) didn't match Pod's node affinity/selector.")
        assert not any(here.get("pods", name)["spec"].get("nodeName") for name in ("j-a-0", "j-b-0"))

    def test_pods_that_request_nothing_do_not_wait_for_their_gang(self, here):
        here.job(task("a", "true"), task("b", "true", pod={"nodeSelector": {"no": "where"}}))
        here.pod_is("Succeeded", "j-a-0")
        assert not here.get("pods", "j-b-0")["spec"].get("nodeName")

    @pytest.mark.parametrize(("claim", "words"), [("c", "had no pv name"), ("absent", '"absent" not found')])
    def test_an_unbound_claim_keeps_a_pod_off_the_nodes(self, here, claim, words):
        size = {"requests": {"storage": "1Mi"}}
        spec = {"accessModes": ["ReadWriteOnce"], "resources": size, "storageClassName": ""}
        here.make("PersistentVolumeClaim", "c", spec=spec)
        here.job(
            task("w", "true", pod={"volumes": [{"name": "v", "persistentVolumeClaim": {"claimName": claim}}]})
        )
        here.event(words)
        assert not here.get("pods", "j-w-0")["spec"].get("nodeName")

    def test_a_plain_pod_gets_a_group_of_its_own(self, here):
        uid = here.pod("true", schedulerName="volcano")["metadata"]["uid"]
        wait_until(lambda: here.status("podgroups", f"podgroup-{uid}").get("phase") == "Completed")

    @standins_only
    def test_the_default_nodes_take_four_pods_of_eight_gpus_and_no_more(self, here):
        gpus = container(FOREVER, resources={"limits": {"nvidia.com/gpu": 8}})
        here.job(task("w", gpus, 4))
        here.job_is("Running")
        assert len({pod["spec"]["nodeName"] for pod in here.cluster.list("pods", here.namespace)}) == 4
        here.pod(gpus)
        here.event("0/6 nodes are available: 6 Insufficient nvidia.com/gpu.")

    @pytest.mark.tiers("sandbox")
    def test_only_a_toleration_gets_a_pod_onto_a_tainted_node(self):
        node = Node("n", taints=[{"key": "team", "value": "a", "effect": "NoSchedule"}])
        with Sandbox([node]) as sandbox, closing(Cluster("sandbox", sandbox.kubeconfig)) as cluster:
            here = Place(cluster, "default")
            here.pod("true", "other", tolerations=[{"key": "team", "value": "b"}])
            here.pod("true", tolerations=[{"key": "team", "value": "a"}])
            here.pod_is("Succeeded")
            assert here.event("untolerated taint {team: a}")["involvedObject"]["name"] == "other"
