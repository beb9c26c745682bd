"""The task log and the exception explain a job to someone who has no kubectl."""

from pathlib import Path

import pytest

from tests.rig.cluster import wait_until

NO_POLICIES = {"spec": {"policies": None}}
SMALL = {"cpu": "20m"}
NEVER_PULLED = "registry.invalid/trainer:1"


def pod(main=(), **spec):
    containers = {"containers": [{"name": "base", **dict(main)}]} if main else {}
    return {"spec": {"terminationGracePeriodSeconds": 2, **containers, **spec}}


def only_said(task, code):
    """The one message of the log that reports this cause."""
    task.wait_for(f"[{code}]")
    [text] = [text for _, text in task.records if f"[{code}]" in text]
    return text


def report(task, code):
    error = task.failure()
    assert f"[{code}]" in str(error).splitlines()[0], f"{error}\n{task.log}"
    return str(error)


def running_pods(cluster, namespace, count):
    def found():
        pods = [p for p in cluster.list("pods", namespace) if p["status"].get("phase") == "Running"]
        return len(pods) == count and sorted(p["metadata"]["name"] for p in pods)

    return wait_until(found)


def preempt(cluster, namespace, name):
    """The two steps that Volcano's scheduler takes, where its preempt action is turned on."""
    message = "volcano: preempting to accommodate a higher priority pod"
    mark = {
        "type": "DisruptionTarget",
        "status": "True",
        "reason": "PreemptionByScheduler",
        "message": message,
    }
    cluster.patch(
        "pods", name, namespace, [{"op": "add", "path": "/status/conditions/-", "value": mark}], "status"
    )
    cluster.delete("pods", name, namespace)


@pytest.fixture
def blocked_queue(cluster, namespace, queue):
    """A queue of 100m, of which a PodGroup that was left behind holds 90m."""
    name = queue(capability={"cpu": "100m"})
    header = {"apiVersion": "scheduling.volcano.sh/v1beta1", "kind": "PodGroup"}
    spec = {"queue": name, "minMember": 1, "minResources": {"cpu": "90m"}}
    cluster.create({**header, "metadata": {"name": "left-behind"}, "spec": spec}, namespace)
    wait_until(
        lambda: cluster.get("podgroups", "left-behind", namespace).get("status", {}).get("phase") == "Inqueue"
    )
    return name


@pytest.fixture
def short_grace(monkeypatch):
    monkeypatch.setenv("AIRFLOW__VOLCANO__FAULT_GRACE_SECONDS", "2")


def test_a_full_queue_is_explained_once_and_the_job_runs_when_it_frees(
    start, cluster, namespace, blocked_queue
):
    task = start("true", replicas=2, container_resources=SMALL, queue_name=blocked_queue)
    task.wait_for("[queue-full]")
    cluster.delete("podgroups", "left-behind", namespace)
    task.result()
    said = only_said(task, "queue-full")
    assert "cpu: asks 40m, allocated 0, reserved 90m, capability 100m" in said
    assert f"held by PodGroup {namespace}/left-behind: cpu 90m (Inqueue" in said
    assert "airflow-volcano sweep" in said


@pytest.mark.slow
def test_a_timeout_behind_a_full_queue_is_the_clusters_fault_and_is_not_recovered(
    start_deferred, blocked_queue
):
    arguments = {"container_resources": SMALL, "queue_name": blocked_queue, "max_recoveries": 1}
    task = start_deferred("true", replicas=2, schedule_timeout_seconds=8, **arguments)
    assert "[queue-full]" in report(task, "schedule-timeout")
    assert (task.error.fault_class, task.xcom["job_summary"]["recoveries"]) == ("infrastructure", 0)


@pytest.mark.slow
def test_the_timeout_repeats_why_the_gang_can_never_fit_its_queue(start, queue):
    name = queue(capability={"cpu": "30m"})
    task = start("true", replicas=2, container_resources=SMALL, queue_name=name, schedule_timeout_seconds=12)
    text = report(task, "schedule-timeout")
    assert f"can never fit queue {name}" in text
    assert task.error.fault_class == "configuration"
    assert "cpu: asks 40m, capability 30m" in text
    assert "cpu: asks 40m, capability 30m" in only_said(task, "exceeds-queue")


CLAIM = {"name": "data", "persistentVolumeClaim": {"claimName": "dataset"}}


