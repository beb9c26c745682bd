"""The live Airflow's local settings."""

import os
import pkgutil
from importlib import import_module


def preload(**_):
    """Tasks are forked from the worker. What it has imported, each task need not import again."""
    import_module("airflow.providers.amazon.aws.hooks.s3")
    import_module("kubernetes.config")
    for name in ("cluster", "diagnosis", "kinds", "lifecycle", "spec"):
        package = import_module(f"airflow_volcano.{name}")
        for module in pkgutil.walk_packages(package.__path__, f"{package.__name__}."):
            import_module(module.name)
    # Dozens of tasks that start at once must not starve the scheduler and the API server.
    os.nice(3)


if os.environ.get("LIVE_COMPONENT", "").startswith("worker"):
    from celery.signals import worker_init

    worker_init.connect(preload)
