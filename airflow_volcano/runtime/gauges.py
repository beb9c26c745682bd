"""Reads what this container uses: CPU time and memory from the kernel, GPUs from their vendor's tool."""

from __future__ import annotations

import json
import os
import re
import signal
import time
from collections import namedtuple
from collections.abc import Callable
from contextlib import suppress

from .processes import FIRST, family, fields_of, read_file

MIB = 1 << 20
#: Without a running program, the driver of eight GPUs may take several seconds to load.
GPU_TOOL_SECONDS = 10
#: Where images have a vendor's tool, though it is not on their PATH.
_TOOL_FOLDERS = ("/usr/local/nvidia/bin", "/opt/rocm/bin", "/usr/local/sbin")

#: In percent and bytes. None for what the tool doesn't know, such as the utilization of a MIG slice.
GpuReading = namedtuple("GpuReading", "utilization memory memory_total")


class Cgroup:
    """A container's own cgroup, of version 1 or 2."""

    def __init__(self, cpu: str, memory: str, *, unified: bool) -> None:
        self._cpu, self._memory, self._unified = cpu, memory, unified

    @classmethod
    def find(cls, root: str = "/sys/fs/cgroup", membership: str = "/proc/self/cgroup") -> Cgroup | None:
        """None if there is none, or if it holds other programs too."""
        with suppress(OSError, KeyError, ValueError):
            lines = (line.split(":", 2) for line in read_file(membership).splitlines())
            paths = {name: path for _, names, path in lines for name in names.split(",")}
            unified = "memory" not in paths
            cpu, memory = (
                _own_folder(f"{root}/{name}", paths[name])
                for name in (("", "") if unified else ("cpuacct", "memory"))
            )
            if cpu and memory:
                found = cls(cpu, memory, unified=unified)
                # A controller may be switched off.
                found.cpu_seconds()
                found.memory_bytes()
                return found
        return None

    def cpu_seconds(self) -> float:
        if self._unified:
            return _counters(f"{self._cpu}/cpu.stat")["usage_usec"] / 1e6
        return int(read_file(f"{self._cpu}/cpuacct.usage")) / 1e9

    def memory_bytes(self) -> int:
        """Without the cache, which the kernel takes back before it kills anything. /dev/shm counts."""
        name, prefix = ("current", "") if self._unified else ("usage_in_bytes", "total_")
        used, parts = (
            int(read_file(f"{self._memory}/memory.{name}")),
            _counters(f"{self._memory}/memory.stat"),
        )
        cache = sum(
            parts.get(prefix + kind, 0) for kind in ("active_file", "inactive_file", "slab_reclaimable")
        )
        return max(used - cache, 0)

    def out_of_memory_kills(self) -> int:
        name = "events" if self._unified else "oom_control"
        return _counters(f"{self._memory}/memory.{name}").get("oom_kill", 0)


class ProcessTree:
    """The runner and its descendants."""

    def cpu_seconds(self) -> float:
        # Each one's own time, and that of its children that have ended.
        ticks = sum(int(ticks) for fields in _of_family("stat") for ticks in fields[11:15])
        return ticks / os.sysconf("SC_CLK_TCK")

    def memory_bytes(self) -> int:
        # What is resident, less what files back.
        pages = sum(int(fields[1]) - int(fields[2]) for fields in _of_family("statm") if fields)
        return pages * os.sysconf("SC_PAGE_SIZE")


