"""The runner's side of the fork: passes on signals and output, sends frames, and reaps orphans."""

from __future__ import annotations

import fcntl
import os
import resource
import select
import signal
import time
from collections.abc import Callable, Mapping
from contextlib import suppress

from . import hook, processes, status
from .frames import frame
from .output import REDRAW_SECONDS, drain, streams_by_descriptor
from .threads import start_thread

#: These can't be caught, or are about the runner itself.
_NOT_PASSED_ON = ("KILL", "STOP", "CHLD", "PIPE", "XFSZ", "SEGV", "BUS", "FPE", "ILL", "TTIN", "TTOU")
PASSED_ON = {int(number) for number in signal.Signals if number.name[3:] not in _NOT_PASSED_ON}
PASSED_ON.update(range(getattr(signal, "SIGRTMIN", 0), getattr(signal, "SIGRTMAX", 0)))
#: Asks for the stacks of a command that is to be left as it is.
PRINT_STACKS = getattr(signal, "SIGRTMAX", signal.SIGTTOU)
#: Once one rank has died, the others leave the collective that they hung in. They get this long to print.
_PEERS_SECONDS = 0.5
_LATEST_STOP_SECONDS = 3
#: How long the container's runtime gets to take the last output, and a result.
_DRAIN_SECONDS, _RESULT_SECONDS = 1, 30


