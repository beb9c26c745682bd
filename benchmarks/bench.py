"""What the scenarios share: the API server, its audit log, and the processes under measurement."""

import asyncio
import json
import os
import sys
import time
from contextlib import asynccontextmanager
from dataclasses import dataclass
from datetime import datetime

from airflow_volcano.lifecycle.records import OnFinish, Rules, plain
from benchmarks.triggerer import Installation
from benchmarks.world import World, each
from tests.rig.apiserver import ApiServer


@dataclass
class Bench:
    server: ApiServer
    world: World
    jobs: int
    idle_seconds: float

    def __post_init__(self):
        self.fleet, self._installation = [], None

    async def installation(self):
        place = self.server.folder / "home", self.server.cluster.user_kubeconfig
        self._installation = self._installation or await asyncio.to_thread(Installation, *place)
        return self._installation

    async def fleet_of(self, count):
        """So many jobs of four pods, every second one queued."""
        wanted = range(len(self.fleet), count)
        self.fleet += await each(lambda n: self.world.add_vcjob(f"job{n}", queued=bool(n % 2)), wanted, 8)
        return self.fleet[:count]

    def requests_between(self, first, last):
        """As the server counted them, each at its arrival."""
        arrivals = {event["auditID"]: event["requestReceivedTimestamp"] for event in self.server.audited()}
        times = (
            datetime.fromisoformat(stamp.replace("Z", "+00:00")).timestamp() for stamp in arrivals.values()
        )
        return sum(first["at"] <= at < last["at"] for at in times)

    @asynccontextmanager
    async def subject(self, side):
        extra = {"kube_config_path": str(self.server.cluster.user_kubeconfig)}
        env = {name: value for name, value in os.environ.items() if name != "KUBECONFIG"}
        env["AIRFLOW_CONN_BENCH"] = json.dumps({"conn_type": "kubernetes", "extra": extra})
        log_file, (reading, writing) = self.server.folder / "task.log", os.pipe()
        process = await asyncio.create_subprocess_exec(
            *(sys.executable, "-m", "benchmarks.subject", str(writing), side, log_file),
            stdin=asyncio.subprocess.PIPE,
            pass_fds=[writing],
            env=env,
        )
        os.close(writing)
        with os.fdopen(reading) as answers:
            try:
                yield Handle(process, answers, log_file)
            finally:
                process.kill()
                await process.wait()
                log_file.unlink(missing_ok=True)


class Handle:
    def __init__(self, process, answers, log_file):
        self._process, self._answers, self.log_file = process, answers, log_file

    async def ask(self, name, **arguments):
        self._process.stdin.write(json.dumps([name, arguments]).encode() + b"\n")
        await self._process.stdin.drain()
        return json.loads(await asyncio.to_thread(self._answers.readline))

    async def follow(self, refs, *, logs=False):
        """Start a trigger for each job, with the operator's default rules."""
        rules = Rules(
            log_pods="auto" if logs else None, log_limit_bytes=2**40, on_finish=OnFinish.DELETE, try_number=1
        )
        triggers = [
            (ref.name, {"job": plain(ref), "volcano_conn_id": "bench", "rules": plain(rules)}) for ref in refs
        ]
        await self.start(triggers)

    async def start(self, triggers):
        # In pieces, or reading the order would itself stall the loop.
        for first in range(0, len(triggers), 500):
            await self.ask("start", triggers=dict(triggers[first : first + 500]))

    async def logged(self, text, count):
        """Wait until the task log holds this text so many times."""
        seen, rest, needle, heard = 0, b"", text.encode(), time.monotonic()
        with self.log_file.open("rb") as log:
            while seen < count:
                if chunk := log.read(1 << 22):
                    lines, _, rest = (rest + chunk).rpartition(b"\n")
                    seen, heard = seen + lines.count(needle), time.monotonic()
                elif time.monotonic() - heard > 300:
                    raise RuntimeError(f"The log has {text!r} {seen} times, not {count}.")
                await asyncio.sleep(0 if chunk else 0.2)
        if seen != count:
            raise RuntimeError(f"The log has {text!r} {seen} times, not {count}.")

    async def fired(self, names, code):
        """When each of these triggers fired."""
        for _ in range(600):
            events = await self.ask("events")
            if wrong := {name: event for name, event in events.items() if name in names and event[1] != code}:
                raise RuntimeError(f"Expected {code}, but got {wrong}")
            if events.keys() >= set(names):
                return {name: events[name][0] for name in names}
            await asyncio.sleep(0.5)
        raise RuntimeError("Some triggers never fired.")
