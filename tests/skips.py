"""With `--only-expected-skips`, as in CI, a skip that is not listed here is a failure."""

import re

import pytest
from packaging.version import Version

from airflow_volcano.cli.local_airflow import airflow_version

AIRFLOW = Version(airflow_version()).release

#: A pattern for the skip's reason, and whether this run may skip for it.
EXPECTED = {
    # The test is for another tier.
    r"needs --cluster=": True,
    # CI has no real cluster, no framework and no upstream files.
    r"^NOT TESTED (AGAINST A REAL CONTROLLER|WITH THE REAL FRAMEWORK|WITH PYTORCH)": True,
    r"^NOT TESTED: \$(NODE_POWER|TIGHT_NODE) is not set": True,
    r"^needs the upstream CRDs": True,
    # The test is for another Airflow.
    r"^the form of Airflow 2": AIRFLOW >= (3, 0),
    r"^The tab's test follows the link too": AIRFLOW >= (3, 1),
    r"^This Airflow takes an event at any time": AIRFLOW >= (3, 4),
    r"Airflow 3\.4": AIRFLOW < (3, 4),
    r"Airflow|airflow\.providers\.common\.compat\.sdk|^older pod operators": AIRFLOW < (3, 3),
}


def pytest_addoption(parser):
    parser.addoption("--only-expected-skips", action="store_true", help="see tests/skips.py")


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport(item):
    return _checked((yield), item.config)


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(collector):
    return _checked((yield), collector.config)


def _checked(report, config):
    if report.skipped and config.getoption("only_expected_skips"):
        # An expected failure counts as a skip, and is never expected here.
        reason = vars(report).pop("wasxfail", None)
        reason = report.longrepr[2].removeprefix("Skipped: ") if reason is None else f"xfail: {reason}"
        if not any(allowed and re.search(pattern, reason) for pattern, allowed in EXPECTED.items()):
            report.outcome = "failed"
            report.longrepr = f"Skipped for a reason that tests/skips.py does not expect: {reason}"
    return report
