"""Waits that the traces don't hold. The messages are worded as in Volcano 1.15.1 and the kubelet."""

from dataclasses import replace

import pytest

from airflow_volcano.diagnosis.evidence import SETTLE_SECONDS, ClusterState, Event, PodGroup
from airflow_volcano.diagnosis.waiting import why_waiting
from tests.diagnosis.scene import Scene, exited, group, nodes, queue, running, stamp, stuck

GPU = "nvidia.com/gpu"
NO_REASON = "pod group is not ready, 2 Pending, 2 minAvailable; Pending: 2 Unschedulable"
PREEMPTED = ("PreemptionByScheduler", "volcano: preempting to accommodate a higher priority pod")


def refused(message, *arguments, **options):
    scene = Scene(*arguments, **options)
    scene.set_group("Pending")
    scene.event(scene.group, "Unschedulable", message)
    return scene


def unplaced(message, *arguments, **options):
    scene = Scene(*arguments, **options)
    for index in range(scene.job.size):
        scene.pod(index, unschedulable=message)
    return scene


def test_a_full_queue_names_its_holders_with_the_idle_ones_first():
    scene = refused(f"queue resource quota insufficient: insufficient {GPU}", 2, {GPU: 8})
    scene.queue = queue({GPU: 64, "cpu": 512}, {GPU: 48})
    holders = [group(f"busy-{i}", "Running", {GPU: 8}) for i in range(6)] + [
        group("leaked", "Inqueue", {GPU: 8}, created=-3 * 86400),
        group("etl", "Running", {"cpu": 4}),
        group("over", "Completed", {GPU: 8}),
        group("behind-us", "Pending", {GPU: 8}),
    ]
    cause = why_waiting(scene.at(2), ClusterState(groups=[*holders, scene.group]))
    assert cause.summary == f"Queue research is full: too little {GPU} is left"
    assert cause.details == (
        f"{GPU}: asks 16, allocated 48, reserved 8, capability 64",
        f"held by PodGroup ml/leaked: {GPU} 8 (Inqueue with no running pod, 3 d old)",
        *(f"held by PodGroup ml/busy-{i}: {GPU} 8 (Running, 2 s old)" for i in range(4)),
        "and by 2 more",
    )
    assert "airflow-volcano sweep" in cause.remedy


def test_the_jobs_that_wait_for_a_queue_do_not_each_go_through_its_holders():
    looks = []

    class Watched(dict):
        def get(self, *arguments):
            looks.append(arguments)
            return super().get(*arguments)

    scene = refused(f"queue resource quota insufficient: insufficient {GPU}", 2, {GPU: 8})
    scene.queue = queue({GPU: 800}, {GPU: 800})
    held = Watched({GPU: 8})
    around = ClusterState(
        groups=[replace(group(f"busy-{i}", "Running", {}), min_resources=held) for i in range(100)]
    )
    for _ in range(50):
        assert why_waiting(scene.at(2), around).details[-1] == "and by 95 more"
    assert len(looks) <= 2 * 100


def test_the_key_of_a_full_queue_ignores_how_full_it_is():
    scene = refused("queue resource quota insufficient")
    keys = set()
    for allocated in (3, 4, 0):
        scene.queue = queue({"cpu": 4}, {"cpu": allocated})
        keys.add(why_waiting(scene.at(allocated + 2)).key)
    assert keys == {"queue-full"}


def test_a_full_queue_is_reported_without_the_right_to_read_it():
    cause = why_waiting(
        refused("queue resource quota insufficient: insufficient cpu, insufficient memory").at(2)
    )
    assert cause.summary == "Queue research is full: too little cpu, memory is left"
    assert cause.details == ("The gang of 2 pods asks for cpu 2.",)


def test_a_full_queue_is_worked_out_without_the_right_to_read_events_or_podgroups():
    scene = Scene()
    scene.group, scene.queue = None, queue({"cpu": 4}, {"cpu": 3})
    assert why_waiting(scene.at(1)) is None
    assert why_waiting(scene.at(SETTLE_SECONDS)).code == "queue-full"


