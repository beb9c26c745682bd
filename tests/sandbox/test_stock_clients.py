"""Other people's clients work on the sandbox too, so a DAG that mixes operators can be tested on it."""

import pytest
from kubernetes import client, config, watch

pytestmark = pytest.mark.tiers("sandbox")


def test_the_kubernetes_client(cluster, namespace):
    with config.new_client_from_config(str(cluster.kubeconfig)) as api:
        assert client.VersionApi(api).get_code().major == "1"
        assert "batch.volcano.sh" in [group.name for group in client.ApisApi(api).get_api_versions().groups]
        review = {"spec": {"resourceAttributes": {"verb": "list", "resource": "pods"}}}
        assert client.AuthorizationV1Api(api).create_self_subject_access_review(review).status.allowed
        core = client.CoreV1Api(api)
        main = client.V1Container(name="main", image="busybox:1.36", command=["echo", "hello"])
        spec = client.V1PodSpec(containers=[main], restart_policy="Never")
        core.create_namespaced_pod(namespace, client.V1Pod(metadata=client.V1ObjectMeta(name="p"), spec=spec))
        events = watch.Watch().stream(core.list_namespaced_pod, namespace, timeout_seconds=120)
        assert "Succeeded" in (event["object"].status.phase for event in events)
        assert core.read_namespaced_pod_log("p", namespace, _preload_content=False).data == b"hello\n"
        change = {"metadata": {"labels": {"seen": "yes"}}}
        assert core.patch_namespaced_pod("p", namespace, change).metadata.labels["seen"] == "yes"
        assert core.delete_namespaced_pod("p", namespace).metadata.deletion_timestamp
        assert core.list_namespaced_pod(namespace).items == []
