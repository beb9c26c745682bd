"""One scenario: a DAG of one task, with a namespace, a proxy and a connection of its own."""

import os
import shutil
import signal
import time
from contextlib import ExitStack
from pathlib import Path

import pytest

from tests.live.rig import FINAL
from tests.live.witness import Witness
from tests.rig.cluster import fresh_name
from tests.rig.proxy import Proxy

both_modes = pytest.mark.parametrize("deferrable", [False, True], ids=["blocking", "deferred"])
#: Pods and tests meet here. A real cluster's node has to see the same folder: see .github/kind.yaml.
GATES = Path("/tmp/airflow-volcano-gates")
TASK = "gang"
PATIENCE = float(os.environ.get("LIVE_PATIENCE", 300))

#: Shell functions for a pod's script. As process 1, a shell ignores the signals that it doesn't trap.
PRELUDE = """trap 'exit 143' TERM
await() { until [ -e "$GATE/$1" ]; do sleep 0.5; done; }
"""
UNTIL_RELEASED = """echo "at work"
await end; echo "all done"; exit "$(cat "$GATE/end")"
"""

DAG = """
import datetime

from airflow_volcano import {operator}
from airflow_volcano.compat import DAG

with DAG({dag_id!r}, schedule=None):
    {operator}{call}
"""


def eventually(condition, seconds=PATIENCE):
    """Like `wait_until`, but slow enough for dozens of threads at once."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"Still {value!r} after {seconds} s"
        time.sleep(0.5)
    return value


class Scene:
    def __init__(self, stage, name):
        self.stage, self.rest, self.cluster = stage, stage.rest, stage.cluster
        self.backends = stage.airflow.backends
        self.dag_id, self.run = fresh_name(name[:40]), None
        self.gate = GATES / self.dag_id
        #: What is shown with the test's result. Printing would mix it up with the other scenes'.
        self.story = []
        self._stack = ExitStack()

    def __enter__(self):
        with ExitStack() as stack:
            self.gate.mkdir(parents=True)
            stack.callback(shutil.rmtree, self.gate)
            self.namespace = self.cluster.make_namespace()
            stack.callback(self.cluster.drop_namespace, self.namespace)
            self.proxy = stack.enter_context(Proxy(self.cluster.user_kubeconfig))
            self.witness = stack.enter_context(Witness(self.cluster, self.namespace))
            self._stack = stack.pop_all()
        return self

    def __exit__(self, kind, error, traceback):
        with self._stack:
            if error and self.run:
                self.story.append(f"{self.dag_id}: {self.status}\n{self.jobs}")
                self.story.append(f"Left: {self.cluster.leftovers(self.namespace)}")
                for attempt in range(1, self.status.try_number + 1):
                    self.story.append(f"Try {attempt}:\n{self.log(attempt)[-2500:]}")
                self.run.mark_run("failed")

    def arguments(self, script=UNTIL_RELEASED, **pod_spec):
        """Those of a two-pod gang that runs `script`."""
        if self.cluster.tier == "kubeconfig":
            pod_spec["volumes"] = [{"name": "gate", "hostPath": {"path": str(self.gate)}}]
            mounts = [{"name": "gate", "mountPath": str(self.gate)}]
            pod_spec["containers"] = [{"name": "main", "volumeMounts": mounts}]
        return {
            "image": "busybox:1.36",
            "cmds": ["sh", "-c", PRELUDE + script],
            "env_vars": {"GATE": str(self.gate)},
            "replicas": 2,
            **({"pod_template": {"spec": pod_spec}} if pod_spec else {}),
        }

    def start(
        self, *, extra=None, conn_type="volcano", expand=None, operator="VolcanoJobOperator", **arguments
    ):
        """Write the DAG and run it. `extra` is the connection's, which lies in the secrets backend."""
        extra = extra or {"kube_config_path": str(self.proxy.kubeconfig)}
        self.backends.add_connection(self.dag_id, {"namespace": self.namespace, **extra}, conn_type)
        defaults = {} if "manifest" in arguments or operator == "VolcanoJobSensor" else self.arguments()
        arguments = {"task_id": TASK, "volcano_conn_id": self.dag_id, **defaults, **arguments}
        call = f".partial(**{arguments!r}).expand(**{expand!r})" if expand else f"(**{arguments!r})"
        self.rest.add_dag(self.dag_id, DAG.format(dag_id=self.dag_id, operator=operator, call=call))
        self._deferrable = arguments["deferrable"]
        eventually(lambda: self.rest.has_dag(self.dag_id))
        self.run = self.rest.trigger(self.dag_id)

    @property
    def status(self):
        return self.run.status(TASK)

    @property
    def jobs(self):
        return self.witness.jobs(dag_id=self.dag_id)

    def log(self, attempt=1):
        return self.run.log(TASK, attempt)

    def until(self, condition):
        """Wait for something that has to happen while the task is still going."""

        def met():
            over = self.status.state in FINAL
            value = condition()
            assert value or not over, "The task ended too soon."
            return value

        return eventually(met)

    def followed(self, attempt=1, streams=2):
        """Wait until this try reads the logs of running pods. Returns their job."""
        wanted = ("deferred" if self._deferrable else "running", attempt)
        self.until(lambda: self.status[:2] == wanted and len(self.proxy.streams(path="/log$")) >= streams)
        # Reading a log costs a request to Airflow, so that comes last.
        self.until(lambda: self.log(attempt).count("] at work") >= 2 or "Adopted" in self.log(attempt))
        return self.jobs[-1]

    def release(self, code=0, gate="end"):
        (draft := self.gate / "draft").write_text(str(code))
        draft.rename(self.gate / gate)

    def signal_worker(self, number=signal.SIGKILL):
        assert self.run.signal_worker(TASK, number), f"No worker to signal: {self.status}"

    def secrets_down(self, **limits):
        """A context in which looking up this scene's connection raises. See `Backends.outage`."""
        return self.backends.outage("secrets", of=self.dag_id, **limits)

    def xcom_down(self, **limits):
        """A context in which writing an XCom of this scene's DAG raises. See `Backends.outage`."""
        return self.backends.outage("xcom", of=self.dag_id, **limits)

    def together(self, action):
        """Wait for the module's other tests to get here too. Then one of them calls `action(stage)`."""
        self.stage.meet(action)

    def ends(self, state, attempt=1):
        """The task ends so, and nothing is left."""
        eventually(lambda: self.status.state in FINAL)
        assert self.status[:2] == (state, attempt)
        self.nothing_is_left()

    def nothing_is_left(self):
        eventually(lambda: all(job.stopped_at for job in self.jobs) and not self.witness.live_pods(), 120)
        eventually(lambda: not self.cluster.leftovers(self.namespace), 120)
        assert not self.witness.duplicates

    def logged(self, text, attempt=1):
        """The log, once it has `text`. A triggerer's lines can arrive after the task has ended."""
        return eventually(lambda: text in (log := self.log(attempt)) and log, 60)
