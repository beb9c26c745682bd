"""Gives pods a real PyTorch, which is no dependency of ours."""

import importlib.util
import os
import sys
from pathlib import Path

import pytest


def installed_pytorch():
    """Its interpreter, and a `pod_template` that mounts it from the node. Skips the test if there is none."""
    prefix = os.environ.get("TEST_PYTORCH_PREFIX") or (importlib.util.find_spec("torch") and sys.prefix)
    if not prefix:
        pytest.skip(
            "NOT TESTED WITH PYTORCH: install torch, or set TEST_PYTORCH_PREFIX to an environment with it"
        )
    container = {"name": "base", "volumeMounts": [{"name": "pytorch", "mountPath": prefix, "readOnly": True}]}
    # PyTorch asks for a user name, and an image may have no /etc/passwd.
    container["env"] = [{"name": "OMP_NUM_THREADS", "value": "1"}, {"name": "USER", "value": "tester"}]
    pod = {"containers": [container], "volumes": [{"name": "pytorch", "hostPath": {"path": prefix}}]}
    return str(Path(prefix, "bin/python")), {"spec": {**pod, "terminationGracePeriodSeconds": 2}}
