"""Real etcd, kube-apiserver, garbage collector and job controller on loopback, with the stand-ins.

    with ApiServer() as server:
        namespace = server.cluster.make_namespace()
        ...  # use server.cluster.user_kubeconfig, then count server.audited()

The programs come from the folder $KUBE_BIN, or from conda-forge. The CRDs are those of `crds`.
Where `setpriv` exists, the programs die with the thread that started them, however it ends.
"""

import asyncio
import base64
import fcntl
import json
import os
import platform
import secrets
import shutil
import socket
import ssl
import subprocess
import sys
import tempfile
import threading
from contextlib import ExitStack, asynccontextmanager, contextmanager, suppress
from pathlib import Path

import urllib3
from aiohttp import web

from airflow_volcano.sandbox import kubeconfig, standins
from airflow_volcano.sandbox.api import jobs, kinds, shapes
from airflow_volcano.sandbox.certificates import self_signed
from tests.rig import crds
from tests.rig.cluster import Cluster, Refused, wait_until

INSTALLED = Path(__file__).parents[2] / "build" / "kubernetes-1.34"
_PROGRAMS = ("etcd", "kube-apiserver", "kube-controller-manager")


class ApiServer:
    """Without `standins`, objects are only stored: the caller writes their status."""

    def __init__(self, *, standins=True, admission=True, nodes=standins.DEFAULT_NODES):
        self._standins, self._admission, self._nodes = standins, admission, nodes
        self._processes = {}

    def __enter__(self):
        definitions, self._programs = crds.of_the_sandbox(), programs()
        with ExitStack() as self._stack:
            self.folder = Path(self._stack.enter_context(tempfile.TemporaryDirectory(prefix="apiserver-")))
            self.audit_log = self.folder / "audit.log"
            self._certificate, self._key = self_signed(self.folder)
            self._start_control_plane()
            self._install(definitions)
            self._start_controllers()
            self._start_volcano()
            self._stack = self._stack.pop_all()
        return self

    def __exit__(self, *exception):
        self._stack.close()

    def audited(self):
        """The requests so far of the restricted user, as audit events."""
        return [json.loads(line) for line in self.audit_log.read_text().split("\n")[:-1]]

    def _start_control_plane(self):
        etcd, peer, port = (self._stack.enter_context(_reserved_port()) for _ in range(3))
        self.url = f"https://127.0.0.1:{port}"
        self._tokens = {user: secrets.token_hex(16) for user in ("admin", "airflow")}
        users = "{admin},admin,admin,system:masters\n{airflow},airflow,airflow\n".format(**self._tokens)
        (self.folder / "tokens.csv").write_text(users)
        for user, token in self._tokens.items():
            kubeconfig.write(self.folder / user, kubeconfig.text(self.url, token, self._certificate))
        policy = {
            "apiVersion": "audit.k8s.io/v1",
            "kind": "Policy",
            "omitStages": ["ResponseStarted", "ResponseComplete"],
            "rules": [{"level": "Metadata", "users": ["airflow"]}],
        }
        (self.folder / "audit.json").write_text(json.dumps(policy))
        certificate, key = self._certificate.name, self._key.name
        # Whoever can write to etcd can have the stand-ins run a command, so it demands the certificate.
        self._start(
            "etcd",
            f"""--data-dir=etcd
            --listen-client-urls=https://127.0.0.1:{etcd} --advertise-client-urls=https://127.0.0.1:{etcd}
            --cert-file={certificate} --key-file={key} --trusted-ca-file={certificate} --client-cert-auth
            --listen-peer-urls=https://127.0.0.1:{peer} --peer-cert-file={certificate} --peer-key-file={key}
            --peer-trusted-ca-file={certificate} --peer-client-cert-auth""",
            # An old etcd needs it for a watch to start from "now". A new one would refuse it as a flag.
            ETCD_EXPERIMENTAL_WATCH_PROGRESS_NOTIFY_INTERVAL="500ms",
        )
        self._start(
            "kube-apiserver",
            f"""--etcd-servers=https://127.0.0.1:{etcd} --etcd-cafile={certificate}
            --etcd-certfile={certificate} --etcd-keyfile={key}
            --bind-address=127.0.0.1 --secure-port={port} --permit-address-sharing
            --advertise-address=127.0.0.1 --endpoint-reconciler-type=none
            --service-cluster-ip-range=10.96.0.0/16
            --tls-cert-file={certificate} --tls-private-key-file={key}
            --token-auth-file=tokens.csv --authorization-mode=RBAC --allow-privileged
            --service-account-key-file={certificate} --service-account-signing-key-file={key}
            --service-account-issuer=https://localhost
            --kubelet-client-certificate={certificate} --kubelet-client-key={key}
            --kubelet-preferred-address-types=InternalIP
            --disable-admission-plugins=TaintNodesByCondition,StorageObjectInUseProtection
            --audit-policy-file=audit.json --audit-log-path=audit.log --audit-log-maxsize=10000""",
        )
        self.cluster = Cluster("apiserver", self.folder / "admin")
        self._stack.callback(self.cluster.close)
        self.cluster.restrict({"kind": "User", "name": "airflow"}, self.folder / "airflow")
        self._wait(lambda: self.cluster.request("GET", "/readyz"))

    def _install(self, definitions):
        for definition in definitions:
            self.cluster.create(definition)
        for spec in (definition["spec"] for definition in definitions):
            path = f"/apis/{spec['group']}/{spec['versions'][-1]['name']}/{spec['names']['plural']}"
            self._wait(lambda path=path: self.cluster.request("GET", path))

    def _start_controllers(self):
        # After the CRDs, because the garbage collector looks for new kinds only twice a minute.
        self._start(
            "kube-controller-manager",
            """--kubeconfig=admin --leader-elect=false --secure-port=0
            --kube-api-qps=500 --kube-api-burst=1000
            --controllers=garbagecollector,namespace,serviceaccount,resourcequota,job""",
        )
        self._wait(lambda: self.cluster.get("serviceaccounts", "default", "default"))

    def _start_volcano(self):
        if self._standins:
            self._stack.enter_context(_in_a_thread(self._run_standins()))
        else:
            queue = {"apiVersion": kinds.QUEUE.api_version, "kind": "Queue", "metadata": {"name": "default"}}
            self.cluster.create({**queue, "spec": {"weight": 1}})
            self.cluster.patch("queues", "default", None, {"status": {"state": "Open"}}, "status")
        if self._admission:
            url = self._stack.enter_context(_in_a_thread(self._serve_admission()))
            self._register_webhook("Mutating", jobs.MUTATOR, f"{url}/mutate", ["CREATE"])
            self._register_webhook("Validating", jobs.VALIDATOR, f"{url}/validate", ["CREATE", "UPDATE"])
            self._wait(self._admission_is_on)

    @asynccontextmanager
    async def _run_standins(self):
        ready, options = asyncio.Event(), {"ca_file": self._certificate, "nodes": self._nodes}
        work = standins.run(self.url, self._tokens["admin"], workdir=self.folder, ready=ready, **options)
        running, waiting = asyncio.create_task(work), asyncio.create_task(ready.wait())
        try:
            await asyncio.wait([running, waiting], return_when=asyncio.FIRST_COMPLETED)
            if running.done():
                running.result()
            yield
        finally:
            waiting.cancel()
            running.cancel()
            with suppress(asyncio.CancelledError):
                await running

    @asynccontextmanager
    async def _serve_admission(self):
        async def review(request):
            asked = (body := await request.json()).pop("request")
            decide = _mutate if request.path == "/mutate" else self._validate
            response = {"uid": asked["uid"], **await asyncio.to_thread(decide, asked)}
            return web.json_response({**body, "response": response})

        app = web.Application(client_max_size=16 << 20)
        app.router.add_post("/{step}", review)
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(self._certificate, self._key)
        await (runner := web.AppRunner(app, access_log=None, shutdown_timeout=0.1)).setup()
        try:
            await web.TCPSite(runner, "127.0.0.1", 0, ssl_context=context).start()
            yield f"https://127.0.0.1:{runner.addresses[0][1]}"
        finally:
            await runner.cleanup()

    def _validate(self, asked):
        if old := asked.get("oldObject"):
            return _verdict(jobs.objection_to_change(old, asked["object"]))
        return _verdict(jobs.objection(asked["object"], self.cluster.list("queues")))

    def _register_webhook(self, stage, name, url, operations):
        rule = {"apiGroups": [kinds.JOB.group], "apiVersions": ["*"], "resources": ["jobs"]}
        webhook = {
            "name": name,
            "admissionReviewVersions": ["v1"],
            "sideEffects": "None",
            "timeoutSeconds": 30,
            "rules": [{**rule, "operations": operations}],
            "clientConfig": {"url": url, "caBundle": _base64(self._certificate.read_text())},
        }
        header = {"apiVersion": "admissionregistration.k8s.io/v1", "kind": f"{stage}WebhookConfiguration"}
        self.cluster.create({**header, "metadata": {"name": name}, "webhooks": [webhook]})

    def _admission_is_on(self):
        # Only the mutating webhook can give the task the name that the validating one then quotes.
        task = {"minAvailable": 1, "template": {"spec": {"containers": []}}}
        job = {"metadata": {"name": "probe"}, "spec": {"tasks": [task]}}
        header = {"apiVersion": kinds.JOB.api_version, "kind": "Job"}
        answer = self.cluster.send("POST", self.cluster.path("jobs", "default"), header | job, dryRun="All")
        return b"in task: default0" in answer.data

    def _start(self, program, flags, **variables):
        command = [self._programs / program, *flags.split()]
        if setpriv := shutil.which("setpriv"):
            command = [setpriv, "--pdeathsig=KILL", *command]
        with (self.folder / f"{program}.log").open("w") as log:
            process = subprocess.Popen(
                command,
                cwd=self.folder,
                env=os.environ | variables,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        self._processes[program] = process
        self._stack.callback(process.wait)
        self._stack.callback(process.kill)

    def _wait(self, condition):
        def met():
            for program, process in self._processes.items():
                if process.poll() is not None:
                    raise RuntimeError(
                        f"{program} ended: {(self.folder / f'{program}.log').read_text()[-2000:]}"
                    )
            with suppress(Refused, urllib3.exceptions.HTTPError):
                return condition()

        wait_until(met, 300)


def programs():
    """The folder with etcd, kube-apiserver and kube-controller-manager."""
    if folder := os.environ.get("KUBE_BIN"):
        if missing := [name for name in _PROGRAMS if not Path(folder, name).exists()]:
            raise FileNotFoundError(f"KUBE_BIN={folder} lacks {', '.join(missing)}")
        return Path(folder).absolute()
    if (sys.platform, platform.machine()) != ("linux", "x86_64"):
        raise RuntimeError(f"no kube-apiserver build for {sys.platform} {platform.machine()}; set KUBE_BIN")
    INSTALLED.parent.mkdir(exist_ok=True)
    with (INSTALLED.parent / "kubernetes.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (INSTALLED / "complete").exists():
            if not shutil.which("micromamba"):
                raise RuntimeError("install micromamba, or set KUBE_BIN to a folder with kube-apiserver")
            shutil.rmtree(INSTALLED, ignore_errors=True)
            create = ["micromamba", "create", "-qy", "-c", "conda-forge", "-p", INSTALLED]
            subprocess.run([*create, "kubernetes-server=1.34", "etcd"], check=True)
            (INSTALLED / "complete").touch()
    return INSTALLED / "bin"


def _mutate(asked):
    try:
        job, _ = shapes.decode(kinds.JOB, asked["object"])
    except shapes.WrongType as error:
        return _verdict(str(error))
    jobs.set_defaults(job)
    patch = json.dumps([{"op": "add", "path": "/spec", "value": job["spec"]}])
    return {"allowed": True, "patchType": "JSONPatch", "patch": _base64(patch)}


def _verdict(objection):
    return {"allowed": not objection, "status": {"message": objection}}


def _base64(text):
    return base64.b64encode(text.encode()).decode()


@contextmanager
def _reserved_port():
    """A free port, which Linux then gives only to a server that asks for it by number."""
    with socket.socket() as holder:
        holder.bind(("127.0.0.1", 0))
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        yield holder.getsockname()[1]


@contextmanager
def _in_a_thread(manager):
    """Be inside an asynchronous context manager, on an event loop of its own."""
    loop = asyncio.new_event_loop()
    thread = threading.Thread(target=loop.run_forever, daemon=True)
    thread.start()
    try:
        value = asyncio.run_coroutine_threadsafe(manager.__aenter__(), loop).result()
        try:
            yield value
        finally:
            asyncio.run_coroutine_threadsafe(manager.__aexit__(None, None, None), loop).result()
    finally:
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
        loop.close()
