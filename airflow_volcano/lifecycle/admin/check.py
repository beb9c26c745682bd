"""Whether a connection can run jobs: the server, Volcano, the namespace, each right and the queue."""

from __future__ import annotations

import asyncio
from dataclasses import dataclass, replace
from typing import Literal

from airflow_volcano.cluster import resources as r
from airflow_volcano.cluster.client import Client
from airflow_volcano.cluster.discovery import is_allowed, is_installed
from airflow_volcano.errors import ApiError, ForbiddenError, NotFoundError, NotInstalledError
from airflow_volcano.kinds.job import Job
from airflow_volcano.kinds.registry import DEFAULT, JOB_KINDS, kind_in, kind_of
from airflow_volcano.spec.bundle import Bundle
from airflow_volcano.spec.names import is_dns_label
from airflow_volcano.spec.quoting import quoted


@dataclass(frozen=True, slots=True)
class CheckResult:
    """One line of the check's report."""

    level: Literal["ok", "note", "warning", "failed"]
    text: str


@dataclass(frozen=True, slots=True)
class Right:
    """Verbs on a resource that the provider uses."""

    verbs: str
    resource: r.Resource
    #: What is lost without it. Empty for one that jobs can't do without.
    loss: str = ""
    subresource: str = ""


_POLLING, _VAGUE = "tasks poll for changes", "tasks say less about why a job waits"
RIGHTS = (
    Right("create get list delete", r.JOBS),
    Right("list", r.PODS),
    Right("list delete", r.POD_GROUPS),
    Right("get", r.PODS, "the pods' logs are left out", "log"),
    Right("watch", r.JOBS, _POLLING),
    Right("watch", r.PODS, _POLLING),
    Right("watch", r.POD_GROUPS, _POLLING),
    Right(
        "patch",
        r.JOBS,
        "a triggerer that restarts repeats the logs and forgets the job's past, "
        "and only a Volcano job can be suspended, or stopped and kept",
    ),
    Right("create", r.COMMANDS, "jobs can't be suspended, and a running job can't be stopped and kept"),
    Right("list watch", r.EVENTS, _VAGUE),
    Right("get list watch", r.QUEUES, _VAGUE),
    Right("list watch", r.NODES, f"{_VAGUE}, and notice a lost node only if its pods were ready"),
    Right("patch", r.PODS, "a gang can't start again in place or be held, and each recovery makes a new job"),
    Right(
        "delete",
        r.PODS,
        "a pod on a lost node keeps its name and its volumes, and each recovery makes a new job",
    ),
    Right("list", r.LIMIT_RANGES, "pods that request nothing are sized without the namespace's defaults"),
    Right("list", r.QUOTAS, _VAGUE),
    Right("get", r.PRIORITY_CLASSES, "a missing PriorityClass is noticed late"),
    Right("get", r.JOB_TEMPLATES, "job_template can't be used"),
)


async def check_connection(
    client: Client, namespace: str | None, queue: str | None, jobs: r.Resource = r.JOBS
) -> list[CheckResult]:
    """For the kind of job that `jobs` names. Raises if the server can't be reached at all."""
    using = await client.credentials()
    namespace = namespace or using.namespace or "default"
    if not is_dns_label(namespace):
        rule = "Use at most 63 lower-case letters, digits and hyphens."
        return [CheckResult("failed", f"{quoted(namespace)} is not a valid name for a namespace. {rule}")]
    kind = kind_of({"apiVersion": jobs.api_version, "kind": jobs.kind}) or DEFAULT
    try:
        await client.request("GET", jobs, namespace, query={"limit": "1"})
        first = CheckResult("ok", f"{kind.product} answers at {using.server}, for namespace {namespace}.")
    except NotInstalledError as error:
        return [CheckResult("failed", str(error))]
    except ForbiddenError:
        # RBAC answers before the server looks whether it has the kind at all.
        if kind is not DEFAULT and not await is_installed(client, jobs):
            return [
                CheckResult("failed", f"{kind.product} is not installed: the cluster doesn't serve {jobs}.")
            ]
        first = CheckResult("ok", f"Kubernetes answers at {using.server}.")
    if await _is_missing(client, namespace, jobs):
        return [CheckResult("failed", f"There is no namespace {namespace} at {using.server}.")]
    needed = (
        replace(right, resource=jobs) if right.resource == r.JOBS else right
        for right in RIGHTS
        if kind is DEFAULT or right.resource not in (r.COMMANDS, r.JOB_TEMPLATES)
    )
    rights = await asyncio.gather(*(_check_right(client, namespace, right) for right in needed))
    others = [each for each in JOB_KINDS if each is not DEFAULT] if kind is DEFAULT else []
    kinds = await asyncio.gather(*(_check_kind(client, namespace, each) for each in others))
    return [first, *rights, *filter(None, kinds), await _check_queue(client, queue or "default")]


