"""What a deployed Airflow depends on: PostgreSQL, Redis and S3, on this machine alone."""

import logging
import os
import secrets
import shutil
import subprocess
import tempfile
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

from sqlalchemy.engine import make_url

from airflow_volcano.cli.local_airflow import tethered
from tests.rig.cluster import wait_until

#: With these, no AWS client looks for real credentials, in a file or at the instance's metadata address.
FAKE_AWS = {
    "AWS_ACCESS_KEY_ID": "testing",
    "AWS_SECRET_ACCESS_KEY": "testing",
    "AWS_DEFAULT_REGION": "us-east-1",
    "AWS_EC2_METADATA_DISABLED": "true",
    "AWS_CONFIG_FILE": os.devnull,
    "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
}


@contextmanager
def database():
    """The URL of a fresh database, on the PostgreSQL of $LIVE_DATABASE_URL or else on one of its own."""
    import psycopg2

    name = f"airflow_{secrets.token_hex(4)}"
    with ExitStack() as stack:
        server = os.environ.get("LIVE_DATABASE_URL") or stack.enter_context(_postgres())
        admin = stack.enter_context(closing(psycopg2.connect(server)))
        admin.autocommit = True
        admin.cursor().execute(f"CREATE DATABASE {name}")
        stack.callback(admin.cursor().execute, f"DROP DATABASE {name} WITH (FORCE)")
        url = make_url(server).set(drivername="postgresql+psycopg2", database=name)
        # Airflow's configuration would read a percent sign as a reference to another setting.
        yield url.render_as_string(hide_password=False).replace("%2F", "/")


@contextmanager
def redis():
    """The URL of a Redis, as Celery writes it."""
    with tempfile.TemporaryDirectory(prefix="redis-") as folder:
        socket = Path(folder, "socket")
        command = [_program("redis-server"), "--port", "0", "--unixsocket", socket, "--save", ""]
        with _server(command, folder, ready=socket.exists):
            yield f"redis+socket://{socket}"


@dataclass(frozen=True)
class Bucket:
    endpoint: str
    name: str
    client: object

    def read(self, prefix):
        """The text of each object whose key starts so."""
        pages = self.client.get_paginator("list_objects_v2").paginate(Bucket=self.name, Prefix=prefix)
        keys = [each["Key"] for page in pages for each in page.get("Contents", ())]
        return {
            key: self.client.get_object(Bucket=self.name, Key=key)["Body"].read().decode() for key in keys
        }


@contextmanager
def bucket():
    """An empty bucket in moto's S3."""
    os.environ.update(FAKE_AWS)
    import boto3
    from botocore.config import Config
    from moto.server import ThreadedMotoServer

    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    try:
        endpoint = "http://{}:{}".format(*server.get_host_and_port())
        client = boto3.Session().client("s3", endpoint_url=endpoint, config=Config(proxies={}))
        client.create_bucket(Bucket=(name := f"logs-{secrets.token_hex(4)}"))
        yield Bucket(endpoint, name, client)
    finally:
        server.stop()


@contextmanager
def _postgres():
    """It has a socket in a private folder, and no port."""
    programs = Path(_program("initdb", *sorted(Path("/usr/lib/postgresql").glob("*/bin")))).resolve().parent
    user = None if os.geteuid() else "postgres"  # It refuses to run as root.
    with tempfile.TemporaryDirectory(prefix="postgres-") as folder:
        if user:
            shutil.chown(folder, user)
        init = [
            programs / "initdb",
            "data",
            "-U",
            "postgres",
            "-A",
            "trust",
            "-E",
            "UTF8",
            "--no-locale",
            "-N",
        ]
        subprocess.run(init, cwd=folder, user=user, check=True, stdout=subprocess.DEVNULL)
        command = [programs / "postgres", "-D", "data", "-k", folder, "-h", "", "-F", "-N", "400"]

        def ready():
            return not subprocess.run(
                [programs / "pg_isready", "-q", "-h", folder, "-U", "postgres"]
            ).returncode

        with _server(command, folder, ready, user=user):
            yield f"postgresql://postgres@/postgres?host={folder}"


@contextmanager
def _server(command, folder, ready, **options):
    with (
        (log := Path(folder, "log")).open("wb") as output,
        tethered(list(map(str, command)), output, cwd=folder, **options) as process,
    ):
        try:
            wait_until(lambda: process.poll() is not None or ready(), 120)
            assert process.poll() is None, f"{command[0]} ended:\n{log.read_text()}"
            yield
        finally:
            process.terminate()
            process.wait()


def _program(name, *folders):
    found = shutil.which(name, path=os.pathsep.join([os.environ["PATH"], *map(str, folders)]))
    assert found, f"The live tests need {name}. On Debian: apt-get install postgresql redis-server"
    return found
