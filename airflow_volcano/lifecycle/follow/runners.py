"""Talks to the runners of a job: hears them in their pods' logs, and gives them orders in an annotation.

The streams are its own, so that nothing here waits for the task's log, or ends at its limit.
"""

from __future__ import annotations

import asyncio
import logging
import re
import time
from collections.abc import Callable
from contextlib import aclosing, suppress

import msgspec

from airflow_volcano.cluster.backoff import back_off
from airflow_volcano.cluster.batching import Batch
from airflow_volcano.cluster.client import Client
from airflow_volcano.cluster.logs import ContainerLog, stream_slot
from airflow_volcano.cluster.resources import PODS
from airflow_volcano.errors import ConflictError, NotFoundError, VolcanoError
from airflow_volcano.kinds.commands import CommandState
from airflow_volcano.kinds.pods import Pod
from airflow_volcano.runtime.frames import PREFIX, ROUND
from airflow_volcano.runtime.measure import LONGEST_PAUSE
from airflow_volcano.runtime.orders import START, Order
from airflow_volcano.spec.identity import ORDER

#: A runner that waits prints nothing more, so its word is at the end of the log.
LAST_LINES = 200
#: For a process that has no stream to spare.
POLL_SECONDS = 5

_ANY_FRAME = PREFIX.encode()
_FRAME = re.compile(rf"{PREFIX}{ROUND} (\{{.*\}})\r?\n".encode())
_LONGEST_FRAME = 4096
_decode = msgspec.json.Decoder(CommandState).decode
_log = logging.getLogger(__name__)


class Runners:
    """`on_news` gets the name of a pod whose runner has said something new."""

    def __init__(self, client: Client, namespace: str, on_news: Callable[[str], None]) -> None:
        self._client, self._namespace, self._on_news = client, namespace, on_news
        #: These three are by the pod's UID.
        self.states: dict[str, CommandState] = {}
        self._listeners: dict[str, asyncio.Task[None]] = {}
        self._sent: dict[str, tuple[Order, asyncio.Task[None]]] = {}
        #: Why an order could not be given, until one can.
        self.error: VolcanoError | None = None
        self._batch, self._is_closed = Batch(), False
        self._heard_any, self._has_long_logs, self._began = False, False, time.monotonic()

    @property
    def seem_missing(self) -> bool:
        """No pod has a frame in all of its log, or in the time in which a runner must print one."""
        has_waited = time.monotonic() > self._began + LONGEST_PAUSE
        return not self._heard_any and (has_waited or not self._has_long_logs)

    def listen(self, pod: Pod) -> None:
        if pod.has_run and not pod.winding_up and not (pod.uid in self._listeners or self._is_closed):
            self._listeners[pod.uid] = asyncio.create_task(self._keep_listening(pod))

    def forget(self, uid: str) -> None:
        """Its pod has ended, is gone or is lost."""
        if listener := self._listeners.pop(uid, None):
            listener.cancel()
        if sent := self._sent.pop(uid, None):
            sent[1].cancel()

    def tell(self, pod: Pod, order: Order) -> None:
        """Unless it has a later order. Any but a start is given anew, to renew it and get an answer."""
        sent, present = self._sent.get(pod.uid), Order.parse(pod.order)
        if present and (
            present.place > order.place or (present.place == order.place and order.verb == START)
        ):
            return
        if not self._is_closed and (sent is None or sent[0] != order):
            self._batch.hurry()
            self._sent[pod.uid] = order, asyncio.create_task(self._send(pod, order, sent and sent[1]))

    def has_answered(self, pod: Pod, order: Order) -> bool:
        state = self.states.get(pod.uid)
        return bool(state and (read := Order.parse(state.order)) and read.place >= order.place)

    async def flush(self, seconds: float) -> None:
        if sending := [task for _, task in self._sent.values()]:
            await asyncio.wait(sending, timeout=seconds)

    def close(self) -> None:
        self._is_closed = True
        for uid in {*self._listeners, *self._sent}:
            self.forget(uid)

    async def _send(self, pod: Pod, order: Order, earlier: asyncio.Task[None] | None) -> None:
        # The server may carry out a write that we have cancelled, and do so after this one.
        if earlier and not earlier.done():
            await asyncio.wait([earlier], timeout=5)
            earlier.cancel()
        body = {"metadata": {"uid": pod.uid, "annotations": {ORDER: str(order)}}}
        failures = 0
        while True:
            try:
                with suppress(NotFoundError, ConflictError):
                    await self._client.patch(PODS, self._namespace, pod.name, body)
                self.error = None
                return
            except VolcanoError as error:
                self.error = error
                await back_off(failures := failures + 1, error)

    async def _keep_listening(self, pod: Pod) -> None:
        log, failures = ContainerLog(self._client, self._namespace, pod.name, pod.work[0].name), 0
        while True:
            began = time.monotonic()
            try:
                with stream_slot(self._client.access.log_streams) as granted:
                    await self._read(pod, log, follow=granted)
                failures = 0
                await asyncio.sleep(1 if granted else POLL_SECONDS)
            except VolcanoError as error:
                # The stream of a runner that waits times out, and that is no fault.
                failures = 1 if time.monotonic() - began > POLL_SECONDS else failures + 1
                _log.debug("The runner of %s can't be heard just now. %s", pod.name, error)
                await back_off(failures, error)

    async def _read(self, pod: Pod, log: ContainerLog, *, follow: bool) -> None:
        query, rest, lines = {"tailLines": str(LAST_LINES), **({"follow": "true"} if follow else {})}, b"", 0
        async with aclosing(log.stream(self._batch, **query)) as chunks:
            async for chunk in chunks:
                lines += 0 if self._has_long_logs else chunk.count(b"\n")
                self._has_long_logs |= lines >= LAST_LINES
                text = rest + chunk
                rest = text[max(text.rfind(b"\n") + 1, len(text) - _LONGEST_FRAME) :]
                if _ANY_FRAME in text:
                    self._heard_any = True
                    self._take(pod, _FRAME.findall(text)[-1:])

    def _take(self, pod: Pod, payloads: list[bytes]) -> None:
        with suppress(msgspec.DecodeError):
            for state in map(_decode, payloads):
                before = self.states.get(pod.uid)
                # A stream that is opened again repeats what has been heard.
                if before is None or (state != before and _progress(state) >= _progress(before)):
                    self.states[pod.uid] = state
                    self._on_news(pod.name)


def _progress(state: CommandState) -> tuple[object, ...]:
    order = Order.parse(state.order)
    return state.round, state.ended_at, state.stopped_at, order.place if order else ()