def test_a_queue_without_a_limit_is_not_blamed_for_a_full_cluster():
    scene = refused("queue resource quota insufficient: insufficient cpu")
    scene.queue = queue({"cpu": 0})
    cause = why_waiting(scene.at(2), ClusterState(nodes(3, {"cpu": 4})))
    assert (cause.code, cause.details) == ("cluster-full", ("cpu: asks 2, of 12 on 3 nodes",))


def test_a_queue_without_a_limit_may_be_held_back_by_its_parent():
    scene = refused("queue resource quota insufficient: insufficient cpu")
    scene.queue = queue(parent="science")
    cause = why_waiting(scene.at(2))
    assert (cause.code, cause.details[-1]) == (
        "queue-full",
        "The limits of its parent, queue science, apply too.",
    )


def test_a_gang_that_fills_its_queue_exactly_can_fit():
    scene = refused("queue resource quota insufficient", 3, {"cpu": "100m"})
    scene.queue = queue({"cpu": "300m"}, {"cpu": "100m"})
    cause = why_waiting(scene.at(2), ClusterState(nodes(1, {"cpu": "300m"})))
    assert (cause.code, cause.details) == ("queue-full", ("cpu: asks 300m, allocated 100m, capability 300m",))


def test_the_resourcequota_plugin_makes_a_gang_wait_and_not_fail():
    message = "resource quota insufficient, requested: map[cpu:2], used: map[cpu:3], limited: map[cpu:4]"
    cause = why_waiting(refused(message).at(2))
    assert (cause.code, cause.severity) == ("quota-exceeded", "waiting")
    assert "limited: map[cpu:4]" in str(cause)


@pytest.mark.parametrize(
    ("phase", "code"),
    [
        (None, "volcano-silent"),
        ("", "volcano-silent"),
        ("Pending", "not-admitted"),
        ("Inqueue", "gang-incomplete"),
    ],
)
def test_a_wait_without_any_message_is_reported_once_it_has_lasted(phase, code):
    scene = Scene()
    scene.set_group(phase)
    if phase is None:
        scene.group = None
    assert why_waiting(scene.at(SETTLE_SECONDS - 1)) is None
    assert why_waiting(scene.at(SETTLE_SECONDS)).code == code


@pytest.mark.parametrize(
    ("reasons", "code"),
    [
        ("3 node(s) didn't match Pod's node affinity/selector", "no-matching-node"),
        ("3 node(s) were unschedulable", "no-matching-node"),
        (
            "1 node(s) didn't match Pod's node affinity/selector, 2 node(s) had untolerated taint(s)",
            "untolerated-taint",
        ),
        ("3 node(s) had untolerated taint {gpu: true}", "untolerated-taint"),
        (f"1 node(s) had untolerated taint(s), 2 Insufficient {GPU}", "cluster-full"),
        (
            "3 plugin TaintToleration predicates failed node(s) had untolerated taint {a: }",
            "untolerated-taint",
        ),
        (
            "3 plugin NodeAffinity predicates failed node(s) didn't match Pod's node affinity",
            "no-matching-node",
        ),
        ("3 plugin NodeUnschedulable predicates failed node(s) were unschedulable", "no-matching-node"),
        ("3 plugin NodePorts predicates failed node(s) didn't have free ports", "topology-unsatisfied"),
        ("3 plugin VolumeZone predicates failed node(s) had no available volume zone", "volume-unavailable"),
        ("3 node(s) resource fit failed", "cluster-full"),
        ("3 node(s) didn't match pod topology spread constraints", "topology-unsatisfied"),
        ("3 node(s) didn't have free ports for the requested pod ports", "topology-unsatisfied"),
        ("3 node(s) had volume node affinity conflict", "volume-unavailable"),
        ("3 pod has unbound immediate PersistentVolumeClaims", "volume-unavailable"),
        ("3 some plugin of the future said no", "unschedulable"),
    ],
)
def test_the_schedulers_reasons_are_told_apart_and_quoted(reasons, code):
    cause = why_waiting(unplaced(f"0/3 nodes are unavailable: {reasons}.").at(10))
    assert (cause.code, cause.severity) == (code, "waiting")
    assert reasons in str(cause)


