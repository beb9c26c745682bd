"""Failures that the traces don't hold."""

from dataclasses import replace

import msgspec
import pytest

from airflow_volcano.diagnosis.blame import first_failure
from airflow_volcano.diagnosis.cause import Cause
from airflow_volcano.diagnosis.failure import why_failed
from airflow_volcano.kinds.job import Verdict
from tests.diagnosis.scene import Scene, exited, running, stuck

FAILED = Verdict(False, "job-failed", "failed")
PREEMPTED = ("PreemptionByScheduler", "volcano: preempting to accommodate a higher priority pod")


def started(*arguments, **options):
    scene = Scene(*arguments, phase="Running", **options)
    for index in range(scene.job.size):
        scene.pod(index, running())
    return scene


def report(scene, last_lines=(), verdict=FAILED):
    first = first_failure(scene.roster)
    return why_failed(scene.at(1000), verdict, {first.pod.uid: last_lines} if last_lines else {}).cause


def test_the_first_to_fail_is_told_from_those_that_followed_and_those_that_were_killed():
    scene = started(5)
    scene.pod(0, exited(1, 70))
    scene.pod(3, exited(139, 60))
    scene.pod(1, exited(1, 71))
    scene.pod(2, exited(143, 73), deleted=72)
    cause = report(scene, ["step 41", "", "Segmentation fault"])
    assert cause.summary == "Job ml/train failed in pod train-worker-3: Segmentation fault"
    assert cause.details == (
        "First to fail: pod train-worker-3 on node gpu-3, whose container main exited with code 139 "
        "(SIGSEGV, a segmentation fault).",
        "Its last lines:",
        "  | step 41",
        "  | Segmentation fault",
        "Failed after it: train-worker-0, train-worker-1 exited with code 1.",
        "Killed with the job, and not at fault: train-worker-2.",
        "Still running at that point: train-worker-4.",
    )


def test_it_is_the_first_to_fail_though_its_peers_went_unseen():
    scene = Scene(3, phase="Failed")
    scene.pod(2, exited(1, 60))
    assert report(scene).details[0].startswith("First to fail: pod train-worker-2")


def test_ends_within_one_second_are_taken_in_the_order_they_were_seen():
    scene = started(3)
    for index in (2, 0, 1):
        scene.pod(index, exited(1, 60))
    assert first_failure(scene.roster).pod.name == "train-worker-2"


def test_a_preempted_pod_is_blamed_for_the_peer_that_missed_it_although_it_was_replaced():
    scene = started()
    scene.pod(1, exited(143, 61), deleted=60, gone=True, disruption=PREEMPTED)
    scene.pod(1, created=62)
    scene.pod(0, exited(1, 660))
    cause = report(scene)
    assert cause.code == "preempted"
    assert cause.details[0].startswith("First to fail: pod train-worker-1 on node gpu-1, which was preempted")
    assert "Failed after it: train-worker-0 exited with code 1." in cause.details


def test_a_pod_deleted_by_hand_is_blamed_for_a_peer_that_dies_within_the_second():
    scene = started()
    scene.pod(1, running(), deleted=60)
    scene.pod(0, exited(1, 60))
    assert (report(scene).code, first_failure(scene.roster).pod.name) == ("pod-deleted", "train-worker-1")


@pytest.mark.parametrize("replicas", [1, 3])
def test_a_deletion_that_fires_a_policy_within_the_second_is_still_named(replicas):
    scene = started(replicas)
    for index in reversed(range(replicas)):
        scene.pod(index, exited(143, 60), deleted=60, gone=True)
    assert report(scene).code == "job-failed"
    scene.event(scene.job, "ExecuteAction", "Start to execute action TerminateJob ", at=60)
    assert report(scene).summary.endswith(f"train-worker-{replicas - 1} was deleted from outside the job")


