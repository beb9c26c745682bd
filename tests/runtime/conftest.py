import json
import os
import subprocess
import sys

import pytest

from airflow_volcano.decorators import source, transport
from airflow_volcano.runtime import runner
from tests.rig.cluster import wait_until

AS_PID_1 = ["unshare", "--user", "--map-root-user", "--pid", "--fork", "--kill-child"]


def needs_a_pid_namespace():
    if subprocess.run(["env", *AS_PID_1, "true"], capture_output=True).returncode:
        pytest.skip("NOT TESTED AS PID 1: this machine gives no PID namespace")


class Container:
    """The program of a function's pod, as a process of this machine."""

    def __init__(self, folder, function, args, launcher, python, env, archive, requirements):
        self._log, self._message = folder / "log", folder / "message"
        spec = {"name": "base", "terminationMessagePath": str(self._message)}
        template = {"spec": {"containers": [spec]}}
        job = {"metadata": {}, "spec": {"tasks": [{"name": "worker", "replicas": 1, "template": template}]}}
        call = transport.encode(
            source.describe(function), args, {}, context={}, archive=archive, requirements=requirements
        )
        transport.install(job, call, python=[*launcher, python], spared=())
        transport.complete(job, call, result=True)
        spec["env"].append({"name": runner.SETTINGS, "value": runner.settings(stacks=True)})
        variables = {each["name"]: each.get("value", "job-worker-0") for each in spec["env"]}
        with self._log.open("ab") as log:
            self.process = subprocess.Popen(
                [*spec["command"], *spec["args"]],
                env={"PATH": os.environ["PATH"], "TMPDIR": str(folder), **variables, **env},
                cwd=folder,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )

    @property
    def log(self):
        return self._log.read_text()

    @property
    def message(self):
        return self._message.read_text()

    def wait_for(self, text, times=1):
        wait_until(lambda: self.log.count(text) >= times or self.process.poll() is not None)
        assert self.log.count(text) >= times, self.log

    def exit_code(self):
        return self.process.wait(120)

    def value(self):
        assert self.exit_code() == 0, self.log
        return json.loads(self.message)["value"]


@pytest.fixture
def run(tmp_path):
    """`run(function, *args)` starts a container. Those of one test are processes of one pod."""
    started = []

    def run(function, *args, launcher=(), python=sys.executable, env=(), archive=None, requirements=()):
        started.append(
            Container(tmp_path, function, args, launcher, python, dict(env), archive, requirements)
        )
        return started[-1]

    yield run
    for container in started:
        container.process.kill()
        container.process.wait()
