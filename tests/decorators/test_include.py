"""Modules, packages and files from beside the DAG."""

import importlib.util
import random

import pytest
from airflow.providers.cncf.kubernetes.secret import Secret

from airflow_volcano import compat
from airflow_volcano.decorators.include import LARGEST_ARCHIVE, LARGEST_FILES, pack
from airflow_volcano.errors import SpecError
from tests.rig.tasks import Try

FILES = {
    "helpers.py": "from lib.maths import double",
    "lib/__init__.py": "",
    "lib/maths.py": "def double(x): return 2 * x",
    "lib/.env": "TOKEN=secret",
    "lib/__pycache__/maths.pyc": "",
    "configs/base.yaml": "rate: $(HOME) é",
    "tool.sh": "#!/bin/sh\necho ran",
    "empty/.keep": "",
}


@pytest.fixture
def folder(tmp_path):
    for name, text in FILES.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text, encoding="utf-8")
    (tmp_path / "tool.sh").chmod(0o700)
    return tmp_path


@pytest.fixture
def start_beside(folder, connection):
    def start(function, default_args=(), **arguments):
        with compat.DAG("beside", default_args=dict(default_args)) as dag:
            dag.fileloc = str(folder / "dag.py")
            options = {"image": "python:3.11-slim", "env_vars": {"TMPDIR": str(folder)}, **arguments}
            return Try(compat.task.volcano(function, **options)().operator)

    return start


def test_the_function_imports_reads_and_runs_what_is_included(start_beside):
    def use():
        import subprocess
        from pathlib import Path

        import helpers

        config = Path("configs/base.yaml").read_text(encoding="utf-8")
        return [helpers.double(2), config, subprocess.check_output("./tool.sh", text=True)]

    run = start_beside(use, include=["helpers", "lib", "configs/base.yaml", "tool.sh"], replicas=2)

    assert run.result() == [4, "rate: $(HOME) é", "ran\n"]


def finds_lib():
    try:
        import lib.maths
    except ImportError:
        return None
    return lib.maths.double(1)


def test_default_args_can_be_switched_off_and_the_log_says_what_stays_behind(start_beside):
    run = start_beside(
        finds_lib,
        default_args={"include": ["lib"], "requirements": ["--no-index", "absent"]},
        use_pod_defaults=False,
    )

    assert run.result() is None
    assert "The function imports lib from beside the DAG" in run.warnings[0]


def test_default_args_apply(start_beside):
    run = start_beside(finds_lib, default_args={"include": ["lib"]})

    assert run.result() == 2
    assert not run.warnings


def test_a_working_directory_that_was_asked_for_stands(start_beside):
    def where():
        import os
        from pathlib import Path

        return [Path.cwd().name, Path(os.environ["AIRFLOW_VOLCANO_FILES"], "helpers.py").exists()]

    template = {"spec": {"containers": [{"name": "base", "workingDir": "/usr"}]}}

    assert start_beside(where, include=["helpers"], pod_template=template).result() == ["usr", True]


def test_a_folder_goes_without_hidden_files_and_with_what_its_links_lead_to(folder):
    (folder / "lib/loop").symlink_to(folder / "lib")
    (folder / "lib/shared").symlink_to(folder / "configs")

    archive = pack(["lib", "lib.maths"], [folder])

    assert archive.names == ["lib/__init__.py", "lib/maths.py", "lib/shared/base.yaml"]


@pytest.mark.parametrize(
    ("entry", "cause"),
    [
        ("helper", "there is no file, folder or module helper. Looked in /"),
        ("../helpers.py", "outside the DAG's folder"),
        ("/helpers.py", "outside the DAG's folder"),
        ("", "an entry is empty"),
        ("empty", "holds no files"),
        ("noise", "the limit is 400,000. The largest is noise"),
        ("zeros", "zeros passes the limit of 2,000 files and 10,000,000 bytes"),
    ],
)
def test_what_can_not_be_included_is_refused_by_name(folder, entry, cause):
    (folder / "noise").write_bytes(random.Random(1).randbytes(LARGEST_ARCHIVE))
    with (folder / "zeros").open("wb") as file:
        file.truncate(LARGEST_FILES + 1)

    with pytest.raises(SpecError, match=cause):
        pack(["helpers", entry], [folder])


@pytest.mark.skipif(not importlib.util.find_spec("pip"), reason="this Python has no pip")
def test_a_failed_install_is_its_own_cause(start_beside):
    error = start_beside(finds_lib, requirements=["--no-index", "absent==2.0"], env_vars={}).failure()

    assert (error.code, error.fault_class) == ("install-failed", "configuration")
    assert "satisfies the requirement absent==2.0" in str(error)


@pytest.fixture
def claim(cluster, namespace):
    """One with no storage class. A real cluster may have no default class, so a node lends a folder."""
    room = {"storage": "10Mi"}
    spec = {"accessModes": ["ReadWriteOnce"]}
    if real := cluster.tier == "kubeconfig":
        node = next(each for each in cluster.list("nodes") if not each["spec"].get("taints"))
        host = "kubernetes.io/hostname"
        term = {"key": host, "operator": "In", "values": [node["metadata"]["labels"][host]]}
        volume = {
            "capacity": room,
            "claimRef": {"namespace": namespace, "name": "data"},
            "hostPath": {"path": f"/tmp/{namespace}", "type": "DirectoryOrCreate"},
            "nodeAffinity": {"required": {"nodeSelectorTerms": [{"matchExpressions": [term]}]}},
        }
        cluster.create(core("PersistentVolume", namespace, spec=spec | volume))
    cluster.create(
        core("PersistentVolumeClaim", "data", spec=spec | {"resources": {"requests": room}}), namespace
    )
    yield "data"
    if real:
        cluster.delete("persistentvolumes", namespace)


def core(kind, name, **fields):
    return {"apiVersion": "v1", "kind": kind, "metadata": {"name": name}, **fields}


def test_a_busybox_and_a_function_share_a_secret_and_a_claim_and_return_a_megabyte(
    start, start_beside, deferrable, cluster, namespace, claim
):
    def resume():
        import os
        from pathlib import Path

        import helpers

        return [os.environ["TOKEN"], helpers.double(Path(os.environ["SAVED"]).read_text())[500_000:-500_000]]

    cluster.create(core("Secret", "keys", stringData={"key": "abc"}), namespace)
    pod = {
        "secrets": [Secret("env", "TOKEN", "keys", "key")],
        "volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": claim}}],
        "volume_mounts": [{"name": "data", "mountPath": "/data"}],
        "env_vars": {"SAVED": "/data/saved"},
        "container_resources": {"requests": {"cpu": "300m"}},
        "deferrable": deferrable,
    }
    script = """head -c 750000 /dev/urandom | base64 | tr -d '\\n' > $SAVED
        { printf '["%s", "' $TOKEN; cat $SAVED; echo '"]'; } > /airflow/xcom/return.json"""

    token, saved = start(script, do_xcom_push=True, **pod).result()
    resumed = start_beside(resume, include=["helpers", "lib"], **pod).result()

    assert (token, len(saved)) == ("abc", 1_000_000)
    assert resumed == ["abc", saved[500_000:] + saved[:500_000]]
