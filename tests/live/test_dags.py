"""Short jobs, mapping, secrets and connections, through a real scheduler, worker and triggerer."""

import os
import re
import secrets
import shutil

import pytest

from tests.live.rig import FINAL
from tests.live.scene import TASK, both_modes, eventually

pytestmark = [pytest.mark.live, pytest.mark.timeout(1500)]

CHAINS = """
from airflow_volcano import VolcanoJobOperator
from airflow_volcano.compat import DAG

with DAG({dag_id!r}, schedule=None, default_args={{"volcano_conn_id": {dag_id!r}, "deferrable": True}}):
    for chain in range({chains}):
        tasks = [
            VolcanoJobOperator(task_id=f"t{{chain}}-{{step}}", image="busybox:1.36", cmds=["true"])
            for step in range({length})
        ]
        for task, following in zip(tasks, tasks[1:]):
            task >> following
"""
WIDTH, LENGTH = map(int, os.environ.get("LIVE_CHAINS", "4x2").split("x"))


def stored(scene):
    return scene.rest.airflow.bucket.read(f"dag_id={scene.dag_id}/")


@pytest.mark.timeout(750 * LENGTH)
def test_chains_of_short_jobs_succeed_without_a_retry(scene):
    """Each job ends while Airflow is still busy with its deferral. $LIVE_CHAINS=20x20 makes it a long run."""
    extra = {"namespace": scene.namespace, "kube_config_path": str(scene.proxy.kubeconfig)}
    scene.rest.add_connection(scene.dag_id, extra)
    scene.rest.add_dag(scene.dag_id, CHAINS.format(dag_id=scene.dag_id, chains=WIDTH, length=LENGTH))
    eventually(lambda: scene.rest.has_dag(scene.dag_id))
    run = scene.rest.trigger(scene.dag_id)
    eventually(lambda: run.state in FINAL, 700 * LENGTH)
    query = "SELECT state, try_number FROM task_instance WHERE dag_id = :dag"
    assert scene.rest.rows(query, dag=scene.dag_id) == [("success", 1)] * (WIDTH * LENGTH)
    scene.nothing_is_left()


def test_a_job_that_ends_in_time_succeeds_with_all_its_lines_however_many(scene):
    """The triggerer's supervisor would need minutes for them."""
    script = f"echo at work; await end; seq 100001 190000 | sed 's/$/ {'.' * 60}/'; sleep 2"
    secret, key = secrets.token_hex(12), f"api_key_{secrets.token_hex(4)}"
    scene.rest.add_variable(key, secret)
    gang = {**scene.arguments(f'{script}; echo "it is $KEY, really"'), "replicas": 4}
    gang["env_vars"]["KEY"] = f"{{{{ var.value.{key} }}}}"
    scene.start(**gang, deferrable=True)
    scene.followed(streams=4)
    scene.release()
    scene.ends("success")
    # From S3: the API server takes longer to sort and send them than the test to run.
    eventually(lambda: "".join(stored(scene).values()).count("] it is ") == 4)
    log = "".join(stored(scene).values())
    lines = re.findall(r"-worker-(\d)\] (\d{6}) \.{60}", log)
    assert len(lines) == len(set(lines)) == 4 * 90_000
    assert log.count("] it is ***, really") == 4
    assert not scene.rest.v3 or "written directly from here on" in log
    assert not list(scene.rest.airflow.home.glob(f"logs/*/*{scene.dag_id}/**/.*"))


def test_the_log_of_a_recovered_try_has_both_jobs(scene):
    script = 'echo "at work $AIRFLOW_VOLCANO_RECOVERY"; exit $((75 * (1 - AIRFLOW_VOLCANO_RECOVERY)))'
    gang = {**scene.arguments(script), "replicas": 1}
    scene.start(**gang, deferrable=True, max_recoveries=1, recover_on_exit_code=75)
    scene.ends("success")
    log = scene.logged("] at work 1")
    assert log.count("] at work 0") == 1


