"""A job's logs: which containers to follow, how much to pass on, and where reading has got to."""

from __future__ import annotations

import asyncio
import logging
import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from copy import deepcopy
from dataclasses import replace

import msgspec

from airflow_volcano.cluster.backoff import back_off
from airflow_volcano.cluster.client import Client
from airflow_volcano.cluster.logs import ContainerLog
from airflow_volcano.cluster.watch import ASK_AGAIN_SECONDS, PASSING_REFUSALS
from airflow_volcano.diagnosis.wording import some
from airflow_volcano.errors import ForbiddenError, VolcanoError
from airflow_volcano.kinds.job import MOST_PODS_FOLLOWED, Job
from airflow_volcano.kinds.pods import MESH_PROXIES, Pod
from airflow_volcano.kinds.roster import Member, Roster
from airflow_volcano.lifecycle.jobs import read_job
from airflow_volcano.lifecycle.logs.checkpoint import LOG_POSITION, Checkpoint
from airflow_volcano.lifecycle.logs.last_lines import LastLines
from airflow_volcano.lifecycle.logs.lines import of_latest_round, readable
from airflow_volcano.lifecycle.logs.pacing import Pacer
from airflow_volcano.lifecycle.logs.position import LogPosition, UnreadLogs
from airflow_volcano.lifecycle.logs.tail import Position, Tail
from airflow_volcano.lifecycle.logs.task_log import TaskLog
from airflow_volcano.lifecycle.polling import rounds
from airflow_volcano.lifecycle.records import Emit, JobRef, Lines, Note, Rules, warning
from airflow_volcano.runtime.frames import PREFIX, ROUND_BEGINS
from airflow_volcano.timeouts import within

#: How long the logs of a job that has ended may give nothing before they are given up.
DRAIN_SECONDS = 45
#: How long a verdict waits for a slow triggerer to log: if the pods stay, and then more if they don't.
HAND_OVER_SECONDS, SKIP_SECONDS = 2, 10
#: And for one that writes the file itself. Airflow gives up on a trigger 60 s after `execution_timeout`.
WRITE_SECONDS = 30

_FRAME, _ROUND_BEGINS = PREFIX.encode(), ROUND_BEGINS.encode()
_log = logging.getLogger(__name__)


