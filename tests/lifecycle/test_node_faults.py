"""How often a node has failed, from what each job on it reported."""

import pytest

from airflow_volcano.lifecycle.admin.usage import Usage
from airflow_volcano.lifecycle.admin.usage_record import JobFault, JobUsage, UsageRecord


@pytest.mark.parametrize(
    ("reports", "causes"),
    [
        ({"a": [("node-lost", 1040)], "b": [("node-lost", 1000)]}, {"node-lost": 1}),
        ({"a": [("evicted", 1040)], "b": [("node-lost", 1000)]}, {"node-lost": 1}),
        ({"a": [("node-lost", 1000)], "b": [("node-lost", 5000)]}, {"node-lost": 2}),
        ({"a": [("evicted", 1000), ("evicted", 1060)], "b": [("evicted", 1001)]}, {"evicted": 2}),
    ],
    ids=["two jobs at once", "under two codes", "an hour apart", "one job twice"],
)
def test_what_several_jobs_report_at_once_is_one_fault(reports, causes):
    usage = Usage(0, 9000)
    for uid, seen in reports.items():
        faults = tuple(JobFault(code, at, "gpu-1", ("gpu-1",)) for code, at in seen)
        usage.add(UsageRecord("dag", uid, "queue", (JobUsage(uid, 0, 0, 8000, faults=faults),)))
    assert [(node.faults, node.causes) for node in usage.nodes] == [(sum(causes.values()), causes)]
