"""A container as a local process: its starts, restarts and end, and the status that tells of them."""

from __future__ import annotations

import asyncio
import os
import re
import secrets
import signal
from collections.abc import Awaitable, Callable
from contextlib import suppress
from pathlib import Path
from typing import Protocol

from airflow_volcano.errors import VolcanoError
from airflow_volcano.timeouts import within

from .amounts import thousandths
from .client import Json, dig, key, now, uid
from .launch import Launch
from .logs import Log, unstamped
from .machine import Machine
from .memory import MemoryGuard
from .reaper import MARK, kill_marked, signal_group

_NAME_PART = r"[a-z0-9]+(?:(?:[._]|__|-+)[a-z0-9]+)*"
_IMAGE = re.compile(
    rf"(?:(?P<host>[A-Za-z0-9.-]+)(?::\d+)?/)?{_NAME_PART}(?:/{_NAME_PART})*"
    r"(?::\w[\w.-]{0,127})?(?:@\w+:[0-9a-fA-F]{32,})?"
)


class Host(Protocol):
    """What a container needs of its pod."""

    pod: Json
    machine: Machine
    directory: Path
    reachable: asyncio.Event
    changed: Callable[..., None]

    def record(self, kind: str, reason: str, message: str) -> None: ...

    def prepare(self, spec: Json, root: Path) -> Awaitable[Launch]: ...


async def is_set_within(event: asyncio.Event, seconds: float) -> bool:
    with suppress(asyncio.TimeoutError):
        await within(seconds, event.wait())
    return event.is_set()