def test_the_names_of_a_job_are_not_mistaken_for_reasons():
    message = "Pod reports/taint-ports-0 can possibly be assigned to n0, once minAvailable is satisfied"
    assert why_waiting(unplaced(message).at(10)).code == "unschedulable"


def test_taints_are_named_since_the_scheduler_no_longer_does():
    taints = [
        {"key": "gpu", "value": "true", "effect": "NoSchedule"},
        {"key": "spot", "effect": "PreferNoSchedule"},
    ]
    scene = unplaced("0/3 nodes are unavailable: 3 node(s) had untolerated taint(s).")
    cause = why_waiting(scene.at(2), ClusterState(nodes(3, {"cpu": 8}, taints=taints)))
    assert cause.details[-1] == "Taints: gpu=true:NoSchedule on 3 nodes"


@pytest.mark.parametrize(("tainted", "code"), [(4, "untolerated-taint"), (1, "cluster-full")])
@pytest.mark.parametrize("before", ["", "plugin TaintToleration predicates failed "], ids=["1.10", "1.8"])
def test_taints_are_the_obstacle_when_every_node_that_is_large_enough_reports_one(tainted, code, before):
    reasons = f"{6 - tainted} Insufficient {GPU}, {tainted} {before}node(s) had untolerated taint(s)"
    scene = unplaced(f"0/6 nodes are unavailable: {reasons}.", 2, {GPU: 8})
    assert why_waiting(scene.at(2), ClusterState(nodes(2, {"cpu": 8}) + nodes(4, {GPU: 8}))).code == code


def test_a_misspelt_selector_is_shown_beside_the_values_that_exist():
    scene = unplaced(NO_REASON, pod={"nodeSelector": {"pool": "h10"}})
    cause = why_waiting(scene.at(10), ClusterState(nodes(1, {"cpu": 8}, {"pool": "h100"})))
    assert cause.details == ("pool: asks h10, and nodes have h100",)


@pytest.mark.parametrize(
    "message", [NO_REASON, "In hyperNode s0: 0/2 nodes are unavailable: 2 Insufficient cpu."]
)
def test_a_hard_network_topology_is_named(message):
    cause = why_waiting(unplaced(message, networkTopology={"mode": "hard", "highestTierAllowed": 1}).at(10))
    assert cause.code == "topology-unsatisfied"
    assert "highestTierAllowed=1" in str(cause)


def test_a_gang_that_fits_in_sum_but_not_pod_by_pod_can_never_fit():
    scene = unplaced(NO_REASON, 3, {GPU: 5, "cpu": 1})
    cause = why_waiting(scene.at(10), ClusterState(nodes(2, {GPU: 8, "cpu": 64})))
    assert cause.summary.endswith(f"too little {GPU}")
    assert "the 2 nodes that they may use would hold 2" in str(cause)


def test_a_share_of_a_gpu_is_not_looked_for_among_a_nodes_resources():
    scene = unplaced(NO_REASON, 2, {"volcano.sh/vgpu-memory-percentage": 50})
    assert why_waiting(scene.at(10), ClusterState(nodes(2, {"cpu": 8}))).code == "unschedulable"


def test_only_the_nodes_that_a_role_selects_count_towards_its_fit():
    scene = unplaced(NO_REASON, 2, {"memory": "64Gi"}, pod={"nodeSelector": {"pool": "small"}})
    cluster = nodes(2, {"memory": "32863116Ki"}, {"pool": "small"}) + nodes(2, {"memory": "1Ti"})
    assert why_waiting(scene.at(10), ClusterState(cluster)).details == (
        "memory: each worker pod asks 64Gi, and the largest node that matches its selector has 31.3Gi",
    )


