"""The culprit is found among pods that the task does not follow, and that Volcano deletes at once."""

import pytest

pytestmark = pytest.mark.tiers("sandbox")

#: The last rank raises, and is slow to exit. Rank 0 dies of it, and Volcano deletes the rest.
STUMBLE = """echo up > {folder}/$VC_TASK_INDEX
if [ $VC_TASK_INDEX = {culprit} ]; then
  until [ $(ls {folder} | wc -l) = {replicas} ]; do sleep 0.2; done
  printf 'Traceback (most recent call last):\\n  File "train.py", line 1, in step\\nKeyError: 7\\n'
  trap '' TERM; echo > {folder}/raised; sleep 4; exit 1
fi
[ $VC_TASK_INDEX -lt {victims} ] || exec sleep 600
until [ -e {folder}/raised ]; do sleep 0.5; done
echo 'RuntimeError: [gloo/transport/tcp/pair.cc:553] Connection closed by peer [10.0.0.2]:685'; exit 1"""


@pytest.mark.parametrize(
    ("replicas", "victims", "get_logs"),
    [
        (3, 2, False),
        (24, 23, True),
        pytest.param(256, 20, True, marks=[pytest.mark.slow, pytest.mark.timeout(600)]),
    ],
)
def test_a_culprit_that_is_slow_to_exit_is_named_with_its_exception(
    start_deferred, tmp_path, replicas, victims, get_logs
):
    script = STUMBLE.format(folder=tmp_path, culprit=replicas - 1, replicas=replicas, victims=victims)
    task = start_deferred(script, replicas=replicas, get_logs=get_logs, max_recoveries=1)
    error = task.failure()
    assert str(error).partition("\n")[0].endswith(f"-worker-{replicas - 1}: KeyError: 7 [job-terminated]")
    assert (error.pod, error.fault_class) == (f"{task.job_name()}-worker-{replicas - 1}", "job")
    assert task.xcom["job_summary"]["recoveries"] == 0