async def dry_run(client: Client, bundle: Bundle) -> CheckResult:
    """A dry run on the server, admission included. Raises what the real submission would."""
    for obj in bundle.companions:
        meta = obj["metadata"]
        if await client.get(r.Resource.of(obj), meta.get("namespace"), meta["name"]) is None:
            await client.create(obj, dry_run=True)
            if (
                obj["kind"] == "Queue" and meta["name"] == kind_in([bundle.job]).unsent(bundle.job).queue
            ) or obj["apiVersion"] == bundle.job["apiVersion"]:
                return CheckResult(
                    "warning", f"The job can't be tried until its {obj['kind']} {meta['name']} exists."
                )
    await client.create(bundle.job, dry_run=True)
    return CheckResult("ok", "The server accepts the manifest in a dry run.")


async def _is_missing(client: Client, namespace: str, jobs: r.Resource) -> bool:
    """Reading a namespace takes a right that tasks don't need, and a list in a missing one is just empty.

    But admission looks for the namespace before it looks at a job, so the dry run of an empty job tells.
    """
    metadata = {"namespace": namespace, "generateName": "check-"}
    empty = {"apiVersion": jobs.api_version, "kind": jobs.kind, "metadata": metadata}
    try:
        await client.create(empty, dry_run=True)
    except ApiError as error:
        # A refusal of the empty job is expected, and a missing right is reported with the others.
        return isinstance(error, NotFoundError)
    return False


async def _check_right(client: Client, namespace: str, right: Right) -> CheckResult:
    resource, denied = right.resource, []
    for verb in right.verbs.split():
        if not await is_allowed(client, verb, resource, namespace, right.subresource):
            denied.append(verb)
    what = f"{resource}/{right.subresource}".rstrip("/")
    if not denied:
        return CheckResult("ok", f"May {', '.join(right.verbs.split())} {what}.")
    if right.loss:
        return CheckResult("warning", f"May not {', '.join(denied)} {what}, so {right.loss}.")
    return CheckResult("failed", f"May not {', '.join(denied)} {what} in namespace {namespace}.")


async def _check_kind(client: Client, namespace: str, kind: type[Job]) -> CheckResult | None:
    """Only a note where a right is missing: the cluster may have this kind for its other users."""
    resource = r.Resource(kind.api_version, kind.kind)
    if not await is_installed(client, resource):
        return None
    found = await _check_right(client, namespace, Right("create get list watch patch delete", resource))
    if found.level == "ok":
        return found
    return CheckResult("note", f"{found.text} To run a {kind.kind_name()}, see deploy/rbac-features.yaml.")


async def _check_queue(client: Client, name: str) -> CheckResult:
    try:
        queue = await client.get(r.QUEUES, None, name)
    except (ForbiddenError, NotInstalledError):
        return CheckResult("warning", f"Queue {name} can't be read, so it was not checked.")
    if queue is None:
        return CheckResult("failed", f"There is no queue {name}.")
    state = (queue.get("status") or {}).get("state", "not yet open")
    return CheckResult("ok" if state == "Open" else "failed", f"Queue {name} is {state}.")
