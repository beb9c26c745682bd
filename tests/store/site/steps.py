"""What the test does inside Airflow, with this code or with the release's."""

import json
import runpy
from datetime import datetime, timezone
from pathlib import Path

from airflow.models.dagrun import DagRun
from airflow.utils.session import create_session

from airflow_volcano import compat

HERE = Path(__file__).parent


def run(day):
    dag = runpy.run_path(str(HERE / "dags/llm.py"))["dag"]
    when = {"logical_date" if compat.AIRFLOW >= (3, 0) else "execution_date": day_of(day)}
    return dag.test(**when).run_id


def day_of(day):
    return datetime(2026, 1, day, tzinfo=timezone.utc)


def with_the_release():
    """The first run's drafts become records, and the second's stay drafts."""
    from airflow.utils import db

    db.initdb()
    first = run(1)
    if compat.AIRFLOW < (3, 4):  # The release can't do it there.
        from airflow_volcano.ui.ledger import file_drafts

        file_drafts()
    (HERE / "runs.json").write_text(json.dumps([first, run(2)]))


def with_this_code():
    released = json.loads((HERE / "runs.json").read_text())
    for asked in HERE.glob("asked-for-*"):
        asked.unlink()
    answer = {"released_usage": usage(), "released_tabs": [tabs(run_id) for run_id in released]}
    run_id = run(3)
    answer |= {"tabs": tabs(run_id), "stored": stored(run_id)}
    with create_session() as session:
        for each in session.query(DagRun):
            session.delete(each)
    answer |= {"usage": usage(), "asked": [asked.name for asked in HERE.glob("asked-for-volcano_usage*")]}
    (HERE / "answer.json").write_text(json.dumps(answer))


def usage():
    from airflow_volcano.lifecycle.records import plain
    from airflow_volcano.store.usage import read_usage

    sums = read_usage(3600)
    return {**plain(sums.total), "notes": sums.notes}


def tabs(run_id):
    if not compat.HAS_TABS:
        return None
    from airflow_volcano.ui.routes import view

    tries = (("train", 1), ("train", 2), ("refused", 1), ("unseen", 1))
    return [json.loads(view("llm", task_id, "-1", run_id, number).body) for task_id, number in tries]


def stored(run_id):
    """The drafts that are left, and all that a user could read of the views without the right to logs."""
    import base64
    import zlib

    from airflow_volcano.compat import tables
    from airflow_volcano.store import pending

    with tables.snapshot() as database:
        log, texts = tables.audit_log, []
        rows = database.execute(log.select().filter_by(run_id=run_id, event="volcano_view"))
        views = [json.loads(row.extra) for row in rows]
        if compat.HAS_TABS:
            rows = database.execute(tables.xcoms().select().filter_by(run_id=run_id))
            views += [tables.xcom_value(row.value) for row in rows if row.key.startswith("volcano_view")]
        for view in views:
            texts += [
                json.dumps(view),
                *([zlib.decompress(base64.b64decode(view["packed"])).decode()] if "packed" in view else []),
            ]
        return {"drafts": len(pending.all_drafts(database)), "views": texts}
