"""A short chaos run, and its judge. `make chaos` is the long one."""

from dataclasses import replace

import pytest

from tests.chaos.judge import Ending, Harm, harm_to_jobs, harm_to_log, harm_to_runs
from tests.chaos.plans import LINES, TWIN, Plan
from tests.chaos.run import Chaos
from tests.live.witness import SeenJob

PLAN = Plan("run", deferrable=True, exit_code=0, seconds=1, fault="SIGKILL", delay=1)


@pytest.mark.live
@pytest.mark.timeout(1500)
@pytest.mark.tiers("sandbox", "apiserver")
def test_random_faults_do_no_harm(stage, second_airflow):
    report = Chaos(stage, second_airflow, seed=1).run(tasks=24, at_once=24)
    print(report)
    assert report.faults[TWIN]
    assert report.faults.total() > 5
    assert report.ways["a restart in place"]
    assert report.harms == []


def job(*codes):
    return SeenJob("uid", "name", (), size=2, created_at=0, exit_codes=dict(enumerate(codes)))


@pytest.mark.parametrize(
    ("plan", "state", "jobs", "harms"),
    [
        ({}, "success", [job(0, 0)], []),
        ({"exit_code": 3}, "failed", [job(0, 3)], []),
        ({"exit_code": 3}, "success", [job(0, 3)], [Harm.WRONG_VERDICT]),
        ({}, "success", [job(0)], [Harm.WRONG_VERDICT]),
        ({}, "success", [], [Harm.WRONG_VERDICT]),
        ({}, "failed", [job(0, 0)], [Harm.WRONG_VERDICT]),
        ({}, "deferred", [job(0, 0)], [Harm.WRONG_VERDICT]),
        ({"fault": "mark failed"}, "failed", [job()], []),
        ({}, "success", [job(), job(0, 0)], [Harm.HEALTHY_JOB_DELETED]),
        ({}, "success", [job(0, 0), job(0, 0)], [Harm.WORK_REPEATED]),
        ({"fault": "clear"}, "success", [job(0, 0), job(0, 0)], []),
        ({"fault": "clear"}, "success", [job(), job(), job(0, 0)], [Harm.HEALTHY_JOB_DELETED]),
    ],
)
def test_the_judge_holds_an_ending_against_the_pods(plan, state, jobs, harms):
    ending = Ending(replace(PLAN, **plan), state, tries=2, struck="running")
    assert [harm for harm, _ in harm_to_jobs(ending, jobs)] == harms


@pytest.mark.parametrize(
    ("fault", "entries", "harms"),
    [
        ("hang", "start 0, start 1, bug 1", []),
        ("hang", "start 0, start 1, overlap 1", [Harm.TWO_ROUNDS]),
        ("exit 75", "start 0, start 1, bug 1, start 2, bug 2", [Harm.BUG_RUN_AGAIN, Harm.NEEDLESS_RESTART]),
        ("SIGTERM", "start 0, start 1", [Harm.NEEDLESS_RESTART]),
    ],
)
def test_the_judge_holds_an_ending_against_what_the_commands_noted(fault, entries, harms):
    ending = Ending(replace(PLAN, fault=fault), "failed", tries=1, struck="running")
    journal = [(what, "job", run, "1") for what, run in map(str.split, entries.split(", "))]
    assert [harm for harm, _ in harm_to_runs(ending, journal)] == harms


def test_the_judge_finds_a_lost_line_unless_the_log_says_so():
    whole = [f"[name-worker-{pod}] line {line}" for pod in range(2) for line in range(LINES)]
    logs = [whole, whole[1:], [*whole[1:], "Lines may be missing here: the triggerer stopped."], []]
    found = [[harm for harm, _ in harm_to_log(job(0, 0), ["\n".join(log)])] for log in logs]
    assert found == [[], [Harm.LINES_LOST], [], [Harm.LINES_LOST]]
