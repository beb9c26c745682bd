"""What is wrong with how a task ended, given its jobs as the cluster told of them."""

import re
from collections import Counter
from dataclasses import dataclass
from enum import Enum

from tests.chaos.plans import LINES, RECOVERED, STOPS, Plan

#: The faults that rightly cost a job, even one that has succeeded: it went before its verdict was read.
COST_A_JOB = (*RECOVERED, "clear", "delete the job", "evict a pod")
GAP = "may be missing here"


class Harm(Enum):
    LEAK = "leaks"
    DUPLICATE = "duplicates"
    WRONG_VERDICT = "wrong verdicts"
    HEALTHY_JOB_DELETED = "healthy jobs deleted"
    WORK_REPEATED = "finished jobs repeated"
    LINES_LOST = "logs that lost lines in silence"


@dataclass(frozen=True)
class Ending:
    plan: Plan
    state: str
    tries: int
    #: The state in which its fault struck, if it did.
    struck: str | None

    @property
    def was_stopped(self):
        return bool(self.struck) and self.state in STOPS.get(self.plan.fault, ())

    def __str__(self):
        return f"{self.plan}, struck while {self.struck}, {self.state} in try {self.tries},"


def harm_to_jobs(ending, jobs):
    """Each harm, with what happened. `jobs` are the task's, oldest first."""
    plan, state = ending.plan, ending.state
    if not ending.was_stopped:
        if state == "success" and not (jobs and jobs[-1].succeeded):
            yield Harm.WRONG_VERDICT, "though its last job's pods did not succeed"
        elif state != ("success" if plan.can_succeed else "failed"):
            yield Harm.WRONG_VERDICT, "which is not what its work deserved"
    # The first job of each try hangs.
    excused = ending.tries if plan.fault == "hang" else bool(ending.struck) and plan.fault in COST_A_JOB
    if len(replaced := jobs[:-1]) > excused + (plan.after_preemption is not None):
        harm = Harm.WORK_REPEATED if any(job.succeeded for job in replaced) else Harm.HEALTHY_JOB_DELETED
        yield harm, f"ran {len(jobs)} jobs"


def harm_to_log(job, logs):
    """The job ran to its end, and `logs` are those of the task's tries."""
    log = "\n".join(logs)
    printed = {(f"{job.name}-worker-{pod}", str(line)) for pod in range(job.size) for line in range(LINES)}
    logged = re.findall(r"\[(\S+)\] line (\d+)$", log, re.MULTILINE)
    if (missing := printed.difference(logged)) and GAP not in log:
        yield Harm.LINES_LOST, f"lacks {sorted(missing)}"


@dataclass
class Report:
    seed: int
    seconds: float
    endings: list
    jobs: int
    faults: Counter
    #: Pairs of a harm and its story.
    harms: list
    #: What only the next task removed: no triggerer had had a job in the namespace since it started.
    removed_late: list
    logs: Counter

    def __str__(self):
        def listed(counts):
            return ", ".join(f"{count} {name}" for name, count in counts.most_common())

        states = Counter(ending.state for ending in self.endings)
        lines = [
            f"Seed {self.seed}: {len(self.endings)} tasks ({listed(states)}), "
            f"{sum(ending.tries for ending in self.endings)} tries, {self.jobs} jobs, {self.seconds:.0f} s",
            f"Faults that struck: {listed(self.faults)}",
            f"Logs of the jobs that succeeded: {listed(self.logs)}",
        ]
        found = {harm.value: [story for each, story in self.harms if each is harm] for harm in Harm}
        for name, stories in {**found, "removed late": self.removed_late}.items():
            lines += [f"{len(stories)} {name}", *(f"  {story}" for story in stories)]
        return "\n".join(lines)
