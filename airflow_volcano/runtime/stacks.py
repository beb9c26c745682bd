"""The stacks of a process that is being stopped, as one line a thread."""

from __future__ import annotations

import re
from collections import Counter

#: The indent keeps the line from counting as a sign that the program went on after an error.
LINE = "  Stack at SIGTERM ({who}): {frames}"
MAIN_THREAD = "main thread"
CALLS = " > "
#: The folder that tracebacks give for the modules of this package.
OUR_FOLDER = "<airflow-volcano>"
#: With this many, a line fits one write to a pipe, which no other process's output can split.
_MOST_FRAMES = 40

_OUR_FILE = re.compile(rf"^{OUR_FOLDER}|/airflow_volcano_stacks\.py$")
_THREAD = re.compile(r"^(?:Current thread|Thread) 0x.*\n", re.MULTILINE)
_FRAME = re.compile(r'^  File "(.*)", line (\S+) in (.*)', re.MULTILINE)


def lines_of(dump: str, rank: str | None) -> list[str]:
    """From what faulthandler wrote. Threads that stand in the same place share a line."""
    stacks = [_frames(thread) for thread in _THREAD.split(dump)[1:]]
    # faulthandler starts with the newest thread.
    threads = [(MAIN_THREAD, main or "no Python code") for main in stacks[-1:]]
    for stack, count in Counter(filter(None, stacks[:-1])).items():
        threads.append(("another thread" if count == 1 else f"{count} other threads", stack))
    return [
        LINE.format(who=f"rank {rank}, {thread}" if rank else thread, frames=stack)
        for thread, stack in threads
    ]


def _frames(thread: str) -> str:
    """The outermost first. Without our own, and without folders, which may differ from pod to pod."""
    calls = _FRAME.findall(thread)[::-1]
    # Ours are the outermost: the loader, and what it calls.
    ours = max((depth for depth, call in enumerate(calls, 1) if _OUR_FILE.search(call[0])), default=0)
    frames = [f"{function} ({path.rpartition('/')[2]}:{line})" for path, line, function in calls[ours:]]
    if len(frames) > _MOST_FRAMES:
        frames[_MOST_FRAMES // 2 : -_MOST_FRAMES // 2] = ["..."]
    return CALLS.join(frames)
