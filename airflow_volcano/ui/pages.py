"""Serves a page as one file that may load nothing from elsewhere."""

from __future__ import annotations

import base64
import hashlib
from importlib.resources import files
from typing import Any

import msgspec
from fastapi.responses import HTMLResponse, Response

_HEADERS = {"Cache-Control": "no-store", "X-Content-Type-Options": "nosniff"}


def page_of(*names: str) -> HTMLResponse:
    """Out of these files of `page/`: one HTML file, and its styles and scripts in order."""
    html, style, script = (
        "".join(read(name) for name in names if name.endswith(suffix)) for suffix in (".html", ".css", ".js")
    )
    policy = (
        f"default-src 'none'; script-src {_digest(script)}; style-src {_digest(style)}; "
        "connect-src 'self'; base-uri 'none'; frame-ancestors 'self'"
    )
    html = html.replace("<style>", f"<style>{style}").replace('type="module">', f'type="module">{script}')
    return HTMLResponse(html, headers={**_HEADERS, "Content-Security-Policy": policy})


def json_of(answer: Any) -> Response:
    return Response(msgspec.json.encode(answer), media_type="application/json", headers=_HEADERS)


def read(name: str) -> str:
    return (files("airflow_volcano.ui") / "page" / name).read_text("utf-8")


def _digest(source: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()}'"
