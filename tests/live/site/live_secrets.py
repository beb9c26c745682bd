from airflow.secrets import BaseSecretsBackend
from live_site import FOLDER, fail_if_down


class FolderSecrets(BaseSecretsBackend):
    """Like Vault's: it has connections, is asked for Variables too, and raises when it is down."""

    def get_conn_value(self, conn_id, team_name=None):
        fail_if_down("secrets", conn_id)
        file = FOLDER / "connections" / conn_id
        return file.read_text() if file.exists() else None

    def get_variable(self, key, team_name=None):
        fail_if_down("secrets", key)
