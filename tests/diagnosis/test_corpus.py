"""Ends of whole gangs, from their logs to the decision whether to recover."""

from pathlib import Path

import pytest

from airflow_volcano.diagnosis.cause import Fault
from airflow_volcano.diagnosis.failure import why_failed
from airflow_volcano.kinds.job import Verdict
from airflow_volcano.lifecycle.history import Submission, Summary
from airflow_volcano.lifecycle.records import OnFinish, Outcome, Rules
from airflow_volcano.lifecycle.recovery import Resubmit, decide
from tests.diagnosis.corpus.bugs import BUGS
from tests.diagnosis.corpus.faults import FAULTS
from tests.diagnosis.corpus.launchers import WRAPPED_BUGS, WRAPPED_FAULTS
from tests.diagnosis.corpus.mixed import MIXED_BUGS, MIXED_FAULTS
from tests.diagnosis.corpus.wordings import End
from tests.diagnosis.scene import START, Scene, exited, running

RECORDED = Path(__file__).parent / "logs"
ALL_BUGS, ALL_FAULTS = BUGS | WRAPPED_BUGS | MIXED_BUGS, FAULTS | WRAPPED_FAULTS | MIXED_FAULTS


def judge(ends, previous=None):
    """The failure, and the nodes that the next job avoids. None if there is no next job."""
    scene, logs = Scene(len(ends), {"nvidia.com/gpu": 8}, phase="Terminated"), {}
    for index in range(len(ends)):
        scene.pod(index, running())
    last = max(end.at or 0 for end in ends)
    for index, end in sorted(enumerate(ends), key=lambda pair: pair[1].at or last + 1):
        state = exited(end.code, end.at or last + 2)
        pod = scene.pod(index, state, **({} if end.at else {"deleted": last + 1, "gone": True}))
        if end.lines is not None:
            logs[pod.uid] = end.lines
    failure = why_failed(
        scene.at(last + 3), Verdict(False, "job-terminated", "was terminated"), logs, previous
    )
    history = [Submission("train", "job", code=failure.cause.code, fault=failure.fault)]
    outcome = Outcome(False, failure.cause.code, summary=Summary.of(history, "Terminated", "research"))
    decision = decide(outcome, Rules(on_finish=OnFinish.DELETE, max_recoveries=20))
    return failure, decision.rules.avoided if isinstance(decision, Resubmit) else None


def check_blame(failure, case):
    assert failure.fault.pod == (None if case.pod is None else f"train-worker-{case.pod}"), failure.cause
    assert case.says in failure.cause.summary


@pytest.mark.parametrize("case", ALL_BUGS.values(), ids=ALL_BUGS)
def test_no_bug_is_recovered(case):
    failure, avoided = judge(case.ends)
    assert (avoided, failure.fault.fault_class, failure.fault.bad_nodes) == (None, "job", ()), failure.cause
    check_blame(failure, case)


@pytest.mark.parametrize("case", ALL_FAULTS.values(), ids=ALL_FAULTS)
def test_each_fault_is_recovered_and_only_a_broken_node_is_avoided(case):
    failure, avoided = judge(case.ends)
    broken = (f"gpu-{case.pod}",) if case.label == "hardware-fault" else ()
    assert (failure.cause.code, avoided) == (case.label, broken), failure.cause
    assert "not at fault" not in str(failure.cause) or broken
    check_blame(failure, case)


def test_a_recorded_hang_names_the_rank_that_slept():
    master, worker = (
        (RECORDED / "hang" / f"{pod}-0.txt").read_text().splitlines() for pod in ("master", "worker")
    )
    failure, avoided = judge([End(master, 1, 100), End(worker, 1, 101)])
    assert (
        failure.cause.summary
        == "Job ml/train has stalled: its ranks timed out waiting for pod train-worker-1"
    )
    assert (avoided, failure.fault.at) == ((), START + 100 - 15)


def test_an_error_that_follows_the_program_to_another_node_is_its_own():
    ends = FAULTS["a launch failure in one pod of three"].ends
    failure, avoided = judge(ends, Fault("hardware-fault", "infrastructure", node="gpu-9"))
    assert (failure.fault.fault_class, avoided) == ("job", None)
