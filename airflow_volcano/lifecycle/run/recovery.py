"""Whether a try ends with its latest job or submits another, as a pure function."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import takewhile

from airflow_volcano.diagnosis.wording import duration
from airflow_volcano.lifecycle.history import Submission, recoveries_after
from airflow_volcano.lifecycle.records import Alert, JobRef, Outcome, Rules

#: After a job that ran this long, a fault is a new one, and is recovered at once.
STEADY_SECONDS = 300
LONGEST_BACKOFF = 300


@dataclass(frozen=True, slots=True)
class Finish:
    """The try is over. `why` explains a fault that is not recovered although it could be."""

    why: str = ""


@dataclass(frozen=True, slots=True)
class Resubmit:
    """The try goes on with a new job, under these rules, and no sooner than `at`."""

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
    asked = fault.exit_code in rules.recover_on_exit_codes
    if not (fault.recoverable or asked):
        return Finish()
    what = (
        f"Exit code {fault.exit_code} asks for a recovery"
        if asked
        else "This is a fault of the infrastructure"
    )
    if not rules.max_recoveries:
        return Finish(
            f"{what}, but recovery is off. Set max_recoveries to replace the job after such faults."
        )
    if (number := recoveries_after(history[:-1]) + 1) > rules.max_recoveries:
        return Finish(f"{what}, but the try has used all of its max_recoveries={rules.max_recoveries}.")
    quick = len(list(takewhile(lambda each: each.run_seconds < STEADY_SECONDS, reversed(history[1:]))))
    pause = min(2**quick, LONGEST_BACKOFF) if quick else 0
    at = (latest.ended_at or 0) + pause
    if rules.deadline is not None and at >= rules.deadline:
        return Finish(f"{what}, but execution_timeout leaves no time for another job.")
    why = f"Recovery {number} of {rules.max_recoveries}: job {latest.name} is replaced by a new one"
    why += f", after a pause of {duration(pause)}, because it ran for less than 5 minutes." if pause else "."
    return Resubmit(next_rules, at, why)


def recovery_alert(replaced: Outcome, new: JobRef, rules: Rules) -> Alert:
    """`rules` are those of the new job."""
    fault, old = replaced.fault, replaced.summary.submissions[-1].name
    where = f", in pod {fault.pod} on node {fault.node}" if fault.pod and fault.node else ""
    count = f"Recovery {recoveries_after(rules.history)} of {rules.max_recoveries}"
    message = f"{count}: job {new} replaces {old}, which ended as {replaced.code}{where}."
    return Alert("recovered", message, new.name, replaced.code, new.uid)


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
