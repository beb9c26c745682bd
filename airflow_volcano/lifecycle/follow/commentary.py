"""Says in the log what has changed about a job: its phase, and why it waits."""

from __future__ import annotations

import asyncio
from contextlib import suppress
from dataclasses import replace

from airflow_volcano.cluster.shared import SharedClient
from airflow_volcano.diagnosis.cause import Cause
from airflow_volcano.diagnosis.evidence import Snapshot
from airflow_volcano.diagnosis.waiting import why_waiting
from airflow_volcano.kinds.job import Verdict
from airflow_volcano.lifecycle.follow.cluster_state import read_cluster_state
from airflow_volcano.lifecycle.follow.job_watch import JobWatch
from airflow_volcano.lifecycle.follow.summary import status_of
from airflow_volcano.lifecycle.logs.lines import safe_to_log
from airflow_volcano.lifecycle.records import Emit, Note, Rules, warning
from airflow_volcano.timeouts import within


class Commentary:
    """It says each thing once."""

    def __init__(
        self, client: SharedClient, watch: JobWatch, rules: Rules, secrets: list[str], emit: Emit
    ) -> None:
        self._client, self._watch, self._rules = client, watch, rules
        self._secrets, self._emit = secrets, emit
        #: Why the job waits, if it does, and whether the cluster's nodes could be read for that.
        self.cause: Cause | None = None
        self.nodes_are_known = True
        #: The keys of the last status, and of the cause as it is without the cluster's figures.
        self._status = self._rough_key = ""

    def tell_phase(self, snapshot: Snapshot) -> None:
        key, text = status_of(snapshot.job, snapshot.roster)
        if self._watch.seen and key != self._status:
            self._status = key
            self._emit(Note(text))

    async def tell_wait(self, snapshot: Snapshot) -> None:
        rough = why_waiting(snapshot)
        if rough is None:
            self.cause = None
        elif rough.key != self._rough_key:
            cause = await self._with_figures(rough)
            if self.cause is None or cause.key != self.cause.key:
                text = safe_to_log(str(cause), self._secrets)
                if cause.severity == "fault":
                    text += f"\n  The task fails if this lasts {self._rules.fault_grace:g} s."
                self._emit(Note(text) if cause.severity == "waiting" else warning(text))
            self.cause = cause
        self._rough_key = rough.key if rough else ""

    @property
    def masked_cause(self) -> Cause | None:
        return self.cause and self._masked(self.cause)

    def final_cause(self, cause: Cause, verdict: Verdict) -> Cause:
        """Masked. A job that never got going failed for whatever it was waiting for."""
        wait = self.cause
        if wait and (verdict.code == wait.code or verdict.code.endswith("-timeout")):
            remedy = wait.remedy if verdict.code == wait.code else f"{wait.remedy} {cause.remedy}".strip()
            summary = wait.summary if verdict.code == wait.code else f"{wait.summary} [{wait.code}]"
            cause = replace(cause, code=verdict.code, details=(summary, *wait.details), remedy=remedy)
        return self._masked(cause)

    async def _with_figures(self, rough: Cause) -> Cause:
        with suppress(asyncio.TimeoutError):
            cluster = await within(5, read_cluster_state(self._client, self._watch.job.namespace))
            self.nodes_are_known = cluster.nodes is not None
            await self._client.stagger()
            return why_waiting(self._watch.snapshot(), cluster.without(self._rules.avoided)) or rough
        self._emit(Note("The cluster's nodes and queues are slow to read, so the next cause has no figures."))
        return rough

    def _masked(self, cause: Cause) -> Cause:
        if not self._secrets:
            return cause
        texts = (cause.summary, cause.remedy, *cause.details)
        summary, remedy, *details = (safe_to_log(text, self._secrets) for text in texts)
        return replace(cause, summary=summary, remedy=remedy, details=tuple(details))
