"""With `max_memory`, a role that is killed for want of memory gets more."""

import pytest

from airflow_volcano import Role, VolcanoJobOperator
from airflow_volcano.errors import SpecError
from tests.lifecycle.recovery.gang import faults

pytestmark = pytest.mark.tiers("sandbox")
HUNGRY = ["python3", "-c", "import time; data = b'x' * (150 << 20); time.sleep(2)"]


@pytest.fixture
def hungry(start_deferred):
    def hungry(cmds=HUNGRY, **arguments):
        resources = {"requests": {"memory": "30Mi"}, "limits": {"memory": "60Mi"}}
        roles = [
            Role("master", cmds=["python3", "-c", "import time; time.sleep(2)"]),
            Role("worker", cmds=cmds),
        ]
        return start_deferred(
            image="python:3.11-slim", roles=roles, container_resources=resources, **arguments
        )

    return hungry


def test_the_killed_role_doubles_up_to_the_most_and_the_log_gives_the_size_that_worked(
    hungry, cluster, namespace
):
    task = hungry(max_memory="220Mi", max_recoveries=3, on_finish_action="keep_job")
    task.result()
    assert [code for code, _ in faults(task)] == ["out-of-memory", "out-of-memory", "completed"]
    (job,) = cluster.list("jobs", namespace)
    sizes = [role["template"]["spec"]["containers"][0]["resources"] for role in job["spec"]["tasks"]]
    assert [(each["requests"]["memory"], each["limits"]["memory"]) for each in sizes] == [
        ("30Mi", "60Mi"),
        ("110Mi", "220Mi"),
    ]
    assert "Role worker ran with a memory limit of 220Mi" in task.log
    assert task.xcom["job_summary"]["recoveries"] == 2


@pytest.mark.parametrize(
    ("arguments", "jobs", "why"),
    [
        ({"max_memory": "100Mi", "max_recoveries": 3}, 2, "already has all that max_memory=100Mi allows"),
        ({"max_memory": "1Gi"}, 1, "could get 120Mi of memory, but recovery is off"),
        ({"max_recoveries": 3}, 1, "Raise the memory limit"),
    ],
)
def test_a_role_that_gets_no_more_fails_and_says_why(hungry, arguments, jobs, why):
    task = hungry(**arguments)
    assert why in str(task.failure())
    assert [code for code, _ in faults(task)] == ["out-of-memory"] * jobs


def test_cuda_running_out_of_memory_is_the_jobs_own_failure(hungry):
    raises = ["python3", "-c", "raise RuntimeError('CUDA out of memory. Tried to allocate 2.00 GiB')"]
    task = hungry(raises, max_memory="1Gi", max_recoveries=3)
    assert task.failure().fault_class == "job"
    assert len(faults(task)) == 1


@pytest.mark.parametrize(
    "arguments", [{"max_memory": "64GB"}, {"max_memory": 64}, {"max_memory": "1Gi", "max_recoveries": 0}]
)
def test_a_max_memory_that_can_not_work_is_refused(arguments):
    with pytest.raises(SpecError, match="max_memory"):
        VolcanoJobOperator(task_id="job", image="trainer:1", **arguments)
