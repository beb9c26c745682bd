"""Four ranks pretend to train, so that the Volcano tab has something to show.

Trigger this DAG, click the square beside `train` in the grid, and choose the Volcano tab. It shows the step,
the time left, the loss and what the pods use. On the way:

- Rank 3 never uses its GPU. The tab says so, and `on_event_callback` gets an `idle` event.
- After a third of the steps, rank 0 asks for a recovery. The new job goes on from an earlier step.

The program prints `::volcano::progress` lines. A script with tqdm, Transformers or Lightning needs none.
The GPUs are made up: an init container writes an `nvidia-smi` that invents its answers.
"""

try:
    from airflow.sdk import DAG
except ImportError:  # Airflow 2
    from airflow import DAG

from airflow_volcano import VolcanoJobOperator

PROGRAM = """
import math, os, random, sys, time

rank, steps = int(os.environ["VC_TASK_INDEX"]), int(sys.argv[1])
is_first_job, fault = os.environ["AIRFLOW_VOLCANO_RECOVERY"] == "0", steps // 3
activations = []
for step in range(1 if is_first_job else fault * 3 // 4 + 1, steps + 1):
    until = time.monotonic() + 0.004 * (rank != 3)
    while time.monotonic() < until:
        pass
    activations = [*activations[-150:], os.urandom(1 << 18)]
    time.sleep(0.1)
    if rank == 0 and step % 5 == 0:
        loss = 1.4 + 6 / (1 + 25 * step / steps) + random.gauss(0, 0.08)
        rate = 3e-4 * min(20 * step / steps, (1 + math.cos(math.pi * step / steps)) / 2)
        print(f"::volcano::progress step={step} total={steps} loss={loss:.3f} learning_rate={rate:.3g}")
    if rank == 0 and is_first_job and step == fault:
        sys.exit(75)
"""
NVIDIA_SMI = """#!/bin/sh
[ "$VC_TASK_INDEX" = 3 ] && echo "0, 512, 81559" || echo "9$(date +%S | cut -c2), 71680, 81559"
"""
TOOLS = [{"name": "tools", "mountPath": "/made-up"}]
WRITE_TOOL = {
    "name": "made-up-gpu",
    "image": "busybox:1.36",
    "command": ["sh", "-c", 'echo "$0" > /made-up/nvidia-smi && chmod +x /made-up/nvidia-smi', NVIDIA_SMI],
    "volumeMounts": TOOLS,
}


def tell_somebody(context):
    """A notifier, such as Slack's, can stand in its place."""
    event = context["volcano_event"]
    print(f"Event {event['kind']}: {event['message']}")


with DAG("watch_it_train", schedule=None, params={"steps": 3000}, tags=["volcano"], doc_md=__doc__) as dag:
    VolcanoJobOperator(
        task_id="train",
        image="python:3.11-slim",
        cmds=["python", "-c", PROGRAM, "{{ params.steps }}"],
        replicas=4,
        container_resources={"cpu": "100m", "memory": "128Mi", "nvidia.com/gpu": 1},
        env_vars={"PATH": "/made-up:/usr/local/bin:/usr/bin:/bin"},
        pod_template={
            "spec": {
                "initContainers": [WRITE_TOOL],
                "containers": [{"name": "base", "volumeMounts": TOOLS}],
                "volumes": [{"name": "tools", "emptyDir": {}}],
            }
        },
        max_recoveries=1,
        recover_on_exit_code=75,
        on_event_callback=tell_somebody,
        alert_after_seconds=45,
        deferrable=True,
    )
