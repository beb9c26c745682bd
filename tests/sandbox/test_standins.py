"""What the traces don't show of Volcano and the kubelet. Most of it also runs against the real ones."""

import base64
import json
import re
import signal
import ssl
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress

import psutil
import pytest
import urllib3

from airflow_volcano.sandbox import Node, Sandbox
from tests.rig.cluster import Cluster, Refused, wait_until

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


@pytest.fixture
def here(cluster, namespace):
    return Place(cluster, namespace)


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


class TestPods:
    def test_the_environment_comes_from_the_spec_and_the_cluster(self, here):
        here.make("ConfigMap", "c", data={"A": "map"})
        here.make("Secret", "s", data={"k": base64.b64encode(b"$(X_A)").decode()})
        env = [
            {"name": "B", "valueFrom": {"secretKeyRef": {"name": "s", "key": "k"}}},
            {"name": "C", "valueFrom": {"fieldRef": {"fieldPath": "metadata.name"}}},
            {"name": "D", "value": "$(X_A)-$(C)-$(UNSET)-$$(C)"},
            {"name": "E", "valueFrom": {"secretKeyRef": {"name": "absent", "key": "k", "optional": True}}},
        ]
        sources = [{"prefix": "X_", "configMapRef": {"name": "c"}}]
        here.pod(container("echo $B $D ${E-none} ${AIRFLOW_HOME-clean}", env=env, envFrom=sources))
        here.pod_is("Succeeded")
        assert here.logs() == "$(X_A) map-p-$(UNSET)-$(C) none clean\n"

    def test_an_init_container_hands_files_over_through_a_volume(self, here):
        here.make("ConfigMap", "c", data={"greeting": "hello"})
        volumes = [{"name": "c", "configMap": {"name": "c"}}, {"name": "e", "emptyDir": {}}]
        mounts = [{"name": "c", "mountPath": "/conf"}, {"name": "e", "mountPath": "/out"}]
        init = container("cp /conf/greeting /out/file", "init", volumeMounts=mounts)
        main = container(
            "cat $DIR/file; echo; echo ./data /database",
            env=[{"name": "DIR", "value": "/data"}],
            volumeMounts=[{"name": "e", "mountPath": "/data"}],
        )
        here.pod(main, initContainers=[init], volumes=volumes)
        here.pod_is("Succeeded")
        assert here.logs() == "hello\n./data /database\n"

    def test_a_native_sidecar_is_stopped_once_the_work_is_done(self, here):
        here.pod("true", initContainers=[container(FOREVER, "side", restartPolicy="Always")])
        assert here.pod_is("Succeeded")["initContainerStatuses"][0]["state"]["terminated"]["exitCode"] != 0

    def test_a_restarted_container_keeps_its_last_state_and_log(self, here):
        script = f"if [ -e /s/ran ]; then {FOREVER}; else touch /s/ran; echo first; exit 3; fi"
        main = container(script, volumeMounts=[{"name": "s", "mountPath": "/s"}])
        here.pod(main, restartPolicy="OnFailure", volumes=[{"name": "s", "emptyDir": {}}])
        wait_until(lambda: here.first_container()["restartCount"] == 1)
        here.prints("up")
        assert here.first_container()["lastState"]["terminated"]["exitCode"] == 3
        assert here.logs(previous="true") == "first\n"

    @pytest.mark.parametrize(
        ("image", "reason", "words"),
        [
            ("Not An Image", "InvalidImageName", "InvalidImageName"),
            ("a.invalid/b:1", "ImagePullBackOff", "pull"),
        ],
    )
    def test_a_pod_waits_until_an_impossible_image_is_corrected(self, here, image, reason, words):
        here.pod(container("true", image=image))
        here.waits_with(reason)
        with pytest.raises(Refused, match=f"400.*is waiting to start.*{words}"):
            here.logs()
        change = [{"op": "replace", "path": "/spec/containers/0/image", "value": "busybox:1.36"}]
        here.cluster.patch("pods", "p", here.namespace, change)
        here.pod_is("Succeeded")

    def test_a_missing_program_is_a_start_error(self, here):
        here.pod(container("", command=["no-such-program"]))
        ending = here.pod_is("Failed")["containerStatuses"][0]["state"]["terminated"]
        assert (ending["exitCode"], ending["reason"]) == (128, "StartError")
        assert "no-such-program" in ending["message"]

    def test_a_pod_waits_for_the_secret_that_it_mounts(self, here):
        main = container("cat /keys/k", volumeMounts=[{"name": "s", "mountPath": "/keys"}])
        here.pod(main, volumes=[{"name": "s", "secret": {"secretName": "late"}}])
        assert here.event('secret "late" not found')["reason"] == "FailedMount"
        here.make("Secret", "late", data={"k": base64.b64encode(b"v").decode()})
        here.pod_is("Succeeded")
        assert here.logs() == "v"

    @pytest.mark.parametrize(
        ("script", "message"),
        [
            ("seq 1 2000 > /dev/termination-log", "".join(f"{n}\n" for n in range(1, 2001))[-4096:]),
            ("seq 1 200", "".join(f"{n}\n" for n in range(121, 201))),
        ],
        ids=["file", "log"],
    )
    def test_a_termination_message_is_the_end_of_the_file_or_else_of_the_log(self, here, script, message):
        here.pod(container(f"{script}; exit 1", terminationMessagePolicy="FallbackToLogsOnError"))
        assert here.pod_is("Failed")["containerStatuses"][0]["state"]["terminated"]["message"] == message

    def test_a_pod_past_its_deadline_fails(self, here):
        here.pod(FOREVER, activeDeadlineSeconds=1)
        assert here.pod_is("Failed")["reason"] == "DeadlineExceeded"

    def test_a_deleted_pod_is_asked_to_stop_then_killed_and_can_be_followed_to_the_end(self, here):
        here.pod("trap 'echo asked' TERM; echo up; while true; do sleep 600 & wait; done")
        here.prints("up")
        stream = here.follow()
        here.cluster.delete("pods", "p", here.namespace)
        assert stream.read() == b"up\nasked\n"
        wait_until(lambda: not here.get("pods", "p"))


