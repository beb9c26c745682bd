"""A job's logs: which containers to follow, how much to pass on, and where reading has got to."""

from __future__ import annotations

import asyncio
import math
import random
from collections.abc import Sequence
from contextlib import suppress
from copy import deepcopy

import msgspec

from airflow_volcano.cluster.client import Client
from airflow_volcano.cluster.logs import ContainerLog
from airflow_volcano.diagnosis.wording import some
from airflow_volcano.errors import ConflictError, ForbiddenError, NotFoundError, RefusedError, VolcanoError
from airflow_volcano.kinds.job import MOST_PODS_FOLLOWED, Job
from airflow_volcano.kinds.pods import MESH_PROXIES
from airflow_volcano.kinds.roster import Member, Roster
from airflow_volcano.lifecycle.jobs import annotate, read_job
from airflow_volcano.lifecycle.logs.last_lines import LastLines
from airflow_volcano.lifecycle.logs.lines import readable
from airflow_volcano.lifecycle.logs.pacing import Pacer
from airflow_volcano.lifecycle.logs.position import LogPosition, UnreadLogs
from airflow_volcano.lifecycle.logs.tail import Position, Tail
from airflow_volcano.lifecycle.polling import rounds
from airflow_volcano.lifecycle.records import Emit, JobRef, Lines, Note, Rules, warning
from airflow_volcano.timeouts import within

LOG_POSITION = "log-position"
#: A position is saved this often, and less often in a process with more jobs than that many seconds.
SAVE_EVERY = 60
#: How long the logs of a job that has ended may give nothing before they are given up.
DRAIN_SECONDS = 45
#: How long a verdict waits for a slow triggerer to log: if the pods stay, and then more if they don't.
HAND_OVER_SECONDS, SKIP_SECONDS = 2, 10
#: And for one that writes the file itself. Airflow gives up on a trigger 60 s after `execution_timeout`.
WRITE_SECONDS = 30
#: Annotations may hold 256 KiB in all. That is about 1,000 containers.
LONGEST_POSITION = 200_000

_saving: set[JobLogs] = set()


