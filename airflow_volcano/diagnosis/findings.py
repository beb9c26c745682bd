"""Tells from a container's last lines whether it caused a gang's failure or only died of it."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import takewhile
from typing import Literal, NamedTuple

from airflow_volcano.diagnosis.signatures import (
    EXCEPTION,
    FAILED_CALL,
    SIGNATURES,
    SILENT_EXIT,
    Meaning,
    Signature,
    xid,
)
from airflow_volcano.diagnosis.tracebacks import FIRST_FAILURE, Entry, LogEnd, opens_quote

_EXCERPT_LINES = 15
#: An error that is followed by more ordinary output than this was survived.
_MOST_LINES_TO_THE_END = 40
#: Unless it reached the main module. Then what follows is the program's cleanup.
_MOST_LINES_OF_CLEANUP = 200
#: The first, where the log goes on to an error of another kind that explains the end.
_MOST_LINES_TO_THE_NEXT_ERROR = 8

_OF_VICTIMS = (Meaning.TIMEOUT, Meaning.PEER_LOST, Meaning.NEVER_MET, Meaning.BYSTANDER)
_COMPILED = [
    (each, re.compile("|".join(each.patterns)))
    for each in sorted(SIGNATURES, key=lambda each: each is FAILED_CALL)
    if each.patterns
]
#: These say only that something else failed.
_WRAPPER = re.compile(r"[\w.]{0,80}(?:ChildFailedError|Process(?:Raised|Exited)Exception|ExceptionGroup)\b")
#: The exceptions in which libraries report a device or a peer.
_LIBRARY_ERROR = re.compile(
    r"(?:(?:Xla|Jax)?RuntimeError|AcceleratorError|SignalException|(?:Dist|Rendezvous|Horovod)\w{0,40}Error)\b"
    r"|(?:torch|jax|jaxlib|tensorflow|cupy\w{0,20}|horovod|ray)\.|ValueError: [A-Z_]{7,20}: "
)
#: What they put before their own lines: a place in their source, or their name.
_LIBRARY_LINE = re.compile(
    r"""[^"'{]{0,200}?(?:\.(?:cc|cpp|cu|c|h|ts):\d{1,6}[]:]|api\.py:\d|NCCL WARN|what\(\):|NVRM: )"""
    r"|\[Rank \d{1,6}\] |\[[WEF]\d{3,4} |E[A-Z]\d{4}|[OP]RTE |An MPI |\[\S{1,80}\]\[\["
)
#: What a program's own kernel causes.
_XID_OF_PROGRAMS = re.compile(xid(13, 31))
_TIMEOUT = re.compile(r"(?:Timeout\(ms\)=|Timed out waiting )(\d{1,12})")


@dataclass(frozen=True, slots=True)
class LogFinding:
    """What a container's last lines say about its end. The text is the program's own, not yet made safe."""

    meaning: Meaning = Meaning.UNKNOWN
    #: The signature, in a few plain words.
    name: str = ""
    #: The one line that says it, without a launcher's prefix.
    headline: str = ""
    #: The process's own traceback, ending in the headline. A crash's stack follows its headline.
    excerpt: tuple[str, ...] = ()
    remedy: str = ""
    #: The ranks that timed out, where their lines say which they are, and how long they waited.
    waiting_ranks: frozenset[int] = frozenset()
    waited_seconds: float = 0
    #: The container only printed what happened in another pod.
    relayed: bool = False

    @property
    def role(self) -> Literal["cause", "victim", "unknown"]:
        if self.meaning is Meaning.UNKNOWN:
            return "unknown"
        return "victim" if self.meaning in _OF_VICTIMS else "cause"

    @property
    def hardware(self) -> bool:
        return self.meaning in (Meaning.HARDWARE, Meaning.DRIVER)


#: What each pod's last lines say, by its UID. A pod whose log could not be read is left out.
Findings = Mapping[str, LogFinding]
UNKNOWN = LogFinding()


class _Match(NamedTuple):
    """An entry of the log, and the signature that it shows."""

    signature: Signature
    entry: Entry


def read_last_lines(lines: Sequence[str]) -> LogFinding:
    """Judge the last lines of one container. Any cause among its processes wins."""
    log = LogEnd(lines)
    entries = log.since_restart(_MOST_LINES_TO_THE_END)
    found = _matches(entries, log.length)
    matches = _borne_out(_still_standing(found, log.length), log.length)
    matches += _silent_exit(entries, matches)
    if not matches:
        return UNKNOWN
    signature, entry = min(matches, key=lambda m: (SIGNATURES.index(m.signature), not m.entry.is_exception))
    if signature is SILENT_EXIT:
        return LogFinding(signature.meaning, signature.name)
    if signature.meaning is Meaning.DEVICE and any(_XID_OF_PROGRAMS.search(each.line) for each in entries):
        signature = EXCEPTION
    waiting = [match.entry for match in found if match.signature.meaning is Meaning.TIMEOUT]
    waited = next(filter(None, (_TIMEOUT.search(each.line) for each in waiting)), None)
    return LogFinding(
        signature.meaning,
        signature.name,
        entry.line.strip(),
        _excerpt(entry),
        signature.remedy,
        frozenset(each.rank for each in waiting if each.rank is not None),
        int(waited[1]) / 1000 if waited else 0,
    )


def _matches(entries: list[Entry], end: int) -> list[_Match]:
    handled = {id(entry.context) for entry in entries}
    telling = (
        entry
        for entry in entries
        if entry.is_exception
        or (entry.rank is not None and entry.line.startswith("["))
        or end - entry.position <= _MOST_LINES_TO_THE_END
    )
    found = (_match_chain(entry.chain) for entry in telling if id(entry) not in handled)
    return [match for match in found if match]


