"""Shards under Kubernetes' own job controller."""

import re
from collections import Counter
from datetime import timedelta

import pytest

from airflow_volcano import VolcanoHook, VolcanoJobSensor
from airflow_volcano.sandbox import Faults
from tests.rig.cluster import wait_until
from tests.rig.jobs import running_pods
from tests.rig.tasks import Try

pytestmark = [pytest.mark.tiers("apiserver"), pytest.mark.rights("shards")]
FIRST, RETRY = {"try_number": 1, "max_tries": 1}, {"try_number": 2, "max_tries": 1}
#: Notes each start, and then does what a file of that shard says.
SCRIPT = """i=$JOB_COMPLETION_INDEX; echo $i >> "$0/started"; echo "shard $i"
[ ! -e "$0/$i" ] || . "$0/$i" """
RAISES = """python3 -c "raise ValueError('bad row in part-$i')"; exit 1"""
#: Waits until it is stopped, and then exits with the given code. The next run succeeds.
WAITS_ONCE = """rm "$0/$i"; trap 'exit {}' TERM; touch "$0/waiting"; sleep 600 & wait"""


@pytest.fixture
def shards(start_deferred, tmp_path):
    def shards(completions, ti=(), start=start_deferred, **arguments):
        cmds = ["sh", "-c", SCRIPT, str(tmp_path)]
        return start(ti=ti, image="busybox:1.36", cmds=cmds, completions=completions, **arguments)

    shards.do = lambda script, *indexes: [(tmp_path / str(index)).write_text(script) for index in indexes]
    shards.starts = lambda: Counter(map(int, (tmp_path / "started").read_text().split()))
    shards.waits = lambda: wait_until((tmp_path / "waiting").exists)
    return shards


def pod_of(cluster, namespace, index):
    return wait_until(
        lambda: cluster.list("pods", namespace, {"batch.kubernetes.io/job-completion-index": index})
    )[0]


def test_a_retry_runs_only_the_shards_that_failed(shards, start, cluster, namespace):
    shards.do(RAISES, 2, 3, 4, 9)
    shards.do("echo no such file; exit 3", 7)
    first = shards(12, FIRST, start, parallelism=6)
    report = str(first.failure())
    assert "failed in 5 of its 12 shards [failed-shards]" in report
    assert "4 shards (2-4, 9) exited with code 1: ValueError: bad row in part-2" in report
    assert "Shard 7 exited with code 3: no such file" in report
    assert first.xcom["job_summary"]["failed_indexes"] == [2, 3, 4, 7, 9]
    assert {int(index) for index in re.findall(r"\] shard (\d+)", first.log)} == {0, 2, 3, 4, 7, 9}
    assert cluster.list("podgroups", namespace) == []

    shards.do("", 2, 3, 4, 7, 9)
    retry = shards(12, RETRY, start, parallelism=6)
    retry.result()
    assert shards.starts() == Counter([*range(12), 2, 3, 4, 7, 9])
    assert retry.xcom["job_summary"]["progress"] == {"step": 12, "total": 12, "metrics": {}}
    assert "] shard 2" in retry.log
    assert (retry.warnings, cluster.leftovers(namespace)) == ([], [])


@pytest.mark.parametrize(
    ("ti", "changes", "said"),
    [
        ({"try_number": 2, "max_tries": 2}, {}, "the task was cleared"),
        (RETRY, {"env_vars": {"MODEL": "new"}}, "so every shard runs again"),
    ],
    ids=["cleared", "changed"],
)
def test_a_clear_or_another_spec_starts_afresh(shards, cluster, namespace, ti, changes, said):
    shards.do('rm "$0/$i"; exit 1', 1)
    shards(3, FIRST).failure()
    again = shards(3, ti, **changes)
    again.result()
    assert said in again.log
    assert (shards.starts(), cluster.leftovers(namespace)) == ({0: 2, 1: 2, 2: 2}, [])


def test_what_is_done_outlasts_a_timeout_and_a_retry_that_is_refused(shards, cluster, namespace, proxy):
    shards.do(WAITS_ONCE.format(0), 2)
    tries = [{"try_number": number, "max_tries": 2} for number in (1, 2, 3)]
    assert "2 of 3 shards done" in str(shards(3, tries[0], execution_timeout=timedelta(seconds=12)).failure())
    refusal = proxy.answer(422, method="POST", path="/jobs$", times=100)
    shards(3, tries[1]).failure()
    refusal.remove()
    shards(3, tries[2]).result()
    assert (shards.starts(), cluster.leftovers(namespace)) == ({0: 1, 1: 1, 2: 2}, [])


def test_without_the_right_to_leave_shards_out_all_run_again(shards, proxy):
    shards.do('rm "$0/$i"; exit 1', 1)
    shards(2, FIRST).failure()
    proxy.answer(403, path="/jobs/.*/status$", times=100)
    retry = shards(2, RETRY)
    retry.result()
    assert "The shards that are done have to run again" in retry.log
    assert shards.starts() == {0: 2, 1: 2}


@pytest.mark.parametrize(("code", "watched"), [(143, True), (0, True), (0, False)])
def test_a_preempted_shard_runs_again_and_spends_nothing(shards, cluster, namespace, code, watched):
    shards.do(WAITS_ONCE.format(code), 1)
    task = shards(3)
    shards.waits()
    running_pods(cluster, namespace, 1)
    if not watched:
        task.stop_triggerer()
    Faults(cluster.kubeconfig).preempt(name := pod_of(cluster, namespace, 1)["metadata"]["name"], namespace)
    wait_until(lambda: not cluster.get("pods", name, namespace))
    task.start_triggerer()
    task.result()
    assert (shards.starts(), task.xcom["job_summary"]["recoveries"]) == ({0: 1, 1: 2, 2: 1}, 0)
    assert cluster.leftovers(namespace) == []