class JobLogs:
    """The logs of one job's pods.

    :param secrets: None if they can't be masked, and nothing may be shown.
    :param unread: Follow only these containers, from there, and save no position.
    """

    def __init__(
        self,
        client: Client,
        ref: JobRef,
        job: Job,
        rules: Rules,
        secrets: Sequence[str] | None,
        emit: Emit,
        log: TaskLog,
        unread: LogPosition | None = None,
    ) -> None:
        self._log, self._pacer = log, Pacer(log)
        self._client, self._ref, self._rules, self._secrets, self._emit = (
            client,
            ref,
            rules,
            secrets or (),
            emit,
        )
        self.last_lines = LastLines(client, ref.namespace, secrets)
        self._tails: dict[str, Tail] = {}
        self._tasks: dict[str, asyncio.Task[None]] = {}
        self._followed: set[str] = set()
        #: The containers that are left to the worker, and on the worker those that were left to it.
        self._handed_over: list[str] = []
        self._taken_over = set(unread.positions if unread else ())
        self.may_be_read = secrets is not None
        #: Gets each container's lines as the node sent them, with the pod, the container and its run.
        self.on_lines: Callable[[Pod, str, tuple[str, int], bytes], None] = lambda *_: None
        self._on = rules.log_pods is not None and self.may_be_read
        self._may_save = rules.owns_job and unread is None
        if log.checkpoint is None:
            resumes = self._on and self._may_save and LOG_POSITION in job.annotations
            start = self._resume(job) if resumes else unread or LogPosition()
            log.checkpoint = Checkpoint(ref, log, emit, start, may_save=self._may_save)
        self.checkpoint = log.checkpoint
        self.checkpoint.open(client)
        self._on &= self._position.volume < rules.log_limit_bytes
        self._draining, self._was_refused = asyncio.Event(), False

    def _resume(self, job: Job) -> LogPosition:
        try:
            start = msgspec.json.decode(job.annotations[LOG_POSITION], type=LogPosition)
        except msgspec.DecodeError as error:
            self._emit(warning(f"Lines may repeat here: the job's log position can't be read. {error}"))
            return LogPosition()
        if not start.exact:
            self._emit(warning("Lines may repeat here: the log goes on after the last line that was stored."))
        return start

    @property
    def _position(self) -> LogPosition:
        return self.checkpoint.logged

    def next_round(self) -> None:
        self.last_lines = self.last_lines.afresh()

    def begin(self, job: Job, roster: Roster) -> None:
        for member in roster.members.values():
            self.notice(job, member)
        if not self._on:
            return
        positions = self._position.positions
        lost = [key for key, at in positions.items() if key not in self._tails and at.uid and not at.complete]
        for key in lost:
            positions[key].complete = True
        if lost:
            self._emit(warning(f"Lines of {some(lost)} may be missing here: their pods are gone."))
        elif job == self._ref.outline() and self._may_save:
            self._emit(warning("Lines may be missing here: the job went while nobody was following it."))
        elif not positions and job.restarts and self._may_save:
            self._emit(warning("Lines may be missing here: the job restarted before it was followed."))
        elif (
            job.at_rest
            and job.has_run
            and len(roster.members) < job.size
            and self._may_save
            and not job.shards
        ):
            self._emit(
                warning("Lines may be missing here: some pods were deleted before they were followed.")
            )

    def notice(self, job: Job, member: Member) -> None:
        pod = member.pod.actual or member.pod
        if not self._taken_over:
            is_fatal = not (job.pods_stand_alone or self._rules.tolerance.allow_failed_pods)
            self.last_lines.notice(member, failure_is_fatal=is_fatal)
        if not (self._on and (self._taken_over or self._wanted(job, member))):
            return
        ours = [
            c for c in pod.containers if c.name not in MESH_PROXIES and (c.init or c.helper or not c.sidecar)
        ]
        for container in ours:
            key = f"{pod.name}/{container.name}"
            if self._taken_over and key not in self._taken_over:
                continue
            if key not in self._tails and container.started:
                alone = not (container.init or container.helper) and len(pod.work) == 1
                log = ContainerLog(self._client, self._ref.namespace, pod.name, container.name)
                position = self._position.positions.setdefault(key, Position())
                self._tails[key] = Tail(
                    log, pod.name if alone else key, position, self._deliver, self._emit, self._pacer
                )
                self._tasks[key] = asyncio.create_task(self._run(self._tails[key]))
            if key in self._tails:
                self._tails[key].update(pod, gone=member.gone)

    def follows(self, pod: Pod) -> bool:
        key = f"{pod.name}/{pod.work[0].name}"
        return self._on and key in self._tails and key not in self._handed_over

    def _wanted(self, job: Job, member: Member) -> bool:
        choice, pod = self._rules.log_pods, member.pod
        if choice != "auto":
            return choice == "all" or pod.role in (choice or ())
        if job.is_logged(pod) or pod.name in self._followed:
            return True
        if (member.fate == "failed" or pod.restarts) and len(self._followed) < MOST_PODS_FOLLOWED:
            self._followed.add(pod.name)
            if len(self._followed) == MOST_PODS_FOLLOWED:
                self._emit(Note('The logs of further pods that fail are left out. log_pods="all" has them.'))
        return pod.name in self._followed

    async def _run(self, tail: Tail) -> None:
        try:
            await self._run_despite_refusals(tail)
        except Exception as error:
            self._emit(warning(f"Lines of {tail.tag} may be missing here: reading failed. {error!r}"))
        finally:
            tail.caught_up.set()
            if tail.skipped_lines:
                why = "its pod was deleted, and the triggerer logs too slowly. deferrable=False logs faster"
                self._emit(warning(f"{tail.skipped_lines:,} lines of {tail.tag} are left out here: {why}."))

    async def _run_despite_refusals(self, tail: Tail) -> None:
        """A 403 may pass, and a missing right may be granted while the job runs."""
        refusals = 0
        while True:
            before = replace(tail.position.cursor)
            try:
                return await tail.run()
            except ForbiddenError as error:
                refusals = refusals + 1 if tail.position.cursor == before else 1
                if refusals <= PASSING_REFUSALS:
                    await back_off(refusals, error)
                    continue
                if not self._was_refused:
                    self._emit(warning(f"Lines may be missing here: the pods' logs can't be read. {error}"))
            self._was_refused = True
            if self._draining.is_set():
                return None
            tail.caught_up.set()
            with suppress(asyncio.TimeoutError):
                await within(ASK_AGAIN_SECONDS * min(refusals - PASSING_REFUSALS, 10), self._draining.wait())

    def _deliver(self, tail: Tail, raw: bytes) -> None:
        if not (raw and self._on):
            return
        text = readable(raw, self._secrets)
        latest = text
        if _ROUND_BEGINS in raw:
            self.last_lines.forget(tail.position.uid, tail.log.container)
            latest = readable(of_latest_round(raw), self._secrets) if of_latest_round(raw) else ""
        self.last_lines.keep(tail.position.uid, tail.log.container, tail.position.restarts, latest)
        if self._pacer.skipping:
            tail.skipped_lines += text.count("\n")
        elif text:
            self._emit(Lines(text.replace("\n", f"\n[{tail.tag}] ")[1:]))
        # A week of a large gang's frames would use up the limit.
        size = min(len(text) + 1, len(raw)) if _FRAME in raw else len(raw)
        self.checkpoint.note(tail.key, raw, size)
        if tail.does_work:
            self.on_lines(tail.pod, tail.log.container, (tail.position.uid, tail.position.restarts), raw)
        if self._position.volume >= (limit := self._rules.log_limit_bytes):
            for each in self._tails.values():
                self.last_lines.forget(each.position.uid, each.log.container)
            self._switch_off(
                f"The log is cut off here, at {limit / 2**20:g} MiB ([volcano] log_limit_mib). "
                "The job runs on, and a failure's last lines will still be shown."
            )

    def _switch_off(self, why: str) -> None:
        if self._on:
            self._emit(warning(why))
        self._on = False
        for task in self._tasks.values():
            task.cancel()

    async def catch_up(self, seconds: float) -> None:
        """Read what the pods have printed so far, before they are deleted."""
        for tail in self._tails.values():
            tail.read_now()
        with suppress(asyncio.TimeoutError):
            await within(seconds, self._caught_up())
        await self.last_lines.catch_up(seconds)

    async def _caught_up(self) -> None:
        for tail in list(self._tails.values()) if self._on else ():
            await tail.caught_up.wait()

    async def drain(self, roster: Roster) -> None:
        """Read every log to its end, except those that a lost node holds or that are left to the worker."""
        for key, tail in self._tails.items():
            if (member := roster.members.get(tail.log.pod)) and member.lost and self._tasks[key].cancel():
                self._emit(warning(f"Lines of {tail.tag} may be missing here: its node is lost."))
            tail.read_now(closing=True)
        self._draining.set()
        shortcut = asyncio.create_task(self._cut_short(roster))
        try:
            await self._read_to_end()
        finally:
            shortcut.cancel()
        if await self.checkpoint.store_last_part():
            rest = {key: self._tails[key].position for key in self._handed_over}
            unread = LogPosition(exact=True, volume=self._position.volume, positions=rest)
        else:
            stored = self.checkpoint.stored
            rest = {key: Position() for key in self._handed_over} | stored.positions
            unread = LogPosition(volume=stored.volume, positions=rest)
        if rest:
            text = f"The rest of the log of {some(list(rest))} follows when the task resumes."
            self._emit(UnreadLogs(text, position=deepcopy(unread)))

    async def _cut_short(self, roster: Roster) -> None:
        """If the triggerer's pace is what takes long, leave the rest to the worker, or else only count it."""
        await asyncio.sleep(HAND_OVER_SECONDS)
        async for spent in rounds(math.inf, longest_pause=0.1):
            if self._pacer.holds_back or (self._log.is_direct and spent > WRITE_SECONDS):
                break
        try:
            if (job := await read_job(self._client, self._ref)) and not job.deleting:
                self._hand_over(roster)
        except VolcanoError as error:
            _log.info("The rest of the log of %s is not left to the worker. %s", self._ref.title, error)
        await asyncio.sleep(SKIP_SECONDS)
        self._pacer.skipping = True

    def _hand_over(self, roster: Roster) -> None:
        for key, tail in self._tails.items():
            member = roster.members.get(tail.log.pod)
            stays = member and not (member.gone or member.lost or member.pod.deleted_at)
            if stays and self._tasks[key].cancel():
                self._handed_over.append(key)
                self.last_lines.forget(tail.position.uid, tail.log.container)

    async def _read_to_end(self) -> None:
        while pending := [task for task in self._tasks.values() if not task.done()]:
            volume = self._position.volume
            done, _ = await asyncio.wait(pending, timeout=DRAIN_SECONDS)
            if not done and volume == self._position.volume:
                self._switch_off("Lines may be missing here: the end of some logs could not be read.")
                return

    async def close(self, *, resumable: bool) -> None:
        self.last_lines.close()
        for task in self._tasks.values():
            task.cancel()
        self._on = False
        await self.checkpoint.close(resumable=resumable)
