"""A short chaos run. `make chaos` is the long one."""

import pytest

from tests.chaos.plans import Plan
from tests.chaos.run import Chaos
from tests.live.witness import SeenJob


@pytest.mark.live
@pytest.mark.timeout(1500)
@pytest.mark.tiers("sandbox", "apiserver")
def test_random_faults_leave_no_leak_no_duplicate_and_no_wrong_verdict(stage):
    report = Chaos(stage, seed=2).run(tasks=24, at_once=24)
    print(report)
    assert report.faults.total() > 5
    assert report.clean


@pytest.mark.parametrize(
    ("state", "codes", "objection"),
    [
        ("success", [0, 0], None),
        ("failed", [0, 3], None),
        ("success", [0, 3], "succeeded, though its last job's pods did not"),
        ("success", [0], "succeeded, though its last job's pods did not"),
        ("failed", [0, 0], "failed, though no pod of its last job did"),
        ("deferred", [0, 0], "ended as deferred"),
    ],
)
def test_the_judge_holds_a_verdict_against_the_pods(state, codes, objection):
    job = SeenJob("uid", "name", (), size=2, created_at=0, exit_codes=dict(enumerate(codes)))
    plan = Plan("run", deferrable=True, exit_code=0, seconds=1, fault="SIGKILL", delay=1)
    assert plan.objection(state, [job], struck="running") == objection
