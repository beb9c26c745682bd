"""The tables of Airflow's that we use. A test that fails here names the one that has changed."""

import pytest

from airflow_volcano import compat
from airflow_volcano.compat import tables

TRY = {*tables.ADDRESS, "try_number", "state", "operator"}
COLUMNS = {
    "audit_log": {*tables.ADDRESS, "id", "try_number", "event", "owner", "dttm", "extra"},
    "variables": {"id", "key", "val", "is_encrypted", "description"},
    "tries": {*TRY, "start_date", "end_date", "is_past"},
}
if compat.HAS_TABS:
    COLUMNS["xcoms"] = {*TRY, "key", "value", "timestamp"}
if compat.XCOMS_OUTLIVE_TRIES:
    COLUMNS["attempt_xcoms"] = {"id", "task_instance_id", "key", "value", "timestamp"}


@pytest.mark.parametrize("name", COLUMNS)
def test_airflow_still_has_the_columns_of(name):
    table = getattr(tables, name)
    assert COLUMNS[name] <= set((table() if callable(table) else table).columns.keys())


@pytest.mark.skipif(compat.AIRFLOW < (3, 3), reason="The task state store came with Airflow 3.3.")
def test_unwrap_external_ref_still_reads_what_airflow_3_3_stored():
    from airflow.sdk.execution_time.context import _unwrap_external_ref

    assert _unwrap_external_ref({"__airflow_state_ref__": "s3://views/1"}) == "s3://views/1"