def test_an_old_suspension_is_not_blamed_for_an_eviction():
    scene = started(1)
    scene.job = replace(scene.job, at_rest=True)
    for at, command in ((10, "AbortJob"), (20, "ResumeJob")):
        scene.event(scene.job, "CommandIssued", f"Start to execute command {command}, and clean it up", at=at)
    scene.pod(0, running(), deleted=60, disruption=("EvictionByEvictionAPI", ""))
    assert report(scene).code == "evicted"


def test_a_preemption_that_the_job_survived_for_hours_is_only_history():
    scene = started()
    scene.pod(1, exited(143, 61), deleted=60, gone=True, disruption=PREEMPTED)
    scene.pod(1, running(63), created=62)
    scene.pod(0, exited(1, 4 * 3600))
    cause = report(scene)
    assert (cause.code, first_failure(scene.roster).pod.name) == ("job-failed", "train-worker-0")
    assert cause.details[-1] == "In earlier attempts: train-worker-1 was preempted."


def test_the_last_attempt_is_blamed_and_the_earlier_ones_are_listed():
    scene = Scene(retries=3)
    for created, culprit, state in ((1, 0, exited(7, 10)), (10, 0, exited(7, 20)), (20, 1, exited(3, 30))):
        for index in (0, 1):
            scene.pod(index, running(created), created=created)
        scene.pod(culprit, state, created=created)
        scene.pod(1 - culprit, running(created), created=created, deleted=created // 10 * 10 + 10, gone=True)
    details = report(scene).details
    assert "train-worker-1 on node gpu-1, whose container main exited with code 3" in details[0]
    assert details[-1] == (
        "The job's retry count reached 3. In earlier attempts: train-worker-0 (2 times) exited with code 7."
    )


def test_an_earlier_attempt_speaks_where_the_last_one_left_nothing():
    scene = started(1)
    scene.pod(0, exited(137, 10, "OOMKilled"))
    scene.pod(0, created=11, deleted=12, gone=True)
    cause = report(scene)
    assert cause.code == "out-of-memory"
    assert "no limit set" in cause.details[0]


def test_a_slow_sweep_over_a_large_gang_blames_nobody():
    scene = started(200)
    for index in range(200):
        scene.pod(index, exited(143, 61 + index // 20), deleted=60 + index // 20, gone=True)
    assert first_failure(scene.roster) is None


def test_restarts_from_before_the_gang_was_up_blame_nobody():
    scene = Scene(phase="Running", pod={"restartPolicy": "OnFailure"})
    scene.pod(0, running(), container={"restartCount": 2, "lastState": exited(255, 1)})
    scene.pod(1, running())
    assert first_failure(scene.roster) is None


def test_a_crash_loop_reports_its_last_exit_and_its_restarts():
    scene = started(pod={"restartPolicy": "OnFailure"})
    scene.pod(1, stuck("CrashLoopBackOff"), container={"restartCount": 3, "lastState": exited(7, 50)})
    cause = report(scene, verdict=Verdict(False, "crash-loop", "is in a crash loop"))
    assert cause.code == "crash-loop"
    assert cause.details[0].endswith("exited with code 7, and has been restarted 3 times.")


@pytest.mark.parametrize(
    ("status", "code", "phrase"),
    [
        (
            {"reason": "Evicted", "message": "The node was low on resource: memory. "},
            "evicted",
            "low on resource",
        ),
        ({"reason": "OutOfcpu", "message": "Pod was rejected: no cpu"}, "pod-rejected", "with OutOfcpu"),
        ({"reason": "UnexpectedAdmissionError"}, "pod-rejected", "device plugins"),
        (
            {"reason": "Terminated", "disruption": ("TerminationByKubelet", "shutdown")},
            "evicted",
            "(shutdown)",
        ),
        (
            {"disruption": ("DeletionByTaintManager", "NoExecute taint"), "deleted": 59},
            "node-lost",
            "NoExecute",
        ),
        ({"disruption": PREEMPTED, "deleted": 59}, "preempted", "priority_class_name"),
    ],
)
def test_what_the_cluster_did_to_a_pod_outranks_its_exit_code(status, code, phrase):
    scene = started(1)
    scene.pod(0, exited(137, 60), **status)
    cause = report(scene)
    assert cause.code == code
    assert phrase in str(cause)
    assert "137" not in str(cause)


@pytest.mark.parametrize(
    ("exit_code", "code", "phrase"),
    [
        (127, "command-not-runnable", "exists in image trainer:1"),
        (135, "job-failed", "/dev/shm"),
        (137, "job-failed", "SIGKILL"),
        (255, "job-failed", "exited with code 255."),
    ],
)
def test_exit_codes_are_explained(exit_code, code, phrase):
    scene = started(1)
    scene.pod(0, exited(exit_code, 60))
    assert (report(scene).code, phrase in str(report(scene))) == (code, True)


@pytest.mark.parametrize(("message", "shown"), [("bad shard 7", True), ("ValueError", False)])
def test_a_termination_message_is_added_unless_it_repeats_the_log(message, shown):
    scene = started(1)
    scene.pod(0, exited(1, 60, message=message))
    assert (f"Its termination message: {message}" in report(scene, ["ValueError"]).details) is shown


def test_a_job_that_volcano_gave_up_on_names_what_was_refused():
    scene = Scene(phase="Terminated")
    scene.event(
        scene.job, "FailedCreate", r'Message:"pods \"x\" is forbidden: violates PodSecurity \"restricted\"",'
    )
    scene.event(scene.job, "ExecuteAction", "Job failed on action SyncJob for retry limit reached", at=180)
    cause = report(scene, verdict=Verdict(False, "job-terminated", "was terminated"))
    assert (cause.code, cause.summary) == (
        "pod-refused",
        "Job ml/train was terminated: Volcano gave up on it",
    )
    assert 'It says: violates PodSecurity "restricted"' in cause.details


def test_a_timeout_keeps_its_code_and_says_how_far_the_pods_got():
    scene = started(3)
    scene.pod(1, exited(137, 9, "OOMKilled"))
    scene.event(scene.pod(2, stuck("ContainerCreating"), created=5), "Pulling", 'Pulling image "trainer:1"')
    cause = report(scene, verdict=Verdict(False, "startup-timeout", "did not start"))
    assert cause.code == "startup-timeout"
    assert cause.details[:2] == (
        "Its pods: 1 running, 1 failed, 1 starting.",
        'Pod train-worker-2 on node gpu-2 is still pulling image "trainer:1".',
    )


def test_a_pods_words_cannot_fold_or_colour_the_log():
    scene = started(1)
    scene.pod(0, exited(1, 60))
    text = str(report(scene, ["::group::hidden", "##[endgroup]", "\x1b[31mred\x1b[0m\x00\rover"]))
    assert "::group::" not in text
    assert "##[endgroup]" not in text
    assert "| red over\n" in text


def test_a_thousand_failures_and_huge_lines_make_a_short_report_that_survives_json():
    scene = started(1000)
    for index in range(1000):
        scene.pod(index, exited(1 + index % 100, 60 + index, message="m" * 4096))
    cause = report(scene, ["x" * 100_000] * 500)
    encoded = msgspec.json.encode(cause)
    assert len(encoded) < 5000
    assert len(str(cause).splitlines()) < 25
    assert msgspec.json.decode(encoded, type=Cause) == cause


TRACEBACK = [
    "Traceback (most recent call last):",
    '  File "train.py", line 1, in step',
    "ValueError: bad batch",
]


def test_a_bug_hours_after_an_eviction_that_the_job_survived_is_the_jobs_own():
    scene = started(3)
    scene.pod(2, exited(137, 100), reason="Evicted", disruption=("TerminationByKubelet", "low on memory"))
    broken = scene.pod(0, exited(1, 18_000))
    fault = why_failed(scene.at(18_001), FAILED, {broken.uid: TRACEBACK}).fault
    assert (fault.pod, fault.fault_class) == (broken.name, "job")


def test_running_out_of_memory_is_not_blamed_on_an_earlier_drain():
    scene = started(2)
    scene.pod(1, exited(143, 101), deleted=100, gone=True, disruption=("EvictionByEvictionAPI", ""))
    scene.pod(1, running(110), created=105)
    scene.pod(0, exited(137, 1500, "OOMKilled"))
    assert why_failed(scene.at(1501), FAILED).fault.code == "out-of-memory"


def test_a_pod_over_its_own_disk_limit_is_not_the_infrastructures_fault():
    scene = started(1)
    message = "Pod ephemeral local storage usage exceeds the total limit of containers 1Mi."
    scene.pod(0, exited(137, 60), reason="Evicted", message=message)
    fault = why_failed(scene.at(61), FAILED).fault
    assert (fault.code, fault.recoverable) == ("evicted", False)


SCRATCH = {"volumes": [{"name": "scratch", "emptyDir": {}}]}
PROXY = {"containers": [{"name": "main"}, {"name": "istio-proxy"}]}


@pytest.mark.parametrize(
    ("resource", "offender", "pod", "own"),
    [
        ("memory", "Container main was using 912345678Ki, request is 64Gi, has larger consumption", {}, True),
        ("memory", "Container main was using 900Gi, which exceeds its request of 0.", {}, True),
        ("memory", "Pod train-worker-1 was using 900Gi, request is 8Gi, has larger consumption", {}, True),
        ("ephemeral-storage", "Container main was using 800Gi, request is 0, has larger", {}, True),
        ("ephemeral-storage", "Container main was using 48Ki, request is 0, has larger", SCRATCH, True),
        ("ephemeral-storage", "Container main was using 48Ki, request is 0, has larger", {}, False),
        ("memory", "Container istio-proxy was using 9Gi, request is 128Mi, has larger", PROXY, False),
        ("memory", "", {}, False),
    ],
)
def test_a_pod_that_filled_its_node_is_at_fault_itself(resource, offender, pod, own):
    scene = started(2, pod=pod)
    message = (
        f"The node was low on resource: {resource}. Threshold quantity: 100Mi, available: 9Mi. {offender}"
    )
    scene.pod(0, exited(1, 55))
    scene.pod(
        1, exited(137, 60), reason="Evicted", message=message, disruption=("TerminationByKubelet", message)
    )
    fault = why_failed(scene.at(61), FAILED).fault
    assert (fault.code, fault.pod) == ("evicted", "train-worker-1")
    assert (fault.recoverable, fault.bad_nodes) == ((False, ()) if own else (True, ("gpu-1",)))


def test_a_victim_that_exits_sooner_than_the_culprit_is_not_blamed():
    scene = started(2)
    victim, culprit = scene.pod(0, exited(1, 60)), scene.pod(1, exited(1, 65))
    peer_gone = [*TRACEBACK[:2], "RuntimeError: [gloo/transport/tcp/pair.cc:534] Connection closed by peer"]
    failure = why_failed(scene.at(66), FAILED, {victim.uid: peer_gone, culprit.uid: TRACEBACK})
    assert failure.cause.summary == "Job ml/train failed in pod train-worker-1: ValueError: bad batch"
    unread = why_failed(scene.at(66), FAILED, {victim.uid: peer_gone})
    assert (unread.fault.pod, unread.fault.recoverable) == (culprit.name, False)


def test_a_deletion_that_ends_a_job_whose_pods_have_all_exited_0_can_be_recovered():
    scene = Scene(phase="Terminated", policies=[{"event": "PodEvicted", "action": "TerminateJob"}])
    scene.pod(0, exited(0, 60))
    scene.pod(1, exited(0, 60))
    scene.pod(1, exited(0, 60), deleted=60, gone=True)
    scene.event(scene.job, "ExecuteAction", "Start to execute action TerminateJob ")
    verdict = Verdict(False, "job-terminated", "was terminated")
    assert why_failed(scene.at(70), verdict).fault.recoverable
    scene.event(scene.job, "CommandIssued", "Start to execute command TerminateJob, and clean it up")
    assert not why_failed(scene.at(70), verdict).fault.recoverable
