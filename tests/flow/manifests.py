API = "flow.volcano.sh/v1alpha1"


def flow(*steps, metadata=(), **spec):
    metadata = {"name": "etl", **dict(metadata)}
    return {"apiVersion": API, "kind": "JobFlow", "metadata": metadata, "spec": {"flows": [*steps], **spec}}


def template(name, script="true", **container):
    container = {"name": "main", "image": "busybox:1.36", "command": ["sh", "-c", script], **container}
    pod = {"restartPolicy": "Never", "terminationGracePeriodSeconds": 1, "containers": [container]}
    spec = {"tasks": [{"name": "main", "replicas": 1, "template": {"spec": pod}}]}
    return {"apiVersion": API, "kind": "JobTemplate", "metadata": {"name": name}, "spec": spec}
