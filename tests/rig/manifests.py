"""The smallest manifest of each kind that has no operator of its own. Its leading pod runs `script`."""

from airflow_volcano.spec.parse.merge import merge

#: A pod that only serves the leader. Like a good program, it exits 0 when it is told to stop.
SERVE = "trap 'exit 0' TERM; sleep 3600 & wait"


def _role(name, script, replicas=1, pod=(), env=()):
    container = {"name": name, "image": "busybox:1.36", "command": ["sh", "-c", script], "env": list(env)}
    container["resources"] = {"requests": {"cpu": "50m"}}
    spec = {"terminationGracePeriodSeconds": 2, "containers": [container], **dict(pod)}
    return {"replicas": replicas, "template": {"spec": spec}}


def _job(api_version, kind, spec, more):
    return {"apiVersion": api_version, "kind": kind, "metadata": {"name": "job"}, "spec": merge(spec, more)}


def pytorchjob(script="true", peer=SERVE, pod=(), env=(), **spec):
    """The two pods meet first, as PyTorch's ranks do. The worker starts only once the master runs."""
    script = f"nc -l -p $MASTER_PORT; {script}"
    peer = f"until echo | nc $MASTER_ADDR $MASTER_PORT; do sleep 1; done; {peer}"
    roles = {"Master": _role("pytorch", script, 1, pod, env), "Worker": _role("pytorch", peer, 1, pod, env)}
    return _job("kubeflow.org/v1", "PyTorchJob", {"pytorchReplicaSpecs": roles}, spec)


def tfjob(script="true", peer=SERVE, pod=(), env=(), **spec):
    roles = {"PS": _role("tensorflow", peer, 1, pod, env), "Worker": _role("tensorflow", script, 1, pod, env)}
    return _job("kubeflow.org/v1", "TFJob", {"tfReplicaSpecs": roles}, spec)


def mpijob(script="true", peer=SERVE, pod=(), env=(), **spec):
    roles = {"Launcher": _role("mpi", script, 1, pod, env), "Worker": _role("mpi", peer, 2, pod)}
    return _job("kubeflow.org/v2beta1", "MPIJob", {"mpiReplicaSpecs": roles}, spec)


def sparkapplication(script="true", pod=(), env=(), **spec):
    """Its application must run its first argument in a shell, and exit with the same code."""
    size = {"cores": 1, "coreRequest": "50m", "memory": "512m"}
    driver = {"terminationGracePeriodSeconds": 10, "containers": [{"env": list(env)}], **dict(pod)}
    own = {
        "type": "Java",
        "sparkVersion": "3.5.5",
        "image": "spark:3.5.5",
        "mainApplicationFile": "local:///opt/job.jar",
        "mainClass": "Job",
        "arguments": [script],
        "driver": {**size, "template": {"spec": driver}},
        "executor": {**size, "instances": 1},
    }
    return _job("sparkoperator.k8s.io/v1beta2", "SparkApplication", own, spec)


BY_NAME = {build.__name__: build for build in (pytorchjob, tfjob, mpijob, sparkapplication)}
