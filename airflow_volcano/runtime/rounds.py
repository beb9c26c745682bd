"""Keeps a pod alive between the runs of its command, so that a gang can start again where it is.

This process only starts and stops rounds, as the provider orders. Each round is a child, which goes on as
the runner of any other pod does. Without an answer in time, the pod ends as its command did.
"""

from __future__ import annotations

import binascii
import os
import select
import signal
import time
from contextlib import suppress

from . import orders, processes
from .frames import ROUND, frame
from .orders import Order
from .supervisor import PASSED_ON, PRINT_STACKS, end_like, kill_with_us

#: How often the order is read. The kubelet itself takes about a second to write one.
_POLL_SECONDS = 0.25
_LONGEST_MESSAGE = 2000
#: A wait status. A command that was stopped has not succeeded, whatever it exits with.
_AS_IF_TERMINATED = (128 + signal.SIGTERM) << 8
_NEVER = float("inf")


class RoundKeeper:
    """It has one thread, so that a function can go on in a fork of it."""

    def __init__(self, settings: str) -> None:
        patience, grace, self._recovery, self._order_file, self._message_file = settings.split(" ", 4)
        self._patience, self._grace = float(patience), float(grace)
        self._order = Order(-1, orders.START, 0)
        self._round, self._state = -1, orders.WAITING
        self._child, self._ending, self._message = 0, _AS_IF_TERMINATED, b""
        #: When the command was told to stop, and when it ended.
        self._stopped_at = self._ended_at = 0.0
        self._give_up_at, self._kill_at = time.monotonic() + self._patience, _NEVER
        self._is_leaving, self._load_at = False, time.monotonic() + 1
        self._lifeline: tuple[int, ...] = ()
        # Raises if the pod has no such file.
        self._read_order()

    def serve(self) -> dict[str, str]:
        """Returns in each round's child, with the variables to set. Never in this process."""
        self._take_signals()
        self._report()
        while True:
            # If process 1 ended early, the command would be killed.
            with suppress(OSError):
                self._obey(self._read_order())
            self._reap()
            self._keep_time()
            is_due = self._order.verb == orders.START and self._order.round > self._round
            if is_due and not (self._child or self._is_leaving) and self._start():
                return (
                    {orders.RECOVERY: str(int(self._recovery) + self._round)} if self._recovery != "-" else {}
                )
            if self._child and time.monotonic() > self._load_at:
                self._load_at = _NEVER
                _load_gauges()
            if self._is_leaving and not self._child:
                end_like(self._ending or _AS_IF_TERMINATED)
            if select.select([self._woken], [], [], _POLL_SECONDS)[0]:
                os.read(self._woken, 4096)

    def _read_order(self) -> Order | None:
        return Order.parse(processes.read_file(self._order_file))

    def _obey(self, order: Order | None) -> None:
        if order is None or order == self._order or order.place < self._order.place:
            return
        is_new, self._order = order.place > self._order.place, order
        if order.verb == orders.START:
            if order.round > self._round:
                self._stop()
                self._give_up_at = _NEVER
            return
        self._give_up_at = time.monotonic() + order.seconds
        if order.verb == orders.STAY and is_new:
            self._signal(PRINT_STACKS)
        elif order.verb == orders.STOP:
            self._stop()
        self._report()

    def _keep_time(self) -> None:
        now = time.monotonic()
        if now >= self._give_up_at and self._order.round < 0 and self._round < 0:
            # No triggerer has taken the job up yet, and the job must not depend on one.
            self._order, self._give_up_at = Order(0, orders.START, 0), _NEVER
        elif now >= self._give_up_at:
            self._is_leaving = True
            self._stop()
        if now >= self._kill_at:
            processes.kill_descendants()

    def _start(self) -> bool:
        """True in the child."""
        if self._round >= 0:
            with suppress(OSError):
                os.truncate(self._message_file, 0)
        self._round, self._state, self._message = self._order.round, orders.RUNNING, b""
        self._stopped_at = self._ended_at = 0.0
        self._report(begins=True)
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, self._handlers)
        self._child = os.fork()
        if self._child:
            self._lifeline = kill_with_us(self._child)
        else:
            os.setsid()
            self._give_signals_back()
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        return not self._child

    def _stop(self) -> None:
        if self._state == orders.RUNNING:
            self._state, self._stopped_at = orders.STOPPING, time.time()
            self._kill_at = time.monotonic() + self._grace
            self._signal(signal.SIGTERM)

    def _reap(self) -> None:
        with suppress(ChildProcessError):
            while True:
                pid, ending = os.waitpid(-1, os.WNOHANG)
                if not pid:
                    return
                if pid == self._child:
                    self._child = 0
                    self._end_round(ending)

    def _end_round(self, ending: int) -> None:
        by_itself = self._state == orders.RUNNING
        # Only a container's own exit shows the kubelet that it ran out of memory.
        if by_itself and (not ending or self._is_leaving or _ran_out_of_memory()):
            end_like(ending)
        self._ending, self._ended_at, self._kill_at = ending, time.time(), _NEVER
        for end in self._lifeline:
            os.close(end)
        give_up_at = time.monotonic() + self._patience
        # A process that hangs in a driver may keep its GPU. The next round must not start beside it.
        while processes.kill_descendants():
            if time.monotonic() > give_up_at:
                end_like(ending or _AS_IF_TERMINATED)
            time.sleep(0.01)
        with suppress(OSError), open(self._message_file, "rb") as file:
            self._message = file.read(4096)[:_LONGEST_MESSAGE]
        self._state = orders.FAILED if by_itself else orders.STOPPED
        if self._order.verb == orders.START and self._order.round == self._round:
            self._give_up_at = give_up_at
        self._report()

    def _report(self, *, begins: bool = False) -> None:
        """`kinds/commands.py` is the other end. The module json would slow the command's start."""
        ending, state = self._ending, orders.BEGINS if begins else self._state
        code = os.WEXITSTATUS(ending) if os.WIFEXITED(ending) else 128 + os.WTERMSIG(ending)
        message = binascii.b2a_base64(self._message, newline=False).decode()
        payload = (
            f'{{"state":"{state}","round":{self._round},"order":"{self._order}","code":{code},'
            f'"stopped_at":{self._stopped_at:.3f},"ended_at":{self._ended_at:.3f},"message":"{message}"}}'
        )
        with suppress(OSError):
            os.write(1, frame(ROUND, payload))

    def _take_signals(self) -> None:
        processes.adopt_orphans()
        self._woken, self._waker = os.pipe()
        os.set_blocking(self._waker, False)
        signal.set_wakeup_fd(self._waker, warn_on_full_buffer=False)
        self._handlers = {signal.SIGCHLD.value: signal.signal(signal.SIGCHLD, lambda *_: None)}
        for number in PASSED_ON:
            with suppress(OSError):
                self._handlers[number] = signal.signal(number, self._pass_on)
        # A round that has only just begun has no handler for it yet.
        self._handlers[PRINT_STACKS] = signal.signal(PRINT_STACKS, lambda *_: None)
        self._name = processes.rename(processes.NAME)

    def _give_signals_back(self) -> None:
        signal.set_wakeup_fd(-1)
        os.close(self._woken)
        os.close(self._waker)
        for number, handler in self._handlers.items():
            if number != PRINT_STACKS:
                signal.signal(number, handler)
        processes.rename(self._name)

    def _pass_on(self, number: int, _: object) -> None:
        self._is_leaving |= number == signal.SIGTERM
        # A second SIGTERM could cut short the checkpoint that the first one began.
        if not (number == signal.SIGTERM and self._state == orders.STOPPING):
            self._signal(number)

    def _signal(self, number: int) -> None:
        if self._child:
            with suppress(OSError):
                os.kill(self._child, number)


def _load_gauges() -> None:
    """Here, so that later rounds inherit them and don't compile them while the commands start."""
    with suppress(Exception):
        from . import measure  # noqa: F401


def _ran_out_of_memory() -> bool:
    with suppress(Exception):
        from .gauges import Cgroup

        cgroup = Cgroup.find()
        return bool(cgroup and cgroup.out_of_memory_kills())
    return False
