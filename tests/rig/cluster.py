"""The cluster as a test sees it from outside: a small synchronous client with all rights."""

import functools
import json
import secrets
import time
from pathlib import Path
from urllib.parse import urlencode

import urllib3
import yaml

from airflow_volcano.cluster import credentials
from airflow_volcano.sandbox import kubeconfig as kubeconfigs
from airflow_volcano.sandbox.api import kinds

DEPLOY = Path(__file__).parents[2] / "deploy"
_RBAC = "rbac.authorization.k8s.io/v1"
_HOOKS = "admissionregistration.k8s.io/v1"
KINDS = (
    *kinds.KINDS,
    kinds.Kind("kubeflow.org/v1", "PyTorchJob", status=True),
    kinds.Kind("kubeflow.org/v1", "TFJob", status=True),
    kinds.Kind("kubeflow.org/v2beta1", "MPIJob", status=True),
    kinds.Kind("sparkoperator.k8s.io/v1beta2", "SparkApplication", status=True),
    kinds.Kind("v1", "PersistentVolume", namespaced=False),
    kinds.Kind("resource.k8s.io/v1", "ResourceClaim"),
    kinds.Kind("resource.k8s.io/v1", "ResourceClaimTemplate"),
    kinds.Kind(_RBAC, "Role"),
    kinds.Kind(_RBAC, "RoleBinding"),
    kinds.Kind(_RBAC, "ClusterRole", namespaced=False),
    kinds.Kind(_RBAC, "ClusterRoleBinding", namespaced=False),
    kinds.Kind(_HOOKS, "MutatingWebhookConfiguration", namespaced=False),
    kinds.Kind(_HOOKS, "ValidatingWebhookConfiguration", namespaced=False),
    kinds.Kind("apiextensions.k8s.io/v1", "CustomResourceDefinition", namespaced=False),
)
_BY_TYPE = {(kind.api_version, kind.name): kind for kind in KINDS}
_BY_PLURAL = {kind.plural: kind for kind in KINDS} | {"jobs": kinds.JOB, "batchjobs": kinds.BATCH_JOB}


def wait_until(condition, seconds=120):
    """The first truthy value of `condition()`."""
    deadline, pause = time.monotonic() + seconds, 0.02
    while not (value := condition()):
        if time.monotonic() > deadline:
            code = getattr(condition, "__code__", None)
            where = f"{code.co_filename}:{code.co_firstlineno}" if code else condition
            raise AssertionError(f"Still {value!r} after {seconds} s: {where}")
        time.sleep(pause := min(pause * 1.3, 0.25))
    return value


def fresh_name(prefix):
    return f"{prefix}-{secrets.token_hex(4)}"


def load_credentials(kubeconfig):
    return credentials.load(credentials.Access(kubeconfig_path=str(kubeconfig)))


class Refused(Exception):
    def __init__(self, status, body):
        try:
            self.body = json.loads(body)
        except ValueError:
            self.body = {"message": body.decode()}
        self.status, self.message, self.reason = status, self.body.get("message"), self.body.get("reason")
        super().__init__(f"{status}: {self.message}")


