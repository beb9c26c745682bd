"""One client, one watch per topic and one copy of slow-moving lists, for all who use a cluster."""

from __future__ import annotations

import asyncio
import contextvars
import time
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Hashable, Iterator
from contextlib import asynccontextmanager, contextmanager
from typing import Any, TypeVar

from airflow_volcano.cluster.client import Client
from airflow_volcano.cluster.credentials import Access
from airflow_volcano.cluster.watch import Listener, Topic, Watch

T = TypeVar("T")

_clients: dict[tuple[asyncio.AbstractEventLoop, Access], SharedClient] = {}
_users: Counter[SharedClient] = Counter()


class SharedClient(Client):
    """A client whose users also share its watches and cached answers."""

    def __init__(self, access: Access) -> None:
        super().__init__(access)
        self._watches: dict[Topic[Any], tuple[Watch[Any], asyncio.Task[None]]] = {}
        self._answers: dict[Hashable, tuple[float, asyncio.Task[Any]]] = {}
        self._wakeups = asyncio.Lock()

    async def stagger(self) -> None:
        """A thousand followers that wake together go on one by one, so that the event loop never stalls."""
        async with self._wakeups:
            await asyncio.sleep(0)

    @contextmanager
    def listen(self, topic: Topic[T], key: str, listener: Listener[T]) -> Iterator[Watch[T]]:
        """Report the topic's objects with this `key`, starting with those already known."""
        shared = self._watches.get(topic)
        # A watch that was refused asks again at its own pace. One that broke is worth a new start now.
        if shared is None or (shared[0].error and getattr(shared[0].error, "status", 0) not in (403, 404)):
            fresh = Watch(self, topic)
            shared = self._watches[topic] = fresh, _detached(fresh.run())
        watch, task = shared
        watch.add(key, listener)
        try:
            yield watch
        finally:
            watch.remove(key, listener)
            if not watch.wanted:
                task.cancel()
                if self._watches.get(topic) is shared:
                    del self._watches[topic]

    def current_watch(self, topic: Topic[T]) -> Watch[T] | None:
        """The topic's watch, if somebody keeps one and it is up to date."""
        watch, _ = self._watches.get(topic, (None, None))
        return watch if watch and watch.listed and not (watch.error or watch.transient_error) else None

    def recent(
        self, key: Hashable, ask: Callable[[], Coroutine[Any, Any, T]], *, seconds: float
    ) -> Awaitable[T]:
        """The answer to `ask`, shared by all who want it within so many seconds."""
        now = time.monotonic()
        self._answers = {k: held for k, held in self._answers.items() if held[0] > now or not held[1].done()}
        if key not in self._answers:
            self._answers[key] = now + seconds, _detached(ask())
        return asyncio.shield(self._answers[key][1])

    async def close(self) -> None:
        for _, task in (*self._watches.values(), *self._answers.values()):
            task.cancel()
        await super().close()


@asynccontextmanager
async def connect(access: Access) -> AsyncIterator[SharedClient]:
    """This event loop's client to the cluster. The last user to leave closes it."""
    key = asyncio.get_running_loop(), access
    if (client := _clients.get(key)) is None:
        client = _clients[key] = SharedClient(access)
    _users[client] += 1
    try:
        yield client
    finally:
        _users[client] -= 1
        if not _users[client]:
            del _users[client], _clients[key]
            await client.close()


def _detached(work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
    """Airflow routes log lines by context, and shared work belongs to no one task's log."""
    return contextvars.Context().run(asyncio.create_task, work)
