"""Encrypts text that takes the right to read a DAG's logs, for places that take less, such as XCom."""

from __future__ import annotations

import base64
import hmac
import zlib
from contextlib import suppress

from cryptography.fernet import Fernet, InvalidToken, MultiFernet

from airflow_volcano import compat


def seal(data: bytes, dag_id: str) -> str:
    """Empty if this Airflow has no Fernet key. Then the text is only in the task's log."""
    keys = _keys(dag_id)
    return keys[0].encrypt(zlib.compress(data)).decode() if keys else ""


def unseal(token: str, dag_id: str) -> bytes | None:
    """None unless it was sealed for this DAG, with a key that this process has."""
    if not (token and (keys := _keys(dag_id))):
        return None
    try:
        return zlib.decompress(MultiFernet(keys).decrypt(token.encode()))
    except InvalidToken:
        return None


def _keys(dag_id: str) -> list[Fernet]:
    """Derived for each DAG, so that its tab opens neither another DAG's text nor a password of Airflow's."""
    purpose, keys = f"volcano view of {dag_id}".encode(), []
    for key in map(str.strip, compat.conf.get("core", "fernet_key", fallback="").split(",")):
        # With none set, the task SDK gives the text "{FERNET_KEY}", which everybody knows.
        with suppress(ValueError):
            Fernet(key)
            keys.append(Fernet(base64.urlsafe_b64encode(hmac.digest(key.encode(), purpose, "sha256"))))
    return keys
