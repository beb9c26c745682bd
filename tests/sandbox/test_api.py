"""What the API server does. These run on every tier, so a real server keeps the embedded one honest."""

import json
from contextlib import closing
from datetime import datetime, timezone

import pytest

from tests.rig.cluster import Cluster, Refused, fresh_name, wait_until

HOLD = "example.com/hold"


def config_map(name, *, owner=None, **metadata):
    if owner:
        reference = {"apiVersion": "v1", "kind": "ConfigMap", "blockOwnerDeletion": True}
        metadata["ownerReferences"] = [{**reference, **{k: owner["metadata"][k] for k in ("name", "uid")}}]
    return {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name, **metadata}}


def pod(name, container=(), **spec):
    """No scheduler answers to its name, so it stays where the test puts it."""
    main = {"name": "main", "image": "busybox:1.36", "command": ["sh", "-c", "true"], **dict(container)}
    spec = {"schedulerName": "nobody", "restartPolicy": "Never", "containers": [main], **spec}
    return {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name}, "spec": spec}


def names(objects):
    return [each["metadata"]["name"] for each in objects]


def refusal(call, *arguments, **options):
    with pytest.raises(Refused) as caught:
        call(*arguments, **options)
    return caught.value


def watch(cluster, plural, namespace, **query):
    """Yields each event's type and object."""
    response = cluster.send("GET", cluster.path(plural, namespace), stream=True, watch="true", **query)
    with closing(response):
        for line in response:
            event = json.loads(line)
            yield event["type"], event["object"]


def test_create_assigns_an_identity_and_refuses_a_taken_name(cluster, namespace):
    made = cluster.create(config_map(None, generateName="map-"), namespace)
    name = made["metadata"]["name"]
    assert len(name) == len("map-") + 5
    assert {"uid", "resourceVersion", "creationTimestamp"} <= made["metadata"].keys()
    assert cluster.get("configmaps", name, namespace) == made
    again = refusal(cluster.create, config_map(name), namespace)
    assert (again.status, again.reason) == (409, "AlreadyExists")
    assert again.message == f'configmaps "{name}" already exists'


def test_dry_run_stores_nothing(cluster, namespace):
    assert cluster.create(config_map("a"), namespace, dryRun="All")["metadata"]["uid"]
    assert cluster.get("configmaps", "a", namespace) is None


def test_a_missing_kind_object_and_namespace_can_be_told_apart(cluster, namespace):
    kind = cluster.send("GET", f"/apis/nothing.example.com/v1/namespaces/{namespace}/things")
    assert (kind.status, kind.data) == (404, b"404 page not found\n")
    job = refusal(cluster.request, "GET", cluster.path("jobs", namespace, "j"))
    assert (job.status, job.message) == (404, 'jobs.batch.volcano.sh "j" not found')
    assert job.body["details"] == {"name": "j", "group": "batch.volcano.sh", "kind": "jobs"}
    assert refusal(cluster.create, config_map("a"), "absent").message == 'namespaces "absent" not found'


@pytest.mark.parametrize(
    ("metadata", "status", "words"),
    [
        ({"name": "Upper_Case"}, 422, "metadata.name: Invalid value"),
        ({"name": None}, 422, "metadata.name: Required value"),
        ({"labels": {"run": "manual__2026-01-01T00:00:00+00:00"}}, 422, "metadata.labels: Invalid value"),
        ({"labels": {"long": "a" * 64}}, 422, "metadata.labels: Invalid value"),
        ({"labels": {"try": 1}}, 400, "cannot unmarshal number"),
        ({"annotations": {"big": "a" * 300_000}}, 422, "metadata.annotations: Too long"),
        ({"namespace": "default"}, 400, "does not match"),
    ],
)
def test_bad_metadata_is_refused(cluster, namespace, metadata, status, words):
    refused = refusal(cluster.create, config_map(**{"name": "a", **metadata}), namespace)
    assert refused.status == status
    assert words in refused.message


def test_selectors(cluster, namespace):
    for name, labels in {"a": {"tier": "x"}, "b": {"tier": "y", "gpu": ""}, "c": {"other": "z"}}.items():
        cluster.create(config_map(name, labels={"test": "yes", **labels}), namespace)
    expected = {
        "tier=x": "a",
        "tier==y": "b",
        "tier!=x": "bc",
        "tier": "ab",
        "!tier": "c",
        "gpu=": "b",
        "tier in (x, y),!gpu": "a",
        "tier notin (x)": "bc",
    }
    found = {text: "".join(names(cluster.list("configmaps", namespace, f"test,{text}"))) for text in expected}
    assert found == expected
    assert names(cluster.list("configmaps", namespace, "test", fields="metadata.name!=b")) == ["a", "c"]
    assert refusal(cluster.list, "configmaps", namespace, "tier=a b").status == 400
    assert "not supported" in refusal(cluster.list, "jobs", namespace, fields="spec.queue=default").message


