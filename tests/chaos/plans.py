"""What each task of a chaos run does and suffers."""

import random
from dataclasses import dataclass

#: The faults that end a task from Airflow's side, and the states that each may leave it in.
STOPS = {"mark failed": {"failed"}, "mark success": {"success"}, "fail the run": {"failed", "skipped"}}
#: The faults that a task with `max_recoveries` has to survive, and the stops that come in a recovery.
DISRUPTIONS, OWN_FAULTS = ("preempt", "drain", "lose a node"), ("hang", "exit 75")
RECOVERED = (*DISRUPTIONS, *OWN_FAULTS)
DURING_RECOVERY = ("mark failed", "clear", "SIGTERM")
#: The second installation runs the same DAG, with the same run id, in the same namespace.
TWIN = "a twin"
FAULTS = (
    *RECOVERED,
    # A preemption takes a new job, and a drain only a new pod.
    *(f"{first}, {stop}" for first in ("preempt", "drain") for stop in DURING_RECOVERY),
    *STOPS,
    *("SIGKILL", "SIGTERM", "clear", TWIN) * 2,
    "timeout",
    "delete the job",
    "evict a pod",
    "lose a reply",
)
TIMEOUT_SECONDS = 15
#: How many numbered lines each pod prints.
LINES = 4


@dataclass(frozen=True)
class Plan:
    run_id: str
    deferrable: bool
    #: What the gang's last pod exits with, and after how long. The other one exits with 0.
    exit_code: int
    seconds: float
    fault: str
    #: From when the task first runs.
    delay: float
    #: For a stop in the middle of a recovery: what disrupts the gang first, and how long before.
    first: str = ""
    lead: float = 0
    #: Its own queue is too small, so it has to take its fallback.
    falls_back: bool = False
    site: str = "production"

    @classmethod
    def draw(cls, seed, number):
        dice = random.Random(f"{seed}/{number}")
        fault, seconds = dice.choice(FAULTS), round(dice.uniform(0, 8), 1)
        first, _, fault = fault.rpartition(", ")
        return cls(
            run_id=f"task-{number}",
            deferrable=dice.random() < 0.5,
            exit_code=dice.choice([0, 0, 0, 3]),
            seconds=3600 if fault == "timeout" else seconds,
            fault=fault,
            delay=round(dice.uniform(0, seconds + 3), 1),
            first=first,
            lead=round(dice.uniform(0, 6), 1),
            falls_back=dice.random() < 0.1,
        )

    @property
    def recovers(self):
        return self.fault in RECOVERED or bool(self.first)

    @property
    def can_succeed(self):
        """Such a task has retries to spare, so only a person may keep it from that. Any other has none."""
        return self.exit_code == 0 and self.fault != "timeout"

    @property
    def labels(self):
        return {"run_id": self.run_id, "site": self.site}

    @property
    def dag_id(self):
        kind = "recovering" if self.recovers else "timed" if self.fault == "timeout" else "plain"
        tries = "retried" if self.can_succeed else "once"
        return f"chaos_{kind}_{tries}_{'deferred' if self.deferrable else 'blocking'}"