class Cluster:
    """`jobs` are Volcano's jobs, and `batchjobs` those of Kubernetes. An error answer raises `Refused`."""

    def __init__(self, tier, kubeconfig):
        self.tier = tier
        self.kubeconfig = Path(kubeconfig)
        #: The credentials that the code under test gets, and who they are to RBAC. See `restrict`.
        self.user_kubeconfig, self._subject = self.kubeconfig, None
        self._credentials = load_credentials(kubeconfig)
        self._pool = urllib3.PoolManager(
            ssl_context=self._credentials.tls, maxsize=8, retries=urllib3.Retry(2), timeout=120
        )
        self._made = []

    def path(self, plural, namespace=None, name=None, subresource=None):
        kind = _BY_PLURAL[plural]
        scope = f"namespaces/{namespace}" if namespace and kind.namespaced else None
        return "/".join(filter(None, [kind.root, scope, kind.plural, name, subresource]))

    def send(self, method, path, body=None, *, content_type="application/json", stream=False, **query):
        """The raw response, whatever its status."""
        if time.time() >= self._credentials.refresh_at:
            self._credentials = load_credentials(self.kubeconfig)
        using = self._credentials
        headers = {"Content-Type": content_type, "Authorization": using.authorization}
        query = urlencode({name: value for name, value in query.items() if value is not None})
        return self._pool.request(
            method,
            f"{using.server}{path}?{query}",
            body=None if body is None else json.dumps(body),
            headers={name: value for name, value in headers.items() if value},
            preload_content=not stream,
        )

    def request(self, method, path, body=None, **options):
        response = self.send(method, path, body, **options)
        if response.status >= 300:
            raise Refused(response.status, response.data)
        is_json = "json" in response.headers.get("Content-Type", "")
        return json.loads(response.data) if is_json else response.data.decode(errors="replace")

    def create(self, obj, namespace=None, **query):
        kind = _BY_TYPE[obj["apiVersion"], obj["kind"]]
        plural = "batchjobs" if kind is kinds.BATCH_JOB else kind.plural
        namespace = namespace or obj.get("metadata", {}).get("namespace")
        return self.request("POST", self.path(plural, namespace), obj, **query)

    def get(self, plural, name, namespace=None):
        return _none_if_absent(self.request, "GET", self.path(plural, namespace, name))

    def list(self, plural, namespace=None, labels=None, fields=None):
        """`labels` is a selector, or a mapping."""
        if isinstance(labels, dict):
            labels = ",".join(f"{key}={value}" for key, value in labels.items())
        path = self.path(plural, namespace)
        return self.request("GET", path, labelSelector=labels, fieldSelector=fields)["items"]

    def patch(self, plural, name, namespace, body, subresource=None):
        """A merge patch, or a JSON patch if `body` is a list."""
        form = "merge" if isinstance(body, dict) else "json"
        path = self.path(plural, namespace, name, subresource)
        return self.request("PATCH", path, body, content_type=f"application/{form}-patch+json")

    def delete(self, plural, name, namespace=None, **options):
        """With `name=None`, all of them. Unlike the API, it cascades to every kind by default."""
        options = {"propagationPolicy": "Background", **options}
        return _none_if_absent(self.request, "DELETE", self.path(plural, namespace, name), options)

    def logs(self, pod, namespace, **query):
        return self.request("GET", self.path("pods", namespace, pod, "log"), **query)

    def leftovers(self, namespace):
        """The jobs, pods and PodGroups in the namespace, each as `plural/name`.

        If a job was deleted while its pods were being made, wait for this to be empty: a slow controller
        adds one after the cleanup, and the garbage collector takes it.
        """
        return [
            f"{plural}/{obj['metadata']['name']}"
            for plural in ("jobs", "batchjobs", "pods", "podgroups")
            for obj in self.list(plural, namespace)
        ]

    def make_namespace(self, *features):
        """`features` names the roles of deploy/rbac-features.yaml that the user gets on top."""
        name = fresh_name("test")
        self.create({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}})
        if self._subject:
            for role in _roles("airflow-volcano", *(f"airflow-volcano-{each}" for each in features)):
                self._grant(role, name)
        wait_until(lambda: self.get("serviceaccounts", "default", name))
        return name

    def drop_namespace(self, name):
        # A real namespace takes its time to go, and the next test needs the room on the nodes.
        self.delete("jobs", None, name)
        self.delete("batchjobs", None, name)
        self.delete("pods", None, name, gracePeriodSeconds=1)
        self.delete("namespaces", name)
        for made in [each for each in self._made if each[1].endswith(name)]:
            self.delete(*made)
            self._made.remove(made)

    def make_queue(self, **spec):
        name = fresh_name("queue")
        header = {"apiVersion": kinds.QUEUE.api_version, "kind": "Queue", "metadata": {"name": name}}
        self.create({**header, "spec": {"weight": 1, **spec}})
        self._made.append(("queues", name))
        wait_until(lambda: self.get("queues", name).get("status", {}).get("state") == "Open")
        return name

    def restrict(self, subject, kubeconfig):
        """From now on the code under test is `subject`, with only the rights that deploy/ grants.

        They come with each `make_namespace`, and go with `drop_namespace`.
        """
        self.user_kubeconfig, self._subject = kubeconfig, subject

    def restrict_to_service_account(self, folder):
        """`restrict`, on a cluster whose users we can't choose."""
        self.create(
            {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": (home := fresh_name("rig"))}}
        )
        self._made.append(("namespaces", home))
        wait_until(lambda: self.get("serviceaccounts", "default", home))
        path = self.path("serviceaccounts", home, "default", "token")
        token = self.request("POST", path, {"spec": {"expirationSeconds": 6 * 3600}})["status"]["token"]
        admin = yaml.safe_load(self.kubeconfig.read_text())
        context = next(each for each in admin["contexts"] if each["name"] == admin["current-context"])
        cluster = next(each for each in admin["clusters"] if each["name"] == context["context"]["cluster"])
        if authority := cluster["cluster"].get("certificate-authority"):
            cluster["cluster"]["certificate-authority"] = str(self.kubeconfig.absolute().parent / authority)
        config = json.loads(kubeconfigs.text("", token, None))
        config["clusters"][0]["cluster"] = cluster["cluster"]
        kubeconfigs.write(folder / "user.kubeconfig", json.dumps(config))
        subject = {"kind": "ServiceAccount", "name": "default", "namespace": home}
        self.restrict(subject, folder / "user.kubeconfig")

    def close(self):
        """Remove what was made outside the tests' namespaces."""
        if self.tier == "kubeconfig":
            for plural, name in reversed(self._made):
                wait_until(lambda plural=plural, name=name: self._removed(plural, name))
        self._pool.clear()

    def _removed(self, plural, name):
        try:
            self.delete(plural, name)
        except Refused as refusal:
            # Volcano keeps a queue until its last pod and its last child have gone.
            if plural != "queues" or refusal.status not in (400, 403):
                raise
            return False
        return True

    def _grant(self, role, namespace):
        kind, rules, name = role["kind"], role["rules"], f"{role['metadata']['name']}-{namespace}"
        header = {"apiVersion": _RBAC, "metadata": {"name": name}}
        reference = {"apiGroup": _RBAC.partition("/")[0], "kind": kind, "name": name}
        self.create({**header, "kind": kind, "rules": rules}, namespace)
        binding = {**header, "kind": f"{kind}Binding", "roleRef": reference, "subjects": [self._subject]}
        self.create(binding, namespace)
        if kind == "ClusterRole":
            self._made += [("clusterroles", name), ("clusterrolebindings", name)]
        # The authorizer reads from a cache.
        user = self._subject["name"]
        if self._subject["kind"] == "ServiceAccount":
            user = f"system:serviceaccount:{self._subject['namespace']}:{user}"
        group, resource, verb = (rules[0][key][0] for key in ("apiGroups", "resources", "verbs"))
        right = {"group": group, "resource": resource, "verb": verb, "namespace": namespace}
        review = {"spec": {"user": user, "resourceAttributes": right}}
        path = "/apis/authorization.k8s.io/v1/subjectaccessreviews"
        wait_until(lambda: self.request("POST", path, review)["status"]["allowed"])


@functools.cache
def _roles(*names):
    files = sorted(DEPLOY.glob("rbac*.yaml"))
    documents = [document for file in files for document in yaml.safe_load_all(file.read_text()) if document]
    roles = [each for each in documents if "rules" in each and each["metadata"]["name"] in names]
    assert {role["metadata"]["name"] for role in roles} == set(names), f"deploy/ lacks one of {names}"
    return roles


def _none_if_absent(request, *arguments):
    try:
        return request(*arguments)
    except Refused as refusal:
        if refusal.status != 404:
            raise
        return None
