"""Serves made-up container logs to the API server. A pod's name says what it prints."""

import asyncio
import logging
import ssl
import time
import zlib
from contextlib import asynccontextmanager, suppress
from datetime import datetime, timezone
from functools import cache

from aiohttp import web

from airflow_volcano.runtime.measure import USUAL_PAUSE
from airflow_volcano.sandbox.certificates import self_signed

LINE_BYTES = 100
BLOCK_LINES = 10_000
#: How many blocks each pod of these jobs prints, as fast as it can. Any other prints a line a second.
BLOCKS = {"bulk": 30, "flood": 63}
#: The pods whose containers have exited. Their streams end, as a kubelet's do.
ended = set()
#: From when this is set, rank 0's lines hold progress, and every pod sends what its runner would.
reporting = False
_USE = (
    b'##airflow-volcano## use {"seconds":%d,"cpu_seconds":%d,"cpu_cores":0.98,"memory":7340032000,'
    b'"peak_memory":7516192768,"gpus":[],"last":false}'
)
_TEXT = b"step loss accuracy ".ljust(LINE_BYTES - 1, b".") + b"\n"
_BLOCK = b"".join(b"@.%09dZ %s" % (n * 1000, _TEXT) for n in range(BLOCK_LINES))


@cache
def _second(epoch):
    return datetime.fromtimestamp(epoch, timezone.utc).strftime("%Y-%m-%dT%H:%M:%S").encode()


async def _trickle(response, pod, since, *, follow):
    """A line a second, each pod at its own moment of the second. A line says who printed it, and when."""
    millis = zlib.crc32(pod) % 1000
    second = since or int(time.time()) - 2
    while True:
        due = int(time.time() - millis / 1000) + 1
        for each in range(second, due):
            text, step = b"printed by %s at %d.%03d " % (pod, each, millis), each % 10**5
            if reporting and pod.endswith(b"-0"):
                text += b"::volcano::progress step=%d total=100000 loss=0.%d " % (step, step % 997)
            await response.write(
                b"%s.%03d000000Z %s\n" % (_second(each), millis, text.ljust(LINE_BYTES - 1, b"."))
            )
            if reporting and (each + millis) % USUAL_PAUSE == 0:
                await response.write(b"%s.%03d000001Z %s\n" % (_second(each), millis, _USE % (step, step)))
        if not follow or pod.decode() in ended:
            return
        second = max(second, due)
        await asyncio.sleep(second + millis / 1000 - time.time())


@asynccontextmanager
async def serving(folder):
    """Yields the port."""
    began = int(time.time())

    async def logs(request):
        pod, query, response = request.match_info["pod"], request.query, web.StreamResponse()
        since = None
        if "sinceTime" in query:
            since = int(datetime.fromisoformat(query["sinceTime"].replace("Z", "+00:00")).timestamp())
        elif "sinceSeconds" in query:
            since = int(time.time()) - int(query["sinceSeconds"])
        with suppress(ConnectionError):
            await response.prepare(request)
            if blocks := BLOCKS.get(pod.partition("-")[0]):
                for second in range(max(since or 0, began - blocks), began):
                    block = _BLOCK.replace(b"@", _second(second))
                    for start in range(0, len(block), 4096):
                        await response.write(block[start : start + 4096])
                        if start % 65536 == 0:
                            # A write only yields once the buffers are full, and other pods must print too.
                            await asyncio.sleep(0)
                # The flood's containers still run.
                await asyncio.sleep(3600 if pod.startswith("flood") and "follow" in query else 0)
            else:
                await _trickle(response, pod.encode(), since, follow=query.get("follow") == "true")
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
        logging.getLogger("asyncio").setLevel(logging.ERROR)  # It warns of each stream that is cut off.
        await runner.cleanup()
