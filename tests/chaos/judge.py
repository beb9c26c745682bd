"""What is wrong with how a task ended, given its jobs as the cluster told of them."""

import re
from collections import Counter
from dataclasses import dataclass
from enum import Enum

from tests.chaos.plans import DISRUPTIONS, LINES, OWN_FAULTS, STOPS, Plan

#: The faults that rightly cost a job, even one that has succeeded: it went before its verdict was read.
COST_A_JOB = (*DISRUPTIONS, "clear", "delete the job", "evict a pod")
GAP = "may be missing here"


class Harm(Enum):
    LEAK = "leaks"
    DUPLICATE = "duplicates"
    WRONG_VERDICT = "wrong verdicts"
    HEALTHY_JOB_DELETED = "healthy jobs deleted"
    WORK_REPEATED = "finished jobs repeated"
    BUG_RUN_AGAIN = "bugs run again"
    TWO_ROUNDS = "rounds that ran at once"
    NEEDLESS_RESTART = "healthy gangs restarted"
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

    @property
    def excused_runs(self):
        """How many runs before the last its faults may have cost. The first of each try has its own fault."""
        plan = self.plan
        struck = bool(self.struck) and plan.fault in COST_A_JOB
        return (self.tries if plan.fault in OWN_FAULTS else struck) + bool(plan.first)

    def __str__(self):
        return f"{self.plan}, struck while {self.struck}, {self.state} in try {self.tries},"


def harm_to_jobs(ending, jobs):
    """Each harm, with what happened. `jobs` are the task's, oldest first."""
    plan, state = ending.plan, ending.state
    if any(job.pods for job in jobs if job.queue != "default"):
        yield Harm.HEALTHY_JOB_DELETED, "gave up a job that had pods for its fallback"
    jobs = [job for job in jobs if job.queue == "default"]
    if not ending.was_stopped:
        if state == "success" and not (jobs and jobs[-1].succeeded):
            yield Harm.WRONG_VERDICT, "though its last job's pods did not succeed"
        elif state != ("success" if plan.can_succeed else "failed"):
            yield Harm.WRONG_VERDICT, "which is not what its work deserved"
    if len(replaced := jobs[:-1]) > ending.excused_runs:
        harm = Harm.WORK_REPEATED if any(job.succeeded for job in replaced) else Harm.HEALTHY_JOB_DELETED
        yield harm, f"ran {len(jobs)} jobs"


def runs_in(journal):
    return {(job, run) for what, job, run, _ in journal if what == "start"}


def harm_to_runs(ending, journal):
    """`journal` has what the commands noted, each as what, job, recovery and process id."""
    noted = Counter(what for what, *_ in journal)
    if noted["overlap"]:
        yield Harm.TWO_ROUNDS, f"ran two rounds at once: {journal}"
    # A pod that has met its bug may be disrupted before that is seen.
    if noted["bug"] > 1 + (ending.plan.fault not in OWN_FAULTS) * ending.excused_runs:
        yield Harm.BUG_RUN_AGAIN, f"met its bug {noted['bug']} times"
    if len(runs := runs_in(journal)) > 1 + ending.excused_runs:
        yield Harm.NEEDLESS_RESTART, f"ran {sorted(runs)}"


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
    #: How often the provider used each of its ways to go on.
    ways: Counter

    def __str__(self):
        def listed(counts):
            return ", ".join(f"{count} {name}" for name, count in counts.most_common())

        states = Counter(ending.state for ending in self.endings)
        lines = [
            f"Seed {self.seed}: {len(self.endings)} tasks ({listed(states)}), "
            f"{sum(ending.tries for ending in self.endings)} tries, {self.jobs} jobs, {self.seconds:.0f} s",
            f"Faults that struck: {listed(self.faults)}",
            f"Tasks with {listed(self.ways)}",
            f"Logs of the jobs that succeeded: {listed(self.logs)}",
        ]
        found = {harm.value: [story for each, story in self.harms if each is harm] for harm in Harm}
        for name, stories in {**found, "removed late": self.removed_late}.items():
            lines += [f"{len(stories)} {name}", *(f"  {story}" for story in stories)]
        return "\n".join(lines)