def test_pods_beyond_the_smallest_gang_wait_without_being_called_hopeless():
    scene = Scene(3, phase="Running", minAvailable=1)
    scene.pod(0, running())
    for index in (1, 2):
        scene.pod(index, unschedulable="0/1 nodes are unavailable: 1 Insufficient cpu.")
    cause = why_waiting(scene.at(10), ClusterState(nodes(1, {"cpu": 1})))
    assert cause.code == "cluster-full"
    assert cause.details[0] == "The job runs, but 2 of its 3 pods have no node."


def test_a_gang_that_started_in_part_is_told_to_request_resources():
    scene = Scene(pod={"containers": [{"name": "main"}]})
    scene.pod(0, running())
    scene.pod(1, unschedulable="0/1 nodes are unavailable: 1 node(s) didn't match pod anti-affinity rules.")
    assert "request no resources one by one" in why_waiting(scene.at(10)).details[0]


def test_a_preempted_job_that_still_says_running_is_shown_to_wait():
    scene = Scene(phase="Running")
    for index in (0, 1):
        scene.pod(index, running())
        scene.pod(index, exited(143, 61), deleted=60, gone=True, disruption=PREEMPTED)
        scene.pod(index, created=62, unschedulable="0/2 nodes are unavailable: 2 Insufficient cpu.")
    assert why_waiting(scene.at(63)) is None
    cause = why_waiting(scene.at(70))
    assert cause.code == "cluster-full"
    assert cause.details[0] == "The job's phase is still Running, but none of its pods runs."
    assert "train-worker-1 was preempted" in cause.details[1]


def test_a_preempted_job_that_is_back_outside_its_queue_has_no_pods_and_says_why():
    scene = refused("queue resource quota insufficient", 1, phase="Running")
    scene.pod(0, exited(143, 61), deleted=60, gone=True, disruption=PREEMPTED)
    cause = why_waiting(scene.at(70))
    assert cause.code == "queue-full"
    assert "still Running" in cause.details[0]
    assert "train-worker-0 was preempted" in cause.details[1]


def test_an_old_refusal_does_not_alarm_a_gang_that_is_enqueued_again():
    scene = refused("queue resource quota insufficient")
    scene.pod(0, created=600)
    scene.pod(1, created=600)
    assert why_waiting(scene.at(601)) is None


def test_a_restart_waits_out_the_grace_period_but_not_a_lost_node():
    scene = Scene(phase="Restarting", retries=1)
    scene.pod(0, running(), deleted=60)
    assert why_waiting(scene.at(120)) is None
    cause = why_waiting(scene.at(660))
    assert (cause.code, cause.details) == ("pods-terminating", ("train-worker-0 on node gpu-0",))


def test_a_pull_error_keeps_its_key_and_the_registrys_answer_while_it_backs_off():
    scene = Scene(1)
    pod = scene.pod(0, stuck("ErrImagePull", "toomanyrequests: rate limit exceeded"))
    scene.event(pod, "Failed", 'Failed to pull image "trainer:1": toomanyrequests: rate limit exceeded')
    scene.event(pod, "Failed", "Error: ImagePullBackOff", at=2)
    first = why_waiting(scene.at(2))
    scene.pod(0, stuck("ImagePullBackOff", 'Back-off pulling image "trainer:1"'))
    assert why_waiting(scene.at(20)) == first
    assert (first.severity, first.details[0]) == (
        "fault",
        "The node says: toomanyrequests: rate limit exceeded",
    )
    scene.pod(0, running(25))
    assert why_waiting(scene.at(26)) is None


def test_a_long_download_after_a_pull_error_is_no_longer_a_fault():
    scene = Scene(1)
    pod = scene.pod(0, stuck("ImagePullBackOff", "toomanyrequests"))
    scene.event(pod, "Failed", "Error: ErrImagePull", at=2)
    scene.event(pod, "Pulling", 'Pulling image "trainer:1"', at=12)
    early, late = why_waiting(scene.at(13)), why_waiting(scene.at(60))
    assert (early.severity, late.severity) == ("fault", "waiting")
    assert early.key != late.key