@standins_only
class TestProcesses:
    #: Prints its own id, that of a child, and that of a child that has left the process group.
    FAMILY = """
import os, subprocess, time
children = [subprocess.Popen(["sleep", "600"], start_new_session=away).pid for away in (False, True)]
print(os.getpid(), *children, "up")
time.sleep(600)
"""

    def start_family(self, here):
        here.pod(python(self.FAMILY))
        here.prints("up")
        return [psutil.Process(int(pid)) for pid in here.logs().split()[:3]]

    @staticmethod
    def alive(process):
        with suppress(psutil.NoSuchProcess):
            return process.is_running() and process.status() != psutil.STATUS_ZOMBIE

    def test_a_container_takes_its_children_with_it(self, here):
        family = self.start_family(here)
        here.cluster.delete("pods", "p", here.namespace)
        wait_until(lambda: not any(map(self.alive, family)))

    @pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGKILL])
    def test_pods_end_with_the_sandbox(self, how, tmp_path, monkeypatch):
        monkeypatch.setenv("TMPDIR", str(tmp_path))
        with Sandbox() as sandbox, closing(Cluster("sandbox", sandbox.kubeconfig)) as cluster:
            family = self.start_family(Place(cluster, "default"))
            family[0].parent().send_signal(how)
            wait_until(lambda: not any(map(self.alive, family)))

    @pytest.mark.filterwarnings("ignore:Unverified HTTPS")
    def test_logs_are_not_served_to_a_client_without_the_api_servers_certificate(self, here):
        here.pod("echo private")
        here.pod_is("Succeeded")
        node = here.status("nodes", here.get("pods", "p")["spec"]["nodeName"])
        port = node["daemonEndpoints"]["kubeletEndpoint"]["Port"]
        assert here.logs() == "private\n"
        with (
            urllib3.PoolManager(cert_reqs=ssl.CERT_NONE, retries=False) as pool,
            pytest.raises(urllib3.exceptions.HTTPError),
        ):
            pool.request("GET", f"https://127.0.0.1:{port}/containerLogs/{here.namespace}/p/main")


class TestLogs:
    def test_options_cut_the_log_as_the_kubelet_does(self, here):
        here.pod(r"printf 'a\r\n\nb\rc\n'; sleep 1; printf 'd\nend'")
        here.pod_is("Succeeded")
        assert here.logs() == "a\n\nb\rc\nd\nend"
        assert here.logs(limitBytes=4) == "a\n\nb"
        assert here.logs(sinceSeconds=3600) == here.logs(follow="true") == here.logs()
        stamps = [line.split(" ")[0] for line in here.logs(timestamps="true").split("\n")]
        assert all(re.fullmatch(r"[\d-]{10}T[\d:]{8}\.\d{9}Z", stamp) for stamp in stamps)
        assert stamps == sorted(set(stamps))
        lines = here.logs().split("\n")
        second = stamps[3][:19]
        since = [line for line, stamp in zip(lines, stamps, strict=True) if stamp >= second]
        assert here.logs(sinceTime=f"{second}.999999999Z").split("\n") == since
        assert here.logs(sinceTime="2999-01-01T00:00:00Z") == ""
        with pytest.raises(Refused, match=r"400.*previous terminated container"):
            here.logs(previous="true")

    @standins_only
    def test_a_tail_may_be_longer_than_a_read(self, here):
        here.pod("seq 1 50000")
        here.pod_is("Succeeded")
        for count in 0, 1, 20000, 60000:
            assert here.logs(tailLines=count).split() == [str(n) for n in range(max(1, 50001 - count), 50001)]

    @standins_only
    @pytest.mark.slow
    def test_a_large_log_is_rotated_under_a_follower_that_misses_nothing(self, here, tmp_path):
        def gate(name):
            return f"until [ -e {tmp_path}/{name} ]; do sleep 0.1; done"

        here.pod(f"echo up; {gate('write')}; seq -f %099g 300000; {gate('end')}; echo after")
        here.prints("up")
        with ThreadPoolExecutor() as pool:
            followed = pool.submit(here.follow().read)
            (tmp_path / "write").touch()
            try:
                wait_until(lambda: here.logs(limitBytes=3) != "up\n")
            finally:
                (tmp_path / "end").touch()
        assert followed.result().split() == [b"up", *(b"%099d" % n for n in range(1, 300001)), b"after"]
