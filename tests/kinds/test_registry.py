"""Whatever is generic takes every kind, and names none."""

import json
import re
from contextlib import suppress
from pathlib import Path

import pytest

import airflow_volcano
from airflow_volcano import VolcanoHook, VolcanoJobOperator, VolcanoJobSensor
from airflow_volcano.cli import main
from airflow_volcano.kinds.registry import DEFAULT, JOB_KINDS
from airflow_volcano.sandbox import Faults
from tests.rig import kinds
from tests.rig.cluster import Refused, wait_until
from tests.rig.jobs import FOREVER
from tests.rig.tasks import Try

pytestmark = pytest.mark.rights("ray", "trainer")
PACKAGE = Path(airflow_volcano.__file__).parent
#: The thin operators, and what is about Volcano's own job by its nature.
SPECIFIC = re.compile(
    r"kinds/(\w+/|registry)|operators/(job|job_arguments|ray|train)\.py|sandbox/|flow/|decorators/|__init__\.py"
)


def test_generic_code_names_no_kind():
    # Kubernetes' own Job has only everyday words.
    others = [kind for kind in JOB_KINDS if kind.kind != DEFAULT.kind]
    words = {
        word for kind in others for word in (kind.kind, kind.api_version.partition("/")[0], kind.product)
    }
    named = re.compile(
        "|".join(
            [
                *map(re.escape, words),
                r"kinds\.\w+\.\w+ import",
                r"kinds\.\w+ import manifest",
                "jobset",
                r"\bBatchJob\b|\bJob\.batch",
                r"\bvcjob",
                r"batch\.volcano\.sh/",
            ]
        ),
        re.I,
    )
    found = {
        f"{path.relative_to(PACKAGE)}: {word}"
        for path in PACKAGE.rglob("*.py")
        if not SPECIFIC.match(str(path.relative_to(PACKAGE)))
        for word in named.findall(path.read_text())
    }
    # A bare PodGroup is no kind of job. Only what makes one, or cleans up after one, may know of it.
    about_groups = re.compile(r"(.*/pod_group|task/orphans|lifecycle/sweep/\w+)\.py: kinds\.podgroup\.")
    assert [each for each in found if not about_groups.match(each)] == []


@pytest.fixture(params=["vcjob", "rayjob", "trainjob"])
def manifest(request, cluster, namespace, connection, tmp_path):
    """`manifest(script)` writes a file with a job of each kind, whose controller is at work."""
    with kinds.running(request.param, cluster, namespace) as kind:

        def manifest(script):
            operator = getattr(airflow_volcano, kind._operator)(task_id="job", **kind._arguments(script))
            with VolcanoHook() as hook:
                job = operator.compose(None, hook).job
            (path := tmp_path / "job.json").write_text(json.dumps(job))
            return path

        manifest.kind = kind
        yield manifest


def test_the_commands_the_hook_and_the_sensor_take_it(manifest, connection, cluster, namespace, capsys):
    path, flags = (
        manifest("echo oh no; exit 3"),
        ["--kubeconfig", connection["kube_config_path"], "-n", namespace],
    )
    assert main(["render", str(path)]) == main(["check", str(path), *flags]) == 0
    with VolcanoHook() as hook:
        job = hook.submit_job(path)
        name = job["metadata"]["name"]
        assert "code 3" in str(Try(VolcanoJobSensor(task_id="wait", name=name, deferrable=True)).failure())
        assert [each["metadata"]["name"] for each in hook.list_jobs(kind=job["kind"])] == [name]
        capsys.readouterr()
        assert main(["explain", name, *flags]) == 0
        assert "code 3" in capsys.readouterr().out
        assert hook.delete_job(name)
    assert cluster.leftovers(namespace) == []


@pytest.mark.tiers("sandbox", "apiserver")
def test_a_preempted_pod_is_the_same_cause_and_is_recovered(manifest, cluster, namespace):
    script = f'test "$AIRFLOW_VOLCANO_RECOVERY" = 1 || {{ {FOREVER}; }}'
    task = Try(
        VolcanoJobOperator(task_id="job", manifest=manifest(script), max_recoveries=1, deferrable=True)
    )
    task.wait_for("] up")
    name = task.job_name()
    running = wait_until(
        lambda: [pod for pod in cluster.list("pods", namespace) if pod["status"]["phase"] == "Running"]
    )
    Faults(cluster.kubeconfig).preempt(running[0]["metadata"]["name"], namespace)
    # The scripted controllers don't miss a pod, so their word is given here.
    if controller := manifest.kind.controller:
        task.wait_for(lambda: not cluster.get("pods", running[0]["metadata"]["name"], namespace))
        failed = {
            "type": "Failed",
            "status": "True",
            "reason": "FailedJobs",
            "message": "",
            "lastTransitionTime": "2026-01-01T00:00:00Z",
        }
        status = {
            "rayjobs": {"jobDeploymentStatus": "Failed", "jobStatus": "FAILED"},
            "trainjobs": {"conditions": [failed]},
        }
        with suppress(Refused):
            cluster.patch(controller.plural, name, namespace, {"status": status[controller.plural]}, "status")
    task.result()
    assert [each["code"] for each in task.xcom["job_summary"]["submissions"]] == ["preempted", "completed"]
    assert cluster.leftovers(namespace) == []
