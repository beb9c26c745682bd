"""Frames: the lines of a pod's log that are for the provider, and that the task's log leaves out."""

from __future__ import annotations

PREFIX = "##airflow-volcano## "
#: The tags of frames that hold JSON. Any other tag is the start of a result's SHA-256.
USE, STATUS, ROUND = "use", "status", "round"
#: A pattern for the start of such a frame.
WITH_JSON = rf"{PREFIX}(?:{USE}|{STATUS}|{ROUND}) \{{"
#: What follows this in a log is the command's next round.
ROUND_BEGINS = f'{PREFIX}{ROUND} {{"state":"begins"'
#: Of a payload. A write of up to 4,096 bytes to a pipe is never mixed with another.
LARGEST_PAYLOAD = 4000


def frame(tag: str, payload: str) -> bytes:
    return f"{PREFIX}{tag} {payload}\n".encode()


def frames_of(digest: str, text: str) -> list[bytes]:
    """For base64 of any length."""
    starts = range(0, len(text), LARGEST_PAYLOAD)
    return [frame(digest[:8], text[start : start + LARGEST_PAYLOAD]) for start in starts]
