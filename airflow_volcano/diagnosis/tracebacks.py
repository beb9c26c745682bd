"""Splits the end of a log into tracebacks and other lines, though several processes wrote it at once."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import pairwise, takewhile

_LONGEST_LINE, _LONGEST_MARGIN = 2000, 200
_COLOUR = re.compile(r"\x1b\[[0-9;?]{0,20}[A-Za-z]")
#: What torchrun, PyTorch, mpirun and Ray put before a process's lines.
_PREFIX = re.compile(
    r"\[[a-z_]{1,20}\d{1,6}\]:|\[[\d,]{1,20}\]<std(?:err|out)>:|\(\w{1,60} pid=[^)]{1,60}\) "
)
_RANK = re.compile(r"\[(rank\d{1,6})\]:")
_SINGLE_QUOTE = re.compile(r"(?<!\w)'|'(?!\w)")
_HEADER = "Traceback (most recent call last)"
#: The margin of an exception group's tracebacks.
_GROUP_MARGIN = re.compile(r" {2,20}[|+] ")
_CHAIN = ("During handling of the above exception", "The above exception was the direct cause")
#: Python prints these tracebacks and carries on.
_HARMLESS = (
    "Exception ignored",
    "Error in atexit",
    "--- Logging error ---",
    "Process ForkServer",
)
_THREAD = "Exception in thread"
_EXCEPTION = re.compile(r"(?:[\w<>]+\.)*(?:[A-Z]\w*(?:Error|Exception)|Exception)(?::|$)")
#: After a frame, a name needn't end in Error: KeyboardInterrupt, socket.timeout.
_ANY_CLASS = re.compile(r"(?:(?:[\w<>]+\.)+\w+|_?[A-Z][a-z0-9]*[A-Z][A-Z0-9]*[a-z]\w*)(?::|$)")
#: These say what happened only on later lines. Other exceptions may be followed by another process's.
_LONG_MESSAGE = re.compile(
    r"[NH]CCL|(?:NPU|OPS) function error|^torch\.distributed\.Dist|^tensorflow\.|(?:Xla|Jax)RuntimeError"
)
#: A logger's line, or the driver's. It is no part of the message before it.
_NEW_RECORD = re.compile(r"(?:^\[?|: )[IWEF]\d{0,4} .{0,120}:\d{1,6}\]|NVRM: ")
_RAISE = re.compile(r"\s{1,200}raise [\w.]{1,200}\(")
_LIBRARY_FILE = re.compile(r"(?:site|dist)-packages/|\b(?:torch|torch_npu|jax|tensorflow)/")
_LAUNCHER_LINE = re.compile(r"torch[./]distributed[./]elastic")
#: Dying programs and their launchers print these, so they don't show that the work went on.
_AFTERMATH = re.compile(
    r"^(?:\s|\W+$|\[\d+\]:$|wandb: |frame #|\[?[WEF]\d{3,4} |Failures:|Root Cause)"
    r"|^(?:terminate called|Exception raised from|Last error:)"
    r"|^(?:#\d+ |\[ *\d+\.\d+\] |\[(?:ERROR\] \d|Error\]: )|.{0,60}sigkill_handler)"
    r"|^(?:E[A-Z]\d{4}|Unable to determine the device)"
    r"|NVRM: |NVML|NET/IB|NCCL|HCCL|CUDA|nccl[A-Z]|cudaError|torch[./]distributed|Warning: | FAILED$"
)
#: How torchrun and DeepSpeed report the first of their processes to end badly.
FIRST_FAILURE = re.compile(r"failed \(exitcode: -?\d+\) local_rank: (\d+)|exits with return code = -?\d+$")
_SUMMARY_RANK = re.compile(r"  rank +: (\d+) \(local_rank: (\d+)\)")


@dataclass(slots=True)
class Entry:
    """One exception with its traceback, or one line outside any."""

    #: Empty where the lines carry no prefix.
    process: str
    line: str
    #: How many lines of ordinary output came before it.
    position: int
    #: How many entries came before it.
    index: int
    is_exception: bool = False
    frames: list[str] = field(default_factory=list)
    #: The rest of an exception's message, or the stack that follows a crash.
    rest: list[str] = field(default_factory=list)
    #: The exception during which this one was raised.
    context: Entry | None = None
    harmless: bool = False
    #: It ended a thread, and the process went on.
    in_thread: bool = False

    @property
    def rank(self) -> int | None:
        return int(self.process[4:]) if self.process.startswith("rank") else None

    @property
    def reached_the_top(self) -> bool:
        """A traceback starts where it was caught, and this one starts in the main module."""
        in_main = "".join(self.frames[1:2]).endswith(("in <module>", "in _run_module_as_main"))
        # Modules catch these where an import is optional.
        return in_main and not (self.in_thread or self.line.startswith(("ImportError", "ModuleNotFound")))

    @property
    def worded_by_program(self) -> bool:
        """A `raise` in the program's own source wrote its message."""
        calls = [(place, code) for place, code in pairwise(self.frames) if place.startswith('  File "')]
        return any(_RAISE.match(code) and not _LIBRARY_FILE.search(place) for place, code in calls[-1:])

    @property
    def by_launcher(self) -> bool:
        """It is about torchrun itself, and not about one of its processes."""
        if FIRST_FAILURE.search(self.line):
            return False
        return any(map(_LAUNCHER_LINE.search, (self.line, *self.frames))) and not self.process

    @property
    def chain(self) -> list[Entry]:
        """From the first exception raised to this one."""
        links = [self]
        while context := links[-1].context:
            links.append(context)
        return links[::-1]


