import pickle
import uuid
from types import SimpleNamespace

from live_site import FOLDER, fail_if_down

try:
    from airflow.sdk.bases.xcom import BaseXCom
except ImportError:
    from airflow.models.xcom import BaseXCom

SCHEME = "folder://"


class FolderXCom(BaseXCom):
    """Airflow's own, but it can be down. For a DAG that has a folder, a row holds only a reference."""

    @staticmethod
    def serialize_value(value, *, key=None, task_id=None, dag_id=None, run_id=None, map_index=None):
        fail_if_down("xcom", dag_id, key)
        stored = BaseXCom.serialize_value(value)
        if not dag_id or not (folder := FOLDER / "xcom" / dag_id).exists():
            return stored
        (folder / (name := uuid.uuid4().hex)).write_bytes(pickle.dumps(stored))
        return BaseXCom.serialize_value(f"{SCHEME}{dag_id}/{name}/{key}")

    @staticmethod
    def deserialize_value(result):
        value = BaseXCom.deserialize_value(result)
        if not (isinstance(value, str) and value.startswith(SCHEME)):
            return value
        dag_id, name, key = value.removeprefix(SCHEME).split("/", 2)
        fail_if_down("xcom", dag_id, key)
        stored = pickle.loads((FOLDER / "xcom" / dag_id / name).read_bytes())
        return BaseXCom.deserialize_value(SimpleNamespace(value=stored))