def test_the_pages_of_a_list_show_one_moment(cluster, namespace):
    for name in "abc":
        cluster.create(config_map(name, labels={"test": "yes"}), namespace)
    path, query = cluster.path("configmaps", namespace), {"labelSelector": "test", "limit": 2}
    first = cluster.request("GET", path, **query)
    cluster.delete("configmaps", "c", namespace)
    cluster.create(config_map("d", labels={"test": "yes"}), namespace)
    second = cluster.request("GET", path, **query, **{"continue": first["metadata"]["continue"]})
    assert (names(first["items"]), names(second["items"])) == (["a", "b"], ["c"])
    assert second["metadata"] == {"resourceVersion": first["metadata"]["resourceVersion"]}


def test_a_watch_resumes_and_sees_objects_enter_and_leave_its_selector(cluster, namespace):
    version = cluster.create(config_map("a"), namespace)["metadata"]["resourceVersion"]
    for change in {"metadata": {"labels": {"on": "1"}}}, {"data": {"k": "v"}}, {"data": {"k": "v"}}:
        cluster.patch("configmaps", "a", namespace, change)
    cluster.patch("configmaps", "a", namespace, {"metadata": {"labels": {"on": None}}})
    with closing(
        watch(cluster, "configmaps", namespace, resourceVersion=version, labelSelector="on")
    ) as events:
        seen = [next(events) for _ in range(3)]
        cluster.create(config_map("b", labels={"on": "1"}), namespace)
        seen.append(next(events))
    assert [kind for kind, _ in seen] == ["ADDED", "MODIFIED", "DELETED", "ADDED"]
    versions = [int(obj["metadata"]["resourceVersion"]) for _, obj in seen]
    assert versions == sorted(set(versions))


def test_a_watch_from_version_zero_starts_with_what_exists_and_ends_on_time(cluster, namespace):
    cluster.create(config_map("a"), namespace)
    query = {"fieldSelector": "metadata.name=a", "resourceVersion": 0, "timeoutSeconds": 1}
    seen = wait_until(lambda: list(watch(cluster, "configmaps", namespace, **query)))
    assert [(kind, obj["metadata"]["name"]) for kind, obj in seen] == [("ADDED", "a")]


def test_an_update_from_a_stale_copy_conflicts(cluster, namespace):
    made, path = cluster.create(config_map("a"), namespace), cluster.path("configmaps", namespace, "a")
    assert cluster.request("PUT", path, {**made, "data": {"k": "1"}})["data"] == {"k": "1"}
    stale = refusal(cluster.request, "PUT", path, {**made, "data": {"k": "2"}})
    assert (stale.status, stale.reason) == (409, "Conflict")


def test_a_json_patch_applies_whole_or_not_at_all(cluster, namespace):
    cluster.create(config_map("a", labels={"a.io/b": "1"}), namespace)
    remove = {"op": "remove", "path": "/metadata/labels/a.io~1b"}
    untrue = {"op": "test", "path": "/metadata/name", "value": "b"}
    assert refusal(cluster.patch, "configmaps", "a", namespace, [remove, untrue]).status == 422
    add = {"op": "add", "path": "/metadata/labels/c", "value": "2"}
    assert cluster.patch("configmaps", "a", namespace, [add, remove])["metadata"]["labels"] == {"c": "2"}


def test_status_is_written_only_through_its_subresource(cluster, namespace):
    cluster.create({**pod("p"), "status": {"phase": "Running"}}, namespace)
    change = {"metadata": {"labels": {"a": "b"}}, "status": {"phase": "Failed"}}
    assert cluster.patch("pods", "p", namespace, change)["status"]["phase"] == "Pending"
    assert cluster.patch("pods", "p", namespace, change, "status")["status"]["phase"] == "Failed"
    assert names(cluster.list("pods", namespace, fields="status.phase=Failed")) == ["p"]


def test_a_strategic_patch_merges_conditions_by_type(cluster, namespace):
    cluster.create(pod("p"), namespace)
    path, form = cluster.path("pods", namespace, "p", "status"), "application/strategic-merge-patch+json"
    for name in "AB":
        change = {"status": {"conditions": [{"type": name, "status": "True"}]}}
        conditions = cluster.request("PATCH", path, change, content_type=form)["status"]["conditions"]
    assert {each["type"] for each in conditions} == {"A", "B"}


