"""Files the drafts of usage records in the background of an API server, so that they don't pile up."""

from __future__ import annotations

import asyncio
import logging
from typing import Any

PAUSE_SECONDS = 60


async def keep_filing() -> None:
    while True:
        await asyncio.sleep(PAUSE_SECONDS)
        try:
            await asyncio.to_thread(_file)
        except Exception as error:
            logging.getLogger(__name__).warning(
                "Could not file Volcano's usage records. They are kept for the next attempt. %r", error
            )


def _file() -> None:
    from airflow_volcano.store.usage import file_drafts

    file_drafts()


class Filing:
    """A middleware, since only those are told when the server starts and stops. It changes no request."""

    def __init__(self, app: Any) -> None:
        self._app = app

    async def __call__(self, scope: Any, receive: Any, send: Any) -> None:
        filing = asyncio.create_task(keep_filing()) if scope["type"] == "lifespan" else None
        try:
            await self._app(scope, receive, send)
        finally:
            if filing:
                filing.cancel()
