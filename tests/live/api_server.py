"""An API server alone, on a prepared database. Its users differ in the DAGs that they may read."""

import json
from contextlib import contextmanager
from pathlib import Path

from airflow_volcano.cli.local_airflow import LocalAirflow
from tests.live.services import database

USERS = {"admin": "admin", "llm": "viewer", "newcomer": "viewer", "nobody": ""}
AUTH_MANAGER = """
from airflow.api_fastapi.auth.managers.simple.simple_auth_manager import SimpleAuthManager


class OwnDagOnly(SimpleAuthManager):
    def is_authorized_dag(self, *, user, details=None, **more):
        if details and details.id and user.get_name() not in ("admin", details.id):
            return False
        return super().is_authorized_dag(user=user, details=details, **more)
"""


class ApiServerAlone(LocalAirflow):
    def __enter__(self):
        self.run("db", "migrate")
        (self.home / "passwords.json").write_text(json.dumps(dict.fromkeys(USERS, self.password)))
        return self


@contextmanager
def api_server(home, *filling):
    """`filling` is a module and its arguments. A user other than admin may read the DAG of their own name."""
    (home / "config").mkdir(parents=True)
    (home / "config/own_dag_only.py").write_text(AUTH_MANAGER)
    env = {
        "PYTHONPATH": str(Path(__file__).parents[2]),
        "AIRFLOW__CORE__AUTH_MANAGER": "own_dag_only.OwnDagOnly",
        "AIRFLOW__CORE__SIMPLE_AUTH_MANAGER_USERS": ",".join(map(":".join, USERS.items())),
    }
    with database() as url, ApiServerAlone(home, home / "dags", env, database_url=url) as airflow:
        airflow.run_module(*filling)
        airflow.start("api-server")
        yield airflow
