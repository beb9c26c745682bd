"""What the traces don't show of the kubelet. Most of it also runs against a real one."""

import base64
import re
import signal
import ssl
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress

import psutil
import pytest
import urllib3

from airflow_volcano.sandbox import Sandbox
from tests.rig.cluster import Cluster, Refused, wait_until
from tests.sandbox.place import FOREVER, Place, container, python, standins_only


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
