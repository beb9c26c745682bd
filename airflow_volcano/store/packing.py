"""The stored form of a view, and of the error of a try that got no job."""

from __future__ import annotations

import base64
import zlib
from typing import Any, TypedDict

import msgspec
from msgspec.structs import replace

from airflow_volcano.diagnosis.cause import Cause
from airflow_volcano.store.sealing import seal, unseal
from airflow_volcano.store.view import View

FORMAT = 1
VIEW_KEY = "volcano_view_try_"
#: A row of the audit log holds 65,535 bytes on MySQL.
LARGEST_PACKED = 48_000
LARGEST_UNPACKED = 4 << 20
LONGEST_REFUSAL = 4000


class Packed(TypedDict, total=False):
    """What a try shows in the tab: `packed` or `refusal`."""

    format: int
    #: The view, compressed.
    packed: str
    #: The report on a job that has ended. It quotes the pods' logs, so it is sealed.
    report: str
    #: Sealed too.
    refusal: str


def view_key(try_number: int) -> str:
    """One for each try, so that a try that hasn't yet heard of its end can't overwrite the next."""
    return f"{VIEW_KEY}{try_number}"


def pack(view: View, dag_id: str) -> Packed:
    """Small enough to store, at the price of the healthiest pods if need be."""
    report = ""
    if view.cause and view.succeeded is not None:
        report = seal(msgspec.json.encode(view.cause), dag_id)
        summary = "The job has ended. Its report is in the task's log."
        view = replace(view, cause=Cause(view.cause.code, summary, severity=view.cause.severity))
    while True:
        text = base64.b64encode(zlib.compress(msgspec.json.encode(view))).decode()
        if len(text) + len(report) <= LARGEST_PACKED or not view.pods:
            return Packed(format=FORMAT, packed=text, report=report)
        view = replace(view, pods=view.pods[: len(view.pods) * 3 // 4])


def unpack(stored: Any, dag_id: str | None = None) -> View:
    """Give `dag_id` only for a user who may read that DAG's logs: it opens the report.

    Raises ValueError. Anyone who may edit an XCom can put anything here.
    """
    try:
        if stored["format"] > FORMAT:
            raise ValueError("the API server's airflow-provider-volcano is older than the worker's")
        data = zlib.decompressobj().decompress(base64.b64decode(stored["packed"]), LARGEST_UNPACKED)
        view = msgspec.json.decode(data, type=View)
        report = unseal(msgspec.convert(stored.get("report", ""), str), dag_id) if dag_id else None
        return replace(view, cause=msgspec.json.decode(report, type=Cause)) if report else view
    except (LookupError, TypeError, zlib.error, msgspec.DecodeError):
        raise ValueError("it is damaged") from None


def pack_refusal(error: str, dag_id: str) -> Packed:
    return Packed(format=FORMAT, refusal=seal(error[:LONGEST_REFUSAL].encode(errors="replace"), dag_id))


def unpack_refusal(stored: Any, dag_id: str) -> str | None:
    """None if it is something else, such as a view."""
    if not (isinstance(stored, dict) and isinstance(token := stored.get("refusal"), str)):
        return None
    return (unseal(token, dag_id) or b"The task's log says why.").decode()