@pytest.mark.parametrize(
    ("arguments", "code", "phrase"),
    [
        (
            {"container_resources": {"cpu": 5000}},
            "exceeds-cluster",
            "pod asks 5000, and the largest node has",
        ),
        pytest.param(
            {"container_resources": {"example.com/tpu": 1}},
            "exceeds-cluster",
            "example.com/tpu: each worker pod asks 1, and no node has any",
            marks=pytest.mark.slow,
        ),
        (
            {"pod_template": pod(nodeSelector={"rack": "7"})},
            "no-matching-node",
            "rack: asks 7, and no node has",
        ),
        pytest.param(
            {
                "pod_template": pod(
                    {"volumeMounts": [{"name": "data", "mountPath": "/data"}]}, volumes=[CLAIM]
                )
            },
            "volume-unavailable",
            '"dataset" not found',
            marks=pytest.mark.slow,
        ),
    ],
    ids=["too-large", "no-such-device", "selector", "claim"],
)
def test_a_gang_without_nodes_says_why_and_goes_on_waiting(start_deferred, arguments, code, phrase):
    task = start_deferred("true", **arguments)
    assert phrase in only_said(task, code)
    assert not task.done
    task.kill()


def test_a_queue_that_closes_is_reported(start_deferred, cluster, namespace, blocked_queue):
    task = start_deferred("true", container_resources=SMALL, queue_name=blocked_queue)
    task.wait_for("[queue-full]")
    raw = cluster.get("queues", blocked_queue)
    target = {
        "apiVersion": raw["apiVersion"],
        "kind": "Queue",
        "name": blocked_queue,
        "uid": raw["metadata"]["uid"],
    }
    header = {"apiVersion": "bus.volcano.sh/v1alpha1", "kind": "Command", "metadata": {"name": "close"}}
    cluster.create({**header, "action": "CloseQueue", "target": target}, namespace)
    assert f"Queue {blocked_queue} is Clos" in only_said(task, "queue-closed")
    task.kill()


@pytest.mark.usefixtures("short_grace")
def test_a_resourcequota_is_named_with_its_figures(start_deferred, cluster, namespace):
    header = {"apiVersion": "v1", "kind": "ResourceQuota", "metadata": {"name": "team"}}
    cluster.create({**header, "spec": {"hard": {"requests.cpu": "10m"}}}, namespace)
    wait_until(lambda: cluster.get("resourcequotas", "team", namespace).get("status", {}).get("used"))
    text = report(start_deferred("true", container_resources=SMALL), "quota-exceeded")
    assert "requests.cpu in quota team: asks 20m more, used 0, limit 10m" in text


@pytest.mark.slow
@pytest.mark.usefixtures("short_grace")
@pytest.mark.parametrize(
    ("arguments", "code", "phrase"),
    [
        (
            {"pod_template": pod(serviceAccountName="trainer")},
            "pod-refused",
            'serviceaccount "trainer" not found',
        ),
        (
            {"image": NEVER_PULLED, "pod_template": pod({"imagePullPolicy": "Never"})},
            "image-pull",
            f"Image {NEVER_PULLED} can't be pulled",
        ),
        (
            {
                "pod_template": pod(
                    {"volumeMounts": [{"name": "key", "mountPath": "/key"}]},
                    volumes=[{"name": "key", "secret": {"secretName": "wandb"}}],
                )
            },
            "config-missing",
            'secret "wandb" not found',
        ),
    ],
    ids=["service-account", "image", "secret-volume"],
)
def test_a_fault_that_lasts_is_warned_of_and_then_fails_the_task(start_deferred, arguments, code, phrase):
    task = start_deferred("true", **arguments)
    assert phrase in report(task, code)
    assert any(phrase in warning for warning in task.warnings)


def test_a_secret_that_arrives_late_fails_nothing(start_deferred, cluster, namespace):
    task = start_deferred("true", pod_template=pod({"envFrom": [{"secretRef": {"name": "wandb"}}]}))
    task.wait_for('secret "wandb" not found')
    cluster.create({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "wandb"}}, namespace)
    task.result()


def test_a_pull_error_that_passes_fails_nothing(start_deferred, cluster, namespace):
    task = start_deferred("true", image=NEVER_PULLED, pod_template=pod({"imagePullPolicy": "Never"}))
    task.wait_for("[image-pull]")
    [waiting] = cluster.list("pods", namespace)
    mended = [{"op": "replace", "path": "/spec/containers/0/image", "value": "busybox:1.36"}]
    cluster.patch("pods", waiting["metadata"]["name"], namespace, mended)
    task.result()


def test_an_invalid_image_name_fails_without_any_grace(start, monkeypatch):
    monkeypatch.setenv("AIRFLOW__VOLCANO__FAULT_GRACE_SECONDS", "3600")
    assert '"Trainer:1:2" is not a valid image name' in report(
        start("true", image="Trainer:1:2"), "image-invalid"
    )