class JobLogs:
    """The logs of one job's pods. `secrets` is None if they can't be masked, and nothing may be shown."""

    def __init__(
        self,
        client: Client,
        ref: JobRef,
        job: Job,
        rules: Rules,
        secrets: Sequence[str] | None,
        emit: Emit,
        pacer: Pacer | None = None,
    ) -> None:
        self.has_logged = False
        self._pacer = pacer or Pacer()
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
        self._saver: asyncio.Task[None] | None = None
        self._save_under_way = asyncio.Lock()
        self._followed: set[str] = set()
        #: The containers that are left to the worker, and on the worker those that were left to it.
        self._handed_over: list[str] = []
        self._taken_over: set[str] = set()
        self._on = rules.log_pods is not None and secrets is not None
        self._may_save = rules.owns_job
        self._position = LogPosition()
        if self._on and self._may_save and LOG_POSITION in job.annotations:
            self._resume(job)

    def _resume(self, job: Job) -> None:
        with suppress(msgspec.DecodeError):
            self._position = msgspec.json.decode(job.annotations[LOG_POSITION], type=LogPosition)
        self._on = self._position.volume < self._rules.log_limit_bytes
        if not self._position.exact:
            text = "This job's last follower was killed, so the end of its log may repeat here."
            self._emit(warning(text))

    def take_over(self, unread: LogPosition) -> None:
        """Follow only these containers, from there. Call it before `begin`."""
        self._position, self._taken_over = unread, set(unread.positions)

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
            self._emit(warning(f"Lines may be missing here: {some(lost)} went while nobody was following."))
        elif not positions and job.restarts and self._may_save:
            self._emit(warning("Lines may be missing here: the job restarted before it was followed."))
        elif job.at_rest and job.has_run and len(roster.members) < job.size and self._may_save:
            self._emit(
                warning("Lines may be missing here: some pods were deleted before they were followed.")
            )

    def notice(self, job: Job, member: Member) -> None:
        pod = member.pod
        if not self._taken_over:
            self.last_lines.notice(member, failure_is_fatal=not self._rules.tolerance.allow_failed_pods)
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
            await tail.run()
        except ForbiddenError as error:
            self._switch_off(f"The pods' logs are left out. {error}")
        except Exception as error:
            self._emit(warning(f"The log of {tail.tag} ends here: {error!r}"))
        finally:
            tail.caught_up.set()
            if tail.skipped_lines:
                why = "its pod was deleted, and the triggerer logs too slowly. deferrable=False logs faster"
                self._emit(warning(f"{tail.skipped_lines:,} lines of {tail.tag} are left out here: {why}."))

    def _deliver(self, tail: Tail, raw: bytes) -> None:
        if not (raw and self._on):
            return
        text = readable(raw, self._secrets)
        self.last_lines.keep(tail.position.uid, tail.log.container, tail.position.restarts, text)
        if self._pacer.skipping:
            tail.skipped_lines += text.count("\n")
        elif text:
            self.has_logged = True
            self._emit(Lines(text.replace("\n", f"\n[{tail.tag}] ")[1:]))
        self._position.volume += len(raw)
        if self._saver is None and self._may_save:
            self._saver = asyncio.create_task(self._keep_saving())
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
                self._emit(warning(f"The log of {tail.tag} ends here: its node is lost."))
            tail.read_now(closing=True)
        shortcut = asyncio.create_task(self._cut_short(roster))
        try:
            await self._read_to_end()
        finally:
            shortcut.cancel()
        if positions := {key: self._tails[key].position for key in self._handed_over}:
            text = f"The rest of the log of {some(self._handed_over)} follows when the task resumes."
            self._emit(
                UnreadLogs(text, position=LogPosition(volume=self._position.volume, positions=positions))
            )

    async def _cut_short(self, roster: Roster) -> None:
        """If the triggerer's pace is what takes long, leave the rest to the worker, or else only count it."""
        await asyncio.sleep(HAND_OVER_SECONDS)
        async for spent in rounds(math.inf, longest_pause=0.1):
            if self._pacer.holds_back or (self._pacer.bypass and spent > WRITE_SECONDS):
                break
        with suppress(VolcanoError):
            job = await read_job(self._client, self._ref)
            for key, tail in self._tails.items() if job and not job.deleting else ():
                member = roster.members.get(tail.log.pod)
                if (
                    member
                    and not (member.gone or member.lost or member.pod.deleted_at)
                    and self._tasks[key].cancel()
                ):
                    self._handed_over.append(key)
                    self.last_lines.forget(tail.position.uid, tail.log.container)
        await asyncio.sleep(SKIP_SECONDS)
        self._pacer.skipping = True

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
        # A stream that is already awake reads once more, and moves its position past lines that we now drop.
        self._on, self._position = False, deepcopy(self._position)
        if self._saver is None:
            return
        try:
            if resumable:
                with suppress(asyncio.TimeoutError):
                    await within(5, self._save_last(self._saver))
        finally:
            self._saver.cancel()

    async def _keep_saving(self) -> None:
        saved = -1
        _saving.add(self)
        try:
            while True:
                if saved != (saved := self._position.volume):
                    async with self._save_under_way:
                        await self._save(exact=False)
                await asyncio.sleep(SAVE_EVERY)
                await asyncio.sleep(max(len(_saving) - SAVE_EVERY, 0) * random.uniform(0.5, 1.5))
        finally:
            _saving.discard(self)

    async def _save_last(self, saver: asyncio.Task[None]) -> None:
        # The server carries out a write that we have cancelled, and may do so after a later one.
        with suppress(asyncio.TimeoutError):
            await within(2.5, self._save_under_way.acquire())
        saver.cancel()
        await self._save(exact=True)

    async def _save(self, *, exact: bool) -> None:
        if not self._may_save:
            return
        self._position.exact = exact
        text = msgspec.json.encode(self._position).decode()
        if len(text) > LONGEST_POSITION:
            text = "{}"
        if self._pacer.bypass:
            await self._pacer.bypass.flush()
        try:
            await annotate(self._client, self._ref, LOG_POSITION, text)
        except (NotFoundError, ConflictError):
            self._may_save = False
        except (ForbiddenError, RefusedError) as error:
            self._may_save = False
            self._emit(warning(f"If the triggerer restarts, the log will start over. {error}"))
        except VolcanoError:
            pass  # The next save makes up for it.
