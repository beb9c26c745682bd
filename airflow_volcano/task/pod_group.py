"""On a worker: the PodGroup of a VolcanoPodGroup's setup is named, created and found again."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from airflow_volcano import compat
from airflow_volcano.kinds.podgroup.job import BareGroup
from airflow_volcano.lifecycle import blocking
from airflow_volcano.lifecycle.records import JobRef
from airflow_volcano.lifecycle.run.pod_group import GroupSubmitter, MemberTask, group_named
from airflow_volcano.spec import Obj
from airflow_volcano.spec.identity import Identity
from airflow_volcano.spec.names import MAX_NAME, suffixed
from airflow_volcano.task.driver import Driver
from airflow_volcano.task.identity import identity_of
from airflow_volcano.task.orphans import OrphanScope, remove_orphans


def group_name(driver: Driver, teardown_id: str, *, is_new: bool = True) -> str:
    identity, stem = _identity(driver, teardown_id, is_new=is_new), driver.ti.task_id.rpartition(".")[0]
    return suffixed(stem or "gang", identity.name_seed(), MAX_NAME)


def create_group(
    driver: Driver, teardown_id: str, name: str, members: Sequence[MemberTask], placement: Obj
) -> None:
    hook, identity = driver.hook, _identity(driver, teardown_id)
    placement = {"queue": hook.target.queue_name or "default"} | placement
    if compat.is_scheduled(driver.ti):
        remove_orphans(hook.client, OrphanScope(hook.client.access, members[0].namespace, BareGroup.kind))
    ref = driver.create(GroupSubmitter(hook.client, name, identity, members, placement, driver.emit))
    driver.push(pod_group_namespace=ref.namespace)


def find_group(driver: Driver, teardown_id: str) -> JobRef | None:
    index = identity_of(driver.context).map_index
    mapped = {"map_indexes": index} if index >= 0 else {}
    namespace = driver.ti.xcom_pull(task_ids=driver.ti.task_id, key="pod_group_namespace", **mapped)
    name = group_name(driver, teardown_id, is_new=False)
    return blocking.run(group_named(driver.hook.client, namespace, name)) if namespace else None


def _identity(driver: Driver, teardown_id: str, *, is_new: bool = True) -> Identity:
    """The group is needed until its teardown is over, so that is the task that the sweep asks about."""
    return replace(driver.claim(is_first_job=is_new), task_id=teardown_id)