@pytest.mark.slow
def test_a_job_that_lost_its_pods_says_that_it_waits_again(start_deferred, cluster, namespace, queue):
    name = queue(capability={"cpu": "40m"})
    task = start_deferred(
        "echo up; sleep 600", replicas=2, container_resources=SMALL, queue_name=name, overrides=NO_POLICIES
    )
    pods = running_pods(cluster, namespace, 2)
    task.wait_for(lambda: task.log.count("] up") == 2)
    cluster.patch("queues", name, None, {"spec": {"capability": {"cpu": "10m"}}})
    for each in pods:
        preempt(cluster, namespace, each)
    task.wait_for("was preempted")
    assert "capability 10m" in task.log
    assert not task.done
    task.kill()


@pytest.mark.slow
def test_a_pending_job_whose_pods_work_is_not_waiting_for_nodes(start_deferred):
    fetch = {"name": "fetch", "image": "busybox:1.36", "command": ["sh", "-c", "echo fetching; sleep 22"]}
    task = start_deferred("true", pod_template=pod(initContainers=[fetch]), schedule_timeout_seconds=20)
    task.result()
    assert "fetching" in task.log


@pytest.mark.slow
def test_a_crash_loop_ends_the_task_with_each_runs_output(start):
    task = start(
        "echo no dataset; exit 3",
        pod_template=pod(restartPolicy="OnFailure"),
        overrides={"spec": {"maxRetry": 2}},
    )
    text = report(task, "crash-loop")
    assert "exited with code 3" in text
    assert "| no dataset" in text
    assert task.log.count("] no dataset") >= 2


@pytest.mark.parametrize(("overrides", "code"), [(None, "job-terminated"), (NO_POLICIES, "dead-rank")])
def test_the_rank_that_died_is_named_with_its_last_lines(start_deferred, overrides, code):
    script = 'if [ "$VC_TASK_INDEX" = 1 ]; then echo "loss is NaN"; exit 7; fi; sleep 600'
    task = start_deferred(script, replicas=3, overrides=overrides)
    text = report(task, code)
    assert f"First to fail: pod {task.job_name()}-worker-1 on node " in text
    assert "exited with code 7" in text
    assert "| loss is NaN" in text


def test_running_out_of_memory_names_the_limit(start_deferred):
    hog = 'exec awk \'BEGIN { s = "x"; for (i = 0; i < 27; i++) s = s s; system("sleep 600") }\''
    text = report(start_deferred(hog, container_resources={"memory": "32Mi"}), "out-of-memory")
    assert "ran out of memory (limit 32Mi" in text


def test_a_command_that_does_not_exist_is_named(start_deferred):
    assert "torchrn" in report(start_deferred(image="busybox:1.36", cmds=["torchrn"]), "command-not-runnable")


@pytest.mark.slow
def test_a_preemption_is_told_from_the_kills_that_follow(start_deferred, cluster, namespace):
    policies = [{"event": "PodEvicted", "action": "TerminateJob"}]
    task = start_deferred("sleep 600", replicas=2, overrides={"spec": {"policies": policies}})
    peer, victim = running_pods(cluster, namespace, 2)
    task.wait_for("is Running")
    preempt(cluster, namespace, victim)
    text = report(task, "preempted")
    assert f"First to fail: pod {victim}" in text
    assert f"not at fault: {peer}" in text


@pytest.mark.slow
def test_each_attempt_of_a_restarted_job_is_in_the_report(start_deferred, gate):
    spec = {"maxRetry": 2, "policies": [{"event": "PodFailed", "action": "RestartJob"}]}
    task = start_deferred("echo bad shard; exit 5", overrides={"spec": spec}, env_vars=gate.env)
    task.wait_for("config-missing")
    gate.open()
    assert f"In earlier attempts: {task.job_name()}-worker-0 exited with code 5" in report(task, "job-failed")


def shared_manifest(name):
    text = (Path(__file__).parents[2] / "manifests" / name).read_text()
    return text.replace("image: busybox", "image: busybox:1.36").replace("cpu: 1", "cpu: 10m")


@pytest.mark.slow
@pytest.mark.tiers("sandbox", "apiserver")  # Real Volcano may never give up. See docs/guarantees.md.
def test_a_policy_that_deletes_pods_which_can_not_start_is_no_outsider(start_deferred):
    task = start_deferred(
        manifest=shared_manifest("pending-policy-blamed-on-outsider.yaml"), max_recoveries=1
    )
    error = task.failure()
    assert "RestartTask" in str(error)
    assert '"not-there" not found' in str(error)
    assert task.xcom["job_summary"]["recoveries"] == 0


@pytest.mark.slow
def test_a_container_that_outlives_the_main_one_is_named(start_deferred):
    task = start_deferred(manifest=shared_manifest("own-sidecar-hangs.yaml"))
    task.wait_for("has ended, but shipper keeps the pod alive")
    task.kill()