class Supervisor:
    """Make it before the fork. Only the main thread writes to the log, so a frame never splits a line."""

    def __init__(
        self, environment: Mapping[str, str], *, stacks: bool, room: int, result_file: str, has_result: bool
    ) -> None:
        self._room, self._result_file, self._has_result = room, result_file, has_result
        self._has_peers = environment.get("WORLD_SIZE", "1") != "1"
        self._outputs = streams_by_descriptor()
        self._streams = list(dict.fromkeys(self._outputs.values()))
        self._server = status.listen(environment)
        self._hook = hook.install(environment, stacks=stacks)
        self._stacks = self._hook.stacks if self._hook else None
        #: What the command's environment gains.
        self.variables = {
            **(self._server.variables if self._server else {}),
            **(self._hook.variables if self._hook else {}),
        }
        self._woken, self._waker = os.pipe()
        #: The latest payload of each tag that is not yet sent, and when that tag may be sent again.
        self._unsent: dict[str, str] = {}
        self._send_at: dict[str, float] = {}
        self._stop_asked = self._stacks_asked = False
        self._stop_owed: list[int] = []
        self._finish_measuring: Callable[[], None] = lambda: None

    def fork(self) -> int:
        # Held back until both processes are ready for them.
        self._mask = signal.pthread_sigmask(signal.SIG_BLOCK, {*PASSED_ON, signal.SIGCHLD})
        child = 0
        try:
            child = os.fork()
            if not child:
                self._become_the_child()
            return child
        finally:
            if not child:
                signal.pthread_sigmask(signal.SIG_SETMASK, self._mask)

    def run(self, child: int) -> None:
        """Never returns. If process 1 ended early, the command would be killed."""
        self._child = child
        self._listen_for_signals()
        processes.rename(processes.NAME)
        for stream in self._streams:
            os.close(stream.inlet)
        start_thread(self._measure)
        if self._server:
            self._server.start(self._send)
        ending = None
        while ending is None:
            try:
                self._serve()
            except Exception:
                time.sleep(0.1)
            ending = self._reap()
        with suppress(Exception):
            self._finish(succeeded=ending == 0)
        end_like(ending)

    def _become_the_child(self) -> None:
        # A launcher may signal the runner's whole group, and the command must get each signal only once.
        os.setsid()
        for descriptor, stream in self._outputs.items():
            os.dup2(stream.inlet, descriptor)
        # A function goes on in this process, with no exec to close these.
        for descriptor in (
            self._woken,
            self._waker,
            *(e for s in self._streams for e in (s.source, s.inlet)),
        ):
            os.close(descriptor)
        if self._server:
            self._server.close()
        if self._hook:
            self._hook.close()

    def _listen_for_signals(self) -> None:
        os.set_blocking(self._waker, False)
        signal.set_wakeup_fd(self._waker, warn_on_full_buffer=False)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        for number in PASSED_ON:
            with suppress(OSError):
                signal.signal(number, self._pass_on)
        signal.signal(PRINT_STACKS, self._ask_for_stacks)
        kill_with_us(self._child)
        signal.pthread_sigmask(signal.SIG_SETMASK, self._mask)

    def _ask_for_stacks(self, *_: object) -> None:
        self._stacks_asked = True

    def _pass_on(self, number: int, _: object = None) -> None:
        if number == signal.SIGTERM and self._stacks and not self._stop_asked:
            self._stop_asked, self._stop_owed = True, [number]
            # The main thread may be stuck in a write to the log.
            start_thread(lambda: self._pass_stop_on(after=_LATEST_STOP_SECONDS))
        elif self._child:
            with suppress(OSError):
                os.kill(self._child, number)

    def _pass_stop_on(self, *, after: float = 0) -> None:
        """Once, whichever thread comes first."""
        time.sleep(after)
        with suppress(IndexError):
            self._pass_on(self._stop_owed.pop())

    def _serve(self) -> None:
        """Wait for something to do, and do it."""
        readers: dict[int, Callable[[], object]] = {self._woken: lambda: os.read(self._woken, 4096)}
        readers.update({stream.source: stream.copy for stream in self._streams if stream.is_open})
        if self._stacks:
            readers[self._stacks.fileno()] = self._stacks.accept
        frames_due = (self._send_at.get(tag, 0) for tag in list(self._unsent) if self._has_room_for_frames)
        due = min([time.monotonic() + 3600, *(stream.due for stream in self._streams), *frames_due])
        for descriptor in select.select(list(readers), [], [], max(due - time.monotonic(), 0))[0]:
            readers[descriptor]()
        now = time.monotonic()
        for stream in self._streams:
            if stream.due <= now:
                stream.end_redrawn_line()
        self._write_frames(now)
        if (self._stop_asked or self._stacks_asked) and self._stacks:
            self._print_stacks()

    def _print_stacks(self) -> None:
        """Once. A SIGTERM that has waited for it is passed on."""
        stacks, self._stacks = self._stacks, None
        assert stacks
        try:
            if (2 in self._outputs) and stacks.are_offered:
                self._outputs[2].add_lines(stacks.take())
                time.sleep(_PEERS_SECONDS * self._has_peers)
        finally:
            self._pass_stop_on()

    def _reap(self) -> int | None:
        """How the child ended, if it has. As process 1, the runner inherits those that lose their parent."""
        while True:
            pid, ending = os.waitpid(-1, os.WNOHANG)
            if pid == self._child:
                self._child = 0
                return ending
            if not pid:
                return None

    def _measure(self) -> None:
        # The command starts first.
        time.sleep(0.1)
        from .measure import Sampler

        sampler = Sampler(self._send)
        self._finish_measuring = sampler.finish
        sampler.run()

    def _send(self, tag: str, payload: str) -> None:
        """From any thread. A frame says all that an earlier one of its tag did."""
        self._unsent[tag] = payload
        with suppress(BlockingIOError):
            os.write(self._waker, b"!")

    @property
    def _has_room_for_frames(self) -> bool:
        return not all(stream.in_a_line for stream in self._streams)

    def _write_frames(self, now: float) -> None:
        for tag in list(self._unsent):
            if self._has_room_for_frames and now >= self._send_at.get(tag, 0):
                self._send_at[tag] = now + REDRAW_SECONDS
                stream = next(stream for stream in self._streams if not stream.in_a_line)
                stream.add_lines(frame(tag, self._unsent.pop(tag)))

    def _finish(self, *, succeeded: bool) -> None:
        for stream in self._streams:
            stream.finish()
        self._finish_measuring()
        self._write_frames(float("inf"))
        if succeeded and self._result_file and 1 in self._outputs:
            from .sending import result_frames

            with suppress(OSError):
                for line in result_frames(self._result_file, self._room):
                    self._outputs[1].add_lines(line)
        drain((1, 2), _RESULT_SECONDS if self._has_result else _DRAIN_SECONDS)


def kill_with_us(group: int) -> tuple[int, ...]:
    """SIGKILL can't be passed on. When one end of this pipe closes, Linux sends it on behalf of the other."""
    ends: tuple[int, ...] = ()
    with suppress(AttributeError, OSError):
        ends = os.pipe()
        for end in ends:
            fcntl.fcntl(end, fcntl.F_SETSIG, signal.SIGKILL)
            fcntl.fcntl(end, fcntl.F_SETOWN, -group)
            fcntl.fcntl(end, fcntl.F_SETFL, os.O_ASYNC)
    return ends


def end_like(ending: int) -> None:
    if os.WIFEXITED(ending):
        os._exit(os.WEXITSTATUS(ending))
    # A launcher names the signal that a process died of. A second core file would replace the child's.
    number = os.WTERMSIG(ending)
    with suppress(OSError):
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        signal.signal(number, signal.SIG_DFL)
    os.kill(os.getpid(), number)
    # Process 1 outlives even its own signal.
    os._exit(128 + number)
