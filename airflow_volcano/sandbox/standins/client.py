"""The stand-ins' API client: a watched copy of each kind, and writes that the copy is sure to show."""

from __future__ import annotations

import asyncio
import json
import logging
import ssl
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import Any

import aiohttp

from airflow_volcano.errors import ApiError, UnreachableError, VolcanoError

Json = dict[str, Any]
Key = tuple[str, str]
#: Called with an object's old and new state; None stands for its absence.
Handler = Callable[[Json | None, Json | None], None]

log = logging.getLogger(__name__)


def key(obj: Json) -> Key:
    return obj["metadata"].get("namespace", ""), obj["metadata"]["name"]


def uid(obj: Json) -> str:
    return str(obj["metadata"]["uid"])


def dig(obj: Any, *path: str) -> Any:
    for step in path:
        obj = obj.get(step) if obj else None
    return obj


def is_terminating(obj: Json) -> bool:
    return bool(obj["metadata"].get("deletionTimestamp"))


def is_ready(obj: Json | None) -> bool:
    conditions = dig(obj, "status", "conditions") or []
    return any((each["type"], each["status"]) == ("Ready", "True") for each in conditions)


def controller_of(obj: Json) -> Json:
    owners = obj["metadata"].get("ownerReferences") or []
    return next((owner for owner in owners if owner.get("controller")), {})


def reference(obj: Json) -> Json:
    return {"apiVersion": obj["apiVersion"], "kind": obj["kind"], "name": key(obj)[1], "uid": uid(obj)}


def now() -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())


def merge_patch(old: Json, new: Json) -> Json:
    """The merge patch that turns `old` into `new`."""
    patch: Json = dict.fromkeys(old.keys() - new.keys())
    for name, value in new.items():
        if value != (before := old.get(name)):
            nested = isinstance(value, dict) and isinstance(before, dict)
            patch[name] = merge_patch(old[name], value) if nested else value
    return patch


def concerns_volcano(old: Json | None, new: Json | None) -> bool:
    """False if only other people's annotations have changed. To react costs a look at every pod."""

    def seen(pod: Json) -> Json:
        notes = (dig(pod, "metadata", "annotations") or {}).items()
        ours = {name: value for name, value in notes if "volcano.sh/" in name or "k8s.io/" in name}
        return pod | {"metadata": pod["metadata"] | {"annotations": ours, "resourceVersion": ""}}

    return not (old and new) or seen(old) != seen(new)


class ResourceClient:
    """One kind of object. If it is watched, a write returns only once `objects` shows it."""

    def __init__(self, api: Api, version: str, kind: str) -> None:
        self.objects: dict[Key, Json] = {}
        self.handlers: list[Handler] = []
        self._api = api
        self._type = {"apiVersion": version, "kind": kind}
        self._root = f"/apis/{version}" if "/" in version else f"/api/{version}"
        self._plural = kind.lower() + ("es" if kind.endswith("s") else "s")
        self._seen: int | None = None
        self._waiters: dict[asyncio.Event, Callable[[], object]] = {}

    def path(self, namespace: str = "", *rest: str) -> str:
        scope = ["namespaces", namespace] if namespace else []
        return "/".join([self._root, *scope, self._plural, *rest])

    async def fetch(self, namespace: str, name: str) -> Json | None:
        return await self._api.request("GET", self.path(namespace, name), tolerate=(404,))

    async def create(self, obj: Json) -> Json | None:
        """Create an object, unless its name is taken."""
        path = self.path(obj["metadata"].get("namespace", ""))
        return await self._shown(await self._api.request("POST", path, self._type | obj, tolerate=(409,)))

    async def patch(self, obj: Json, patch: Json, *subresource: str) -> Json | None:
        """Change an object, unless it is gone or another has taken its name."""
        patch = patch | {"metadata": patch.get("metadata", {}) | {"uid": uid(obj)}}
        path = self.path(*key(obj), *subresource)
        # A pod's conditions have several writers, and only a strategic patch leaves the others' in place.
        form = "strategic-merge-patch+json" if self._plural == "pods" else "merge-patch+json"
        return await self._shown(await self._api.request("PATCH", path, patch, (404, 409), form))

    async def set_status(self, obj: Json, status: Json) -> None:
        if patch := merge_patch(obj.get("status") or {}, status):
            await self.patch(obj, {"status": patch}, "status")

    async def delete(self, obj: Json, **options: Any) -> None:
        options["preconditions"] = {"uid": uid(obj)}
        await self._api.request("DELETE", self.path(*key(obj)), options, tolerate=(404, 409))
        await self.until(lambda: not (current := self.current(obj)) or is_terminating(current))

    def current(self, obj: Json) -> Json | None:
        latest = self.objects.get(key(obj))
        return latest if latest and uid(latest) == uid(obj) else None

    async def until(self, condition: Callable[[], object]) -> None:
        if not condition():
            self._waiters[met := asyncio.Event()] = condition
            await met.wait()

    async def _shown(self, obj: Json | None) -> Json | None:
        if obj:
            version = int(obj["metadata"]["resourceVersion"])
            await self.until(lambda: self._seen is None or self._seen >= version)
        return obj

    async def load(self) -> None:
        listing = await self._api.request("GET", self.path()) or {}
        listed = {key(obj): self._type | obj for obj in listing["items"]}
        for name, obj in list(self.objects.items()):
            if name not in listed or uid(listed[name]) != uid(obj):
                self._change(name, None)
        for name, obj in listed.items():
            self._change(name, obj)
        self._advance(listing)

    async def watch(self) -> None:
        while True:
            try:
                await self._stream()
                await self.load()
            except (VolcanoError, aiohttp.ClientError) as error:
                log.debug("The watch on %s broke: %s", self._plural, error)
                await asyncio.sleep(0.5)

    async def _stream(self) -> None:
        query = {"watch": "true", "resourceVersion": str(self._seen)}
        async with self._api.session.get(self._api.server + self.path(), params=query) as response:
            response.raise_for_status()
            rest = b""
            async for chunk in response.content.iter_any():
                *lines, rest = (rest + chunk).split(b"\n")
                for event in map(json.loads, lines):
                    if event["type"] == "ERROR":
                        return
                    obj = event["object"]
                    self._change(key(obj), None if event["type"] == "DELETED" else obj)
                    self._advance(obj)

    def _change(self, name: Key, new: Json | None) -> None:
        old = self.objects.get(name)
        if new:
            self.objects[name] = new
        elif old:
            del self.objects[name]
        for handler in self.handlers if old != new else ():
            try:
                handler(old, new)
            except Exception:  # One odd object must not end the watch for all the others.
                log.exception("Could not handle %s %s", self._type["kind"], "/".join(name))

    def _advance(self, obj: Json) -> None:
        self._seen = int(obj["metadata"]["resourceVersion"])
        for met in [met for met, condition in self._waiters.items() if condition()]:
            del self._waiters[met]
            met.set()