class ContainerRuns:
    """One container of a pod, over all its runs."""

    def __init__(self, host: Host, spec: Json, waiting_for: str) -> None:
        self.spec = spec
        self.name: str = spec["name"]
        self.state: Json = {"waiting": {"reason": waiting_for}}
        self.last_state: Json = {}
        #: One for each run, the latest last.
        self.logs: list[Log] = []
        #: Set once it has run, or never will.
        self.launched = asyncio.Event()
        self._host = host
        self._runs = 0
        self._id = ""
        self._pid: int | None = None
        self._lost_power = False
        self._stopping = asyncio.Event()
        self._retry_pull = asyncio.Event()

    @property
    def exit_code(self) -> int | None:
        code: int | None = dig(self.state, "terminated", "exitCode")
        return code

    def status(self, init: bool = False) -> Json:
        running = "running" in self.state
        return {
            "name": self.name,
            "image": self.spec.get("image", ""),
            "imageID": "",
            "state": self.state,
            "lastState": self.last_state,
            "ready": self.exit_code == 0 if init else running,
            "started": running,
            "restartCount": max(0, self._runs - 1),
        } | ({"containerID": f"sandbox://{self._id}"} if self._id else {})

    async def run(self, restart_policy: str) -> None:
        try:
            while launch := await self._get_ready():
                await self._run_once(launch)
                again = restart_policy == "Always" or (restart_policy == "OnFailure" and self.exit_code)
                if not again or not await self._back_off():
                    return
        finally:
            self.launched.set()

    def use_image(self, image: str) -> None:
        if image != self.spec.get("image"):
            self.spec = self.spec | {"image": image}
            self._retry_pull.set()

    def stop(self, grace: float) -> None:
        """Ask the process to end, and kill it after `grace` seconds."""
        if self._pid and not self._stopping.is_set():
            self._host.record("Normal", "Killing", f"Stopping container {self.name}")
            with suppress(ProcessLookupError):
                os.kill(self._pid, signal.SIGTERM)
        self._stopping.set()
        self._retry_pull.set()
        asyncio.get_running_loop().call_later(grace, self.kill)

    def kill(self) -> None:
        self._stopping.set()
        if self._pid:
            signal_group(self._pid)

    async def cut_power(self) -> None:
        """Kill all its processes. Their end is noticed only when the node has booted."""
        self._lost_power = True
        if self._pid:
            signal_group(self._pid)
            await asyncio.to_thread(kill_marked, self._id)

    def mark_never_started(self) -> None:
        """Report as ended a container that was still waiting when its pod was stopped."""
        if "waiting" in self.state:
            message = "The container could not be located when the pod was terminated"
            lost = {"terminated": {"exitCode": 137, "reason": "ContainerStatusUnknown", "message": message}}
            self.state = self.last_state or lost

    async def _get_ready(self) -> Launch | None:
        """Wait until the container can start. None if it was stopped first."""
        while not self._stopping.is_set() and not await self._pull():
            await self._retry_pull.wait()
        root = self._host.directory / self.name
        while not self._stopping.is_set():
            try:
                root.mkdir(parents=True, exist_ok=True)
                launch = await self._host.prepare(self.spec, root)
            except (VolcanoError, OSError, LookupError, ValueError) as error:
                self._wait("CreateContainerConfigError", str(error), f"Error: {error}")
                await is_set_within(self._stopping, 1)
            else:
                await self._host.reachable.wait()
                self._lost_power = False
                return None if self._stopping.is_set() else launch
        return None

    async def _pull(self) -> bool:
        """Images are ignored, except those that no registry could have."""
        self._retry_pull.clear()
        image = self.spec.get("image", "")
        if not (parts := _IMAGE.fullmatch(image)):
            fault = f'couldn\'t parse image name "{image}": invalid reference format'
            message = f'Failed to apply default image tag "{image}": {fault}'
            self._host.record("Warning", "InspectFailed", message)
            self._wait("InvalidImageName", message)
        elif not (parts["host"] or "").endswith(".invalid"):
            return True
        elif self.spec.get("imagePullPolicy") == "Never":
            message = f'Container image "{image}" is not present with pull policy of Never'
            self._host.record("Warning", "ErrImageNeverPull", message)
            self._wait("ErrImageNeverPull", message)
        else:
            message = (
                f'failed to pull and unpack image "{image}": failed to resolve reference "{image}": '
                f"failed to do request: dial tcp: lookup {parts['host']}: no such host"
            )
            self._host.record("Normal", "Pulling", f'Pulling image "{image}"')
            self._host.record("Warning", "Failed", f'Failed to pull image "{image}": {message}')
            self._wait("ErrImagePull", message)
            if not await is_set_within(self._retry_pull, 1):
                self._host.record("Normal", "BackOff", f'Back-off pulling image "{image}"')
                self._wait("ImagePullBackOff", f'Back-off pulling image "{image}": ErrImagePull: {message}')
        return False

    def _wait(self, reason: str, message: str, warning: str = "") -> None:
        if self.state != (state := {"waiting": {"reason": reason, "message": message}}):
            self._host.record("Warning", "Failed", warning or f"Error: {reason}")
            self._enter(state)

    def _enter(self, state: Json) -> None:
        if "terminated" in self.state:
            self.last_state = self.state
        self.state = state
        self._host.changed()

    async def _back_off(self) -> bool:
        """Wait a tenth of what the kubelet would before a restart. False if stopped meanwhile."""
        if self._runs > 1 and not self._stopping.is_set():
            seconds = min(2 ** (self._runs - 2), 30)
            namespace, name = key(self._host.pod)
            pod = f"{name}_{namespace}({uid(self._host.pod)})"
            self._host.record(
                "Warning", "BackOff", f"Back-off restarting failed container {self.name} in pod {pod}"
            )
            message = f"back-off {seconds}s restarting failed container={self.name} pod={pod}"
            self._enter({"waiting": {"reason": "CrashLoopBackOff", "message": message}})
            return not await is_set_within(self._stopping, seconds)
        return not await is_set_within(self._stopping, 0.1)

    async def _run_once(self, launch: Launch) -> None:
        (self._host.directory / f"{self.name}.{self._runs - 2}.log").unlink(missing_ok=True)
        log = Log(self._host.directory / f"{self.name}.{self._runs}.log")
        started = now()
        try:
            code, reason = await self._execute(launch, log, started)
            message = ""
        except (OSError, ValueError) as error:
            code, reason, message = 128, "StartError", f"unable to start container process: {error}"
            self._host.record("Warning", "Failed", f"Error: {message}")
        finally:
            log.close()
        if self._lost_power:
            await self._host.reachable.wait()
        with suppress(OSError), launch.message_file.open("rb") as file:
            file.seek(max(0, file.seek(0, os.SEEK_END) - 4096))
            message = message or file.read().decode(errors="replace")
        if not message and code and self.spec.get("terminationMessagePolicy") == "FallbackToLogsOnError":
            message = unstamped(log.tail(80))[-2048:].decode(errors="replace")
        ending = {"exitCode": code, "reason": reason, "startedAt": started, "finishedAt": now()}
        ending |= {"containerID": f"sandbox://{self._id}"} | ({"message": message} if message else {})
        self._enter({"terminated": ending})

    async def _execute(self, launch: Launch, log: Log, started: str) -> tuple[int, str]:
        machine, identity = self._host.machine, self._host.machine.identity + secrets.token_hex(12)
        out, err = log.pipe(), log.pipe()
        try:
            if not launch.argv:
                raise ValueError("the sandbox ignores images, so the container needs a command")
            process = await asyncio.create_subprocess_exec(
                *launch.argv,
                env=launch.environment | {MARK: identity},
                cwd=launch.directory,
                stdin=asyncio.subprocess.DEVNULL,
                stdout=out,
                stderr=err,
                start_new_session=True,
            )
        finally:
            os.close(out)
            os.close(err)
            self._runs, self._id, self.logs = self._runs + 1, identity, [*self.logs[-1:], log]
        self._pid = process.pid
        machine.started(process.pid)
        self._host.record("Normal", "Started", f"Started container {self.name}")
        self._enter({"running": {"startedAt": started}})
        self.launched.set()
        if self._stopping.is_set():
            self.kill()
        if self._lost_power:
            await self.cut_power()
        limit = thousandths(dig(self.spec, "resources", "limits", "memory") or 0) // 1000
        guard = MemoryGuard(process.pid, limit)
        if limit:
            guard.start()
        try:
            code = await process.wait()
            lost_power = self._lost_power
        finally:
            guard.stopped.set()
            self._pid = None
            signal_group(process.pid)
            machine.ended(process.pid)
            await process.wait()
        if not await is_set_within(log.drained, 0.2):
            await asyncio.to_thread(kill_marked, identity)
            await is_set_within(log.drained, 0.2)
        if lost_power:
            return 255, "Unknown"
        if guard.exceeded:
            return 137, "OOMKilled"
        return (128 - code if code < 0 else code), ("Error" if code else "Completed")
