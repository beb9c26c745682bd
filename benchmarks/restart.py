"""A restart in place, on the sandbox: each pod is a real runner, with a shell as its command."""

import asyncio
import json
import os
import tempfile
import time
from contextlib import closing
from pathlib import Path
from unittest.mock import patch

from airflow_volcano.sandbox import Sandbox
from tests.rig.cluster import Cluster, wait_until
from tests.rig.proxy import Proxy
from tests.rig.tasks import starter

GANGS = (32, 256)
#: Rank 1 fails once something opens the pipe.
SCRIPT = """echo >> "$0/started-$AIRFLOW_VOLCANO_RECOVERY"
if [ "$AIRFLOW_VOLCANO_RECOVERY.$VC_TASK_INDEX" = 0.1 ]; then : < "$0/fail"; exit 75; fi
exec sleep 3600"""


async def restart(_):
    small, large = [await asyncio.to_thread(_restart, pods) for pods in GANGS]
    growth = (large["requests"] / GANGS[1]) / (small["requests"] / GANGS[0])
    return {
        "seconds": large["seconds"],
        "request_growth": growth,
        "gangs": dict(zip(GANGS, (small, large), strict=True)),
    }


def _restart(pods):
    """From one command's failure until the last command has started again."""
    with (
        Sandbox(nodes=4) as sandbox,
        closing(Cluster("sandbox", sandbox.kubeconfig)) as cluster,
        Proxy(cluster.user_kubeconfig) as proxy,
        tempfile.TemporaryDirectory() as folder,
    ):
        os.mkfifo(fail := Path(folder, "fail"))
        connection = {"conn_type": "volcano", "extra": {"kube_config_path": str(proxy.kubeconfig)}}

        def have_started(run):
            marks = Path(folder, f"started-{run}")
            wait_until(lambda: task.done or (marks.exists() and marks.stat().st_size == pods), 600)
            assert not task.done, task.log

        with patch.dict(os.environ, AIRFLOW_CONN_VOLCANO_DEFAULT=json.dumps(connection)):
            recovery = {"runner": True, "max_recoveries": 1, "recover_on_exit_code": 75}
            task = starter(True)(
                image="python:3.11-slim", cmds=["sh", "-c", SCRIPT, folder], replicas=pods, **recovery
            )
            have_started(0)
            # A runner samples more often at first.
            time.sleep(pods / 10)
            before, began = len(proxy.seen()), time.monotonic()
            fail.write_text("")
            have_started(1)
            figures = {"seconds": time.monotonic() - began, "requests": len(proxy.seen()) - before}
            assert "in its own job, and no pod moves" in task.log, task.log
            task.kill()
    return figures
