"""A job's result, as the task's return value."""

from __future__ import annotations

import base64
import hashlib
import json
import math
import re
from contextlib import suppress
from datetime import MAXYEAR, MINYEAR, datetime
from decimal import Decimal
from typing import TYPE_CHECKING, Any

from airflow_volcano import compat
from airflow_volcano.errors import JobFailedError, NotFoundError
from airflow_volcano.runtime.frames import PREFIX
from airflow_volcano.runtime.result import check_writable
from airflow_volcano.runtime.sending import LARGEST_RESULT, RECEIPT
from airflow_volcano.runtime.values import BadValueError, place, to_json
from airflow_volcano.spec.request import RESULT_PATH

if TYPE_CHECKING:
    from airflow_volcano.hooks.volcano import VolcanoHook
    from airflow_volcano.lifecycle.records import JobRef, Outcome, Result

_USE_STORAGE = "Write it to storage and return its address."
SET_IMAGE = 'For up to 2 MiB, set [volcano] result_image: see "Results" in docs/frameworks.md.'
#: Of the end of a log. More than a kubelet keeps in one file by default.
_LOG_BYTES = 16 * 2**20


def read(hook: VolcanoHook, ref: JobRef, outcome: Outcome, log: Any) -> Any:
    """What rank 0 of a job that succeeded wrote to the result file. The job must still be there."""
    from airflow_volcano.task.results.senders import NOT_SENT

    result = outcome.result
    if result is None:
        raise bad(f"Job {ref} succeeded, but its rank 0 pod was deleted before its result could be read.")
    text, where = result.text, f"{RESULT_PATH} of {result.pod}"
    if text.startswith(NOT_SENT):
        raise bad(
            f"The sidecar {result.container} could not send {where}. Make the file readable by every user, "
            "and check that [volcano] result_image has the commands of busybox."
        )
    if receipt := re.fullmatch(rf"{RECEIPT}(\d+)\s*", text):
        if (size := int(receipt[1])) > LARGEST_RESULT:
            raise bad(f"{where} has {size:,} bytes, and the limit is {LARGEST_RESULT:,}. {_USE_STORAGE}")
        return _parse(from_log(hook, ref, result), where)
    cut, sent = len(text.encode()) >= result.limit, None
    # The kubelet puts this character in the place of bytes that are not UTF-8.
    if cut or "\ufffd" in text:
        with suppress(JobFailedError):
            sent = from_log(hook, ref, result)
        if cut and not sent:
            raise bad(
                f"{where} was cut off at {result.limit} bytes, which is all that Kubernetes keeps. "
                f"{_USE_STORAGE} {SET_IMAGE}"
            )
        if not sent:
            log.warning("%s holds the character U+FFFD. The file may not have been UTF-8.", where)
    if not (sent or text.strip()):
        log.warning("Pod %s wrote nothing to %s, so the task returns None.", result.pod, RESULT_PATH)
        return None
    return _parse(sent or text.encode(), where)


def from_log(hook: VolcanoHook, ref: JobRef, result: Result, sha256: str = "") -> bytes:
    """What was sent through the log. A function gives its base64's `sha256`; a file's is in its tag."""
    from airflow_volcano.cluster.logs import ContainerLog
    from airflow_volcano.lifecycle import blocking

    lost = f"Job {ref} succeeded, but its result can't be read from the log of {result.pod}"
    log = ContainerLog(hook.client, ref.namespace, result.pod, result.container)
    try:
        text = blocking.run(log.read(most=_LOG_BYTES))
    except NotFoundError:
        raise bad(f"{lost}: the pod is gone. If ttlSecondsAfterFinished removed it, raise that.") from None
    parts: dict[bytes, list[bytes]] = {}
    # The first part may start in the middle of a line that the job left unfinished.
    for tag, part in re.findall(PREFIX.encode() + rb"([0-9a-f]{8}) ([A-Za-z0-9+/=]+)", text):
        parts.setdefault(tag, []).append(part)
    for tag in reversed(parts):
        with suppress(ValueError):
            data = base64.b64decode(packed := b"".join(parts[tag]))
            if hashlib.sha256(packed if sha256 else data).hexdigest().startswith(sha256 or tag.decode()):
                return data
    raise bad(f"{lost}: a part is missing, perhaps because the node rotated the log. {_USE_STORAGE}")


def storable(value: Any, refusal: str) -> Any:
    """The value, unless XCom would fail on it with an error that names no key. `refusal` starts ours."""
    try:
        to_json(value, _check_storable)
    except BadValueError as error:
        raise bad(f"{refusal}: {error.explain('result')}") from None
    return value


def bad(message: str) -> JobFailedError:
    return JobFailedError(f"{message} [bad-result]", "bad-result")


def _check_storable(item: Any) -> None:
    check_writable(item)
    if isinstance(item, dict):
        if key := next((key for key in ("__classname__", "__id__") if key in item), None):
            raise BadValueError(f"has the key {key}, which XCom keeps for itself", "Rename it")
    elif isinstance(item, float) and not math.isfinite(item):
        what = "NaN" if math.isnan(item) else "Infinity, or a number too large for a float"
        raise BadValueError(f"is {what}", "Write null or text in its place")
    elif isinstance(item, int | Decimal):
        if compat.XCOM_HAS_64_BITS and not -(2**63) <= item < 2**64:
            raise BadValueError("is a number of more than 64 bits", "Return it as text")
    elif isinstance(item, datetime) and item.year in (MINYEAR, MAXYEAR):
        raise BadValueError(f"is in the year {item.year}, which XCom can't hold", "Use None in its place")


def _parse(data: bytes, where: str) -> Any:
    try:
        return json.loads(data.decode())
    except UnicodeDecodeError as error:
        at = f"byte {error.start:,}"
        try:
            to_json(json.loads(data.decode(errors="surrogateescape")), check_writable)
        except (ValueError, RecursionError) as found:
            at = place("result", found.path) if isinstance(found, BadValueError) else at
        raise bad(f"{where} is not UTF-8, at {at}. Write the file as UTF-8.") from None
    except ValueError as error:
        raise bad(f"{where} is not JSON: {error}.") from None
    except RecursionError:
        raise bad(f"{where} is nested too deeply. {_USE_STORAGE}") from None
