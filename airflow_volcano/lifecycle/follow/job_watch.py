"""Keeps the latest view of one job: the job itself, its pods, its PodGroup, its queue and their events."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import cache
from itertools import islice
from typing import Any

from airflow_volcano.cluster.resources import EVENTS, POD_GROUPS, PODS, QUEUES, Resource
from airflow_volcano.cluster.shared import SharedClient
from airflow_volcano.cluster.watch import Topic, Watch
from airflow_volcano.diagnosis.blame import stopped_pod
from airflow_volcano.diagnosis.evidence import Event, PodGroup, Queue, Snapshot
from airflow_volcano.errors import ForbiddenError, VolcanoError
from airflow_volcano.kinds.job import Job, Tolerance
from airflow_volcano.kinds.pods import Container, Pod
from airflow_volcano.kinds.roster import Member, Roster
from airflow_volcano.lifecycle.jobs import last_change
from airflow_volcano.lifecycle.records import Emit, JobRef, Note, warning
from airflow_volcano.spec import Obj
from airflow_volcano.timeouts import within

#: The pods of one gang are stuck for the same few reasons, so the events of a few are enough.
MOST_PODS_WITH_EVENTS = 8
#: How long a failure waits for the events that may explain it.
EVENTS_SECONDS = 30
#: Kubernetes keeps an event for an hour. The rest is for the grace period of a pod that was stopped.
EVENTS_LAST_SECONDS = 1800
_UNTOLD = (
    "Pod {pod} went while nobody followed {job}, and no event tells whether it had finished. "
    "A pod that is stopped may exit 0 too, so it counts as deleted."
)
_ROUTINE_EVENTS_LEFT_OUT = "reason!=Scheduled,reason!=Pulled,reason!=Created,reason!=Started,reason!=Killing"

#: By name, each queue as the last job that was woken for its use has seen it.
_reported_queues: dict[str, Queue] = {}


@dataclass(eq=False, slots=True)
class _Listener:
    """Two callbacks, as a watch's listener."""

    changed: Callable[[Any, bool], None]
    status_changed: Callable[[Watch[Any]], None]
    poll_interval: float


def job_topic(kind: type[Job], namespace: str, fields: str = "") -> Topic[Job]:
    return Topic(Resource(kind.api_version, kind.kind), namespace, kind.of, _name, fields=fields)


