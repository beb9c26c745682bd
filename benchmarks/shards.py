"""Following a job of shards to its end. Kubernetes' job controller makes the pods, and each ends at once."""

import asyncio

from airflow_volcano.cluster.resources import PODS
from airflow_volcano.kinds.batch.build import BatchRequest
from airflow_volcano.kinds.batch.job import BatchJob
from airflow_volcano.lifecycle.records import JobRef
from airflow_volcano.spec.identity import Identity
from benchmarks import kubelet
from benchmarks.world import each

#: Completions and parallelism.
SIZES = {"small": (1000, 100), "large": (10_000, 100), "wide": (1000, 1000)}


async def shards(bench):
    figures = {name: await _follow(bench, name, *size) for name, size in SIZES.items()}
    small, large = figures["small"], figures["large"]
    return {
        "cpu_growth": large["cpu"] / small["cpu"],
        "memory_growth": large["blocks"] / small["blocks"],
        **figures,
    }


async def _follow(bench, name, completions, parallelism):
    """What a triggerer that already follows one job spends on this one, with logs on."""
    world, pod = bench.world, {"spec": {"nodeName": "node"}}
    request = BatchRequest(
        image="trainer:1",
        completions=completions,
        parallelism=parallelism,
        queue_name="busy",
        pod_template=pod,
    )
    identity = Identity("default", "bench", name, "manual__1", -1, 1, 0)
    bundle = BatchJob.stamped(BatchJob.compose(request, None), identity, world.namespace)
    async with bench.subject("ours") as subject:
        await subject.follow(await bench.fleet_of(1))
        await subject.logged("is Running", 1)
        blocks, before = await subject.ask("objects"), await subject.ask("gauges")
        ref = JobRef.of(await world.client.create(bundle.job))
        await subject.follow([ref], logs=True)

        async def finish_pods(count):
            while count:
                query = {"labelSelector": ref.pod_selector, "fieldSelector": "status.phase=Pending"}
                pending = (await world.client.list(PODS, world.namespace, **query))[:count]
                names = [raw["metadata"]["name"] for raw in pending]
                kubelet.ended.update(names)
                await each(world.run_pod, names)
                count -= len(pending)
                await asyncio.sleep(0.5)

        await finish_pods(completions - parallelism)
        # With all the others done, the last pods exist and wait.
        await asyncio.sleep(5)
        paused = await subject.ask("gauges")
        blocks, resumed = await subject.ask("objects") - blocks, await subject.ask("gauges")
        await finish_pods(parallelism)
        await subject.fired([ref.name], "completed")
        after = await subject.ask("gauges")
    cpu = after["cpu"] - resumed["cpu"] + paused["cpu"] - before["cpu"]
    return {
        "cpu": cpu,
        "blocks": blocks,
        "rss": after["rss"] - before["rss"],
        "seconds": after["at"] - before["at"],
    }
