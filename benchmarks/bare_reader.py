"""The limit: a process that only drains the log streams of the pods on its standard input.

It reads them as the provider does, with each job's streams in one batch.
"""

import asyncio
import sys
from collections import defaultdict

from airflow_volcano.cluster.batching import Batch
from airflow_volcano.cluster.client import Client
from airflow_volcano.cluster.credentials import Access
from airflow_volcano.cluster.logs import ContainerLog, stream_slot


async def main(kubeconfig, namespace):
    client, opening = Client(Access(kubeconfig_path=kubeconfig)), asyncio.Semaphore(32)
    pods, batches = sys.stdin.readline().split(), defaultdict(Batch)

    async def drain(pod):
        log, batch = ContainerLog(client, namespace, pod, "base"), batches[pod.partition("-")[0]]
        with stream_slot(len(pods)):
            chunks = log.stream(batch, follow="true", timestamps="true")
            async with opening:
                await anext(chunks)
            print(pod, flush=True)
            async for _ in chunks:
                pass
        raise RuntimeError(f"The log of {pod} has ended.")

    await asyncio.gather(*map(drain, pods))


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