def _match_chain(chain: list[Entry]) -> _Match | None:
    """What goes wrong while a process handles an error is seldom news, so a chain is judged by its root."""
    links = [_Match(signature, entry) for entry in chain if (signature := _signature_of(entry))]
    known = next((link for link in links if link.signature is not EXCEPTION), None)
    if known and (known is links[0] or known.signature.meaning is Meaning.OWN):
        return known
    own = list(takewhile(lambda link: link.signature is EXCEPTION, links))
    # A traceback starts where it was caught. What PyTorch catches and raises anew is not the program's own.
    if known and "torch/distributed/" in "".join(own[0].entry.frames[:2]):
        return known
    # The program's last word on its own error, before any cleanup ran into dead peers.
    return own[-1] if own else None


def _signature_of(entry: Entry) -> Signature | None:
    if _WRAPPER.match(entry.line) or entry.line.startswith("frame #"):
        return None
    for signature, pattern in _COMPILED:
        for line in (entry.line, *entry.rest) if entry.is_exception else (entry.line,):
            found = pattern.search(line)
            if found and (signature.meaning is Meaning.OWN or _is_reported(entry, line[: found.start()])):
                return signature
    return EXCEPTION if entry.is_exception else None


def _is_reported(entry: Entry, before: str) -> bool:
    """Whether a library says so itself. A sample, a setting or a program's own message may quote it."""
    if not before:
        return True
    if entry.worded_by_program and before.partition(": ")[2]:
        return False
    speaker = _LIBRARY_ERROR if entry.is_exception else _LIBRARY_LINE
    return bool(speaker.match(entry.line)) and not opens_quote(before)


def _still_standing(matches: list[_Match], end: int) -> list[_Match]:
    """Without the errors that the program survived, and the crashes of processes that were dying already."""
    exceptions = [match for match in matches if match.entry.is_exception]
    victims = [match for match in matches if match.signature.meaning in _OF_VICTIMS]
    latest = max((match.entry.position for match in exceptions + victims), default=0)
    # PyTorch puts the rank only before an exception that nothing caught.
    fatal = {
        match.entry.process: match
        for match in exceptions
        if match.entry.rank is not None and not match.entry.in_thread
    }

    def stands(match: _Match) -> bool:
        signature, entry = match
        if last := fatal.get(entry.process):
            # NCCL's watchdog may name a fault of the GPU beside the exception that it led to.
            beside = signature.meaning is Meaning.HARDWARE and entry.position >= last.entry.position
            return match is last or beside
        if entry.reached_the_top:
            return end - entry.position <= _MOST_LINES_OF_CLEANUP
        if entry.in_thread:
            # Its peers then wait for this rank. But threads also fail while a victim shuts down.
            first_to_fail = not any(each.entry.index < entry.index for each in victims)
            return first_to_fail and end - entry.position <= _MOST_LINES_TO_THE_NEXT_ERROR
        return (
            end - entry.position <= _MOST_LINES_TO_THE_END
            and latest - entry.position <= _MOST_LINES_TO_THE_NEXT_ERROR
        )

    return [match for match in matches if stands(match)]


def _borne_out(matches: list[_Match], end: int) -> list[_Match]:
    """A warning, or a line that anything may have printed, ends no program. Something has to confirm it."""

    def is_hint(match: _Match) -> bool:
        signature, entry = match
        if entry.is_exception or signature.meaning in (Meaning.OWN, Meaning.SYMPTOM):
            return False
        warning = signature.meaning in (Meaning.DRIVER, Meaning.DEVICE) or "NCCL WARN" in entry.line
        return warning or not _LIBRARY_LINE.match(entry.line)

    firm = [match for match in matches if not is_hint(match)]
    meanings = {match.signature.meaning for match in firm}

    def confirmed(hint: _Match) -> bool:
        if Meaning.OWN in meanings:
            return False
        signature, entry = hint
        device_failed = bool(meanings & {Meaning.SYMPTOM, Meaning.DEVICE})
        if signature.meaning is Meaning.DRIVER:
            # Its line may be older than the job.
            return device_failed or end == entry.position
        if signature.meaning is Meaning.HARDWARE and "NCCL WARN" not in entry.line:
            return device_failed or (not firm and end - entry.position <= 1)
        return end - entry.position <= 1 or any(match.entry.index > entry.index for match in firm)

    return [match for match in matches if not is_hint(match) or confirmed(match)]


def _silent_exit(entries: list[Entry], matches: list[_Match]) -> list[_Match]:
    """A rank that calls `sys.exit` or aborts has no traceback, while the ranks beside it may have theirs."""
    first = next((entry for entry in reversed(entries) if FIRST_FAILURE.search(entry.line)), None)
    if first is None or re.search(r"-15(?:\)|$)", first.line):
        return []
    its_own = (
        match
        for match in matches
        if first.rank is None or match.entry.rank in (None, first.rank)
        # The launcher's own troubles, and the driver's log, are not the process's.
        if match.signature.meaning is not Meaning.DRIVER and not match.entry.by_launcher
    )
    return [] if any(its_own) else [_Match(SILENT_EXIT, first)]


def _excerpt(entry: Entry) -> tuple[str, ...]:
    if not entry.is_exception:
        stack = [line for line in entry.rest if line.startswith('  File "')]
        return (entry.line, *stack[: _EXCERPT_LINES - 1])
    # Python's lines of ^^^ would take a third of the room.
    frames = [line for line in entry.frames if line.strip(" ^~")]
    if len(frames) >= _EXCERPT_LINES:
        frames = [frames[0], "  ...", *frames[3 - _EXCERPT_LINES :]]
    return (*frames, entry.line)