class GpuTool:
    """The first of the vendors' tools that the image has."""

    def __init__(self, command: list[str], parse: Callable[[str], list[GpuReading]]) -> None:
        self._command, self._parse = command, parse
        #: The latest run's process, until that is known to have ended.
        self._pid = 0

    @classmethod
    def find(cls) -> GpuTool | None:
        for (name, *arguments), parse in _TOOLS:
            for folder in (*os.get_exec_path(), *_TOOL_FOLDERS):
                if os.path.isabs(folder) and os.access(f"{folder}/{name}", os.X_OK):
                    return cls([f"{folder}/{name}", *arguments], parse)
        return None

    def read(self, meanwhile: Callable[[], None]) -> list[GpuReading]:
        """Empty if the tool fails, hangs, or prints anything that is not understood."""
        with suppress(OSError, ValueError, LookupError, TypeError, AttributeError):
            if not self._is_stuck():
                return self._parse(self._run(meanwhile))
        return []

    def stop(self) -> None:
        pid = self._pid
        with suppress(OSError):
            if pid:
                os.killpg(pid, signal.SIGKILL)

    def _is_stuck(self) -> bool:
        """Inside a broken driver, even SIGKILL has no effect. More such processes would only pile up."""
        with suppress(ChildProcessError):
            if self._pid and not os.waitpid(self._pid, os.WNOHANG)[0]:
                return True
        self._pid = 0
        return False

    def _run(self, meanwhile: Callable[[], None]) -> str:
        """Its exit code is ignored, since the runner may reap it first."""
        from subprocess import DEVNULL, PIPE, Popen, TimeoutExpired

        process = Popen(self._command, stdin=DEVNULL, stdout=PIPE, stderr=DEVNULL, start_new_session=True)
        self._pid, give_up_at = process.pid, time.monotonic() + GPU_TOOL_SECONDS
        while time.monotonic() < give_up_at:
            with suppress(TimeoutExpired):
                output, self._pid = process.communicate(timeout=0.5)[0], 0
                return output.decode()
            meanwhile()
        self.stop()
        assert process.stdout
        process.stdout.close()
        raise TimeoutError


def _reading(utilization: str, memory: str, total: str, unit: int = MIB) -> GpuReading:
    def amount(text: str, factor: int) -> int | None:
        return round(float(text) * factor) if re.fullmatch(r" *\d{1,15}(\.\d+)? *", text) else None

    percent = amount(utilization, 1)
    return GpuReading(percent if (percent or 0) <= 100 else None, amount(memory, unit), amount(total, unit))


def _nvidia(text: str) -> list[GpuReading]:
    rows = (line.split(",") for line in text.strip().splitlines())
    return [_reading(utilization, memory, total) for utilization, memory, total in rows]


def _rocm(text: str) -> list[GpuReading]:
    names = "GPU use (%)", "VRAM Total Used Memory (B)", "VRAM Total Memory (B)"
    cards = json.loads(text[text.index("{") :])
    rows = ([str(card.get(name)) for name in names] for key, card in cards.items() if key.startswith("card"))
    return [_reading(utilization, memory, total, 1) for utilization, memory, total in rows]


def _amd(text: str) -> list[GpuReading]:
    """The columns differ by version."""
    names, *rows = (line.split(",") for line in text[text.index("gpu,") :].strip().splitlines())
    gfx, used, total = map(names.index, ("gfx", "vram_used", "vram_total"))
    return [_reading(row[gfx], row[used], row[total]) for row in rows]


def _ascend(text: str) -> list[GpuReading]:
    """A chip's row has its bus id, then its cores' utilization, and last its memory as `used / total`."""
    row = r"\| +\w{4}:\w\w:\w\w\.\w +\| +(\S+) .*?(\d+) */ *(\d+) *\|$"
    return [_reading(*found) for found in re.findall(row, text, re.MULTILINE)]


_TOOLS = (
    (
        (
            "nvidia-smi",
            "--query-gpu=utilization.gpu,memory.used,memory.total",
            "--format=csv,noheader,nounits",
        ),
        _nvidia,
    ),
    (("rocm-smi", "--showuse", "--showmeminfo", "vram", "--json"), _rocm),
    (("amd-smi", "monitor", "-vu", "--csv"), _amd),
    (("npu-smi", "info"), _ascend),
)


def _own_folder(mount: str, path: str) -> str | None:
    """A container sees either the node's whole tree, or its own cgroup as the root."""
    for folder in (mount + path, mount):
        with suppress(OSError):
            members = set(map(int, read_file(f"{folder}/cgroup.procs").split()))
            if os.getpid() in members:
                # 0 stands for a process of another namespace. Process 1 owns all of its own.
                others = members - set(family()) if FIRST != 1 else members & {0}
                return None if any(not pid or os.path.exists(f"/proc/{pid}") for pid in others) else folder
    return None


def _of_family(name: str) -> list[list[str]]:
    return [fields_of(pid, name) for pid in family()]


def _counters(path: str) -> dict[str, int]:
    return {name: int(count) for name, count in map(str.split, read_file(path).splitlines())}
