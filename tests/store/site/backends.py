"""A site's own backends. They keep values in files, and note each Variable that is looked up."""

import json
import os
import uuid
from pathlib import Path

from airflow.secrets import BaseSecretsBackend

from airflow_volcano import compat

HOME = Path(os.environ["AIRFLOW_HOME"])


def put(value):
    (path := HOME / f"{uuid.uuid4()}.value").write_text(json.dumps(value))
    return str(path)


class Secrets(BaseSecretsBackend):
    def get_conn_value(self, conn_id, team_name=None):
        return None

    def get_variable(self, key, team_name=None):
        (HOME / f"asked-for-{key}").touch()


if compat.AIRFLOW >= (3, 0):

    class XComFiles(compat.BaseXCom):
        @staticmethod
        def serialize_value(value, **_):
            return put(value)

        @staticmethod
        def deserialize_value(result):
            return json.loads(Path(result.value).read_text())


if compat.AIRFLOW >= (3, 3):
    from airflow.sdk.state import BaseStoreBackend

    class StateFiles(BaseStoreBackend):
        get = set = delete = clear = aget = aset = adelete = aclear = lambda *_, **__: None

        def serialize_task_state_store_to_ref(self, *, value, **_):
            return put(value)

        def deserialize_task_state_store_from_ref(self, stored):
            return json.loads(Path(stored).read_text())