class Api:
    """The cluster as the stand-ins see it, and the owner of their background tasks."""

    def __init__(self, session: aiohttp.ClientSession, server: str) -> None:
        self.session = session
        self.server = server.rstrip("/")
        self.nodes = ResourceClient(self, "v1", "Node")
        self.pods = ResourceClient(self, "v1", "Pod")
        self.claims = ResourceClient(self, "v1", "PersistentVolumeClaim")
        self.config_maps = ResourceClient(self, "v1", "ConfigMap")
        self.secrets = ResourceClient(self, "v1", "Secret")
        self.services = ResourceClient(self, "v1", "Service")
        self.events = ResourceClient(self, "v1", "Event")
        self.priorities = ResourceClient(self, "scheduling.k8s.io/v1", "PriorityClass")
        self.queues = ResourceClient(self, "scheduling.volcano.sh/v1beta1", "Queue")
        self.groups = ResourceClient(self, "scheduling.volcano.sh/v1beta1", "PodGroup")
        self.jobs = ResourceClient(self, "batch.volcano.sh/v1alpha1", "Job")
        self.commands = ResourceClient(self, "bus.volcano.sh/v1alpha1", "Command")
        self._tasks: set[asyncio.Task[Any]] = set()
        self._slots = asyncio.Semaphore(16)

    async def start_watching(self) -> None:
        kinds = [self.nodes, self.claims, self.priorities, self.queues, self.groups, self.pods]
        for kind in [*kinds, self.jobs, self.commands]:
            await kind.load()
            self.spawn(kind.watch())

    async def request(
        self,
        method: str,
        path: str,
        body: Json | None = None,
        tolerate: tuple[int, ...] = (),
        form: str = "json",
    ) -> Json | None:
        headers = {"Content-Type": f"application/{form}"}
        url = self.server + path
        try:
            async with self._slots, self.session.request(method, url, json=body, headers=headers) as response:
                if response.status in tolerate:
                    return None
                answer: Json = await response.json()
        except aiohttp.ClientError as error:
            raise UnreachableError(f"{method} {path}: {error}") from error
        if not response.ok:
            raise ApiError(answer.get("message", f"{method} {path}"), response.status)
        return answer

    def record(self, about: Json, kind: str, reason: str, message: str, source: str) -> None:
        """Write an event in the background. Like a real recorder, drop it if that fails."""
        namespace, name = key(about)
        event = {
            "metadata": {"namespace": namespace or "default", "name": f"{name[:230]}.{time.time_ns():x}"},
            "involvedObject": reference(about) | {"namespace": namespace},
            "type": kind,
            "reason": reason,
            "message": message,
            "source": {"component": source},
            "count": 1,
            "firstTimestamp": now(),
            "lastTimestamp": now(),
        }

        async def write() -> None:
            with suppress(VolcanoError):
                await self.events.create(event)

        self.spawn(write())

    def spawn(self, work: Coroutine[Any, Any, Any]) -> asyncio.Task[Any]:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._forget)
        return task

    def on_demand(self, work: Callable[[], Awaitable[None]]) -> Callable[..., None]:
        """A function that asks for `work` to run. Requests that come meanwhile share one more run."""
        wanted = running = False

        async def repeat() -> None:
            nonlocal wanted, running
            while wanted:
                wanted = False
                try:
                    await work()
                except Exception as error:
                    level = logging.DEBUG if isinstance(error, VolcanoError) else logging.ERROR
                    log.log(level, "Will try again", exc_info=True)
                    await asyncio.sleep(1)
                    wanted = True
            running = False

        def ask(*_: object) -> None:
            nonlocal wanted, running
            wanted = True
            if not running:
                running = True
                self.spawn(repeat())

        return ask

    async def stop(self) -> None:
        while self._tasks:
            for task in self._tasks:
                task.cancel()
            await asyncio.wait(self._tasks, timeout=1)

    def _forget(self, task: asyncio.Task[Any]) -> None:
        self._tasks.discard(task)
        if not task.cancelled() and task.exception():
            log.error("A stand-in's task failed", exc_info=task.exception())


@asynccontextmanager
async def connect(server: str, token: str, ca_file: Path | None) -> AsyncIterator[Api]:
    async with aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(ssl=ssl.create_default_context(cafile=ca_file) if ca_file else True),
        headers={"Authorization": f"Bearer {token}"},
        timeout=aiohttp.ClientTimeout(),
    ) as session:
        api = Api(session, server)
        try:
            yield api
        finally:
            await api.stop()
