"""Serves made-up container logs to the API server. A pod's name says what it prints."""

import asyncio
import ssl
import time
from contextlib import asynccontextmanager, suppress
from datetime import datetime, timezone

from aiohttp import web

from airflow_volcano.sandbox.certificates import self_signed

LINE_BYTES = 100
BLOCK_LINES = 10_000
#: How many blocks each pod of these jobs prints, as fast as it can. Any other prints a line a second.
BLOCKS = {"bulk": 30, "flood": 63}
_TEXT = b"step loss accuracy ".ljust(LINE_BYTES - 1, b".") + b"\n"
_BLOCK = b"".join(b"@.%09dZ %s" % (n * 1000, _TEXT) for n in range(BLOCK_LINES))


def _second(epoch):
    return datetime.fromtimestamp(epoch, timezone.utc).strftime("%Y-%m-%dT%H:%M:%S").encode()


@asynccontextmanager
async def serving(folder):
    """Yields the port."""
    began = int(time.time())

    async def logs(request):
        since = request.query.get("sinceTime")
        first = int(datetime.fromisoformat(since.replace("Z", "+00:00")).timestamp()) if since else None
        response = web.StreamResponse()
        with suppress(ConnectionError):
            await response.prepare(request)
            if blocks := BLOCKS.get(request.match_info["pod"].partition("-")[0]):
                for second in range(max(first or 0, began - blocks), began):
                    block = _BLOCK.replace(b"@", _second(second))
                    for start in range(0, len(block), 4096):
                        await response.write(block[start : start + 4096])
                return response
            second = first or int(time.time()) - 1
            while True:
                now = int(time.time())
                await response.write(
                    b"".join(_second(s) + b".000000000Z " + _TEXT for s in range(second, now))
                )
                if request.query.get("follow") != "true":
                    break
                second = now
                await asyncio.sleep(1)
        return response

    app = web.Application()
    app.router.add_get("/containerLogs/{namespace}/{pod}/{container}", logs)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    (folder := folder / "kubelet").mkdir()
    tls.load_cert_chain(*self_signed(folder))
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.1)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0, ssl_context=tls, backlog=1024).start()
    try:
        yield runner.addresses[0][1]
    finally:
        await runner.cleanup()
