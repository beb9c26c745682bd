"""A made-up month of usage for the playground's DAGs. Run it as a module, in Airflow's environment."""

from __future__ import annotations

import random
import time
from collections.abc import Iterator
from typing import Any

from airflow_volcano.compat import tables
from airflow_volcano.diagnosis.cause import Fault
from airflow_volcano.lifecycle.admin.usage import DAY, HOUR
from airflow_volcano.lifecycle.history import Submission
from airflow_volcano.store.drafts import StoredDraft
from airflow_volcano.store.pending import TryEnd
from airflow_volcano.store.records import TryUsage
from airflow_volcano.telemetry.use import UseTotals

#: DAG, task, queue, GPUs, usual hours, and how often in a hundred tries.
TASKS = (
    ("survives_lost_node", "train", "research", 64, 9, 12),
    ("failing_rank", "train", "research", 16, 3, 18),
    ("roles_and_manifests", "mapped", "default", 2, 1, 45),
    ("count_primes", "count", "default", 0, 0.5, 25),
)
OWNERS = {"research": "ml-team", "default": "data-team"}
BAD_NODES = ("gpu-17", "gpu-17", "gpu-17", "gpu-04", "gpu-22")


def rows(count: int, days: float) -> Iterator[dict[str, Any]]:
    """So many records, of tries that ended in the last so many days."""
    dice, now = random.Random(1), time.time()
    for number, task in enumerate(dice.choices(TASKS, [task[-1] for task in TASKS], k=count)):
        dag_id, task_id, queue, gpus, hours, _ = task
        end, failed = now - dice.uniform(0, days * DAY), dice.random() < 0.15
        fault = Fault("job-failed", "job", exit_code=1, at=end) if failed else None
        history = [_job(dice, end, gpus, hours, fault)]
        if dice.random() < gpus / 200:
            at, node = history[0].submitted_at or 0, dice.choice(BAD_NODES)
            code = dice.choice(("node-lost", "hardware-fault"))
            fault = Fault(code, "infrastructure", node=node, at=at, bad_nodes=(node,))
            history.insert(0, _job(dice, at, gpus, hours / 2, fault))
        draft = StoredDraft(dag_id, task_id, f"made_up_{number}", -1, 1, queue, tuple(history))
        draft.owner, draft.tags = OWNERS[queue], ("volcano", "training" if gpus > 2 else "batch")
        yield TryUsage.of(draft, TryEnd(end, failed)).row()


def _job(dice: random.Random, end: float, gpus: int, hours: float, fault: Fault | None) -> Submission:
    start, uid = end - dice.uniform(0.5, 1.5) * hours * HOUR, f"{dice.getrandbits(128):032x}"
    submitted, requests = start - dice.expovariate(1 / (20 + 10 * gpus)), {"cpu": 8.0 + 6 * gpus}
    requests["nvidia.com/gpu"] = gpus
    # The smallest jobs have no runner, so nobody knows whether their GPUs were busy.
    held = gpus * (end - start)
    use = UseTotals(gpu_seconds=held, idle_gpu_seconds=held * 2 / gpus) if gpus > 2 else None
    return Submission(uid, uid, submitted, start, start + 40, end, requests=requests, fault=fault, use=use)


if __name__ == "__main__":
    with tables.transaction() as database:
        tables.add_to_audit_log(database, list(rows(600, days=30)))
