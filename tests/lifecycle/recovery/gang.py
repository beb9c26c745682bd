"""A gang of two ranks, and the faults that it met."""

import re
from collections import namedtuple

Placed = namedtuple("Placed", "name uid node")

#: In a try's first job it runs until it is stopped, and then exits 0. In any later one it ends at once.
ONCE = """echo "run $AIRFLOW_VOLCANO_RECOVERY"; [ "$AIRFLOW_VOLCANO_RECOVERY" = 0 ] || exit 0
trap 'echo saved; exit 0' TERM; sleep 600 & wait"""
ALWAYS = """echo "run $AIRFLOW_VOLCANO_RECOVERY"; trap 'exit 143' TERM; sleep 600 & wait"""
#: Rank 0 dies of its peer's absence once that file exists.
VICTIM = """echo "run $AIRFLOW_VOLCANO_RECOVERY"; [ "$AIRFLOW_VOLCANO_RECOVERY" = 0 ] || exit 0
trap 'exit 143' TERM; until [ "$VC_TASK_INDEX" = 0 -a -e {flag} ]; do sleep 0.1; done; exit 1"""
GANG = {"replicas": 2, "container_resources": {"cpu": "10m", "nvidia.com/gpu": 2}}
COMPLETES = [{"event": "TaskCompleted", "action": "CompleteJob"}]


def faults(task):
    ended = task.xcom["job_summary"]["submissions"]
    return [(each["code"], each["fault"] and each["fault"]["node"]) for each in ended]


class Steered:
    """A gang under the runner. In each run, each rank waits for the test to say what it does next."""

    SCRIPT = """run=$AIRFLOW_VOLCANO_RECOVERY; echo "start $run" >> "$0/journal"; echo "run $run"
    trap 'echo "end $run" >> "$0/journal"' EXIT; trap 'echo saved; exit 0' TERM
    while :; do
      for next in "$0/$run.$VC_TASK_INDEX" "$0/$run.all"; do [ ! -e "$next" ] || . "$next"; done
      sleep 0.1
    done"""

    def __init__(self, folder, cluster, namespace):
        self._folder, self._cluster, self._namespace = folder, cluster, namespace
        self.arguments = {
            **GANG,
            "image": "python:3.11-slim",
            "cmds": ["sh", "-c", self.SCRIPT, str(folder)],
            "termination_grace_period": 3,
            "runner": True,
        }

    def then(self, run, script, rank="all"):
        (draft := self._folder / "draft").write_text(script + "\n")
        draft.rename(self._folder / f"{run}.{rank}")

    def runs(self, task, run, ranks=2):
        """The pods by their names, once the task's log shows that this run has begun in all."""
        task.wait_for(
            lambda: len(set(re.findall(rf"^\[(\S+)\] run {run}$", task.log, re.MULTILINE))) == ranks
        )
        return self.pods

    @property
    def pods(self):
        listed = self._cluster.list("pods", self._namespace)
        found = (
            Placed(p["metadata"]["name"], p["metadata"]["uid"], p["spec"].get("nodeName")) for p in listed
        )
        return sorted(found)

    @property
    def journal(self):
        return (self._folder / "journal").read_text().splitlines()

    def assert_runs_kept_apart(self):
        order = [int(entry.split()[1]) for entry in self.journal]
        assert order == sorted(order), self.journal