@dataclass(slots=True)
class _Process:
    """What one process is in the middle of printing."""

    frames: list[str] = field(default_factory=list)
    #: What stands before each line of this traceback: a logger's prefix, or the indent of torchrun's summary.
    margin: re.Pattern[str] | None = None
    last_exception: Entry | None = None
    continued: Entry | None = None
    chained: bool = False
    harmless: bool = False
    in_thread: bool = False


class LogEnd:
    """The entries of a log's last lines, in order."""

    def __init__(self, lines: Sequence[str]) -> None:
        self.entries: list[Entry] = []
        #: How many lines of ordinary output there are.
        self.length = 0
        self._processes: defaultdict[str, _Process] = defaultdict(_Process)
        for line in lines:
            # A JSON log has a whole traceback in one line.
            for part in line.split("\\n") if f"{_HEADER}:\\n" in line else (line,):
                self._read(*_without_prefix(part))
        self._name_failed_ranks()

    def _read(self, name: str, line: str) -> None:
        process = self._processes[name]
        if process.margin and (margin := process.margin.match(line)):
            line = line[margin.end() :]
        if process.continued and (_LAUNCHER_LINE.search(line) or _NEW_RECORD.search(line)):
            process.continued = None
        if _HEADER in line:
            process.frames, process.continued = [f"{_HEADER}:"], None
            process.margin = _margin(line.partition(_HEADER)[0])
        elif line.startswith(_CHAIN):
            process.chained = True
        elif line.startswith(_THREAD):
            process.in_thread = True
        elif line.startswith(_HARMLESS):
            process.harmless = True
        elif _EXCEPTION.match(line) or (process.frames and _ANY_CLASS.match(line)):
            self._end_traceback(name, line)
        elif process.continued and line.strip():
            process.continued.rest.append(line)
            self._add_line(name, line)
        elif line.startswith('  File "') or (process.frames and line.startswith((" ", "│"))):
            process.frames.append(line)
        elif line:
            self._add_line(name, line)

    def _end_traceback(self, name: str, line: str) -> None:
        process = self._processes[name]
        entry = Entry(name, line, self.length, len(self.entries), is_exception=True, frames=process.frames)
        entry.context = process.last_exception if process.chained else None
        entry.harmless = entry.context.harmless if entry.context else process.harmless
        entry.in_thread = entry.context.in_thread if entry.context else process.in_thread
        if not entry.harmless:
            self.entries.append(entry)
        continued = entry if _LONG_MESSAGE.search(line) else None
        self._processes[name] = _Process(last_exception=entry, continued=continued)

    def _add_line(self, name: str, line: str) -> None:
        entry = Entry(name, line, self.length, len(self.entries))
        self.entries.append(entry)
        if line.startswith("Fatal Python error"):
            self._processes[name].continued = entry
        if not _AFTERMATH.search(line):
            self.length += 1

    def _name_failed_ranks(self) -> None:
        """Gives torchrun's reports of a death to the process that died. Only its summary has the rank."""
        ranks: dict[str, str] = {}
        for entry, following in pairwise(self.entries):
            if found := _SUMMARY_RANK.match(entry.line):
                ranks[found[2]] = following.process = f"rank{found[1]}"
        for entry in self.entries:
            if found := FIRST_FAILURE.search(entry.line):
                entry.process = ranks.get(found[1], "")

    def since_restart(self, lines: int) -> list[Entry]:
        """The entries after torchrun last restarted its processes, if more than `lines` of work followed."""
        recent = takewhile(
            lambda entry: self.length - entry.position <= lines or not FIRST_FAILURE.search(entry.line),
            reversed(self.entries),
        )
        return list(recent)[::-1]


def opens_quote(text: str) -> bool:
    """Whether what follows this text is inside quotation marks."""
    return bool(text.count('"') % 2 or len(_SINGLE_QUOTE.findall(text)) % 2)


def _margin(before_header: str) -> re.Pattern[str] | None:
    """The prefix of a traceback's first line, with any numbers in it."""
    if before_header == "  traceback : ":
        return re.compile("  ")
    if not 0 < len(before_header) <= _LONGEST_MARGIN:
        return None
    return re.compile(r"\d{1,20}".join(map(re.escape, re.split(r"\d+", before_header))))


def _without_prefix(line: str) -> tuple[str, str]:
    """The process that wrote a line, and what it wrote."""
    # A progress bar redraws itself after a carriage return, and leaves its line open for the next writer.
    line = _COLOUR.sub("", line.rstrip().rpartition("\r")[2][:_LONGEST_LINE])
    name = ""
    if not _EXCEPTION.match(line) and (rank := _RANK.search(line)) and not opens_quote(line[: rank.start()]):
        name, line = rank[1], line[rank.end() :].removeprefix(" ")
    elif prefix := _PREFIX.match(line):
        name, line = prefix[0].strip(), line[prefix.end() :]
    margin = _GROUP_MARGIN.match(line)
    return name, line[margin.end() :] if margin else line
