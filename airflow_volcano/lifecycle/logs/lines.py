"""Makes a pod's bytes into text that can only be read as text."""

from __future__ import annotations

import re
from collections.abc import Collection

from airflow_volcano.runtime.frames import PREFIX, ROUND_BEGINS, WITH_JSON

MASK = "***"

_STAMP = re.compile(r"\n[0-9]{4}-[0-9][0-9]-[0-9][0-9]T[!-~]+ ?")
# A frame may follow a line that was left unfinished. There, only its tag and its payload tell it from text.
_FRAME = re.compile(
    rf"\n{PREFIX}.*|{WITH_JSON}.*"
    rf"|{PREFIX}[0-9a-f]{{8}} (?:[\w+/=]{{64,}}|(?:[\w+/=]{{4}})+\r?$)",
    re.ASCII | re.MULTILINE,
)
# Colours stay, since Airflow shows them. Whatever else moves a cursor or breaks a line goes.
_CONTROL = re.compile(
    r"\x1b\[[0-?]*[ -/]*[@-ln-~]|\x1b(?!\[[0-9;]*m)|[\x00-\x08\x0b\x0c\x0e-\x1a\x1c-\x1f\x7f]"
)
_PRINTABLE = bytes([9, 10, 13, *range(32, 127), *range(128, 256)])
_GROUP_MARKERS = {"::group::": ":: group::", "::endgroup::": ":: endgroup::"}
_GROUP_MARKERS |= {"##[group]": "## [group]", "##[endgroup]": "## [endgroup]"}


def readable(raw: bytes, secrets: Collection[str] = (), *, stamped: bool = True) -> str:
    """Whole lines of a log, each with a newline in front and none behind."""
    text = "\n" + raw.removesuffix(b"\n").decode(errors="backslashreplace")
    if stamped:
        text = _STAMP.sub("\n", text)
    if PREFIX in text:
        text = _FRAME.sub("", text)
    # Before the text is changed, and again after: either may be what shows a secret whole.
    text = _masked(text, secrets)
    if raw.translate(None, _PRINTABLE):
        text = _CONTROL.sub("", text)
    if "\r" in text:
        text = "\n".join(line.rstrip("\r").rpartition("\r")[2] for line in text.split("\n"))
    if not text.isascii():
        text = re.sub("[\x85\u2028\u2029]", " ", text)
    return safe_to_log(text, secrets)


def of_latest_round(raw: bytes) -> bytes:
    """A gang that starts again in place goes on in the same log. Its earlier errors explain nothing."""
    _, begins, rest = raw.rpartition(ROUND_BEGINS.encode())
    return rest.partition(b"\n")[2] if begins else raw


def safe_to_log(text: str, secrets: Collection[str] = ()) -> str:
    """Text that holds no known secret, and can't open or close one of Airflow's log groups."""
    text = _masked(text, secrets)
    if "group" in text:
        for mark, defused in _GROUP_MARKERS.items():
            while mark in text:
                text = text.replace(mark, defused)
    return text


def _masked(text: str, secrets: Collection[str]) -> str:
    for secret in secrets:
        text = text.replace(secret, MASK)
    # A report shortens what it quotes, and may do so in the middle of a secret.
    for secret in secrets if "…" in text else ():
        if secret[:5] in text:
            for length in range(min(len(secret), 400), 4, -1):
                text = text.replace(f"{secret[:length]}…", f"{MASK}…")
    return text
