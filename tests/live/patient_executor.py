"""Airflow 3's LocalExecutor, less one race that an overloaded test machine loses too often.

If a trigger fires before the scheduler has heard that the deferring worker is done, the scheduler takes
that worker's exit for the resumed one's, and fails the task. docs/guarantees.md has the remedy for users.
"""

from collections import Counter

from airflow.executors.local_executor import LocalExecutor

launched = Counter()


class PatientExecutor(LocalExecutor):
    def queue_workload(self, workload, *args, **kwargs):
        if hasattr(workload, "ti"):
            launched[workload.ti.key] += 1
        super().queue_workload(workload, *args, **kwargs)

    def change_state(self, key, state, *args, **kwargs):
        if state in ("success", "failed") and launched[key]:
            launched[key] -= 1
            if launched[key]:
                return
        super().change_state(key, state, *args, **kwargs)