@both_modes
def test_each_mapped_task_has_its_own_job_log_and_verdict(scene, deferrable):
    gang = scene.arguments('echo "my code is $1"; exit "$1"')
    scene.start(**gang, deferrable=deferrable, expand={"arguments": [["sh", "0"], ["sh", "7"], ["sh", "0"]]})
    states = lambda: [scene.run.status(TASK, index).state for index in range(3)]  # noqa: E731
    eventually(lambda: all(state in FINAL for state in states()))
    assert states() == ["success", "failed", "success"]
    scene.nothing_is_left()
    for index, code in enumerate([0, 7, 0]):
        (job,) = scene.witness.jobs(map_index=str(index))
        assert scene.run.xcom(TASK, "job_uid", index) == job.uid
        # A worker uploads its log after the task has ended.
        eventually(lambda: f"] my code is {code}" in scene.run.log(TASK, map_index=index), 60)  # noqa: B023


def test_marking_one_mapped_task_spares_the_others(scene):
    scene.start(deferrable=True, expand={"arguments": [["first"], ["second"]]})
    eventually(lambda: len(scene.proxy.streams(path="/log$")) == 4)
    scene.run.mark(TASK, "failed", map_index=1)
    eventually(lambda: scene.witness.jobs(map_index="1")[0].stopped_at)
    scene.release()
    eventually(lambda: scene.run.status(TASK, 0).state in FINAL)
    assert scene.run.status(TASK, 0).state == "success"
    scene.nothing_is_left()


@both_modes
def test_a_secret_that_a_pod_prints_is_masked(scene, deferrable):
    secret, key = secrets.token_hex(12), f"api_key_{secrets.token_hex(4)}"
    scene.rest.add_variable(key, secret)
    gang = scene.arguments('echo "it is $KEY, really"; exit 1')
    gang["env_vars"]["KEY"] = f"{{{{ var.value.{key} }}}}"
    scene.start(**gang, deferrable=deferrable)
    scene.ends("failed")
    assert secret not in scene.logged("] it is ***, really")
    logs = {file.name: file.read_text(errors="replace") for file in scene.rest.airflow.home.glob("*.log")}
    logs |= scene.rest.airflow.task_logs(scene.dag_id)
    assert [name for name, text in logs.items() if secret in text] == []


@both_modes
def test_a_kubernetes_connection_with_extras_works_alike_in_both_modes(scene, deferrable):
    """S35 and S36."""
    extra = {"kube_config": scene.proxy.kubeconfig.read_text(), "disable_tcp_keepalive": True}
    scene.start(deferrable=deferrable, conn_type="kubernetes", extra=extra)
    scene.followed()
    assert scene.proxy.token not in str(scene.rest.rows("SELECT kwargs FROM trigger"))
    scene.release()
    scene.ends("success")
    assert scene.proxy.token not in scene.logged("] all done")


def test_a_kubeconfig_that_the_triggerer_lacks_is_named_and_a_worker_follows(scene):
    """S35."""
    shutil.copy(scene.proxy.kubeconfig, scene.rest.airflow.home / "worker/only-here")
    scene.start(deferrable=True, extra={"kube_config_path": "~/only-here"})
    scene.until(lambda: scene.status.state == "deferred")
    scene.release()
    scene.ends("success")
    assert len(scene.jobs) == 1
    assert "triggerer" in scene.logged("~/only-here does not exist").rpartition("does not exist")[2]


def test_a_trigger_that_meets_nonsense_leaves_nothing_running(scene):
    scene.start(deferrable=True)
    job = scene.followed()
    nonsense = scene.proxy.answer(200, body={"items": [7], "metadata": 7}, watch=False, path="/jobs")
    scene.proxy.expire_streams()
    scene.until(lambda: nonsense.hits)
    scene.release()
    eventually(lambda: scene.status.state in FINAL)
    scene.nothing_is_left()
    assert job.succeeded or scene.status.state == "failed"


def test_a_trigger_that_airflow_fails_leaves_nothing_running(scene):
    scene.start(deferrable=True)
    scene.followed()
    # Airflow then resumes the task with no event, just as it does when a trigger raises.
    expire = "UPDATE task_instance SET trigger_timeout = start_date WHERE dag_id = :dag RETURNING 1"
    assert scene.rest.rows(expire, dag=scene.dag_id)
    scene.ends("failed")