def test_a_delete_with_another_uid_spares_the_object(cluster, namespace):
    uid = cluster.create(config_map("a"), namespace)["metadata"]["uid"]
    assert refusal(cluster.delete, "configmaps", "a", namespace, preconditions={"uid": "old"}).status == 409
    assert cluster.delete("configmaps", "a", namespace, preconditions={"uid": uid})["details"]["uid"] == uid
    assert cluster.get("configmaps", "a", namespace) is None


def test_deletion_cascades_and_spares_what_has_another_owner(cluster, namespace):
    owner, other = (cluster.create(config_map(name), namespace) for name in ("owner", "other"))
    child = cluster.create(config_map("child", owner=owner), namespace)
    shared = config_map("shared", owner=owner)
    shared["metadata"]["ownerReferences"] += config_map("", owner=other)["metadata"]["ownerReferences"]
    cluster.create(shared, namespace)
    cluster.create(config_map("grandchild", owner=child), namespace)
    cluster.delete("configmaps", "owner", namespace)
    cluster.create(config_map("late", owner=owner), namespace)
    wait_until(
        lambda: not {"child", "grandchild", "late"} & set(names(cluster.list("configmaps", namespace)))
    )
    assert cluster.get("configmaps", "shared", namespace)


def test_orphaning_keeps_the_dependents(cluster, namespace):
    cluster.create(config_map("child", owner=cluster.create(config_map("owner"), namespace)), namespace)
    cluster.delete("configmaps", "owner", namespace, propagationPolicy="Orphan")
    wait_until(lambda: not cluster.get("configmaps", "owner", namespace))
    assert "ownerReferences" not in cluster.get("configmaps", "child", namespace)["metadata"]


def test_foreground_deletion_keeps_the_owner_until_its_dependents_are_gone(cluster, namespace):
    owner = cluster.create(config_map("owner"), namespace)
    cluster.create(config_map("child", owner=owner, finalizers=[HOLD]), namespace)
    cluster.delete("configmaps", "owner", namespace, propagationPolicy="Foreground")
    wait_until(lambda: "deletionTimestamp" in cluster.get("configmaps", "child", namespace)["metadata"])
    assert cluster.get("configmaps", "owner", namespace)["metadata"]["finalizers"] == ["foregroundDeletion"]
    cluster.patch("configmaps", "child", namespace, {"metadata": {"finalizers": None}})
    wait_until(lambda: not cluster.get("configmaps", "owner", namespace))


def test_a_deleted_namespace_takes_nothing_new_and_goes_with_its_contents(cluster):
    name = cluster.make_namespace()
    cluster.create(config_map("held", finalizers=[HOLD]), name)
    assert cluster.delete("namespaces", name)["status"]["phase"] == "Terminating"
    path = cluster.path("configmaps", name)
    wait_until(lambda: b"being terminated" in cluster.send("POST", path, config_map("b"), dryRun="All").data)
    cluster.patch("configmaps", "held", name, {"metadata": {"finalizers": None}})
    wait_until(lambda: not cluster.get("namespaces", name))
    assert cluster.list("configmaps", name) == []
    cluster.drop_namespace(name)


# A full cluster soon removes a pod whose node doesn't exist.
@pytest.mark.tiers("sandbox", "apiserver")
def test_a_bound_pod_gets_a_grace_that_can_only_shrink(cluster, namespace):
    cluster.create(pod("p", terminationGracePeriodSeconds=1000), namespace)
    binding = {"metadata": {"name": "p"}, "target": {"kind": "Node", "name": "nowhere"}}
    cluster.request("POST", path := cluster.path("pods", namespace, "p", "binding"), binding)
    assert refusal(cluster.request, "POST", path, binding).status == 409

    def delete(**options):
        metadata = cluster.delete("pods", "p", namespace, **options)["metadata"]
        end = datetime.strptime(metadata["deletionTimestamp"], "%Y-%m-%dT%H:%M:%S%z")
        return metadata["deletionGracePeriodSeconds"], end

    grace, end = delete()
    assert grace == 1000
    assert (end - datetime.now(timezone.utc)).total_seconds() > 500
    assert delete(gracePeriodSeconds=2000) == (grace, end)
    shorter, sooner = delete(gracePeriodSeconds=900)
    assert (shorter, (end - sooner).total_seconds()) == (900, 100)
    delete(gracePeriodSeconds=0)
    assert cluster.get("pods", "p", namespace) is None