class JobWatch(ExitStack):
    """The watches on one job. With `shared` they cover the namespace, and serve every job in the process."""

    def __init__(
        self, client: SharedClient, ref: JobRef, emit: Emit, *, poll_interval: float, shared: bool
    ) -> None:
        super().__init__()
        self.job: Job = ref.outline()
        self.roster = Roster()
        self.seen = self.gone = False
        self.on_pod: Callable[[Job, Member], None] = lambda job, member: None
        #: Gets each of the job's pods that changes, and whether it is gone. It may pass that on to `observe`.
        self.take_pod: Callable[[Pod, bool], None] = self.observe
        self._client, self._ref, self._emit = client, ref, emit
        self._poll_interval, self._shared = poll_interval, shared
        self._group: PodGroup | None = None
        self._group_names: set[str] = set()
        self._queue: Queue | None = None
        self._events: dict[str, Event] = {}
        self._subjects: dict[str, ExitStack] = {}
        self._news = asyncio.Event()
        self._error: Exception | None = None
        self._said: set[object] = set()
        self._asked_at = self._changed_at = 0.0
        self._watched = self._has_queue_watch = self._fresh = False

    def __enter__(self) -> JobWatch:
        ref = self._ref
        jobs = job_topic(ref.workload, ref.namespace, self._only(ref.name))
        label = ref.workload.pod_label
        selector = label if self._shared else ref.pod_selector
        pods = Topic(PODS, ref.namespace, ref.workload.read_pod, _label(label), selector, is_spent=_is_spent)
        self._jobs = self.enter_context(self._listen(jobs, ref.name, self._job_changed))
        # A kind without pods of its own is followed only until others create them.
        self._pods = (
            self.enter_context(self._listen(pods, ref.name, self._pod_changed)) if label else self._jobs
        )
        self.callback(self._listen_for_events, set())
        return self

    @property
    def ready(self) -> bool:
        return self.gone or (self.seen and self._pods.listed)

    async def wait(self, seconds: float | None) -> bool:
        """Rest until there is news, or for so long. Tells whether there is."""
        if not (self._watched or self.gone):
            seconds = min(1 if seconds is None else seconds, 1)
        timer = None if seconds is None else asyncio.get_running_loop().call_later(seconds, self._news.set)
        try:
            await self._news.wait()
        finally:
            if timer:
                timer.cancel()
        await self._client.stagger()
        self._news.clear()
        fresh, self._fresh = self._fresh, False
        return fresh

    async def check(self) -> None:
        """Raise the fault of a watch that we need, and look for a job that no watch has shown."""
        if error := self._error or self._jobs.error or self._pods.error:
            raise error
        due = time.monotonic() > self._asked_at + self._poll_interval
        if self._jobs.listed and not (self._watched or self.gone) and due:
            # A shared watch may lag behind the create. Only the server can say that the job is gone.
            self._asked_at = time.monotonic()
            await self.reread_job()
        for name in self.job.group_names if self.seen else ():
            if name not in self._group_names:
                self._group_names.add(name)
                groups = Topic(POD_GROUPS, self._ref.namespace, PodGroup.of, _name, fields=self._only(name))
                self.enter_context(self._listen(groups, name, self._group_changed))
        if self.seen and not self._has_queue_watch:
            self._has_queue_watch = True
            queues = Topic(QUEUES, None, Queue.of, _name, fields=self._only(self.job.queue))
            self.enter_context(self._listen(queues, self.job.queue, self._queue_changed))

    async def reread_job(self) -> None:
        """A reply that the watch has overtaken may be the older of the two, and is asked for again."""
        for _ in range(3):
            before = self.job
            raw = await self._client.get(self._ref.resource, self._ref.namespace, self._ref.name)
            if raw is None or raw["metadata"]["uid"] != self._ref.uid:
                self.gone = True
            elif self.job is not before:
                continue
            elif not self.gone:
                self.job, self.seen = self._ref.workload.of(raw), True
            break
        self.wake()

    async def reread_pods(self) -> None:
        """Each kind has its own watch, so a job's end can arrive before the pod that explains it."""
        if not self._ref.pod_selector:
            return
        missing = {m.pod.uid: m.pod.actual or m.pod for m in self.roster.members.values() if not m.gone}
        pages = self._client.pages(PODS, self._ref.namespace, labelSelector=self._ref.pod_selector)
        held_back = []
        async for page in pages:
            for pod in map(self.job.read_pod, page["items"] or ()):
                missing.pop(pod.uid, None)
                if _is_spent(pod):
                    # There may be many thousands of those.
                    self._pod_changed(pod, False)
                else:
                    held_back.append(pod)
        # Deletions come last, as in a watch's own list.
        for pod in sorted(held_back, key=lambda pod: pod.deleted_at or 0):
            self._pod_changed(pod, False)
        # How those ended is known only to the watch, which is a moment behind.
        for _ in range(20):
            latest = filter(None, (self.roster.members.get(pod.name) for pod in missing.values()))
            if not any(member.pod.uid in missing and not member.gone for member in latest):
                return
            await asyncio.sleep(0.1)
        for pod in missing.values():
            self._pod_changed(pod, True)

    async def reread_events(self) -> None:
        """The job's own. Their watch may be behind, or still waiting to try again after an outage."""
        try:
            fields = f"involvedObject.uid={self._ref.uid}"
            listing = self._client.list(EVENTS, self._ref.namespace, fieldSelector=fields)
            listed = await within(EVENTS_SECONDS, listing)
            for event in filter(None, map(Event.of, listed)):
                self._event_changed(event, False)
        except (VolcanoError, asyncio.TimeoutError) as error:
            self._say(EVENTS, f"Without {EVENTS}, less can be said about why a job failed. {error}".strip())

    async def recall_deleted_pods(self, *, ended_the_job: bool = False) -> None:
        """A pod that was deleted while nobody watched leaves only its events behind.

        Either it exited 0 and the job counts as complete, or its deletion is known to have `ended_the_job`.
        """
        witnessed = self.roster.copy()
        for vanished in () if ended_the_job else filter(_vanished, self.roster.members.values()):
            witnessed.forget(vanished.pod.name)
        if not (missing := self.job.missing_pods(witnessed)):
            return
        events, untold = await self._events_of(missing), []
        for pod in missing:
            own = [each for each in events or () if _may_be_called(pod, each["involvedObject"]["name"])]
            if member := stopped_pod(pod, own, self.job.created_at or 0, or_later=ended_the_job):
                name = next(e["involvedObject"]["name"] for e in own if _is_about(e, member.pod))
                phase = "Unknown" if ended_the_job else member.pod.phase
                self._recall(replace(member, pod=replace(member.pod, name=name, phase=phase)))
            elif not any(each.get("reason") == "Started" for each in own):
                untold.append(pod)
        if untold and not ended_the_job:
            await self._distrust(untold, events_were_read=events is not None)

    async def recall_replaced_pods(self, successors: Mapping[str, Pod], *, only_those: bool) -> None:
        """The pods of a gang that has started, and that the roster lacks, were deleted while they ran."""
        missing = [p for p in self.job.missing_pods(self.roster) if p.name in successors or not only_those]
        if not missing:
            return
        events = await self._events_of(missing) or ()
        running = Container("", running_since=self.job.created_at or 0)
        for pod in missing:
            successor = successors.get(pod.name)
            about = (each for each in events if each["involvedObject"]["name"] == pod.name)
            own = [each for each in about if not (successor and _is_about(each, successor))]
            member = stopped_pod(pod, own, self.job.created_at or 0)
            gone_by = (successor and successor.created_at) or time.time()
            stopped = member.pod if member else replace(pod, uid=pod.name, deleted_at=gone_by)
            self._recall(Member(replace(stopped, phase="Unknown", containers=(running,)), "killed", 0))

    def _recall(self, member: Member) -> None:
        if (known := self.roster.members.get(member.pod.name)) and _vanished(known):
            self.roster.forget(known.pod.name)
        self.roster.remember(member)

    async def _events_of(self, pods: list[Pod]) -> list[Obj] | None:
        one = len(pods) == 1 and not pods[0].name.endswith("*")
        fields = f"involvedObject.name={pods[0].name}" if one else "involvedObject.kind=Pod"
        try:
            return await self._client.list(EVENTS, self._ref.namespace, fieldSelector=fields)
        except ForbiddenError as error:
            self._say(EVENTS, f"Without {EVENTS}, nothing tells how a pod ended that is gone. {error}")
            return None

    async def _distrust(self, pods: list[Pod], *, events_were_read: bool) -> None:
        """A pod counts as stopped, unless the event that would say so can't have expired yet."""
        raw = await self._client.get(self._ref.resource, self._ref.namespace, self._ref.name)
        ended_at = last_change(raw) if raw else time.time()
        if events_were_read and time.time() - ended_at < EVENTS_LAST_SECONDS:
            return
        for pod in pods:
            stopped = replace(pod, name=pod.name.rstrip("*"), phase="Succeeded", deleted_at=ended_at)
            if self.job.needs(member := Member(stopped, "killed", 0), self.roster, Tolerance()):
                self._recall(member)
                self._say("untold", _UNTOLD.format(pod=pod.name, job=self._ref.title))

    def snapshot(self) -> Snapshot:
        members = self.roster.members.values()
        unwell = (m.pod.uid for m in members if m.fate in ("queued", "starting", "killed"))
        group = [self._group.uid] if self._group else []
        self._listen_for_events(
            {self.job.uid, *self.job.pod_creators, *group, *islice(unwell, MOST_PODS_WITH_EVENTS)}
        )
        events = tuple(self._events.values())
        return Snapshot(
            self.job, self.roster, self._group, self._queue, events, time.time(), self._changed_at
        )

    def _listen_for_events(self, subjects: set[str]) -> None:
        topic = Topic(EVENTS, self._ref.namespace, Event.of, Event.subject, fields=_ROUTINE_EVENTS_LEFT_OUT)
        for uid in subjects - self._subjects.keys():
            stack = self._subjects[uid] = ExitStack()
            stack.enter_context(self._listen(topic, uid, self._event_changed))
        for uid in self._subjects.keys() - subjects:
            self._subjects.pop(uid).close()
            self._events = {key: event for key, event in self._events.items() if event.about != uid}

    @contextmanager
    def _listen(
        self, topic: Topic[Any], key: str, changed: Callable[[Any, bool], None]
    ) -> Iterator[Watch[Any]]:
        def guarded(record: Any, gone: bool) -> None:
            # A fault here is this job's alone, and must not end a watch that others share.
            try:
                changed(record, gone)
            except Exception as error:
                self._error = error
                self.wake()

        with self._client.listen(
            topic, key, _Listener(guarded, self._status_changed, self._poll_interval)
        ) as watch:
            self._status_changed(watch)
            yield watch

    def _only(self, name: str) -> str:
        return "" if self._shared else f"metadata.name={name}"

    def wake(self) -> None:
        self._fresh = True
        self._news.set()

    def _job_changed(self, job: Job, gone: bool) -> None:
        if job.uid == self._ref.uid:
            if self.seen and job.phase != self.job.phase:
                self._changed_at = time.time()
            self.job, self.gone, self.seen, self._watched = job, gone, True, True
            self.wake()

    def _pod_changed(self, pod: Pod, gone: bool) -> None:
        if self.job.owns(pod):
            self.take_pod(pod, gone)

    def observe(self, pod: Pod, gone: bool) -> None:
        self.on_pod(self.job, self.roster.observe(pod, gone=gone))
        self.wake()

    def _group_changed(self, group: PodGroup, gone: bool) -> None:
        if not gone or (self._group and self._group.uid == group.uid):
            if self._group:
                self._changed_at = time.time()
            self._group = None if gone else group
            self.wake()

    def _queue_changed(self, queue: Queue, gone: bool) -> None:
        before, self._queue = self._queue, None if gone else queue
        # What a queue has allocated changes all day, and is no news to the thousand jobs that wait in it.
        if before is None or gone or (before.state, before.capability) != (queue.state, queue.capability):
            if before:
                self._changed_at = time.time()
            self.wake()
        elif self._shared and _reported_queues.get(queue.name) is not queue:
            # One of them reports it, so that the Volcano page is up to date.
            _reported_queues[queue.name] = queue
            self.wake()

    def _event_changed(self, event: Event, gone: bool) -> None:
        # An event expires after an hour, and what it said may still hold.
        if not gone:
            self._events[event.uid] = event
            self.wake()

    def _status_changed(self, watch: Watch[Any]) -> None:
        resource = watch.topic.resource
        vital = resource in (PODS, self._ref.resource)
        if watch.polling and not watch.error:
            self._say(
                "polling", f"Watching {resource} is forbidden, so it is read every {self._poll_interval:g} s."
            )
        if watch.error and not vital:
            self._say(resource, f"Without {resource}, less can be said about why a job waits. {watch.error}")
        if resource == self._ref.resource:
            if watch.transient_error:
                self._say(
                    "trouble",
                    f"The API server does not answer about {self._ref.title}. Trying again. "
                    f"{watch.transient_error}",
                )
            elif "trouble" in self._said:
                self._said.remove("trouble")
                self._emit(Note("The API server answers again."))
        if vital:
            self.wake()

    def _say(self, subject: object, text: str) -> None:
        if subject not in self._said:
            self._said.add(subject)
            self._emit(warning(text))


def _is_spent(pod: Pod) -> bool:
    return pod.is_shard and pod.ended


def _vanished(member: Member) -> bool:
    """It ran when a watch broke off, and was gone when that came back."""
    pod = member.pod
    return member.gone and member.fate == "killed" and not (pod.deleted_at or pod.ended or pod.disruption)


def _may_be_called(pod: Pod, name: str) -> bool:
    return name.startswith(pod.name[:-1]) if pod.name.endswith("*") else name == pod.name


def _is_about(event: Obj, pod: Pod) -> bool:
    return bool(event["involvedObject"].get("uid", "") == pod.uid)


def _name(raw: Mapping[str, Any]) -> str:
    return str(raw["metadata"]["name"])


@cache
def _label(name: str) -> Callable[[Mapping[str, Any]], str]:
    """Cached, since topics share a watch only if they are equal."""
    return lambda raw: str((raw["metadata"].get("labels") or {}).get(name))