@pytest.mark.parametrize("is_evicted", [False, True])
def test_a_shard_on_a_lost_node_runs_again(shards, cluster, namespace, monkeypatch, is_evicted):
    monkeypatch.setenv("AIRFLOW__VOLCANO__NODE_GRACE_SECONDS", "1")
    shards.do(WAITS_ONCE.format(0), 0)
    task = shards(1)
    shards.waits()
    faults, node = Faults(cluster.kubeconfig), running_pods(cluster, namespace, 1)[0]["spec"]["nodeName"]
    faults.lose_node(node, noticed=not is_evicted)
    try:
        if is_evicted:
            faults.preempt(pod_of(cluster, namespace, 0)["metadata"]["name"], namespace)
            faults.lose_node(node)
        task.wait_for("is marked as failed, since its node is lost")
    finally:
        faults.restore_node(node)
    task.result()
    assert (shards.starts(), len(task.xcom["job_summary"]["submissions"])) == ({0: 2}, 1)


def test_a_shard_that_can_not_start_fails_alone(shards, cluster, namespace):
    waits = {
        "name": "waits",
        "image": "busybox:1.36",
        "command": ["sh", "-c", "[ $JOB_COMPLETION_INDEX != 1 ] || sleep 600"],
    }
    shards.do("sleep 12", 2)
    task = shards(3, init_containers=[waits], startup_timeout_seconds=8)
    assert "it did not start within 8 s" in str(task.failure())
    assert task.xcom["job_summary"]["failed_indexes"] == [1]
    assert task.xcom["job_summary"]["progress"]["step"] == 2


def test_what_is_done_outlasts_a_next_job_that_is_refused(shards, cluster, namespace, proxy):
    shards.do('rm "$0/$i"; exit 75', 1)
    first = shards(3, FIRST, max_recoveries=1, recover_on_exit_code=75)
    first.job_name()
    refusal = proxy.answer(422, method="POST", path="/jobs$", times=100)
    first.failure()
    refusal.remove()
    shards(3, RETRY, max_recoveries=1, recover_on_exit_code=75).result()
    assert (shards.starts(), cluster.leftovers(namespace)) == ({0: 1, 1: 2, 2: 1}, [])


def test_the_sensor_does_not_trust_a_shard_that_it_saw_being_stopped(shards, cluster, namespace, tmp_path):
    shards.do(WAITS_ONCE.format(0), 0)
    container = {"name": "main", "image": "busybox:1.36", "command": ["sh", "-c", SCRIPT, str(tmp_path)]}
    spec = {"completionMode": "Indexed", "completions": 1, "template": {"spec": {"containers": [container]}}}
    with VolcanoHook() as hook:
        name = hook.submit_job({"apiVersion": "batch/v1", "kind": "Job", "spec": spec})["metadata"]["name"]
    sensor = Try(VolcanoJobSensor(task_id="wait", name=name, deferrable=True))
    sensor.wait_for("] shard 0")
    shards.waits()
    Faults(cluster.kubeconfig).preempt(pod_of(cluster, namespace, 0)["metadata"]["name"], namespace)
    assert "[unfinished-shards]" in str(sensor.failure())


def test_too_many_failed_shards_stop_the_rest(shards):
    shards.do("exit 1", 0, 1)
    task = shards(40, parallelism=2, max_failed_indexes=1)
    assert "did not get to finish" in str(task.failure())
    assert task.xcom["job_summary"]["failed_indexes"] == [0, 1]
    assert len(shards.starts()) < 10


def test_many_shards_wait_for_their_turn_in_silence_and_are_all_counted(shards, queue, cluster, namespace):
    small, cpu = queue(capability={"cpu": "200m"}), {"cpu": "10m"}
    shards.do("sleep 9", *range(20))
    task = shards(80, parallelism=40, queue_name=small, container_resources=cpu)
    task.wait_for(lambda: len(cluster.list("pods", namespace, fields="status.phase=Succeeded")) > 10)
    task.stop_triggerer()
    task.start_triggerer()
    task.result()
    assert re.findall(r"\[(?:unschedulable|queue-full|volcano-silent)\]", task.log) == []
    assert shards.starts() == Counter(range(80))
    [job] = task.xcom["job_summary"]["submissions"]
    assert job["held"]["seconds"]["cpu"] >= 20 * 9 * 0.01


def test_a_plain_job_gives_its_result_and_the_hook_and_the_sensor_take_it(start_deferred, cluster, namespace):
    def job(script):
        container = {"name": "main", "image": "busybox:1.36", "command": ["sh", "-c", script]}
        spec = {"backoffLimit": 0, "template": {"spec": {"containers": [container]}}}
        return {"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": "plain"}, "spec": spec}

    assert (
        start_deferred(manifest=job("echo 42 > /airflow/xcom/return.json"), do_xcom_push=True).result() == 42
    )
    with VolcanoHook() as hook:
        name = hook.submit_job(job("exit 3"))["metadata"]["name"]
        assert "code 3" in str(Try(VolcanoJobSensor(task_id="wait", name=name, deferrable=True)).failure())
        assert [each["metadata"]["name"] for each in hook.list_jobs(kind="Job.batch")] == [name]
        assert hook.delete_job(name)
    assert cluster.leftovers(namespace) == []