def test_an_image_that_can_never_start_outranks_other_faults():
    scene = Scene()
    scene.pod(0, stuck("CreateContainerConfigError", "couldn't find key token in Secret ml/wandb"))
    assert "key token in Secret ml/wandb" in why_waiting(scene.at(2)).summary
    scene.pod(1, stuck("InvalidImageName"))
    assert why_waiting(scene.at(2)).severity == "fatal"


def test_a_mount_failure_is_over_once_the_image_is_being_pulled():
    scene = Scene(1)
    pod = scene.pod(0, stuck("ContainerCreating"))
    scene.event(pod, "FailedMount", 'MountVolume.SetUp failed for volume "c" : configmap "hosts" not found')
    assert why_waiting(scene.at(10)).severity == "fault"
    scene.event(pod, "Pulling", 'Pulling image "trainer:1"', at=11)
    assert why_waiting(scene.at(600)) is None


@pytest.mark.parametrize(
    ("reason", "code"),
    [("FailedAttachVolume", "volume-unavailable"), ("FailedCreatePodSandBox", "container-error")],
)
def test_a_slow_node_is_reported_and_left_to_the_startup_timeout(reason, code):
    scene = Scene(1)
    scene.event(scene.pod(0, stuck("ContainerCreating")), reason, "not yet")
    cause = why_waiting(scene.at(10))
    assert (cause.code, cause.severity) == (code, "waiting")


def test_a_refusal_is_over_once_the_pod_exists_and_stays_over_when_the_pod_is_replaced():
    scene = Scene(1)
    scene.event(
        scene.job, "FailedCreate", "Error creating pods: [failed to create pod train-worker-0, err: no]"
    )
    assert why_waiting(scene.at(2)).code == "pod-refused"
    scene.pod(0, running(), created=5)
    assert why_waiting(scene.at(6)) is None
    scene.pod(0, exited(143, 61), created=5, deleted=60, gone=True)
    assert why_waiting(scene.at(61)) is None


def test_a_plugin_that_cant_create_its_objects_is_a_fault():
    scene = Scene()
    scene.group = None
    scene.event(scene.job, "PluginError", 'Execute plugin when job add failed, err: Service "1st" is invalid')
    cause = why_waiting(scene.at(10))
    assert (cause.code, cause.severity) == ("setup-refused", "fault")


def test_a_container_that_has_recovered_is_not_said_to_keep_restarting():
    scene = Scene(1, phase="Running", pod={"restartPolicy": "OnFailure"})
    scene.pod(0, running(30), container={"restartCount": 2, "lastState": exited(1, 10)})
    assert why_waiting(scene.at(31)).code == "container-restarting"
    assert why_waiting(scene.at(600)) is None


def test_repeats_and_noise_are_no_news():
    def event(kind, count):
        raw = {"metadata": {"name": "e", "uid": "e"}, "reason": "Unschedulable", "type": kind, "count": count}
        return Event.of({**raw, "firstTimestamp": stamp(0), "lastTimestamp": stamp(count)})

    def pod_group(second):
        status = {"phase": "Pending", "conditions": [{"lastTransitionTime": stamp(second)}]}
        return PodGroup.of({"metadata": {"name": "g", "uid": "g"}, "status": status})

    assert event("Normal", 1) == event("Normal", 25) is not None
    assert event("Warning", 1) is None
    assert pod_group(1) == pod_group(2)


def test_another_tool_s_group_is_listed_if_it_may_hold_gpus_under_limits():
    scene = refused(f"queue resource quota insufficient: insufficient {GPU}", 2, {GPU: 8})
    stated, silent = group("stated", "Running", {GPU: 8}), group("silent", "Running", {"pods": 1})
    for allocated, listed in ((8, False), (16, True)):
        scene.queue = queue({GPU: 16}, {GPU: allocated})
        cause = why_waiting(scene.at(2), ClusterState(groups=[stated, silent]))
        assert ("ml/silent" in str(cause)) is listed
