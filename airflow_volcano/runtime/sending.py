"""Sends a result file through the log, if it is too long for a termination message."""

from __future__ import annotations

import binascii
import hashlib
import os

from .frames import PREFIX, frames_of

#: Of JSON. The kubelet rotates a log at 10 MiB, and the result has to be in the last file.
LARGEST_RESULT = 2 * 2**20
#: What the kubelet keeps of a container's termination message.
LONGEST_MESSAGE = 4096
#: Takes the place of a termination message that is too long. The size follows.
RECEIPT = f"{PREFIX}bytes="


def result_frames(path: str, room: int) -> list[bytes]:
    """`room` is what the termination message can count on. A file that it can't hold becomes a receipt."""
    with open(path, "rb") as file:
        size, data = os.fstat(file.fileno()).st_size, file.read(LARGEST_RESULT)
    if size >= LONGEST_MESSAGE:
        with open(path, "w") as message:
            message.write(f"{RECEIPT}{size}")
    # The kubelet mends bad UTF-8 in silence, so a short result that isn't ASCII is sent too.
    if size > LARGEST_RESULT or (size < room and data.isascii()):
        return []
    return frames_of(hashlib.sha256(data).hexdigest(), binascii.b2a_base64(data, newline=False).decode())
