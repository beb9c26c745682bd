"""Hands a function's value back: in the termination message if it fits, else through the log."""

from __future__ import annotations

import base64
import hashlib
import json
import os
import sys
import zlib
from contextlib import suppress
from typing import Any

from .frames import frames_of
from .output import drain
from .sending import LARGEST_RESULT
from .values import BadValueError, place, to_json


def message_for(value: Any, room: int, stdout: int) -> str:
    """The value itself, or what proves it whole in the log, or why it can't be a result."""
    try:
        plain, types = to_json(value, check_writable)
    except BadValueError as error:
        return _refusal(error.explain("result"), room)
    data = _encoded(plain)
    if len(data) > LARGEST_RESULT:
        return _refusal(_too_large(plain, len(data)), room)
    message = _encoded({"value": plain, "types": types} if types else {"value": plain})
    if len(message) < room:
        return message.decode()
    packed = base64.b64encode(zlib.compress(data + b"\n" + _encoded(types) if types else data))
    digest = hashlib.sha256(packed).hexdigest()
    flush(stdout)
    for line in frames_of(digest, packed.decode()):
        os.write(stdout, line)
    return json.dumps({"length": len(packed), "sha256": digest})


def flush(stdout: int) -> None:
    """Wait until all that was printed has been read."""
    with suppress(Exception):
        sys.stdout.flush()
        sys.stderr.flush()
    drain((stdout, 2), 30)


def _encoded(plain: Any) -> bytes:
    return json.dumps(plain, ensure_ascii=False, separators=(",", ":")).encode()


def check_writable(item: Any) -> None:
    if isinstance(item, str):
        try:
            item.encode()
        except UnicodeEncodeError:
            advice = 'Remove it, in Python with .encode(errors="replace").decode()'
            raise BadValueError("holds a lone surrogate, which is not valid Unicode", advice) from None
    # Python refuses to write or read a number of more than 4,300 digits.
    elif isinstance(item, int) and item.bit_length() > 14_000:
        raise BadValueError("is a number of more than 4,000 digits", "Return it as hexadecimal text")


def _too_large(plain: Any, size: int) -> str:
    path: list[str | int] = []
    while isinstance(plain, dict) and plain and len(path) < 3:
        sizes = {key: len(_encoded(inner)) for key, inner in plain.items()}
        key = max(sizes, key=sizes.__getitem__)
        if path and sizes[key] < size / 2:
            break
        plain = plain[key]
        path.append(key)
    largest = f" Its largest part is {place('result', path)}." if path else ""
    return (
        f"result is {size:,} bytes of JSON, and the limit is {LARGEST_RESULT:,}.{largest} "
        "Write it to storage and return its address."
    )


def _refusal(why: str, room: int) -> str:
    """The pod still exits with 0. If it failed, Volcano would stop the ranks that are still at work."""
    os.write(2, f"The function's value can't be returned: {why}\n".encode())
    message = _encoded({"error": why})
    return message.decode() if len(message) < room else '{"error":"the log of rank 0 says why."}'