def test_an_unscheduled_pod_has_no_log_and_goes_at_once(cluster, namespace):
    version = cluster.create(pod("p"), namespace)["metadata"]["resourceVersion"]
    assert cluster.send("GET", cluster.path("pods", namespace, "p", "log")).status == 204
    assert (
        refusal(cluster.logs, "p", namespace, container="x").message == "container x is not valid for pod p"
    )
    cluster.delete("pods", "p", namespace)
    with closing(watch(cluster, "pods", namespace, resourceVersion=version)) as events:
        seen = [next(events), next(events)]
    graces = [(kind, obj["metadata"]["deletionGracePeriodSeconds"]) for kind, obj in seen]
    assert graces == [("MODIFIED", 0), ("DELETED", 0)]


def test_logs_come_from_the_kubelet(cluster, namespace):
    script = {"command": ["sh", "-c", "echo one; echo two"]}
    cluster.create(pod("p", script, schedulerName="volcano"), namespace)
    wait_until(lambda: cluster.get("pods", "p", namespace)["status"]["phase"] == "Succeeded")
    assert cluster.logs("p", namespace, follow="True") == "one\ntwo\n"
    assert cluster.logs("p", namespace, tailLines=1, timestamps="true").endswith("Z two\n")
    assert refusal(cluster.logs, "p", namespace, previous="true").status == 400


@pytest.mark.parametrize(
    ("container", "spec", "status", "words"),
    [
        ({}, {"serviceAccountName": "nope"}, 403, 'serviceaccount "nope" not found'),
        ({}, {"priorityClassName": "nope"}, 403, "no PriorityClass with name nope was found"),
        ({}, {"runtimeClassName": "nope"}, 403, 'RuntimeClass "nope" not found'),
        ({}, {"hostname": "a" * 64}, 422, "spec.hostname: Invalid value"),
        ({"image": None}, {}, 422, "spec.containers[0].image: Required value"),
        ({"volumeMounts": [{"name": "v", "mountPath": "/v"}]}, {}, 422, 'name: Not found: "v"'),
        ({"resources": {"requests": {"nvidia.com/gpu": 1}}}, {}, 422, "Limit must be set"),
        ({"resources": {"requests": {"cpu": 2}, "limits": {"cpu": 1}}}, {}, 422, "equal to cpu limit of 1"),
    ],
)
def test_pods_are_refused(cluster, namespace, container, spec, status, words):
    refused = refusal(cluster.create, pod("p", container, **spec), namespace)
    assert refused.status == status
    assert words in refused.message


def test_a_quota_counts_pods_and_refuses_the_excess(cluster, namespace):
    hard = {"requests.cpu": "1", "requests.memory": "1Gi"}
    quota = {"apiVersion": "v1", "kind": "ResourceQuota", "metadata": {"name": "q"}, "spec": {"hard": hard}}
    cluster.create(quota, namespace)
    wait_until(lambda: cluster.get("resourcequotas", "q", namespace)["status"].get("used"))
    sized = {"resources": {"limits": {"cpu": "600m", "memory": "64Mi"}}}
    wait_until(lambda: cluster.send("POST", cluster.path("pods", namespace), pod("a", sized)).status == 201)
    used = {"requests.cpu": "600m", "requests.memory": "64Mi"}
    wait_until(lambda: cluster.get("resourcequotas", "q", namespace)["status"]["used"] == used)
    assert refusal(cluster.create, pod("b", sized), namespace).message == (
        'pods "b" is forbidden: exceeded quota: q, '
        "requested: requests.cpu=600m, used: requests.cpu=600m, limited: requests.cpu=1"
    )
    assert "must specify requests.cpu for: main" in refusal(cluster.create, pod("c"), namespace).message


@pytest.mark.tiers("apiserver", "kubeconfig")
def test_the_code_under_test_has_only_the_deployed_rights(cluster, proxy, namespace):
    user = Cluster(cluster.tier, proxy.kubeconfig)
    assert user.list("jobs", namespace) == []
    assert refusal(user.list, "jobs", fresh_name("other")).status == 403
    assert refusal(user.create, config_map("a"), namespace).status == 403


@pytest.mark.rights("companions")
def test_a_secret_takes_plain_text(cluster, proxy, namespace):
    secret = {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "s"}, "stringData": {"k": "text"}}
    assert Cluster(cluster.tier, proxy.kubeconfig).create(secret, namespace)["data"] == {"k": "dGV4dA=="}
