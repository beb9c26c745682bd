"""Whether a try ends with its latest job or runs again, as a pure function."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import takewhile

from airflow_volcano.diagnosis.cause import Fault
from airflow_volcano.diagnosis.wording import amount, duration
from airflow_volcano.kinds.shards import UNFINISHED
from airflow_volcano.lifecycle.history import WITHDRAWN, Submission, last_faulted, recoveries_after
from airflow_volcano.lifecycle.records import Alert, JobRef, Outcome, Rules

#: After a job that ran this long, a fault is a new one, and is recovered at once.
STEADY_SECONDS = 300
LONGEST_BACKOFF = 300
#: So many jobs in a row may end without one more shard that is known to be done.
MOST_JOBS_IN_VAIN = 5


@dataclass(frozen=True, slots=True)
class Finish:
    """The try is over. `why` explains a fault that is not recovered although it could be."""

    why: str = ""


@dataclass(frozen=True, slots=True)
class Resubmit:
    """The try goes on under these rules, and no sooner than `at`. `why` is for when that takes a new job."""

    rules: Rules
    at: float
    why: str


def decide(outcome: Outcome, rules: Rules) -> Finish | Resubmit:
    history, fault = outcome.summary.submissions, outcome.fault
    if outcome.succeeded or not history or not rules.owns_job:
        return Finish()
    latest = history[-1]
    next_rules = replace(rules, history=history, avoided=_bad_nodes(history), telemetry=outcome.telemetry)
    if latest.had_no_room:
        return Resubmit(next_rules, 0, allowed_again(latest.avoided[0]))
    if latest.code == UNFINISHED:
        if sum(each.shards == latest.shards for each in history) > MOST_JOBS_IN_VAIN:
            return Finish("They have run again several times. Check that nothing deletes their pods.")
        return Resubmit(next_rules, 0, "A new job runs them again. That spends no attempt and no recovery.")
    next_rules = replace(next_rules, alternative=latest.gave_way_to or 0)
    if latest.was_withdrawn:
        return Resubmit(next_rules, 0, "A new job takes its place. That spends no recovery.")
    if fault.exit_code in rules.recover_on_exit_codes and not (fault.role and rules.max_memory):
        what = f"Exit code {fault.exit_code} asks for a recovery"
    elif fault.recoverable:
        what = "This is a fault of the infrastructure"
    elif not (fault.role and rules.max_memory):
        return Finish()
    elif why_not := _why_not_more_memory(fault, rules.max_memory):
        return Finish(why_not)
    else:
        size = min(2 * (fault.memory_limit or 0), rules.max_memory)
        what = f"Role {fault.role} could get {amount('memory', size)} of memory"
        next_rules = replace(next_rules, memory={**rules.memory, fault.role: size})
    return _within_budget(what, rules, next_rules)


def _within_budget(what: str, rules: Rules, next_rules: Rules) -> Finish | Resubmit:
    history, latest = next_rules.history, next_rules.history[-1]
    if not rules.max_recoveries:
        return Finish(
            f"{what}, but recovery is off. Set max_recoveries to replace the job after such faults."
        )
    if recoveries_after(history) > rules.max_recoveries:
        return Finish(f"{what}, but the try has used all of its max_recoveries={rules.max_recoveries}.")
    recovered = [each for each in history if not each.was_withdrawn][1:]
    quick = len(list(takewhile(lambda each: each.run_seconds < STEADY_SECONDS, reversed(recovered))))
    pause = min(2**quick, LONGEST_BACKOFF) if quick else 0
    at = (latest.ended_at or 0) + pause
    if rules.deadline is not None and at >= rules.deadline:
        return Finish(f"{what}, but execution_timeout leaves no time for another job.")
    why = f"{recovery_count(next_rules)}: job {latest.name} is replaced by a new one"
    for role, size in next_rules.memory.items() - rules.memory.items():
        why += f", in which role {role} has {amount('memory', size)} of memory"
    why += f", after a pause of {duration(pause)}, because it ran for less than 5 minutes." if pause else "."
    return Resubmit(next_rules, at, why)


def _why_not_more_memory(fault: Fault, most: int) -> str:
    if not fault.memory_limit:
        return f"max_memory raises a memory limit, and the pods of role {fault.role} have none."
    if fault.memory_limit >= most:
        return f"Role {fault.role} already has all that max_memory={amount('memory', most)} allows."
    return ""


def recovery_count(rules: Rules) -> str:
    """`rules`, here and below, are those of what runs after the fault."""
    return f"Recovery {recoveries_after(rules.history)} of {rules.max_recoveries}"


def recovery_alert(ref: JobRef, rules: Rules) -> Alert:
    old = last_faulted(rules.history)
    assert old
    fault = old.fault
    where = f", in pod {fault.pod} on node {fault.node}" if fault and fault.pod and fault.node else ""
    if old.uid == ref.uid:
        what, key = "has started again in place, after it", f"{ref.uid}/{old.round + 1}"
    else:
        what, key = f"replaces {old.name}, which", ref.uid
    message = f"{recovery_count(rules)}: job {ref} {what} ended as {old.code}{where}."
    return Alert("recovered", message, ref.name, old.code, key)


def replacement_alert(ref: JobRef, rules: Rules) -> Alert | None:
    """For a job that has taken the place of another."""
    old = rules.history[-1]
    if old.code != WITHDRAWN:
        return None if old.had_no_room or old.code == UNFINISHED else recovery_alert(ref, rules)
    title = next(
        (each.title for each in rules.alternatives if each.number == rules.alternative), "its first choice"
    )
    message = f"Job {old.name} could not start in queue {old.queue}, so job {ref} runs {title}."
    return Alert("fallback", message, ref.name, WITHDRAWN, ref.uid)


def _bad_nodes(history: Sequence[Submission]) -> tuple[str, ...]:
    """The oldest fault's first. One that a job needed no rule against may be open again for the next."""
    bad: list[str] = []
    for each in history:
        blamed = each.fault.bad_nodes if each.fault else ()
        bad = [node for node in dict.fromkeys((*bad, *each.avoided)) if node not in blamed] + list(blamed)
        if each.had_no_room:
            bad.remove(each.avoided[0])
    return tuple(bad)


def allowed_again(node: str) -> str:
    return f"The gang fits nowhere without node {node}, so that node is no longer avoided."
