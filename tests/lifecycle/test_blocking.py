"""Airflow calls `on_kill` from a signal handler, which only the waiting main thread can run."""

import asyncio
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

from airflow_volcano.lifecycle import blocking


def test_a_signal_that_does_not_interrupt_the_wait_is_still_handled():
    handled = threading.Event()

    async def work():
        await asyncio.sleep(0.1)
        signal.pthread_kill(threading.get_ident(), signal.SIGUSR1)
        return await asyncio.to_thread(handled.wait, 10)

    before = signal.signal(signal.SIGUSR1, lambda *_: handled.set())
    try:
        assert blocking.run(work())
    finally:
        signal.signal(signal.SIGUSR1, before)


def test_threads_that_begin_at_the_same_moment_share_one_loop(monkeypatch):
    both_ask, new_event_loop = threading.Barrier(2), asyncio.new_event_loop

    def slowly():
        both_ask.wait()
        return new_event_loop()

    async def own_loop():
        return asyncio.get_running_loop()

    monkeypatch.setattr(blocking, "_loops", {})
    monkeypatch.setattr(asyncio, "new_event_loop", slowly)
    with ThreadPoolExecutor(2) as pool:
        first, second = pool.map(lambda _: blocking.run(own_loop()), range(2))
    first.call_soon_threadsafe(first.stop)
    assert first is second
